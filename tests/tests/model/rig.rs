//! The x86 model behaves as Linux does, seen by a reader that shares nothing with the product.

use perfmon_tests::model::{Cpu, Machine, build_with_model};
use perfmon_tests::product::{C_FLAGS, root, run};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

fn reader() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        build_with_model("reader", |output| {
            let mut cc = Command::new("cc");
            cc.args(C_FLAGS)
                .arg(root().join("tests/hosts/model_reader.c"))
                .args(["-pthread", "-o"])
                .arg(output);
            cc
        })
    })
}

fn passes(machine: Machine, check: &str) {
    run(machine.boot().command(reader()).arg(check));
}

fn crashes(machine: Machine, check: &str) {
    let output = machine.boot().command(reader()).arg(check).output();
    let output = output.expect("the reader runs");
    assert_eq!(output.stdout, b"alive", "{output:?}");
    assert_eq!(output.status.signal(), Some(libc::SIGSEGV), "{output:?}");
}

#[test]
fn the_user_page_follows_moves_losses_and_resets() {
    passes(Machine::new(Cpu::IceLakeX), "user_page");
}

#[test]
fn an_overflow_moves_the_lock_and_keeps_the_count() {
    passes(Machine::new(Cpu::Zen3), "overflow");
}

#[test]
fn a_pmu_can_lie_and_a_read_can_cost_something() {
    passes(Machine::new(Cpu::Zen3).lying(), "scale_and_cost");
}

#[test]
fn a_group_must_fit_the_counters_that_its_events_may_use() {
    passes(Machine::new(Cpu::SapphireRapids), "constraints");
}

#[test]
fn a_full_group_opens_beside_the_watchdog_and_never_runs() {
    passes(Machine::new(Cpu::Zen4).watchdog(), "watchdog");
}

#[test]
fn groups_that_do_not_fit_together_take_turns() {
    passes(Machine::new(Cpu::Zen2), "multiplexing");
}

#[test]
fn a_read_zeroes_the_topdown_registers_and_only_a_reset_shows_it() {
    passes(Machine::new(Cpu::SapphireRapids), "topdown");
}

#[test]
fn another_thread_can_open_an_event_but_reads_rubbish_from_it() {
    passes(Machine::new(Cpu::Zen5), "other_thread");
}

#[test]
fn boxes_and_msr_count_at_their_rates_and_keep_their_rules() {
    let machine = Machine::new(Cpu::SkylakeX)
        .sockets(2)
        .rate("uncore_cha", Some(1), (0x2136, 1 << 33), 3e9)
        .rate("uncore_cha", Some(0), (0x2136, 1 << 32), 1e9)
        .rate("msr", None, (0, 0), 2e9)
        .rate("msr", Some(2), (2, 0), 0.5e9);
    passes(machine, "system_wide");
}

#[test]
fn a_fault_strikes_the_chosen_call_and_live_resources_are_counted() {
    passes(Machine::new(Cpu::Future), "faults");
}

#[test]
fn permissions_follow_the_kernels_settings() {
    let machine = Machine::new(Cpu::Tremont).unprivileged(2).without_rdpmc();
    passes(machine, "unprivileged");
}

#[test]
fn rdpmc_without_a_mapping_is_a_crash() {
    crashes(Machine::new(Cpu::SkylakeX), "unmapped");
}

#[test]
fn an_atom_core_stops_a_big_cores_events_and_faults_on_its_metrics() {
    crashes(Machine::new(Cpu::AlderLake), "hybrid");
}
