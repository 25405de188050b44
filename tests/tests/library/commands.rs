//! The commands and their states, in a host on this kernel.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use perfmon_plugin::internal::commands::{Command, MAX_LINE};
use perfmon_plugin::{Code, MAX_NAME, Perfmon};
use perfmon_tests::demo::wait_for;
use perfmon_tests::local::{dispatch, host, ok, perfmon, refused, row, rows, statistics};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

fn packets(perfmon: &Perfmon) -> u64 {
    let statistics = statistics(perfmon, "");
    rows(&statistics)
        .iter()
        .filter_map(|row| row["packets"].as_u64())
        .sum()
}

#[test]
fn each_command_does_what_its_state_calls_for() {
    let (perfmon, mut worker, node) = host();
    let is_selected = || ok(&perfmon, "show perfmon active-bundle").contains("name: runtime");
    for _ in 0..2 {
        assert_eq!(refused(&perfmon, "perfmon stop"), "not running");
        assert_eq!(
            refused(&perfmon, "show perfmon statistics"),
            "no bundle selected"
        );
        assert_eq!(
            ok(&perfmon, "perfmon clear") + &ok(&perfmon, "perfmon reset"),
            ""
        );
        assert!(!is_selected());
        dispatch(&mut worker, node, 1, 5);

        assert_eq!(ok(&perfmon, "perfmon start bundle runtime"), "");
        assert_eq!(
            refused(&perfmon, "perfmon start bundle runtime"),
            "please stop first: runtime is running, started by the host"
        );
        dispatch(&mut worker, node, 2, 5);
        assert_eq!(packets(&perfmon), 10);
        ok(&perfmon, "perfmon clear");
        assert_eq!(packets(&perfmon), 0);
        dispatch(&mut worker, node, 3, 5);

        ok(&perfmon, "perfmon stop");
        dispatch(&mut worker, node, 4, 5);
        assert_eq!(refused(&perfmon, "perfmon stop"), "not running");
        assert_eq!((packets(&perfmon), is_selected()), (15, true));
        refused(&perfmon, "perfmon start bundle runtime type thread");
        assert_eq!(
            packets(&perfmon),
            15,
            "a start that fails leaves the totals"
        );
        ok(&perfmon, "perfmon clear");
        dispatch(&mut worker, node, 4, 5);
        assert_eq!((packets(&perfmon), is_selected()), (0, true));

        ok(&perfmon, "perfmon start bundle runtime");
        dispatch(&mut worker, node, 5, 5);
        ok(&perfmon, "perfmon stop");
        ok(&perfmon, "perfmon start bundle runtime");
        dispatch(&mut worker, node, 6, 5);
        assert_eq!(packets(&perfmon), 30);
        ok(&perfmon, "perfmon reset");
    }
}

#[test]
fn a_timed_run_stops_by_itself_and_tells_the_host() {
    let (perfmon, mut worker, node) = host();
    let (sender, changes) = mpsc::channel();
    perfmon
        .on_start_and_stop(move |is_running| sender.send(is_running).map_err(|e| e.to_string()))
        .unwrap();
    ok(&perfmon, "perfmon start bundle runtime for 0.05");
    let wait = || changes.recv_timeout(Duration::from_secs(60)).unwrap();
    assert_eq!([wait(), wait()], [true, false]);
    dispatch(&mut worker, node, 1, 5);
    let statistics = statistics(&perfmon, "");
    assert_eq!(
        (&statistics["running"], rows(&statistics).len()),
        (&json!(false), 0)
    );
    assert!(statistics["seconds"].as_f64().unwrap() >= 0.05);
}

#[test]
fn the_callback_may_refuse_and_register_but_not_command() {
    let perfmon = Arc::new(perfmon());
    let (own, log) = (Arc::downgrade(&perfmon), Arc::new(Mutex::new(Vec::new())));
    let seen = log.clone();
    let callback = move |is_running| {
        let Some(perfmon) = own.upgrade() else {
            return Ok(());
        };
        perfmon.register_node("late").unwrap();
        assert!(refused(&perfmon, "perfmon stop").contains("callback"));
        let mut seen = seen.lock().unwrap();
        seen.push(is_running);
        if seen.len() == 1 {
            Err("the slot is taken".into())
        } else {
            Ok(())
        }
    };
    perfmon.on_start_and_stop(callback).unwrap();
    assert!(refused(&perfmon, "perfmon start bundle runtime").contains("the slot is taken"));
    assert_eq!(
        refused(&perfmon, "show perfmon statistics"),
        "no bundle selected"
    );
    ok(&perfmon, "perfmon start bundle runtime");
    ok(&perfmon, "perfmon reset");
    ok(&perfmon, "perfmon reset");
    assert_eq!(*log.lock().unwrap(), [true, true, false]);
}

