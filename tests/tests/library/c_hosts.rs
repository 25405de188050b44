//! Hosts in C and Rust, built against the shipped library and run on this kernel.

use std::path::PathBuf;
use std::process::Command;

use perfmon_tests::local::row;
use perfmon_tests::product::{C_FLAGS, c_compiler, release, root, run, target};
use serde_json::Value;
use tempfile::TempDir;

const SAMPLINGS: [&str; 3] = [
    "runtime every 1",
    "runtime every 9",
    "page-faults type node every 1",
];

fn built(source: &str, flags: &[&str]) -> (PathBuf, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("host");
    run(c_compiler(source, &program).args(flags));
    (program, folder)
}

#[test]
fn the_c_example_runs_with_either_library_and_without_the_inline_path() {
    let (shared, folder) = built("ffi/examples/host.c", &[]);
    let (exported, _folder) = built(
        "ffi/examples/host.c",
        &["-DPERFMON_NO_INLINE", "-std=c99", "-pedantic"],
    );
    let archive = folder.path().join("static");
    let mut cc = Command::new("cc");
    cc.args(C_FLAGS).args([
        "-std=c11",
        "-pedantic",
        "ffi/examples/host.c",
        "-Iffi/include",
    ]);
    run(cc
        .arg(release().join("libperfmon.a"))
        .args(["-lm", "-pthread", "-ldl", "-o"])
        .arg(&archive)
        .current_dir(root()));
    for program in [shared, exported, archive] {
        let table = run(&mut Command::new(program));
        let counts = |line: &str| {
            line.split_whitespace()
                .take(4)
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert!(
            table
                .lines()
                .any(|line| counts(line) == "lookup 10000 2560000 256.00"),
            "{table}"
        );
    }
}

#[test]
fn the_rust_example_counts_with_a_bundle_of_its_own() {
    // For the whole workspace, the dependencies have the features that the tests were built with.
    run(Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--workspace", "--example", "own_bundle"])
        .current_dir(root()));
    let example = target().join("debug/examples/own_bundle");
    let table = run(&mut Command::new(example));
    let pages = |node| -> f64 {
        let line = table
            .lines()
            .find(|line| line.trim_start().starts_with(node));
        line.and_then(|line| line.split_whitespace().last()?.parse().ok())
            .expect(&table)
    };
    assert!(table.contains("memory touched for the first time"));
    assert!(
        pages("reuse") < 0.05 && pages("hoard") > 0.01 + pages("reuse"),
        "{table}"
    );
}

#[test]
#[cfg_attr(paranoid_above_2, ignore = "kernel.perf_event_paranoid is above 2")]
fn each_node_gets_its_own_page_faults_without_privilege() {
    let (program, _folder) = built("tests/hosts/fresh_pages.c", &[]);
    for sampling in ["every 1", "every 5"] {
        let text = run(Command::new(&program).arg(format!("page-faults type node {sampling}")));
        let statistics: Value = serde_json::from_str(&text).expect(&text);
        assert_eq!(statistics["read_method"], "read");
        for pages in 0..3 {
            let row = row(&statistics, &format!("touch-{pages}"));
            let faults = row["metrics"]["minor_faults_per_packet"].as_f64().unwrap();
            assert!(
                (faults - f64::from(pages)).abs() <= 0.01,
                "{sampling}: {row}"
            );
            println!("{sampling}, {pages} pages a packet: {faults}");
        }
    }
}

#[test]
#[cfg_attr(not(paranoid_2), ignore = "kernel.perf_event_paranoid is not 2")]
fn counting_in_the_kernel_without_privilege_names_the_setting() {
    let (program, _folder) = built("tests/hosts/fresh_pages.c", &[]);
    for start in ["context-switches", "page-faults kernel"] {
        let message = run(Command::new(&program).arg(start));
        let (cause, runnable) = message
            .split_once("these bundles run here:")
            .expect(&message);
        assert!(
            cause.contains("kernel.perf_event_paranoid=1") && cause.contains("CAP_PERFMON"),
            "{message}"
        );
        assert!(
            runnable.contains("page-faults") && !runnable.contains("context-switches"),
            "{message}"
        );
    }
}

#[test]
fn misuse_is_harmless_and_clean_under_valgrind() {
    let (program, folder) = built("tests/hosts/misuse.c", &[]);
    assert!(
        run(Command::new(&program).args(SAMPLINGS).current_dir(&folder)).ends_with("unharmed\n")
    );
    let mut valgrind = Command::new("valgrind");
    valgrind.args([
        "--quiet",
        "--fair-sched=yes",
        "--error-exitcode=1",
        "--leak-check=full",
        "--errors-for-leak-kinds=definite",
    ]);
    assert!(
        run(valgrind
            .arg(&program)
            .args(&SAMPLINGS[1..])
            .current_dir(&folder))
        .ends_with("unharmed\n")
    );
}

#[cfg(target_arch = "x86_64")]
#[test]
fn misuse_is_harmless_while_counters_are_mapped() {
    use perfmon_tests::model::{Cpu, Machine};
    let rig = Machine::new(Cpu::SapphireRapids).boot();
    let (program, folder) = built("tests/hosts/misuse.c", &[]);
    let bundles = [
        "inst-and-clock every 1",
        "inst-and-clock every 2",
        "topdown-level1 every 3",
    ];
    assert!(run(rig.command(&program).args(bundles).current_dir(&folder)).ends_with("unharmed\n"));
}

#[test]
fn the_most_nodes_and_workers_fit_a_gibibyte() {
    let (program, _folder) = built("tests/hosts/limits.c", &[]);
    assert_eq!(run(&mut Command::new(program)), "within the limits\n");
}

#[test]
fn workers_that_come_and_go_get_new_handles_and_leave_nothing_behind() {
    let (program, _folder) = built("tests/hosts/churn.c", &[]);
    let output = run(&mut Command::new(program));
    let [kib, mappings]: [i64; 2] = serde_json::from_str(&output).expect(&output);
    // 20,000 hooks that stayed resident would take 20,000 KiB.
    assert!(kib < 1000 && mappings < 20, "{output}");
}

#[test]
fn the_library_can_be_loaded_and_unloaded_for_ever() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("reload");
    // Not linked with the library, which would keep it loaded.
    let sources = ["tests/hosts/reload.c", "-Iffi/include", "-pthread", "-ldl"];
    let mut cc = Command::new("cc");
    cc.current_dir(root()).args(C_FLAGS).args(sources);
    run(cc.arg("-o").arg(&program));
    let mut host = Command::new(program);
    host.arg(release().join("libperfmon.so"));
    assert_eq!(run(host.current_dir(&folder)), "reloaded\n");
}

#[test]
fn a_host_built_against_the_first_release_still_works() {
    let (program, _folder) = built("tests/hosts/abi_1.c", &[]);
    let output = run(&mut Command::new(program));
    let json = output
        .strip_prefix("-2 not running -1\n11\n")
        .expect(&output);
    let statistics: Value = serde_json::from_str(json).unwrap();
    let counts = |node| {
        ["index", "calls", "packets", "empty_polls"]
            .map(|f| row(&statistics, node)[f].as_u64().unwrap())
    };
    assert_eq!(
        [counts("a"), counts("b")],
        [[7, 300_000, 600_000, 0], [0, 200_000, 300_000, 100_000]]
    );
    assert_eq!(
        (&statistics["format"], &statistics["type"]),
        (&1.into(), &"node".into())
    );
}
