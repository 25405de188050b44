//! How well a watch finds planted stalls, and what an hour of a storm does to it. `tests/bench` runs it.

use std::fs;
use std::time::{Duration, Instant};

use perfmon_tests::stalling::{score, start, watch};

/// An hour of 10,000 a second.
const STORM: u64 = 36_000_000;

fn main() {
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
