//! Many workers, many nodes, and the pauses that commands cause.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use perfmon_plugin::internal::Privilege;
use perfmon_tests::local::{dispatch, ok, perfmon, statistics, status};
use perfmon_tests::scripted::spin;

use crate::steps::{empty_node, hooked};
use crate::timing::median;

pub fn all() {
    show(1000);
    show(10_000);
    workers();
    pauses();
    budgets();
}

/// Nanoseconds of the calling thread's own CPU time.
fn own_time() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn show(nodes: u32) {
    let perfmon = perfmon();
    let ids: Vec<_> = (0..nodes)
        .map(|n| perfmon.register_node(&format!("node-{n}")).unwrap())
        .collect();
    let mut workers: Vec<_> = (0..64)
        .map(|w| perfmon.attach_worker(&format!("w{w}")).unwrap())
        .collect();
    ok(&perfmon, "perfmon start bundle runtime");
    for worker in &mut workers {
        ids.iter().for_each(|&node| dispatch(worker, node, 32, 20));
    }
    // This sets the peak of resident memory back to what is resident now.
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let resident = status("VmRSS");
    let times = (0..5).map(|_| {
        let started = Instant::now();
        assert!(ok(&perfmon, "show perfmon statistics").len() > 64 * 50 * nodes as usize);
        started.elapsed().as_secs_f64() * 1e3
    });
    let (milliseconds, mebibytes) = (median(times.collect()), (status("VmHWM") - resident) / 1024);
    println!("show, 64 workers x {nodes} nodes\t{milliseconds:.0} ms\t{mebibytes} MiB");
}

/// Each worker's own CPU time for a measured dispatch, relative to a worker alone.
fn workers() {
    let cost = |workers: usize| {
        let (perfmon, ready) = (perfmon(), Barrier::new(workers));
        let node = perfmon.register_node("node").unwrap();
        ok(&perfmon, "perfmon start bundle runtime");
        let work = || {
            let mut worker = perfmon.attach_worker("w").unwrap();
            ready.wait();
            let started = own_time();
            hooked(&mut worker, node, black_box(empty_node), 400_000);
            (own_time() - started) as f64
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
            median(
                threads
                    .into_iter()
                    .map(|thread| thread.join().unwrap())
                    .collect(),
            )
        })
    };
    for count in [2, 8, 64] {
        let ratio = median((0..5).map(|_| cost(count) / cost(1)).collect());
        println!("cost for each of {count} workers, over one alone\t{ratio:.2}");
    }
}

/// The overhead of a worker that takes turns to dispatch seven nodes and to sleep, for so long.
pub fn budgets() {
    for budget in [1.0, 0.1, 0.01] {
        for milliseconds in [0, 1, 10, 100] {
            let perfmon = perfmon();
            let nodes = (0..7).map(|n| perfmon.register_node(&format!("n{n}")).unwrap());
            let (nodes, turn) = (Vec::from_iter(nodes), Duration::from_millis(milliseconds));
            let mut worker = perfmon.attach_worker("w0").unwrap();
            ok(
                &perfmon,
                &format!("perfmon start bundle runtime budget {budget}"),
            );
            let (started, mut woke) = (Instant::now(), Instant::now());
            while started.elapsed() < Duration::from_secs(3) {
                for &node in &nodes {
                    worker.begin(node);
                    worker.end(spin(20));
                }
                if woke.elapsed() >= turn {
                    thread::sleep(turn);
                    woke = Instant::now();
                }
            }
            let shown = statistics(&perfmon, "");
            let overhead = shown["instances"][0]["sampling_percent"].as_f64().unwrap();
            let samples = &shown["rows"][0]["measured"];
            println!(
                "budget {budget}, turns of {milliseconds} ms\t{overhead:.4}%\t{samples} samples a node"
            );
        }
    }
}

/// The longest dispatch of a busy worker, in its own CPU time, while and just after a command runs.
fn pauses() {
    let (perfmon, longest, is_done) = (perfmon(), AtomicU64::new(0), AtomicBool::new(false));
    let nodes: Vec<_> = (0..400)
        .map(|n| perfmon.register_node(&format!("n{n}")).unwrap())
        .collect();
    let cores = core_affinity::get_core_ids().unwrap();
    let work = || {
        core_affinity::set_for_current(cores[cores.len() - 1]);
        let (mut worker, mut before) = (perfmon.attach_worker("w0").unwrap(), own_time());
        for &node in nodes
            .iter()
            .step_by(57)
            .cycle()
            .take_while(|_| !is_done.load(Relaxed))
        {
            dispatch(&mut worker, node, 4, 1);
            let now = own_time();
            longest.fetch_max(now - std::mem::replace(&mut before, now), Relaxed);
        }
    };
    thread::scope(|scope| {
        scope.spawn(work);
        core_affinity::set_for_current(cores[0]);
        // The last has two groups, so it rotates. It takes privilege.
        let rotating = Privilege::Kernel
            .check()
            .map(|()| "events page-faults,msr/tsc/");
        for bundle in ["bundle runtime", "bundle page-faults type node"]
            .into_iter()
            .chain(rotating)
        {
            let start = format!("perfmon start {bundle}");
            // With no command at all, interrupts alone make the longest dispatch.
            let lines = [
                "",
                &start,
                "show perfmon statistics",
                "perfmon clear",
                "perfmon stop",
            ];
            let mut pauses = lines.map(|_| Vec::new());
            for _ in 0..200 {
                for (line, pauses) in lines.iter().zip(&mut pauses) {
                    longest.store(0, Relaxed);
                    if !line.is_empty() {
                        ok(&perfmon, line);
                    }
                    thread::sleep(Duration::from_micros(500));
                    pauses.push(longest.load(Relaxed) as f64 / 1e3);
                }
            }
            for (line, mut pauses) in lines.into_iter().zip(pauses) {
                pauses.sort_by(f64::total_cmp);
                let line = if line.is_empty() { "no command" } else { line };
                let [median, p95, most] = [100, 190, 199].map(|rank| pauses[rank]);
                println!(
                    "pause in us, {bundle}: {line}\tmedian {median:.1}\tp95 {p95:.1}\tmost {most:.1}"
                );
            }
        }
        is_done.store(true, Relaxed);
    });
}
