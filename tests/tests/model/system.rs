//! System bundles: idle time from msr, and latency and bandwidth from the uncore.

use perfmon_tests::model::{
    Cpu, Host, Machine, Node, Row, Statistics, assert_within_percent, assert_within_points,
};
use perfmon_tests::product::{release, run};
use std::time::Duration;

/// Each socket's uncore clock in GHz, and for its local and remote misses their number a second
/// in each box and their latency in ns.
const SOCKETS: [(f64, [(f64, f64); 2]); 2] = [
    (2.0, [(30e6, 85.0), (10e6, 140.0)]),
    (2.0, [(10e6, 105.0), (20e6, 200.0)]),
];
const LATENCIES: [&str; 2] = ["lpm_miss_lat_loc", "lpm_miss_lat_rem"];

/// System counters run by the wall clock. This is 100 of the kernel's rotations, and a longer
/// wait changes no figure.
const RUN: Duration = Duration::from_millis(100);

fn measure(host: &mut Host, bundle: &str) -> Statistics {
    host.ok(&format!("perfmon start bundle {bundle}"));
    std::thread::sleep(RUN);
    host.ok("perfmon stop");
    host.statistics("")
}

/// The PMU, its clock event, and the config and config1 of local and of remote inserts.
/// Occupancy is always the next event select.
fn miss_events(cpu: Cpu, socket: u32, sockets: u32) -> (&'static str, u64, [(u64, u64); 2]) {
    let demand_reads = [(0x00c8_16fe_0000_0135, 0), (0x00c8_177e_0000_0135, 0)];
    match cpu {
        Cpu::SandyBridgeEp => {
            let to_nodes = |nodes: u64| (0x4335, 0x182 << 23 | nodes << 10);
            let (own, all) = (1 << socket, (1 << sockets) - 1);
            ("uncore_cbox", 0, [to_nodes(own), to_nodes(all & !own)])
        }
        Cpu::HaswellX => {
            let opcode = 0x1820_0000_0000_0000;
            ("uncore_cbox", 0, [(0x2335, opcode), (0x8335, opcode)])
        }
        Cpu::SkylakeX => {
            let filters = [0x12d4_0432_0000_0000, 0x12d4_0431_0000_0000];
            ("uncore_cha", 0, filters.map(|filter| (0x2135, filter)))
        }
        Cpu::IceLakeX => ("uncore_cha", 0, demand_reads),
        _ => ("uncore_cha", 1, demand_reads),
    }
}

fn missing_machine(cpu: Cpu, sockets: u32) -> Machine {
    let mut machine = Machine::new(cpu).sockets(sockets);
    for (socket, (ghz, misses)) in (0..sockets).zip(SOCKETS) {
        let (pmu, clock, inserts) = miss_events(cpu, socket, sockets);
        let at = Some(socket);
        machine = machine.rate(pmu, at, (clock, 0), ghz * 1e9);
        // With one socket nothing is remote.
        for ((config, filter), (rate, ns)) in inserts.into_iter().zip(misses).take(sockets as usize)
        {
            machine = machine.rate(pmu, at, (config, filter), rate);
            machine = machine.rate(pmu, at, (config + 1, filter), rate * ns * ghz);
        }
    }
    machine
}

const WITH_MISS_LATENCY: [Cpu; 6] = [
    Cpu::SandyBridgeEp,
    Cpu::HaswellX,
    Cpu::SkylakeX,
    Cpu::IceLakeX,
    Cpu::SapphireRapids,
    Cpu::GraniteRapids,
];

#[test]
fn miss_latency_on_one_socket_has_no_remote_figure() {
    for cpu in WITH_MISS_LATENCY {
        let statistics = measure(&mut missing_machine(cpu, 1).host(), "miss-latency");
        let row = statistics.instance("socket0");
        assert_within_percent(row, LATENCIES[0], 85.0, 1.0);
        assert_eq!(row.measured(LATENCIES[1]), None, "{cpu:?}");
    }
}

#[test]
fn miss_latency_on_two_sockets_is_right_for_each_and_for_both() {
    for cpu in WITH_MISS_LATENCY {
        println!("{cpu:?}");
        let statistics = measure(&mut missing_machine(cpu, 2).host(), "miss-latency");
        for (side, metric) in LATENCIES.into_iter().enumerate() {
            let [(rate0, ns0), (rate1, ns1)] = SOCKETS.map(|(_, misses)| misses[side]);
            let mean = (rate0 * ns0 + rate1 * ns1) / (rate0 + rate1);
            for (instance, truth) in [("socket0", ns0), ("socket1", ns1), ("all", mean)] {
                assert_within_percent(statistics.instance(instance), metric, truth, 1.0);
            }
        }
    }
}

