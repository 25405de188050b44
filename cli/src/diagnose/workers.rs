//! What stands out about the workers: their load, their batches and their places.

use std::collections::BTreeMap;

use perfmon_plugin::internal::metrics::{FEW_SAMPLES, MUCH_PREEMPTED};
use perfmon_plugin::internal::snapshot::Node;

use super::finding::Finding;
use super::ranking::{Ranking, Worker};

const SMALL_BATCH: f64 = 8.0;
const MOST_NAMED: usize = 4;

pub fn findings(ranking: &Ranking) -> Vec<Finding> {
    // One that came or went during the run cannot be compared, and one that sleeps is in no one's way.
    let workers = ranking.workers.iter().filter(|worker| {
        worker.totals.seconds >= 0.9 * ranking.seconds
            && input(worker).is_some_and(|node| node.calls + node.empty_polls >= FEW_SAMPLES)
    });
    let workers: Vec<_> = workers.collect();
    let findings = [shared_cores, uneven, small_batches].map(|rule| rule(&workers));
    findings.into_iter().flatten().collect()
}

/// The scheduler knows of other threads' turns. A hypervisor's show only as very long calls.
pub fn lost_time(ranking: &Ranking) -> Option<Finding> {
    let claim = "workers lose much of their time off the CPU";
    let waits = ranking.packet_workers().filter_map(|worker| {
        let percent = worker.time.preempted_percent()?;
        let name = &worker.totals.name;
        (percent >= MUCH_PREEMPTED).then(|| {
            format!("{name} was ready to run but had no CPU for {percent:.0}% of the time")
        })
    });
    let advice = "Give each worker a CPU of its own: pin it, keep other work away with isolcpus or \
                  a cpuset, and check that no cgroup limits the host's CPU time.";
    listed(claim, waits, advice).or_else(|| {
        let wall: f64 = ranking.packet_workers().map(|it| it.totals.seconds).sum();
        let percent = 100.0 * ranking.outlying_seconds() / wall;
        (percent >= MUCH_PREEMPTED).then(|| Finding {
            claim: "workers lose much of their time in very long calls, probably off the CPU".into(),
            evidence: vec![format!(
                "such calls take {percent:.0}% of their time, and are not one node's alone (runtime)"
            )],
            advice: "Look for interrupts on their CPUs, for steal time in a virtual machine, and \
                     for a lock or a sleep that several nodes share."
                .into(),
..Finding::default()
        })
    })
}

/// The node that it dispatches most often; of equals, the first.
fn input(worker: &Worker) -> Option<&Node> {
    let nodes = worker.totals.nodes.iter().rev();
    nodes.max_by_key(|node| node.calls + node.empty_polls)
}

/// A packet passes many nodes, so a worker's are those of the node that handled the most.
fn fullest(worker: &Worker) -> Option<&Node> {
    (worker.totals.nodes.iter().rev()).max_by_key(|node| node.packets)
}

/// A worker whose load is not known is taken for neither full nor idle.
fn with_loads<'a>(workers: &[&'a Worker]) -> Vec<(&'a Worker, f64)> {
    Vec::from_iter(
        workers
            .iter()
            .filter_map(|&worker| Some((worker, worker.load()?))),
    )
}

fn load((worker, load): (&Worker, f64)) -> String {
    format!(
        "{} is at {:.0}% load, with {:.0} packets a second",
        worker.totals.name,
        100.0 * load,
        worker.capacity.packets_per_second.unwrap_or(0.0)
    )
}

/// By load, not by packets: those also differ when other programs slow one worker down.
fn uneven(workers: &[&Worker]) -> Option<Finding> {
    let workers = with_loads(workers);
    let &(most, highest) = workers.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    // A control thread does not poll the workers' input, and is no peer of theirs.
    let source = &input(most).filter(|node| node.calls >= FEW_SAMPLES)?.name;
    let is_peer = |worker: &Worker| worker.totals.nodes.iter().any(|node| node.name == *source);
    let peers = workers.iter().filter(|(worker, _)| is_peer(worker));
    let &(least, lowest) = peers.min_by(|a, b| a.1.total_cmp(&b.1))?;
    // A worker that has lost its CPU is full for that reason, which another finding gives.
    let [highest_own, lowest_own] = [(most, highest), (least, lowest)]
        .map(|(worker, load)| load * worker.totals.available_share());
    if highest_own < 2.0 * lowest_own || highest_own - lowest_own < 0.25 {
        return None;
    }
    Some(Finding {
        claim: format!(
            "the load is uneven: {} has far more than {}",
            most.totals.name, least.totals.name
        ),
        evidence: vec![
            format!(
                "{}; its costliest node is {}",
                load((most, highest)),
                most.costliest.as_ref()?
            ),
            load((least, lowest)),
        ],
        advice: "Spread the traffic: check the NIC's RSS hash and which worker polls which queue. \
                 A few large flows hash unevenly."
            .into(),
        ..Finding::default()
    })
}

