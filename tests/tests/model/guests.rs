//! Virtual machines and containers: a bundle gives the right figure, or says why it cannot.

use perfmon_tests::model::{
    Cpu, Host, INSTRUCTIONS, Machine, Mix, Node, Statistics, assert_within_points,
};
use perfmon_tests::product::{release, run};
use serde_json::{Value, json};

const SPR: Cpu = Cpu::SapphireRapids;
const MIXES: [(&str, Mix); 2] = [("busy", Mix::RETIRING), ("waiting", Mix::MEMORY_BOUND)];
/// Cycles, instructions, and slots on either kind of counter.
const ARCHITECTURAL: [u64; 4] = [0x003c, 0x00c0, 0x0400, 0x01a4];
const L1_HITS: u64 = 0x01d1;
const L1_MISSES: u64 = 0x08d1;

fn with_mixes(cpu: Cpu, machine: impl FnOnce(Machine) -> Machine) -> Host {
    let mut host = machine(Machine::new(cpu)).host();
    for (name, mix) in MIXES {
        host.node(mix.node(name, cpu, 100.0));
    }
    host.worker("w0");
    host
}

fn measure(host: &mut Host, bundle: &str) -> Statistics {
    host.ok("perfmon reset");
    host.ok(&format!("perfmon start {bundle} every 1"));
    // Under rotation, until each group has had its turn.
    host.run_until(1500, |statistics| {
        let text = statistics.0.to_string();
        !text.contains("no dispatch with packets") && !text.contains("never got on the PMU")
    })
}

fn notes(statistics: &Statistics) -> String {
    statistics.0["notes"].to_string()
}

fn load(host: &mut Host, records: Value) {
    let path = host.rig().folder().join("metrics.json");
    std::fs::write(&path, records.to_string()).unwrap();
    host.ok(&format!("perfmon load metrics {}", path.display()));
}

fn assert_topdown_from_ordinary_events(mut host: Host, cause: &str) {
    let statistics = measure(&mut host, "bundle topdown-level1");
    for (name, mix) in MIXES {
        mix.assert_level1(statistics.row("w0", name));
    }
    let said = notes(&statistics);
    assert!(
        said.contains("ordinary events") && said.contains(cause),
        "{said}"
    );

    let statistics = measure(&mut host, "bundle topdown");
    for (name, mix) in MIXES {
        let row = statistics.row("w0", name);
        assert_within_points(row, "backend_bound", mix.level1[3], 1.0);
        assert_within_points(row, "memory_bound", mix.level2[3], 1.0);
    }
}

#[test]
fn a_register_that_is_listed_but_absent_is_never_read() {
    let host = with_mixes(Cpu::IceLakeX, Machine::guest_without_topdown_register);
    let cause = "the hypervisor does not give this guest the top-down register";
    assert_topdown_from_ordinary_events(host, cause);
}

#[test]
fn nor_do_its_shares_reach_a_thread_row() {
    let mut host = Machine::new(SPR).guest_without_topdown_register().host();
    host.node(Mix::RETIRING.node("busy", SPR, 100.0));
    host.worker("w0");
    let statistics = measure(&mut host, "bundle topdown-level1 type thread");
    Mix::RETIRING.assert_level1(statistics.instance("w0"));
}

#[test]
fn a_guest_without_a_slots_counter_counts_slots_on_a_general_one() {
    for cpu in [Cpu::IceLakeX, SPR, Cpu::GraniteRapids] {
        assert_topdown_from_ordinary_events(with_mixes(cpu, Machine::guest), "the hypervisor");
    }
}

#[test]
fn so_does_a_machine_whose_slots_counter_is_held() {
    let host = with_mixes(SPR, |machine| machine.set(&format!("held {}", 1u64 << 35)));
    assert_topdown_from_ordinary_events(host, "something else holds it");
}

#[test]
fn bare_metal_keeps_to_the_register() {
    let mut host = with_mixes(SPR, |machine| machine);
    let statistics = measure(&mut host, "bundle topdown-level1");
    assert!(statistics.row("w0", "busy").0["counts"]["topdown-retiring"].is_number());
    assert!(!notes(&statistics).contains("ordinary"));
}