#[test]
fn events_that_differ_only_in_their_filter_each_have_a_count() {
    for cpu in [Cpu::SandyBridgeEp, Cpu::SkylakeX] {
        let statistics = measure(&mut missing_machine(cpu, 2).host(), "miss-latency");
        let counts = &statistics.instance("socket0").0["counts"];
        // The clock, and occupancy and inserts for each side.
        assert_eq!(counts.as_object().map(|it| it.len()), Some(5), "{counts}");
    }
}

#[test]
fn idle_is_right_for_each_cpu_and_for_all() {
    let idle = [0.0, 25.0, 60.0, 99.0];
    for (cpu, sockets) in [(Cpu::Zen4, 1), (Cpu::SapphireRapids, 2)] {
        let mut machine = Machine::new(cpu).sockets(sockets);
        machine = machine.rate("msr", None, (0, 0), 2.5e9);
        for (n, percent) in (0..).zip(idle) {
            machine = machine.rate("msr", Some(n), (2, 0), 2.5e7 * (100.0 - percent));
        }
        let statistics = measure(&mut machine.host(), "idle");
        for (n, percent) in idle.into_iter().enumerate() {
            let row = statistics.instance(&format!("cpu{n}"));
            assert_within_points(row, "lpm_idle", percent, 0.01 + percent / 100.0);
        }
        assert_within_percent(statistics.instance("all"), "lpm_idle", 46.0, 1.0);
    }
}

#[test]
fn mperf_ahead_of_tsc_is_no_idle_time() {
    let machine = Machine::new(Cpu::Zen5)
        .rate("msr", None, (0, 0), 2.5e9)
        .rate("msr", None, (2, 0), 2.501e9);
    let statistics = measure(&mut machine.host(), "idle");
    assert_eq!(statistics.instance("cpu0").metric("lpm_idle"), 0.0);
}

#[test]
fn idle_starts_without_mperf_and_invents_nothing() {
    let machine = Machine::new(Cpu::Zen4).without_pmu();
    let mut host = machine.rate("msr", None, (0, 0), 2.5e9).host();
    host.node(Node::new("a").spin_ns(1000));
    host.worker("w0");
    host.ok("perfmon start bundle idle");
    host.run(1000);
    let statistics = host.statistics("");
    assert!(statistics.instance("w0").metric("polling_idle") < 100.0);
    for row in statistics.rows() {
        assert!(row.0["metrics"]["lpm_idle"].is_null(), "{}", row.0);
    }
}

#[test]
fn workers_read_no_system_counters() {
    let mut host = missing_machine(Cpu::IceLakeX, 2).host();
    host.node(Node::new("a"));
    host.worker("w0");
    host.ok("perfmon start bundle miss-latency");
    let reads = host.tally("read");
    host.run(1000);
    assert_eq!((host.tally("read"), host.tally("rdpmc")), (reads, 0));
}

#[test]
fn a_system_bundle_without_privilege_names_the_setting() {
    let mut host = missing_machine(Cpu::IceLakeX, 1).unprivileged(2).host();
    let error = host.refused("perfmon start bundle miss-latency");
    assert!(error.contains("perf_event_paranoid"), "{error}");
    assert!(error.contains("CAP_PERFMON"), "{error}");
}

/// A rate is a count over the time that its own counter ran, and the model advances both together,
/// so no delay can move it. What is left is the rounding to a whole count, of at least 40,000.
const RATE_PERCENT: f64 = 0.01;

/// Asserts these rates in every box.
fn assert_rates_in_each_box(machine: Machine, bundle: &str, rates: &[(&str, f64)]) {
    let mut host = machine.sockets(2).host();
    let statistics = measure(&mut host, bundle);
    let is_box = |row: &Row| row.0["instance"] != "all";
    let boxes: Vec<_> = statistics.rows().filter(is_box).collect();
    assert_eq!(boxes.len(), 4, "{}", statistics.0);
    for row in boxes {
        for &(metric, truth) in rates {
            assert_within_percent(row, metric, truth, RATE_PERCENT);
        }
    }
}

