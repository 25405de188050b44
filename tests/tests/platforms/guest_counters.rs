//! The shipped library on real kernels and PMU drivers, measuring nodes of known length.

use perfmon_tests::guest::{Guest, LAP, Output};
use serde_json::Value;

const HOST: &str = "tests/hosts/guest_host.c";
const READER: &str = "tests/hosts/guest_reader.c";
const SHOW: &str = "show perfmon statistics verbose json";
const EVERY_DISPATCH: &str = "perfmon start bundle inst-and-clock every 1";
const INSTRUCTIONS: &str = "instructions_per_packet";

/// The mean of the host's batches: 1, 2, 4 and 9 packets in turn.
const BATCH: u64 = 4;

/// A node of the host: its name, and its laps for each call and for each packet.
#[derive(Clone, Copy)]
struct Node(&'static str, u64, u64);

impl Node {
    fn instructions_per_packet(self) -> f64 {
        ((self.1 + self.2 * BATCH) * LAP) as f64 / BATCH as f64
    }
}

/// These cost the same for each packet in any batch, so a dropped dispatch changes nothing.
const EVEN: &[Node] = &[Node("short", 0, 1), Node("mid", 0, 7), Node("long", 0, 60)];
/// These cost more for each packet in small batches, so a biased choice of dispatches shows.
const UNEVEN: &[Node] = &[Node("a", 1, 4), Node("b", 5, 20), Node("c", 20, 100)];
/// Long enough to hide the kernel's instructions, which the POWER10 guest cannot leave out.
const LONG: &[Node] = &[Node("a", 0, 50), Node("b", 0, 150)];

/// The command that runs `steps` in a host with these nodes.
fn host(nodes: &[Node], steps: &[&str]) -> String {
    let nodes = nodes.iter();
    let nodes = nodes.map(|Node(name, call, packet)| format!("'node {name} {call} {packet} 0'"));
    let steps = steps.iter().map(|step| format!("'{step}'"));
    let words: Vec<_> = nodes.chain(steps).collect();
    format!("guest_host {}", words.join(" "))
}

/// The command that runs `start`, dispatches each node `rounds` times and shows the result.
fn measure(nodes: &[Node], start: &str, rounds: u64) -> String {
    let dispatch = format!("exported {rounds}");
    host(nodes, &[start, &dispatch, "perfmon stop", SHOW])
}

struct Report(Value);

impl Report {
    #[track_caller]
    fn of(output: &Output) -> Self {
        Self(output.json().remove(0))
    }

    /// The row of a node, or with `None` of the thread.
    #[track_caller]
    fn row(&self, node: Option<&str>) -> &Value {
        let mut rows = self.0["rows"].as_array().expect("rows").iter();
        let row = rows.find(|row| row["node"].as_str() == node);
        row.unwrap_or_else(|| panic!("no row for {node:?} in {:#}", self.0))
    }

    /// Checks exact calls and packets, and that `name` is each node's instructions for a packet.
    #[track_caller]
    fn assert_lengths(&self, nodes: &[Node], rounds: u64, name: &str, tolerance: f64) {
        for node in nodes {
            let row = self.row(Some(node.0));
            assert_eq!(row["calls"], rounds, "{row:#}");
            assert_eq!(row["packets"], rounds * BATCH, "{row:#}");
            assert_near(row, name, node.instructions_per_packet(), tolerance);
        }
    }
}

#[track_caller]
fn metric(row: &Value, name: &str) -> f64 {
    let value = row["metrics"][name].as_f64();
    value.unwrap_or_else(|| panic!("no {name} in {row:#}"))
}

#[track_caller]
fn whole(value: &Value) -> u64 {
    value.as_u64().expect("a whole number")
}

/// Only the rounding of floats.
const EXACT: f64 = 1e-12;

#[track_caller]
fn assert_near(row: &Value, name: &str, truth: f64, tolerance: f64) {
    let value = metric(row, name);
    eprintln!("{} {name}: {value}, truly {truth}", row["node"]);
    assert!(
        (value - truth).abs() <= tolerance * truth,
        "{name} is {value}, not {truth}: {row:#}"
    );
}

fn arm64() -> Guest {
    Guest::arm64().with_c_host(HOST)
}

/// At two cycles an instruction, so that IPC and its inverse differ.
fn power10() -> Guest {
    Guest::power10().icount_shift(1).with_c_host(HOST)
}

/// Runs past 2^32 instructions on counters of these widths, and gives the dispatches dropped.
fn count_past_32_bits(guest: Guest, widths: [u64; 2]) -> u64 {
    const NODES: &[Node] = &[Node("a", 0, 1000), Node("b", 0, 2000)];
    const ROUNDS: u64 = 4000;
    const { assert!(3000 * LAP * BATCH * ROUNDS > 1 << 32) };
    let dispatch = format!("exported {ROUNDS}");
    let steps = [EVERY_DISPATCH, &dispatch, SHOW, "widths"];
    let output = &guest.run(&[host(NODES, &steps)])[0];

    let mut mapped: Vec<_> = output.json()[1..].iter().map(whole).collect();
    mapped.sort_unstable();
    assert_eq!(mapped, widths);
    let report = Report::of(output);
    assert_eq!(report.0["read_method"], "mrs");
    report.assert_lengths(NODES, ROUNDS, INSTRUCTIONS, EXACT);
    let rows = NODES.iter().map(|node| report.row(Some(node.0)));
    rows.map(|row| whole(&row["dropped"])).sum()
}

#[test]
fn arm64_nodes_read_exactly_through_mrs() {
    let command = measure(EVEN, EVERY_DISPATCH, 400);
    let report = Report::of(&arm64().icount_shift(1).run(&[command])[0]);
    assert_eq!(report.0["read_method"], "mrs");
    report.assert_lengths(EVEN, 400, INSTRUCTIONS, EXACT);
    for node in EVEN {
        let row = report.row(Some(node.0));
        let clocks = 2.0 * node.instructions_per_packet();
        assert_near(row, "clocks_per_packet", clocks, EXACT);
        assert_near(row, "ipc", 0.5, EXACT);
    }
}

#[test]
fn arm64_nodes_read_exactly_through_a_system_call_without_user_access() {
    let guest = arm64().sysctl("kernel.perf_user_access", 0);
    let report = Report::of(&guest.run(&[measure(EVEN, EVERY_DISPATCH, 400)])[0]);
    assert_eq!(report.0["read_method"], "read");
    report.assert_lengths(EVEN, 400, INSTRUCTIONS, EXACT);
}

#[test]
fn arm64_falls_back_to_32_bit_counters_and_survives_their_wrap() {
    let dropped = count_past_32_bits(arm64(), [32, 64]);
    // The kernel reloads a 32-bit counter every 2^31 counts, twice here. That dispatch is carried,
    // unless the reload falls among its last readings.
    assert!(dropped <= 2, "{dropped} of 8000 dropped");
}

#[test]
fn arm64_uses_64_bit_counters_where_it_has_them() {
    let dropped = count_past_32_bits(arm64().cpu("max,pauth-impdef=on"), [64, 64]);
    assert_eq!(dropped, 0);
}

/// The instructions that each node of [`EVEN`] shows for a call, beyond its laps.
fn beyond_the_laps(output: &Output) -> Vec<f64> {
    let report = Report::of(output);
    let beyond = |node: &Node| {
        let measured = metric(report.row(Some(node.0)), INSTRUCTIONS);
        (measured - node.instructions_per_packet()) * BATCH as f64
    };
    EVEN.iter().map(beyond).collect()
}

#[test]
fn arm64_inline_path_and_call_are_off_by_a_small_constant() {
    let commands = ["inline 400", "call 400"].map(|run| host(EVEN, &[EVERY_DISPATCH, run, SHOW]));
    for (output, most) in arm64().run(&commands).iter().zip([8.0, 1.0]) {
        let offsets = beyond_the_laps(output);
        eprintln!("instructions a call beyond the node's own: {offsets:?}");
        let constant = offsets[0].round();
        let is_constant = offsets.iter().all(|offset| (offset - constant).abs() < 0.2);
        assert!(is_constant && constant.abs() <= most, "{offsets:?}");
    }
}

#[test]
fn arm64_a_node_that_sleeps_in_every_call_counts_what_it_does_awake() {
    let sizes = &format!("{EVERY_DISPATCH} sizes");
    let cases = [(EVERY_DISPATCH, "call 200"), (sizes, "inline 200")];
    let commands = cases.map(|(start, run)| {
        ["system-call awake", "system-call sleeping"].map(|it| host(EVEN, &[it, start, run, SHOW]))
    });
    for outputs in arm64().run(commands.as_flattened()).chunks(2) {
        let (awake, sleeping) = (beyond_the_laps(&outputs[0]), beyond_the_laps(&outputs[1]));
        for ((awake, sleeping), node) in awake.iter().zip(&sleeping).zip(EVEN) {
            // The call of `syscall` takes a few dozen.
            assert!((5.0..60.0).contains(awake), "{awake}");
            assert!((awake - sleeping).abs() < 0.2, "{awake}, {sleeping}");
            assert!(whole(&Report::of(&outputs[1]).row(Some(node.0))["measured"]) >= 198);
        }
    }
}

/// Time in this guest is a nanosecond for each instruction, whatever else the machine does.
#[test]
fn arm64_short_calls_are_flagged_unless_each_sample_waits_for_its_own_work() {
    const NODES: &[Node] = &[Node("short", 1, 0), Node("long", 10, 0)];
    let commands = ["every 1", "every 2"].map(|sampling| {
        let start = format!("perfmon start bundle runtime {sampling}");
        host(NODES, &[&start, "exported 2000", "show perfmon statistics"])
    });
    for (output, is_flagged) in arm64().run(&commands).iter().zip([true, false]) {
        let table = &output.stdout;
        let note = "[short on w0]: calls this short";
        assert_eq!(table.contains(note), is_flagged, "{table}");
        assert_eq!(table.contains("calls this short"), is_flagged, "{table}");
    }
}

#[test]
fn arm64_the_overhead_shown_is_what_the_hook_adds_to_the_run() {
    const NODES: &[Node] = &[Node("a", 3, 0), Node("b", 3, 0)];
    let starts = ["every 1000000", "every 20", "every 1", "budget 5"];
    let starts = starts.map(|sampling| format!("perfmon start bundle inst-and-clock {sampling}"));
    let steps = |start| [start, "inline 200000", "perfmon stop", SHOW];
    let commands = starts.each_ref().map(|start| host(NODES, &steps(start)));
    for (output, start) in arm64().run(&commands).iter().zip(&starts) {
        let report = Report::of(output);
        let figure = |name| report.0["instances"][0][name].as_f64().expect("a figure");
        let a_dispatch = figure("seconds") * 1e9 / 400_000.0;
        let shown = a_dispatch * figure("overhead_percent") / 100.0;
        let beyond_laps = a_dispatch - 3.0 * LAP as f64;
        eprintln!("{start}: {shown} of {beyond_laps} ns a dispatch");
        // The rest is the host's own loop and the kernel's ticks.
        assert!(shown >= 15.0, "{start}: {shown}");
        assert!((-5.0..45.0).contains(&(beyond_laps - shown)), "{start}");
    }
}

#[test]
fn arm64_rotates_ten_events() {
    let start = "perfmon start events cycles,r70,r71,r72,r73,r74,r75,r76,r77,instructions every 1";
    let report = Report::of(&arm64().run(&[measure(UNEVEN, start, 8000)])[0]);
    assert_eq!(report.0["groups"], 2);
    report.assert_lengths(UNEVEN, 8000, INSTRUCTIONS, 0.01);
    report.assert_lengths(UNEVEN, 8000, "cycles_per_packet", 0.01);
    // The emulator counts none of the other eight, but each must have had its turn.
    for node in UNEVEN {
        for code in 70..78 {
            let name = format!("r{code}_per_packet");
            assert_eq!(metric(report.row(Some(node.0)), &name), 0.0);
        }
    }
}

#[test]
fn arm64_sampling_stays_within_two_percent() {
    const ROUNDS: u64 = 40_000;
    let commands = ["every 16", "budget 1"].map(|sampling| {
        let start = format!("perfmon start bundle inst-and-clock {sampling}");
        measure(UNEVEN, &start, ROUNDS)
    });
    for output in arm64().run(&commands) {
        let report = Report::of(&output);
        report.assert_lengths(UNEVEN, ROUNDS, INSTRUCTIONS, 0.02);
        let measured = whole(&report.row(Some("a"))["measured"]);
        assert!(measured < ROUNDS / 2, "{measured} were measured");
    }
}

#[test]
fn power10_runs_every_group_and_agrees_with_a_separate_reader() {
    const BUNDLES: [&str; 6] = [
        "cpi",
        "general",
        "others",
        "translation",
        "dl1-reloads",
        "instruction-misses",
    ];
    let start = |name| format!("perfmon start bundle power10-{name} every 1");
    let mut commands = vec!["guest_reader read 100000".to_owned()];
    commands.extend(BUNDLES.map(|name| measure(LONG, &start(name), 2000)));
    let outputs = power10().with_c_program(READER).run(&commands);

    let reader = outputs[0].json().remove(0);
    let count = |event| reader[event].as_f64().expect("a count");
    let ipc = count("instructions") / count("cycles");
    let reports: Vec<_> = outputs[1..].iter().map(Report::of).collect();
    for report in &reports {
        assert_eq!(report.0["read_method"], "read");
        // An event has a count only if the kernel ran its group during the node's dispatches.
        for row in LONG.iter().map(|node| report.row(Some(node.0))) {
            let counts = row["counts"].as_object().expect("counts");
            assert!(!counts.is_empty(), "{row:#}");
            let reasons = row["reasons"].to_string();
            assert!(!reasons.contains("no dispatch"), "{row:#}");
            assert_eq!(row["dropped"], 0, "{row:#}");
            // The emulator leaves run cycles at 0, which a busy node cannot truly have. Where a
            // bundle counts those, its other zeros are withheld too.
            for (event, count) in counts {
                let is_withheld = event == "PM_RUN_CYC";
                let may_be_withheld = is_withheld || reasons.contains("zeros mean nothing");
                assert!(count.is_null() || !is_withheld, "{event} in {row:#}");
                assert!(!count.is_null() || may_be_withheld, "{event} in {row:#}");
            }
        }
    }
    // Its pinned events need 16 groups at least, and a refusal by the kernel would add more.
    assert_eq!(reports[0].0["groups"], 16);
    for node in LONG {
        let [cpi, general] = [0, 1].map(|bundle| reports[bundle].row(Some(node.0)));
        assert_near(cpi, "CYCLES_PER_INSTRUCTION", 1.0 / ipc, 0.01);
        assert_near(general, "IPC", ipc, 0.01);
    }
}

/// The bundles for any CPU, in a guest that takes two nanoseconds for an instruction.
fn check_portable_bundles(guest: Guest) {
    const ROUNDS: u64 = 1000;
    let faults = [
        "node one 0 0 1",
        "node two 0 0 2",
        "perfmon start bundle page-faults type node every 1",
        "exported 400",
        SHOW,
    ];
    let outputs = guest.run(&[
        measure(LONG, EVERY_DISPATCH, ROUNDS),
        measure(
            LONG,
            "perfmon start bundle inst-and-clock type thread",
            ROUNDS,
        ),
        measure(LONG, "perfmon start bundle runtime every 1", ROUNDS),
        host(&[Node("none", 1, 0)], &faults),
    ]);
    let [by_node, by_thread, runtime, faults] = [0, 1, 2, 3].map(|n| Report::of(&outputs[n]));

    by_node.assert_lengths(LONG, ROUNDS, INSTRUCTIONS, 0.01);

    let thread = by_thread.row(None);
    let all_nodes = LONG.iter().map(|node| node.instructions_per_packet()).sum();
    assert_eq!(thread["packets"], ROUNDS * BATCH, "{thread:#}");
    assert_near(thread, INSTRUCTIONS, all_nodes, 0.01);
    assert_near(thread, "ipc", 0.5, 0.01);

    for node in LONG {
        let nanoseconds = 2.0 * node.instructions_per_packet();
        assert_near(
            runtime.row(Some(node.0)),
            "ns_per_packet",
            nanoseconds,
            0.01,
        );
    }

    for (node, pages) in [("none", 0.0), ("one", 1.0), ("two", 2.0)] {
        let row = faults.row(Some(node));
        let error = metric(row, "minor_faults_per_packet") - pages;
        assert!(error.abs() <= 0.01, "{row:#}");
    }
}

#[test]
fn arm64_runs_the_portable_bundles() {
    check_portable_bundles(arm64().icount_shift(1));
}

#[test]
fn power10_runs_the_portable_bundles() {
    check_portable_bundles(power10());
}
