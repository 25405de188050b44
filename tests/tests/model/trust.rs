//! Counters move, vanish, wrap and lie. A figure is then right, or it is not shown as right.

use perfmon_tests::model::{
    Cpu, Disturbance, Host, INSTRUCTIONS, Machine, Node, Statistics, assert_within_percent,
    build_with_model,
};
use perfmon_tests::product::{c_compiler, run};

const CPU: Cpu = Cpu::IceLakeX;
const CYCLES: u64 = 0x3c;
const ALL_COUNTERS: u64 = u64::MAX;
const START: &str = "perfmon start bundle inst-and-clock every 1";
const NODES: [(&str, f64, f64); 3] = [
    ("input", 30.0, 20.0),
    ("lookup", 110.0, 240.0),
    ("output", 64.0, 32.0),
];

fn graph(machine: Machine) -> Host {
    let mut host = machine.host();
    for (name, instructions, cycles) in NODES {
        let node = Node::new(name)
            .per_packet(&[(INSTRUCTIONS, instructions), (CYCLES, cycles)])
            .per_call(&[(INSTRUCTIONS, 50.0), (CYCLES, 80.0)]);
        host.node(node.batches(&[32, 256, 0, 4, 100, 0, 17]));
    }
    host.worker("w0");
    host
}

/// Calls and packets are exact, and the figures for a packet are within `percent`.
#[track_caller]
fn assert_true_figures(host: &mut Host, worker: &str, percent: f64) {
    let statistics = host.statistics("");
    for (name, ..) in NODES {
        let (row, truth) = (statistics.row(worker, name), host.truth(worker, name));
        assert_eq!(row.count("calls"), truth.calls);
        assert_eq!(row.count("packets"), truth.packets);
        for (metric, event) in [
            ("instructions_per_packet", INSTRUCTIONS),
            ("clocks_per_packet", CYCLES),
        ] {
            assert_within_percent(row, metric, truth.per_packet(event), percent);
        }
    }
}

fn dropped(host: &mut Host) -> u64 {
    host.statistics("").rows().map(|row| row.dropped()).sum()
}

const EXACT: f64 = 1e-6;

#[test]
fn each_worker_and_node_reads_exactly_its_own_counts_through_rdpmc() {
    let mut host = graph(Machine::new(CPU).unprivileged(2));
    host.worker_on("w1", &[1], 3);
    host.ok(START);
    let reads = host.tally("read");
    host.run(700);
    assert_true_figures(&mut host, "w0", EXACT);
    assert_true_figures(&mut host, "w1", EXACT);
    assert_eq!(dropped(&mut host), 0);
    assert!(host.tally("rdpmc") >= 2 * 3 * 500 * 4);
    assert_eq!(host.tally("read"), reads);
}

#[test]
fn counters_that_move_or_are_taken_away_leave_the_figures_right() {
    let mut host = graph(Machine::new(CPU));
    host.disturb(Disturbance {
        move_once_in: 100,
        taken_for: (100, 1000),
        ..Disturbance::default()
    });
    host.ok(START);
    host.run(10_000);
    assert_true_figures(&mut host, "w0", 0.5);
    // A tenth of the 30,000 dispatches, and the one in which each of 29 thefts ended. A counter that
    // only moves costs no sample.
    assert_eq!(dropped(&mut host), 3000 + 29);
    let table = host.ok("show perfmon statistics");
    assert!(table.to_lowercase().contains("dropped"), "{table}");
}

#[test]
fn a_node_that_sleeps_or_has_its_counters_moved_in_every_call_reads_exactly() {
    for (sleeps, moves) in [(1, 0), (0, 1), (1, 3)] {
        for start in [START, &format!("{START} sizes")] {
            let machine = Machine::new(CPU).set("read-cost 0xc0 30");
            let mut host = graph(machine.set("read-cost 0x3c 45"));
            host.disturb(Disturbance {
                preempt_once_in: sleeps,
                move_once_in: moves,
                ..Disturbance::default()
            });
            host.ok(start);
            host.run(700);
            assert_true_figures(&mut host, "w0", EXACT);
            assert_eq!(dropped(&mut host), 0);
        }
    }
}

#[test]
fn a_worker_that_sleeps_between_dispatches_loses_no_sample() {
    let mut host = graph(Machine::new(CPU));
    host.ok(START);
    (0..35).for_each(|_| host.run(1));
    assert_true_figures(&mut host, "w0", EXACT);
    assert_eq!(dropped(&mut host), 0);
}

