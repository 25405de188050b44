//! Each sample goes to the right node, at the right cost.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use perfmon_tests::demo::wait_for;
use perfmon_tests::product::{assert_has, run};
use perfmon_tests::scripted::{Scripted, spin};
use serde_json::{Value, json};

use super::support::{SHORT, host, line_of, percent, short_profile, sum};

#[test]
fn nodes_that_share_a_helper_get_their_own_shares_without_privilege() {
    for form in ["begin and end", "call"] {
        // Even on half a CPU that is 8,000 samples, and 2 points are over three standard deviations.
        let profile =
            host(&[form]).json("profile --event cpu-clock --rate 1999 --seconds 8 --json");
        let (names, shares) = (json!(["input", "output", "acl", null]), [10, 20, 50, 20]);
        for (node, truth) in names.as_array().unwrap().iter().zip(shares) {
            let share = percent(&profile, |row| row["node"] == *node);
            assert!((share - f64::from(truth)).abs() < 2.0, "{share}% in {node}");
        }
        let top = &profile["rows"][0];
        let place = ["node", "function", "symbol", "file", "line"].map(|field| &top[field]);
        let line = line_of("HOT");
        assert_eq!(
            json!(place),
            json!(["acl", "hash_probe", "shared_helper", "profiled.c", line])
        );
        assert_eq!(json!([profile["format"], profile["lost"]]), json!([1, 0]));
    }
}

#[test]
fn the_rate_is_the_one_asked_for_and_a_low_default_is_explained() {
    let host = host(&[]);
    let rate_of = |profile: &Value| {
        // Each sample stands for one period of the worker's time.
        let packets = |row: &Value| profile["packets"][row["node"].as_str().unwrap()].as_f64();
        let row = &profile["rows"][0];
        1e9 * row["samples"].as_f64().unwrap()
            / row["per_packet"].as_f64().unwrap()
            / packets(row).unwrap()
    };
    let asked = host.json("profile --event cpu-clock --rate 300 --seconds 1 --json");
    // The part of a period after the last sample is in the cost too.
    let is_near = |rate: f64, truth: f64| (0.96..1.001).contains(&(rate / truth));
    assert!(is_near(rate_of(&asked), 300.0), "{asked}");
    let usual = host.json("profile --event cpu-clock --seconds 1 --json");
    let notes = usual["notes"].to_string();
    let told = notes
        .split_once("gets only ")
        .map_or("1999", |(_, rest)| rest.split(' ').next().unwrap());
    assert!(is_near(rate_of(&usual), told.parse().unwrap()), "{usual}");
}

#[test]
fn empty_polls_have_samples_but_cost_no_packet() {
    let profile = host(&["idle"]).json("profile --event cpu-clock --rate 1999 --seconds 3 --json");
    let of = |node: &str, field| sum(&profile, field, |row| row["node"] == node);
    let polls = of("input", "empty_poll_samples") / of("input", "samples");
    assert!((0.35..0.65).contains(&polls), "{profile}");
    assert_eq!(of("acl", "empty_poll_samples"), 0.0);
    let ratio = of("acl", "per_packet") / of("input", "per_packet");
    assert!((3.5..7.0).contains(&ratio), "{profile}");
}

#[test]
fn an_event_is_found_at_its_line_and_at_its_counted_cost() {
    let profile = host(&["faults"]).json("profile --event page-faults --seconds 1 --json");
    let line = line_of("FAULT");
    let is_there = |row: &Value| row["node"] == "acl" && row["line"] == line;
    assert!(percent(&profile, is_there) > 95.0, "{profile}");
    let a_call = 32.0 * sum(&profile, "per_packet", is_there);
    assert!((a_call - 1.0).abs() < 0.05, "{profile}");
}

#[test]
fn an_event_that_never_happens_has_too_few_samples() {
    let text = host(&[]).command("profile --event major-faults --seconds 0.2");
    assert_has(&text, &["0 samples of major-faults", "Too few samples"]);
}

