//! What the stalls show: a finding for each cause that comes again and again.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use perfmon_plugin::internal::report::stalls::{explanation, place, remedy};
use perfmon_plugin::internal::snapshot::stalls::{Cause, Stalls, Sum, UNKNOWN_NODE};

use super::finding::Finding;
use super::ranking::Ranking;

/// One stall may be a first touch of our own code, or any other accident.
const LEAST_STALLS: u64 = 2;
/// Stalls that could hit any node are one node's if it has this many, and this many times its share.
const LEAST_IN_A_NODE: u64 = 3;
const TIMES_ITS_SHARE: f64 = 3.0;
/// Or if it has all of the longest, and that would be this rare by chance.
const CHANCE: f64 = 0.001;

/// A barrier of this many microseconds overflows a usual ring at a million packets a second.
const LONG_BARRIER: f64 = 1000.0;
const MOST_NAMED: usize = 3;

/// One for each worker that is stuck.
pub fn stuck(stalls: &Stalls) -> Vec<Finding> {
    let stuck = stalls.stalls.iter().filter(|stall| !stall.is_over);
    Vec::from_iter(stuck.map(|stall| Finding {
        claim: match stall.node.as_deref() {
            None | Some(UNKNOWN_NODE) => format!("{} is stuck", stall.worker),
            Some(node) => format!("{} is stuck in {node}", stall.worker),
        },
        evidence: vec![format!(
            "it has made no dispatch for {:.1} s or more: {} (stalls)",
            stall.microseconds / 1e6,
            explanation(stall)
        )],
        advice: "Find what it waits for: `gdb -p PID` shows its whole stack. It forwards nothing meanwhile.".into(),
        place: stall.code.as_ref().and_then(|code| code.place.clone()),
        lost: stall.lost.unwrap_or(0),
        ..Finding::default()
    }))
}

/// Takes out the stalls that have lost packets, and long barriers, and makes their findings. One
/// such stall is enough, if it has a hundredth of all that was `lost`.
pub fn take_costly(stalls: &mut Stalls, lost: u64) -> Vec<Finding> {
    let is_costly = |sum: &Sum| {
        sum.lost > Some(lost / 100)
            || sum.cause == Cause::Barrier
                && sum.longest.is_none_or(|longest| longest >= LONG_BARRIER)
    };
    let causes = Vec::from_iter(
        stalls
            .sums
            .iter()
            .filter(|sum| is_costly(sum))
            .map(|sum| (sum.cause, sum.node.clone())),
    );
    // The machine stops a worker anywhere, so its stalls of one cause are one finding.
    let costly = stalls.sums.extract_if(.., |sum| {
        let mut nodes = causes.iter().filter(|(cause, _)| *cause == sum.cause);
        nodes.any(|(_, node)| *node == sum.node || comes_from_outside(sum.cause))
    });
    let costly = costly.map(|sum| Sum {
        node: sum.node.filter(|_| !comes_from_outside(sum.cause)),
        ..sum
    });
    let costly = Sum::merge(costly, |_| ());
    Vec::from_iter(costly.iter().map(|sum| {
        let subject = sum
            .node
            .as_ref()
            .map_or("workers stall".into(), |node| format!("{node} stalls"));
        finding(stalls, sum, &subject, comes_from_outside(sum.cause))
    }))
}

/// What held the barrier, with the costliest first.
fn holders(stalls: &Stalls) -> Vec<(&str, f64)> {
    let mut times = BTreeMap::<&str, (u64, f64)>::new();
    for stall in stalls
        .stalls
        .iter()
        .filter(|stall| stall.cause == Cause::Barrier)
    {
        if let Some(by) = &stall.by {
            let (lost, longest) = times.entry(by).or_default();
            (*lost, *longest) = (
                *lost + stall.lost.unwrap_or(0),
                longest.max(stall.microseconds),
            );
        }
    }
    let mut times = Vec::from_iter(times);
    times.sort_by_key(|&(_, (lost, longest))| Reverse((lost, longest as u64)));
    times
        .into_iter()
        .map(|(by, (_, longest))| (by, longest))
        .collect()
}

