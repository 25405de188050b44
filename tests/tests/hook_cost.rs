//! Ceilings on the hook's instructions. They are counted by single-stepping, so they are exact.
#![cfg(target_arch = "x86_64")]

use std::collections::BTreeMap;

use perfmon_tests::model::{Cpu, Machine};
use perfmon_tests::product::{c_compiler, run};

#[test]
fn a_begin_and_an_end_stay_under_their_ceilings() {
    let rig = Machine::new(Cpu::Zen4).boot();
    let program = rig.folder().join("hook_cost");
    run(&mut c_compiler("tests/hosts/hook_cost.c", &program));
    let output = run(rig.command(&program).arg("steps"));
    let lines = output.lines().filter_map(|line| line.split_once('\t'));
    let steps: BTreeMap<_, i64> = lines.map(|(case, n)| (case, n.parse().unwrap())).collect();

    // Four reads and their four counter numbers: a check of the counting itself.
    assert_eq!(steps["floor, two counters"], 8, "{output}");
    for (case, floor, ceiling) in [
        ("inline, idle", 2, 8),
        ("inline, skipped", 8, 20),
        ("inline, two counters", 8, 63),
        ("inline, runtime", 8, 63),
    ] {
        assert!((floor..=ceiling).contains(&steps[case]), "{case}\n{output}");
    }
    println!("{output}");
}