#[test]
fn nodes_and_workers_can_be_chosen() {
    let host = host(&[]);
    let profile = host.json(&format!("{SHORT} --node *PUT --worker W? --json"));
    let is_chosen = |row: &Value| row["node"] == "input" || row["node"] == "output";
    assert_eq!(percent(&profile, is_chosen), 100.0);
    assert_eq!(short_profile(&host)["event"], "cpu-clock");
    let of_none = |option| host.command(&format!("profile --seconds 0.3 {option} none"));
    assert_has(&of_none("--worker"), &["No worker matches"]);
    assert_has(&of_none("--node"), &["No node with samples matches"]);
}

#[test]
fn shares_are_of_the_events_and_not_of_the_samples() {
    fn fault(pages: usize) -> u32 {
        let mut memory = memmap2::MmapMut::map_anon(pages * 4096).unwrap();
        memory.chunks_mut(4096).for_each(|page| page[0] = 1);
        std::hint::black_box(&memory[..]);
        1
    }
    // They take turns at length, so that the kernel's period follows each one's rate.
    let heavy = |_| (0..1000).map(|_| fault(99)).sum();
    let light = |_| (0..1000).map(|_| fault(1) * spin(300)).sum();
    let host = Scripted::start("w0", &[("heavy", heavy), ("light", light)]);
    let words = "profile --event page-faults --rate 1999 --seconds 4 --json";
    let profile: Value = run(host.perfmon().args(words.split(' '))).parse().unwrap();
    let of = |node: &str| sum(&profile, "percent", |row| row["node"] == node);
    let share = 100.0 * of("heavy") / (of("heavy") + of("light"));
    assert!(share > 95.0, "{share}% where the truth is 99");
}

#[test]
fn a_bundles_system_calls_are_no_nodes() {
    for form in ["pair", "call"] {
        let host = host(&[form]);
        host.command("start bundle page-faults type node every 1");
        let profile = host.json("profile --event cpu-clock --rate 1999 --seconds 2 --json");
        let is_read = |row: &Value| {
            row["module"]
                .as_str()
                .is_some_and(|it| it.contains("libc."))
        };
        let reads = |is_between| {
            sum(&profile, "samples", |row| {
                is_read(row) && row["node"].is_null() == is_between
            })
        };
        assert!(reads(true) > 0.0 && reads(false) == 0.0, "{profile}");
    }
}

#[test]
fn a_worker_that_is_stuck_in_a_node_still_shows_its_function() {
    static IS_STUCK: AtomicBool = AtomicBool::new(false);
    let stick = |round| {
        IS_STUCK.store(round == 0, Relaxed);
        while IS_STUCK.load(Relaxed) {
            std::hint::spin_loop();
        }
        1
    };
    let host = Scripted::start("w0", &[("stuck", stick)]);
    wait_for("the node", || IS_STUCK.load(Relaxed).then_some(()));
    let output = host
        .perfmon()
        .args(SHORT.split(' '))
        .arg("--lines")
        .output();
    IS_STUCK.store(false, Relaxed);
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    assert_has(&text, &["(node unknown", "shares.rs:"]);
}

#[test]
fn a_host_that_dies_leaves_what_was_sampled() {
    let host = host(&[]);
    let mut client = host.perfmon("profile --event cpu-clock --rate 1999 --seconds 600");
    let client = client.stdout(Stdio::piped()).stderr(Stdio::piped());
    let client = client.spawn().unwrap();
    wait_for("the profile", || {
        (host.perf_descriptors() > 0).then_some(())
    });
    std::thread::sleep(Duration::from_millis(1500));
    host.signal(libc::SIGKILL);
    let output = client.wait_with_output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_has(&text, &["acl: ", "shared_helper", "ended early"]);
    assert_eq!(output.status.code(), Some(1));
}
