//! Finds a node whose long calls got longer while its typical call did not.

use super::change::NEAR;
use super::runs::{Pair, Side};
use super::statistics::median;
use super::times::Percentiles;

/// On a shared machine p99 over p50 moves by half between runs of the same code.
const WORSE_TAIL: f64 = 2.0;
/// A median that rose by less than this is the same, within a bucket and the machine's drift.
const SAME_MEDIAN: f64 = 1.25;

pub fn is_worse(pair: &Pair) -> bool {
    let rise = |of: &dyn Fn(&Side) -> Option<f64>| Some(of(&pair.sides[1])? / of(&pair.sides[0])?);
    let typical = |side: &Side, of: fn(Percentiles) -> f64| {
        let runs = side.runs.iter().flatten();
        median(runs.filter_map(|run| run.times.map(of)).collect())
    };
    rise(&Side::batch).is_some_and(|ratio| ratio.max(1.0 / ratio) <= NEAR)
        && rise(&|side| typical(side, |times| times.p50)).is_some_and(|rise| rise < SAME_MEDIAN)
        && rise(&|side| typical(side, |times| times.p99 / times.p50))
            .is_some_and(|rise| rise >= WORSE_TAIL)
}
