//! `perfmon run` on loops of known work whose bursts do not tell the whole story.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use perfmon_tests::demo::wait_for;
use perfmon_tests::dpdk;
use perfmon_tests::preloaded::{Preloaded, total};
use perfmon_tests::product::{self, assert_has};
use serde_json::Value;

fn with_dpdk(name: &str, flags: &[&str]) -> PathBuf {
    dpdk::build_shared(
        "dpdk_threads.c",
        name,
        &[flags, &["-lrte_net_ring"]].concat(),
    )
}

fn program() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| with_dpdk("dpdk_threads", &[]))
}

fn start_as(program: &Path, bundle: &str, last: &str, plugin: &Path) -> Preloaded {
    let mut program = Preloaded::start(&["--bundle", bundle, "--json", "report"], |folder| {
        let mut host = dpdk::host(program, 1, folder);
        host.args(["--vdev=net_null0", "--vdev=net_null1,no-rx=1"]);
        host.args(last.split(' ')).env("PLUGIN", plugin);
        host
    });
    program.wait_for_output("ready", 1);
    program
}

pub fn start(bundle: &str, last: &str) -> Preloaded {
    start_as(program(), bundle, last, Path::new(""))
}

/// Ends it after a while. Gives its report, and its own counts.
fn finish(mut program: Preloaded) -> [Value; 2] {
    std::thread::sleep(Duration::from_millis(800));
    let report = program.report(0);
    let output = program.log("stdout");
    [report, output.lines().last().unwrap().parse().unwrap()]
}

fn row<'a>(statistics: &'a Value, node: &str) -> &'a Value {
    let mut rows = statistics["rows"].as_array().unwrap().iter();
    rows.find(|row| row["node"] == node).expect(node)
}

fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn work_after_a_quiet_port_belongs_to_the_packets_in_hand() {
    for sampling in ["every 1", "budget 1", "every 3 sizes"] {
        let [report, own] = finish(start(&format!("runtime {sampling}"), "gather"));
        let application = row(&report, "application");
        assert_eq!(application["packets"], own["received"]);
        assert_eq!(application["metrics"]["packets_per_call"], 32.0);
        // It spins for 32 µs in each call. A histogram's bucket is 4% wide.
        let median = number(&application["metrics"]["p50_ns"]);
        assert!((31e3..36e3).contains(&median), "{sampling}: {report}");
        let busy = number(&report["instances"][0]["busy_percent"]);
        assert!((95.0..=100.0).contains(&busy), "{sampling}: {report}");
        let rows = report["rows"].as_array().unwrap().iter();
        let shares: f64 = rows
            .filter_map(|row| row["metrics"]["time_share"].as_f64())
            .sum();
        assert!((90.0..=100.001).contains(&shares), "{sampling}: {report}");
        assert_eq!(row(&report, "rx-p1q0")["device"], "net_null1");
    }
}

#[test]
fn work_after_an_empty_poll_belongs_to_the_packets_that_it_then_sends() {
    let [report, _] = finish(start("runtime", "drain"));
    let application = &row(&report, "application")["metrics"];
    assert_eq!(application["packets_per_call"], 32.0);
    assert!(
        (31e3..36e3).contains(&number(&application["p50_ns"])),
        "{report}"
    );
    assert!(
        number(&report["instances"][0]["busy_percent"]) > 90.0,
        "{report}"
    );
}

#[test]
fn a_part_load_is_what_the_program_times_itself() {
    for sampling in ["every 1", "budget 1"] {
        let [report, own] = finish(start(&format!("runtime {sampling}"), "paced"));
        let thread = &report["instances"][0];
        let seconds = number(&own["received"]) / number(&thread["packets_per_second"]);
        let truth = 100.0 * number(&own["work_seconds"]) / seconds;
        let busy = number(&thread["busy_percent"]);
        assert!((busy - truth).abs() < 5.0, "{sampling}: {truth}: {report}");
    }
}

#[test]
fn where_work_cannot_be_told_from_waiting_it_says_why() {
    for (scenario, reason) in [
        ("sending", "sends packets that it makes"),
        ("hidden", "runs other code"),
        ("backlog", "runs other code"),
        ("napping", "off its CPU with packets in hand"),
    ] {
        let [report, _] = finish(start("runtime", scenario));
        let thread = &report["instances"][0];
        assert!(thread["busy_percent"].is_null(), "{report}");
        assert_has(thread["time_reason"].as_str().unwrap(), &[reason]);
        assert!(row(&report, "application")["metrics"]["ns_per_packet"].is_null());
    }
}