#[test]
fn loaded_metrics_of_slots_and_shares_fall_back_too() {
    let metric = |name: &str, formula: &str| json!({"MetricName": name, "MetricExpr": formula, "MetricGroup": "L1", "ScaleUnit": "100%"});
    let all = r"(topdown\-fe\-bound + topdown\-bad\-spec + topdown\-retiring + topdown\-be\-bound)";
    let records = json!([
        {"EventName": "TOPDOWN.SLOTS", "EventCode": "0", "UMask": "4", "Counter": "Fixed counter 3"},
        {"EventName": "DROPPED", "EventCode": "0xad", "UMask": "0x10"},
        metric("useful", &format!(r"topdown\-retiring / {all}")),
        metric("starved", &format!(r"cpu@topdown\-fe\-bound@ / {all} - DROPPED / TOPDOWN.SLOTS")),
        metric("blocked", r"topdown\-be\-bound / slots"),
        metric("wasted", "1 - useful - starved - blocked"),
        metric("memory", &format!(r"topdown\-mem\-bound / {all}")),
        metric("fetching", &format!(r"topdown\-fetch\-lat / {all} - DROPPED / slots")),
    ]);
    for guest in [Machine::guest, Machine::guest_without_topdown_register] {
        let mut host = with_mixes(SPR, guest);
        load(&mut host, records.clone());
        let statistics = measure(&mut host, "bundle L1");
        for (name, mix) in MIXES {
            let row = statistics.row("w0", name);
            let level1 = ["useful", "wasted", "starved", "blocked"]
                .into_iter()
                .zip(mix.level1);
            let level2 = [("fetching", mix.level2[2]), ("memory", mix.level2[3])];
            for (metric, truth) in level1.chain(level2) {
                assert_within_points(row, metric, truth, 1.0);
            }
        }
    }
}

/// Each figure but these counts is missing, for a reason that names the hypervisor or the CPU's list.
#[track_caller]
fn assert_withheld(statistics: &Statistics, bundle: &str) {
    let sound = ["calls", "packets", "packets_per_call", "clocks_per_packet"];
    assert!(statistics.rows().count() > 0);
    for row in statistics.rows() {
        let metrics = row.0["metrics"].as_object().unwrap();
        for (name, value) in metrics
            .iter()
            .filter(|(name, _)| !sound.contains(&name.as_str()))
        {
            let reason = row.0["reasons"][name].as_str().unwrap_or_default();
            let is_explained = reason.contains("hypervisor") || reason.contains("no event for");
            assert!(
                value.is_null() && is_explained,
                "{bundle} {name}: {value}, {reason}"
            );
        }
    }
}

#[test]
fn no_bundle_shows_a_figure_that_rests_on_a_filtered_event() {
    for (cpu, allowed, fewest) in [
        (Cpu::SkylakeX, &ARCHITECTURAL[..], 6),
        (Cpu::IceLakeX, &ARCHITECTURAL, 11),
        (SPR, &ARCHITECTURAL, 10),
        (Cpu::SierraForest, &ARCHITECTURAL, 5),
        (Cpu::Zen4, &[0x76, 0xc0], 5),
    ] {
        let mut host = Machine::new(cpu).guest().counting_only(allowed).host();
        let node = Mix::MEMORY_BOUND.node("lookup", cpu, 100.0);
        host.node(node.per_packet(&[(INSTRUCTIONS, 80.0), (L1_HITS, 20.0)]));
        host.worker("w0");
        let listed: Value = serde_json::from_str(&host.ok("show perfmon bundle json")).unwrap();
        let hardware = listed["bundles"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|bundle| {
                let is_of_the_core = bundle["source"].as_str().unwrap().ends_with("-core");
                is_of_the_core
                    && bundle["unavailable"].is_null()
                    && bundle["name"] != "inst-and-clock"
            });
        let mut tried = 0;
        for bundle in hardware {
            for kind in bundle["types"].as_array().unwrap() {
                let (name, kind) = (bundle["name"].as_str().unwrap(), kind.as_str().unwrap());
                let statistics = measure(&mut host, &format!("bundle {name} type {kind}"));
                assert_withheld(&statistics, name);
            }
            tried += 1;
        }
        assert!(tried >= fewest, "{cpu:?}: {tried}");
        let statistics = measure(&mut host, "bundle inst-and-clock");
        assert!(statistics.row("w0", "lookup").metric("ipc") >= 0.8);
    }
}

