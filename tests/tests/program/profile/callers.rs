//! Each sample has its stack from the node down, or says that it has not.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use perfmon_tests::c_host::{CHost, signal_process};
use perfmon_tests::demo::wait_for;
use perfmon_tests::product::{assert_has, run};
use perfmon_tests::terminal::Terminal;
use serde_json::{Value, json};

use super::support::{SHORT, callers, line_in, percent, short_profile, stack_percent};

const CLASSIFY: &str = "acl;acl_node;classify;helper";
const REWRITE: &str = "acl;acl_node;rewrite;helper";

#[test]
fn a_helper_is_split_between_its_two_callers_without_frame_pointers() {
    for form in ["pair", "call"] {
        // Even on half a CPU, 3 points are over four standard deviations.
        let profile =
            callers(&[form]).json("profile --event cpu-clock --rate 3999 --seconds 2 --json");
        for (stack, truth) in [(CLASSIFY, 75.0), (REWRITE, 25.0)] {
            let share = stack_percent(&profile, |found| found == stack);
            assert!(
                (share - truth).abs() < 3.0,
                "{share}% in {stack}: {profile}"
            );
        }
    }
}

#[test]
fn a_finding_in_a_shared_helper_names_its_main_caller() {
    let text = callers(&["two"]).command("diagnose --seconds 2");
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    assert_has(
        &text,
        &["are in helper", "of those are called from classify"],
    );
}

#[test]
fn the_tree_has_each_function_with_what_it_calls() {
    let text = callers(&[]).command(&format!("{SHORT} --tree --lines"));
    let rows = text
        .lines()
        .skip(4)
        .take(3)
        .map(|row| Vec::from_iter(row.split_whitespace()));
    let share = |text: &str| text.trim_end_matches('%').parse::<f64>().unwrap();
    for (row, (name, whole, own)) in rows.zip([
        ("acl_node,", 100.0, 0.0),
        ("classify,", 75.0, 0.0),
        ("helper,", 75.0, 0.0),
    ]) {
        assert!(
            row[4] == name && (share(row[0]) - whole).abs() < 8.0 && share(row[2]) - own < 2.0,
            "{text}"
        );
    }
    assert_has(
        &text,
        &[&format!(
            "      helper, called at callers.c:{}",
            line_in("callers", "CLASSIFY")
        )],
    );
}

#[test]
fn a_large_frame_gets_the_room_that_it_needs_and_a_stack_that_is_cut_says_so() {
    let host = callers(&["deep", "20"]);
    let is_whole = |stack: &str| stack.starts_with("acl;deep_node");
    assert!(stack_percent(&short_profile(&host), is_whole) > 97.0);
    let sparse = short_profile(&callers(&["sparse", "20"]));
    assert!(stack_percent(&sparse, is_whole) > 90.0, "{sparse}");
    for (profile, reason) in [
        (
            host.json(&format!("{SHORT} --stack 4 --json")),
            "deeper than 4 KiB",
        ),
        (
            short_profile(&callers(&["deep", "100"])),
            "deeper than 63 KiB",
        ),
        (short_profile(&callers(&["blind"])), "no unwind table"),
    ] {
        let is_cut =
            |stack: &str| stack.starts_with("acl;(cut short);") && stack.ends_with(";helper");
        assert!(stack_percent(&profile, is_cut) > 90.0, "{profile}");
        assert_has(&profile["notes"].to_string(), &["are cut short", reason]);
    }
    assert_has(
        &host.command(&format!("{SHORT} --stack 4 --folded")),
        &["acl;(cut short);deep_node;"],
    );
    let flat = host.json(&format!("{SHORT} --stack 0 --json"));
    assert!(
        stack_percent(&flat, |stack| stack == "acl;helper") > 90.0,
        "{flat}"
    );
}

#[test]
fn a_signal_an_aligned_frame_and_a_table_in_the_debug_information_are_followed() {
    let profile = short_profile(&callers(&["aligned"]));
    let is_whole = |stack: &str| {
        stack.starts_with("acl;aligned_node;") && stack.contains(";on_signal;acl_node;")
    };
    assert!(stack_percent(&profile, is_whole) > 90.0, "{profile}");
    let host = CHost::build(
        "callers",
        &["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"],
    );
    let profile = short_profile(&host.start(&[]));
    assert!(
        stack_percent(&profile, |stack| [CLASSIFY, REWRITE].contains(&stack)) > 95.0,
        "{profile}"
    );
}

