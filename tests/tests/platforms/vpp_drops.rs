//! The drops and the barrier of a real VPP, against its own counts and its sender's.

use std::thread::sleep;
use std::time::Duration;

use perfmon_tests::demo::wait_for;
use perfmon_tests::local::alone;
use perfmon_tests::product::{assert_has, run};
use perfmon_tests::scenarios::loss::{
    SLOW_COMMAND, VppOnLink, add_routes, drops_during, interface_count, lost_as, settled,
};
use perfmon_tests::vpp::Vpp;
use serde_json::{Value, json};

fn stalls_by(vpp: &Vpp, command: &str) -> Vec<Value> {
    let stalls: Value = vpp.ask("show perfmon stalls json").parse().unwrap();
    let listed = stalls["stalls"].as_array().unwrap().iter();
    listed
        .filter(|stall| stall["cause"] == "barrier" && stall["by"] == command)
        .cloned()
        .collect()
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn a_nodes_drops_have_its_counters_name_and_its_other_counters_are_none() {
    let _alone = alone();
    for has_worker in [false, true] {
        let vpp = Vpp::start(has_worker);
        let (drops, ()) = drops_during(
            |words| vpp.perfmon(words),
            || {
                vpp.forward("pg0", 1, 5000);
                vpp.send(9, "limit 3000");
                wait_for("the drops", || {
                    (interface_count(&vpp, "pg0", "drops") == 3000).then_some(())
                });
                vpp.tell("clear errors");
                // A bridge counts every packet as an error.
                vpp.ask("create packet-generator interface pg1");
                for line in [
                    "set interface ip address del pg0 all",
                    "set interface state pg1 up",
                    "set interface l2 xconnect pg0 pg1",
                    "set interface l2 xconnect pg1 pg0",
                ] {
                    vpp.tell(line);
                }
                vpp.forward("pg1", 1, 4000);
                assert_has(&vpp.ask("show errors"), &["L2 input packets"]);
            },
        );
        assert_eq!(
            json!([drops["lost"], drops["drops"][0]["kind"], drops["drops"][1]]),
            json!([3000, "dropped", null]),
            "{drops}"
        );
    }
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn what_is_punted_to_nobody_is_dropped() {
    let _alone = alone();
    let vpp = Vpp::start(true);
    vpp.forward("pg0", 1, 3000);
    vpp.tell("set interface mac address pg0 02:00:00:00:00:77");
    let (drops, ()) = drops_during(
        |words| vpp.perfmon(words),
        || {
            vpp.tell("packet-generator enable-stream stream");
            wait_for("the punts", || {
                (interface_count(&vpp, "pg0", "punt") == 3000).then_some(())
            });
        },
    );
    assert_eq!(
        json!([drops["lost"], drops["drops"][0]["reason"]]),
        json!([3000, "l3 mac mismatch"]),
        "{drops}"
    );
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn between_two_vpps_the_sender_counts_what_a_barrier_loses() {
    let _alone = alone();
    let (sender, receiver) = (Vpp::start(false), Vpp::start(true));
    let socket = receiver.folder().join("memif");
    for (vpp, role) in [(&receiver, "master"), (&sender, "slave")] {
        vpp.tell(&format!(
            "create memif socket id 1 filename {}",
            socket.display()
        ));
        vpp.ask(&format!(
            "create interface memif socket-id 1 {role} hw-addr 02:00:00:00:00:02"
        ));
        vpp.route_through("memif1/0", 2);
    }
    wait_for("the link", || {
        sender.ask("show memif").contains("connected").then_some(())
    });
    add_routes(&receiver, 5000);
    receiver.tell("perfmon watch stalls");
    let (drops, offered) = drops_during(
        |words| sender.perfmon(words),
        || {
            sender.send(2, "rate 1e6");
            receiver.ask(SLOW_COMMAND);
            sender.tell("packet-generator disable-stream stream");
            settled(|| sender.sent("memif1/0"))
        },
    );
    let lost = offered - settled(|| interface_count(&receiver, "memif1/0", "rx packets"));
    assert!(
        lost > 0 && lost_as(&drops, "refused") == lost,
        "{lost} {drops}"
    );
    assert_eq!(drops["drops"][0]["place"], "memif1/0-tx");
    let barriers = stalls_by(&receiver, SLOW_COMMAND);
    assert_eq!(
        json!([barriers.len(), barriers[0]["lost"]]),
        json!([1, null])
    );
}

#[test]
#[cfg_attr(not(all(vpp, net_namespaces)), ignore = "it needs VPP_PREFIX and root")]
fn in_interrupt_mode_each_barrier_is_listed_with_its_command_and_its_loss() {
    let _alone = alone();
    for has_worker in [true, false] {
        let mut host = VppOnLink::start(has_worker, "v2");
        add_routes(&host.vpp, 10_000);
        host.vpp.tell("perfmon watch stalls");
        let lost = Vec::from_iter((0..10).map(|_| host.lose_in(SLOW_COMMAND)));
        let drops: Value = host.vpp.ask("show perfmon drops json").parse().unwrap();
        assert_eq!(
            lost_as(&drops, "missed"),
            lost.iter().sum::<u64>(),
            "{drops}"
        );
        let barriers = stalls_by(&host.vpp, SLOW_COMMAND);
        assert_eq!(barriers.len(), 10);
        assert!(
            barriers
                .iter()
                .all(|barrier| barrier["lost"].as_u64() > Some(0)),
            "{lost:?} {:?}",
            Vec::from_iter(barriers.iter().map(|barrier| &barrier["lost"]))
        );
    }
}

#[test]
#[cfg_attr(not(all(vpp, net_namespaces)), ignore = "it needs VPP_PREFIX and root")]
fn in_interrupt_mode_no_sleep_is_a_stall_and_diagnose_leads_with_the_barrier() {
    let _alone = alone();
    let mut host = VppOnLink::start(true, "v2");
    host.vpp.tell("perfmon watch stalls");
    host.sender.set_rate(20_000.0);
    for _ in 0..3 {
        host.vpp.ask("show runtime");
        sleep(Duration::from_secs(1));
    }
    let stalls: Value = host.vpp.ask("show perfmon stalls json").parse().unwrap();
    let mut sums = stalls["sums"].as_array().unwrap().iter();
    assert!(
        sums.all(|sum| sum["cause"] != "slept"),
        "{}",
        stalls["sums"]
    );

    add_routes(&host.vpp, 30_000);
    host.sender.set_rate(200_000.0);
    let mut diagnose = host.vpp.perfmon("diagnose --seconds 3");
    let diagnose = std::thread::spawn(move || run(&mut diagnose));
    sleep(Duration::from_secs(1));
    host.vpp.ask(SLOW_COMMAND);
    assert_has(
        &diagnose.join().unwrap(),
        &["Finding 1: workers stall at the barrier, for `show ip fib`, and"],
    );
}
