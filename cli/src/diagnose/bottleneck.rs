//! Which thread holds the others up.

use std::cmp::Ordering;
use std::sync::Arc;

use perfmon_plugin::internal::snapshot::{QueueUse, Role};

use super::finding::Finding;
use super::ranking::{Ranking, Worker};

/// A queue that is full for this percentage of the time is filled faster than it is drained.
const MOSTLY_FULL: f64 = 50.0;

fn full_queues(worker: &Worker, role: Role) -> impl Iterator<Item = &QueueUse> {
    let queues = worker.totals.queues.iter();
    queues.filter(move |queue| {
        queue.role == role && queue.packets > 0 && queue.full_percent() >= MOSTLY_FULL
    })
}

/// The threads that drain a full queue, unless a full queue of another thread's holds them up.
pub fn behind_full_queues(ranking: &Ranking) -> Vec<Finding> {
    let drains = |worker: &Worker, name: &str| {
        full_queues(worker, Role::Consumer).any(|queue| *queue.name == *name)
    };
    let is_held_up = |worker: &Worker| {
        full_queues(worker, Role::Producer).any(|queue| {
            let mut others = ranking.workers.iter();
            !drains(worker, &queue.name) && others.any(|other| drains(other, &queue.name))
        })
    };
    let mut slow = Vec::<(&QueueUse, Vec<&Worker>)>::new();
    for worker in ranking.workers.iter().filter(|worker| !is_held_up(worker)) {
        // A ring that only this thread feeds is its own store, such as a list of free ids.
        let is_fed_by_another = |queue: &&QueueUse| {
            let mut own = worker.totals.queues.iter();
            !own.any(|fed| fed.role == Role::Producer && fed.name == queue.name && fed.threads == 1)
        };
        let queues = full_queues(worker, Role::Consumer).filter(is_fed_by_another);
        let Some(queue) = queues.max_by_key(|queue| queue.packets) else {
            continue;
        };
        match slow.iter_mut().find(|(known, _)| known.name == queue.name) {
            Some((_, workers)) => workers.push(worker),
            None => slow.push((queue, vec![worker])),
        }
    }
    let findings = slow.into_iter().map(|(queue, workers)| {
        let names = Vec::from_iter(workers.iter().map(|worker| worker.totals.name.as_str()));
        let (first, verb) = (
            &workers[0].totals,
            if names.len() == 1 { "is" } else { "are" },
        );
        let feeds = |worker: &&Worker| {
            let mut queues = worker.totals.queues.iter();
            queues.any(|fed| fed.role == Role::Producer && fed.name == queue.name)
        };
        let feeders = ranking.workers.iter().filter(feeds);
        let feeders = Vec::from_iter(feeders.map(|worker| worker.totals.name.as_str()));
        let mut evidence = vec![format!("{} {}", first.name, queue.summary(ranking.seconds))];
        if !feeders.is_empty() {
            let feeders = feeders.join(", ");
            evidence.push(format!(
                "what {feeders} cannot put in that ring waits, or is dropped"
            ));
        }
        Finding {
            claim: format!("{} {verb} the bottleneck", names.join(", ")),
            evidence,
            advice: "Make that stage cheaper, or spread it over more threads. If it hands its \
                     packets on to others and waits for them, look at those first."
                .into(),
            thread: Some(Arc::from(first.name.as_str())),
            is_bottleneck: true,
            ..Finding::default()
        }
    });
    findings.collect()
}

/// A line on the workers that are saturated. That alone is no fault, if nothing is lost.
pub fn saturated(ranking: &Ranking) -> Option<String> {
    let mut full = Vec::from_iter(
        ranking
            .packet_workers()
            .filter(|worker| worker.capacity.is_saturated()),
    );
    full.sort_by(|a, b| b.load().partial_cmp(&a.load()).unwrap_or(Ordering::Equal));
    let (fullest, others) = full.split_first()?;
    let mut line = format!(
        "The likeliest bottleneck is {}, which is saturated",
        fullest.totals.name
    );
    match others.len() {
        0 => {}
        1 => line += &format!(", as is {}", others[0].totals.name),
        count => line += &format!(", as are {count} others"),
    }
    if let Some(node) = &fullest.costliest {
        line += &format!(". Its costliest node is {node}");
    }
    Some(line + ".")
}
