//! Sampling, budgets and rotation leave the figures unbiased, and their error bounds honest.

use perfmon_tests::model::{
    Cpu, Host, INSTRUCTIONS, Machine, Node, Row, Statistics, Truth, assert_within_percent,
};
use std::time::Instant;

const CPU: Cpu = Cpu::Zen4;
const CYCLES: u64 = 0x76;
const LOADS: u64 = 0x0129;
const PREFETCHES: [u64; 3] = [0x014b, 0x024b, 0x044b];
const IN_FLIGHT: u64 = 0x0252;
const FILLS: [u64; 5] = [0x0159, 0x0259, 0x0859, 0x1059, 0x4059];

/// Nodes whose costs and batches repeat with periods that a fixed stride would lock on to.
fn patterned_nodes() -> [Node; 2] {
    [
        Node::new("costs").weights(&[2, 3]),
        Node::new("batches").batches(&[24, 32, 24, 32, 40, 0, 24, 40]),
    ]
}

fn costing(node: Node) -> Node {
    node.per_packet(&[(INSTRUCTIONS, 100.0), (CYCLES, 40.0)])
        .per_call(&[(INSTRUCTIONS, 2000.0), (CYCLES, 900.0)])
}

/// No pattern here varies by over 20%, so 4,000 samples put 2% at six standard deviations.
fn check_patterns(sampling: &str) {
    let mut host = Machine::new(CPU).host();
    for node in patterned_nodes() {
        host.node(costing(node));
    }
    host.worker("w0");
    host.ok(&format!("perfmon start bundle inst-and-clock {sampling}"));
    let statistics = host.run_until(20_000, |it| it.rows().all(|row| row.samples() >= 4000));
    for name in ["costs", "batches"] {
        let (row, truth) = (statistics.row("w0", name), host.truth("w0", name));
        assert_eq!(row.count("calls"), truth.calls);
        assert_eq!(row.count("packets"), truth.packets);
        assert!(row.samples() < truth.calls * 6 / 10, "{}", row.0);
        assert_within_percent(row, "clocks_per_packet", truth.per_packet(CYCLES), 2.0);
    }
}

#[test]
fn every_n_does_not_lock_on_to_a_pattern() {
    for n in [2, 8, 16] {
        check_patterns(&format!("every {n}"));
    }
}

#[test]
fn a_budget_does_not_lock_on_to_a_pattern() {
    check_patterns("budget 25");
}

#[test]
fn every_n_measures_one_dispatch_in_n() {
    let mut host = Machine::new(CPU).host();
    host.node(costing(Node::new("a")));
    host.worker("w0");
    host.ok("perfmon start bundle inst-and-clock every 50");
    host.run(100_000);
    let samples = host.statistics("").row("w0", "a").samples();
    assert!((1750..2250).contains(&samples), "{samples}");
}

/// Gives a node prefetches of which `useful` in a hundred bring a line in.
fn prefetching(node: Node, useful: f64) -> Node {
    let prefetches = [60.0, 30.0, 10.0];
    let fills = [0.4, 0.25, 0.2, 0.1, 0.05].map(|share| share * useful);
    let in_flight = (100.0 - useful) / 4.0;
    let mut counts: Vec<_> = PREFETCHES.into_iter().zip(prefetches).collect();
    counts.extend(FILLS.into_iter().zip(fills));
    counts.extend([
        (INSTRUCTIONS, 900.0 + useful),
        (LOADS, 250.0 + useful),
        (IN_FLIGHT, in_flight),
        (0x0152, 3.0 * in_flight),
        // The masks combine.
        (0x074b, 100.0),
        (0x5b59, useful),
    ]);
    node.per_packet(&counts)
}

