//! Hardware events, on the model.

use perfmon_tests::model::{Cpu, Host, INSTRUCTIONS, Machine, Node, assert_within_percent};
use perfmon_tests::product::{assert_has, run};
use serde_json::Value;

use super::support::{percent, sum};

const CYCLES: u64 = 0x3c;
const BRANCH_MISSES: u64 = 0xc5;

fn host(machine: Machine) -> Host {
    let mut host = machine.host();
    for (name, cycles, misses) in [("input", 100.0, 0.0), ("acl", 300.0, 50.0)] {
        let counts = [
            (CYCLES, cycles),
            (INSTRUCTIONS, 80.0),
            (BRANCH_MISSES, misses),
        ];
        host.node(Node::new(name).per_packet(&counts).spin_ns(4000));
    }
    host.worker("w0");
    host.listen();
    host
}

fn profile(host: &mut Host, options: &[&str]) -> Value {
    host.go();
    let words = ["profile", "--seconds", "2", "--json"];
    let text = run(host.perfmon().args(words).args(options));
    host.finish();
    text.parse().unwrap()
}

#[test]
fn cycles_are_the_default_and_without_callers_as_precise_as_the_pmu_grants() {
    let mut host = host(Machine::new(Cpu::IceLakeX).set("precision 2"));
    assert_eq!(profile(&mut host, &[])["precision"], 0);
    let profile = profile(&mut host, &["--stack", "0"]);
    assert_eq!(profile["event"], "cycles");
    assert_eq!(profile["precision"], 2);
    for (node, cycles) in [("input", 100.0), ("acl", 300.0)] {
        let cost = sum(&profile, "per_packet", |row| row["node"] == node);
        assert!((cost / cycles - 1.0).abs() < 0.05, "{profile}");
    }
}

#[test]
fn an_event_is_sampled_beside_a_bundle_that_stays_exact() {
    let mut host = host(Machine::new(Cpu::IceLakeX).set("sample-period 100003"));
    host.ok("perfmon start bundle inst-and-clock every 1");
    let profile = profile(&mut host, &["--event", "branch-misses"]);
    assert_eq!(percent(&profile, |row| row["node"] == "acl"), 100.0);
    let cost = sum(&profile, "per_packet", |_| true);
    assert!((cost - 50.0).abs() < 0.5, "{profile}");
    let (statistics, truth) = (host.statistics(""), host.truth("w0", "acl"));
    let row = statistics.row("w0", "acl");
    assert_eq!(row.count("packets"), truth.packets);
    assert_within_percent(row, "clocks_per_packet", 300.0, 0.01);
}

#[test]
fn the_clock_stands_in_where_cycles_would_mislead() {
    let skylake = || Machine::new(Cpu::SkylakeX);
    for (machine, bundle, note) in [
        (skylake().without_pmu(), "runtime", ""),
        (skylake().lying(), "runtime", ""),
        (
            skylake().set("sample-period 0"),
            "runtime",
            "gave no samples",
        ),
        (skylake(), "topdown-level1", "could take a counter"),
    ] {
        let mut host = host(machine);
        host.ok(&format!("perfmon start bundle {bundle}"));
        let profile = profile(&mut host, &[]);
        assert_eq!(profile["event"], "cpu-clock", "{note}");
        assert!(profile["samples"].as_u64().unwrap() > 0);
        assert_has(&profile["notes"].to_string(), &[note]);
    }
}
