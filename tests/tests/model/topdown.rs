//! Top-down on every x86 core that has it: each node reads its own mix.

use perfmon_tests::model::{
    Cpu, Disturbance, Host, Machine, Mix, Node, Statistics, assert_within_points,
};
use perfmon_tests::product::run;

/// Names, mixes and cycles a packet.
const NODES: [(&str, Mix, f64); 3] = [
    ("rewrite", Mix::RETIRING, 40.0),
    ("lookup", Mix::MEMORY_BOUND, 90.0),
    ("classify", Mix::MISPREDICTING, 25.0),
];

fn graph(cpu: Cpu, machine: impl FnOnce(Machine) -> Machine) -> Host {
    let mut host = machine(Machine::new(cpu)).host();
    for (name, mix, cycles) in NODES {
        host.node(mix.node(name, cpu, cycles).batches(&[32, 7, 64, 20, 41]));
    }
    host.worker("w0");
    host
}

fn assert_level1(statistics: &Statistics) {
    for (name, mix, _) in NODES {
        mix.assert_level1(statistics.row("w0", name));
    }
}

fn measure(host: &mut Host, bundle: &str) -> Statistics {
    host.ok(&format!("perfmon start bundle {bundle}"));
    host.run(4000);
    host.ok("perfmon stop");
    host.statistics("")
}

fn check_both_bundles(cpu: Cpu, machine: impl FnOnce(Machine) -> Machine) {
    let mut host = graph(cpu, machine);
    assert_level1(&measure(&mut host, "topdown-level1 every 1"));

    let statistics = measure(&mut host, "topdown every 1");
    for (name, mix, _) in NODES {
        let row = statistics.row("w0", name);
        let names = [
            ["retiring", "heavy_operations", "light_operations"],
            ["bad_speculation", "branch_mispredicts", "machine_clears"],
            ["frontend_bound", "fetch_latency", "fetch_bandwidth"],
            ["backend_bound", "memory_bound", "core_bound"],
        ];
        for (category, [whole, part, rest]) in names.into_iter().enumerate() {
            let (all, some) = (mix.level1[category], mix.level2[category]);
            assert_within_points(row, whole, all, 1.0);
            // An Atom has no event for these, and must not make them up.
            let is_atom = matches!(cpu, Cpu::SierraForest | Cpu::Tremont);
            if is_atom && category == 0 || cpu == Cpu::Tremont && category >= 2 {
                continue;
            }
            assert_within_points(row, part, some, 1.0);
            assert_within_points(row, rest, all - some, 1.0);
        }
    }
    assert_eq!(host.tally("stray-rdpmc"), 0);
}

#[test]
fn skylake() {
    check_both_bundles(Cpu::SkylakeX, |machine| machine);
}

#[test]
fn ice_lake() {
    check_both_bundles(Cpu::IceLakeX, Machine::smt);
}

#[test]
fn sapphire_rapids() {
    check_both_bundles(Cpu::SapphireRapids, Machine::smt);
}

#[test]
fn granite_rapids_beside_the_watchdog() {
    check_both_bundles(Cpu::GraniteRapids, Machine::watchdog);
}

#[test]
fn sierra_forest() {
    check_both_bundles(Cpu::SierraForest, |machine| machine);
}

#[test]
fn tremont_beside_the_watchdog() {
    check_both_bundles(Cpu::Tremont, Machine::watchdog);
}

#[test]
fn zen4() {
    check_both_bundles(Cpu::Zen4, Machine::smt);
}

#[test]
fn zen5_beside_the_watchdog() {
    check_both_bundles(Cpu::Zen5, Machine::watchdog);
}

#[test]
fn skylake_with_smt_counts_the_threads_share_of_its_core() {
    // Alone on its core half of the time, a thread has 3/4 of the core's clocks.
    let mut host = Machine::new(Cpu::SkylakeX).smt().host();
    for (name, mix, cycles) in NODES {
        let more = [(0x003c, cycles / 3.0), (0x023c, 5.0), (0x013c, 10.0)];
        host.node(mix.node(name, Cpu::SkylakeX, cycles).per_packet(&more));
    }
    host.worker("w0");
    assert_level1(&measure(&mut host, "topdown-level1 every 1"));
}

#[test]
fn slots_lost_to_a_sibling_thread_are_a_fifth_category_on_amd() {
    let mut host = Machine::new(Cpu::Zen4).smt().host();
    let sibling = [(0x76, 25.0), (0x1_0000_60a0, 150.0)];
    let node = Mix::MEMORY_BOUND.node("lookup", Cpu::Zen4, 100.0);
    host.node(node.per_packet(&sibling));
    host.worker("w0");
    let statistics = measure(&mut host, "topdown-level1 every 1");
    let row = statistics.row("w0", "lookup");
    assert_within_points(row, "smt_contention", 20.0, 1.0);
    assert_within_points(row, "backend_bound", 56.0, 1.0);
}

#[test]
fn a_short_node_beside_a_long_one_keeps_its_own_mix() {
    let cpu = Cpu::SapphireRapids;
    let mut host = Machine::new(cpu).host();
    host.node(Mix::MEMORY_BOUND.node("long", cpu, 400.0).batches(&[256]));
    host.node(Mix::RETIRING.node("short", cpu, 30.0).batches(&[4]));
    host.worker("w0");
    let statistics = measure(&mut host, "topdown-level1 every 1");
    Mix::MEMORY_BOUND.assert_level1(statistics.row("w0", "long"));
    Mix::RETIRING.assert_level1(statistics.row("w0", "short"));
}

