//! No command ends a host that is short of memory, and none takes much more than its answer.

use std::path::Path;
use std::process::Command;

use perfmon_plugin::Code;
use perfmon_plugin::internal::commands::Command as Parsed;
use perfmon_plugin::internal::report::Report;
use perfmon_plugin::internal::snapshot::Snapshot;
use perfmon_tests::local::{dispatch, ok, perfmon};
use perfmon_tests::product::{c_compiler, run};
use serde_json::{Value, json};
use tempfile::TempDir;

const MIB: i64 = 1 << 20;
const RUNTIME: &str = "perfmon start bundle runtime";

/// What one command of `hosts/memory.c` did.
#[derive(Debug)]
struct Outcome {
    status: i64,
    text: i64,
    growth: i64,
    error: String,
}

impl Outcome {
    #[track_caller]
    fn worked_within(&self, mib: i64) {
        assert!(
            self.status == 0 && self.growth - self.text < mib * MIB,
            "{self:?}"
        );
    }

    #[track_caller]
    fn was_refused(&self, remedy: &str) {
        assert!(
            self.status == Code::Limit as i64 && self.error.contains(remedy),
            "{self:?}"
        );
    }
}

struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        run(&mut c_compiler(
            "tests/hosts/memory.c",
            &folder.path().join("host"),
        ));
        Self(folder)
    }

    /// It must end well, whatever its commands answer.
    fn run(&self, steps: &[&str]) -> Vec<Outcome> {
        let mut host = Command::new(self.0.path().join("host"));
        let output = run(host.args(steps).current_dir(self.0.path()));
        let outcomes = output.lines().map(|line| {
            let mut words = line.splitn(4, ' ');
            let [status, text, growth] = [(); 3].map(|()| words.next().unwrap().parse().unwrap());
            let error = words.collect();
            Outcome {
                status,
                text,
                growth,
                error,
            }
        });
        outcomes.collect()
    }

    fn write(&self, name: &str, count: usize, record: impl Fn(usize) -> Value) {
        write(&self.0.path().join(name), count, record);
    }
}

fn write(path: &Path, count: usize, record: impl Fn(usize) -> Value) {
    let records: Vec<_> = (0..count)
        .map(|number| record(number).to_string())
        .collect();
    std::fs::write(path, format!("[{}]", records.join(",\n"))).unwrap();
}

fn metric(number: usize, formula: &str, groups: &str) -> Value {
    json!({"MetricName": format!("m{number}"), "MetricExpr": formula, "MetricGroup": groups})
}

/// As large as those of a kernel's tree.
fn event(number: usize) -> Value {
    json!({"EventName": format!("SOME.EVENT_{number}"), "EventCode": number % 256, "UMask": 1,
           "BriefDescription": "What it counts. ".repeat(10)})
}

#[test]
fn a_host_that_locks_its_memory_loads_what_fits_and_refuses_the_rest() {
    let host = Host::new();
    host.write("few.json", 3000, event);
    host.write("many.json", 30_000, event);
    let [few, many] = ["few", "many"].map(|name| format!("perfmon load metrics {name}.json"));
    let outcomes = host.run(&[
        "locked 8192",
        &many,
        &few,
        RUNTIME,
        "show perfmon bundle verbose",
    ]);
    outcomes[0].was_refused("ulimit -l");
    outcomes[1..]
        .iter()
        .for_each(|outcome| outcome.worked_within(8));

    // A new thread gets no arena here, so each of its blocks takes a page.
    let small = [
        "nodes 20",
        "workers 2",
        RUNTIME,
        "dispatch 9",
        "show perfmon statistics json",
    ];
    let outcomes = host.run(&[&["locked 8192", "threads 1"], &small[..], &[&few]].concat());
    outcomes[..2]
        .iter()
        .for_each(|outcome| outcome.worked_within(8));
    outcomes[2].was_refused("MALLOC_ARENA_MAX");
}

