//! Metrics and groups as bundles.

use perfmon_plugin::bundle::{Grouping, Mode, Variable};

use super::*;

#[test]
fn metrics_and_groups_become_bundles_with_their_own_scale() {
    let bench = Bench::new(SERVER);
    let catalog = bench.catalog(json!([
        {"MetricName": "share", "MetricExpr": "r10 / R40", "ScaleUnit": "1e2%slots",
         "MetricGroup": "Pipe; all", "MetricThreshold": "share > 0.2 & r50 > 0"},
        {"MetricName": "twice", "MetricExpr": "2 * SHARE", "MetricGroup": "PIPE",
         "MetricConstraint": "NO_GROUP_EVENTS_SMT"},
    ]));
    let names: Vec<_> = catalog.bundles().into_iter().map(|b| b.name).collect();
    assert_eq!(names, ["all", "Pipe", "share", "twice"]);
    let pipe = bench.plan(&catalog, "Pipe", Kind::Node).unwrap();
    let [share, twice] = &pipe.definition.columns[..] else {
        panic!("two columns");
    };
    assert_eq!((shown(&pipe), &*share.unit), (25.0, "%slots"));
    assert_eq!(share.grouping, Grouping::Together);
    assert_eq!(twice.grouping, Grouping::Anywhere);
    assert!(pipe.events.iter().any(|event| event.config == 0x50));
    let unscaled = bench.plan(&catalog, "twice", Kind::Thread).unwrap();
    assert_eq!(shown(&unscaled), 0.5);
}

#[test]
fn events_that_need_the_same_counter_take_turns() {
    let bench = Bench::new(SERVER);
    let groups = |counter_of_b: &str| {
        let catalog = bench.catalog(json!([
            {"EventName": "a", "EventCode": "1", "Counter": "2"},
            {"EventName": "b", "EventCode": "2", "Counter": counter_of_b},
            metric("m", "a / b"),
        ]));
        bench.plan(&catalog, "m", Kind::Node).unwrap().groups.len()
    };
    assert_eq!((groups("2"), groups("2,3")), (2, 1));
}

#[test]
fn what_cannot_be_measured_has_a_reason_and_spoils_nothing_else() {
    let bench = Bench::new(SERVER);
    let catalog = bench.catalog(json!([
        metric("fine", "r10 if #smt_on else NO_SUCH"),
        metric("typo", "1 + NO_SUCH"),
        metric("outer", "typo * 2"),
        metric("latency", "r10 * cpu@r10@R"),
        metric(
            "aborts",
            r"tx\-abort / cycles if has_event(tx\-abort) else 0"
        ),
        metric("socket", r"cha@event\=1@ / cycles"),
        metric("load", "r300 / TSC / #num_cpus_online"),
    ]));
    assert_eq!(
        shown(&bench.plan(&catalog, "fine", Kind::Node).unwrap()),
        16.0
    );
    let unknown = ["own.json, line 6", "metric typo", "character 5", "NO_SUCH"];
    for (name, parts) in [
        ("typo", &unknown[..]),
        ("outer", &unknown),
        ("latency", &["retire latency"]),
        ("aborts", &["lacks what aborts measures"]),
        ("socket", &["use type system"]),
        ("load", &["use type system"]),
    ] {
        let error = bench.plan(&catalog, name, Kind::Node).expect_err(name);
        assert_mentions(&error.to_string(), parts);
    }
    assert_eq!(catalog.summary().notes.len(), 1);
    assert_mentions(&catalog.summary().notes[0], &unknown);
    for name in ["socket", "load"] {
        assert_eq!(bundle(&catalog, name).types, [Kind::System]);
        assert!(bench.plan(&catalog, name, Kind::System).is_ok());
    }
}

#[test]
fn a_threshold_that_can_never_hold_is_reported() {
    let mut record = metric("m", "cycles");
    record["MetricThreshold"] = "m > 1 & mm > 1".into();
    let catalog = Bench::new(SERVER).catalog(record);
    let parts = ["character 9 of its MetricThreshold", "unknown event mm"];
    assert_mentions(&catalog.summary().notes[0], &parts);
}

