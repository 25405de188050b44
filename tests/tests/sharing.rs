//! Several runs at once: looking blinds nobody, and no client can lock the operator out.

use std::path::PathBuf;
use std::process::Stdio;

use perfmon_plugin::internal::Client;
use perfmon_plugin::{NodeId, Perfmon, Worker};
use perfmon_tests::demo::{Demo, refusal, wait_for};
use perfmon_tests::local::{dispatch, host, ok, refused, row, statistics};
use perfmon_tests::product::run;
use serde_json::{Value, json};
use tempfile::TempDir;

const FAULTS: &str = "perfmon start bundle page-faults type node every 1";

struct Listening {
    perfmon: Perfmon,
    worker: Worker,
    node: NodeId,
    path: PathBuf,
    _folder: TempDir,
}

impl Listening {
    fn new() -> Self {
        let ((perfmon, worker, node), folder) = (host(), tempfile::tempdir().unwrap());
        let path = folder.path().join("socket");
        perfmon.listen(&path).unwrap();
        Self {
            perfmon,
            worker,
            node,
            path,
            _folder: folder,
        }
    }

    fn client(&self, role: &str, start: &str) -> Client {
        let mut client = Client::connect(&self.path).unwrap();
        client
            .command(&format!("perfmon {role} the tester"))
            .unwrap();
        client.command(start).unwrap();
        client
    }

    fn dispatch(&mut self, times: u64) {
        dispatch(&mut self.worker, self.node, 4, times);
    }

    /// Calls, and those of them that were measured, in the host's own run.
    fn counts(&self) -> Value {
        counts(&statistics(&self.perfmon, ""))
    }
}

fn counts(statistics: &Value) -> Value {
    let row = row(statistics, "lookup");
    json!([row["calls"], row["measured"]])
}

fn counts_of(client: &mut Client) -> Value {
    let json = client.command("show perfmon statistics json").unwrap();
    counts(&serde_json::from_str(&json).unwrap())
}

#[test]
fn any_number_of_clients_watch_runtime_beside_a_run_with_counters() {
    let mut host = Listening::new();
    ok(&host.perfmon, FAULTS);
    let mut watchers = Vec::new();
    for _ in 0..12 {
        watchers.push(host.client("observe", "perfmon start bundle runtime"));
        host.dispatch(10);
    }
    for (earlier, mut watcher) in watchers.into_iter().enumerate() {
        let calls = 120 - 10 * earlier;
        assert_eq!(counts_of(&mut watcher), json!([calls, calls]));
        watcher.command("perfmon give-back").unwrap();
    }
    host.dispatch(5);
    assert_eq!(host.counts(), json!([125, 125]));
}

#[test]
fn a_run_of_the_clock_goes_on_while_a_client_has_the_counters() {
    let mut host = Listening::new();
    ok(&host.perfmon, "perfmon start bundle runtime every 1");
    host.dispatch(10);
    let mut client = host.client("observe", FAULTS);
    host.dispatch(20);
    client.command("perfmon clear").unwrap();
    host.dispatch(30);
    assert_eq!(counts_of(&mut client), json!([30, 30]));
    assert_eq!(host.counts(), json!([60, 60]));

    // The operator's commands act on the operator's run alone.
    ok(&host.perfmon, "perfmon stop");
    host.dispatch(1);
    assert_eq!(
        (host.counts(), counts_of(&mut client)),
        (json!([60, 60]), json!([31, 31]))
    );
    let error = refused(&host.perfmon, FAULTS);
    assert!(
        error.contains("the tester") && error.contains("reset force"),
        "{error}"
    );
    assert!(ok(&host.perfmon, "perfmon reset").contains("the tester"));
}

#[test]
fn a_run_that_lends_its_counters_still_counts_calls_and_says_so() {
    let mut host = Listening::new();
    ok(&host.perfmon, FAULTS);
    host.dispatch(10);
    let mut client = host.client("observe", FAULTS);
    host.dispatch(20);
    let lending = statistics(&host.perfmon, "");
    assert_eq!(
        (counts(&lending), &lending["running"]),
        (json!([30, 10]), &json!(true))
    );
    assert!(
        lending["notes"]
            .to_string()
            .contains("borrowed by the tester")
    );

    // A bundle of the clock gives the counters back at once.
    client.command("perfmon reset").unwrap();
    client.command("perfmon start bundle runtime").unwrap();
    host.dispatch(40);
    assert_eq!(host.counts(), json!([70, 50]));
    assert!(ok(&host.perfmon, "show perfmon statistics").contains("its counters were lent"));

    // So does a run that has ended.
    client.command("perfmon reset").unwrap();
    client.command(FAULTS).unwrap();
    client.command("perfmon stop").unwrap();
    host.dispatch(5);
    assert_eq!(host.counts(), json!([75, 55]));
}

#[test]
fn a_monitor_gives_way_and_comes_back() {
    let mut host = Listening::new();
    let mut monitor = host.client("monitor", FAULTS);
    host.dispatch(10);
    ok(&host.perfmon, FAULTS);
    host.dispatch(20);
    ok(&host.perfmon, "perfmon stop");
    host.dispatch(40);
    assert_eq!(
        (host.counts(), counts_of(&mut monitor)),
        (json!([20, 20]), json!([70, 50]))
    );
}

