//! Workers that have stopped for good.

use perfmon_tests::c_host::CHost;
use perfmon_tests::demo::wait_for;
use perfmon_tests::local::{self, alone, ok};
use perfmon_tests::product::assert_has;
use perfmon_tests::stalling::{listed, start};
use serde_json::{Value, json};

fn wait_until_stuck(host: &CHost) -> Value {
    wait_for("a stuck worker", || {
        let stalls = host.json("stalls --json");
        let stuck = listed(&stalls)
            .iter()
            .find(|stall| stall["is_over"] == false)?;
        assert_eq!(stalls["workers"][0]["is_stuck"], true);
        Some(stuck.clone())
    })
}

#[test]
fn one_that_spins_or_blocks_is_listed_with_its_node_and_function() {
    let _alone = alone();
    for (what, cause, file) in [
        ("hang", "unexplained", "host"),
        ("deadlock", "slept", "libc.so.6"),
    ] {
        let host = start(&["call", what]);
        host.command("watch stalls");
        host.signal(libc::SIGUSR1);
        let stuck = wait_until_stuck(&host);
        assert_eq!(
            json!([stuck["node"], stuck["cause"]]),
            json!(["nat", cause])
        );
        assert!(
            stuck["code"]["module"]["path"]
                .as_str()
                .unwrap()
                .ends_with(file),
            "{stuck}"
        );
        assert_has(
            &host.command("stalls"),
            &["stuck, ", "Stuck, and forwarding nothing: w0"],
        );
    }
}

#[test]
fn diagnose_finds_one_that_hung_before_anything_ran() {
    let _alone = alone();
    let host = start(&["call", "hang"]);
    host.signal(libc::SIGUSR1);
    let diagnosis = host.command("diagnose --seconds 2");
    assert_has(&diagnosis, &["Finding 1: w0 is stuck", "in grind_for"]);
    assert!(!diagnosis.contains("Send traffic"));
}

#[test]
fn a_stall_that_ends_is_listed_once_and_a_wait_for_work_never() {
    let _alone = alone();
    let (perfmon, mut worker, node) = local::host();
    let stalls = || -> Value { ok(&perfmon, "show perfmon stalls json").parse().unwrap() };
    ok(&perfmon, "perfmon watch stalls over 100000");
    worker.begin(node);
    wait_for("a stuck worker", || (stalls()["total"] == 1).then_some(()));
    worker.end(1);
    worker.idle();
    std::thread::sleep(std::time::Duration::from_millis(800));
    let stalls = stalls();
    assert_eq!(
        json!([stalls["total"], stalls["stalls"][0]["is_over"]]),
        json!([1, true])
    );
}