#[test]
fn a_kernel_share_is_of_a_whole_that_includes_the_kernel() {
    let bench = Bench::new(SERVER);
    let catalog = bench.catalog(json!([
        metric("clocks", r"cpu@event\=0x3c@"),
        metric("in_kernel", "r3c:k / clocks"),
    ]));
    let modes = |name| -> Vec<_> {
        let plan = bench.plan(&catalog, name, Kind::Node).unwrap();
        plan.events.iter().map(|event| event.mode).collect()
    };
    assert_eq!(modes("in_kernel"), [Mode::Kernel, Mode::Both]);
    assert_eq!(modes("clocks"), [Mode::AsStarted]);
}

#[test]
fn a_frequency_does_not_depend_on_how_busy_a_node_is() {
    let bench = Bench::new(SERVER);
    let catalog = bench.catalog(json!([
        metric("seconds", "duration_time"),
        metric("rate", "TSC / seconds"),
        metric("bandwidth", "r10 / seconds"),
    ]));
    let uses = |name, kind, variable| {
        let definition = bench.plan(&catalog, name, kind).unwrap().definition;
        let formula = definition.compile(&definition.columns[0].formula).unwrap();
        formula.inputs.contains(&Input::Variable(variable))
    };
    assert!(uses("rate", Kind::Node, Variable::BusyTime));
    assert!(uses("rate", Kind::Thread, Variable::WorkerTime));
    assert!(!uses("rate", Kind::Node, Variable::DurationTime));
    assert!(uses("bandwidth", Kind::Node, Variable::DurationTime));
}

#[test]
fn each_kind_of_core_has_its_own_events_and_formulas() {
    let bench = Bench::new(HYBRID);
    let catalog = bench.catalog(json!([
        {"EventName": "E", "EventCode": "3", "Unit": "cpu_core"},
        {"EventName": "E", "EventCode": "5", "Unit": "cpu_atom"},
        {"MetricName": "m", "MetricExpr": "cpu_core@E@", "Unit": "cpu_core", "ScaleUnit": "100%"},
        {"MetricName": "m", "MetricExpr": "2 * cpu_atom@E@", "Unit": "cpu_atom"},
        {"MetricName": "big", "MetricExpr": "E", "Unit": "cpu_core"},
    ]));
    let plan = |core, name| bench.plan_on(core, &bundle(&catalog, name), Kind::Node);
    assert_eq!(shown(&plan(0, "m").unwrap()), 300.0);
    assert_eq!(shown(&plan(1, "m").unwrap()), 10.0);
    let reason = plan(1, "big").unwrap_err().to_string();
    assert_mentions(&reason, &["E-cores have no metric big"]);
}

#[test]
fn a_revision_test_holds_for_later_revisions_of_the_part() {
    for (cpu, expected) in [
        ("0x410fd492", 2.0),
        ("0x411fd490", 1.0),
        ("0x410fd4f3", 2.0),
    ] {
        let bench = Bench::new(cpu);
        let formula = "r1 if strcmp_cpuid_str(0x410fd493) else r2";
        let catalog = bench.catalog(json!([metric("m", formula)]));
        let plan = bench.plan(&catalog, "m", Kind::Node).unwrap();
        assert_eq!(shown(&plan), expected, "{cpu}");
    }
}

#[test]
fn a_later_file_builds_on_earlier_ones_and_can_be_loaded_again() {
    let bench = Bench::new(SERVER);
    let vendor = bench.catalog(json!([{"EventName": "E", "EventCode": "7"}, metric("base", "E")]));
    bench.write(
        "mine.json",
        json!([metric("m", "base + E"), metric("old", "E")]),
    );
    let first = bench.load("mine.json", Some(&vendor)).unwrap();
    assert_eq!(shown(&bench.plan(&first, "m", Kind::Node).unwrap()), 14.0);

    bench.write("mine.json", metric("m", "E / packets"));
    let second = bench.load("mine.json", Some(&first)).unwrap();
    assert_eq!(shown(&bench.plan(&second, "m", Kind::Node).unwrap()), 3.5);
    let names: Vec<_> = second.bundles().into_iter().map(|b| b.name).collect();
    assert_eq!(names, ["base", "m"]);
}