#[test]
fn a_run_whose_sampling_another_chose_says_so() {
    let mut host = Listening::new();
    ok(&host.perfmon, "perfmon start bundle runtime every 1");
    let _client = host.client(
        "observe",
        "perfmon start bundle page-faults type node every 50",
    );
    host.dispatch(5000);
    let shared = statistics(&host.perfmon, "");
    assert_eq!(row(&shared, "lookup")["calls"], 5000);
    assert!(
        row(&shared, "lookup")["coverage"]["ns_per_packet"]
            .as_f64()
            .unwrap()
            < 0.1
    );
    assert!(shared["notes"].to_string().contains("chose the sampling"));
    assert!(shared["notes"].to_string().contains("slow reads"));
}

#[test]
fn clients_that_come_and_go_leave_exact_totals_and_no_tables() {
    let mut host = Listening::new();
    ok(&host.perfmon, "perfmon start bundle runtime");
    // Other tests' threads have stacks and arenas, so only mappings that refuse huge pages count.
    let mapped = || {
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let tables = maps
            .split("\nSize:")
            .skip(1)
            .filter(|rest| rest.contains(" nh"));
        let sizes = tables.map(|rest| rest.split_whitespace().next().unwrap().parse::<u64>());
        sizes.sum::<Result<u64, _>>().unwrap()
    };
    let mut visit = |times, is_awake| {
        for _ in 0..times {
            let mut client = host.client("observe", "perfmon start bundle runtime sizes");
            host.dispatch(3 * u64::from(is_awake));
            client.command("perfmon give-back").unwrap();
            host.dispatch(2 * u64::from(is_awake));
        }
        mapped()
    };
    let (before, after) = (visit(20, true), visit(1000, true).max(visit(1000, false)));
    // Each visit maps two tables of 100 KiB or more.
    assert!(after < before + (100 << 10), "{before} KiB, then {after}");
    assert_eq!(host.counts(), json!([5100, 5100]));
}

#[test]
fn after_reset_force_a_client_cannot_touch_the_hosts_run() {
    let mut host = Listening::new();
    let mut borrower = host.client("borrow", FAULTS);
    assert!(refused(&host.perfmon, "perfmon reset").contains("reset force"));
    ok(&host.perfmon, "perfmon reset force");
    ok(&host.perfmon, FAULTS);
    for line in ["perfmon reset", "perfmon stop", "show perfmon snapshot"] {
        let error = borrower.command(line).unwrap_err();
        assert!(error.to_string().contains("reset force"), "{line}: {error}");
    }
    drop(borrower);
    host.dispatch(7);
    assert_eq!(host.counts(), json!([7, 7]));
}

#[test]
fn a_stopped_recorder_is_named_and_can_be_ended() {
    let demo = Demo::start(&["--load", "10"]);
    let folder = tempfile::tempdir().unwrap();
    let mut record = demo.perfmon();
    record.args([
        "record",
        "--bundle",
        "page-faults type node",
        "--seconds",
        "600",
        "--output",
    ]);
    let record = record
        .arg(folder.path().join("file"))
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let active = || run(demo.perfmon().args(["show", "active-bundle"]));
    wait_for("the recorder's run", || {
        active().contains("name: page-faults").then_some(())
    });
    // SAFETY: it takes no pointer, and the process is our child.
    let signal = |number| unsafe { libc::kill(record.id() as i32, number) };
    signal(libc::SIGSTOP);

    let recorder = format!("perfmon record (process {})", record.id());
    assert!(active().contains(&format!("started by: {recorder}")));
    assert!(refusal(demo.perfmon().arg("stop")).contains(&recorder));
    let start = ["start", "bundle", "page-faults", "type", "node"];
    assert!(refusal(demo.perfmon().args(start)).contains("reset force"));
    run(demo.perfmon().args(["reset", "force"]));
    run(demo.perfmon().args(start));
    let error = refusal(demo.perfmon().args(start));
    assert!(
        error.contains("please stop first: page-faults is running, started by `perfmon"),
        "{error}"
    );

    signal(libc::SIGCONT);
    let ended = record.wait_with_output().unwrap();
    let said = String::from_utf8(ended.stderr).unwrap();
    assert!(
        !ended.status.success() && said.contains("reset force"),
        "{said}"
    );
    assert!(active().contains("state: running"));
}

fn set_limit(demo: &Demo, resource: libc::__rlimit_resource_t, soft: u64) {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: each call reads or writes one `rlimit`, and the process is our child.
    unsafe {
        assert_eq!(
            libc::prlimit(demo.pid() as i32, resource, std::ptr::null(), &mut limit),
            0
        );
        limit.rlim_cur = soft.min(limit.rlim_max);
        assert_eq!(
            libc::prlimit(demo.pid() as i32, resource, &limit, std::ptr::null_mut()),
            0
        );
    }
}

