//! `perfmon export`, scraped by hand.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use perfmon_tests::demo::{Demo, refusal, wait_for};
use perfmon_tests::local;
use perfmon_tests::model::{Cpu, Disturbance, INSTRUCTIONS, Machine, Node};
use perfmon_tests::product::{self, run};
use perfmon_tests::scripted::{Scripted, Work, spin};
use tempfile::TempDir;

use super::support::{CYCLES_ON_ZEN, OddHost, Running};

type Series = BTreeMap<String, f64>;

pub struct Exporter {
    _program: Running,
    pub address: String,
    /// The latest value of every counter that was ever served.
    counters: Series,
}

/// The whole answer to a request, with its head.
pub fn ask(address: &str, request: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let (mut answer, patience) = (String::new(), Duration::from_secs(60));
    stream.set_read_timeout(Some(patience)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

pub fn get(address: &str, path: &str) -> String {
    let answer = ask(address, &format!("GET {path} HTTP/1.0\r\n\r\n"));
    answer.split_once("\r\n\r\n").unwrap().1.into()
}

impl Exporter {
    pub fn start(mut perfmon: Command, options: &[&str]) -> Self {
        let mut program = Running::new(perfmon.args(["export", "--listen", "0"]).args(options));
        Self {
            address: program.says(r"http://(127\.0\.0\.1:\d+)/metrics"),
            _program: program,
            counters: Series::new(),
        }
    }

    /// Scrapes until `perfmon_up` is as expected, and fails if any counter has fallen.
    fn scrape(&mut self, is_up: bool) -> Series {
        wait_for("the host's state", || {
            let page = get(&self.address, "/metrics");
            let lines = page.lines().filter(|line| !line.starts_with('#'));
            let lines = lines.map(|line| line.rsplit_once(' ').unwrap());
            let now: Series = (lines.map(|(key, v)| (key.into(), v.parse().unwrap()))).collect();
            for (key, &value) in now.iter().filter(|(key, _)| key.contains("_total")) {
                let before = self.counters.insert(key.clone(), value).unwrap_or(0.0);
                assert!(value >= before, "{key} fell from {before} to {value}");
            }
            (now["perfmon_up"] == f64::from(is_up)).then_some(now)
        })
    }
}

fn of_lookup(metric: &str, event: &str) -> String {
    let event = match event {
        "" => String::new(),
        event => format!(",event=\"{event}\""),
    };
    format!("perfmon_node_{metric}_total{{worker=\"w0\",node=\"lookup\"{event}}}")
}

#[test]
fn counters_are_exact_across_a_clear_and_invent_nothing() {
    let mut host = Machine::new(Cpu::Zen4).host();
    host.node(Node::new("lookup").per_packet(&[(INSTRUCTIONS, 120.0), (CYCLES_ON_ZEN, 60.0)]));
    host.worker("w0");
    host.listen();
    let mut exporter = Exporter::start(host.perfmon(), &["--bundle", "inst-and-clock"]);
    let (packets, events) = (
        of_lookup("packets", ""),
        of_lookup("events", "instructions"),
    );
    let counted = of_lookup("event_packets", "instructions");
    for round in [1.0, 2.0] {
        host.run(100);
        let now = exporter.scrape(true);
        assert_eq!(now[&packets], round * 3200.0);
        assert_eq!(now[&events], round * 3200.0 * 120.0);
        assert!(!now.contains_key(&of_lookup("busy_seconds", "")));
        host.ok("perfmon clear");
    }

    host.disturb(Disturbance {
        taken_for: (100, 100),
        ..Disturbance::default()
    });
    host.run(100);
    let now = exporter.scrape(true);
    assert_eq!([now[&packets], now[&counted]], [9600.0, 6400.0]);
    assert_eq!(now[&events], 6400.0 * 120.0);

    host.ok("perfmon stop");
    assert_eq!(exporter.scrape(true)["perfmon_running"], 0.0);
    host.ok("perfmon start bundle runtime");
    host.run(100);
    let now = exporter.scrape(true);
    assert_eq!((now[&packets], now.get(&events)), (12_800.0, None));
}

#[test]
fn estimates_from_samples_only_grow() {
    let mut host = Machine::new(Cpu::Zen4).host();
    let node = Node::new("lookup").per_packet(&[(INSTRUCTIONS, 10.0), (CYCLES_ON_ZEN, 10.0)]);
    host.node(node.weights(&[100, 1, 1, 1, 1]));
    host.worker("w0");
    host.listen();
    let mut exporter = Exporter::start(host.perfmon(), &["--bundle", "inst-and-clock every 4"]);
    for _ in 0..20 {
        host.run(3);
        exporter.scrape(true);
    }
    host.run(40_000);
    let estimate = exporter.scrape(true)[&of_lookup("events", "instructions")];
    let truth = host.truth("w0", "lookup").total(INSTRUCTIONS);
    assert!((estimate / truth - 1.0).abs() < 0.15, "{estimate} {truth}");
}

#[test]
fn it_waits_for_the_host_and_starts_its_bundle_after_each_restart() {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("socket");
    let mut perfmon = product::perfmon();
    perfmon.arg("--socket").arg(&socket);
    let mut exporter = Exporter::start(perfmon, &["--bundle", "runtime"]);
    let key = "perfmon_node_packets_total{worker=\"w0\",node=\"ip4-lookup\"}";
    for _ in 0..2 {
        let before = exporter.scrape(false).get(key).copied();
        let mut demo = Demo::start_at(&socket, &["--load", "5"]);
        wait_for("more packets", || {
            (exporter.scrape(true).get(key).copied() > before).then_some(())
        });
        demo.end(libc::SIGKILL);
    }
}

#[test]
fn it_leaves_another_run_alone_until_that_is_reset() {
    let host = OddHost::new();
    let message = refusal((host.program()).args(["export", "--listen", "0", "--bundle", "nope"]));
    assert!(message.contains("nope"), "{message}");

    run(host.program().args(["start", "bundle", "page-faults"]));
    let mut exporter = Exporter::start(host.program(), &["--bundle", "runtime"]);
    let mut shows = |text: &str| exporter.scrape(true).keys().any(|key| key.contains(text));
    assert!(shows("bundle=\"page-faults\"") && shows("perfmon_worker_events_total"));
    run(host.program().arg("stop"));
    assert!(shows("bundle=\"page-faults\""));
    run(host.program().arg("reset"));
    assert!(shows("bundle=\"runtime\""));
}

#[test]
fn stalled_and_malformed_requests_keep_no_scraper_out() {
    let host = OddHost::new();
    let mut exporter = Exporter::start(host.program(), &[]);
    let stall = |_| {
        let mut stream = TcpStream::connect(&exporter.address).unwrap();
        stream.write_all(b"GET /met").unwrap();
        stream
    };
    let _stalled: Vec<_> = (0..100).map(stall).collect();
    for (request, status) in [
        ("GET /metrics?x=1 HTTP/1.1\r\n\r\n", 200),
        ("GET /other HTTP/1.1\r\n\r\n", 404),
        ("POST /metrics HTTP/1.1\r\n\r\n", 405),
        ("\0\0\0\r\n\r\n", 400),
        (&format!("GET /{}", "a".repeat(100_000)), 400),
    ] {
        let answer = ask(&exporter.address, request);
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status} ")),
            "{answer}"
        );
    }
    assert_eq!(exporter.scrape(true)["perfmon_running"], 0.0);
    let message = refusal(
        host.program()
            .args(["export", "--listen", &exporter.address]),
    );
    assert!(message.contains("cannot listen"), "{message}");
}

