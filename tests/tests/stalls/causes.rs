//! Each stall is found, with its cause and no other.

use std::process::Command;

use perfmon_tests::c_host::CHost;
use perfmon_tests::demo::wait_for;
use perfmon_tests::guest::Guest;
use perfmon_tests::local::{self, alone, ok};
use perfmon_tests::product::{self, assert_has, root};
use perfmon_tests::stalling::{listed, planted, start, watch};
use serde_json::{Value, json};

/// Each of `count` planted stalls is listed with its length, and the kernel's records of its cause.
/// A hypervisor can stretch any of them unseen, which leaves it unexplained but gives no other cause.
#[track_caller]
fn assert_found(output: &str, stalls: &Value, cause: &str, count: usize) {
    let planted = planted(output, stalls);
    assert_eq!(planted.len(), count);
    for planted in planted {
        let stall = planted.stall;
        assert!(planted.has_right_length(), "{planted:?}");
        assert!(
            stall["cause"] == cause || stall["cause"] == "unexplained",
            "{stall}"
        );
        assert!(
            cause == "unexplained" || stall["parts"][cause].as_f64() > Some(0.0),
            "{stall}"
        );
    }
}

/// The guest's clock counts instructions, so nothing there stretches a stall.
#[test]
fn on_an_exact_clock_every_stall_has_its_cause() {
    let _alone = alone();
    let cases = [
        ("call faults", "page_faults"),
        ("pair sleep", "slept"),
        ("call preempt", "preempted"),
        ("pair spin", "unexplained"),
    ];
    let guest = Guest::arm64().with_c_host("tests/hosts/stalling.c");
    let outputs = guest.run(&cases.map(|(what, _)| format!("stalling - {what} 5")));
    for (output, (_, cause)) in outputs.iter().zip(cases) {
        let (output, stalls) = output.text().split_at(output.text().find('{').unwrap());
        let stalls = stalls.parse().unwrap();
        assert_found(output, &stalls, cause, 15);
        for planted in planted(output, &stalls) {
            assert_eq!(planted.stall["cause"], cause, "{planted:?}");
        }
    }
}

fn of<'a>(stalls: &'a Value, node: &str, cause: &str) -> &'a Value {
    let is_it = |it: &&Value| it["node"] == node && it["cause"] == cause;
    let mut all: Vec<_> = listed(stalls).iter().filter(is_it).collect();
    assert!(!all.is_empty(), "{}", stalls["sums"]);
    all.swap_remove(all.len() / 2)
}

fn count(stalls: &Value, test: impl Fn(&Value) -> bool) -> u64 {
    let sums = stalls["sums"].as_array().unwrap().iter();
    let sums = sums.filter(|it| test(it));
    sums.map(|it| it["stalls"].as_u64().unwrap()).sum()
}

#[test]
fn a_stall_in_the_c_library_has_the_hosts_line_that_called_it() {
    let _alone = alone();
    let host = start(&["call", "wipe", "5"]);
    let stalls = watch(&host, "");
    let source = std::fs::read_to_string(root().join("tests/hosts/stalling.c")).unwrap();
    let line = 1 + source.lines().position(|it| it.contains("WIPE")).unwrap();
    let code = &of(&stalls, "nat", "page_faults")["code"];
    assert_has(
        code["place"].as_str().unwrap(),
        &[&format!(", called from wipe at stalling.c:{line}")],
    );
    assert!(code["stack"].is_null());
}

#[test]
fn page_faults_are_found_with_their_number_mapping_and_line() {
    let _alone = alone();
    let host = start(&["call", "faults"]);
    let stalls = watch(&host, "");
    assert_found(&host.output(), &stalls, "page_faults", 300);
    let stall = of(&stalls, "nat", "page_faults");
    let facts = json!([stall["faults"], stall["mapping"], stall["packets"]]);
    assert_eq!(facts, json!([200, "[anonymous]", 32]));
    let source = std::fs::read_to_string(root().join("tests/hosts/stalling.c")).unwrap();
    let line = 1 + source.lines().position(|it| it.contains("TOUCH")).unwrap();
    assert_eq!(
        stall["code"]["place"],
        format!("stalling.c:{line} in touch")
    );
    let nodes = |side: &str| -> Value {
        let dispatches = stall[side].as_array().unwrap().iter();
        dispatches.map(|it| it["node"].clone()).collect()
    };
    assert_eq!(
        nodes("before"),
        json!(["timers", "rx", "nat", "timers", "rx"])
    );
    assert_eq!(
        nodes("after"),
        json!(["timers", "rx", "nat", "timers", "rx"])
    );

    let host = start(&["pair", "file", "10"]);
    let stalls = watch(&host, "");
    let file = json!(host.path("host"));
    assert_eq!(of(&stalls, "nat", "page_faults")["mapping"], file);
}

