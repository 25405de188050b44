//! What the verdicts leave unsaid about the nodes.

use std::sync::Arc;

use super::change::Change;
use super::curve::FEW_INTERVALS;
use super::path::Path;
use super::runs::Pair;
use super::tail;
use super::verdict::Verdict;

/// Visits that changed by more than this part are worth a warning.
const VISITS_CHANGE: f64 = 0.05;
/// And sizes that hold less than this share of the packets.
const FULL_OVERLAP: f64 = 0.9;

/// `verdicts` has one for each pair.
pub fn of_nodes(pairs: &[Pair], verdicts: &[Verdict]) -> Vec<String> {
    let those = |is_meant: &dyn Fn(&Pair, Verdict) -> bool| -> Vec<_> {
        let all = pairs.iter().zip(verdicts);
        let meant = all.filter(|(pair, verdict)| is_meant(pair, **verdict));
        meant.map(|(pair, _)| pair.key.node.clone()).collect()
    };
    let having = |wanted| those(&|_, verdict| verdict == wanted);
    let is_partial = |change: &Change| change.overlap < FULL_OVERLAP;
    let too_few = format!(
        "too few data to compare. A batch size needs {FEW_INTERVALS} intervals and 30 measured \
         calls on each side: record for longer"
    );
    let subjects: [(Vec<_>, &str); 6] = [
        (having(Verdict::TooFewData), &too_few),
        (
            having(Verdict::NoOverlap),
            "the batch sizes of A and B do not overlap, so a change of code cannot be told from \
             the change of load. Record both under a like load",
        ),
        (
            those(&|pair, _| pair.change.as_ref().is_some_and(is_partial)),
            "only some of the batch sizes overlap",
        ),
        (
            having(Verdict::Unclear),
            "too noisy to tell. Record more often or for longer, or on a quieter machine",
        ),
        (
            those(&|pair, _| pair.is_mean),
            "it has slow calls that the machine does not account for, so its cost is the mean of all calls",
        ),
        (
            those(&|pair, _| {
                pair.change.as_ref().is_some_and(|it| !is_partial(it)) && tail::is_worse(pair)
            }),
            "the tail got worse, although the typical call did not: p99 at least doubled against \
             p50. `perfmon report` shows both",
        ),
    ];
    let subjects = subjects.into_iter().filter(|(nodes, _)| !nodes.is_empty());
    (subjects.map(|(nodes, text)| format!("{}: {text}.", names(&nodes)))).collect()
}

pub fn of_path(path: &Path) -> Vec<String> {
    let mut warnings = Vec::new();
    let ratio = path.visits_ratio();
    if (ratio - 1.0).abs() > VISITS_CHANGE {
        warnings.push(format!(
            "For each packet of the busiest node, most nodes have {:.0}% as many in B as in A: \
             the traffic differs, or its path does. The whole path's interval allows for that.",
            100.0 * ratio
        ));
    }
    if path.changed_cores() {
        warnings.push(
            "Work moved to another kind of core, so the whole path cannot be compared. Pin the \
             workers to the same cores on both sides."
                .into(),
        );
    }
    warnings
}

/// The first few, and the number of the rest.
pub fn names(nodes: &[Arc<str>]) -> String {
    const SHOWN: usize = 12;
    let shown = nodes[..nodes.len().min(SHOWN)].join(", ");
    match nodes.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
