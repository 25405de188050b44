//! Loaded metrics and listed events, measured for each node on the x86 model.

use perfmon_tests::model::{Cpu, Host, Machine, Mix, Node, assert_within_points};
use serde_json::{Value, json};

const MIXES: [(&str, Mix); 3] = [
    ("busy", Mix::RETIRING),
    ("waiting", Mix::MEMORY_BOUND),
    ("guessing", Mix::MISPREDICTING),
];

fn load(host: &mut Host, name: &str, records: Value) -> String {
    let path = host.rig().folder().join(name);
    std::fs::write(&path, records.to_string()).unwrap();
    host.ok(&format!("perfmon load metrics {}", path.display()))
}

fn share(group: &str, name: &str, formula: &str) -> Value {
    json!({"MetricName": name, "MetricExpr": formula, "MetricGroup": group, "ScaleUnit": "100%"})
}

fn host_with_mixes(cpu: Cpu) -> Host {
    let mut host = Machine::new(cpu).watchdog().host();
    for (name, mix) in MIXES {
        host.node(mix.node(name, cpu, 200.0));
    }
    host.worker("w0");
    host
}

/// `metrics` are the shares of retiring, bad speculation, the front end and the back end.
fn assert_level1(host: &mut Host, group: &str, metrics: [&str; 4]) {
    host.ok(&format!("perfmon start bundle {group} every 1"));
    host.run(1500);
    let statistics = host.statistics("");
    for (node, mix) in MIXES {
        for (metric, truth) in metrics.into_iter().zip(mix.level1) {
            assert_within_points(statistics.row("w0", node), metric, truth, 1.0);
        }
    }
}

#[test]
fn a_group_of_amd_events_gives_each_node_its_own_shares() {
    let mut host = host_with_mixes(Cpu::Zen5);
    let events = json!([
        {"EventName": "clocks", "EventCode": "0x76"},
        {"EventName": "retired", "EventCode": "0xc1"},
        {"EventName": "dispatched", "EventCode": "0xaa", "UMask": "0x07"},
        {"EventName": "empty.front", "EventCode": "0x1a0", "UMask": "0x01"},
        {"EventName": "empty.back", "EventCode": "0x1a0", "UMask": "0x1e"},
    ]);
    let metrics = json!([
        {"MetricName": "all_slots", "MetricExpr": "clocks * 8"},
        share("PipelineL1", "useful", "retired / all_slots"),
        share("PipelineL1", "wasted", "dispatched / all_slots - useful"),
        share("PipelineL1", "starved", "empty.front / all_slots"),
        share("PipelineL1", "blocked", "empty.back / all_slots"),
    ]);
    load(&mut host, "events.json", events);
    load(&mut host, "metrics.json", metrics);
    assert_level1(
        &mut host,
        "pipelinel1",
        ["useful", "wasted", "starved", "blocked"],
    );
}

#[test]
fn a_group_of_sysfs_top_down_events_gives_each_node_its_own_shares() {
    let mut host = host_with_mixes(Cpu::SapphireRapids);
    let metrics = json!([
        {"EventName": "DROPPED", "EventCode": "0xad", "UMask": "0x10", "Counter": "0,1,2,3"},
        share("TopdownL1", "useful", r"topdown\-retiring / slots"),
        share("TopdownL1", "wasted", r"topdown\-bad\-spec / slots"),
        share("TopdownL1", "starved", r"cpu@topdown\-fe\-bound@ / slots + 0 * DROPPED"),
        share("TopdownL1", "blocked", r"topdown\-be\-bound / slots"),
    ]);
    load(&mut host, "metrics.json", metrics);
    assert_level1(
        &mut host,
        "TopdownL1",
        ["useful", "wasted", "starved", "blocked"],
    );
}