#[test]
fn every_command_works_or_is_refused_at_any_limit() {
    let host = Host::new();
    host.write("all.json", 1500, |n| match n % 3 {
        0 => metric(n, &format!("{n} * busy_time / packets"), "all"),
        1 => metric(n, &format!("m{} + 1", n - 1), "all"),
        _ => metric(n, &format!("unknown_{n} + r{n}"), "others"),
    });
    let events = Vec::from_iter((1..=1000).map(|code| format!("r{code}"))).join(",");
    let shows = [
        "",
        "json",
        "verbose sort packets",
        "csv merged",
        "top 900 json",
    ];
    let shows = shows.map(|options| format!("show perfmon statistics {options}"));
    let mut commands = Vec::from_iter(shows.iter().map(String::as_str));
    let start_events = format!("perfmon start events {events}");
    commands.extend([
        "show perfmon snapshot",
        "perfmon reset",
        "perfmon load metrics all.json",
        "show perfmon bundle all verbose",
        "show perfmon bundle json",
        "show perfmon source verbose",
        &start_events,
        "perfmon reset",
        "perfmon start bundle all",
        "show perfmon active-bundle",
        "show perfmon statistics",
    ]);
    let setup = [
        "perfmon load metrics all.json",
        "nodes 1500",
        "workers 2",
        RUNTIME,
        "dispatch 2",
    ];
    for threads in ["threads 0", "threads 1"] {
        for kib in [600, 1200, 2500, 6000, 15_000] {
            let limit = format!("address {kib}");
            let outcomes = host.run(&[&setup[..], &[&limit, threads], &commands].concat());
            assert_eq!(outcomes.len(), 2 + commands.len());
            assert!(
                outcomes.iter().all(|o| o.status != Code::Internal as i64),
                "{outcomes:?}"
            );
        }
    }
}

#[test]
fn a_start_leaves_room_after_its_tables() {
    let host = Host::new();
    for kib in (1000..3000).step_by(20) {
        let limit = format!("address {kib}");
        let outcomes = host.run(&["nodes 200", "workers 2", &limit, "threads 1", RUNTIME]);
        assert!(
            [0, Code::Limit as i64].contains(&outcomes[0].status),
            "{outcomes:?}"
        );
    }
}

#[test]
fn an_answer_that_does_not_fit_is_refused_and_a_smaller_one_is_given() {
    let [json, top] = ["json", "top 10 json"].map(|o| format!("show perfmon statistics {o}"));
    let setup = [
        "nodes 2000",
        "workers 16",
        RUNTIME,
        "dispatch 1",
        "address 16000",
    ];
    let outcomes = Host::new().run(&[&setup[..], &[&json, &top]].concat());
    outcomes[1].was_refused("ulimit -v");
    outcomes[1].was_refused("`top`");
    outcomes[2].worked_within(4);
}

#[test]
fn commands_at_one_time_share_the_free_memory() {
    // There is room for one answer of 27 MiB and its growth, but not for four.
    let steps = [
        "nodes 2000",
        "workers 16",
        RUNTIME,
        "dispatch 1",
        "threads 4",
    ];
    let warm = "show perfmon active-bundle";
    let json = "show perfmon statistics json";
    let outcomes = Host::new().run(&[&steps[..], &[warm, "address 80000", json]].concat());
    let refused = Vec::from_iter(outcomes.iter().filter(|outcome| outcome.status != 0));
    assert!(!refused.is_empty());
    refused
        .iter()
        .for_each(|outcome| outcome.was_refused("ulimit -v"));
}

