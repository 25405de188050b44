//! The counters' names and labels.

use std::fmt::Write;

use perfmon_plugin::internal::text::printable;

/// The counters of one name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Calls,
    Packets,
    EmptyPolls,
    Drops,
    BusySeconds,
    TimedPackets,
    NodeEvents,
    EventPackets,
    WorkerSeconds,
    WorkerPackets,
    WorkerLoad,
    WorkerLoadKnown,
    WorkerTime,
    WorkerPreempted,
    WorkerEvents,
    SystemEvents,
    Stalls,
    StallSeconds,
    StallPackets,
    WorkerStalls,
}

impl Family {
    #[rustfmt::skip]
    pub fn name_and_help(self) -> (&'static str, &'static str) {
        match self {
            Self::Calls => ("node_calls_total", "Dispatches that returned packets."),
            Self::Packets => ("node_packets_total", "The packets that they returned."),
            Self::EmptyPolls => ("node_empty_polls_total", "Dispatches that returned none."),
            Self::Drops => ("node_dropped_samples_total", "Readings that could not be trusted."),
            Self::BusySeconds => ("node_busy_seconds_total", "Time in dispatches that returned packets."),
            Self::TimedPackets => ("node_timed_packets_total", "The packets that the busy time stands for."),
            Self::NodeEvents => ("node_events_total", "Events in dispatches that returned packets."),
            Self::EventPackets => ("node_event_packets_total", "The packets that each event's total stands for."),
            Self::WorkerSeconds => ("worker_seconds_total", "Wall time for which the worker was measured."),
            Self::WorkerPackets => ("worker_packets_total", "The packets that entered the worker."),
            Self::WorkerLoad => ("worker_load_seconds_total", "The time that its packets would take at its capacity."),
            Self::WorkerLoadKnown => ("worker_load_known_seconds_total", "Wall time for which its load was known."),
            Self::WorkerTime => ("worker_time_seconds_total", "That time by state: busy, empty_poll or between."),
            Self::WorkerPreempted => ("worker_preempted_seconds_total", "Time for which the worker waited for a CPU."),
            Self::WorkerEvents => ("worker_events_total", "Events of a worker's whole thread."),
            Self::SystemEvents => ("system_events_total", "Events of a CPU, a socket or an uncore box."),
            Self::Stalls => ("stalls_total", "Dispatches, and gaps between two, over the watch's threshold."),
            Self::StallSeconds => ("stall_seconds_total", "Their time."),
            Self::StallPackets => ("stall_lost_packets_total", "The packets that they are known to have lost."),
            Self::WorkerStalls => ("worker_stalls_total", "The same for all nodes, from 0 for each cause."),
        }
    }
}

/// The format can escape a newline but no other control character, so those are spelt out.
pub fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |line| printable(line).replace('\\', r"\\").replace('"', "\\\"");
    let pairs = pairs.iter().map(|(name, value)| {
        let lines: Vec<_> = value.split('\n').map(escape).collect();
        format!("{name}=\"{}\"", lines.join(r"\n"))
    });
    format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
}

pub fn heading(out: &mut String, name: &str, kind: &str, help: &str) {
    let _ = writeln!(out, "# HELP perfmon_{name} {help}");
    let _ = writeln!(out, "# TYPE perfmon_{name} {kind}");
}
