//! CPUs that are newer than the built-in tables, or than the kernel.

use perfmon_tests::model::{Cpu, Host, Machine, Mix, Node, Statistics, assert_within_percent};

fn host(cpu: Cpu, node: Node) -> Host {
    let mut host = Machine::new(cpu).host();
    host.node(node.batches(&[32, 7, 64]));
    host.worker("w0");
    host
}

fn measure(host: &mut Host, bundle: &str) -> Statistics {
    host.ok(&format!("perfmon start bundle {bundle} every 1"));
    host.run(2000);
    host.ok("perfmon stop");
    host.statistics("")
}

#[test]
fn an_unknown_cpu_counts_branches_but_does_not_guess_the_taken_ones() {
    for (cpu, branches, mispredicts) in [(Cpu::Future, 0xc4, 0xc5), (Cpu::FutureAmd, 0xc2, 0xc3)] {
        let node = Node::new("a").per_packet(&[(branches, 20.0), (mispredicts, 1.0)]);
        let statistics = measure(&mut host(cpu, node), "branch-mispred");
        let row = statistics.row("w0", "a");
        assert_within_percent(row, "branches_per_packet", 20.0, 0.5);
        assert_within_percent(row, "mispredicted", 5.0, 0.5);
        assert_eq!(row.measured("taken_per_packet"), None, "{cpu:?}");
    }
}

#[test]
fn last_level_misses_are_all_that_is_known_of_the_caches() {
    for cpu in [Cpu::Future, Cpu::BartlettLake] {
        let node = Node::new("a").per_packet(&[(0x412e, 3.0), (0x01d1, 40.0), (0x20d1, 2.0)]);
        let statistics = measure(&mut host(cpu, node), "cache-hierarchy");
        let row = statistics.row("w0", "a");
        assert_within_percent(row, "l3_misses_per_packet", 3.0, 0.5);
        for metric in [
            "l1_hits_per_packet",
            "l2_misses_per_packet",
            "l3_hits_per_packet",
        ] {
            assert_eq!(row.measured(metric), None, "{metric} on {cpu:?}");
        }
    }
    // AMD's event of the same portable name is about L2.
    let mut amd = host(Cpu::FutureAmd, Node::new("a"));
    let error = amd.refused("perfmon start bundle cache-hierarchy");
    assert!(error.contains("no events for this CPU"), "{error}");
}

#[test]
fn an_unknown_big_core_reads_the_top_down_register() {
    let node = Mix::MEMORY_BOUND.node("a", Cpu::SapphireRapids, 90.0);
    let statistics = measure(&mut host(Cpu::FutureBigCore, node), "topdown-level1");
    Mix::MEMORY_BOUND.assert_level1(statistics.row("w0", "a"));
}

#[test]
fn an_unknown_atom_core_counts_the_same_names_as_ordinary_events() {
    let mix = Mix::MISPREDICTING;
    let slots = mix.level1.map(|percent| 9.0 * percent);
    let counts = Vec::from_iter([0x02c2, 0x0073, 0x019c, 0x02a4].into_iter().zip(slots));
    let mut host = host(Cpu::FutureAtom, Node::new("a").per_packet(&counts));
    mix.assert_level1(measure(&mut host, "topdown-level1").row("w0", "a"));
    let statistics = measure(&mut host, "topdown");
    let row = statistics.row("w0", "a");
    assert_within_percent(row, "bad_speculation", mix.level1[1], 0.5);
    assert_eq!(row.measured("branch_mispredicts"), None);
}

#[test]
fn a_kernel_that_does_not_know_the_cpu_is_given_no_event_that_needs_its_rules() {
    let node = Mix::RETIRING.node("a", Cpu::SapphireRapids, 40.0);
    let mut host = host(Cpu::BartlettLake, node);
    let error = host.refused("perfmon start bundle load-blocks");
    assert!(error.contains("does not know Bartlett Lake"), "{error}");
    Mix::RETIRING.assert_level1(measure(&mut host, "topdown-level1").row("w0", "a"));
    let statistics = measure(&mut host, "topdown");
    let row = statistics.row("w0", "a");
    assert_within_percent(row, "memory_bound", Mix::RETIRING.level2[3], 0.5);
    assert_eq!(row.measured("branch_mispredicts"), None);
}