/// Those that are a node's own doing, and those that are the machine's.
pub fn findings(stalls: &Stalls, ranking: &Ranking) -> [Vec<Finding>; 2] {
    let mut sums = Sum::merge(stalls.sums.iter().cloned(), |_| ());
    let node_of = |sum: &Sum| (ranking.nodes.iter()).find(|it| Some(&it.name) == sum.node.as_ref());
    // What most calls of a costly node do is its usual cost, which is judged by itself.
    sums.retain(|sum| {
        let node = node_of(sum).filter(|node| ranking.suspects().any(|it| it.name == node.name));
        let calls = node.map(|it| it.calls as f64 * stalls.seconds / ranking.seconds);
        calls.is_none_or(|calls| (sum.stalls as f64) < calls / 2.0)
    });
    let of_cause = |cause| sums.iter().filter(move |it: &&Sum| it.cause == cause);
    let totals = Cause::ALL.map(|cause| of_cause(cause).map(|it| it.stalls).sum::<u64>());
    let stands_out = |sum: &Sum| {
        let expected = node_of(sum).map_or(1.0, |it| it.share) * totals[sum.cause as usize] as f64;
        match sum.cause {
            Cause::Barrier => false,
            Cause::PageFaults | Cause::Slept => sum.stalls >= LEAST_STALLS,
            Cause::Unexplained if has_the_longest(stalls, sum, ranking) => true,
            _ => {
                sum.stalls >= LEAST_IN_A_NODE
                    && sum.stalls as f64 >= TIMES_ITS_SHARE * expected + 2.0
            }
        }
    };
    // Several nodes seem to stand out if the costliest one's calls are too long to show the cause.
    let standing = Cause::ALL.map(|cause| of_cause(cause).filter(|it| stands_out(it)).count());
    let is_its_own = |sum: &mut Sum| {
        stands_out(sum) && !(comes_from_outside(sum.cause) && standing[sum.cause as usize] > 1)
    };
    let own: Vec<_> = sums.extract_if(.., is_its_own).collect();
    let own = own.iter().map(|sum| {
        let subject = match &sum.node {
            Some(node) => format!("{node} stalls"),
            None => "workers stall between nodes".into(),
        };
        let mut finding = finding(stalls, sum, &subject, false);
        let event = match sum.cause {
            Cause::PageFaults => Some("page-faults"),
            Cause::Slept => Some("context-switches"),
            _ => None,
        };
        finding.repeats = sum.node.clone().zip(event);
        finding
    });
    sums.iter_mut().for_each(|sum| sum.node = None);
    let mut others = Sum::merge(sums, |_| ());
    others.retain(|it| comes_from_outside(it.cause));
    others.retain(|it| it.stalls >= LEAST_STALLS);
    let others = others
        .iter()
        .map(|it| finding(stalls, it, "workers stall", true));
    [own.collect(), others.collect()]
}

/// The machine stops a worker anywhere, so a node gets such stalls by its share of the time.
fn has_the_longest(stalls: &Stalls, sum: &Sum, ranking: &Ranking) -> bool {
    let mut kept = Vec::from_iter(stalls.stalls.iter().filter(|it| it.cause == sum.cause));
    kept.sort_by(|a, b| b.microseconds.total_cmp(&a.microseconds));
    let longest = kept.iter().take_while(|it| it.node == sum.node).count();
    let node = (ranking.nodes.iter()).find(|it| Some(&it.name) == sum.node.as_ref());
    // All the time outside calls may be this node's polls, or the gaps.
    let busy = ranking
        .workers
        .iter()
        .map(|worker| worker.busy().unwrap_or(0.0));
    let busy = busy.fold(1.0, f64::min);
    let share = node.map_or(0.0, |it| it.share) * busy + (1.0 - busy);
    longest as u64 >= LEAST_IN_A_NODE && share.powi(longest as i32) < CHANCE
}

fn comes_from_outside(cause: Cause) -> bool {
    matches!(cause, Cause::Preempted | Cause::Interrupt)
}

