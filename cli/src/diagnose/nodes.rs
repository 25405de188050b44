//! What stands out about each costly node: one finding a node, with the surest cause first.

use perfmon_plugin::internal::text::decimal;

use super::finding::{BRANCH_MISSES, CACHE_MISSES, Finding, branch_evidence, cache_evidence};
use super::ranking::{Cost, Ranking};
use super::survey::Survey;
use super::topdown;

/// What tells most about a core that has no top-down events.
pub const WITHOUT_TOPDOWN: [&str; 3] = ["inst-and-clock", "cache-hierarchy", "branch-mispred"];

/// A node that could pass 10 million packets a second is not slow, whatever its share.
const COSTLY_NS: f64 = 100.0;
/// Low estimates of what each event costs, to tell whether it can matter.
const FAULT_NS: f64 = 250.0;
const MISPREDICT_CLOCKS: f64 = 12.0;
const MEMORY_CLOCKS: f64 = 150.0;

pub fn findings(ranking: &Ranking, survey: &mut Survey) -> Vec<Finding> {
    let findings = ranking.suspects().filter_map(|node| {
        let mut finding = page_faults(survey, node)
            .or_else(|| slow_calls(node))
            .or_else(|| blocking(survey, &node.name))
            .or_else(|| topdown::finding(survey, &node.name))
            .or_else(|| cache_misses(survey, &node.name))
            .or_else(|| mispredicts(survey, &node.name))
            .or_else(|| dominance(ranking, survey, node))?;
        let switches = survey.value("context-switches", &node.name, "context_switches_per_call");
        let caveat = match switches.is_some_and(|a_call| a_call >= 0.1) {
            true => ", which includes waits off the CPU",
            false => "",
        };
        let cost = format!(
            "it takes {:.0}% of the busy time, at {:.1} ns a packet{caveat} (runtime)",
            100.0 * node.share,
            node.ns_per_packet()
        );
        finding.evidence.insert(0, cost);
        Some(finding)
    });
    findings.collect()
}

fn page_faults(survey: &mut Survey, node: &Cost) -> Option<Finding> {
    let mut faults = |metric| survey.figure("page-faults", &node.name, metric);
    let minor = faults("minor_faults_per_packet")?;
    let major = faults("major_faults_per_packet")?;
    let least = minor.least.max(0.0) + major.least.max(0.0);
    let matters = least * FAULT_NS >= 0.05 * node.ns_per_packet() || least * node.batch() >= 0.5;
    let advice = match major.least > 0.0 {
        true => "Lock its code and data in memory, with mlockall.",
        false => {
            "Allocate and touch its memory at start-up, and reuse it: no mmap, madvise or \
             growing heap on the packet's path."
        }
    };
    matters.then(|| Finding {
        suspect: Some((node.name.clone(), Some("page-faults"))),
        claim: format!("{} takes page faults", node.name),
        evidence: vec![format!(
            "{} minor and {} major faults a packet (page-faults)",
            decimal(minor.value, 4),
            decimal(major.value, 4)
        )],
        advice: advice.into(),
        ..Finding::default()
    })
}

fn slow_calls(node: &Cost) -> Option<Finding> {
    node.owns_tail.then(|| Finding {
        suspect: Some((node.name.clone(), None)),
        claim: format!("{} has rare calls that are very slow", node.name),
        evidence: vec![format!(
            "outlying calls take {:.0}% of its time, far more than in the other nodes (runtime)",
            100.0 * node.tail_seconds / node.seconds
        )],
        advice: "Look for a slow path, such as a table that grows, a log line or a lock, \
                 and move it off the worker."
            .into(),
        ..Finding::default()
    })
}

