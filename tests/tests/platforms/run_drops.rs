//! The drops of programs under `perfmon run`, against their own counts.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use perfmon_tests::demo::wait_for;
use perfmon_tests::preloaded::{Preloaded, Testpmd};
use perfmon_tests::product::{self, assert_has, run};
use perfmon_tests::scenarios::loss::{TestpmdOnLink, drops_during, lost_as, settled};
use perfmon_tests::scenarios::{Forwarder, Scenario, Sender};
use serde_json::{Value, json};

use super::run_threads::{start, start_pipeline};

/// Lets a scenario of `dpdk_threads.c` run for a while. Gives its drops, and its own counts.
fn drops_of(mut program: Preloaded) -> (Value, impl Fn(&str) -> u64) {
    sleep(Duration::from_millis(600));
    let own: Value = program.ask("", "\n").parse().unwrap();
    (
        program.command("show drops json").parse().unwrap(),
        move |name: &str| own[name].as_u64().unwrap(),
    )
}

fn queue<'a>(drops: &'a Value, name: &str) -> &'a Value {
    let mut queues = drops["queues"].as_array().unwrap().iter();
    queues.find(|queue| queue["name"] == name).expect(name)
}

/// As `perfmon` gives it, but with no hold on the program.
fn again(perfmon: Command) -> impl Fn(&str) -> Command {
    move |words| {
        let mut command = product::perfmon();
        command.current_dir(perfmon.get_current_dir().unwrap());
        command.args(["--socket", "socket"]).args(words.split(' '));
        command
    }
}

#[test]
fn what_a_send_does_not_take_is_refused_exactly() {
    for scenario in ["refused", "refused_singly"] {
        let (drops, own) = drops_of(start("runtime", scenario));
        let row = json!({"place": "tx-p2q0", "kind": "refused", "reason": "send queue full",
                         "packets": own("received") - own("passed"), "retried": 0});
        assert_eq!(drops["drops"], json!([row]));
        assert_eq!(
            json!([
                queue(&drops, "out")["highest"],
                queue(&drops, "out")["size"]
            ]),
            json!([63, 63])
        );
        // The ring keeps 63 for good. A look may count a burst that is on its way.
        let in_use = queue(&drops, "pool")["highest"].as_u64().unwrap();
        assert!((63..=63 + 32).contains(&in_use), "{drops}");
    }
}

#[test]
fn what_is_tried_again_is_no_loss() {
    let (drops, own) = drops_of(start("runtime", "retrying"));
    assert_eq!(
        json!([drops["drops"][0]["retried"], drops["lost"]]),
        json!([own("consumed"), null]),
        "{drops}"
    );
}

#[test]
fn what_finds_a_ring_full_is_refused_there() {
    let Some(program) = start_pipeline() else {
        return product::skip("a ring's loss", "this machine gives no watchpoints");
    };
    let (drops, own) = drops_of(program);
    let (ours, theirs) = (
        drops["lost"].as_u64().unwrap(),
        own("received") - own("passed"),
    );
    assert!(ours.abs_diff(theirs) <= theirs / 100, "{theirs} {drops}");
    assert_eq!(drops["drops"][0]["place"], "to_consumer");
    assert!(queue(&drops, "to_consumer")["highest"].as_u64() >= Some(4000));
}

#[test]
fn what_a_rings_feeder_filters_out_is_not_refused() {
    let program = start("runtime", "filtering");
    wait_for("a full ring", || {
        let drops: Value = program.command("show drops json").parse().unwrap();
        let mut queues = drops["queues"].as_array()?.iter();
        queues
            .any(|queue| queue["name"] == "to_consumer" && queue["full_looks"].as_u64() > Some(0))
            .then_some(())
    });
    let (drops, own) = drops_of(program);
    // It has received 32 times as many, and lost none.
    assert!(lost_as(&drops, "refused") < own("passed") / 100, "{drops}");
}

#[test]
fn over_memif_the_sender_counts_the_loss_and_the_receiver_claims_none() {
    let mut forwarder = Forwarder::start_with(Sender::measured_on_memif);
    let (of_sender, of_receiver) = (
        again(forwarder.sender.perfmon("")),
        again(forwarder.perfmon("")),
    );
    let (receivers, (senders, [sent, refused])) = drops_during(of_receiver, || {
        drops_during(of_sender, || {
            forwarder.sender.set_rate(1e6);
            forwarder.testpmd.ask("stop");
            sleep(Duration::from_millis(100));
            forwarder.testpmd.ask("start");
            forwarder.sender.set_rate(0.0)
        })
    });
    assert_eq!(settled(|| forwarder.own_packets().unwrap()), sent);
    assert!(
        refused > 0 && lost_as(&senders, "refused") == refused,
        "{refused} {senders}"
    );
    assert_eq!(receivers["lost"], Value::Null);
    assert_has(
        &receivers["uncounted"].to_string(),
        &["rx-p0", "only the sender"],
    );
}

#[test]
#[cfg_attr(not(net_namespaces), ignore = "it needs root")]
fn a_drivers_misses_are_counted_and_given_to_their_stall() {
    let mut host = TestpmdOnLink::start();
    host.testpmd.0.command("watch stalls");
    let lost = host.lose_in_a_pause(Duration::from_millis(500));
    let drops: Value = host.testpmd.0.command("show drops json").parse().unwrap();
    assert!(
        lost > 0 && lost_as(&drops, "missed") == lost,
        "{lost} {drops}"
    );
    let stalls: Value = host.testpmd.0.command("stalls --json").parse().unwrap();
    let mut listed = stalls["stalls"].as_array().unwrap().iter();
    let pause = listed
        .find(|stall| stall["microseconds"].as_f64() > Some(450e3))
        .expect("the pause");
    assert!(pause["lost"].as_u64() > Some(0), "{pause}");
}

#[test]
fn ports_may_be_set_up_anew_while_they_are_read_and_a_stop_is_no_stall() {
    let mut testpmd = Testpmd::start(&[], 2);
    testpmd.0.command("watch stalls over 400000");
    for queues in [2, 1, 3, 1] {
        testpmd.ask("start");
        sleep(Duration::from_millis(200));
        for line in [
            "stop",
            "port stop all",
            &format!("port config all rxq {queues}"),
            "port start all",
        ] {
            testpmd.ask(line);
        }
    }
    sleep(Duration::from_millis(800));
    testpmd.ask("start");
    let stalls: Value = wait_for("its workers", || {
        let stalls: Value = run(&mut testpmd.0.perfmon("stalls --json"))
            .parse()
            .unwrap();
        stalls["workers"][1].is_object().then_some(stalls)
    });
    assert_eq!(stalls["total"], 0, "{stalls}");
}
