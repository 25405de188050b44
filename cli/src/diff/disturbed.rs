//! Finds the recordings that the machine slowed from start to end, as a busy sibling thread does.
//!
//! Other work only ever adds to a cost, so such a recording lies far above the cheap ones of its side.
//! Those may be the fewer.

use std::path::PathBuf;

use super::drift::Sway;
use super::inputs::Inputs;
use super::path::Path;
use super::statistics::mean;
use super::{runs, warnings};

/// With fewer, there is no rest to compare it with.
const LEAST_RECORDINGS: usize = 4;
/// It must pass its side's lower quartile by this share, and by this many times the step from the
/// cheapest to that quartile. With lower limits, plain noise is cut off too, and the intervals come out too narrow.
const LEAST_EXCESS: f64 = 0.08;
const STEPS: f64 = 10.0;

/// A warning names them. `files` are each side's.
pub fn leave_out(inputs: &mut Inputs, files: [&[PathBuf]; 2]) {
    if matches!(inputs.sway, Sway::Nothing) || files.iter().all(|it| it.len() < LEAST_RECORDINGS) {
        return;
    }
    let places = find(&Path::new(&runs::pair(&inputs.runs)).costs_by_run());
    let [slow_a, slow_b] = places.each_ref().map(|side| side.len() as f64);
    let [all_a, all_b] = files.map(|side| side.len() as f64);
    let has_b_more = slow_b > 1.0 + slow_a / all_a * all_b;
    // What B does in most of its runs, and A does not, is taken for B's own doing.
    if slow_a + slow_b == 0.0 || has_b_more && 2.0 * slow_b > all_b {
        return;
    }
    let mut names = Vec::new();
    for (side, places) in places.iter().enumerate() {
        names.extend(
            places
                .iter()
                .map(|&it| format!("{:?}", files[side][it]).into()),
        );
        for &place in places.iter().rev() {
            inputs.runs[side].remove(place);
        }
    }
    let warning = format!(
        "{}: far slower than the quick ones of its side, and left out as disturbed by the machine.",
        warnings::names(&names)
    );
    if has_b_more {
        inputs
            .doubts
            .push(warning + " Or else B is slow in some runs.");
    } else {
        inputs.warnings.push(warning);
    }
}

/// Their places, from each recording's cost. At least two stay on each side.
fn find(costs: &[Vec<f64>; 2]) -> [Vec<usize>; 2] {
    let lows = costs.each_ref().map(|side| cheapest_and_quartile(side));
    let steps = lows
        .iter()
        .flatten()
        .map(|[cheapest, quartile]| quartile / cheapest - 1.0);
    let most = 1.0 + LEAST_EXCESS.max(STEPS * mean(&Vec::from_iter(steps)));
    [0, 1].map(|side| {
        let limit = lows[side].map_or(f64::INFINITY, |[_, quartile]| most * quartile);
        Vec::from_iter((0..costs[side].len()).filter(|&place| costs[side][place] > limit))
    })
}

fn cheapest_and_quartile(costs: &[f64]) -> Option<[f64; 2]> {
    let mut costs = costs.to_vec();
    costs.sort_by(f64::total_cmp);
    (costs.len() >= LEAST_RECORDINGS && costs[0] > 0.0).then(|| [costs[0], costs[costs.len() / 4]])
}