#[test]
fn nor_does_a_loaded_metric_or_a_listed_event() {
    let mut host = with_mixes(SPR, |machine| machine.guest().counting_only(&ARCHITECTURAL));
    let records = json!([
        {"EventName": "SPLITS", "EventCode": "0xd0", "UMask": "0x41"},
        {"MetricName": "whole", "MetricExpr": "1 - SPLITS / cycles"},
    ]);
    load(&mut host, records);
    for subject in ["bundle whole", "events r20d1"] {
        assert_withheld(&measure(&mut host, subject), subject);
    }
    host.ok("perfmon reset");
    let answer = host.ok("perfmon start bundle cache-hierarchy");
    assert!(answer.contains("The hypervisor filters"), "{answer}");
}

#[test]
fn a_filter_that_the_trial_misses_shows_in_an_event_that_cannot_be_zero() {
    // The trial's own event passes this filter.
    let allowed = [&ARCHITECTURAL[..], &[0x01ae]].concat();
    let mut host = with_mixes(SPR, |machine| machine.guest().counting_only(&allowed));
    for bundle in [
        "cache-hierarchy",
        "branch-mispred",
        "topdown-level1",
        "td-frontend-bw-src",
    ] {
        assert_withheld(&measure(&mut host, &format!("bundle {bundle}")), bundle);
    }
}

#[test]
fn an_event_that_is_truly_zero_stays_zero() {
    for is_guest in [false, true] {
        let machine = Machine::new(SPR);
        let mut host = if is_guest { machine.guest() } else { machine }.host();
        host.node(Node::new("lookup").per_packet(&[(L1_HITS, 20.0), (L1_MISSES, 2.0)]));
        host.worker("w0");
        let statistics = measure(&mut host, "bundle cache-hierarchy");
        let row = statistics.row("w0", "lookup");
        assert_eq!(row.metric("l2_hits_per_packet"), 2.0);
        assert_eq!(row.metric("l3_misses_per_packet"), 0.0);
        assert!(!row.is_flagged(), "{}", row.0);
        assert_eq!(notes(&statistics).contains("L3_MISS"), is_guest);
    }
}

#[test]
fn a_cpus_idle_time_is_withheld_where_mperf_stands_still() {
    let mut host = Machine::new(SPR).rate("msr", None, (0, 0), 2e9).host();
    host.ok("perfmon start bundle idle");
    assert_eq!(
        host.statistics("").instance("cpu0").measured("lpm_idle"),
        None
    );
}

#[test]
fn reads_that_trap_are_told_of_and_every_1_is_obeyed() {
    let mut host = with_mixes(SPR, Machine::guest);
    host.ok("perfmon start bundle inst-and-clock");
    let statistics = host.statistics("");
    assert_eq!(statistics.0["sampling"], json!({"budget": 1.0}));
    assert!(notes(&statistics).contains("traps to the hypervisor"));
    let statistics = measure(&mut host, "bundle inst-and-clock");
    assert_eq!(statistics.0["sampling"], json!({"every": 1}));
    assert_eq!(statistics.row("w0", "busy").samples(), 1500);
}

#[test]
fn a_container_sees_the_kernels_own_cpus() {
    let machine = Machine::new(SPR).sockets(2).in_container_on(1);
    let machine = machine.rate("msr", None, (0, 0), 2e9);
    let machine = machine.rate("msr", Some(0), (2, 0), 2e9);
    let mut host = machine.rate("msr", Some(1), (2, 0), 5e8).host();
    host.node(Node::new("lookup"));
    host.worker_on("w0", &[1], 1);
    host.ok("perfmon start bundle idle");
    host.run(100);
    std::thread::sleep(std::time::Duration::from_millis(200));
    let statistics = host.statistics("");
    assert_within_points(statistics.instance("cpu1"), "lpm_idle", 75.0, 1.0);
    assert_within_points(statistics.instance("cpu0"), "lpm_idle", 0.0, 1.0);
    let instances = statistics.0["instances"].as_array().unwrap();
    let place = &instances.last().unwrap()["place"];
    assert_eq!((&place["cpu"], &place["numa_node"]), (&json!(1), &json!(1)));

    host.ok("perfmon reset");
    host.ok("perfmon start bundle miss-latency");
    host.statistics("").instance("socket1");
}

