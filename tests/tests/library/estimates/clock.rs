//! The real hook with the clock and the kernel's own events, on this thread.

use std::thread;
use std::time::{Duration, Instant};

use perfmon_plugin::{NodeId, Worker};
use perfmon_tests::local::{dispatch, host, ok, row, statistics};
use perfmon_tests::model::Row;
use perfmon_tests::product::cpus;
use perfmon_tests::scripted::spin;

/// Returns the seconds that the work took, by the system's clock.
fn timed(worker: &mut Worker, node: NodeId, work: impl FnOnce() -> u32) -> f64 {
    worker.begin(node);
    let began = Instant::now();
    let packets = work();
    let seconds = began.elapsed().as_secs_f64();
    worker.end(packets);
    seconds
}

fn sleep(milliseconds: u64, packets: u32) -> u32 {
    thread::sleep(Duration::from_millis(milliseconds));
    packets
}

#[test]
fn the_median_of_calls_that_take_seconds_is_right_and_not_called_exact() {
    let (perfmon, mut worker, node) = host();
    ok(&perfmon, "perfmon start bundle runtime every 1");
    let mut times = [2000, 2000, 6000].map(|ms| timed(&mut worker, node, || sleep(ms, 1)));
    times.sort_by(f64::total_cmp);
    let statistics = statistics(&perfmon, "");
    let row = Row(row(&statistics, "lookup"));
    for (metric, truth) in [("p50_ns", 1e9 * times[1]), ("p99_ns", 1e9 * times[2])] {
        let (error, bound) = (
            (row.metric(metric) - truth).abs(),
            row.bound(metric).unwrap(),
        );
        assert!(
            error < 0.03 * truth && bound > 0.0 && bound < 0.03 * truth,
            "{}",
            row.0
        );
    }
}

#[test]
fn a_long_empty_poll_is_told_of_and_a_sampled_maximum_has_a_caveat() {
    let (perfmon, mut worker, node) = host();
    let rx = perfmon.register_node("rx").unwrap();
    ok(&perfmon, "perfmon start bundle runtime every 1");
    dispatch(&mut worker, rx, 4, 2);
    timed(&mut worker, rx, || sleep(300, 0));
    let json = statistics(&perfmon, "");
    assert!(
        Row(row(&json, "rx")).has_flag("max_ns", "longer_empty_poll"),
        "{json}"
    );
    let longest = &json["instances"][0]["longest_empty_poll"];
    assert!(
        longest["ns"].as_f64() > Some(295e6) && longest["node"] == "rx",
        "{json}"
    );
    let table = ok(&perfmon, "show perfmon statistics");
    assert!(table.contains("An empty poll of rx took"), "{table}");

    ok(&perfmon, "perfmon stop");
    ok(&perfmon, "perfmon start bundle runtime budget 1");
    dispatch(&mut worker, node, 4, 100_000);
    let json = statistics(&perfmon, "");
    assert!(
        Row(row(&json, "lookup")).has_flag("max_ns", "not_every_call"),
        "{json}"
    );
}

#[test]
fn a_workers_time_is_divided_as_it_was_spent() {
    let (perfmon, mut worker, node) = host();
    let idle = perfmon.register_node("idle").unwrap();
    ok(&perfmon, "perfmon start bundle runtime every 1");
    let (mut busy, mut empty) = (0.0, 0.0);
    for _ in 0..500 {
        busy += timed(&mut worker, node, || spin(500));
        empty += timed(&mut worker, idle, || spin(300) - 32);
        spin(200);
    }
    ok(&perfmon, "perfmon stop");
    let json = statistics(&perfmon, "");
    let instance = &json["instances"][0];
    let wall = instance["seconds"].as_f64().unwrap();
    for (field, seconds) in [
        ("busy_percent", busy),
        ("empty_poll_percent", empty),
        ("between_percent", wall - busy - empty),
    ] {
        let error = instance[field].as_f64().unwrap() - 100.0 * seconds / wall;
        assert!(error.abs() < 3.0, "{field} is off by {error}: {instance}");
    }
    let table = ok(&perfmon, "show perfmon statistics");
    assert!(table.contains("% in empty polls, "), "{table}");
    assert!(
        table.contains("idle") && !table.contains("by zero"),
        "{table}"
    );
    assert!(!table.contains("no dispatch"), "{table}");
}