fn blocking(survey: &mut Survey, node: &str) -> Option<Finding> {
    let switches = survey.figure("context-switches", node, "context_switches_per_call")?;
    (switches.least >= 0.5).then(|| Finding {
        suspect: Some((node.into(), Some("context-switches"))),
        claim: format!("{node} leaves its CPU in the middle of its calls"),
        evidence: vec![format!(
            "{:.2} context switches a call (context-switches)",
            switches.value
        )],
        advice: "Take sleeps, locks and blocking system calls out of the node. \
                 If it has none, give the worker a CPU of its own."
            .into(),
        ..Finding::default()
    })
}

fn clock_evidence(survey: &mut Survey, node: &str) -> Option<String> {
    let clocks = survey.value("inst-and-clock", node, "clocks_per_packet")?;
    let ipc = survey.value("inst-and-clock", node, "ipc")?;
    Some(format!(
        "{clocks:.0} clocks a packet, at {ipc:.2} instructions a clock (inst-and-clock)"
    ))
}

/// Misses may overlap with work, so they only count if the core is also starved.
fn cache_misses(survey: &mut Survey, node: &str) -> Option<Finding> {
    let clocks = survey.value("inst-and-clock", node, "clocks_per_packet")?;
    let ipc = survey.value("inst-and-clock", node, "ipc")?;
    let misses = survey.figure("cache-hierarchy", node, "l3_misses_per_packet")?;
    if ipc >= 1.0 || misses.least * MEMORY_CLOCKS < 0.25 * clocks {
        return None;
    }
    Some(Finding {
        suspect: Some((node.into(), CACHE_MISSES)),
        claim: format!("{node} probably waits for memory"),
        evidence: vec![clock_evidence(survey, node)?, cache_evidence(survey, node)?],
        advice: topdown::MEMORY_ADVICE.into(),
        ..Finding::default()
    })
}

fn mispredicts(survey: &mut Survey, node: &str) -> Option<Finding> {
    let clocks = survey.value("inst-and-clock", node, "clocks_per_packet")?;
    let branches = survey.figure("branch-mispred", node, "branches_per_packet")?;
    let percent = survey.figure("branch-mispred", node, "mispredicted")?;
    let mispredicts = branches.least.max(0.0) * percent.least / 100.0;
    if mispredicts * MISPREDICT_CLOCKS < 0.2 * clocks {
        return None;
    }
    Some(Finding {
        suspect: Some((node.into(), BRANCH_MISSES)),
        claim: format!("{node} mispredicts branches"),
        evidence: vec![
            clock_evidence(survey, node)?,
            branch_evidence(survey, node)?,
        ],
        advice: topdown::BRANCH_ADVICE.into(),
        ..Finding::default()
    })
}

/// A node that dwarfs the others, for no cause that was seen.
fn dominance(ranking: &Ranking, survey: &mut Survey, node: &Cost) -> Option<Finding> {
    let next = ranking.nodes.get(1)?;
    let dwarfs = ranking.left_out.is_none() && node.share > 0.5 && node.share >= 2.0 * next.share;
    if !dwarfs || node.ns_per_packet() < COSTLY_NS || node.has_short_calls() {
        return None;
    }
    let counted =
        topdown::level1_evidence(survey, &node.name).or_else(|| clock_evidence(survey, &node.name));
    let advice = match (&counted, survey.has("inst-and-clock")) {
        (Some(_), _) => {
            "No stall stands out, so look for less work: a better algorithm, vector instructions, \
             or one decision for a whole batch."
        }
        (None, true) => "Its counters gave no sound figure: see below, and run `perfmon doctor`.",
        (None, false) => {
            "Start tuning here: `perfmon profile --annotate FUNCTION` shows the instructions. Cache \
             misses, mispredicted branches and plain work look alike from the clock, and only \
             hardware counters can tell them apart."
        }
    };
    let runner_up = format!(
        "the next node, {}, takes {:.0}%",
        next.name,
        100.0 * next.share
    );
    Some(Finding {
        suspect: Some((node.name.clone(), None)),
        claim: format!("{} takes most of the time", node.name),
        evidence: [runner_up].into_iter().chain(counted).collect(),
        advice: advice.into(),
        ..Finding::default()
    })
}