/// The rows of `model_carry.c`, each of whose nodes takes 1,000 instructions and 400 cycles a packet.
fn disturbed_nodes(cpu: Cpu, bundle: &str) -> Statistics {
    let program = build_with_model(&format!("carry-{cpu:?}"), |output| {
        c_compiler("tests/hosts/model_carry.c", output)
    });
    let rig = Machine::new(cpu).boot();
    Statistics::parse(&run(rig.command(program).arg(bundle)))
}

#[test]
fn a_sample_is_carried_past_a_wrong_offset_but_not_across_time_off_the_pmu() {
    let statistics = disturbed_nodes(CPU, "inst-and-clock every 1");
    for name in ["calm", "sleeps", "wrong-offset"] {
        let row = statistics.row("w0", name);
        assert_within_percent(row, "instructions_per_packet", 1000.0, EXACT);
        assert_within_percent(row, "clocks_per_packet", 400.0, EXACT);
        assert_eq!((row.samples(), row.dropped()), (100, 0));
    }
    let robbed = statistics.row("w0", "robbed");
    assert_eq!((robbed.count("calls"), robbed.dropped()), (100, 100));
    assert_eq!(robbed.measured("instructions_per_packet"), None);
}

#[test]
fn top_down_shares_are_not_carried() {
    let statistics = disturbed_nodes(Cpu::SapphireRapids, "topdown-level1 every 1");
    assert_eq!(statistics.row("w0", "calm").dropped(), 0);
    assert_eq!(statistics.row("w0", "sleeps").dropped(), 100);
}

#[test]
fn counters_that_cross_their_48th_bit_do_not_jump() {
    let mut host = graph(Machine::new(CPU).set("period 3000000"));
    host.ok(START);
    host.run(4000);
    assert_true_figures(&mut host, "w0", EXACT);
    assert_eq!(dropped(&mut host), 0);
}

#[test]
fn a_dispatch_longer_than_32_bits_of_cycles_is_counted_whole() {
    let mut host = Machine::new(CPU).host();
    let counts = [(INSTRUCTIONS, 1e10), (CYCLES, 3e10)];
    host.node(Node::new("slow").per_call(&counts).batches(&[1]));
    host.worker("w0");
    host.ok(START);
    host.run(10);
    let statistics = host.statistics("");
    let row = statistics.row("w0", "slow");
    assert_within_percent(row, "clocks_per_packet", 3e10, EXACT);
}

#[test]
fn the_hooks_own_counts_are_subtracted_unless_raw_is_asked_for() {
    for machine in [Machine::new(CPU), Machine::new(CPU).without_rdpmc()] {
        let mut host = graph(machine.set("read-cost 0xc0 30").set("read-cost 0x3c 45"));
        host.ok(START);
        host.run(700);
        assert_true_figures(&mut host, "w0", EXACT);
        let truth = host.truth("w0", "input");
        let raw = host.statistics("raw");
        let raw = raw.row("w0", "input").metric("instructions_per_packet");
        let own = (raw - truth.per_packet(INSTRUCTIONS)) * (truth.packets / truth.calls) as f64;
        assert!((29.0..=61.0).contains(&own), "{own} a call");
    }
}

#[test]
fn with_rdpmc_off_it_reads_by_system_call_and_says_so() {
    let mut host = graph(Machine::new(CPU).without_rdpmc());
    host.ok(START);
    host.run(700);
    assert_true_figures(&mut host, "w0", EXACT);
    let table = host.ok("show perfmon statistics verbose");
    assert!(table.contains("read(2)"), "{table}");
}

#[test]
fn reads_by_system_call_notice_counters_taken_away() {
    let mut host = graph(Machine::new(CPU).without_rdpmc());
    host.disturb(Disturbance {
        taken_for: (10, 100),
        ..Disturbance::default()
    });
    host.ok(START);
    host.run(7000);
    assert_true_figures(&mut host, "w0", 0.5);
    assert!(dropped(&mut host) > 0);
}

#[test]
fn only_the_measured_thread_reads_its_counters() {
    let mut host = graph(Machine::new(CPU));
    host.worker("w1");
    host.ok(START);
    host.run(700);
    host.pause();
    let rdpmcs = host.tally("rdpmc");
    host.statistics("verbose");
    assert_eq!(host.tally("rdpmc"), rdpmcs);
    host.finish();
    assert_true_figures(&mut host, "w1", 0.01);
    assert_eq!(host.tally("stray-rdpmc"), 0);
}

#[test]
fn pages_stay_mapped_until_the_worker_has_left_the_hook() {
    let mut host = graph(Machine::new(CPU));
    for command in ["perfmon stop", "perfmon reset"] {
        host.ok(START);
        host.run(1);
        host.pause();
        host.ok(command);
        host.finish();
    }
    host.run(1);
    host.await_release();
}

