//! A finding, and the evidence that several kinds of them share.

use std::sync::Arc;

use perfmon_plugin::internal::text::decimal;

use super::survey::Survey;

/// Something that stands out.
#[derive(Default)]
pub struct Finding {
    pub claim: String,
    pub evidence: Vec<String>,
    pub advice: String,
    /// The node that it is about, and the event that best shows where, if not the default one.
    pub suspect: Option<(Arc<str>, Option<&'static str>)>,
    /// The thread that it is about, if it is about no node.
    pub thread: Option<Arc<str>>,
    /// Whether it says that this thread holds the others up.
    pub is_bottleneck: bool,
    /// For stalls: the node and the event of a finding that would say the same.
    pub repeats: Option<(Arc<str>, &'static str)>,
    /// The packets that it accounts for.
    pub lost: u64,
    /// The function and line.
    pub place: Option<String>,
}

pub const CACHE_MISSES: Option<&str> = Some("cache-misses");
pub const BRANCH_MISSES: Option<&str> = Some("branch-misses");

pub fn cache_evidence(survey: &mut Survey, node: &str) -> Option<String> {
    let levels = ["l1", "l2", "l3"].into_iter().filter_map(|level| {
        let misses = survey.value(
            "cache-hierarchy",
            node,
            &format!("{level}_misses_per_packet"),
        )?;
        Some(format!(
            "{} in {}",
            decimal(misses, 2),
            level.to_uppercase()
        ))
    });
    let levels = levels.collect::<Vec<_>>().join(", ");
    (!levels.is_empty()).then(|| format!("cache misses a packet: {levels} (cache-hierarchy)"))
}

pub fn branch_evidence(survey: &mut Survey, node: &str) -> Option<String> {
    let branches = survey.value("branch-mispred", node, "branches_per_packet")?;
    let percent = survey.value("branch-mispred", node, "mispredicted")?;
    Some(format!(
        "{percent:.1}% of its {branches:.1} branches a packet are mispredicted (branch-mispred)"
    ))
}

/// What was found, with what matters most first.
pub struct Diagnosis {
    /// Sentences that come before the findings.
    pub verdicts: Vec<String>,
    pub findings: Vec<Finding>,
}