/// perf's ratios, from their definitions.
fn prefetch_ratios(truth: &Truth) -> [(&'static str, f64); 10] {
    let all: f64 = PREFETCHES.map(|event| truth.total(event)).iter().sum();
    let fills = FILLS.map(|event| truth.total(event));
    let (good, in_flight) = (fills.iter().sum::<f64>(), truth.total(IN_FLIGHT));
    let [l2, ccx, memory, far_cache, far_memory] = fills.map(|n| 100.0 * n / good);
    let rest = all - good - in_flight;
    [
        ("lpm_swpf_ov_insn_bt_swpf", truth.total(INSTRUCTIONS) / all),
        ("lpm_swpf_ov_loads_bt_swpf", truth.total(LOADS) / all),
        ("lpm_swpf_use_bad_hit_l1", 100.0 * in_flight / all),
        ("lpm_swpf_use_bad_req_pend", 100.0 * rest / all),
        ("lpm_swpf_use_good_other_src", 100.0 * good / all),
        ("lpm_swpf_data_src_local_l2", l2),
        ("lpm_swpf_data_src_local_ccx_l3_loc_ccx", ccx),
        ("lpm_swpf_data_src_local_memory_or_io", memory),
        ("lpm_swpf_data_src_remote_cache", far_cache),
        ("lpm_swpf_data_src_remote_memory_or_io", far_memory),
    ]
}

/// Groups take turns by the clock, so a busy machine may need more rounds to see them all.
fn all_groups_seen(statistics: &Statistics) -> bool {
    let is_whole = |row: Row| !row.0["reasons"].to_string().contains("no dispatch");
    let is_settled = |row: Row| row.samples() > 0 && is_whole(row) && !row.is_flagged();
    statistics.rows().count() > 0 && statistics.rows().all(is_settled)
}

fn check_prefetches(machine: Machine) {
    let mut host = machine.host();
    let [costs, batches] = patterned_nodes();
    host.node(prefetching(costs, 80.0));
    host.node(prefetching(batches, 20.0));
    host.node(prefetching(Node::new("rare").once_in(16), 50.0));
    host.worker("w0");
    host.ok("perfmon start bundle swpf every 1");
    let statistics = host.run_until(8000, all_groups_seen);
    for name in ["costs", "batches", "rare"] {
        let row = statistics.row("w0", name);
        for (metric, truth) in prefetch_ratios(&host.truth("w0", name)) {
            assert_within_percent(row, metric, truth, 2.0);
            assert!(row.coverage(metric) > 0.0, "{}", row.0);
        }
        let coverage = row.coverage("lpm_swpf_ov_loads_bt_swpf");
        assert!(coverage < 0.9, "{}", row.0);
    }
    assert_eq!(host.tally("stray-rdpmc"), 0);
}

#[test]
fn every_node_meets_every_group_of_a_rotating_bundle() {
    for cpu in [Cpu::Zen2, Cpu::Zen3, Cpu::Zen4, Cpu::Zen5] {
        check_prefetches(Machine::new(cpu));
    }
}

#[test]
fn rotation_plans_smaller_groups_beside_the_watchdog() {
    check_prefetches(Machine::new(CPU).watchdog());
}

#[test]
fn rotation_copes_with_half_the_counters_held() {
    check_prefetches(Machine::new(CPU).set("held 0x7"));
}

#[test]
fn rotation_works_through_read() {
    check_prefetches(Machine::new(CPU).without_rdpmc());
}

#[test]
fn a_ratio_takes_its_inputs_from_the_same_dispatches() {
    // Every count rises a hundredfold for a long phase, which spoils any ratio across groups.
    let phases = [vec![1; 300], vec![100; 40]].concat();
    let mut host = Machine::new(CPU).host();
    host.node(prefetching(Node::new("a").weights(&phases), 40.0));
    host.worker("w0");
    host.ok("perfmon start bundle swpf every 1");
    let statistics = host.run_until(2000, all_groups_seen);
    for (metric, truth) in prefetch_ratios(&host.truth("w0", "a")) {
        assert_within_percent(statistics.row("w0", "a"), metric, truth, 0.1);
    }
}

#[test]
fn a_held_low_counter_does_not_starve_the_events_that_need_one() {
    // These four load events run on counters 0 to 3 only, and four other counters stay free.
    let mut host = Machine::new(Cpu::IceLakeX).set("held 0x2").host();
    let loads = [(0x01d1, 40.0), (0x08d1, 9.0), (0x10d1, 4.0), (0x20d1, 1.0)];
    host.node(Node::new("a").per_packet(&loads));
    host.worker("w0");
    host.ok("perfmon start bundle cache-hierarchy every 1");
    let statistics = host.run_until(4000, all_groups_seen);
    for (metric, truth) in [
        ("l1_hits_per_packet", 40.0),
        ("l2_hits_per_packet", 5.0),
        ("l3_hits_per_packet", 3.0),
        ("l3_misses_per_packet", 1.0),
    ] {
        assert_within_percent(statistics.row("w0", "a"), metric, truth, 0.1);
    }
}

#[test]
fn the_kernel_rotates_a_thread_bundle_and_the_hook_reads_nothing() {
    let mut host = Machine::new(CPU).watchdog().host();
    host.node(prefetching(Node::new("a").weights(&[1, 2, 5]), 70.0));
    host.worker("w0");
    host.ok("perfmon start bundle swpf type thread");
    let calls = ["read", "ioctl", "rdpmc"];
    let before = calls.map(|call| host.tally(call));
    host.run(60_000);
    assert_eq!(calls.map(|call| host.tally(call)), before);
    let statistics = host.statistics("");
    let row = statistics.instance("w0");
    for (metric, truth) in prefetch_ratios(&host.truth("w0", "a")) {
        assert_within_percent(row, metric, truth, 2.0);
    }
    let coverage = row.coverage("lpm_swpf_ov_loads_bt_swpf");
    assert!((0.1..0.9).contains(&coverage), "{}", row.0);
}

#[test]
fn a_thread_has_the_packets_of_its_busiest_node_and_the_counts_of_all() {
    let mut host = Machine::new(CPU).host();
    host.node(Node::new("input").per_packet(&[(INSTRUCTIONS, 50.0), (CYCLES, 20.0)]));
    let drop = Node::new("drop").per_packet(&[(INSTRUCTIONS, 80.0), (CYCLES, 16.0)]);
    host.node(drop.batches(&[8]));
    host.worker("w0");
    host.ok("perfmon start bundle inst-and-clock type thread");
    host.run(500);
    host.ok("perfmon clear");
    host.run(1000);
    host.ok("perfmon stop");
    host.run(500);
    let statistics = host.statistics("");
    let row = statistics.instance("w0");
    assert_eq!((row.count("calls"), row.count("packets")), (1000, 32_000));
    assert_within_percent(row, "instructions_per_packet", 70.0, 0.01);
    assert_within_percent(row, "clocks_per_packet", 24.0, 0.01);
}

#[test]
fn a_figure_from_a_few_dispatches_is_flagged() {
    let mut host = Machine::new(CPU).host();
    host.node(costing(Node::new("common").weights(&[2, 3])));
    host.node(costing(Node::new("rare").weights(&[2, 3]).once_in(500)));
    host.worker("w0");
    host.ok("perfmon start bundle inst-and-clock every 8");
    host.run(20_000);
    let statistics = host.statistics("");
    let rare = statistics.row("w0", "rare");
    assert!(rare.is_flagged(), "{}", rare.0);
    assert!(!statistics.row("w0", "common").is_flagged());
}

/// Whether the product itself offers the figure without a caveat.
fn is_settled(row: Row, metric: &str) -> bool {
    row.bound(metric).is_some() && !row.is_flagged()
}

/// Runs 100 times over ten nodes with random costs and batches. A bound that covers 94% of the
/// time is five standard deviations clear of 90% in these 1,000 trials.
fn check_bounds(start: &str, metric: &str, event: u64, dress: fn(Node) -> Node) {
    let mut seed: u64 = 1;
    let mut random = |below: u64| -> Vec<u64> {
        let mut next = || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            1 + (seed >> 33) % below
        };
        (0..997).map(|_| next()).collect()
    };
    let names: Vec<_> = (0..10).map(|n| format!("node{n}")).collect();
    let mut host = Machine::new(Cpu::IceLakeX).set("held 0x3").host();
    for name in &names {
        let node = Node::new(name).batches(&random(64)).weights(&random(4));
        host.node(dress(node));
    }
    host.worker("w0");
    host.ok(start);

    let (mut covered, mut errors, mut bounds) = (0, 0.0, 0.0);
    for _ in 0..100 {
        host.ok("perfmon clear");
        host.forget();
        let enough = |it: &Statistics| it.rows().all(|row| is_settled(row, metric));
        let statistics = host.run_until(400, enough);
        for name in &names {
            let row = statistics.row("w0", name);
            let error = (row.metric(metric) - host.truth("w0", name).per_packet(event)).abs();
            let bound = row.bound(metric).unwrap_or(0.0);
            covered += u32::from(error <= bound);
            errors += error;
            bounds += bound;
        }
    }
    println!("{covered} of 1000; bounds are {} errors", bounds / errors);
    assert!(covered >= 900, "the bound held in {covered} of 1000");
    // One that is far wider than the error says nothing. An exact bound is 2.5 times the mean error.
    // A budget's samples weigh unevenly on a busy machine: at 2 degrees of freedom it is 4.8 times.
    let exact = if start.contains("budget") { 4.8 } else { 2.5 };
    assert!(bounds < 2.0 * exact * errors, "{bounds} against {errors}");
}

