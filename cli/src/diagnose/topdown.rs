//! Follows a node's worst top-down category into the bundles that explain it.

use super::finding::{BRANCH_MISSES, CACHE_MISSES, Finding, branch_evidence, cache_evidence};
use super::ranking::Ranking;
use super::survey::{Meter, Survey};

pub const LEVEL1: &str = "topdown-level1";
const LEVEL2: &str = "topdown";

/// What the slots were lost to, and what helps.
struct Cause {
    metric: &'static str,
    label: &'static str,
    claim: &'static str,
    advice: &'static str,
    /// The event that shows where, if not cycles.
    event: Option<&'static str>,
}

struct Category {
    whole: Cause,
    /// The share of the slots, in percent, from which it stands out.
    threshold: f64,
    /// Its halves in level 2.
    parts: &'static [Cause],
    /// The bundle that tells more: the first of these that the host offers.
    next: &'static [&'static str],
    evidence: fn(&mut Survey, &str) -> Option<String>,
}

pub const MEMORY_ADVICE: &str = "Prefetch a few packets ahead, shrink or pack the data that each \
    packet touches, use huge pages, and keep memory on the worker's NUMA node.";
pub const BRANCH_ADVICE: &str =
    "Sort packets by kind before the branch, or compute both sides and select without a branch.";

const CATEGORIES: &[Category] = &[
    Category {
        whole: Cause {
            metric: "backend_bound",
            label: "back-end bound",
            claim: "waits for data or for an execution unit",
            event: None,
            advice: "If it misses the caches, prefetch a few packets ahead. \
                     If not, work on several packets at once.",
        },
        threshold: 50.0,
        parts: &[
            Cause {
                metric: "memory_bound",
                label: "memory bound",
                claim: "waits for memory",
                event: CACHE_MISSES,
                advice: MEMORY_ADVICE,
            },
            Cause {
                metric: "core_bound",
                label: "core bound",
                claim: "waits for the core's execution units",
                event: None,
                advice: "Work on two or four packets at once to break dependency chains, \
                         and avoid divisions.",
            },
        ],
        next: &["cache-hierarchy"],
        evidence: cache_evidence,
    },
    Category {
        whole: Cause {
            metric: "bad_speculation",
            label: "bad speculation",
            claim: "does work that the core throws away",
            event: BRANCH_MISSES,
            advice: BRANCH_ADVICE,
        },
        threshold: 20.0,
        parts: &[
            Cause {
                metric: "branch_mispredicts",
                label: "branch mispredicts",
                claim: "mispredicts branches",
                event: BRANCH_MISSES,
                advice: BRANCH_ADVICE,
            },
            Cause {
                metric: "machine_clears",
                label: "machine clears",
                claim: "makes the core flush its pipeline",
                event: None,
                advice: "Look for data that another core writes while this node reads it, \
                         and give each worker cache lines of its own.",
            },
        ],
        next: &["branch-mispred"],
        evidence: branch_evidence,
    },
    Category {
        whole: Cause {
            metric: "frontend_bound",
            label: "front-end bound",
            claim: "waits for its instructions",
            event: None,
            advice: "Use larger batches, and keep the hot path small and straight.",
        },
        threshold: 30.0,
        parts: &[
            Cause {
                metric: "fetch_latency",
                label: "fetch latency",
                claim: "waits for its instructions to be fetched",
                event: None,
                advice: "Use larger batches, inline and unroll less, move rare paths out of line, \
                         and map the code with huge pages.",
            },
            Cause {
                metric: "fetch_bandwidth",
                label: "fetch bandwidth",
                claim: "gets its instructions decoded too slowly",
                event: None,
                advice: "Make the common path fall through, and unroll less so that the loop \
                         fits the micro-operation cache.",
            },
        ],
        next: &["td-frontend-lat", "cache-inst"],
        evidence: fetch_evidence,
    },
    Category {
        whole: Cause {
            metric: "smt_contention",
            label: "taken by the sibling thread",
            claim: "loses its core to the sibling thread",
            event: None,
            advice: "Leave the other thread of the worker's core idle.",
        },
        threshold: 30.0,
        parts: &[],
        next: &[],
        evidence: |_, _| None,
    },
];

/// The category that is furthest past its threshold, if any is.
fn worst(survey: &mut Survey, node: &str) -> Option<&'static Category> {
    let excesses = CATEGORIES.iter().filter_map(|category| {
        let figure = survey.figure(LEVEL1, node, category.whole.metric)?;
        (figure.least >= category.threshold)
            .then_some((figure.value / category.threshold, category))
    });
    Some(excesses.max_by(|a, b| a.0.total_cmp(&b.0))?.1)
}

/// The bundles that would explain what level 1 found.
pub fn next_bundles(ranking: &Ranking, meter: &mut Meter) -> Vec<&'static str> {
    let mut bundles = Vec::new();
    for node in ranking.suspects() {
        let Some(category) = worst(&mut meter.survey, &node.name) else {
            continue;
        };
        let level2 = (!category.parts.is_empty()).then_some(&LEVEL2);
        let next = category.next.iter().find(|bundle| meter.offers(bundle));
        for bundle in level2.into_iter().chain(next) {
            if !bundles.contains(bundle) {
                bundles.push(*bundle);
            }
        }
    }
    bundles
}

/// A node's four shares in words.
pub fn level1_evidence(survey: &mut Survey, node: &str) -> Option<String> {
    let retiring = survey.value(LEVEL1, node, "retiring")?;
    let mut text = format!("of its issue slots, {retiring:.0}% retire");
    for Category { whole, .. } in CATEGORIES {
        if let Some(share) = survey.value(LEVEL1, node, whole.metric) {
            text += &format!(", {share:.0}% are {}", whole.label);
        }
    }
    Some(format!("{text} ({LEVEL1})"))
}

pub fn finding(survey: &mut Survey, node: &str) -> Option<Finding> {
    let category = worst(survey, node)?;
    let mut evidence = Vec::from_iter(level1_evidence(survey, node));
    let mut cause = &category.whole;
    let parts = category.parts.iter();
    let parts = parts.filter_map(|part| Some((survey.figure(LEVEL2, node, part.metric)?, part)));
    let mut parts: Vec<_> = parts.collect();
    parts.sort_by(|a, b| b.0.value.total_cmp(&a.0.value));
    if let [(larger, part), (smaller, other)] = parts[..] {
        evidence.push(format!(
            "{:.0}% are {}, and {:.0}% {} ({LEVEL2})",
            larger.value, part.label, smaller.value, other.label
        ));
        if larger.least > 1.5 * smaller.value {
            cause = part;
        }
    }
    evidence.extend((category.evidence)(survey, node));
    Some(Finding {
        claim: format!("{node} {}", cause.claim),
        evidence,
        advice: cause.advice.into(),
        suspect: Some((node.into(), cause.event)),
        ..Finding::default()
    })
}

fn fetch_evidence(survey: &mut Survey, node: &str) -> Option<String> {
    if let Some(refills) = survey.value("cache-inst", node, "l1i_refills_per_packet") {
        return Some(format!(
            "{refills:.2} instruction cache misses a packet (cache-inst)"
        ));
    }
    let misses = survey.value("td-frontend-lat", node, "icache_miss")?;
    let resteers = survey.value("td-frontend-lat", node, "branch_resteer")?;
    Some(format!(
        "{misses:.0}% of its cycles wait for the instruction cache, \
         and {resteers:.0}% for a new start after a branch (td-frontend-lat)"
    ))
}