#[test]
fn time_in_the_c_library_is_given_with_the_hosts_line_that_called_it() {
    let (host, line) = (callers(&["copy"]), line_in("callers", "COPY"));
    let caller = format!("called from copy_node at callers.c:{line}");
    assert_has(&host.command(&format!("{SHORT} --lines")), &[&caller]);
    host.command("record --bundle runtime --seconds 1.5 --profile=cpu-clock --output file");
    assert_has(&host.command("report file --lines"), &[&caller]);
    let words = Vec::from_iter(
        host.command("diagnose --seconds 2")
            .split_whitespace()
            .map(String::from),
    );
    assert_has(&words.join(" "), &["Where: ", &caller["called ".len()..]]);
}

#[test]
fn top_recordings_and_diff_have_the_callers() {
    let host = callers(&[]);
    let mut top = Terminal::run(&mut host.perfmon("top --interval 0.2"), 24, 120);
    top.wait_for(|screen| screen.lines().nth(3).is_some_and(|row| row.contains("acl")));
    top.press("\r");
    top.wait_for(|screen| screen.contains("called from rewrite"));
    top.press("t");
    top.wait_for(|screen| screen.contains("Self") && screen.contains("    classify"));
    drop(top);

    let record = "record --bundle runtime --seconds 2 --profile=cpu-clock --output";
    run(host.perfmon(record).arg("a"));
    run(callers(&["slower", "-1"])
        .perfmon(record)
        .arg(host.path("b")));
    assert_has(&host.command("report a --folded"), &[CLASSIFY, REWRITE]);
    assert_has(&host.command("report a --tree"), &["    rewrite"]);
    let diff = |words| String::from_utf8(host.perfmon(words).output().unwrap().stdout).unwrap();
    let json: Value = diff("diff a b --json").parse().unwrap();
    let function = &json["rows"][0]["functions"][0];
    assert_eq!(
        json!([function["function"], function["callers"]]),
        json!(["helper", ["acl_node", "rewrite"]]),
        "{json}"
    );
    assert_has(&diff("diff a b"), &["helper, called from rewrite"]);
}

#[test]
fn a_stopped_client_loses_samples_and_costs_the_host_no_more_memory() {
    let host = callers(&["varied"]);
    let mut client = host.perfmon("profile --event cpu-clock --rate 5000 --seconds 600 --json");
    let client = client.stdout(Stdio::piped()).spawn().unwrap();
    wait_for("the profile", || {
        (host.perf_descriptors() > 0).then_some(())
    });
    let read = |name| fs::read_to_string(format!("/proc/{}/{name}", host.pid())).unwrap();
    let run_for = |seconds: f64| {
        let ticks = || {
            read("stat")
                .split(' ')
                .nth(13)
                .unwrap()
                .parse::<f64>()
                .unwrap()
        };
        let end = ticks() + 100.0 * seconds;
        wait_for("the host's time", || (ticks() > end).then_some(()));
        perfmon_tests::preloaded::first_count(&read("status"), "RssAnon:")
    };
    run_for(0.3);
    signal_process(client.id(), libc::SIGSTOP);
    let (full, later) = (run_for(1.0), run_for(1.0));
    assert!(later < full + 512, "{full} KiB, and then {later}");
    signal_process(client.id(), libc::SIGCONT);
    std::thread::sleep(Duration::from_millis(300));
    signal_process(client.id(), libc::SIGINT);
    let profile: Value =
        serde_json::from_slice(&client.wait_with_output().unwrap().stdout).unwrap();
    assert!(
        profile["lost"].as_u64().unwrap() > 2000,
        "{}",
        profile["lost"]
    );
    assert_has(&profile["notes"].to_string(), &["Lost "]);
    assert!(percent(&profile, |row| row["function"] == "helper") > 80.0);
}

/// Each sample stands for one period, and these workers live for between one and two.
#[test]
fn workers_that_are_short_lived_cost_what_they_do() {
    let cost = |host: &CHost, rate: f64| {
        let profile = host.json(&format!(
            "profile --event cpu-clock --rate {} --seconds 1.5 --json",
            rate.round()
        ));
        assert!(
            !profile["notes"].to_string().contains("kernel"),
            "{profile}"
        );
        super::support::sum(&profile, "per_packet", |row| row["node"] == "acl")
    };
    let usual = cost(&callers(&[]), 999.0);
    let calls = (8e6 / (32.0 * usual)).round().to_string();
    let brief = cost(&callers(&["brief", &calls]), 1.0 / 8e-3 * 1.75);
    assert!(
        (0.8..1.3).contains(&(brief / usual)),
        "{brief} ns, not {usual}"
    );
}