fn clocked(node: Node) -> Node {
    node.per_packet(&[(INSTRUCTIONS, 100.0), (0x3c, 40.0)])
        .per_call(&[(INSTRUCTIONS, 500.0), (0x3c, 300.0)])
}

#[test]
fn the_error_bound_covers_the_truth_under_every_n() {
    let start = "perfmon start bundle inst-and-clock every 8";
    check_bounds(start, "clocks_per_packet", 0x3c, clocked);
}

#[test]
fn the_error_bound_covers_the_truth_under_a_budget() {
    let start = "perfmon start bundle inst-and-clock budget 50";
    check_bounds(start, "clocks_per_packet", 0x3c, clocked);
}

#[test]
fn the_error_bound_covers_the_truth_under_rotation() {
    let start = "perfmon start bundle cache-hierarchy every 2";
    check_bounds(start, "l1_hits_per_packet", 0x01d1, |node| {
        node.per_packet(&[(0x01d1, 40.0), (0x08d1, 9.0), (0x10d1, 4.0), (0x20d1, 1.0)])
    });
}

fn trapping_host(trap_ns: u64) -> Host {
    let mut host = Machine::new(CPU).set(&format!("trap {trap_ns}")).host();
    host.node(costing(Node::new("common").spin_ns(2000)));
    host.node(costing(Node::new("rare").spin_ns(2000).once_in(1000)));
    host.worker("w0");
    host.ok("perfmon start bundle inst-and-clock budget 2");
    host
}

