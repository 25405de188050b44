//! A host's drops in each view of the program.

use std::fs;

use perfmon_plugin::DropKind;
use perfmon_tests::demo::wait_for;
use perfmon_tests::local::ok;
use perfmon_tests::product::{assert_has, run};
use perfmon_tests::terminal::Terminal;
use serde_json::{Value, json};

use super::export::{Exporter, get};
use super::support::{ODD_NAMES, OddHost, Recorder, report, report_json};

#[test]
fn a_recording_has_the_drops_of_its_own_time() {
    let host = OddHost::new();
    let counter = host
        .perfmon
        .register_drop(ODD_NAMES[1], DropKind::Missed, ODD_NAMES[4])
        .unwrap();
    let queue = host.perfmon.register_queue("ring", 100).unwrap();
    counter.add(5);
    queue.note(100);
    let (file, page) = (
        host.folder.path().join("rec"),
        host.folder.path().join("page"),
    );
    let mut recorder = Recorder::start(host.program(), "runtime", &file);
    for used in [10, 80, 20, 30] {
        counter.add(250);
        queue.note(used);
        recorder.next_interval();
    }
    recorder.finish();
    let losses = &report_json(&file)["losses"];
    assert_eq!(
        (&losses["lost"], &losses["drops"][0]["place"]),
        (&json!(1000), &json!(ODD_NAMES[1]))
    );
    let queue = &losses["queues"][0];
    assert_eq!(
        json!([queue["highest"], queue["full_percent"]]),
        json!([80, 25.0])
    );
    let text = run(&mut report(&file, ""));
    assert!(
        text.contains("1000 packets lost") && !text.contains('\x1b'),
        "{text}"
    );
    run(report(&file, "--html").arg(&page));
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("1000 packets lost") && !page.contains("<img"));
}

#[test]
fn drops_top_and_diagnose_all_tell_of_a_loss() {
    let host = OddHost::new();
    host.keep_losing();
    let losses: Value = run(host.program().args(["drops", "--seconds", "0.2", "--json"]))
        .parse()
        .unwrap();
    assert!(
        losses["drops"][0]["packets"]
            .as_u64()
            .unwrap()
            .is_multiple_of(10),
        "{losses}"
    );
    assert_eq!(losses["queues"][0]["full_percent"], 100.0);
    let diagnosis = run(host.program().args(["diagnose", "--seconds", "0.2"]));
    let first = diagnosis
        .lines()
        .find(|line| line.starts_with("Finding 1"))
        .expect(&diagnosis);
    assert_has(first, &["packets were lost", "refused"]);
    assert!(!diagnosis.contains("Nothing stands out") && !diagnosis.contains('\x1b'));
    Terminal::run(host.program().arg("top"), 30, 160)
        .wait_for(|screen| screen.contains("packets lost in"));
}

#[test]
fn the_exporter_counts_drops_with_no_bundle_and_through_a_reset() {
    let host = OddHost::new();
    let counter = host
        .perfmon
        .register_drop("eth0", DropKind::Missed, "no room")
        .unwrap();
    counter.add(7);
    let exporter = Exporter::start(host.program(), &[]);
    let expect = |lost: u64| {
        let line = format!("perfmon_lost_packets_total{{kind=\"missed\"}} {lost}\n");
        assert_has(&get(&exporter.address, "/metrics"), &[&line]);
    };
    expect(0);
    counter.add(100);
    expect(100);
    ok(&host.perfmon, "perfmon reset force");
    wait_for("its new run", || {
        ok(&host.perfmon, "show perfmon active-bundle")
            .contains("drops")
            .then_some(())
    });
    counter.add(20);
    expect(120);
}
