//! The commands, their states and their output, in a host on this kernel.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use perfmon_plugin::commands::{Command, MAX_LINE};
use perfmon_plugin::report::Report;
use perfmon_plugin::snapshot::Snapshot;
use perfmon_plugin::{Code, MAX_NAME, NodeId, Perfmon, Worker};
use perfmon_tests::demo::wait_for;
use perfmon_tests::local::{dispatch, ok, perfmon, refused, row, rows, statistics};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use regex_lite::Regex;
use serde_json::{Value, json};

fn host() -> (Perfmon, Worker, NodeId) {
    let perfmon = perfmon();
    let node = perfmon.register_node("lookup").unwrap();
    let worker = perfmon.attach_worker("w0").unwrap();
    (perfmon, worker, node)
}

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
            "please stop first"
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
fn calls_and_packets_are_exact_under_every_kind_of_sampling() {
    let (perfmon, mut worker, node) = host();
    let starts = [
        "runtime",
        "runtime every 7",
        "runtime every 1000000",
        "runtime budget 0.5",
        "runtime sizes",
    ];
    for start in starts
        .into_iter()
        .chain(["page-faults type node", "page-faults"])
    {
        ok(&perfmon, &format!("perfmon start bundle {start}"));
        // Past the wrap of the 16 bits that the inline path counts calls in.
        for round in 0..100_000 {
            dispatch(&mut worker, node, [3, 0, u32::MAX, 256][round % 4], 1);
        }
        let statistics = statistics(&perfmon, "");
        let row = &rows(&statistics)[0];
        let expected = [75_000, 25_000 * (259 + u64::from(u32::MAX)), 25_000];
        assert_eq!(
            ["calls", "packets", "empty_polls"].map(|f| row[f].as_u64().unwrap()),
            expected,
            "{start}"
        );
        ok(&perfmon, "perfmon stop");
    }
}

#[test]
fn every_n_samples_each_node_at_that_rate() {
    let (perfmon, mut worker, often) = host();
    let [seldom, once] = ["seldom", "once"].map(|name| perfmon.register_node(name).unwrap());
    ok(&perfmon, "perfmon start bundle runtime every 20");
    for _ in 0..20_000 {
        dispatch(&mut worker, often, 1, 19);
        dispatch(&mut worker, seldom, 1, 1);
    }
    dispatch(&mut worker, once, 1, 1);
    let statistics = statistics(&perfmon, "");
    for (node, expected) in [("lookup", 19_000.0), ("seldom", 1000.0), ("once", 1f64)] {
        let measured = row(&statistics, node)["measured"].as_f64().unwrap();
        assert!(
            (measured - expected).abs() <= 6.0 * (expected - 1.0).sqrt(),
            "{node}: {measured}"
        );
    }
}

#[test]
fn empty_polls_never_dilute_a_figure() {
    let (perfmon, mut worker, node) = host();
    ok(&perfmon, "perfmon start bundle runtime");
    for _ in 0..20 {
        worker.begin(node);
        std::thread::sleep(Duration::from_millis(2));
        worker.end(0);
    }
    let statistics = statistics(&perfmon, "");
    let row = row(&statistics, "lookup");
    assert_eq!(
        (&row["calls"], &row["metrics"]["ns_per_packet"]),
        (&json!(0), &Value::Null)
    );
    assert_eq!(row["metrics"]["time_share"], 0.0);
    assert!(row["empty_poll_ns"].as_f64().unwrap() > 1.9e6, "{row}");
}

#[test]
fn runtime_agrees_with_the_kernels_clock() {
    let (perfmon, mut worker, node) = host();
    ok(&perfmon, "perfmon start bundle runtime");
    let (mut inside, mut outside) = (Vec::new(), Vec::new());
    for round in 0..101 {
        let before = std::time::Instant::now();
        worker.begin(node);
        let began = std::time::Instant::now();
        while began.elapsed() < Duration::from_micros(50 + 5 * round) {}
        inside.push(began.elapsed().as_nanos() as f64);
        worker.end(10);
        outside.push(before.elapsed().as_nanos() as f64);
    }
    let statistics = statistics(&perfmon, "");
    let metrics = &row(&statistics, "lookup")["metrics"];
    // However the machine is loaded, the truth lies between the times taken inside and outside.
    let [inside, outside] = [inside, outside].map(|mut times| {
        times.sort_by(f64::total_cmp);
        [times.iter().sum::<f64>() / 1010.0, times[50], times[100]]
    });
    for (place, (name, slack)) in [("ns_per_packet", 0.01), ("p50_ns", 0.13), ("max_ns", 0.01)]
        .into_iter()
        .enumerate()
    {
        let allowed = inside[place] * (1.0 - slack)..outside[place] * (1.0 + slack);
        assert!(
            allowed.contains(&metrics[name].as_f64().unwrap()),
            "{name} {allowed:?}: {metrics}"
        );
    }
}

