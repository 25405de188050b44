//! The guests themselves, checked with a counter reader that shares nothing with perfmon.

use std::time::Duration;

use perfmon_tests::guest::{Guest, LAP, Output};

const READER: &str = "tests/hosts/guest_reader.c";

/// How much more of `event` the reader's second measurement saw than its first.
fn growth(output: &Output, event: &str) -> u64 {
    let counts = output.json();
    let count = |line: usize| counts[line][event].as_u64().expect("a count");
    count(1) - count(0)
}

#[track_caller]
fn assert_refused(output: &Output, reason: &str) {
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(output.stderr.contains(reason), "{output:?}");
}

#[test]
fn neoverse_n1_counts_exactly_in_32_bits_only() {
    let outputs = Guest::arm64().with_c_program(READER).run(&[
        "guest_reader mrs 1 1001",
        "guest_reader read 1 1001",
        "guest_reader mrs64 1",
        "no-such-program",
    ]);
    assert_eq!(growth(&outputs[0], "instructions"), 1000 * LAP);
    assert_eq!(growth(&outputs[1], "instructions"), 1000 * LAP);
    assert_refused(&outputs[2], "Operation not supported");
    assert_eq!(outputs[3].status.code(), Some(127));
}

#[test]
fn the_cpu_model_its_speed_and_sysctls_take_effect() {
    let outputs = Guest::arm64()
        .cpu("max,pauth-impdef=on")
        .icount_shift(2)
        .sysctl("kernel.perf_user_access", 0)
        .with_c_program(READER)
        .run(&["guest_reader mrs64 1", "guest_reader read 1 1001"]);
    // The 64-bit events open on this model, and only then is the read refused.
    assert_refused(&outputs[0], "no user access");
    assert_eq!(growth(&outputs[1], "cycles"), 4 * 1000 * LAP);
}

#[test]
fn power10_counts_cycles_and_instructions() {
    let outputs = Guest::power10()
        .with_c_program(READER)
        .run(&["guest_reader read 1 1000001", "guest_reader mrs 1"]);
    // Timer interrupts are counted too.
    let work = 1_000_000 * LAP;
    for event in ["instructions", "cycles"] {
        let counted = growth(&outputs[0], event);
        assert!(counted.abs_diff(work) < work / 100, "{counted} {event}");
    }
    assert_refused(&outputs[1], "no user access");
}

#[test]
#[should_panic(expected = "ran out of its 1s after 0 of 1 commands")]
fn a_guest_that_never_ends_is_stopped() {
    Guest::arm64()
        .timeout(Duration::from_secs(1))
        .with_c_program(READER)
        .run(&[format!("guest_reader read {}", u64::MAX)]);
}
