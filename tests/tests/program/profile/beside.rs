//! A profile leaves other runs, and the host, as they were.

use std::process::Stdio;

use perfmon_tests::demo::{refusal, wait_for};
use perfmon_tests::local::row;
use perfmon_tests::product::assert_has;

use super::support::{host, percent, short_profile};

#[test]
fn a_bundle_stays_exact_while_profiles_come_and_go() {
    for (form, sampling) in [
        ("call", "every 1"),
        ("pair", "every 1"),
        ("pair", "every 7"),
    ] {
        let host = host(&[form, "faults"]);
        host.command(&format!("start bundle page-faults type node {sampling}"));
        let profile = short_profile(&host);
        assert!(percent(&profile, |row| row["node"] == "acl") > 20.0);
        host.command("stop");
        let statistics = host.json("show statistics json");
        let calls = |node| row(&statistics, node)["calls"].as_u64().unwrap();
        assert!(calls("acl").abs_diff(calls("input")) <= 1, "{statistics}");
        let faults = |node| row(&statistics, node)["metrics"]["minor_faults_per_packet"].as_f64();
        assert!((32.0 * faults("acl").unwrap() - 1.0).abs() < 0.001);
        assert!(faults("input").unwrap() < 1e-4, "{statistics}");
    }
}

#[test]
fn clients_that_are_killed_leave_nothing_sampling() {
    let host = host(&[]);
    let mut client = host.perfmon("profile --seconds 600");
    client.stdout(Stdio::null());
    let clients = [(); 4].map(|()| client.spawn().unwrap());
    wait_for("four profiles", || {
        let runs = host.command("show active-bundle");
        (runs.matches("perfmon profile").count() == 4).then_some(())
    });
    assert_has(&refusal(&mut client), &["4 profiles run already"]);
    for mut client in clients {
        client.kill().unwrap();
        client.wait().unwrap();
    }
    wait_for("the events' end", || {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", host.pid())).unwrap();
        (host.perf_descriptors() == 0 && !maps.contains("perf_event")).then_some(())
    });
}