#[test]
fn the_hooks_time_in_many_quiet_polls_is_not_given_to_the_application() {
    let program = start("runtime", "sparse");
    // It takes a second or two of CPU time, however much of that other tests leave it.
    wait_for("its packets", || {
        std::thread::sleep(Duration::from_millis(200));
        (total(&program.statistics(), "application", "packets") > 300_000).then_some(())
    });
    let [report, own] = finish(program);
    let application = row(&report, "application");
    assert_eq!(application["packets"], own["received"]);
    assert!(
        application["metrics"]["ns_per_packet"].is_null(),
        "{report}"
    );
    assert!(report["instances"][0]["busy_percent"].is_null(), "{report}");
}

#[test]
fn a_thread_that_only_sends_has_no_stalls_for_its_waits() {
    let program = start("runtime", "sending");
    program.command("watch stalls");
    let before = total(&program.statistics(), "tx-p1q0", "calls");
    wait_for("500 waits", || {
        (total(&program.statistics(), "tx-p1q0", "calls") > before + 500).then_some(())
    });
    let stalls: Value = program.command("stalls --json").parse().unwrap();
    let mut stalls = stalls["stalls"].as_array().unwrap().iter();
    assert!(stalls.all(|stall| stall["node"] != "application"));
}

/// Starts `pipeline`, and waits until the ring's threads are known. None if they cannot be.
pub fn start_pipeline() -> Option<Preloaded> {
    let program = start("runtime", "pipeline");
    let is_found = wait_for("the ring's threads", || {
        let statistics = program.statistics().to_string();
        let is_found = statistics.contains(r#""role":"consumer""#)
            && statistics.contains(r#""role":"producer""#);
        (is_found || statistics.contains("no hardware watchpoint")).then_some(is_found)
    });
    is_found.then_some(program)
}

#[test]
fn a_rings_traffic_goes_to_its_threads_and_the_slow_one_is_the_bottleneck() {
    let Some(program) = start_pipeline() else {
        return product::skip("a ring's threads", "this machine gives no watchpoints");
    };
    let diagnosis = program.command("diagnose --seconds 2");
    assert_has(
        &Vec::from_iter(diagnosis.split_whitespace()).join(" "),
        &[
            "Finding 1: ",
            "to_consumer (ring full, inferred): consumer is",
            "inspect",
        ],
    );
    let [report, own] = finish(program);
    let threads = report["instances"].as_array().unwrap();
    let consumer = threads
        .iter()
        .find(|thread| thread["name"] == "consumer")
        .unwrap();
    assert_eq!(threads[0]["queues"][0]["packets"], own["passed"]);
    assert_eq!(consumer["queues"][0]["packets"], own["consumed"]);
    assert_has(
        consumer["time_reason"].as_str().unwrap(),
        &["the ring to_consumer"],
    );
}

#[test]
fn a_send_that_finds_no_room_is_no_empty_poll() {
    let [report, own] = finish(start("runtime", "refused"));
    let send = row(&report, "tx-p2q0");
    assert_eq!(
        [&send["packets"], &send["empty_polls"]],
        [&own["passed"], &0.into()]
    );
    assert_eq!(send["calls"], row(&report, "rx-p0q0")["calls"]);
}

#[test]
fn event_and_crypto_bursts_are_nodes() {
    for (last, enqueue, dequeue) in [
        (
            "--vdev=event_sw0 events",
            "enqueue-event0p0",
            "dequeue-event0p1",
        ),
        (
            "--vdev=crypto_null0 crypto",
            "enqueue-crypto0q1",
            "dequeue-crypto0q1",
        ),
    ] {
        let [report, own] = finish(start("runtime", last));
        assert!(number(&own["consumed"]) > 0.0);
        assert_eq!(row(&report, enqueue)["packets"], own["passed"]);
        assert_eq!(row(&report, dequeue)["packets"], own["consumed"]);
    }
}

#[test]
fn a_dpdk_that_a_plugin_brings_is_measured() {
    let plugin = with_dpdk("dpdk_plugin.so", &["-DPLUGIN", "-shared", "-fPIC"]);
    let loader = dpdk::build_plain("dpdk_loader.c", "dpdk_loader", &["-ldl".into()]);
    let [report, own] = finish(start_as(&loader, "runtime", "gather", &plugin));
    assert_eq!(row(&report, "rx-p0q0")["packets"], own["received"]);
}
