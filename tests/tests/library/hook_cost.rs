//! Ceilings on the hook's instructions. They are counted by single-stepping, so they are exact.
#![cfg(target_arch = "x86_64")]

use perfmon_tests::dpdk;
use perfmon_tests::model::{Cpu, Machine};
use perfmon_tests::product::{c_compiler, run};

/// Each case has a floor too, which shows that it did the work that it is named for.
#[track_caller]
fn assert_steps(output: &str, cases: &[(&str, u32, u32)]) {
    println!("{output}");
    for &(case, floor, ceiling) in cases {
        let mut lines = output.lines();
        let steps = lines.find_map(|line| line.strip_prefix(case)?.strip_prefix('\t'));
        let steps: f64 = steps.expect(case).parse().unwrap();
        let allowed = f64::from(floor)..=f64::from(ceiling);
        assert!(allowed.contains(&steps), "{case}: {steps}");
    }
}

#[test]
fn a_pair_the_vpp_wrapper_and_a_sample_stay_under_their_ceilings() {
    // With two counters free, `branch-mispred` rotates.
    let rig = Machine::new(Cpu::Zen4).set("held 0xf").boot();
    let program = rig.folder().join("hook_steps");
    run(&mut c_compiler("tests/hosts/hook_steps.c", &program));
    let runs = ["every 1 sizes", "every 4", "budget 1"].map(|it| format!("inst-and-clock {it}"));
    assert_steps(
        &run(rig
            .command(&program)
            .args(runs)
            .arg("branch-mispred every 1")),
        &[
            ("three instructions", 3, 3),
            ("pair, stopped", 4, 12),
            ("pair, not measured", 16, 26),
            ("pair, runtime", 40, 78),
            ("pair, two counters", 50, 80),
            ("VPP wrapper, not measured", 16, 23),
            ("VPP wrapper, two counters", 50, 88),
            ("pair, watch", 40, 127),
            ("VPP wrapper, watch", 40, 50),
            // It reads the clock at both ends as well.
            ("sample, inst-and-clock every 1 sizes", 80, 200),
            ("sample, inst-and-clock every 4", 80, 150),
            ("sample, inst-and-clock budget 1", 80, 150),
            ("sample, branch-mispred every 1", 80, 150),
        ],
    );
}

#[test]
fn the_dpdk_trampoline_stays_under_its_ceilings() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("dpdk_steps");
    dpdk::build("tests/hosts/dpdk_steps.c", &[], &program);
    assert_steps(
        &run(&mut dpdk::host(&program, 1, folder.path())),
        &[
            ("DPDK source, stopped", 8, 20),
            ("DPDK other node, stopped", 0, 0),
            ("DPDK source, not measured", 20, 32),
            ("DPDK other node, not measured", 20, 32),
        ],
    );
}