#[test]
fn nodes_and_workers_come_and_go_during_a_run() {
    let (perfmon, mut worker, first) = host();
    ok(&perfmon, "perfmon start bundle runtime every 3");
    for number in 0..5000 {
        let node = perfmon.register_node(&format!("n{number}")).unwrap();
        dispatch(&mut worker, node, number + 1, 2);
        dispatch(&mut worker, first, 1, 1);
    }
    for _ in 0..3 {
        std::thread::scope(|scope| {
            scope.spawn(|| dispatch(&mut perfmon.attach_worker("guest").unwrap(), first, 10, 4));
        });
    }
    assert_eq!(perfmon.register_node("lookup").unwrap(), first);
    let all = statistics(&perfmon, "");
    assert_eq!(
        (rows(&all).len(), &row(&all, "n4999")["packets"]),
        (5002, &json!(10_000))
    );
    assert_eq!(
        rows(&statistics(&perfmon, "worker guest"))[0]["packets"],
        120
    );
    assert_eq!(
        row(&statistics(&perfmon, "merged node lookup"), "lookup")["packets"],
        5120
    );
}

#[test]
fn no_command_waits_for_a_worker_that_is_stuck_in_a_dispatch() {
    let (perfmon, mut worker, node) = host();
    ok(
        &perfmon,
        "perfmon start bundle page-faults type node every 1",
    );
    worker.begin(node);
    std::thread::scope(|scope| {
        let perfmon = &perfmon;
        let lines = [
            "show perfmon statistics",
            "perfmon clear",
            "perfmon stop",
            "perfmon start bundle runtime",
            "perfmon reset",
            "perfmon start bundle runtime",
        ];
        let commands = scope.spawn(move || lines.map(|line| ok(perfmon, line)));
        wait_for("the commands", || commands.is_finished().then_some(()));
    });
    worker.end(100);
    dispatch(&mut worker, node, 1, 3);
    assert_eq!(packets(&perfmon), 3);
}

#[test]
fn a_command_means_the_same_however_it_is_typed() {
    let parse = |line: &str| {
        line.parse::<Command>()
            .unwrap_or_else(|error| panic!("{line}: {error}"))
    };
    for (clean, typed) in [
        (
            "show perfmon statistics merged top 3",
            "\u{feff} SH\tperf  Stat to 3 m\r\n",
        ),
        (
            "perfmon start bundle idle budget 2 for 1.5",
            "perf sta b idle bu 2% f 1.5s",
        ),
        (
            "perfmon start bundle idle type system every 4",
            "perfmon start ty sys bundle 'idle' e 4",
        ),
        (
            "perfmon start events a,b,c kernel",
            "perfmon start e a, b ,c k",
        ),
        ("perfmon load metrics /a b/c", "perfmon lo m  \"/a b/c\" \n"),
    ] {
        assert_eq!(parse(clean), parse(typed));
    }
    let (perfmon, ..) = host();
    ok(&perfmon, "PERFMON START BUNDLE RunT");
    for (line, says) in [
        ("", "perfmon, show"),
        ("perfmon st", "start or stop"),
        ("perfmon start", "specify a bundle"),
        ("perfmon start bundle", "needs a name"),
        ("perfmon start bundle runtime every 0", "from 1 to 1000000"),
        (
            "perfmon start bundle runtime every 2 budget 1",
            "one of `every` and `budget`",
        ),
        ("perfmon start bundle runtime budget 1,5", "not '1,5'"),
        ("perfmon start bundle runtime for NaN", "not 'NaN'"),
        ("perfmon stop now", "unknown input 'now'"),
        (
            "show perfmon statistics json csv",
            "one of `json` and `csv`",
        ),
        ("show perfmon statistics top -1", "not '-1'"),
        ("show perfmon bundle rutnime", "runtime"),
        ("show perfmon bundle td-", "several"),
    ] {
        let message = refused(&perfmon, line);
        assert!(message.contains(says), "{line}: {message}");
    }
}

#[test]
fn overlong_names_and_commands_are_refused() {
    let perfmon = perfmon();
    assert!(perfmon.register_node(&"n".repeat(MAX_NAME)).is_ok());
    let long = "n".repeat(MAX_NAME + 1);
    assert_eq!(
        perfmon.register_node(&long).unwrap_err().code(),
        Code::Limit
    );
    assert_eq!(
        perfmon.attach_worker(&long).err().unwrap().code(),
        Code::Limit
    );
    assert_eq!(perfmon.register_node("").unwrap_err().code(), Code::Invalid);
    assert!(refused(&perfmon, &"x".repeat(MAX_LINE + 1)).contains("8192"));
}

const WORDS: [&str; 24] = [
    "perfmon",
    "show",
    "start",
    "statistics",
    "bundle",
    "events",
    "source",
    "every",
    "budget",
    "for",
    "type",
    "node",
    "sort",
    "top",
    "load",
    "metrics",
    "1",
    "1e308",
    "-0",
    "\"",
    "''",
    ",",
    "é",
    "\u{0}",
];

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_line_parses_or_gets_a_printable_error(
        start in prop::sample::select(&["", "perfmon start bundle x ", "show perfmon statistics ", "show perfmon "]),
        words in prop::collection::vec((prop::sample::select(&WORDS), any::<bool>()), 0..8),
    ) {
        let words = words.iter().map(|(word, is_spaced)| format!("{word}{}", if *is_spaced { " " } else { "" }));
        if let Err(error) = (start.to_string() + &words.collect::<String>()).parse::<Command>() {
            prop_assert!(!error.to_string().contains(char::is_control));
        }
    }
}