#[test]
fn sampled_dispatches_are_not_swamped_by_the_slots_of_those_skipped() {
    let mut host = graph(Cpu::IceLakeX, |machine| machine);
    host.ok("perfmon start bundle topdown-level1 every 200");
    host.run(40_000);
    assert_level1(&host.statistics(""));
}

#[test]
fn the_default_sampling_gives_each_node_its_mix() {
    let mut host = graph(Cpu::SapphireRapids, |machine| machine);
    host.ok("perfmon start bundle topdown-level1");
    let enough = |statistics: &Statistics| statistics.rows().all(|row| row.samples() >= 30);
    assert_level1(&host.run_until(5000, enough));
}

#[test]
fn shares_survive_preemption_and_counters_taken_away() {
    let mut host = graph(Cpu::SapphireRapids, |machine| machine);
    host.disturb(Disturbance {
        move_once_in: 100,
        preempt_once_in: 20,
        taken_for: (100, 1000),
    });
    assert_level1(&measure(&mut host, "topdown-level1 every 1"));
}

#[test]
fn showing_statistics_does_not_zero_a_running_workers_registers() {
    let mut host = graph(Cpu::SapphireRapids, |machine| machine);
    host.ok("perfmon start bundle topdown-level1 every 1");
    let reads = host.tally("read");
    for _ in 0..100 {
        host.pause();
        host.statistics("");
        host.finish();
    }
    assert_level1(&host.statistics(""));
    assert_eq!(host.tally("read"), reads);
}

#[test]
fn shares_are_right_through_read_when_rdpmc_is_off() {
    for cpu in [Cpu::SapphireRapids, Cpu::Zen5] {
        let mut host = graph(cpu, Machine::without_rdpmc);
        assert_level1(&measure(&mut host, "topdown-level1 every 1"));
    }
}

#[test]
fn a_threads_mix_is_that_of_all_its_slots() {
    let cycles: f64 = NODES.iter().map(|(_, _, cycles)| cycles).sum();
    let share = |i: usize| -> f64 {
        let parts = NODES.iter().map(|(_, mix, own)| mix.level1[i] * own);
        parts.sum::<f64>() / cycles
    };
    let whole = Mix {
        level1: std::array::from_fn(share),
        level2: [0.0; 4],
    };
    for cpu in [Cpu::IceLakeX, Cpu::SkylakeX, Cpu::Zen5] {
        let mut host = graph(cpu, Machine::watchdog);
        host.ok("perfmon start bundle topdown-level1 type thread");
        host.run(50_000);
        whole.assert_level1(host.statistics("").instance("w0"));
    }
}

#[test]
fn shares_outside_their_range_are_flagged_and_not_clamped() {
    let cpu = Cpu::Zen4;
    let mut host = Machine::new(cpu).host();
    host.node(Mix::RETIRING.node("sound", cpu, 100.0));
    let node = Mix::MEMORY_BOUND.node("erratum", cpu, 100.0);
    host.node(node.per_packet(&[(0x1_0000_1ea0, 600.0)]));
    host.worker("w0");
    let statistics = measure(&mut host, "topdown-level1 every 1");
    let row = statistics.row("w0", "erratum");
    assert_within_points(row, "backend_bound", 170.0, 1.0);
    assert!(row.is_flagged(), "{}", row.0);
    assert!(!statistics.row("w0", "sound").is_flagged());
}

#[test]
fn shares_that_do_not_add_up_are_flagged() {
    let cpu = Cpu::Zen4;
    let mut host = Machine::new(cpu).host();
    let node = Mix::RETIRING.node("erratum", cpu, 100.0);
    host.node(node.per_packet(&[(0x1_0000_1ea0, 300.0)]));
    host.worker("w0");
    let statistics = measure(&mut host, "topdown-level1 every 1");
    let row = statistics.row("w0", "erratum");
    assert!(row.is_flagged(), "{}", row.0);
}

#[test]
fn a_cpu_without_the_events_says_so_and_still_runs_the_portable_bundles() {
    for cpu in [Cpu::Zen3, Cpu::Future] {
        let mut host = Machine::new(cpu).host();
        host.node(Node::new("a").per_packet(&[(cpu.cycles(), 50.0), (0xc0, 75.0)]));
        host.worker("w0");
        let error = host.refused("perfmon start bundle topdown-level1");
        assert!(error.contains("inst-and-clock"), "{error}");
        assert!(host.ok("show perfmon bundle").contains("topdown-level1"));
        let statistics = measure(&mut host, "inst-and-clock");
        assert_within_points(statistics.row("w0", "a"), "ipc", 1.5, 1e-9);
    }
}

#[test]
fn the_program_measures_a_running_host_through_its_socket() {
    let mut host = graph(Cpu::IceLakeX, |machine| machine);
    host.listen();
    host.go();
    run(host
        .perfmon()
        .args(["start", "bundle", "topdown-level1", "every", "1"]));
    host.finish();
    host.run(1000);
    let json = run(host.perfmon().args(["show", "statistics", "json"]));
    assert_level1(&Statistics::parse(&json));
}