#[test]
fn an_answer_takes_one_workers_totals_beyond_its_text() {
    let host = Host::new();
    let setup = |start| ["nodes 2000", "workers 48", start, "dispatch 1"];
    let shows = ["", "verbose", "csv", "json", "merged", "top 10"];
    let shows = shows.map(|options| format!("show perfmon statistics {options}"));
    let shows = Vec::from_iter(shows.iter().map(String::as_str));
    let sorted_json = "show perfmon statistics sort packets json";
    let steps = [
        &setup(RUNTIME)[..],
        &shows,
        &["show perfmon snapshot", sorted_json],
    ]
    .concat();
    let mut outcomes = host.run(&steps);
    let sorted = outcomes.pop().unwrap();
    assert!(sorted.text > 64 * MIB);
    sorted.worked_within(24);
    // The start touches each worker's slots: 256 bytes for each node, and room for an eighth more.
    outcomes.remove(0).worked_within(32);
    outcomes.iter().for_each(|outcome| outcome.worked_within(6));

    let threads = setup("perfmon start bundle page-faults type thread");
    let outcomes = host.run(&[&threads[..], &["show perfmon statistics merged"]].concat());
    outcomes[1].worked_within(3);
}

#[test]
fn a_load_takes_a_few_times_its_file_whatever_that_holds() {
    let host = Host::new();
    let long = "1+".repeat(30_000) + "1";
    let groups = Vec::from_iter((0..3000).map(|n| format!("g{n}"))).join(";");
    host.write("small.json", 40_000, |n| metric(n, "calls", ""));
    host.write("long.json", 15, |n| metric(n, &long, ""));
    host.write("groups.json", 3, |n| metric(n, &long, &groups));
    for name in ["small", "long", "groups"] {
        host.run(&[&format!("perfmon load metrics {name}.json")])[0].worked_within(12);
    }
}

#[test]
fn long_formulas_are_refused_when_they_add_up_and_a_shared_one_counts_once() {
    let host = Host::new();
    let long = "calls+".repeat(2000) + "busy_time";
    let show = |others: &str| {
        host.write("wide.json", 300, |n| {
            metric(n, if n == 0 { &long } else { others }, "wide")
        });
        let start = [
            "perfmon load metrics wide.json",
            "perfmon start bundle wide",
        ];
        let mut outcomes =
            host.run(&[start, ["address 16000", "show perfmon statistics"]].concat());
        outcomes[1].worked_within(16);
        outcomes.remove(2)
    };
    show(&long).was_refused("ulimit -v");
    show("m0").worked_within(4);
}

#[test]
fn a_command_writes_what_a_report_of_its_snapshot_does() {
    let perfmon = perfmon();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("list.json");
    write(&path, 16, |n| {
        metric(n, &format!("busy_time / (packets - {n})"), "listed")
    });
    ok(
        &perfmon,
        &format!("perfmon load metrics {}", path.display()),
    );
    let nodes =
        Vec::from_iter((0..40).map(|n| perfmon.register_node(&format!("节点\t{n}")).unwrap()));
    let mut workers = ["idle", "a", "b", "idle too"].map(|n| perfmon.attach_worker(n).unwrap());
    for bundle in ["runtime every 3", "listed", "page-faults type thread"] {
        ok(&perfmon, &format!("perfmon start bundle {bundle}"));
        for (number, &node) in (0..).zip(&nodes) {
            dispatch(&mut workers[1], node, number % 7, 1 + u64::from(number % 2));
            dispatch(&mut workers[2], node, number % 5, 2);
        }
        ok(&perfmon, "perfmon stop");
        let snapshot = ok(&perfmon, "show perfmon snapshot");
        let snapshot: Snapshot = serde_json::from_str(&snapshot).unwrap();
        // CSV and JSON show every digit, and the last may not survive the snapshot's parser.
        for format in ["", "raw"] {
            for rows in [
                "",
                "sort packets",
                "sort calls top 9999",
                "merged sort calls",
            ] {
                let line = format!("show perfmon statistics {rows} {format}");
                let Ok(Parsed::ShowStatistics(query)) = line.parse() else {
                    unreachable!()
                };
                let report = Report::of(&snapshot, &query).unwrap();
                assert_eq!(
                    ok(&perfmon, &line),
                    report.render().unwrap(),
                    "{bundle}: {line}"
                );
            }
        }
    }
}