#[test]
fn memory_bandwidth_uses_each_generations_own_events() {
    for (cpu, reads, writes) in [
        (Cpu::SkylakeX, 0x0304, 0x0c04),
        (Cpu::IceLakeX, 0x0f04, 0x3004),
        (Cpu::SapphireRapids, 0xcf05, 0xf005),
        (Cpu::FutureBigCore, 0x1131, 0x2231),
    ] {
        let machine = Machine::new(cpu)
            .rate("uncore_imc", None, (reads, 0), 100e6)
            .rate("uncore_imc", None, (writes, 0), 25e6);
        let rates = [
            ("read_mb_per_second", 6400.0),
            ("write_mb_per_second", 1600.0),
            ("total_mb_per_second", 8000.0),
        ];
        assert_rates_in_each_box(machine, "memory-bandwidth", &rates);
    }
}

#[test]
fn memory_bandwidth_on_an_unknown_cpu_sums_the_sub_channels_that_the_kernel_names() {
    let mut machine = Machine::new(Cpu::FutureAtom);
    for (config, lines) in [
        (0x1141, 70e6),
        (0x1142, 30e6),
        (0x2241, 5e6),
        (0x2242, 20e6),
    ] {
        machine = machine.rate("uncore_imc", None, (config, 0), lines);
    }
    let rates = [
        ("read_mb_per_second", 6400.0),
        ("write_mb_per_second", 1600.0),
    ];
    assert_rates_in_each_box(machine, "memory-bandwidth", &rates);
}

#[test]
fn memory_bandwidth_on_amd_has_a_row_for_each_controller_of_each_socket() {
    let rows = [
        ("iMC0/0", 100e6, 25e6),
        ("iMC0/1", 50e6, 10e6),
        ("iMC1/2", 200e6, 5e6),
        ("iMC1/3", 20e6, 75e6),
    ];
    for cpu in [Cpu::Zen4, Cpu::Zen5] {
        let mut machine = Machine::new(cpu).sockets(2);
        for (n, (_, reads, writes)) in rows.into_iter().enumerate() {
            let pmu = format!("amd_umc_{n}");
            machine = machine.rate(&pmu, None, (0x10a, 0), reads);
            machine = machine.rate(&pmu, None, (0x20a, 0), writes);
        }
        let statistics = measure(&mut machine.host(), "memory-bandwidth");
        assert_eq!(statistics.rows().count(), rows.len(), "{}", statistics.0);
        for (name, reads, writes) in rows {
            for (metric, lines) in [
                ("read_mb_per_second", reads),
                ("write_mb_per_second", writes),
                ("total_mb_per_second", reads + writes),
            ] {
                assert_within_percent(
                    statistics.instance(name),
                    metric,
                    lines * 64e-6,
                    RATE_PERCENT,
                );
            }
        }
    }
}

#[test]
fn memory_bandwidth_is_refused_with_the_true_cause() {
    for (machine, cause) in [
        (Machine::new(Cpu::Zen4).without_pmu(), "no amd_umc PMU"),
        (Machine::new(Cpu::Zen3), "no events for this CPU, Zen3"),
        // It has the PMU, but nothing says what its codes count.
        (Machine::new(Cpu::FutureAmd), "no events for this CPU"),
        (Machine::new(Cpu::Future), "no uncore_imc PMU lists it"),
    ] {
        let error = machine
            .host()
            .refused("perfmon start bundle memory-bandwidth");
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_named_event_of_another_size_is_not_taken_for_cache_lines() {
    let rig = Machine::new(Cpu::FutureBigCore).boot();
    for direction in ["read", "write"] {
        let scale = format!("devices/uncore_imc_0/events/cas_count_{direction}.scale");
        std::fs::write(rig.folder().join(scale), "3.0517578125e-5").unwrap();
    }
    let mut perfmon = rig.command(release().join("perfmon"));
    let shown = run(perfmon.args(["show", "bundle", "memory-bandwidth"]));
    assert!(shown.contains("unavailable: the kernel scales"), "{shown}");
}

#[test]
fn device_bandwidth_is_right_though_its_four_events_share_two_counters() {
    let mut machine = Machine::new(Cpu::IceLakeX);
    let mut rates = Vec::new();
    for (metric, config, words) in [
        ("port0_read_bytes_per_second", 0x7_0010_0000_0483, 1e6),
        ("port0_write_bytes_per_second", 0x7_0010_0000_0183, 3e6),
        ("port2_read_bytes_per_second", 0x7_0040_0000_0483, 9e6),
        ("port2_write_bytes_per_second", 0x7_0040_0000_0183, 27e6),
    ] {
        machine = machine.rate("uncore_iio", None, (config, 0), words);
        rates.push((metric, 4.0 * words));
    }
    assert_rates_in_each_box(machine, "iio-bandwidth-pci", &rates);
}