/// Batches are small by nature while a worker has room.
fn small_batches(workers: &[&Worker]) -> Option<Finding> {
    let full = with_loads(workers)
        .into_iter()
        .filter(|(worker, _)| worker.capacity.is_saturated());
    let evidence = full.filter_map(|(worker, share)| {
        let node = fullest(worker).filter(|node| node.calls >= FEW_SAMPLES && node.packets > 0)?;
        let batch = node.packets as f64 / node.calls as f64;
        let load = load((worker, share));
        (batch < SMALL_BATCH).then(|| format!("{load}, but {} gets {batch:.1} a call", node.name))
    });
    listed(
        "the batches are small, so few packets share each call's fixed cost",
        evidence,
        "Raise the receive burst, poll fewer queues on each worker, and pass on whole batches.",
    )
}

/// Only pinned workers: the kernel moves the others as it sees fit.
fn shared_cores(workers: &[&Worker]) -> Option<Finding> {
    let mut cores = BTreeMap::<u32, Vec<(&str, u32)>>::new();
    for Worker { totals, .. } in workers {
        if let Some(place) = totals.place.as_ref().filter(|place| place.is_pinned) {
            let core = place.smt_siblings.iter().fold(place.cpu, |a, &b| a.min(b));
            cores
                .entry(core)
                .or_default()
                .push((&totals.name, place.cpu));
        }
    }
    let evidence = cores.values().filter_map(|sharers| {
        let [(first, its_cpu), (second, cpu), rest @ ..] = &sharers[..] else {
            return None;
        };
        let more = match rest.len() {
            0 => String::new(),
            count => format!(", and {count} more to that core"),
        };
        Some(match its_cpu == cpu {
            true => format!("{first} and {second} are both pinned to CPU {cpu}{more}"),
            false => format!(
                "{first} and {second} are pinned to CPUs {its_cpu} and {cpu}, \
                 which are threads of one core{more}"
            ),
        })
    });
    listed(
        "workers share a core",
        evidence,
        "Pin each worker to a core of its own, or run fewer workers. `lscpu -e` lists the cores.",
    )
}

fn listed(claim: &str, mut cases: impl Iterator<Item = String>, advice: &str) -> Option<Finding> {
    let mut evidence: Vec<_> = cases.by_ref().take(MOST_NAMED).collect();
    match cases.count() {
        0 => {}
        more => evidence.push(format!("and {more} more like these")),
    }
    (!evidence.is_empty()).then(|| Finding {
        claim: claim.into(),
        evidence,
        advice: advice.into(),
        ..Finding::default()
    })
}

#[cfg(test)]
mod tests {
    use perfmon_plugin::internal::metrics::Capacity;
    use perfmon_plugin::internal::snapshot::{Instance, Place};

    use super::*;

    /// Pinned to `cpu`, on a machine where CPUs n and n + 4 are one core.
    fn worker(name: &str, cpu: u32, polls: &str, load: f64) -> Worker {
        let (mut totals, mut node, mut place) = <(Instance, Node, Place)>::default();
        (node.name, node.calls, node.packets) = (polls.into(), 1000, 64_000);
        (place.cpu, place.is_pinned, place.smt_siblings) = (cpu, true, vec![cpu ^ 4]);
        (totals.name, totals.seconds) = (name.into(), 1.0);
        (totals.nodes, totals.place) = (vec![node], Some(place));
        Worker {
            totals,
            costliest: Some(polls.into()),
            capacity: Capacity {
                load_percent: Some(100.0 * load),
                ..Capacity::default()
            },
            time: Default::default(),
        }
    }

    #[test]
    fn threads_of_one_core_are_found() {
        let [a, b, c] =
            [("a", 1), ("b", 2), ("c", 5)].map(|(name, cpu)| worker(name, cpu, "rx", 0.9));
        assert!(shared_cores(&[&a, &b]).is_none());
        assert_eq!(
            shared_cores(&[&a, &b, &c]).unwrap().evidence,
            ["a and c are pinned to CPUs 1 and 5, which are threads of one core"]
        );
    }

    #[test]
    fn an_idle_control_thread_is_no_uneven_load() {
        let busy = worker("w0", 1, "rx", 0.9);
        assert!(uneven(&[&busy, &worker("main", 0, "timers", 0.01)]).is_none());
        assert!(uneven(&[&busy, &worker("w1", 2, "rx", 0.01)]).is_some());
    }
}
