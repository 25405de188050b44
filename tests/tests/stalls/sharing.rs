//! The watch beside runs, clients and workers that come and go.

use std::process::Stdio;

use perfmon_tests::demo::{refusal, wait_for};
use perfmon_tests::local::{self, alone, dispatch, ok, refused, row, statistics};
use perfmon_tests::product::assert_has;
use perfmon_tests::scripted::spin;
use perfmon_tests::stalling::start;
use serde_json::{Value, json};

#[test]
fn every_long_dispatch_is_counted_while_runs_start_and_stop() {
    let _alone = alone();
    let (perfmon, mut worker, node) = local::host();
    let quick = perfmon.register_node("quick").unwrap();
    ok(&perfmon, "PERFMON WATCH STALLS OVER 20us");
    for start in [
        "runtime every 1",
        "runtime every 9",
        "page-faults",
        "page-faults type node",
    ] {
        ok(&perfmon, &format!("perfmon start bundle {start}"));
        for _ in 0..50 {
            dispatch(&mut worker, quick, 1, 2000);
            worker.begin(node);
            worker.end(spin(25));
        }
        ok(&perfmon, "perfmon stop");
        if start != "page-faults" {
            let statistics = statistics(&perfmon, "");
            assert_eq!(row(&statistics, "quick")["calls"], 100_000);
            assert_eq!(row(&statistics, "lookup")["packets"], 1600);
        }
        ok(&perfmon, "perfmon reset");
        drop(worker);
        worker = perfmon.attach_worker("w0").unwrap();
    }
    assert_eq!(ok(&perfmon, "perfmon watch off"), "");
    worker.begin(node);
    worker.end(spin(25));
    let stalls: Value = ok(&perfmon, "show perfmon stalls last 2 json")
        .parse()
        .unwrap();
    let sums = stalls["sums"].as_array().unwrap().iter();
    let counts = sums.filter(|it| it["node"] == "lookup");
    let counts = counts.map(|it| it["stalls"].as_u64().unwrap());
    assert_eq!(counts.sum::<u64>(), 200);
    let lengths = ["stalls", "workers"].map(|it| stalls[it].as_array().unwrap().len());
    assert_eq!(
        json!([stalls["over"], stalls["is_on"], lengths]),
        json!([20, false, [2, 1]])
    );
    wait_for("the events' end", || {
        (local::perf_descriptors() == 0).then_some(())
    });
}

#[test]
fn only_the_gap_that_the_host_calls_idle_is_no_stall() {
    let _alone = alone();
    let (perfmon, mut worker, node) = local::host();
    ok(&perfmon, "perfmon watch stalls over 200000");
    for is_idle in [true, false, true] {
        dispatch(&mut worker, node, 1, 1);
        if is_idle {
            worker.idle();
        }
        spin(250_000);
    }
    dispatch(&mut worker, node, 1, 1);
    let stalls: Value = ok(&perfmon, "show perfmon stalls json").parse().unwrap();
    let found = json!([stalls["total"], stalls["stalls"][0]["dispatches_before"]]);
    assert_eq!(found, json!([1, 2]));
}

#[test]
fn commands_keep_their_short_forms_and_bad_ones_are_refused() {
    let _alone = alone();
    let (perfmon, _worker, _) = local::host();
    for (line, reason) in [
        ("show perfmon stalls", "`perfmon watch stalls` starts one"),
        ("perfmon watch off", "no watch is on"),
        ("perfmon watch", "stalls, off"),
        ("perfmon watch stalls 50", "expected one of: over"),
        ("perfmon watch stalls over 0", "a number from 1 to"),
        ("sh perfmon sta", "no bundle selected"),
    ] {
        assert_has(&refused(&perfmon, line), &[reason]);
    }
    ok(&perfmon, "perfmon w s o 50µs");
    assert_has(&ok(&perfmon, "sh perfmon stal"), &["over 50 µs"]);
    let active = ok(&perfmon, "show perfmon active-bundle");
    assert_has(
        &active,
        &["no bundle selected", "watch: on for stalls over 50 µs"],
    );
    ok(&perfmon, "perfmon watch stalls over 70");
    assert_has(&ok(&perfmon, "show perfmon stalls"), &["over 70 µs"]);
    ok(&perfmon, "perfmon reset force");
    refused(&perfmon, "show perfmon stalls");
}

#[test]
fn the_watch_stays_on_while_anyone_wants_it_and_no_longer() {
    let _alone = alone();
    let host = start(&["call", "spin"]);
    let mut client = host.perfmon("stalls --seconds 600 --over 200");
    let mut client = client.stdout(Stdio::null()).spawn().unwrap();
    wait_for("the watch", || {
        (host
            .command("show active-bundle")
            .contains("perfmon stalls"))
        .then_some(())
    });
    host.command("watch stalls");
    assert_has(
        &host.command("watch off"),
        &["over 200 µs, for perfmon stalls"],
    );
    assert_has(
        &host.command("stalls --over 50"),
        &["keeps only stalls over 200"],
    );
    let profile = host.json("profile --event cpu-clock --seconds 0.3 --json");
    assert!(profile["samples"].as_u64() > Some(0));
    client.kill().unwrap();
    client.wait().unwrap();
    wait_for("the events' end", || {
        (host.perf_descriptors() == 0).then_some(())
    });
    // The host had wanted it, so its stalls are kept.
    assert_eq!(host.json("show stalls json")["is_on"], false);
    host.command("reset force");
    host.command("stalls --seconds 0.1");
    assert_has(
        &refusal(&mut host.perfmon("show stalls")),
        &["no watch is on"],
    );
}

#[cfg(target_arch = "x86_64")]
#[test]
fn counters_stay_exact_beside_it_and_a_failed_start_leaves_nothing() {
    use perfmon_tests::model::{Cpu, INSTRUCTIONS, Machine, Node};

    let _alone = alone();
    let mut host = Machine::new(Cpu::Zen4).set("read-cost 0xc0 7").host();
    host.node(Node::new("lookup").per_packet(&[(INSTRUCTIONS, 120.0), (0x76, 60.0)]));
    host.worker("w0");
    host.fail("mmap", 0, 5, libc::EPERM);
    assert_has(&host.refused("perfmon watch stalls"), &["locked memory"]);
    wait_for("the events' end", || {
        (host.tally("descriptors") == 0).then_some(())
    });
    // With less locked memory, a ring of a sixteenth the size will do.
    host.fail("mmap", 0, 4, libc::EPERM);
    host.ok("perfmon watch stalls");
    host.ok("perfmon start bundle inst-and-clock every 1");
    host.run(100);
    let statistics = host.statistics("");
    assert_eq!(
        statistics
            .row("w0", "lookup")
            .metric("instructions_per_packet"),
        120.0
    );
    assert_eq!(host.tally("worker-closes"), 0);

    let mut host = Machine::new(Cpu::Zen4).unprivileged(3).host();
    host.node(Node::new("lookup").spin_ns(200_000));
    host.worker("w0");
    host.ok("perfmon watch stalls over 100");
    host.run(10);
    let text = host.ok("show perfmon stalls");
    assert_has(&text, &["unexplained  lookup", "No cause can be seen"]);
}
