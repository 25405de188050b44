//! A start that fails names the true cause, gives everything back, and spoils nothing.

use libc::{EACCES, EBUSY, EINVAL, EIO, EMFILE, ENFILE, ENODEV, ENOENT, ENOMEM, ENOSYS};
use libc::{EOPNOTSUPP, EPERM};
use perfmon_tests::model::{Cpu, Host, INSTRUCTIONS, Machine, Mix, Node, assert_within_percent};

const FOR_EVER: i64 = i64::MAX;

/// Each error of a call, and words of which the message must have one.
const ERRORS: [(&str, i32, &[&str]); 17] = [
    (
        "open",
        EACCES,
        &["perf_event_paranoid", "permission denied"],
    ),
    ("open", EPERM, &["seccomp", "not permitted"]),
    ("open", ENOSYS, &["seccomp", "not implemented"]),
    ("open", EMFILE, &["descriptors"]),
    ("open", ENFILE, &["file-max", "open files in system"]),
    ("open", ENOMEM, &["memory"]),
    ("open", EBUSY, &["busy", "exclusive"]),
    ("open", ENOENT, &["no such file", "does not"]),
    ("open", ENODEV, &["no such device", "does not"]),
    ("open", EOPNOTSUPP, &["not supported", "does not"]),
    ("open", EINVAL, &["invalid argument"]),
    ("mmap", EPERM, &["perf_event_mlock_kb"]),
    ("mmap", ENOMEM, &["memory"]),
    ("ioctl", EINVAL, &["invalid argument"]),
    ("ioctl", EPERM, &["not permitted"]),
    ("read", EIO, &["input/output error"]),
    ("read", ENOMEM, &["memory"]),
];

fn graph(machine: Machine) -> Host {
    let mut host = machine.host();
    let node = Mix::RETIRING.node("a", Cpu::SapphireRapids, 40.0);
    host.node(node.per_packet(&[(INSTRUCTIONS, 100.0)]));
    host.worker("w0");
    host.worker("w1");
    host
}

fn machine() -> Machine {
    Machine::new(Cpu::SapphireRapids).sockets(2)
}

#[track_caller]
fn assert_all_given_back(host: &mut Host, case: &str) {
    let held = (host.tally("descriptors"), host.tally("mappings"));
    assert_eq!(held, (0, 0), "descriptors and mappings after {case}");
}

fn reset(host: &mut Host) {
    host.ok("perfmon reset");
    host.run(1);
    host.await_release();
}

#[track_caller]
fn assert_a_start_works(host: &mut Host) {
    host.ok("perfmon start bundle inst-and-clock every 1");
    host.run(3);
    for row in host.statistics("").rows() {
        assert_within_percent(row, "ipc", 2.5, 0.01);
    }
    reset(host);
}

/// Fails each call of the start in turn, and all of its kind after it, so that no retry hides it.
/// A start may go on without an event that the kernel calls unknown, if it says so.
fn fail_each_call(bundle: &str) {
    let start = format!("perfmon start bundle {bundle}");
    let mut host = graph(machine());
    let mut refusals = 0;
    for (call, errno, causes) in ERRORS {
        let before = host.tally(call);
        host.ok(&start);
        let calls = host.tally(call) - before;
        reset(&mut host);
        for n in 0..calls {
            let case = format!("{call} {n} of `{start}` failed with errno {errno}");
            host.fail(call, n, FOR_EVER, errno);
            let (code, text) = host.command(&start);
            host.fail(call, 0, 0, 0);
            assert!(code < 0, "{case}, and it started: {text}");
            let message = text.to_lowercase();
            assert!(
                causes.iter().any(|it| message.contains(it)),
                "{case}: {text}"
            );
            assert_all_given_back(&mut host, &case);
            let state = host.refused("show perfmon statistics");
            assert!(state.contains("no bundle selected"), "{case}: {state}");
            refusals += 1;
        }
        assert_a_start_works(&mut host);
    }
    assert!(refusals > ERRORS.len(), "only {refusals} calls were failed");
}

#[test]
fn each_call_of_a_node_start_can_fail() {
    fail_each_call("inst-and-clock");
}

#[test]
fn each_call_of_a_topdown_start_can_fail() {
    fail_each_call("topdown-level1");
}

#[test]
fn each_call_of_a_thread_start_can_fail() {
    fail_each_call("inst-and-clock type thread");
}

#[test]
fn each_call_of_a_system_start_can_fail() {
    fail_each_call("miss-latency");
}

#[test]
fn each_call_of_a_software_start_can_fail() {
    fail_each_call("page-faults type node");
}

