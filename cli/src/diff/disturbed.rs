//! Finds the recordings that the machine slowed from start to end, as a busy sibling thread does.
//!
//! Other work only ever adds to a cost, so such a recording lies far above the rest of its side.

use std::path::PathBuf;

use super::drift::Sway;
use super::inputs::Inputs;
use super::path::Path;
use super::statistics::median;
use super::{runs, warnings};

/// With fewer, there is no rest to compare it with.
const LEAST_RECORDINGS: usize = 4;
/// It must pass its side's median by this share, and by this many median deviations. With lower limits,
/// plain noise is cut off too, and the intervals come out too narrow.
const LEAST_EXCESS: f64 = 0.08;
const DEVIATIONS: f64 = 6.0;

/// A warning names them. `files` are each side's.
pub fn leave_out(inputs: &mut Inputs, files: [&[PathBuf]; 2]) {
    if matches!(inputs.sway, Sway::Nothing) || files.iter().all(|it| it.len() < LEAST_RECORDINGS) {
        return;
    }
    let places = find(&Path::new(&runs::pair(&inputs.runs)).costs_by_run());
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
        "{}: far slower than the rest of its side, and left out as disturbed by the machine.",
        warnings::names(&names)
    );
    match places.map(|it| it.len()) {
        [0, 0] => {}
        [a, b] if b > a + 1 => (inputs.doubts).push(warning + " Or else B is slow in some runs."),
        _ => inputs.warnings.push(warning),
    }
}

/// Their places, from each recording's cost. On either side they are at most half.
fn find(costs: &[Vec<f64>; 2]) -> [Vec<usize>; 2] {
    let excesses = costs.each_ref().map(|side| {
        let usual = median(side.clone()).filter(|&it| it > 0.0 && side.len() >= LEAST_RECORDINGS);
        Vec::from_iter(
            usual
                .iter()
                .flat_map(|usual| side.iter().map(move |it| it / usual - 1.0)),
        )
    });
    let deviation = median(excesses.iter().flatten().map(|it| it.abs()).collect());
    let most = LEAST_EXCESS.max(DEVIATIONS * deviation.unwrap_or(0.0));
    excesses.map(|side| Vec::from_iter((0..side.len()).filter(|&place| side[place] > most)))
}
