//! How often `perfmon diff --fail-above 5` is right about the demo, in 20 runs of each case.
//!
//! `cargo run --release -p perfmon-tests --bin bench-diff [FOLDER]` takes about three minutes, and
//! keeps its recordings in FOLDER if one is given. It fails if a case is right in fewer than 19.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use perfmon_tests::demo::Demo;
use perfmon_tests::product;
use serde_json::Value;

const RUNS: usize = 20;
const NEEDED: usize = 19;
const SECONDS: &str = "2";
const SLOWED: [&str; 4] = ["ip4-lookup", "ip4-input", "ip4-rewrite", "ethernet-input"];
/// The first shares a class of sizes with the demo's 256.
const BATCHES: [&str; 4] = ["240", "128", "32", "8"];
const CASES: [&str; 3] = [
    "a planted 10% is caught",
    "unchanged code passes",
    "unchanged code at another batch size passes",
];

/// Each recording is of a new process, as it would be after a change.
fn record(path: PathBuf, options: &[&str]) -> PathBuf {
    let demo = Demo::start(options);
    let mut record = demo.perfmon();
    record.args(["record", "--force", "--seconds", SECONDS, "--output"]);
    product::run(record.arg(&path));
    path
}

/// The nodes that regressed.
fn regressions(before: &Path, after: &Path) -> Vec<String> {
    let mut diff = product::perfmon();
    diff.args(["diff", "--fail-above", "5", "--json"]);
    let output = diff.args([before, after]).output().expect("diff runs");
    let result: Value = serde_json::from_slice(&output.stdout).expect("diff prints JSON");
    let rows = result["rows"].as_array().expect("rows").iter();
    let rows = rows.filter(|row| row["verdict"] == "regression");
    let nodes: Vec<_> = rows.filter_map(|row| row["node"].as_str()).collect();
    assert_eq!(output.status.code(), Some(i32::from(!nodes.is_empty())));
    nodes.into_iter().map(String::from).collect()
}

fn main() -> ExitCode {
    let scratch = tempfile::tempdir().expect("a scratch folder");
    let folder = std::env::args_os().nth(1).map(PathBuf::from);
    let folder = folder.unwrap_or(scratch.path().into());
    std::fs::create_dir_all(&folder).expect("a folder for the recordings");
    let mut right = [0; CASES.len()];
    for run in 0..RUNS {
        let path = |name: &str| folder.join(format!("{run:02}-{name}.rec"));
        let (node, batch) = (SLOWED[run % SLOWED.len()], BATCHES[run % BATCHES.len()]);
        let same = record(path("same"), &[]);
        let base = record(path("base"), &[]);
        let slow = record(path("slow"), &["--plant", &format!("slow:{node}:10")]);
        let other = record(path("batch"), &["--batch", batch]);
        let [slow, same, other] = [slow, same, other].map(|after| regressions(&base, &after));
        let is_caught = slow.iter().any(|found| found == node);
        let results = [is_caught, same.is_empty(), other.is_empty()];
        (right.iter_mut().zip(results)).for_each(|(count, is)| *count += usize::from(is));
        eprintln!("{run:2}: slow {node} {slow:?}, unchanged {same:?}, batch {batch} {other:?}");
    }
    for (case, count) in CASES.iter().zip(right) {
        println!("{count:2} of {RUNS}: {case}");
    }
    ExitCode::from(u8::from(right.iter().any(|&count| count < NEEDED)))
}
