//! How often `perfmon diff --fail-above 5` is right, in 20 runs of each case.
//!
//! The hosts are `tests/hosts/steady.c` and the demo, or the one that an argument names: `steady` or
//! `demo`. Each run makes five recordings of every case, in turns.
//! It compares all five with those of the base, and then the first alone. A slowdown of one node is
//! caught if that node is named, and one of all nodes if the whole path is. It fails if a case is
//! right less often than it needs.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use perfmon_plugin::internal::Client;
use perfmon_tests::demo::{Demo, wait_for};
use perfmon_tests::product;
use serde_json::Value;

const RUNS: usize = 20;
const RECORDINGS: usize = 5;
const USUAL_BATCH: &str = "256";
/// The first shares a class of sizes with the usual one.
const BATCHES: [&str; 4] = ["240", "128", "32", "8"];

struct Case {
    title: &'static str,
    /// How many nodes are 10% slower, the costliest first.
    slower: usize,
    has_other_batch: bool,
    /// With five recordings a side, and with one.
    needed: [usize; 2],
}

const fn case(
    title: &'static str,
    slower: usize,
    has_other_batch: bool,
    needed: [usize; 2],
) -> Case {
    Case {
        title,
        slower,
        has_other_batch,
        needed,
    }
}

const CASES: [Case; 4] = [
    case("10% in the costliest node is caught", 1, false, [18, 19]),
    // One pair cannot tell this from a slower machine.
    case("10% in all nodes is caught", usize::MAX, false, [18, 0]),
    case("unchanged code passes", 0, false, [19, 19]),
    case(
        "unchanged code at another batch size passes",
        0,
        true,
        [19, 19],
    ),
];

enum Host {
    Steady(PathBuf),
    Demo,
}

impl Host {
    /// The costliest first.
    fn nodes(&self) -> &[&str] {
        match self {
            Self::Steady(_) => &["lookup", "input", "output"],
            Self::Demo => &[
                "ip4-input",
                "ethernet-input",
                "ip4-rewrite",
                "ip4-lookup",
                "interface-output",
                "error-drop",
            ],
        }
    }

    /// Each recording is of a new process, as it would be after a change.
    fn record(&self, path: &Path, batch: &str, slower: usize) {
        let slower = self.nodes().iter().take(slower);
        let record = |socket: &Path, seconds| {
            let mut record = product::perfmon();
            record.args(["record", "--force", "--seconds", seconds, "--socket"]);
            product::run(record.arg(socket).arg("--output").arg(path));
        };
        match self {
            Self::Steady(program) => {
                let socket = path.with_extension("sock");
                let mut host = Command::new(program);
                host.arg(&socket).arg(batch).args(slower);
                let mut host = host.spawn().expect("it runs");
                wait_for("the host's socket", || Client::connect(&socket).ok());
                record(&socket, "1");
                host.kill().and_then(|()| host.wait()).expect("it ends");
            }
            Self::Demo => {
                let plants = slower.map(|node| format!("--plant=slow:{node}:10"));
                let plants: Vec<_> = plants.collect();
                let mut options = vec!["--batch", batch];
                options.extend(plants.iter().map(String::as_str));
                record(Demo::start(&options).socket(), "2");
            }
        }
    }
}

fn is_right(host: &Host, case: &Case, before: &[PathBuf], after: &[PathBuf]) -> bool {
    let mut diff = product::perfmon();
    diff.args(["diff", "--fail-above", "5", "--json"]);
    diff.arg("--before").args(before).arg("--after").args(after);
    let output = diff.output().expect("diff runs");
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    let result: Value = serde_json::from_slice(&output.stdout).expect("diff prints JSON");
    let mut rows = result["rows"].as_array().expect("rows").iter();
    let costliest = rows.find(|row| row["node"] == host.nodes()[0]);
    let has_failed = !output.status.success();
    match case.slower {
        0 => !has_failed,
        1 => has_failed && costliest.expect("its row")["verdict"] == "regression",
        _ => has_failed && result["total"]["verdict"] == "regression",
    }
}

fn main() -> ExitCode {
    let folder = tempfile::tempdir().expect("a scratch folder");
    let program = folder.path().join("steady");
    product::run(&mut product::c_compiler("tests/hosts/steady.c", &program));
    let wanted = std::env::args().nth(1);
    let mut is_short = false;
    for (name, host) in [("steady", Host::Steady(program)), ("demo", Host::Demo)] {
        if wanted.as_ref().is_none_or(|it| it == name) {
            println!("{name}");
            is_short |= falls_short(&host, folder.path());
        }
    }
    ExitCode::from(u8::from(is_short))
}

/// Prints the host's figures too.
fn falls_short(host: &Host, folder: &Path) -> bool {
    let files = |name: usize| -> [PathBuf; RECORDINGS] {
        std::array::from_fn(|turn| folder.join(format!("{name}-{turn}")))
    };
    let base = files(CASES.len());
    let mut right = [[0; 2]; CASES.len()];
    for run in 0..RUNS {
        for (turn, file) in base.iter().enumerate() {
            host.record(file, USUAL_BATCH, 0);
            for (index, case) in CASES.iter().enumerate() {
                let batch = match case.has_other_batch {
                    true => BATCHES[run % BATCHES.len()],
                    false => USUAL_BATCH,
                };
                host.record(&files(index)[turn], batch, case.slower);
            }
        }
        for (index, case) in CASES.iter().enumerate() {
            for (count, taken) in right[index].iter_mut().zip([RECORDINGS, 1]) {
                let (before, after) = (&base[..taken], &files(index)[..taken]);
                *count += usize::from(is_right(host, case, before, after));
            }
        }
        eprintln!("after {} runs: {right:?}", run + 1);
    }
    println!("Right of {RUNS}, with {RECORDINGS} recordings a side and with one:");
    for (case, [several, one]) in CASES.iter().zip(right) {
        println!("{several:2} {one:2}  {}", case.title);
    }
    (CASES.iter().zip(right))
        .any(|(case, [several, one])| several < case.needed[0] || one < case.needed[1])
}