#[test]
fn sleeps_preemptions_and_spins_are_told_apart_without_privilege() {
    let _alone = alone();
    for (form, what, cause, advice) in [
        ("pair", "sleep", "slept", "blocking calls"),
        ("call", "preempt", "preempted", "a CPU of its own"),
        ("pair", "spin", "unexplained", "`perfmon profile"),
    ] {
        let host = start(&[form, what]);
        let stalls = watch(&host, "");
        assert_found(&host.output(), &stalls, cause, 300);
        assert_eq!(of(&stalls, "nat", cause)["by"], Value::Null);
        let text = host.command("stalls").replace("\n  ", " ");
        assert_has(&text, &[advice, "With CAP_PERFMON"]);
    }
}

/// Runs the program in its arguments where tracefs is mounted.
fn with_tracefs() -> Command {
    let script = "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
                  exec \"$@\"";
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]);
    command
}

#[test]
#[cfg_attr(
    not(irq_tracepoints),
    ignore = "it needs root, and a kernel with tracefs"
)]
fn privilege_shows_who_preempts_and_where_it_sleeps() {
    let _alone = alone();
    for (what, cause, field, name) in [
        ("preempt", "preempted", "/by", "stats-thread"),
        (
            "sleep",
            "slept",
            "/code/place",
            "nanosleep, called from nap at stalling.c:",
        ),
    ] {
        let mut command = with_tracefs();
        let host = CHost::build("stalling", &[]);
        command.arg(host.path("host"));
        let host = host.start_as(command, &["call", what, "30"]);
        let stalls = watch(&host, "");
        let output = host.output();
        assert_found(&output, &stalls, cause, 90);
        let mut explained = planted(&output, &stalls);
        explained.retain(|planted| planted.stall["cause"] == cause);
        assert!(!explained.is_empty(), "{stalls}");
        for planted in explained {
            assert_has(&planted.stall.pointer(field).unwrap().to_string(), &[name]);
        }
        assert_eq!(stalls["notes"], json!([]));
    }
}

#[test]
#[cfg_attr(
    not(irq_tracepoints),
    ignore = "it needs root, and a kernel with tracefs"
)]
fn the_demos_slow_interrupt_is_named_with_privilege() {
    let _alone = alone();
    let mut command = with_tracefs();
    // Only the folder and the socket of this host are used.
    let script = "exec \"$0\" demo --plant stall:interrupt --socket \"$1\"";
    command.args(["sh", "-c", script]);
    command.arg(product::release().join("perfmon"));
    let host = CHost::build("stalling", &[]).start_as(command, &[]);
    let stalls = host.json("stalls --seconds 3 --over 60 --json");
    // The machine's own devices interrupt it too.
    let is_planted = |it: &&Value| {
        let by_timer = it["by"].as_str().is_some_and(|by| by.contains("timer"));
        it["node"] == "ip4-rewrite" && it["cause"] == "interrupt" && by_timer
    };
    let planted = listed(&stalls).iter().filter(is_planted).count();
    assert!(planted >= 2, "{}", stalls["sums"]);
}

#[test]
#[cfg_attr(
    not(irq_tracepoints),
    ignore = "it needs root, and a kernel with tracefs"
)]
fn only_a_watch_that_was_asked_for_opens_tracepoints() {
    let _alone = alone();
    let (host, mut command) = (CHost::build("stalling", &[]), with_tracefs());
    command.arg(host.path("host"));
    let host = host.start_as(command, &["call", "spin"]);
    let mut diagnose = host.perfmon("diagnose --seconds 600");
    let mut diagnose = diagnose
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    wait_for("its watch", || {
        host.command("show active-bundle")
            .contains("watch: on")
            .then_some(())
    });
    let hidden = || host.json("show stalls json")["hidden_causes"].clone();
    // Three kinds of page fault, the timer, and the switches.
    let with_diagnose = (hidden(), host.perf_descriptors());
    diagnose.kill().unwrap();
    diagnose.wait().unwrap();
    assert_eq!(with_diagnose, (json!(["interrupt"]), 5));
    host.command("watch stalls");
    assert_eq!(hidden(), json!([]));
}