#[test]
fn starts_and_resets_never_crash_workers_at_full_speed() {
    let mut host = graph(Machine::new(CPU));
    host.worker("w1");
    host.go();
    for bundle in ["inst-and-clock", "topdown", "topdown-level1"].repeat(20) {
        host.ok(&format!("perfmon start bundle {bundle} every 1"));
        host.statistics("");
        host.ok("perfmon reset");
    }
    host.finish();
    host.run(1);
    host.await_release();
}

#[test]
fn a_change_of_bundle_in_mid_dispatch_takes_effect_after_it() {
    let mut host = graph(Machine::new(CPU));
    host.ok("perfmon start bundle branch-mispred");
    host.run(7);
    host.pause();
    host.ok("perfmon stop");
    host.ok(START);
    host.finish();
    host.run(6);
    // The first node lacks the dispatch that straddled the start, and has no part of it either.
    let statistics = host.statistics("");
    let row = statistics.row("w0", "input");
    assert_eq!((row.count("calls"), row.count("packets")), (4, 377));
    let truth = 30.0 + 50.0 * 4.0 / 377.0;
    assert_within_percent(row, "instructions_per_packet", truth, EXACT);
}

#[test]
fn a_clear_in_mid_dispatch_leaves_no_half_dispatch() {
    let mut host = Machine::new(CPU).host();
    host.node(Node::new("a").per_packet(&[(INSTRUCTIONS, 90.0), (CYCLES, 30.0)]));
    host.worker("w0");
    host.ok(START);
    host.run(50);
    host.pause();
    host.ok("perfmon clear");
    host.finish();
    host.run(2);
    let statistics = host.statistics("");
    let row = statistics.row("w0", "a");
    assert!((2..=3).contains(&row.count("calls")), "{}", row.0);
    assert_within_percent(row, "instructions_per_packet", 90.0, EXACT);
}

#[test]
fn a_start_with_every_counter_held_fails_and_names_the_suspects() {
    let mut host = graph(Machine::new(CPU).watchdog());
    host.set(&format!("held {ALL_COUNTERS}"));
    let error = host.refused(START);
    assert!(error.contains("nmi_watchdog"), "{error}");
    assert_eq!(host.tally("descriptors"), 0);
    host.set("held 0");
    host.ok(START);
    host.run(7);
    assert_true_figures(&mut host, "w0", EXACT);
}

#[test]
fn counters_lost_for_a_whole_run_show_as_not_measured() {
    for kind in ["node", "thread"] {
        let mut host = graph(Machine::new(CPU));
        host.ok(&format!("perfmon start bundle inst-and-clock type {kind}"));
        host.set(&format!("held {ALL_COUNTERS}"));
        host.run(70);
        let statistics = host.statistics("");
        assert!(statistics.rows().count() > 0);
        for row in statistics.rows() {
            assert_eq!(row.count("calls"), 50);
            assert_eq!(row.measured("instructions_per_packet"), None, "{}", row.0);
            assert_eq!(row.measured("ipc"), None);
        }
    }
}

#[test]
fn counters_lost_halfway_show_in_the_coverage() {
    for kind in ["node", "thread"] {
        let mut host = Machine::new(CPU).host();
        host.node(Node::new("a").per_packet(&[(INSTRUCTIONS, 90.0), (CYCLES, 30.0)]));
        host.worker("w0");
        host.ok(&format!("{START} type {kind}"));
        host.run(1000);
        host.set(&format!("held {ALL_COUNTERS}"));
        host.run(1000);
        let statistics = host.statistics("");
        let row = statistics.rows().next().expect("a row");
        assert_within_percent(row, "clocks_per_packet", 30.0, 0.5);
        assert!((row.coverage("ipc") - 0.5).abs() < 0.01, "{}", row.0);
    }
}

#[test]
fn a_pmu_that_counts_next_to_nothing_is_flagged() {
    for (machine, lies) in [
        (Machine::new(CPU).lying(), true),
        (Machine::new(CPU), false),
    ] {
        let mut host = machine.host();
        let counts = [(INSTRUCTIONS, 2000.0), (CYCLES, 1500.0)];
        host.node(Node::new("busy").per_packet(&counts).spin_ns(20_000));
        host.worker("w0");
        host.ok(START);
        host.run(1000);
        let statistics = host.statistics("");
        let row = statistics.row("w0", "busy");
        let reason = row.0["reasons"]["ipc"].as_str().unwrap_or_default();
        assert_eq!(row.measured("ipc").is_none(), lies, "{}", row.0);
        assert_eq!(reason.contains("PMU"), lies, "{}", row.0);
    }
}
