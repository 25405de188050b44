//! What the drops show: how many packets are lost, where, and who is behind that.

use perfmon_plugin::DropKind;
use perfmon_plugin::internal::report::drops::{blind_spots, headline, whereabouts};
use perfmon_plugin::internal::snapshot::drops::{DropCount, Losses, QueueLoad};

use super::finding::Finding;
use super::ranking::{Ranking, Worker};

/// Every network has stray packets. Nodes' drops are a finding from this many, and this share.
const LEAST_DROPPED: u64 = 100;
const LEAST_DROPPED_SHARE: f64 = 0.001;
const MOST_NAMED: usize = 3;
/// If this share of the packets is refused, what takes them is slower than the workers.
const MUCH_REFUSED: f64 = 0.1;

fn handled(losses: &Losses, ranking: &Ranking) -> f64 {
    let workers = ranking.workers.iter();
    workers
        .filter_map(|worker| worker.capacity.packets_per_second)
        .sum::<f64>()
        * losses.seconds
}

/// Whether the bottleneck lies after the workers, however busy they are.
pub fn is_held_up_downstream(losses: &Losses, ranking: &Ranking) -> bool {
    losses.lost_as(DropKind::Refused) as f64 > MUCH_REFUSED * handled(losses, ranking)
}

/// `in_stalls` are the packets that stalls account for, which have findings of their own.
pub fn finding(losses: &Losses, ranking: &Ranking, in_stalls: u64) -> Option<Finding> {
    let handled = handled(losses, ranking);
    let dropped = losses.lost_as(DropKind::Dropped);
    let counts_dropped =
        dropped >= LEAST_DROPPED && dropped as f64 >= LEAST_DROPPED_SHARE * handled;
    let mut drops = Vec::from_iter(losses.drops.iter().filter(|drop| drop.lost() > 0));
    drops.retain(|drop| drop.kind != DropKind::Dropped || counts_dropped);
    let lost = drops
        .iter()
        .map(|drop| drop.lost())
        .fold(0, u64::saturating_add);
    let rest = lost.saturating_sub(in_stalls);
    let Some(worst) = drops.first().filter(|_| rest > lost / 10) else {
        return dead_send_queue(losses, ranking).or_else(|| want_of_buffers(losses));
    };
    let named = drops.iter().take(MOST_NAMED);
    let mut evidence =
        Vec::from_iter(named.map(|drop| format!("{} {} (drops)", drop.lost(), whereabouts(drop))));
    if drops.len() > MOST_NAMED {
        evidence.push(format!(
            "and the rest in {} more ways",
            drops.len() - MOST_NAMED
        ));
    }
    let mut finding = Finding {
        claim: format!(
            "{lost} packets were lost in {:.1} s, {} {}",
            losses.seconds,
            if drops.len() == 1 { "all" } else { "the most" },
            whereabouts(worst)
        ),
        evidence,
        lost: rest,
        ..Finding::default()
    };
    explain(&mut finding, worst, losses, ranking);
    finding.evidence.extend(empty_pools(losses));
    Some(finding)
}

/// Adds who is behind it, and the advice.
fn explain(finding: &mut Finding, worst: &DropCount, losses: &Losses, ranking: &Ranking) {
    let queue = full_queue(worst, losses);
    if let Some(queue) = queue {
        let percent = queue.full_percent.unwrap_or(0.0);
        finding.evidence.push(format!(
            "{} was full for {percent:.0}% of the time",
            queue.name
        ));
    }
    let drains = |worker: &&Worker| {
        queue.is_some_and(|queue| {
            queue
                .consumers
                .iter()
                .any(|name| **name == worker.totals.name)
        })
    };
    let behind = match worst.kind {
        DropKind::Missed => receiver(worst, ranking),
        DropKind::Refused => ranking.workers.iter().find(drains),
        DropKind::Dropped => None,
    };
    if let Some(worker) = behind {
        let name = &worker.totals.name;
        let load = worker
            .capacity
            .summary()
            .map_or(String::new(), |load| format!(", is at {load}"));
        let node = (worker.costliest.as_ref()).map_or(String::new(), |node| {
            format!(", and spends the most in {node}")
        });
        finding
            .evidence
            .push(format!("{name} takes those packets{load}{node}"));
        if !worker.capacity.has_room() {
            finding.thread = Some(name.as_str().into());
        }
    }
    finding.advice = match (worst.kind, behind) {
        (DropKind::Dropped, _) => "Check that this reason is what you intend. If not, mend the route, the rule or the sender.",
        (_, Some(_)) if finding.thread.is_some() => "Make that thread's work cheaper, or spread it over more threads.",
        (_, Some(worker)) if worker.capacity.is_starved => {
            "That thread often has no CPU, and its queue overflows meanwhile. Give it a CPU of its own; \
             `perfmon stalls` says what takes it."
        }
        (DropKind::Missed, _) | (_, Some(_)) => {
            "That thread has room to spare, so the packets came in bursts, or while it stalled or slept. See \
             `perfmon stalls`, and make the queue longer."
        }
        (DropKind::Refused, None) => {
            "What takes these packets is slower than the dataplane, or has stopped: check the link's \
             speed and its peer. A longer queue only helps with bursts."
        }
    }
    .into();
}

