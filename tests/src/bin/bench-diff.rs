//! How often `perfmon diff --fail-above 5` is right, in 20 runs of each case.
//!
//! With no argument the host is `tests/hosts/steady.c`. With `demo` it is the demo, whose time
//! depends on the machine's caches and neighbours. It fails if a case is right in fewer than 19.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use perfmon_plugin::socket::Client;
use perfmon_tests::demo::{Demo, wait_for};
use perfmon_tests::product;
use serde_json::Value;

const RUNS: usize = 20;
const NEEDED: usize = 19;
/// The first shares a class of sizes with the usual 256.
const BATCHES: [&str; 4] = ["240", "128", "32", "8"];
const CASES: [&str; 3] = [
    "a planted 10% in one node is caught",
    "unchanged code passes",
    "unchanged code at another batch size passes",
];

enum Host {
    Steady(PathBuf),
    Demo,
}

impl Host {
    fn nodes(&self) -> [&str; 4] {
        match self {
            Self::Steady(_) => ["lookup", "input", "output", "lookup"],
            Self::Demo => ["ip4-lookup", "ip4-input", "ip4-rewrite", "ethernet-input"],
        }
    }

    /// Each recording is of a new process, as it would be after a change.
    fn record(&self, path: PathBuf, batch: &str, slower: Option<&str>) -> PathBuf {
        let record = |socket: &Path, seconds| {
            let mut record = product::perfmon();
            record.args(["record", "--force", "--seconds", seconds, "--socket"]);
            product::run(record.arg(socket).arg("--output").arg(&path));
        };
        match self {
            Self::Steady(program) => {
                let socket = path.with_extension("sock");
                let mut host = Command::new(program);
                let mut host = host
                    .arg(&socket)
                    .arg(batch)
                    .args(slower)
                    .spawn()
                    .expect("it runs");
                wait_for("the host's socket", || Client::connect(&socket).ok());
                record(&socket, "1");
                host.kill().and_then(|()| host.wait()).expect("it ends");
            }
            Self::Demo => {
                let plant = slower.map(|node| format!("--plant=slow:{node}:10"));
                let options: Vec<_> = ["--batch", batch]
                    .into_iter()
                    .chain(plant.as_deref())
                    .collect();
                record(Demo::start(&options).socket(), "2");
            }
        }
        path
    }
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
    let folder = tempfile::tempdir().expect("a scratch folder");
    let path = |name: &str| folder.path().join(name);
    let host = if std::env::args().any(|argument| argument == "demo") {
        Host::Demo
    } else {
        product::run(&mut product::c_compiler(
            "tests/hosts/steady.c",
            &path("steady"),
        ));
        Host::Steady(path("steady"))
    };
    let mut right = [0; CASES.len()];
    for run in 0..RUNS {
        let (node, batch) = (host.nodes()[run % 4], BATCHES[run % 4]);
        let same = host.record(path("same"), "256", None);
        let base = host.record(path("base"), "256", None);
        let slow = host.record(path("slow"), "256", Some(node));
        let other = host.record(path("batch"), batch, None);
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
