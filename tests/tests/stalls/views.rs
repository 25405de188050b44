//! The rest of the product shows stalls.

use std::process::Command;

use perfmon_tests::browser;
use perfmon_tests::demo::{Demo, refusal, wait_for};
use perfmon_tests::local::alone;
use perfmon_tests::product::{self, assert_has, root, run};
use perfmon_tests::scripted::{Scripted, spin};
use perfmon_tests::stalling::{listed, start, watch};
use perfmon_tests::terminal::Terminal;
use serde_json::{Value, json};

#[test]
fn diagnose_reports_each_stall_that_the_demo_plants() {
    let _alone = alone();
    for (cause, parts) in [
        (
            "page-faults",
            &[
                "ip4-input stalls on page faults",
                "400 page faults in [anonymous]",
                "touch_fresh_pages",
            ][..],
        ),
        ("slept", &["ip4-input stalls in a sleep"]),
        ("preempted", &["when preempted by another task"]),
    ] {
        let demo = Demo::start(&[
            "--batch",
            "32",
            "--plant",
            &format!("stall:{cause}:ip4-input"),
        ]);
        let text = demo.command("diagnose --seconds 3");
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_has(&text, parts);
        assert_has(&demo.command("show active-bundle"), &["no bundle selected"]);
    }
    let message = refusal(product::perfmon().args(["demo", "--plant", "stall:rain"]));
    assert_has(&message, &["page_faults, preempted, slept"]);
}

#[test]
fn diagnose_reports_the_stalls_of_the_costliest_node_and_of_a_rare_one() {
    fn nap() -> u32 {
        std::thread::sleep(std::time::Duration::from_micros(300));
        1
    }
    let _alone = alone();
    let nat = |round| match round % 10_000 {
        0 => nap(),
        _ => spin(20),
    };
    let flush = |round| if round % 10_000 == 5000 { nap() } else { 0 };
    let host = Scripted::start("w0", &[("rx", |_| spin(2)), ("nat", nat), ("flush", flush)]);
    let text = run(host.perfmon().args(["diagnose", "--seconds", "3"]));
    assert_has(&text, &["nat stalls in a sleep", "flush stalls in a sleep"]);
}

#[test]
fn top_shows_the_latest() {
    let _alone = alone();
    let demo = Demo::start(&["--plant", "stall:slept"]);
    let mut top = Terminal::run(demo.perfmon().args(["top", "--interval", "0.1"]), 24, 140);
    top.wait_for(|screen| screen.contains("ip4-rewrite"));
    assert!(!demo.command("show active-bundle").contains("watch:"));
    top.press("w");
    top.wait_for(|screen| screen.contains("Latest: ") && screen.contains("ip4-rewrite: slept"));
    top.press("w");
    top.wait_for(|screen| !screen.contains("Stalls over"));
    assert!(!demo.command("show active-bundle").contains("watch:"));
}

#[test]
fn a_recording_keeps_those_of_its_own_time_and_the_page_marks_them() {
    let _alone = alone();
    let name = "</svg><img src=x>\x1b[31m\"";
    let work = |round| match round % 1000 {
        0 => spin(3000),
        _ => spin(5),
    };
    let host = Scripted::start("w0", &[(name, work)]);
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rec");
    let record = |option: &[&str]| -> Value {
        let words = "record --bundle runtime --seconds 0.5 --force".split(' ');
        run(host.perfmon().args(words).args(option).arg("-o").arg(&file));
        let report = run(product::perfmon().arg("report").arg(&file).arg("json"));
        report.parse().unwrap()
    };
    assert_eq!(record(&[])["stalls"], Value::Null);
    assert_eq!(record(&["--stalls=2000"])["stalls"]["over"], 2000);
    run(host.perfmon().args(["watch", "stalls", "over", "2500"]));
    std::thread::sleep(std::time::Duration::from_secs(1));
    let report = record(&[]);
    let calls = report["rows"][0]["calls"].as_u64().unwrap();
    let own = listed(&report["stalls"]).len() as u64;
    assert_eq!(report["stalls"]["total"], own);
    assert!(own + 1 >= calls / 1000 && listed(&report["stalls"])[0]["number"] != 1);

    let text = run(product::perfmon().arg("report").arg(&file));
    assert!(text.contains("stalls over 2500 µs") && !text.contains('\x1b'));
    // A worker's row runs from 130 to 1090.
    let queries =
        "marks: all('#overview .stall').map(mark => [(mark.getBBox().x - 130) / 960, mark.textContent]),
                   ticks: all('#time .stall').length,";
    let seen = browser::inspect(queries, |page| {
        run(product::perfmon()
            .arg("report")
            .arg(&file)
            .arg("--html")
            .arg(page))
    });
    let marks = seen["marks"].as_array().unwrap();
    assert!(marks[0][0].as_f64() < Some(0.3) && marks[marks.len() - 1][0].as_f64() > Some(0.7));
    assert_has(&seen["marks"].to_string(), &["</svg><img src=x>"]);
    assert!(seen["ticks"].as_u64() > Some(5));
}

