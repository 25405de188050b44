//! What the hook measures on this kernel, against work of a known amount.

use std::time::Duration;

use perfmon_tests::local::{dispatch, host, ok, row, rows, statistics};
use serde_json::{Value, json};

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
fn a_worker_that_comes_back_continues_its_row_though_its_number_was_taken() {
    let (perfmon, mut worker, node) = host();
    ok(&perfmon, "perfmon start bundle runtime");
    dispatch(&mut worker, node, 1, 30);
    drop(worker);
    let mut other = perfmon.attach_worker("other").unwrap();
    dispatch(&mut other, node, 1, 5);
    let mut worker = perfmon.attach_worker("w0").unwrap();
    dispatch(&mut worker, node, 1, 12);
    let statistics = statistics(&perfmon, "");
    let calls = rows(&statistics)
        .iter()
        .map(|row| json!([row["instance"], row["calls"]]));
    assert_eq!(
        Value::from_iter(calls),
        json!([["w0", 42], ["other", 5]]),
        "{statistics}"
    );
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
    ok(&perfmon, "perfmon start bundle runtime every 1");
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
    ok(&perfmon, "perfmon start bundle runtime every 1");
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
fn time_that_includes_the_hooks_system_calls_is_flagged() {
    let (perfmon, mut worker, node) = host();
    let start = "perfmon start events task-clock,page-faults every 1";
    ok(&perfmon, start);
    // `task-clock` stands still in a preemption, and so many calls dwarf any interrupt.
    dispatch(&mut worker, node, 1, 50_000);
    let statistics = statistics(&perfmon, "");
    let flags = row(&statistics, "lookup")["flags"].as_object().unwrap();
    let is_flagged = |(_, flags): &(&String, &Value)| flags.to_string().contains("near_own_cost");
    let flagged: Vec<_> = flags.iter().filter(is_flagged).collect();
    assert!(
        matches!(flagged[..], [(name, _)] if name.contains("clock")),
        "{flags:?}"
    );
}

#[test]
#[cfg_attr(
    not(counts_kernel),
    ignore = "it needs the privilege to count the kernel"
)]
fn context_switches_go_to_the_node_that_blocks() {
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
