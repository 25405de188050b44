//! The counters and gauges that a host registers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use perfmon_plugin::{Code, DropKind, Perfmon};
use perfmon_tests::demo::wait_for;
use perfmon_tests::local::{self, ok, refused};
use perfmon_tests::product::assert_has;
use serde_json::{Value, json};

fn drops(perfmon: &Perfmon) -> Value {
    ok(perfmon, "show perfmon drops json").parse().unwrap()
}

#[test]
fn a_run_has_the_drops_from_its_start_or_clear_to_its_stop() {
    let perfmon = local::perfmon();
    let counter = perfmon
        .register_drop("tx", DropKind::Refused, "full")
        .unwrap();
    assert_has(&refused(&perfmon, "show perfmon drops"), &["perfmon start"]);
    counter.add(1);
    ok(&perfmon, "perfmon start bundle runtime");
    assert_eq!(drops(&perfmon)["lost"], 0);
    counter.add(10);
    counter.add_retried(5);
    let row =
        json!({"place": "tx", "kind": "refused", "reason": "full", "packets": 15, "retried": 5});
    assert_eq!(
        (&drops(&perfmon)["drops"], &drops(&perfmon)["lost"]),
        (&json!([row]), &json!(10))
    );
    ok(&perfmon, "perfmon clear");
    perfmon
        .register_drop("nat", DropKind::Dropped, "no port")
        .unwrap()
        .add(100);
    ok(&perfmon, "perfmon stop");
    counter.add(1000);
    assert_eq!(drops(&perfmon)["lost"], 100);
}

#[test]
fn what_cannot_be_counted_is_not_called_none() {
    let perfmon = local::perfmon();
    ok(&perfmon, "perfmon start bundle runtime");
    assert_eq!(drops(&perfmon)["lost"], Value::Null);
    let counter = perfmon
        .register_drop("tx", DropKind::Refused, "full")
        .unwrap();
    perfmon
        .mark_uncounted("rx", DropKind::Missed, Some("only the sender knows"))
        .unwrap();
    assert_eq!(drops(&perfmon)["lost"], Value::Null);
    counter.add(3);
    assert_has(
        &ok(&perfmon, "show perfmon drops"),
        &["At least 3", "rx: only the sender knows"],
    );
    perfmon
        .mark_uncounted("rx", DropKind::Missed, None)
        .unwrap();
    assert!(ok(&perfmon, "show perfmon drops").starts_with("3 packets lost"));
}

#[test]
fn a_hosts_total_is_read_only_during_a_run_and_may_be_zeroed() {
    let perfmon = local::perfmon();
    let counter = perfmon
        .register_drop("rx", DropKind::Missed, "full")
        .unwrap();
    let (total, is_looking) = (
        Arc::new(AtomicU64::new(500)),
        Arc::new(AtomicBool::new(false)),
    );
    let (own_total, own_flag) = (total.clone(), is_looking.clone());
    let look = move |is_wanted| {
        counter.set(own_total.load(SeqCst));
        own_flag.store(is_wanted, SeqCst);
        true
    };
    perfmon.on_look(look).unwrap();
    for _ in 0..2 {
        ok(&perfmon, "perfmon start bundle runtime");
        total.fetch_add(40, SeqCst);
        assert_eq!(drops(&perfmon)["lost"], 40);
        total.store(2, SeqCst);
        assert_eq!(drops(&perfmon)["lost"], 42);
        ok(&perfmon, "perfmon stop");
        wait_for("the last look", || (!is_looking.load(SeqCst)).then_some(()));
        total.fetch_add(9000, SeqCst);
    }
}

#[test]
fn a_host_that_cannot_look_has_not_lost_none() {
    let perfmon = local::perfmon();
    perfmon
        .register_drop("rx", DropKind::Missed, "full")
        .unwrap();
    perfmon.on_look(|_| false).unwrap();
    ok(&perfmon, "perfmon start bundle runtime");
    let losses = drops(&perfmon);
    assert!(
        losses["lost"].is_null() && losses["notes"][0].is_string(),
        "{losses}"
    );
}

#[test]
fn a_queue_is_full_from_three_quarters_and_a_pool_when_nearly_all_is_in_use() {
    let perfmon = local::perfmon();
    let gauges = [
        perfmon.register_queue("ring", 100),
        perfmon.register_pool("pool", 100),
        perfmon.register_queue("unsized", 0),
    ]
    .map(Result::unwrap);
    gauges[0].note(100);
    ok(&perfmon, "perfmon start bundle runtime");
    for used in [0, 74, 75, 96] {
        gauges.iter().for_each(|gauge| gauge.note(used));
    }
    gauges[0].add_packets(12);
    let queues = drops(&perfmon)["queues"].take();
    let facts = queues
        .as_array()
        .unwrap()
        .iter()
        .map(|queue| json!([queue["highest"], queue["full_percent"], queue["packets"]]));
    assert_eq!(
        Value::from_iter(facts),
        json!([[96, 50.0, 12], [96, 25.0, null], [96, null, null]])
    );
}

#[test]
fn counters_past_the_limit_are_refused_and_said_to_be_missing() {
    let perfmon = local::perfmon();
    let register = |number: u32| {
        perfmon
            .register_drop(&number.to_string(), DropKind::Dropped, "why")
            .map(drop)
    };
    (0..16_384).try_for_each(register).unwrap();
    assert_eq!(register(16_384).unwrap_err().code(), Code::Limit);
    assert!(register(0).is_ok() && perfmon.register_drop("", DropKind::Missed, "why").is_err());
    ok(&perfmon, "perfmon start bundle runtime");
    assert_eq!(drops(&perfmon)["lost"], Value::Null);
}
