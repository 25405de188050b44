//! Marks a recording's stalls on its time line.

use std::collections::BTreeMap;

use perfmon_cli::recording::RecordedStalls;
use perfmon_plugin::internal::report::stalls::{explanation, place};
use perfmon_plugin::internal::snapshot::stalls::Stall;

use crate::html::Text;

/// Of the stalls that fall in one of so many steps of a line, only the longest is drawn.
const STEPS: f64 = 300.0;

/// For each step that has one: where it is from 0 to 1, and the stall.
pub fn marks(
    recorded: &RecordedStalls,
    seconds: f64,
    is_wanted: impl Fn(&Stall) -> bool,
) -> impl Iterator<Item = (f64, &Stall)> {
    let mut steps = BTreeMap::<u32, (f64, &Stall)>::new();
    for stall in recorded.watch.stalls.iter().filter(|it| is_wanted(it)) {
        let since = stall.unix_microseconds.saturating_sub(recorded.began);
        let at = (since as f64 / 1e6 / seconds.max(1e-9)).min(1.0);
        let longest = steps.entry((at * STEPS) as u32).or_insert((at, stall));
        if stall.microseconds > longest.1.microseconds {
            *longest = (at, stall);
        }
    }
    steps.into_values()
}

/// What a mark shows under the pointer.
pub fn title(stall: &Stall) -> String {
    let (node, why) = (place(stall), explanation(stall));
    let text = format!(
        "{}: {:.0} µs, {node}: {why}",
        stall.time, stall.microseconds
    );
    Text(&text).to_string()
}