#[test]
fn listed_events_are_counted_for_each_packet() {
    let mut host = Machine::new(Cpu::SapphireRapids).host();
    host.node(Node::new("lookup").per_packet(&[(0x01c2, 7.0), (0x02c2, 9.0), (0x08d1, 0.5)]));
    host.worker("w0");
    let misses = json!([{"EventName": "L1.MISS", "EventCode": "0xd1", "UMask": "8"}]);
    load(&mut host, "events.json", misses);
    host.ok("perfmon start events r01c2,cpu/event=0xc2,umask=2,name=used/,l1.miss every 1");
    host.run(100);
    let statistics = host.statistics("");
    for (event, truth) in [("r01c2", 7.0), ("used", 9.0), ("l1_miss", 0.5)] {
        let metric = format!("{event}_per_packet");
        assert_within_points(statistics.row("w0", "lookup"), &metric, truth, 0.01);
    }
}

/// The boxes start and stop one after another, and each one's count is scaled to the run's length.
/// So the share is exact however short the run is, if the rates leave no count small.
#[test]
fn an_uncore_metric_sums_its_boxes_and_sockets() {
    let machine = Machine::new(Cpu::SapphireRapids).sockets(2);
    let machine = machine.rate("uncore_cha_0", Some(0), (0x0150, 0), 3e12);
    let machine = machine.rate("uncore_cha_0", Some(1), (0x0150, 0), 5e12);
    let machine = machine.rate("uncore_cha_1", None, (0x0150, 0), 1e12);
    let mut host = machine.host();
    let metrics = json!([
        {"EventName": "READS", "EventCode": "0x50", "UMask": "1", "Unit": "CHA"},
        share("", "first_box", "cha_0@READS@ / READS"),
    ]);
    load(&mut host, "uncore.json", metrics);
    host.ok("perfmon start bundle first_box");
    host.ok("perfmon stop");
    let statistics = host.statistics("");
    // 3 + 5 of 3 + 5 + 1 + 1. Either socket alone gives another share.
    assert_within_points(statistics.instance("all"), "first_box", 80.0, 0.001);
}

#[test]
fn a_value_past_its_threshold_is_marked() {
    let mut host = Machine::new(Cpu::Zen4).host();
    host.node(Node::new("light").per_packet(&[(0xc1, 10.0)]));
    host.node(Node::new("heavy").per_packet(&[(0xc1, 90.0)]));
    host.worker("w0");
    let metric = json!({"MetricName": "ops", "MetricExpr": "rc1 / packets",
                        "ScaleUnit": "10tenths", "MetricThreshold": "ops > 50"});
    load(&mut host, "ops.json", metric);
    host.ok("perfmon start bundle ops every 1");
    host.run(10);
    let statistics = host.statistics("");
    let flags = |node| statistics.row("w0", node).0["flags"]["ops"].clone();
    assert_eq!(flags("light"), Value::Null);
    assert_eq!(flags("heavy"), json!(["past_threshold"]));
}

#[test]
fn a_load_spares_built_in_names_and_a_failed_one_changes_nothing() {
    let mut host = Machine::new(Cpu::Zen4).host();
    let built_in = host.ok("show perfmon bundle page-faults verbose");
    let first = json!([share("Page-Faults", "first", "rc1 / r76")]);
    let report = load(&mut host, "own.json", first);
    assert!(
        report.contains("built-in") && report.contains("Page-Faults"),
        "{report}"
    );
    assert_eq!(host.ok("show perfmon bundle page-faults verbose"), built_in);

    let listed = host.ok("show perfmon bundle");
    let path = host.rig().folder().join("own.json");
    let broken = json!([share("", "second", "rc1"), share("", "third", "rc1 /")]);
    std::fs::write(&path, broken.to_string()).unwrap();
    let error = host.refused(&format!("perfmon load metrics {}", path.display()));
    assert!(error.contains("own.json, line 1, metric third"), "{error}");
    assert_eq!(host.ok("show perfmon bundle"), listed);

    load(&mut host, "own.json", json!([share("", "second", "rc1")]));
    host.ok("show perfmon bundle second");
    host.refused("perfmon start bundle first");
}
