//! The real hook on the PMU model, where samples are few, dropped or never taken.

use perfmon_tests::model::{Cpu, Host, INSTRUCTIONS, Machine, Node, assert_within_percent};

const CYCLES: u64 = 0x76;
const CLOCKS: &str = "clocks_per_packet";

fn host(weights: &[u64]) -> Host {
    let mut host = Machine::new(Cpu::Zen4).host();
    let node = Node::new("a").per_packet(&[(INSTRUCTIONS, 200.0), (CYCLES, 100.0)]);
    host.node(node.weights(weights));
    host
}

#[test]
fn a_costly_first_call_does_not_stand_for_a_workers_others() {
    let mut host = host(&[vec![20], vec![1; 499]].concat());
    (0..32).for_each(|number| host.worker(&format!("w{number}")));
    host.ok("perfmon start bundle inst-and-clock every 1000");
    host.run(500);
    let statistics = host.statistics("merged");
    let row = statistics.row("all", "a");
    assert!(row.has_flag(CLOCKS, "extrapolated"), "{}", row.0);
    // About 13 workers have a random sample. With 3, which is as good as certain, it reads 136.
    assert_within_percent(row, CLOCKS, 103.8, 32.0);
    let statistics = host.statistics("");
    assert!(
        statistics
            .rows()
            .all(|row| row.has_flag(CLOCKS, "few_samples"))
    );
}

#[test]
fn a_worker_that_lost_all_its_samples_is_not_given_anothers_cost() {
    let mut host = host(&[1]);
    host.worker_on("cheap", &[], 1);
    host.worker_on("costly", &[], 9);
    host.lose_counters("costly", 1);
    host.ok("perfmon start bundle inst-and-clock every 1");
    host.run(1000);
    let statistics = host.statistics("merged");
    let row = statistics.row("all", "a");
    assert_eq!(row.measured(CLOCKS), None, "{}", row.0);
    assert!(
        row.0["reasons"][CLOCKS]
            .to_string()
            .contains("lost all its samples")
    );

    host.lose_counters("costly", 0);
    host.run(1000);
    let statistics = host.statistics("merged");
    assert_within_percent(statistics.row("all", "a"), CLOCKS, 500.0, 0.1);
}

#[test]
fn drops_that_favour_long_calls_are_flagged_in_every_format() {
    let mut host = host(&[vec![100], vec![1; 49]].concat());
    host.worker("w0");
    host.lose_counters("w0", 200);
    host.ok("perfmon start bundle inst-and-clock every 1");
    host.run(20_000);
    let statistics = host.statistics("");
    let row = statistics.row("w0", "a");
    assert!(row.metric(CLOCKS) < 0.8 * host.truth("w0", "a").per_packet(CYCLES));
    assert!(row.has_flag(CLOCKS, "dropped_samples"), "{}", row.0);
    assert_eq!(row.bound(CLOCKS), None);
    let table = host.ok("show perfmon statistics");
    assert!(table.contains("may be too low"), "{table}");
    let csv = host.ok("show perfmon statistics csv");
    assert!(csv.contains("clocks_per_packet:dropped_samples"), "{csv}");
}

#[test]
fn a_few_drops_widen_the_bound_to_cover_the_long_calls_that_they_were() {
    let mut host = host(&[vec![100], vec![1; 49]].concat());
    host.worker("w0");
    host.lose_counters("w0", 10_000);
    host.ok("perfmon start bundle inst-and-clock every 1");
    host.run(40_000);
    let statistics = host.statistics("");
    let (row, truth) = (statistics.row("w0", "a"), host.truth("w0", "a"));
    let error = (row.metric(CLOCKS) - truth.per_packet(CYCLES)).abs();
    assert!(row.dropped() > 0 && error > 0.0, "{}", row.0);
    assert!(error <= row.bound(CLOCKS).unwrap(), "{}", row.0);
}
