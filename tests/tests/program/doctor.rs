//! `perfmon doctor`, here, in a guest and on modelled machines.

use std::process::Command;

use perfmon_tests::demo::{Demo, refusal};
use perfmon_tests::guest::Guest;
use perfmon_tests::product::{perfmon, run};

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(line.contains(part), "no '{part}' in:\n{text}");
    }
}

fn doctor_without_a_host(mut program: Command) -> String {
    let folder = tempfile::tempdir().unwrap();
    run(program
        .env("PERFMON_SOCKET", folder.path().join("absent"))
        .arg("doctor"))
}

#[test]
fn it_needs_no_host_and_accounts_for_every_bundle() {
    let text = doctor_without_a_host(perfmon());
    let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let paranoia = format!("perf_event_paranoid {}:", paranoia.trim());
    assert_has(
        &text,
        &["Permissions of this process", &paranoia, "Locked memory"],
    );
    let (_, bundles) = text.split_once("Bundles that run here").unwrap();
    let words: Vec<_> = bundles.split([' ', ',', '\n']).collect();
    for bundle in perfmon_bundles::registry().unwrap().bundles() {
        assert!(words.contains(&&*bundle.name), "{}: {text}", bundle.name);
    }
}

#[test]
fn with_a_host_it_reports_that_process() {
    let mut demo = Demo::start(&["--load", "1"]);
    let limit = libc::rlimit {
        rlim_cur: 321,
        rlim_max: 321,
    };
    let (pid, old) = (demo.pid() as i32, std::ptr::null_mut());
    // SAFETY: the call reads one `rlimit`, and the process is our child.
    let result = unsafe { libc::prlimit(pid, libc::RLIMIT_NOFILE, &limit, old) };
    assert_eq!(result, 0);
    let text = run(demo.perfmon().arg("doctor"));
    assert_has(
        &text,
        &["of the host at", &format!("Process {pid},"), "limit 321;"],
    );

    demo.end(libc::SIGTERM);
    assert_has(&refusal(demo.perfmon().arg("doctor")), &["no host"]);
}

#[test]
fn the_clock_and_the_software_events_pass_here() {
    let output = perfmon().args(["doctor", "--verify"]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_has(&text, &["pass runtime", "pass page-faults"]);
    assert_eq!(output.status.success(), !text.contains("FAIL"), "{text}");
}

#[test]
fn the_arm64_guest_counts_the_loop_but_no_misses() {
    let outputs = Guest::arm64()
        .with_perfmon()
        .run(&["perfmon doctor", "perfmon doctor --verify"]);
    let expected = [
        "Neoverse N1",
        "Free counters 6 of 6",
        "User-space reads yes: mrs",
        "Counted loop pass",
        "run `sysctl kernel.perf_event_paranoid=1`",
    ];
    assert_has(outputs[0].text(), &expected);
    let expected = [
        "pass counted loop, instructions a packet: 100.0",
        "FAIL pointer chase",
        "FAIL random branches",
        "pass inst-and-clock",
    ];
    assert_has(&outputs[1].stdout, &expected);
    assert_eq!(outputs[1].status.code(), Some(1), "{:?}", outputs[1]);
}

#[cfg(target_arch = "x86_64")]
mod on_the_model {
    use perfmon_tests::model::{Cpu, INSTRUCTIONS, Machine};
    use perfmon_tests::product::release;

    use super::{assert_has, doctor_without_a_host};

    fn doctor(machine: Machine) -> String {
        doctor_without_a_host(machine.boot().command(release().join("perfmon")))
    }

    #[test]
    fn it_finds_the_counters_that_others_hold() {
        assert_has(
            &doctor(Machine::new(Cpu::Zen4)),
            &["6 of 6", "yes: rdpmc", "watchdog off"],
        );
        let text = doctor(Machine::new(Cpu::Zen4).watchdog());
        assert_has(&text, &["5 of 6", "kernel.nmi_watchdog=0"]);
        let text = doctor(Machine::new(Cpu::SapphireRapids).set("held 7"));
        assert_has(&text, &["Sapphire Rapids", "5 of 8", "uncore_imc ("]);
        let text = doctor(Machine::new(Cpu::AlderLake));
        assert_has(&text, &["a P-core", "8 of 8", "E-core", "6 of 6"]);
    }

    #[test]
    fn it_names_the_smallest_fix() {
        let text = doctor(Machine::new(Cpu::Zen4).without_rdpmc());
        assert_has(
            &text,
            &[
                "no: read(2)",
                "write 1 to /sys/bus/event_source/devices/cpu/rdpmc",
            ],
        );
        let text = doctor(Machine::new(Cpu::Zen4).unprivileged(3));
        assert_has(
            &text,
            &[
                "Bundles that run here",
                "kernel.perf_event_paranoid=2",
                "Capabilities none",
            ],
        );
        let text = doctor(Machine::new(Cpu::Zen4).without_pmu());
        assert_has(
            &text,
            &[
                "Hardware counters none to use: this machine has no PMU",
                "these are for other CPUs",
            ],
        );
    }

    #[test]
    fn it_catches_a_pmu_that_lies() {
        let lying = Machine::new(Cpu::Zen4)
            .rate("cpu", None, (INSTRUCTIONS, 0), 1e10)
            .lying();
        assert_has(&doctor(lying), &["Counted loop FAIL"]);
    }

    #[test]
    fn verify_passes_no_bundle_whose_counters_stand_still() {
        let rig = Machine::new(Cpu::Zen4).boot();
        let mut program = rig.command(release().join("perfmon"));
        let output = program.args(["doctor", "--verify"]).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        for bundle in [
            "inst-and-clock",
            "branch-mispred",
            "cache-hierarchy",
            "topdown-level1",
        ] {
            assert_has(&text, &[&format!("FAIL {bundle}")]);
        }
        assert_has(&text, &["skip swpf: it runs, but there is no expectation"]);
        assert_eq!(output.status.code(), Some(1));
    }
}