#[test]
fn one_failed_call_never_leaves_a_wrong_figure_or_a_leak() {
    let mut host = graph(machine());
    for (call, errno, _) in ERRORS {
        for n in 0..8 {
            host.fail(call, n, 1, errno);
            let (code, _) = host.command("perfmon start bundle inst-and-clock every 1");
            host.run(3);
            host.fail(call, 0, 0, 0);
            let case = format!("{call} {n} failed once with errno {errno}");
            if code == 0 {
                for row in host.statistics("").rows() {
                    assert_eq!(row.count("calls"), 3, "{case}");
                    let clocks = row.measured("clocks_per_packet");
                    assert!(clocks.is_none_or(|it| it == 40.0), "{case}: {}", row.0);
                }
                reset(&mut host);
            }
            assert_all_given_back(&mut host, &case);
        }
    }
}

#[test]
fn a_failed_start_keeps_the_totals_of_the_last_run() {
    let mut host = graph(machine());
    host.ok("perfmon start bundle inst-and-clock");
    host.run(10);
    host.ok("perfmon stop");
    let before = host.statistics("");
    host.fail("open", 1, FOR_EVER, ENOMEM);
    host.refused("perfmon start bundle topdown-level1");
    assert_eq!(host.statistics("").0["rows"], before.0["rows"]);
}

#[test]
fn running_out_of_descriptors_gives_the_number_needed_and_the_limit() {
    let mut host = graph(machine());
    host.ok("perfmon start bundle miss-latency");
    let needed = host.tally("descriptors");
    reset(&mut host);

    host.limit_descriptors(23);
    let error = host.refused("perfmon start bundle miss-latency");
    let numbers: Vec<_> = error.split(|c: char| !c.is_ascii_digit()).collect();
    assert!(numbers.contains(&"23"), "{error}");
    assert!(numbers.contains(&&*needed.to_string()), "{needed}: {error}");
    assert!(!error.contains("paranoid"), "{error}");
    assert_all_given_back(&mut host, "EMFILE");
    host.limit_descriptors(1024);
    assert_a_start_works(&mut host);
}

#[test]
fn a_start_does_not_take_the_hosts_last_descriptors() {
    let mut host = graph(machine());
    host.ok("perfmon start bundle miss-latency");
    let needed = host.tally("descriptors").unsigned_abs();
    reset(&mut host);
    // Enough for the events, the standard streams and two more.
    host.limit_descriptors(needed + 5);
    let error = host.refused("perfmon start bundle miss-latency");
    assert!(error.contains("descriptors"), "{error}");
}

#[test]
fn an_event_takes_one_page_and_too_few_pages_names_both_limits() {
    let mut host = graph(machine());
    host.ok("perfmon start bundle inst-and-clock");
    assert_eq!((host.tally("descriptors"), host.tally("pages")), (4, 4));
    reset(&mut host);

    host.set("page-limit 3");
    let error = host.refused("perfmon start bundle inst-and-clock");
    assert!(error.contains("perf_event_mlock_kb"), "{error}");
    let limit = ["RLIMIT_MEMLOCK", "ulimit -l"];
    assert!(limit.iter().any(|name| error.contains(name)), "{error}");
    assert_all_given_back(&mut host, "a refused mapping");
}

#[test]
fn an_unsupported_event_is_not_retried_without_end() {
    let mut host = graph(machine());
    host.fail("open", 0, FOR_EVER, EOPNOTSUPP);
    host.refused("perfmon start bundle inst-and-clock");
    let opens = host.tally("open");
    assert!((1..=16).contains(&opens), "{opens} opens");
}

#[test]
fn paranoia_is_reported_with_its_value_and_the_one_needed() {
    for (level, start, needed) in [(3, "", '2'), (2, "kernel", '1')] {
        let mut host = graph(machine().unprivileged(level));
        let error = host.refused(&format!("perfmon start bundle inst-and-clock {start}"));
        assert!(error.contains("perf_event_paranoid"), "{error}");
        assert!(error.contains(&level.to_string()), "{error}");
        assert!(error.contains(needed), "{error}");
    }
}

#[test]
fn without_a_pmu_a_start_names_the_cause_and_the_bundles_that_run() {
    let mut host = graph(machine().without_pmu());
    let error = host.refused("perfmon start bundle topdown-level1");
    assert!(
        error.contains("PMU") && error.contains("runtime"),
        "{error}"
    );
}

#[test]
fn calls_that_fail_during_a_run_end_the_measurement_and_not_the_host() {
    for (machine, bundle, call) in [
        (machine().without_rdpmc(), "topdown-level1", "read"),
        (machine(), "topdown-level1", "ioctl"),
    ] {
        let mut host = graph(machine);
        let other = Mix::MEMORY_BOUND.node("b", Cpu::SapphireRapids, 90.0);
        host.node(other);
        host.node(Node::new("idle").batches(&[0]));
        host.ok(&format!("perfmon start bundle {bundle} every 1"));
        host.run(200);
        host.fail(call, 0, FOR_EVER, EIO);
        host.run(2000);
        let statistics = host.statistics("");
        let row = statistics.row("w0", "a");
        assert_eq!(row.count("calls"), 2200);
        Mix::RETIRING.assert_level1(row);
    }
}