#[test]
fn perfettos_parser_reads_the_trace() {
    let _alone = alone();
    let host = start(&["call", "faults", "5"]);
    let stalls = watch(&host, "");
    host.command("stalls --trace trace");
    host.command("stalls --trace trace");
    assert_has(
        &refusal(&mut host.perfmon("stalls --trace host")),
        &["--force"],
    );
    let parsed = |file| -> Vec<Value> {
        let mut parser = Command::new(root().join("tests/perfetto/slices"));
        serde_json::from_str(&run(parser.arg(file))).unwrap()
    };
    let slices = parsed(host.path("trace"));
    let mut drawn = slices
        .iter()
        .enumerate()
        .filter(|(_, it)| it["category"] == "stall");
    for stall in listed(&stalls) {
        let (place, slice) = drawn.next().unwrap();
        let start = slice["start"].as_u64().unwrap() / 1000;
        assert!(start.abs_diff(stall["unix_microseconds"].as_u64().unwrap()) <= 1);
        let length = slice["nanoseconds"].as_f64().unwrap() / 1e3;
        assert!((length - stall["microseconds"].as_f64().unwrap()).abs() < 2.0);
        if slice["name"] == "stall in nat: page_faults" {
            let name = |at: usize| slices[at]["name"].as_str().unwrap();
            assert!(name(place - 1).contains("rx") && name(place + 1).contains("timers"));
            assert_eq!(slice["track"], "w0");
        }
    }
    let is_faults =
        |it: &&Value| json!([it["track"], it["name"]]) == json!(["kernel", "page faults: 200"]);
    assert!(slices.iter().filter(is_faults).count() >= 5);

    // In a storm each dispatch is both a stall and the neighbour of others, and is drawn once.
    let host = start(&["call", "storm", "100"]);
    watch(&host, "over 1");
    host.command("stalls --trace trace");
    let slices = parsed(host.path("trace"));
    let is_frozen =
        |it: &&Value| it["track"] == "w0" && it["nanoseconds"].as_u64() >= Some(200_000_000);
    assert_eq!(slices.iter().filter(is_frozen).count(), 1);
}

#[test]
fn a_recordings_stalls_make_a_trace() {
    let _alone = alone();
    let host = start(&["call", "faults", "5"]);
    let mut recorder = host
        .perfmon("record --bundle runtime --stalls --seconds 600 --output file")
        .spawn()
        .unwrap();
    let intervals =
        || std::fs::read_to_string(host.path("file")).map_or(0, |text| text.lines().count());
    wait_for("the recording", || (intervals() > 0).then_some(()));
    host.signal(libc::SIGUSR1);
    wait_for("the stalls", || {
        host.output().contains("done").then_some(())
    });
    perfmon_tests::c_host::signal_process(recorder.id(), libc::SIGINT);
    assert!(recorder.wait().unwrap().success());
    host.command("report file --trace trace");
    let parsed = run(Command::new(root().join("tests/perfetto/slices")).arg(host.path("trace")));
    let slices: Vec<Value> = serde_json::from_str(&parsed).unwrap();
    let drawn = slices
        .iter()
        .filter(|slice| slice["category"] == "stall")
        .count();
    assert!(
        drawn >= 15 && drawn == listed(&host.json("report file json")["stalls"]).len(),
        "{drawn}"
    );
}

#[test]
fn a_higher_threshold_filters_what_a_watch_has_kept() {
    let _alone = alone();
    let host = start(&["call", "spin", "5"]);
    let all = watch(&host, "");
    let is_long = |it: &&Value| it["microseconds"].as_f64() > Some(290.0);
    let long = host.json("stalls --over 290us --json");
    assert_eq!(long["total"], listed(&all).iter().filter(is_long).count());
    assert!(long["total"].as_u64() >= Some(15));
    assert_eq!(host.json("stalls --over 50000000 --json")["total"], 0);
    assert_has(
        &refusal(&mut host.perfmon("stalls --over 0")),
        &["whole microseconds"],
    );
}
