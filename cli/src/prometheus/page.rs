//! Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use perfmon_plugin::internal::snapshot::Header;
use perfmon_plugin::internal::snapshot::stalls::Stalls;

use super::histogram;
use super::series::{heading, labels};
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
        write_stuck(&mut out, &totals.stalls);
    }
    if run.is_some_and(|run| run.is_running) && !totals.capacities.is_empty() {
        let name = "worker_capacity_packets_per_second";
        heading(
            &mut out,
            name,
            "gauge",
            "What the worker could take of its latest mix of traffic.",
        );
        for (labels, capacity) in &totals.capacities {
            let _ = writeln!(out, "perfmon_{name}{labels} {capacity:.0}");
        }
    }
    totals.losses.write(&mut out);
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

fn write_stuck(out: &mut String, stalls: &Stalls) {
    heading(
        out,
        "worker_stuck",
        "gauge",
        "Whether the worker is in a stall that has not ended.",
    );
    // Two workers of one name share a series.
    let mut workers = BTreeMap::<_, bool>::new();
    for worker in stalls.workers.iter().filter(|worker| !worker.has_left) {
        *workers
            .entry(labels(&[("worker", &worker.worker)]))
            .or_default() |= worker.is_stuck;
    }
    for (labels, is_stuck) in workers {
        let _ = writeln!(out, "perfmon_worker_stuck{labels} {}", u8::from(is_stuck));
    }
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
