//! Counts and verdicts on programs that others wrote. `tests/bench scenarios` holds the busy shares
//! to those programs' own, which needs CPUs that no other test is using.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use perfmon_tests::preloaded::total;
use perfmon_tests::product::{assert_has, run};
use perfmon_tests::scenarios::{
    Example, Forwarder, Load, Observation, Ovs, Router, Scenario, observe,
};

/// Returns what it saw under overload.
fn check<S: Scenario>(start: impl FnOnce() -> S) -> Observation {
    check_and(start, |_| {})
}

fn check_and<S: Scenario>(start: impl FnOnce() -> S, last: impl FnOnce(&S)) -> Observation {
    // Each keeps two CPUs busy.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut scenario = start();
    let [idle, part, overloaded] =
        Load::ALL.map(|load| observe(&mut scenario, load, "", Duration::from_millis(400)));
    for seen in [&idle, &overloaded, &part] {
        let packets = total(&seen.whole, scenario.input(), "packets");
        assert_eq!(packets, seen.own_packets, "{}", seen.whole);
        let busy = seen.thread_of(scenario.input())["busy_percent"].as_f64();
        assert!(
            busy.is_none_or(|busy| (0.0..=100.0).contains(&busy)),
            "{}",
            seen.steady
        );
    }
    for seen in [&part, &overloaded] {
        let thread = seen.thread_of(scenario.input());
        if let Some(capacity) = thread["capacity"].as_f64() {
            assert!(
                thread["packets_per_second"].as_f64() <= Some(capacity),
                "{thread}"
            );
            assert!(
                thread["load_percent"].as_f64()
                    <= thread["busy_percent"]
                        .as_f64()
                        .map(|busy| busy + 1.0)
                        .or(Some(100.0)),
                "{thread}"
            );
        }
    }
    let threads = idle.steady["instances"].as_array().unwrap().iter();
    let mut shares = threads.filter_map(|thread| thread["busy_percent"].as_f64());
    assert!(shares.all(|busy| busy < 5.0), "{}", idle.steady);
    assert!(!idle.diagnosis.contains("bottleneck"), "{}", idle.diagnosis);
    assert!(overloaded.own_packets > 0 && !overloaded.diagnosis.contains("Send traffic"));
    last(&scenario);
    overloaded
}

/// The thread has a busy share, and `application` a cost and the batch of its input.
fn assert_is_clear(seen: &Observation, input: &str) {
    assert!(
        seen.thread_of(input)["busy_percent"].as_f64() > Some(0.0),
        "{}",
        seen.steady
    );
    let counts = |node| ["calls", "packets"].map(|field| total(&seen.whole, node, field));
    assert_eq!(counts("application")[1], counts(input)[1]);
    // A flush that was interrupted looks like work on packets that it had kept.
    let calls = [counts("application")[0], counts(input)[0]];
    assert!(
        calls[0].abs_diff(calls[1]) <= 2 + calls[1] / 50,
        "{}",
        seen.whole
    );
}

#[test]
fn open_vswitch_between_ports() {
    // The sender may lose its CPU to another test, but this port never runs dry.
    let seen = check_and(Ovs::with_ports, |ovs| {
        ovs.add_endless_port();
        let diagnosis = run(&mut ovs.perfmon("diagnose --seconds 1"));
        assert_has(&diagnosis, &["The likeliest bottleneck is pmd-"]);
    });
    assert_is_clear(&seen, "rx-p0q0");
}

#[test]
fn open_vswitch_between_vhost_user_ports() {
    let seen = check(Ovs::with_vhost);
    assert_is_clear(&seen, "rx-vhost0q0");
    assert_has(&seen.diagnosis, &["(in)", "(out)"]);
}

#[test]
fn testpmd() {
    assert_is_clear(&check(Forwarder::start), "rx-p0q0");
}

#[test]
fn l2fwd() {
    assert_is_clear(&check(Example::l2fwd), "rx-p0q0");
}

#[test]
fn l3fwd_power() {
    check(Example::l3fwd_power);
}

#[test]
fn distributor() {
    let seen = check(Example::distributor);
    assert_eq!(seen.steady["instances"].as_array().unwrap().len(), 5);
    // It waits for its worker, whose CPU it shares.
    if !seen.steady.to_string().contains("no hardware watchpoint") {
        assert_has(
            &seen.diagnosis,
            &["is the bottleneck", "drains the ring Input_ring"],
        );
    }
}

#[test]
fn eventdev_pipeline() {
    let seen = check(Example::eventdev_pipeline);
    assert!(total(&seen.steady, "dequeue-event0p0", "packets") > 0);
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn vpp_polling() {
    let seen = check(|| Router::start("polling"));
    // Each packet passes the tunnels' nodes twice.
    let worker = seen.thread_of("memif-input");
    let packets =
        worker["packets_per_second"].as_f64().unwrap() * worker["seconds"].as_f64().unwrap();
    assert_eq!(
        packets.round() as u64,
        total(&seen.steady, "memif-input", "packets")
    );
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn vpp_in_interrupt_mode() {
    check(|| Router::start("interrupt"));
}
