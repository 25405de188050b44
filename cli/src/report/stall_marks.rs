//! Marks a recording's stalls on its time line.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use perfmon_cli::recording::RecordedStalls;
use perfmon_plugin::internal::report::stalls::{explanation, place, render};
use perfmon_plugin::internal::snapshot::stalls::{Cause, Stall};

use super::timeline::MOST_LINES;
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

/// A line for each worker, and the tables under them.
pub fn write_section(out: &mut String, recorded: &RecordedStalls, seconds: f64) -> fmt::Result {
    out.push_str("<section id=stalls><h2>Stalls</h2>\n<ul class=legend>");
    for cause in Cause::ALL.map(Cause::name) {
        write!(out, "<li><i class={cause}></i>{cause}</li>")?;
    }
    out.push_str("</ul>\n<div class=bars>\n");
    for worker in recorded.watch.workers.iter().take(MOST_LINES) {
        let name = Text(&worker.worker);
        write!(
            out,
            "<span class=instance>{name}</span><span>0 s</span><div class=bar>"
        )?;
        let is_its =
            |it: &Stall| it.worker_index == worker.worker_index && it.worker == worker.worker;
        for (at, stall) in marks(recorded, seconds, is_its) {
            let (cause, left, title) = (stall.cause.name(), 100.0 * at, title(stall));
            write!(
                out,
                "<i class={cause} style=\"left:{left:.2}%\" title=\"{title}\"></i>"
            )?;
        }
        writeln!(out, "</div><span class=value>{seconds:.1} s</span>")?;
    }
    out.push_str("</div>\n");
    let (kept, total) = (recorded.watch.stalls.len(), recorded.watch.total);
    if (kept as u64) < total {
        writeln!(
            out,
            "<p>Only {kept} of the {total} stalls are marked: the worst and the latest. The earlier \
             part of a line was not as quiet as it looks.</p>"
        )?;
    }
    out.push_str("<pre>");
    for line in render(&recorded.watch).lines() {
        writeln!(out, "{}", Text(line))?;
    }
    out.write_str("</pre></section>\n")
}