#[test]
fn a_thread_with_no_packets_is_not_in_the_merged_time() {
    let (perfmon, mut worker, node) = host();
    thread::scope(|scope| {
        let (attached, has_attached) = std::sync::mpsc::channel();
        let (_stay, ended) = std::sync::mpsc::channel::<()>();
        let perfmon = &perfmon;
        scope.spawn(move || {
            let _timers = perfmon.attach_worker("timers").unwrap();
            attached.send(()).unwrap();
            ended.recv().unwrap_err();
        });
        has_attached.recv().unwrap();
        ok(perfmon, "perfmon start bundle runtime every 1");
        (0..500).for_each(|_| _ = timed(&mut worker, node, || spin(500)));
        ok(perfmon, "perfmon stop");
    });
    let busy = |words| statistics(&perfmon, words)["instances"][0]["busy_percent"].clone();
    assert!(busy("").is_f64() && busy("merged") == busy(""));
}

#[test]
fn a_rare_long_node_makes_the_shares_rough() {
    let (perfmon, mut worker, node) = host();
    let rare = perfmon.register_node("rare").unwrap();
    ok(&perfmon, "perfmon start bundle runtime every 1000");
    for _ in 0..10 {
        (0..10_000).for_each(|_| _ = timed(&mut worker, node, || spin(1)));
        timed(&mut worker, rare, || sleep(20, 1));
    }
    let instance = &statistics(&perfmon, "")["instances"][0];
    let is_unknown = instance["busy_percent"].is_null();
    assert!(
        is_unknown || instance["time_is_rough"] == true,
        "{instance}"
    );
}

#[test]
fn a_worker_that_shares_its_cpu_is_warned_of_and_one_that_sleeps_has_lost_nothing() {
    let pin = || {
        assert!(core_affinity::set_for_current(core_affinity::CoreId {
            id: cpus()[0]
        }))
    };
    let (perfmon, mut worker, node) = host();
    let preempted = || statistics(&perfmon, "")["instances"][0]["preempted_percent"].as_f64();
    ok(&perfmon, "perfmon start bundle runtime every 1");
    timed(&mut worker, node, || sleep(3000, 1));
    assert!(preempted().unwrap() < 20.0);

    pin();
    ok(&perfmon, "perfmon clear");
    thread::scope(|scope| {
        (0..2).for_each(|_| _ = scope.spawn(|| spin(1_000_000)));
        timed(&mut worker, node, || spin(1_000_000));
        ok(&perfmon, "perfmon stop");
    });
    let at_the_stop = preempted();
    assert!(at_the_stop > Some(50.0), "{at_the_stop:?}");
    let table = ok(&perfmon, "show perfmon statistics");
    assert!(table.contains("Warning: it waited for a CPU"), "{table}");
    thread::scope(|scope| [scope.spawn(|| spin(50_000)).join().unwrap(), spin(50_000)]);
    assert_eq!(preempted(), at_the_stop);
}

#[test]
fn rare_events_among_many_packets_do_not_look_like_none() {
    let (perfmon, mut worker, node) = host();
    ok(
        &perfmon,
        "perfmon start bundle page-faults type node every 1",
    );
    let mut pages = memmap2::MmapMut::map_anon(400 * 4096).unwrap();
    for page in pages.chunks_mut(4096) {
        timed(&mut worker, node, || {
            // SAFETY: it is a byte of the mapping.
            unsafe { page.as_mut_ptr().write_volatile(1) };
            100_000
        });
    }
    let table = ok(&perfmon, "show perfmon statistics");
    assert!(table.contains(" 0.000010 "), "{table}");
}