#[test]
fn short_calls_are_flagged_unless_each_sample_waits_for_its_own_work() {
    let (perfmon, mut worker, node) = host();
    for (start, is_flagged) in [("runtime", true), ("runtime every 2", false)] {
        // One preemption can make the calls look long.
        wait_for(start, || {
            ok(&perfmon, "perfmon reset");
            ok(&perfmon, &format!("perfmon start bundle {start}"));
            dispatch(&mut worker, node, 1, 2000);
            let table = ok(&perfmon, "show perfmon statistics");
            (table.contains("[lookup on w0]: calls this short") == is_flagged).then_some(())
        });
    }
}

#[test]
fn context_switches_go_to_the_node_that_blocks() {
    if let Err(reason) = perfmon_plugin::Privilege::Kernel.check() {
        return perfmon_tests::product::skip("context switches for each node", &reason);
    }
    let (perfmon, mut worker, quick) = host();
    let sleepy = perfmon.register_node("sleepy").unwrap();
    ok(
        &perfmon,
        "perfmon start bundle context-switches type node every 1",
    );
    for _ in 0..50 {
        dispatch(&mut worker, quick, 4, 20);
        worker.begin(sleepy);
        std::thread::sleep(Duration::from_millis(1));
        worker.end(4);
    }
    let statistics = statistics(&perfmon, "");
    let switches = |node| row(&statistics, node)["metrics"]["context_switches_per_call"].as_f64();
    // Preemptions add a few.
    assert!(
        (0.9..1.5).contains(&switches("sleepy").unwrap()),
        "{statistics}"
    );
    assert!(switches("lookup").unwrap() < 0.1, "{statistics}");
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
fn statistics_are_filtered_merged_and_ranked() {
    let perfmon = perfmon();
    let nodes =
        ["ip4-input", "ip4-lookup", "drop"].map(|name| perfmon.register_node(name).unwrap());
    let mut workers = ["w0", "w1", "main"].map(|name| perfmon.attach_worker(name).unwrap());
    ok(&perfmon, "perfmon start bundle runtime");
    for (node, packets) in nodes.into_iter().zip([10, 20, 5]) {
        dispatch(&mut workers[0], node, packets, 1);
        dispatch(&mut workers[1], node, 2 * packets + 1, 3);
    }
    let shown = |options| {
        let statistics = statistics(&perfmon, options);
        let each = |row: &Value| format!("{} {} {}", row["instance"], row["node"], row["packets"]);
        rows(&statistics)
            .iter()
            .map(each)
            .collect::<Vec<_>>()
            .join(", ")
            .replace('"', "")
    };
    assert_eq!(
        shown("node IP4-* worker ?1"),
        "w1 ip4-input 63, w1 ip4-lookup 123"
    );
    assert_eq!(
        shown("sort packets top 3"),
        "w1 ip4-lookup 123, w1 ip4-input 63, w1 drop 33"
    );
    assert_eq!(
        shown("merged sort Packets/Call"),
        "all ip4-lookup 143, all ip4-input 73, all drop 38"
    );
    assert_eq!(
        row(&statistics(&perfmon, "merged"), "drop")["metrics"]["packets_per_call"],
        9.5
    );
    assert!(refused(&perfmon, "show perfmon statistics sort bogus").contains("ns_per_packet"));
    assert!(ok(&perfmon, "show perfmon statistics node none*").contains("No row matches"));

    let table = ok(&perfmon, "show perfmon statistics");
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(
        [lines[2], lines[6], lines[10]],
        ["w0 (0)", "w1 (1)", "main (2)"]
    );
    let node_line = Regex::new(r"^ +ip4-lookup +3 +123 +41\.00( +[\d.]+){6}$").unwrap();
    assert!(node_line.is_match(lines[8]), "{table}");
    assert!(lines.iter().all(|line| line.trim_end() == *line), "{table}");
    let verbose = ok(&perfmon, "show perfmon statistics verbose");
    assert!(
        ["CPU ", "SMT sibling", "coverage", "+/-"]
            .iter()
            .all(|word| verbose.contains(word)),
        "{verbose}"
    );
}

#[test]
fn a_difference_is_signed_and_a_column_as_wide_as_its_values() {
    use perfmon_plugin::bundle::{Column, Kind, Registry};
    perfmon_plugin::bundle! {
        fn differences() {
            name: "differences",
            title: "differences",
            types: [Kind::Node],
            columns: [Column::new("a", "A", "calls - packets"), Column::new("b", "B", "1e18 * calls")],
        }
    }
    let mut registry = Registry::default();
    registry.add(differences()).unwrap();
    let perfmon = Perfmon::new(registry);
    let mut worker = perfmon.attach_worker("w0").unwrap();
    ok(&perfmon, "perfmon start bundle differences");
    dispatch(&mut worker, perfmon.register_node("n").unwrap(), 2, 3);
    let table = ok(&perfmon, "show perfmon statistics");
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(
        (lines[3], lines[1].len()),
        ("    n -3.00 3000000000000000000.00", lines[3].len())
    );
}

#[test]
fn a_count_below_the_hooks_own_is_zero_and_flagged() {
    let (perfmon, mut worker, node) = host();
    ok(&perfmon, "perfmon start bundle runtime");
    dispatch(&mut worker, node, 1, 100);
    let mut snapshot: Snapshot =
        serde_json::from_str(&ok(&perfmon, "show perfmon snapshot")).unwrap();
    for tally in &mut snapshot.instances[0].nodes[0].tallies {
        tally.own[0] = tally.counts[0] + 1.0;
    }
    let report = Report::of(&snapshot, &"json".parse().unwrap()).unwrap();
    let statistics: Value = serde_json::from_str(&report.render().unwrap()).unwrap();
    let row = row(&statistics, "lookup");
    assert_eq!(
        (
            &row["metrics"]["ns_per_packet"],
            &row["flags"]["ns_per_packet"]
        ),
        (&json!(0.0), &json!(["below_own_cost"]))
    );
    assert!(
        statistics["instances"][0]["overhead_percent"]
            .as_f64()
            .unwrap()
            > 0.0
    );
}

#[test]
fn a_thread_row_has_the_counts_of_its_busiest_node() {
    let (perfmon, mut worker, lookup) = host();
    let input = perfmon.register_node("input").unwrap();
    ok(&perfmon, "perfmon start bundle page-faults");
    dispatch(&mut worker, lookup, 3, 50);
    dispatch(&mut worker, input, 100, 2);
    let statistics = statistics(&perfmon, "");
    let row = &rows(&statistics)[0];
    assert_eq!(
        (row.get("node"), &row["calls"], &row["packets"]),
        (None, &json!(2), &json!(200))
    );
    let table = ok(&perfmon, "show perfmon statistics");
    assert_eq!(
        table.lines().next().unwrap().trim(),
        "per-thread page faults"
    );
    assert!(
        Regex::new(r"(?m)^w0 \(0\)( +[\d.]+){3}$")
            .unwrap()
            .is_match(&table),
        "{table}"
    );
}

#[test]
fn a_name_stays_text_in_every_format() {
    let names = [
        "=cmd|' /C calc'!A0",
        "a,\"b\"",
        "two\nlines",
        "\u{1b}[2Jclear",
        "<b>名前</b>",
        "\u{202e}rtl",
    ];
    let perfmon = perfmon();
    let mut worker = perfmon.attach_worker("@w\r0").unwrap();
    ok(&perfmon, "perfmon start bundle runtime every 50");
    for name in names {
        dispatch(&mut worker, perfmon.register_node(name).unwrap(), 1, 2);
    }
    let statistics = statistics(&perfmon, "");
    assert!(
        rows(&statistics)
            .iter()
            .map(|row| &row["node"])
            .eq(names.iter())
    );
    for options in ["", "verbose", "raw", "csv"] {
        let text = ok(&perfmon, &format!("show perfmon statistics {options}"));
        assert!(
            !text.contains(|c: char| c == '\u{202e}' || c.is_control() && c != '\n'),
            "{text:?}"
        );
        assert!(text.contains(r"two\nlines"), "{text}");
    }
    let csv = ok(&perfmon, "show perfmon statistics csv");
    let lines: Vec<_> = csv.lines().collect();
    assert!(lines[0].starts_with("instance,node,calls,packets,packets_per_call,ns_per_packet,"));
    assert!(lines[1].starts_with(r"'@w\r0,'=cmd|"), "{csv}");
    assert!(lines[2].starts_with(r#"'@w\r0,"a,""b""",2,2,1,"#), "{csv}");
    assert_eq!(lines.len(), 1 + names.len());
}

#[test]
fn bundles_and_sources_are_shown_as_vpp_users_expect() {
    let perfmon = perfmon();
    let list = ok(&perfmon, "show perfmon bundle");
    assert!(
        list.split_whitespace()
            .take(4)
            .eq(["Name", "Type(s)", "Source", "Description"])
    );
    assert!(
        Regex::new(r"(?m)^page-faults +thread,node +linux +per-thread page faults")
            .unwrap()
            .is_match(&list)
    );
    assert!(
        list.contains("power10-cpi"),
        "a bundle that cannot run here is still listed"
    );
    assert!(
        ok(&perfmon, "show perfmon bundle page-faults")
            .contains("event 0: minor-faults (software 0x5)")
    );
    let sources = ok(&perfmon, "show perfmon source");
    assert!(
        sources
            .split_whitespace()
            .take(3)
            .eq(["Name", "NumEvents", "Description"])
    );
    let linux = ok(&perfmon, "show perfmon source linux verbose");
    assert!(linux.contains("description: Linux kernel performance counters"));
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
        ("perfmon load metrics /a b/c", "perfmon l m  \"/a b/c\" \n"),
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
