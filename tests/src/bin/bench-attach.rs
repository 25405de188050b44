//! Attaches to dataplanes at full load: `bench-attach [pauses|rounds|kills] [PROGRAM...]`.

use std::time::{Duration, Instant};

use perfmon_tests::scenarios::Running;
use perfmon_tests::vpp;

const STARTS: usize = 8;
const ROUNDS_OF_A_START: usize = 8;
const ROUNDS: usize = 1000;
/// Until then the allocator may still be filling its pages.
const WARM_ROUNDS: usize = 100;
const KILLS: usize = 200;
/// Only a process's first attach loads the library, so the kills need many processes.
const KILLS_OF_A_START: usize = 10;

fn summary(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |share: f64| times[(share * (times.len() - 1) as f64) as usize].as_micros();
    format!(
        "median {}, 90th percentile {}, most {} µs",
        at(0.5),
        at(0.9),
        at(1.0)
    )
}

/// The machine's own noise is that of a command of the same length which only looks from outside.
fn pauses(name: &str) {
    let [mut first, mut again, mut detach, mut noise, mut table] = [const { Vec::new() }; 5];
    for _ in 0..STARTS {
        let host = Running::start(name);
        std::thread::sleep(Duration::from_millis(500));
        for round in 0..ROUNDS_OF_A_START {
            let began = Instant::now();
            let gap = host.longest_gap(|| drop(host.command("attach PID")));
            let length = began.elapsed();
            if round == 0 { &mut first } else { &mut again }.push(gap);
            host.measure();
            table.push(began.elapsed());
            detach.push(host.longest_gap(|| drop(host.command("detach PID"))));
            noise.push(host.longest_gap(|| {
                let began = Instant::now();
                host.command("hosts");
                std::thread::sleep(length.saturating_sub(began.elapsed()));
            }));
        }
    }
    for (what, times) in [
        ("the worker's longest gap with no attach", noise),
        ("in a first attach", first),
        ("in a later one", again),
        ("in a detach", detach),
        ("the time to the first table", table),
    ] {
        println!("{name}: {what}: {}", summary(times));
    }
}

fn rounds(name: &str) {
    let host = Running::start(name);
    let (footprint, mut sizes) = (host.footprint(), Vec::new());
    for round in 1..=ROUNDS {
        host.command("attach PID");
        host.measure();
        host.command("detach PID");
        host.assert_has(&footprint);
        if [WARM_ROUNDS, ROUNDS].contains(&round) {
            let mappings = host.read("maps").lines().count();
            sizes.push(format!(
                "{} KiB and {mappings} mappings after {round}",
                host.resident()
            ));
        }
    }
    println!("{name}: {ROUNDS} rounds; {}", sizes.join(", "));
}

fn kills(name: &str) {
    let (mut random, mut hits) = (fastrand::Rng::with_seed(1), 0);
    let host = Running::start(name);
    let lengths = ["attach PID", "detach PID"].map(|words| {
        let began = Instant::now();
        host.command(words);
        began.elapsed()
    });
    drop(host);
    for _ in 0..KILLS / KILLS_OF_A_START {
        let host = Running::start(name);
        let footprint = host.footprint();
        for round in 0..KILLS_OF_A_START {
            let mut kill = |words, length: Duration| {
                hits += usize::from(host.kill_after(words, length.mul_f64(random.f64())));
                host.assert_forwards();
            };
            kill("attach PID", lengths[0]);
            // Each of the first rounds takes up what the last has left half done.
            if round >= KILLS_OF_A_START / 2 {
                host.command("attach PID");
                host.measure();
                kill("detach PID", lengths[1]);
            }
        }
        host.command("attach PID");
        host.measure();
        host.command("detach PID");
        host.assert_has(&footprint);
    }
    println!("{name}: {KILLS} rounds; {hits} kills hit a running perfmon");
}

fn main() {
    let words = Vec::from_iter(std::env::args().skip(1));
    let chosen = |all: &[&'static str]| {
        let named = Vec::from_iter(
            all.iter()
                .copied()
                .filter(|name| words.iter().any(|word| word == name)),
        );
        if named.is_empty() {
            all.to_vec()
        } else {
            named
        }
    };
    for part in chosen(&["pauses", "rounds", "kills"]) {
        for name in chosen(&["testpmd", "l3fwd-graph", "ovs", "vpp"]) {
            match part {
                _ if name == "vpp" && vpp::prefix().is_none() => {
                    println!("vpp: skipped, since VPP_PREFIX is not set")
                }
                "pauses" => pauses(name),
                "rounds" => rounds(name),
                _ => kills(name),
            }
        }
    }
}
