//! What the hook costs, from C and from Rust. `tests/bench` runs it; x86-64 only.
//!
//! Instructions are counted by single-stepping. Times are ratios between windows that take turns.

#[cfg(target_arch = "x86_64")]
mod scale;
#[cfg(target_arch = "x86_64")]
mod steps;
#[cfg(target_arch = "x86_64")]
mod timing;

#[cfg(not(target_arch = "x86_64"))]
fn main() {
    perfmon_tests::product::skip("bench-hook", "it runs on x86-64 only");
}

#[cfg(target_arch = "x86_64")]
fn main() {
    use std::process::Command;

    use perfmon_tests::model::{Cpu, Machine};
    use perfmon_tests::product::{c_compiler, run};

    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.split_first() {
        Some((part, bundles)) if part == "demo" => return timing::demo(bundles),
        Some((part, _)) if part == "steps" => return steps::all(),
        Some((part, _)) if part == "scale" => return scale::all(),
        Some((part, _)) if part == "budgets" => return scale::budgets(),
        _ => {}
    }
    let rig = Machine::new(Cpu::SapphireRapids).boot();
    let (host, own) = (
        rig.folder().join("hook_cost"),
        std::env::current_exe().unwrap(),
    );
    run(&mut c_compiler("tests/hosts/hook_cost.c", &host));
    let counter = rig.folder().join("hook_steps");
    run(&mut c_compiler("tests/hosts/hook_steps.c", &counter));
    let sampled = [
        "inst-and-clock every 1 sizes",
        "inst-and-clock every 4",
        "inst-and-clock budget 1",
        "inst-and-clock budget 1 sizes",
        "runtime budget 1",
    ];
    let section = |title: &str, command: &mut Command| print!("\n{title}\n{}", run(command));

    section("Instructions, from C", rig.command(&counter).args(sampled));
    section("Instructions, from Rust", rig.command(&own).arg("steps"));
    let real = ["runtime", "page-faults type node", "page-faults", "idle"];
    let modelled = ["inst-and-clock", "topdown-level1", "td-backend-mem"];
    section("Time, from C", Command::new(&host).args(real));
    println!("\nTime, from Rust");
    timing::runtime_over_its_floor();
    section("The demo", Command::new(&own).arg("demo").args(real));
    let trapped = "on the model, where each rdpmc traps";
    section(
        &format!("Time, from C, {trapped}"),
        rig.command(&host).args(modelled),
    );
    section(
        &format!("The demo, {trapped}"),
        rig.command(&own).arg("demo").args(modelled),
    );
    section("Scale", Command::new(&own).arg("scale"));
}