#[test]
fn reset_force_gets_through_when_clients_with_runs_fill_the_socket() {
    let demo = Demo::start(&["--load", "1"]);
    set_limit(&demo, libc::RLIMIT_NOFILE, 64);
    let mut clients = Vec::new();
    for _ in 0..12 {
        let mut client = Client::connect(demo.socket()).unwrap();
        let has_run = client.command("perfmon observe the tester").is_ok();
        clients.push((client, has_run));
    }
    assert_eq!(clients.iter().filter(|(_, has_run)| *has_run).count(), 8);
    run(demo.perfmon().args(["reset", "force"]));
}

#[cfg(target_arch = "x86_64")]
mod on_the_model {
    use perfmon_plugin::Code;
    use perfmon_plugin::internal::Reason;
    use perfmon_tests::model::{
        Cpu, Host, INSTRUCTIONS, Machine, Node, Statistics, assert_within_percent,
    };

    use super::*;

    fn busy_host() -> (Host, Client) {
        let mut host = Machine::new(Cpu::Zen4).host();
        let counts = [(INSTRUCTIONS, 90.0), (0x76, 30.0), (0xc2, 8.0), (0xc4, 4.0)];
        host.node(Node::new("lookup").per_packet(&counts).spin_ns(2000));
        host.worker("w0");
        let mut client = Client::connect(&host.listen()).unwrap();
        client.command("perfmon observe the tester").unwrap();
        (host, client)
    }

    #[test]
    fn figures_stay_right_across_a_loan() {
        for kind in ["node", "thread"] {
            let (mut host, mut client) = busy_host();
            host.ok(&format!(
                "perfmon start bundle inst-and-clock type {kind} every 1"
            ));
            host.run(100);
            client
                .command("perfmon start bundle branch-mispred every 1")
                .unwrap();
            host.run(600);
            let own = Statistics::parse(&client.command("show perfmon statistics json").unwrap());
            assert_within_percent(own.row("w0", "lookup"), "branches_per_packet", 8.0, 1e-6);
            client.command("perfmon give-back").unwrap();
            host.run(100);
            let statistics = host.statistics("");
            let row = statistics.rows().next().unwrap();
            assert_eq!(row.count("calls"), 800);
            assert_within_percent(row, "instructions_per_packet", 90.0, 1e-6);
            assert!((row.coverage("ipc") - 0.25).abs() < 0.01, "{}", row.0);
            assert_eq!(host.tally("pmu-takes"), 1);
        }
    }

    #[test]
    fn a_thread_that_only_polls_is_scaled_by_its_polls() {
        let mut host = Machine::new(Cpu::Zen4).host();
        let polls = Node::new("input").batches(&[0]);
        host.node(polls.per_call(&[(INSTRUCTIONS, 90.0), (0x76, 30.0)]));
        host.worker("w0");
        let mut client = Client::connect(&host.listen()).unwrap();
        host.ok("perfmon start bundle inst-and-clock type thread");
        host.run(100);
        client.command("perfmon borrow the tester").unwrap();
        host.run(300);
        let statistics = host.statistics("");
        let instructions = statistics.instance("w0").0["counts"]["instructions"].as_f64();
        assert_eq!(instructions, Some(400.0 * 90.0));
    }

    #[test]
    fn the_clock_and_the_counters_each_get_their_own_column() {
        let (mut host, mut client) = busy_host();
        host.ok("perfmon start bundle runtime every 1");
        client
            .command("perfmon start bundle inst-and-clock every 1")
            .unwrap();
        host.run(500);
        let own = Statistics::parse(&client.command("show perfmon statistics json").unwrap());
        assert_within_percent(own.row("w0", "lookup"), "ipc", 3.0, 1e-6);
        // The node spins for 2 microseconds, and counts 960 cycles: those are not its time.
        let statistics = host.statistics("");
        assert!(statistics.row("w0", "lookup").metric("ns_per_packet") * 32.0 >= 1900.0);
    }

    #[test]
    fn a_worker_never_closes_or_unmaps_anything() {
        let (mut host, mut client) = busy_host();
        host.go();
        for bundle in [
            "inst-and-clock",
            "topdown",
            "page-faults type node",
            "runtime",
        ]
        .repeat(5)
        {
            host.ok(&format!("perfmon start bundle {bundle}"));
            client
                .command("perfmon start bundle branch-mispred")
                .unwrap();
            client.command("perfmon give-back").unwrap();
            client.command("perfmon observe the tester").unwrap();
            host.ok("perfmon clear");
            host.ok("perfmon reset");
        }
        host.await_release();
        host.finish();
        assert_eq!(host.tally("worker-closes"), 0);
    }

    #[test]
    fn a_refusals_causes_reach_a_client_as_types() {
        let mut host = Machine::new(Cpu::Zen3).without_pmu().host();
        let mut client = Client::connect(&host.listen()).unwrap();
        let error = client
            .command_with_causes("perfmon start bundle topdown")
            .unwrap_err();
        let reasons: Vec<_> = error.causes().iter().map(|cause| cause.reason).collect();
        assert_eq!(
            (error.code(), reasons),
            (Code::Unsupported, vec![Reason::NoPmu, Reason::OtherCpu])
        );
    }
}