#[test]
fn a_worker_that_sleeps_for_want_of_work_has_not_stalled() {
    let _alone = alone();
    for (what, sleeps) in [("idle", 200), ("woken", 100)] {
        let stalls = watch(&start(&["call", what]), "");
        // One that waits for interrupts is only known by its habit, which takes a sleep to learn.
        let slept = count(&stalls, |it| it["cause"] == "slept");
        assert!(slept <= u64::from(what == "woken"), "{stalls}");
        let idle = stalls["workers"][0]["idle_sleeps"].as_u64().unwrap();
        assert!(idle >= sleeps * 3 / 4, "{}", stalls["workers"]);
    }
}

#[test]
fn a_busy_pollers_sleep_is_a_stall_even_after_an_empty_round() {
    let _alone = alone();
    let stalls = watch(&start(&["call", "poller"]), "");
    for node in [json!("timers"), Value::Null] {
        // A busy machine stops it just before a few, or makes them wait for the CPU.
        let found = count(&stalls, |it| it["node"] == node && it["cause"] == "slept");
        assert!(found >= 80, "{} {}", stalls["sums"], stalls["workers"]);
    }
}

#[test]
fn one_idle_sleep_hides_no_later_storm() {
    let _alone = alone();
    let stalls = watch(&start(&["call", "restless", "1000000"]), "over 1");
    let (total, workers) = (stalls["total"].as_u64(), &stalls["workers"]);
    assert!(total >= Some(1_000_000), "{total:?} {workers}");
}

#[test]
#[cfg_attr(not(root), ignore = "it needs root")]
fn privilege_shows_the_faults_of_a_system_call() {
    let _alone = alone();
    let (perfmon, mut worker, node) = local::host();
    let mut pages = memmap2::MmapMut::map_anon(400 << 12).unwrap();
    pages.advise(memmap2::Advice::NoHugePage).unwrap();
    let mut zeros = std::fs::File::open("/dev/zero").unwrap();
    ok(&perfmon, "perfmon watch stalls");
    worker.begin(node);
    std::io::Read::read_exact(&mut zeros, &mut pages).unwrap();
    worker.end(1);
    let stalls: Value = ok(&perfmon, "show perfmon stalls json").parse().unwrap();
    assert!(
        listed(&stalls)[0]["faults"].as_u64() >= Some(400),
        "{stalls}"
    );
}

#[test]
fn workers_that_stall_at_one_moment_are_said_to() {
    let _alone = alone();
    let host = start(&["pair", "barrier"]);
    let stalls = watch(&host, "");
    let together = listed(&stalls).iter().filter(|it| it["other_workers"] == 1);
    assert!(together.count() >= 20, "{}", stalls["sums"]);
    assert_has(&host.command("stalls"), &["several workers at one moment"]);
}

#[test]
fn a_storm_is_counted_and_keeps_the_worst_and_the_latest() {
    let _alone = alone();
    let host = start(&["call", "storm", "1000000"]);
    let stalls = watch(&host, "over 1");
    let unexamined = |field: &str| stalls["workers"][0][field].as_u64().unwrap();
    // The machine adds a few stalls to the other nodes, and to `nat` before the storm.
    let in_nat = count(&stalls, |it| it["node"] == "nat") + unexamined("unexamined_dispatches");
    assert!((1_000_000..1_050_000).contains(&in_nat), "{in_nat}");
    let all = count(&stalls, |_| true) + unexamined("unexamined_dispatches");
    assert_eq!(stalls["total"], all + unexamined("unexamined_gaps"));
    let kept = listed(&stalls);
    assert!((2048..=2048 + 256).contains(&kept.len()));
    let is_worst = |it: &Value| it["microseconds"].as_f64() >= Some(2e5) && it["node"] == "nat";
    assert!(kept.iter().any(is_worst));
    assert_eq!(kept.last().unwrap()["number"], stalls["last_number"]);
}

#[test]
fn faults_that_overflow_the_ring_are_still_the_cause() {
    let _alone = alone();
    let (perfmon, mut worker, node) = local::host();
    let mut pages = memmap2::MmapMut::map_anon(256 << 20).unwrap();
    pages.advise(memmap2::Advice::NoHugePage).unwrap();
    ok(&perfmon, "perfmon watch stalls over 10000");
    worker.begin(node);
    pages.chunks_mut(4096).for_each(|page| page[0] = 1);
    worker.end(1);
    let stalls: Value = ok(&perfmon, "show perfmon stalls json").parse().unwrap();
    let stall = of(&stalls, "lookup", "page_faults");
    assert_eq!(stall["is_incomplete"], true);
    assert_has(&ok(&perfmon, "show perfmon stalls"), &["at least "]);
    drop((worker, perfmon));
    wait_for("the events' end", || {
        (local::perf_descriptors() == 0).then_some(())
    });
}