/// The time that the traps were made to take, as a percentage of the run. A busy machine only
/// stretches the run, so it cannot make this figure too high, nor the samples too few.
fn trapped_percent(host: &mut Host, trap_ns: u64) -> f64 {
    host.run(20_000);
    let samples = |host: &mut Host| host.statistics("").row("w0", "common").samples();
    let (earlier, rdpmcs, began) = (samples(host), host.tally("rdpmc"), Instant::now());
    host.run(400_000);
    let trapped = (host.tally("rdpmc") - rdpmcs) as f64 * trap_ns as f64;
    let percent = 100.0 * trapped / began.elapsed().as_nanos() as f64;
    // The run spins for 0.8 s. 2% of that pays for 40 samples of the slowest reads here.
    let samples = samples(host) - earlier;
    assert!(samples >= 2, "{samples} samples");
    percent
}

#[test]
fn a_budget_holds_when_each_rdpmc_traps_and_rare_nodes_are_still_measured() {
    let mut host = trapping_host(20_000);
    let percent = trapped_percent(&mut host, 20_000);
    assert!(percent < 3.0, "{percent}% in traps");
    let statistics = host.statistics("");
    for name in ["common", "rare"] {
        let truth = host.truth("w0", name).per_packet(CYCLES);
        assert_within_percent(statistics.row("w0", name), "clocks_per_packet", truth, 0.01);
    }
}

#[test]
fn a_budget_follows_reads_that_grow_dearer() {
    let mut host = trapping_host(0);
    host.run(20_000);
    host.set("trap 100000");
    let percent = trapped_percent(&mut host, 100_000);
    assert!(percent < 3.0, "{percent}% in traps");
}
