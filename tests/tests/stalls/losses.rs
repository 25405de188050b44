//! Stalls that overflow a ring, with the packets that they lose.

use std::process::{Command, Stdio};

use perfmon_tests::c_host::CHost;
use perfmon_tests::demo::wait_for;
use perfmon_tests::guest::Guest;
use perfmon_tests::local::alone;
use perfmon_tests::product::assert_has;
use perfmon_tests::stalling::{listed, planted, start, watch};
use serde_json::Value;

/// The guest's clock counts instructions, so no stall of the machine's shares a loss there.
#[test]
fn each_has_its_cause_and_its_loss() {
    let _alone = alone();
    let cases = [("ring held", "barrier"), ("ring sleep", "slept")];
    let guest = Guest::arm64().with_c_host("tests/hosts/stalling.c");
    let outputs = guest.run(&cases.map(|(what, _)| format!("stalling - {what} 1")));
    for (output, (_, cause)) in outputs.iter().zip(cases) {
        let (output, stalls) = output.text().split_at(output.text().find('{').unwrap());
        let stalls: Value = stalls.parse().unwrap();
        let planted = planted(output, &stalls);
        let long = listed(&stalls)
            .iter()
            .filter(|stall| stall["microseconds"].as_f64() > Some(1000.0));
        assert_eq!((planted.len(), long.count()), (3, 3), "{}", stalls["sums"]);
        for planted in planted {
            assert!(
                planted.lost > 18_000 && planted.has_right_loss(),
                "{planted:?}"
            );
            assert_eq!(planted.stall["cause"], cause);
            assert_eq!(planted.stall["by"] == "show sessions", cause == "barrier");
        }
    }
}

/// The guest's timers are too coarse for a nap of 50 µs.
#[test]
fn a_poller_that_naps_has_each_long_sleep_listed_with_a_loss() {
    let _alone = alone();
    let host = start(&["napping", "sleep", "3"]);
    let stalls = watch(&host, "");
    let output = host.output();
    let planted = planted(&output, &stalls);
    assert_eq!(planted.len(), 9);
    for planted in planted {
        let slept = planted.stall["parts"]["slept"].as_f64();
        assert!(
            slept > Some(10_000.0) && planted.stall["lost"].as_u64() > Some(0),
            "{planted:?}"
        );
    }
}

#[test]
fn diagnose_leads_with_the_barrier_and_its_packets() {
    let _alone = alone();
    let host = start(&["ring", "held", "1000"]);
    host.signal(libc::SIGUSR1);
    let diagnosis = host.command("diagnose --seconds 1");
    // A busy machine's own stalls may lose even more.
    let mut findings = diagnosis.lines().filter(|line| line.starts_with("Finding"));
    assert_has(
        findings.clone().next().expect(&diagnosis),
        &["packets were lost"],
    );
    assert!(
        findings.any(|line| line.contains("barrier, for `show sessions`, and")),
        "{diagnosis}"
    );
}

#[test]
#[cfg_attr(
    not(time_namespaces),
    ignore = "it needs root, and a kernel with time namespaces"
)]
fn a_time_namespace_hides_no_cause() {
    let _alone = alone();
    let (host, mut command) = (CHost::build("stalling", &[]), Command::new("unshare"));
    command
        .args(["--time", "--monotonic", "1000", "--fork", "--kill-child"])
        .stderr(Stdio::null());
    command.arg(host.path("host"));
    let host = host.start_as(command, &["call", "sleep", "5"]);
    host.command("watch stalls");
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", host.pid())).unwrap();
    perfmon_tests::c_host::signal_process(children.trim().parse().unwrap(), libc::SIGUSR1);
    wait_for("its end", || {
        host.output().ends_with("done\n").then_some(())
    });
    let (output, stalls) = (host.output(), host.json("stalls --json"));
    for planted in planted(&output, &stalls) {
        assert!(
            planted.stall["parts"]["slept"].as_f64() > Some(0.0),
            "{planted:?}"
        );
    }
}

#[test]
fn a_spin_of_two_milliseconds_has_its_function() {
    let _alone = alone();
    let host = start(&["call", "grind", "10"]);
    let stalls = watch(&host, "");
    let output = host.output();
    let planted = planted(&output, &stalls);
    // The timer stands still while a hypervisor has the CPU, so only those that it did not stretch count.
    let plain = planted.iter().filter(|planted| planted.length[0] < 3500.0);
    let places = Vec::from_iter(
        plain.map(|planted| planted.stall["code"]["place"].as_str().unwrap_or("none")),
    );
    // It looks at the clock now and then, too, and a timer that fires in another interrupt has no place.
    let in_grind = places
        .iter()
        .filter(|place| place.starts_with("stalling.c:") && place.ends_with("in grind_for"));
    assert!(
        !places.is_empty() && in_grind.count() + 2 >= places.len(),
        "{places:?}"
    );
}