fn finding(stalls: &Stalls, sum: &Sum, subject: &str, is_anywhere: bool) -> Finding {
    let holders = if sum.cause == Cause::Barrier {
        holders(stalls)
    } else {
        Vec::new()
    };
    let reason = match sum.cause {
        Cause::Barrier => &holders.first().map_or("at the barrier".into(), |(by, _)| {
            format!("at the barrier, for `{by}`")
        }),
        Cause::PageFaults => "on page faults",
        Cause::Preempted => "when preempted by another task",
        Cause::Slept => "in a sleep",
        Cause::Interrupt => "on interrupts",
        Cause::Unexplained => "for no cause that the host can see",
    };
    let kept = stalls.stalls.iter().filter(|stall| stall.is_over);
    let kept = kept.filter(|it| it.cause == sum.cause && (is_anywhere || it.node == sum.node));
    let worst = kept.max_by_key(|stall| stall.cost());
    let mut evidence = vec![format!(
        "{} stalls over {} µs in {:.1} s, of {:.0} µs on average (stalls)",
        sum.stalls,
        stalls.over,
        stalls.seconds,
        sum.microseconds / sum.stalls as f64
    )];
    evidence.extend(worst.map(|it| {
        let (length, node, why) = (it.microseconds, place(it), explanation(it));
        format!(
            "the worst took {length:.0} µs at {} on {}, {node}: {why}",
            it.time, it.worker
        )
    }));
    let others = holders.iter().skip(1).take(MOST_NAMED);
    evidence.extend(
        others.map(|(by, longest)| format!("`{by}` held it too, for up to {longest:.0} µs")),
    );
    let lost = sum.lost.unwrap_or(0);
    Finding {
        claim: match lost {
            0 => format!("{subject} {reason}"),
            _ => format!("{subject} {reason}, and {lost} packets were lost"),
        },
        lost,
        evidence,
        advice: remedy(sum.cause).into(),
        place: worst.and_then(|it| it.code.as_ref()?.place.clone()),
        ..Finding::default()
    }
}

/// A line on them all, whether or not they make a finding.
pub fn summary(stalls: &Stalls) -> String {
    let counts = Cause::ALL.into_iter().filter_map(|cause| {
        let sums = stalls.sums.iter().filter(|sum| sum.cause == cause);
        let count: u64 = sums.map(|sum| sum.stalls).sum();
        (count > 0).then(|| format!("{count} {}", cause.name()))
    });
    let stuck = stalls.stalls.iter().filter(|stall| !stall.is_over).count();
    let counts = counts.chain((stuck > 0).then(|| format!("{stuck} not over")));
    let hint = match stalls.hidden_causes.contains(&Cause::Interrupt) {
        true => ", and with privilege tells interrupts from the unexplained",
        false => "",
    };
    match (stalls.total, stalls.over) {
        (0, over) => format!("Stalls over {over} µs: none."),
        (total, over) => format!(
            "Stalls over {over} µs: {total} ({}). `perfmon stalls` lists such stalls one by one{hint}.",
            counts.collect::<Vec<_>>().join(", ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use perfmon_plugin::internal::snapshot::stalls::Stall;

    use super::super::ranking::Cost;
    use super::*;

    /// For so many interrupts in each node, of which the first takes nearly all the time.
    fn claims(interrupts: [u64; 3]) -> Vec<String> {
        let shares = [("acl", 0.9), ("input", 0.05), ("output", 0.05)];
        let nodes = shares.map(|(name, share)| {
            let mut cost = Cost::default();
            (cost.name, cost.share, cost.calls) = (name.into(), share, 100_000);
            cost
        });
        let sums = nodes.iter().zip(interrupts).map(|(node, stalls)| Sum {
            node: Some(node.name.clone()),
            cause: Cause::Interrupt,
            stalls,
            ..Sum::default()
        });
        let stalls = Stalls {
            seconds: 1.0,
            sums: sums.collect(),
            ..Stalls::default()
        };
        let ranking = Ranking {
            nodes: nodes.into(),
            workers: Vec::new(),
            seconds: 1.0,
            left_out: None,
        };
        let findings = findings(&stalls, &ranking).into_iter().flatten();
        findings.map(|it| it.claim).collect()
    }

    #[test]
    fn the_costliest_node_stands_out_if_it_has_all_the_longest_unexplained_stalls() {
        let mut node = Cost::default();
        (node.name, node.share) = ("nat".into(), 0.7);
        let sum = Sum {
            node: Some(node.name.clone()),
            ..Sum::default()
        };
        let ranking = Ranking {
            nodes: vec![node],
            workers: Vec::new(),
            seconds: 1.0,
            left_out: None,
        };
        for (longest, stands_out) in [(5, false), (20, true)] {
            let all = (0..100).map(|rank| Stall {
                node: sum.node.clone().filter(|_| rank != longest),
                microseconds: f64::from(5000 - rank),
                ..Stall::default()
            });
            let stalls = Stalls {
                stalls: all.collect(),
                ..Stalls::default()
            };
            assert_eq!(has_the_longest(&stalls, &sum, &ranking), stands_out);
        }
    }

    #[test]
    fn interrupts_are_a_nodes_only_if_it_alone_stands_out() {
        assert_eq!(claims([1, 40, 0]), ["input stalls on interrupts"]);
        assert_eq!(claims([1, 40, 30]), ["workers stall on interrupts"]);
        assert_eq!(claims([90, 5, 5]), ["workers stall on interrupts"]);
    }
}
