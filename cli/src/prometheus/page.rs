//! Prometheus's text format.

use std::fmt::Write;

use perfmon_plugin::internal::snapshot::Header;

use super::histogram;
use super::series::labels;
use super::totals::Totals;

pub fn render(is_up: bool, run: Option<&Header>, totals: &Totals) -> String {
    let mut out = up(is_up);
    if is_up {
        let is_running = run.is_some_and(|run| run.is_running);
        let help = "Whether a bundle is running.";
        heading(&mut out, "running", "gauge", help);
        let _ = writeln!(out, "perfmon_running {}", u8::from(is_running));
    }
    if let Some(run) = run {
        let kind = run.kind.to_string();
        let facts = [
            ("bundle", &*run.bundle),
            ("type", &kind),
            ("cpu", &run.cpu_id),
        ];
        heading(&mut out, "bundle_info", "gauge", "The selected bundle.");
        let _ = writeln!(out, "perfmon_bundle_info{} 1", labels(&facts));
    }
    if totals.stalls.is_on {
        let (name, seconds) = (
            "stall_threshold_seconds",
            f64::from(totals.stalls.over) / 1e6,
        );
        heading(&mut out, name, "gauge", "That of the watch that is on.");
        let _ = writeln!(out, "perfmon_{name} {seconds}");
    }
    if let Some(times) = totals.call_times() {
        heading(&mut out, histogram::NAME, "histogram", histogram::HELP);
        times.write(&mut out);
    }
    if totals.refused > 0 {
        let help = "Counts that were left out, past the limit on series.";
        heading(&mut out, "refused_updates_total", "counter", help);
        let _ = writeln!(out, "perfmon_refused_updates_total {}", totals.refused);
    }
    let mut previous = None;
    for (family, labels, value) in totals.counters() {
        let (name, help) = family.name_and_help();
        if previous.replace(family) != Some(family) {
            heading(&mut out, name, "counter", help);
        }
        let _ = writeln!(out, "perfmon_{name}{labels} {value}");
    }
    out
}

/// The page for a scrape that the host did not answer in time.
pub fn host_is_silent() -> String {
    up(false)
}

fn up(is_up: bool) -> String {
    let mut out = String::new();
    heading(&mut out, "up", "gauge", "Whether the host answers.");
    out + &format!("perfmon_up {}\n", u8::from(is_up))
}

fn heading(out: &mut String, name: &str, kind: &str, help: &str) {
    let _ = writeln!(out, "# HELP perfmon_{name} {help}");
    let _ = writeln!(out, "# TYPE perfmon_{name} {kind}");
}