#[test]
fn packets_go_on_while_a_client_looks_and_the_bundle_is_back_after_anothers_run() {
    let demo = Demo::start(&["--load", "20"]);
    let mut exporter = Exporter::start(demo.perfmon(), &["--bundle", "runtime"]);
    let mut await_growth = |bundle: &str, family: &str| {
        let mut total = || {
            let series = exporter.scrape(true);
            let is_on = series.get("perfmon_running") == Some(&1.0)
                && (series.keys()).any(|key| key.contains(&format!("bundle=\"{bundle}\"")));
            let members = series.iter().filter(|(key, _)| key.contains(family));
            is_on.then(|| members.map(|(_, value)| value).sum::<f64>())
        };
        let before = wait_for(bundle, &mut total);
        wait_for(family, || total().filter(|&now| now > before));
    };
    let statistics = || run(demo.perfmon().args(["show", "statistics", "json"]));
    assert!(statistics().contains(r#""sampling":{"budget":1.0}"#));
    let error = refusal(demo.perfmon().args(["start", "bundle", "page-faults"]));
    assert!(
        error.contains("runtime is running") && error.contains(" export "),
        "{error}"
    );

    let mut looker = perfmon_plugin::internal::Client::connect(demo.socket()).unwrap();
    looker.command("perfmon borrow the tester").unwrap();
    looker
        .command("perfmon start bundle page-faults type node")
        .unwrap();
    await_growth("runtime", "node_packets_total");
    await_growth("runtime", "node_busy_seconds_total");
    looker.command("perfmon give-back").unwrap();

    run(demo.perfmon().arg("stop"));
    run(demo
        .perfmon()
        .args(["start", "bundle", "page-faults", "for", "0.2"]));
    await_growth("runtime", "node_busy_seconds_total");
    assert!(statistics().contains(r#""bundle":"page-faults""#));
}

#[test]
fn a_workers_busy_time_is_kept_through_looks_that_find_no_sample() {
    let (perfmon, mut worker, node) = local::host();
    let folder = TempDir::new().unwrap();
    let (mut program, socket) = (product::perfmon(), folder.path().join("socket"));
    perfmon.listen(&socket).unwrap();
    program.arg("--socket").arg(&socket);
    let mut exporter = Exporter::start(program, &["--bundle", "runtime every 1000"]);
    let mut now = Series::new();
    for _ in 0..60 {
        for _ in 0..200 {
            worker.begin(node);
            worker.end(spin(100));
        }
        now = exporter.scrape(true);
    }
    // The looks with a sample alone would give a fifth of the packets. Preemption only adds time.
    let [busy, timed, packets] =
        ["busy_seconds", "timed_packets", "packets"].map(|name| now[&of_lookup(name, "")]);
    assert!(
        timed > 0.4 * packets && busy / timed > 95e-6 / 32.0,
        "{busy} {timed}"
    );
}

#[test]
fn a_worker_that_is_often_preempted_is_never_busy_for_more_than_its_time() {
    let node: Work = |_| {
        core_affinity::set_for_current(core_affinity::CoreId {
            id: product::cpus()[0],
        });
        spin(5)
    };
    let hosts = [(); 3].map(|()| Scripted::start("w0", &[("lookup", node)]));
    let mut exporter = Exporter::start(hosts[0].perfmon(), &["--bundle", "runtime every 100"]);
    let names = [
        "perfmon_worker_seconds_total{worker=\"w0\"}",
        "perfmon_worker_time_seconds_total{worker=\"w0\",state=\"busy\"}",
        "perfmon_node_busy_seconds_total{worker=\"w0\",node=\"lookup\"}",
    ];
    let mut last = [0.0; 3];
    for _ in 0..30 {
        std::thread::sleep(std::time::Duration::from_millis(50));
        let series = exporter.scrape(true);
        let now = names.map(|name| series.get(name).copied().unwrap_or(0.0));
        let [all, busy, in_nodes] = [0, 1, 2].map(|place| now[place] - last[place]);
        assert!(
            busy.max(in_nodes) <= all + 1e-6,
            "{busy} and {in_nodes} of {all}"
        );
        last = now;
    }
    assert!(last[1] > 0.5 * last[0], "{last:?}");
}

#[test]
fn it_takes_its_own_threshold_once_nobody_wants_another() {
    let (perfmon, _worker, _) = local::host();
    let folder = TempDir::new().unwrap();
    perfmon.listen(&folder.path().join("socket")).unwrap();
    let mut program = product::perfmon();
    program.env("PERFMON_SOCKET", folder.path().join("socket"));
    local::ok(&perfmon, "perfmon watch stalls over 5000000");
    let mut exporter = Exporter::start(program, &["--stalls=1000"]);
    let mut threshold = || exporter.scrape(true)["perfmon_stall_threshold_seconds"];
    assert_eq!(threshold(), 5.0);
    local::ok(&perfmon, "perfmon watch off");
    wait_for("its threshold", || (threshold() == 0.001).then_some(()));
}

#[test]
fn stalls_and_call_times_are_served_and_the_watch_is_kept_on() {
    let (perfmon, mut worker, node) = local::host();
    let folder = TempDir::new().unwrap();
    perfmon.listen(&folder.path().join("socket")).unwrap();
    let mut program = product::perfmon();
    program.env("PERFMON_SOCKET", folder.path().join("socket"));
    let options = ["--bundle", "runtime every 1", "--stalls=1000"];
    let mut exporter = Exporter::start(program, &options);
    let first = exporter.scrape(true);
    assert_eq!(first["perfmon_stall_threshold_seconds"], 0.001);
    assert_eq!(
        first["perfmon_worker_stalls_total{worker=\"w0\",cause=\"slept\"}"],
        0.0
    );
    for round in [1.0, 2.0] {
        for microseconds in [0, 0, 0, 1500, 1500] {
            worker.begin(node);
            worker.end(spin(microseconds));
        }
        let now = exporter.scrape(true);
        let stalls = "perfmon_stalls_total{worker=\"w0\",node=\"lookup\"";
        let stalls = now.iter().filter(|(key, _)| key.starts_with(stalls));
        let up_to =
            |le| now[&format!("perfmon_node_call_seconds_bucket{{node=\"lookup\",le=\"{le}\"}}")];
        // A short call may be preempted, and then is both a stall and a long call.
        let long = up_to("+Inf") - up_to("0.001");
        assert_eq!(
            [stalls.map(|it| it.1).sum(), up_to("+Inf")],
            [long, 5.0 * round]
        );
        assert!((2.0 * round..4.0 * round).contains(&long));
        local::ok(&perfmon, "perfmon reset force");
        wait_for("the watch and the bundle", || {
            let active = local::ok(&perfmon, "show perfmon active-bundle");
            // The watch is listed a moment before it has started, and its client only then.
            (active.contains("name: runtime") && active.contains("µs, for perfmon export"))
                .then_some(())
        });
    }
}
