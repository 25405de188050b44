//! How often `perfmon diff` is right. Arguments: the names of hosts or `all`, the number of runs, and
//! a folder in which the recordings stay, and from which they are taken if they are there.
//!
//! Each run makes five recordings of every case, in turns. It compares all five with those of the
//! base, and then the first alone. It fails if a case is right less often than it needs.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use perfmon_plugin::internal::Client;
use perfmon_tests::demo::{Demo, wait_for};
use perfmon_tests::scenarios::loss::VppWithPeer;
use perfmon_tests::{product, vpp};
use serde_json::Value;

const RECORDINGS: usize = 5;
/// The first shares a class of sizes with the usual one, which is 256.
const BATCHES: [&str; 4] = ["240", "128", "32", "8"];

#[derive(Clone, Copy)]
enum Right {
    Passes,
    /// It passes, or says that it cannot compare.
    IsNoRegression,
    /// This node is a regression.
    Node(&'static str),
    /// This field of the JSON is.
    Field(&'static str),
}

struct Case {
    title: &'static str,
    /// The host's words for the base and for the change. `BATCH` is one of [`BATCHES`].
    sides: [String; 2],
    right: Right,
    /// Of 20, with five recordings a side and with one.
    needed: [usize; 2],
}

fn case(title: &'static str, sides: [&str; 2], right: Right, needed: [usize; 2]) -> Case {
    Case {
        title,
        sides: sides.map(String::from),
        right,
        needed,
    }
}

/// `words` gives a host's for a batch and some slower nodes. The costliest of `nodes` is first.
fn slower_nodes(nodes: &[&'static str], words: fn(&str, &[&str]) -> String) -> Vec<Case> {
    let base = words("256", &[]);
    vec![
        case(
            "10% in the costliest node is caught",
            [&base, &words("256", &nodes[..1])],
            Right::Node(nodes[0]),
            [18, 19],
        ),
        // One pair cannot tell this from a slower machine.
        case(
            "10% in all nodes is caught",
            [&base, &words("256", nodes)],
            Right::Field("total"),
            [18, 0],
        ),
        case(
            "unchanged code passes",
            [&base, &base],
            Right::Passes,
            [19, 19],
        ),
        case(
            "another batch size is no regression",
            [&base, &words("BATCH", &[])],
            Right::IsNoRegression,
            [19, 19],
        ),
    ]
}

fn record(mut perfmon: Command, seconds: &str, file: &Path) {
    product::run(
        perfmon
            .args(["record", "--seconds", seconds, "--output"])
            .arg(file),
    );
}

/// Builds a file of `tests/hosts`. Each recording is of a new process, as it would be after a change.
fn c_host(name: &str, seconds: &'static str, folder: &Path) -> impl Fn(&str, &Path) {
    let (program, socket) = (folder.join(name), folder.join(format!("{name}.sock")));
    product::run(&mut product::c_compiler(
        &format!("tests/hosts/{name}.c"),
        &program,
    ));
    move |words, file| {
        let host = Command::new(&program)
            .arg(&socket)
            .args(words.split_whitespace())
            .spawn();
        let mut host = host.expect("it runs");
        wait_for("the host's socket", || Client::connect(&socket).ok());
        let mut perfmon = product::perfmon();
        perfmon.arg("--socket").arg(&socket);
        record(perfmon, seconds, file);
        host.kill().and_then(|()| host.wait()).expect("it ends");
    }
}

fn is_right(right: Right, before: &[PathBuf], after: &[PathBuf]) -> bool {
    let mut diff = product::perfmon();
    diff.args(["diff", "--json", "--before"])
        .args(before)
        .arg("--after")
        .args(after);
    let output = diff.output().expect("diff runs");
    let result: Value = serde_json::from_slice(&output.stdout).expect("diff prints JSON");
    let mut rows = result["rows"].as_array().expect("rows").iter();
    match (right, output.status.code()) {
        (Right::Passes, Some(0)) | (Right::IsNoRegression, Some(0 | 2)) => true,
        (Right::Node(node), Some(1)) => {
            rows.any(|row| row["node"] == node && row["verdict"] == "regression")
        }
        (Right::Field(field), Some(1)) => result[field]["verdict"] == "regression",
        _ => false,
    }
}

struct Bench<'a> {
    runs: usize,
    folder: &'a Path,
}

impl Bench<'_> {
    /// Prints the host's figures, and returns whether they are enough.
    fn holds(&self, host: &str, cases: &[Case], record: impl Fn(&str, &Path)) -> bool {
        let mut right = vec![[0; 2]; cases.len()];
        for run in 0..self.runs {
            // Cases of one base share its recordings.
            let file = |case: &Case, side: usize, turn: usize| {
                let place = cases
                    .iter()
                    .position(|other| other.sides[..=side] == case.sides[..=side]);
                self.folder.join(format!(
                    "{host}-{}{}-{run}-{turn}.rec",
                    ["a", "b"][side],
                    place.unwrap_or(0)
                ))
            };
            for turn in 0..RECORDINGS {
                for (case, side) in cases.iter().flat_map(|case| [(case, 0), (case, 1)]) {
                    if !file(case, side, turn).exists() {
                        record(
                            &case.sides[side].replace("BATCH", BATCHES[run % BATCHES.len()]),
                            &file(case, side, turn),
                        );
                    }
                }
            }
            for (case, counts) in cases.iter().zip(&mut right) {
                for (count, taken) in counts.iter_mut().zip([RECORDINGS, 1]) {
                    let [before, after] = [0, 1]
                        .map(|side| Vec::from_iter((0..taken).map(|turn| file(case, side, turn))));
                    *count += usize::from(is_right(case.right, &before, &after));
                }
            }
        }
        println!(
            "{host}: right of {}, with {RECORDINGS} recordings a side and with one",
            self.runs
        );
        for (case, [several, one]) in cases.iter().zip(&right) {
            println!("{several:2} {one:2}  {}", case.title);
        }
        let is_enough = |count: usize, needed: usize| count >= needed * self.runs / 20;
        (cases.iter().zip(right)).all(|(case, [several, one])| {
            is_enough(several, case.needed[0]) && is_enough(one, case.needed[1])
        })
    }

    fn steady(&self) -> bool {
        let cases = slower_nodes(&["lookup", "input", "output"], |batch, slower| {
            format!("{batch} {}", slower.join(" "))
        });
        self.holds("steady", &cases, c_host("steady", "1", self.folder))
    }

    fn demo(&self) -> bool {
        let nodes = [
            "ip4-input",
            "ethernet-input",
            "ip4-rewrite",
            "ip4-lookup",
            "interface-output",
            "error-drop",
        ];
        let cases = slower_nodes(&nodes, |batch, slower| {
            slower
                .iter()
                .fold(format!("--batch {batch}"), |words, node| {
                    format!("{words} --plant=slow:{node}:10")
                })
        });
        self.holds("demo", &cases, |words, file| {
            let demo = Demo::start(&Vec::from_iter(words.split(' ')));
            record(demo.perfmon(), "2", file);
        })
    }

    fn gate(&self) -> bool {
        let capacity = Right::Field("capacity");
        let cases = [
            case(
                "new work between nodes is caught",
                ["none", "between"],
                capacity,
                [19, 0],
            ),
            case(
                "slow phases are caught",
                ["none", "phases"],
                capacity,
                [19, 0],
            ),
            case(
                "a node that grows until the worker saturates is caught",
                ["paced", "fourfold"],
                capacity,
                [19, 0],
            ),
            case(
                "unchanged code passes at part load",
                ["paced", "paced"],
                Right::Passes,
                [19, 19],
            ),
        ];
        self.holds("gate", &cases, c_host("gate", "2", self.folder))
    }

    fn vpp(&self) -> bool {
        if vpp::prefix().is_none() {
            println!("vpp: skipped, since VPP_PREFIX is not set");
            return true;
        }
        let cases = [
            case(
                "a peer that stops reading is caught",
                ["reads", "stops"],
                Right::Field("loss"),
                [19, 19],
            ),
            case(
                "unchanged code passes",
                ["reads", "reads"],
                Right::Passes,
                [19, 0],
            ),
        ];
        let host = VppWithPeer::start();
        self.holds("vpp", &cases, |words, file| {
            host.set_reading(words == "reads");
            record(host.vpp.perfmon(""), "1", file);
        })
    }
}

fn main() -> ExitCode {
    let scratch = tempfile::tempdir().expect("a scratch folder");
    let mut arguments = std::env::args().skip(1);
    let wanted = arguments.next().unwrap_or("all".into());
    let runs = arguments
        .next()
        .map_or(20, |text| text.parse().expect("a number of runs"));
    let folder = arguments
        .next()
        .map_or(scratch.path().into(), PathBuf::from);
    let bench = Bench {
        runs,
        folder: &folder,
    };
    let mut holds = true;
    for name in ["steady", "demo", "gate", "vpp"] {
        holds &= match name {
            _ if wanted != "all" && !wanted.split(',').any(|word| word == name) => true,
            "steady" => bench.steady(),
            "demo" => bench.demo(),
            "gate" => bench.gate(),
            _ => bench.vpp(),
        };
    }
    ExitCode::from(u8::from(!holds))
}