/// The queue of that name, or else one between workers that was full.
fn full_queue<'a>(drop: &DropCount, losses: &'a Losses) -> Option<&'a QueueLoad> {
    let full = || {
        losses
            .queues
            .iter()
            .filter(|queue| !queue.is_pool && queue.full_looks > 0)
    };
    let is_handoff = drop.kind == DropKind::Refused && drop.reason.contains("congestion");
    let handoff = full()
        .filter(|_| is_handoff)
        .max_by_key(|queue| queue.full_looks);
    full().find(|queue| queue.name == drop.place).or(handoff)
}

/// The busiest worker that receives there. Where no node is named after the place, any may.
fn receiver<'a>(drop: &DropCount, ranking: &'a Ranking) -> Option<&'a Worker> {
    let prefix = format!("{}q", drop.place);
    let polls = |worker: &&Worker| {
        worker
            .totals
            .nodes
            .iter()
            .any(|node| node.name.starts_with(&prefix))
    };
    let is_named = ranking.workers.iter().any(|worker| polls(&worker));
    let workers = ranking
        .packet_workers()
        .filter(|worker| !is_named || polls(worker));
    workers.max_by(|a, b| a.load().unwrap_or(1.0).total_cmp(&b.load().unwrap_or(1.0)))
}

fn empty_pools(losses: &Losses) -> impl Iterator<Item = String> {
    let pools = losses
        .queues
        .iter()
        .filter(|queue| queue.is_pool && queue.full_looks > 0);
    pools.take(MOST_NAMED).map(|pool| {
        let percent = pool.full_percent.unwrap_or(0.0);
        format!(
            "the pool {} had hardly a free buffer for {percent:.0}% of the time",
            pool.name
        )
    })
}

/// A program that tries again for ever loses nothing that it counts, and forwards nothing.
fn dead_send_queue(losses: &Losses, ranking: &Ranking) -> Option<Finding> {
    let takes_none = |drop: &DropCount| {
        let mut nodes = ranking.nodes.iter();
        nodes.any(|node| node.name == drop.place && node.packets == 0)
    };
    let mut refusals = losses
        .drops
        .iter()
        .filter(|drop| drop.kind == DropKind::Refused);
    let tries = refusals.find(|drop| drop.retried > 0 && takes_none(drop))?;
    Some(Finding {
        claim: format!("{} takes no packets, and its thread keeps trying", tries.place),
        evidence: vec![format!("{} packets were offered again: {} (drops)", tries.retried, tries.reason)],
        advice: "Check the link and its peer. Meanwhile that thread receives nothing, so give up after a few tries.".into(),
        ..Finding::default()
    })
}

/// A receive that gets no buffer leaves its packets waiting, so it loses none itself.
fn want_of_buffers(losses: &Losses) -> Option<Finding> {
    let tries =
        (losses.drops.iter()).find(|drop| drop.kind == DropKind::Missed && drop.retried > 0)?;
    let evidence = format!("{} times: {} (drops)", tries.retried, tries.reason);
    Some(Finding {
        claim: format!("{} cannot take its packets", tries.place),
        evidence: [evidence].into_iter().chain(empty_pools(losses)).collect(),
        advice: "Make the pool larger, or find what keeps its buffers.".into(),
        ..Finding::default()
    })
}

/// A place whose receive queue can overflow with no count.
pub fn unseen_input(losses: &Losses) -> Option<&str> {
    let mut uncounted = losses.uncounted.iter();
    Some(
        &uncounted
            .find(|uncounted| uncounted.kind == DropKind::Missed)?
            .place,
    )
}

/// Lines on all loss, whether or not it makes a finding.
pub fn summary(losses: &Losses) -> Vec<String> {
    if losses.is_empty() {
        return Vec::new();
    }
    let worst = losses.worst().map_or(String::new(), |drop| {
        format!(", the most {}", whereabouts(drop))
    });
    let line = format!("Drops: {}{worst}.", headline(losses));
    [line].into_iter().chain(blind_spots(losses)).collect()
}
