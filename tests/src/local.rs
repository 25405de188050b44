//! A host inside the test's own process, on the real kernel.

use std::sync::{Mutex, MutexGuard};

use perfmon_plugin::{NodeId, Perfmon, Worker};
use serde_json::Value;

/// An instance with the built-in bundles.
pub fn perfmon() -> Perfmon {
    Perfmon::new(perfmon_bundles::registry().expect("the built-in bundles are sound"))
}

/// The same, with the worker `w0` on this thread and the node `lookup`.
pub fn host() -> (Perfmon, Worker, NodeId) {
    let perfmon = perfmon();
    let node = perfmon.register_node("lookup").expect("the name is sound");
    let worker = perfmon.attach_worker("w0").expect("the name is sound");
    (perfmon, worker, node)
}

/// Gives a command that must succeed.
#[track_caller]
pub fn ok(perfmon: &Perfmon, line: &str) -> String {
    (perfmon.command(line)).unwrap_or_else(|error| panic!("`{line}` failed: {error}"))
}

/// Gives a command that must fail, and returns its message.
#[track_caller]
pub fn refused(perfmon: &Perfmon, line: &str) -> String {
    match perfmon.command(line) {
        Ok(answer) => panic!("`{line}` succeeded: {answer}"),
        Err(error) => error.to_string(),
    }
}

/// `show perfmon statistics` with these options, as JSON.
#[track_caller]
pub fn statistics(perfmon: &Perfmon, options: &str) -> Value {
    let text = ok(perfmon, &format!("show perfmon statistics {options} json"));
    serde_json::from_str(&text).expect("the answer is JSON")
}

/// The rows of some statistics.
pub fn rows(statistics: &Value) -> &[Value] {
    statistics["rows"].as_array().expect("there are rows")
}

/// The first row of a node.
#[track_caller]
pub fn row<'a>(statistics: &'a Value, node: &str) -> &'a Value {
    let found = rows(statistics).iter().find(|row| row["node"] == node);
    found.unwrap_or_else(|| panic!("no row for {node} in {statistics}"))
}

/// Dispatches a node that does nothing, `times` times.
pub fn dispatch(worker: &mut Worker, node: NodeId, packets: u32, times: u64) {
    for _ in 0..times {
        worker.begin(node);
        worker.end(packets);
    }
}

/// Keeps apart the tests of one file that count what the whole process holds.
pub fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// The perf descriptors that this process has open.
pub fn perf_descriptors() -> usize {
    perf_descriptors_of("self")
}

/// The same for the process of this name in `/proc`.
pub fn perf_descriptors_of(process: &str) -> usize {
    let entries = std::fs::read_dir(format!("/proc/{process}/fd")).expect("/proc is mounted");
    let links = entries
        .flatten()
        .filter_map(|entry| entry.path().read_link().ok());
    links
        .filter(|link| link.to_string_lossy().contains("perf_event"))
        .count()
}

/// A figure of `/proc/self/status`, such as `VmRSS`, in its own unit.
pub fn status(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let figure = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
    figure.unwrap_or_else(|| panic!("no {field} in {status}"))
}
