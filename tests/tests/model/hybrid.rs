//! A CPU with two kinds of core: each worker is counted by its own PMU, with that PMU's events.

use perfmon_tests::model::{Cpu, Host, INSTRUCTIONS, Machine, Mix, assert_within_percent};

fn graph() -> Host {
    let mut host = Machine::new(Cpu::AlderLake).host();
    let node = Mix::RETIRING.hybrid_node("lookup", Mix::MEMORY_BOUND, 60.0);
    host.node(node.per_packet(&[(INSTRUCTIONS, 90.0)]));
    host.worker_on("big", &[0], 1);
    host.worker_on("small", &[1], 2);
    host
}

#[test]
fn generic_events_count_on_both_kinds_of_core() {
    let mut host = graph();
    host.ok("perfmon start bundle inst-and-clock");
    host.run(100);
    let statistics = host.statistics("");
    for (worker, clocks) in [("big", 60.0), ("small", 120.0)] {
        let row = statistics.row(worker, "lookup");
        assert_within_percent(row, "clocks_per_packet", clocks, 0.01);
    }
    let table = host.ok("show perfmon statistics verbose");
    assert!(
        table.contains("P-core") && table.contains("E-core"),
        "{table}"
    );
}

#[test]
fn each_kind_of_core_has_its_own_topdown_events() {
    let mut host = graph();
    host.ok("perfmon start bundle topdown-level1 every 1");
    host.run(500);
    let statistics = host.statistics("");
    Mix::RETIRING.assert_level1(statistics.row("big", "lookup"));
    Mix::MEMORY_BOUND.assert_level1(statistics.row("small", "lookup"));
}

#[test]
fn merging_keeps_the_kinds_of_core_apart() {
    let mut host = graph();
    host.worker_on("small-too", &[1], 4);
    host.ok("perfmon start bundle inst-and-clock every 1");
    host.run(100);
    let statistics = host.statistics("merged");
    let rows = statistics.rows();
    let mut figures: Vec<_> = rows
        .map(|row| (row.count("calls"), row.metric("clocks_per_packet").round()))
        .collect();
    figures.sort_by_key(|(calls, _)| *calls);
    assert_eq!(figures, [(100, 60.0), (200, 180.0)]);
}

#[test]
fn a_worker_that_may_move_between_kinds_is_refused() {
    let mut host = graph();
    host.worker_on("roamer", &[0, 1], 1);
    let error = host.refused("perfmon start bundle topdown-level1");
    assert!(error.contains("roamer"), "{error}");
    assert!(error.to_lowercase().contains("pin"), "{error}");
    assert_eq!(host.tally("descriptors"), 0);

    host.pin("roamer", &[1]);
    host.ok("perfmon start bundle topdown-level1 every 1");
    host.run(500);
    Mix::MEMORY_BOUND.assert_level1(host.statistics("").row("roamer", "lookup"));
}

#[test]
fn a_roaming_worker_that_joins_a_run_does_no_harm() {
    let mut host = graph();
    host.ok("perfmon start bundle topdown-level1 every 1");
    host.worker_on("roamer", &[0, 1], 1);
    host.run(100);
    let statistics = host.statistics("");
    let row = statistics.row("roamer", "lookup");
    assert_eq!(row.count("calls"), 100);
    assert_eq!(row.measured("retiring"), None, "{}", row.0);
    Mix::RETIRING.assert_level1(statistics.row("big", "lookup"));
}

#[test]
fn a_worker_moved_to_an_atom_core_does_not_read_the_big_cores_registers() {
    let mut host = graph();
    host.ok("perfmon start bundle topdown-level1 every 1");
    host.run(300);
    host.pause();
    host.pin("big", &[1]);
    host.finish();
    host.run(300);
    let statistics = host.statistics("");
    let row = statistics.row("big", "lookup");
    Mix::RETIRING.assert_level1(row);
    assert_eq!((row.count("calls"), row.dropped()), (601, 301));
}