#[test]
fn a_start_takes_the_pmu_once_and_a_software_bundle_never() {
    let mut host = with_mixes(SPR, |machine| machine.set("held 3"));
    for bundle in ["runtime", "page-faults", "context-switches"] {
        measure(&mut host, &format!("bundle {bundle}"));
    }
    assert_eq!(host.tally("pmu-takes"), 0);
    let statistics = measure(&mut host, "bundle topdown");
    assert!(statistics.0["groups"].as_u64() > Some(1));
    assert_eq!(host.tally("pmu-takes"), 1);
    // Only counter 0, which is held, counts mispredicted slots. The rest is still worth having.
    let row = statistics.row("w0", "waiting");
    assert_eq!(row.measured("branch_mispredicts"), None);
    assert_within_points(row, "backend_bound", 70.0, 1.0);
}

#[test]
fn diagnose_takes_the_pmu_once_and_survives_an_absent_register() {
    let mut host = with_mixes(Cpu::IceLakeX, Machine::guest_without_topdown_register);
    host.listen();
    host.go();
    let text = run(host.perfmon().args(["diagnose", "--seconds", "2"]));
    host.finish();
    assert!(text.contains("topdown-level1"), "{text}");
    assert!(!text.contains("Not seen: topdown-level1:"), "{text}");
    assert_eq!(host.tally("pmu-takes"), 1);
}

fn doctor(machine: Machine) -> String {
    let rig = machine.set("log-takes").boot();
    let mut program = rig.command(release().join("perfmon"));
    let program = program.env("PERFMON_SOCKET", rig.folder().join("absent"));
    let output = program.arg("doctor").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(log.matches("the PMU is taken").count(), 1, "{log}");
    let text = String::from_utf8(output.stdout).unwrap();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn doctor_names_the_machine_for_what_it_is() {
    let filtered = Machine::new(SPR).guest().counting_only(&ARCHITECTURAL);
    let cases: [(Machine, &[&str]); 3] = [
        (
            Machine::new(SPR),
            &[
                "Virtual machine no",
                "Slots counter yes",
                "Top-down register yes",
            ],
        ),
        (
            Machine::new(Cpu::IceLakeX).guest_without_topdown_register(),
            &[
                "Virtual machine yes",
                "Slots counter yes",
                "Top-down register no: it is listed, but the hypervisor",
                "Reads trap yes",
            ],
        ),
        (
            filtered.rate("cpu", None, (0x3c, 0), 2e9),
            &[
                "Slots counter no: the hypervisor",
                "Events that count cycles, instructions Events stuck at 0 branches,",
                "Events are filtered yes",
                "Ask the hypervisor for the other events:",
                "are filtered branch-mispred, cache-hierarchy, load-blocks,",
            ],
        ),
    ];
    for (machine, expected) in cases {
        let text = doctor(machine);
        for part in expected {
            assert!(text.contains(part), "no '{part}' in: {text}");
        }
    }
}

#[test]
fn a_refusal_blames_the_hypervisor_and_not_the_cpu() {
    let mut host = Machine::new(SPR).guest().host();
    let error = host.refused("perfmon start bundle memory-bandwidth");
    assert!(error.contains("hypervisor"), "{error}");

    let mut host = Machine::new(SPR).without_pmu().host();
    for bundle in ["topdown-level1", "topdown", "cache-hierarchy"] {
        let error = host.refused(&format!("perfmon start bundle {bundle}"));
        assert!(
            error.contains("hypervisor") && !error.contains("Sapphire"),
            "{error}"
        );
    }
}
