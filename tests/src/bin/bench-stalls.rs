//! How well a watch finds planted stalls, and what an hour of a storm does to it. `tests/bench` runs it.

use std::fs;
use std::time::{Duration, Instant};

use perfmon_tests::product::is_root;
use perfmon_tests::scenarios::loss::{SLOW_COMMAND, VppOnLink, add_routes};
use perfmon_tests::stalling::{listed, score, start, watch};
use perfmon_tests::vpp;
use serde_json::Value;

/// An hour of 10,000 a second.
const STORM: u64 = 36_000_000;

/// Barriers of a real VPP on af_packet, against what its sender and it differ by.
fn barriers() {
    if vpp::prefix().is_none() || !is_root() {
        println!("VPP's barriers are not measured: that needs VPP_PREFIX and root");
        return;
    }
    let mut host = VppOnLink::start(true, "v2");
    add_routes(&host.vpp, 10_000);
    host.vpp.tell("perfmon watch stalls");
    let (mut found, mut right_loss, mut after) = (0, 0, Value::from(0));
    for _ in 0..100 {
        let lost = host.lose_in(SLOW_COMMAND);
        let asked = format!("show perfmon stalls after {after} json");
        let stalls: Value = host.vpp.ask(&asked).parse().unwrap();
        let barrier = listed(&stalls)
            .iter()
            .find(|stall| stall["cause"] == "barrier" && stall["by"] == SLOW_COMMAND);
        let told = barrier.and_then(|stall| stall["lost"].as_u64());
        found += u32::from(barrier.is_some());
        right_loss += u32::from(told.is_some_and(|told| told.abs_diff(lost) <= lost / 10));
        after = stalls["last_number"].clone();
    }
    println!("VPP on af_packet: of 100 barriers, {found} found, {right_loss} with the right loss");
}

fn main() {
    barriers();
    for (what, cause) in [
        ("faults", "page_faults"),
        ("sleep", "slept"),
        ("preempt", "preempted"),
        ("spin", "unexplained"),
    ] {
        let host = start(&["call", what]);
        let stalls = watch(&host, "");
        for place in ["nat", "timers", "gap"] {
            println!(
                "{what} in {place}\t{:?}",
                score(&host, &stalls, place, cause)
            );
        }
    }

    for (form, what, cause) in [
        ("ring", "faults", "page_faults"),
        ("ring", "sleep", "slept"),
        ("napping", "sleep", "slept"),
        ("ring", "preempt", "preempted"),
        ("ring", "spin", "unexplained"),
        ("ring", "held", "barrier"),
    ] {
        let host = start(&[form, what, "34"]);
        let stalls = watch(&host, "");
        for place in ["nat", "timers", "gap"] {
            println!(
                "{form}: {what} in {place}\t{:?}",
                score(&host, &stalls, place, cause)
            );
        }
    }

    let host = start(&["call", "storm", &STORM.to_string()]);
    host.command("watch stalls over 1");
    host.signal(libc::SIGUSR1);
    let began = Instant::now();
    while !host.output().ends_with("done\n") {
        std::thread::sleep(Duration::from_secs(10));
        let status = fs::read_to_string(format!("/proc/{}/status", host.pid())).unwrap();
        let resident = status.lines().find(|line| line.starts_with("VmRSS"));
        println!("{:.0?}\t{}", began.elapsed(), resident.unwrap());
    }
    let stalls = host.json("show stalls last 0 json");
    println!("{STORM} planted; total {}", stalls["total"]);
    println!("{}\n{}", stalls["workers"], stalls["sums"]);
}
