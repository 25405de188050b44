//! `perfmon run` on a program of known work, through all that a process may do.

#[allow(dead_code, reason = "the test has no use for the rest")]
#[path = "../../../dpdk/src/layout.rs"]
mod layout;

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use perfmon_tests::demo::refusal;
use perfmon_tests::dpdk;
use perfmon_tests::preloaded::{Preloaded, total, under_perfmon};
use perfmon_tests::product::{self, run};
use serde_json::{Value, json};
use tempfile::TempDir;

const REPORT: [&str; 4] = ["--bundle", "runtime", "--json", "report"];

fn shared(name: &str, flags: &[&str]) -> PathBuf {
    dpdk::build_shared("dpdk_plain.c", name, flags)
}

fn with_static_dpdk(name: &str, last: &str) -> PathBuf {
    let parts = "net_null bus_vdev mempool_ring graph pcapng ethdev net meter mbuf mempool rcu \
                 ring eal telemetry argparse kvargs log";
    let archives: Vec<_> = (parts.split(' ').map(|part| format!("-l:librte_{part}.a"))).collect();
    // Not every release has every part.
    let all = run(Command::new("pkg-config").args(["--static", "--libs", "libdpdk"]));
    let is_needed = |flag: &String| flag.starts_with("-L") || archives.contains(flag);
    let mut flags = vec!["-Wl,--whole-archive".to_owned()];
    flags.extend(all.split_whitespace().map(String::from).filter(is_needed));
    let rest = "-Wl,--no-whole-archive -lnuma -lbsd -lm -ldl -pthread -s";
    flags.extend(rest.split(' ').chain([last]).map(String::from));
    dpdk::build_plain("dpdk_plain.c", name, &flags)
}

fn plain() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| shared("dpdk_plain", &[]))
}

fn host(program: &Path, folder: &Path, last: &str) -> Command {
    let mut host = dpdk::host(program, 1, folder);
    host.arg("--vdev=net_null0").args(last.split(' '));
    host
}

fn start(program: &Path, options: &[&str], scenario: &str) -> Preloaded {
    Preloaded::start(options, |folder| host(program, folder, scenario))
}

/// The report of a scenario, about which we must have had nothing to say.
fn report(program: &Path, scenario: &str, status: i32) -> Value {
    let mut program = start(program, &REPORT, scenario);
    let report = program.report(status);
    assert_eq!(program.our_lines(), [""; 0]);
    report
}

fn assert_counts(statistics: &Value, node: &str, expected: [u64; 3]) {
    let counts = ["calls", "packets", "empty_polls"].map(|field| total(statistics, node, field));
    assert_eq!(counts, expected, "{node}");
}

fn assert_hundred_bursts(statistics: &Value) {
    assert_counts(statistics, "rx-p0q0", [100, 3200, 0]);
    assert_counts(statistics, "tx-p0q0", [100, 3200, 0]);
}

fn assert_graphs(statistics: &Value) {
    assert_counts(statistics, "source", [600, 6000, 600]);
    assert_counts(statistics, "flip", [600, 6000, 0]);
    assert_eq!(statistics["instances"].as_array().unwrap().len(), 1);
}

#[test]
fn the_table_of_offsets_agrees_with_the_installed_headers() {
    use layout::*;
    for (place, cache_line) in [64, 128].into_iter().enumerate() {
        let size = format!("-DCACHE_LINE={cache_line}");
        let program = dpdk::build_plain("dpdk_layout.c", "dpdk_layout", &[size]);
        let theirs: Value = serde_json::from_str(&run(&mut Command::new(program))).unwrap();
        let (release, _) =
            Release::of(theirs["version"].as_str().unwrap()).expect("a known release");
        let (events, tails) = (release.events, ring_tails(cache_line));
        let graph = &release.graphs[place];
        let ours = json!({
            "eth_fp_ops": PORT_SIZE,
            "eth_fp_ops.rx_pkt_burst": release.burst,
            "eth_fp_ops.tx_pkt_burst": PORT_TX + release.burst,
            "eth_fp_ops.rxq.data": release.queues,
            "eth_fp_ops.rxq.clbk": release.queues + 8,
            "eth_fp_ops.txq.data": PORT_TX + release.queues,
            "event_fp_ops": events.size.next_multiple_of(cache_line),
            "event_fp_ops.data": EVENT_PORTS,
            "event_fp_ops.dequeue_burst": events.dequeue_burst,
            "enqueues": events.enqueues.last_chunk::<6>(),
            "crypto_fp_ops": CRYPTO_SIZE.next_multiple_of(cache_line),
            "crypto_fp_ops.enqueue_burst": CRYPTO_ENQUEUE,
            "crypto_fp_ops.dequeue_burst": CRYPTO_DEQUEUE,
            "crypto_fp_ops.qp.data": CRYPTO_QUEUES,
            "ring": RING_LINES * cache_line,
            "ring.capacity": RING_CAPACITY,
            "ring.prod.tail": tails[0],
            "ring.cons.tail": tails[1],
            "zone's name": ZONE_NAME_SIZE,
            "memzone.addr": ZONE_ADDRESS,
            "memzone.len": ZONE_LENGTH,
            "graph.head": GRAPH_HEAD,
            "graph.nb_nodes": GRAPH_NODE_COUNT,
            "graph.cir_start": GRAPH_RING,
            "graph.nodes_start": GRAPH_FIRST_NODE,
            "graph.fence": graph.fence,
            "node.fence": 0,
            "node.next": NODE_NEXT,
            "node.name": NODE_NAME,
            "node.off": graph.offset,
            "node.process": graph.process,
            "name": NAME_SIZE,
            "fence": FENCE,
            "version": theirs["version"],
        });
        let counts = json!({
            "eth_fp_ops.rx_queue_count": release.burst + PORT_QUEUE_COUNT,
            "eth_stats.imissed": STATS_MISSED,
            "eth_stats.ierrors": STATS_RX_ERRORS,
            "eth_stats.oerrors": STATS_TX_ERRORS,
            "eth_stats.rx_nombuf": STATS_NO_BUFFERS,
            "eth_dev_info.driver_name": INFO_DRIVER,
            "mempool.pool_data": POOL_RING,
            "mempool.size": POOL_SIZE,
            "mempool.populated_size": POOL_POPULATED,
            "node.total_calls": graph.calls,
            "node.total_objs": graph.objects,
        });
        let ours = [ours, counts].map(|part| part.as_object().unwrap().clone());
        let ours = Value::Object(ours.into_iter().flatten().collect());
        assert_eq!(ours, theirs, "cache lines of {cache_line} bytes");
    }
}

#[test]
fn each_queue_has_its_own_counts_through_a_restart_of_the_port() {
    let statistics = report(plain(), "queues", 0);
    assert_counts(&statistics, "rx-p0q0", [2000, 64_000, 0]);
    assert_counts(&statistics, "rx-p0q1", [500, 4000, 70]);
    assert_counts(&statistics, "tx-p0q1", [500, 4000, 0]);
    assert_counts(&statistics, "tx-p0q2", [200, 800, 0]);
    assert_eq!(total(&statistics, "application", "packets"), 68_800);
}

#[test]
fn the_work_between_two_bursts_is_the_applications() {
    let options = ["--bundle", "page-faults type node every 1"];
    let mut program = start(plain(), &options, "faults");
    assert!(program.wait().success());
    let table = program.log("stderr");
    let minor_faults = |node: &str| -> f64 {
        let row = table.lines().find(|line| line.trim().starts_with(node));
        let fields: Vec<_> = row.expect(&table).split_whitespace().collect();
        fields[fields.len() - 2].parse().expect(&table)
    };
    assert!((minor_faults("application") - 1.0).abs() < 0.01, "{table}");
    assert!(minor_faults("tx-p0q0") < 0.01, "{table}");
}

#[test]
fn graphs_are_followed_as_they_are_made_anew_and_as_nodes_replace_their_functions() {
    assert_graphs(&report(plain(), "graphs", 0));
}

#[test]
fn a_graph_with_no_source_node_is_measured() {
    assert_counts(&report(plain(), "sourceless", 0), "flip", [100, 1000, 0]);
}

#[test]
fn graphs_that_come_and_go_under_the_scans_run_unharmed() {
    let statistics = report(plain(), "churn", 0);
    assert!(total(&statistics, "flip", "packets") <= 3_000_000);
}

#[test]
fn a_static_and_stripped_program_is_measured() {
    let program = with_static_dpdk("dpdk_static", "-Wl,--export-dynamic");
    assert_hundred_bursts(&report(&program, "cleanup", 7));
    assert_graphs(&report(&program, "graphs", 0));
}

#[test]
fn the_report_comes_at_eals_cleanup_and_the_status_is_the_programs() {
    assert_hundred_bursts(&report(plain(), "cleanup", 7));
}

#[test]
fn a_daemon_is_measured_whether_it_forks_before_or_after_eals_start() {
    assert_hundred_bursts(&report(plain(), "daemon-early", 0));
    assert_hundred_bursts(&report(plain(), "daemon-late", 0));
}

#[test]
fn an_lcores_first_burst_opens_and_maps_nothing() {
    let statistics = report(plain(), "first", 0);
    assert_hundred_bursts(&statistics);
    assert_eq!(statistics["rows"][0]["instance"], "renamed");
}

#[test]
fn a_thread_that_ends_within_a_burst_does_not_fail_later_starts() {
    let mut program = start(plain(), &["--bundle", "runtime"], "ended");
    program.wait_for_output("ready", 1);
    program.command("reset");
    program.command("start bundle page-faults");
    assert!(program.wait().success());
}

#[test]
fn an_earlier_runs_report_is_gone_if_this_run_writes_none() {
    for (bundle, scenario) in [
        ("runtime", "no-report"),
        ("runtime type system", "unmeasured"),
    ] {
        let mut program = Preloaded::start(&["--bundle", bundle, "--json", "report"], |folder| {
            fs::write(folder.join("report"), "{}").unwrap();
            host(plain(), folder, scenario)
        });
        assert!(
            program
                .wait()
                .code()
                .is_some_and(|status| status == 0 || status == 7)
        );
        assert!(!program.path("report").exists(), "{scenario}");
    }
}

#[test]
#[cfg_attr(not(root), ignore = "it needs root")]
fn a_program_that_drops_root_gets_its_report_and_finds_no_strange_child() {
    let mut program = start(plain(), &REPORT, "drop-root");
    assert_hundred_bursts(&program.report(0));
    assert!(!program.path("precious").exists());
}

#[test]
fn a_report_on_standard_output_is_added_to_a_log() {
    let folder = TempDir::new().unwrap();
    let (log, options) = (
        folder.path().join("log"),
        ["--bundle", "runtime", "--json", "/dev/stdout"],
    );
    fs::write(&log, "earlier\n").unwrap();
    let mut program = under_perfmon(
        &options,
        &host(plain(), folder.path(), "bursts"),
        folder.path(),
    );
    run(program.stdout(fs::File::options().append(true).open(&log).unwrap()));
    let text = fs::read_to_string(log).unwrap();
    assert_hundred_bursts(
        &text
            .strip_prefix("earlier\n")
            .expect(&text)
            .parse()
            .unwrap(),
    );
}

#[test]
fn a_program_with_addresssanitizer_runs_and_is_measured() {
    let program = shared("dpdk_sanitized", &["-fsanitize=address"]);
    assert_hundred_bursts(&report(&program, "cleanup", 7));
}

#[test]
fn children_neither_report_nor_take_the_socket() {
    assert_hundred_bursts(&report(plain(), "children", 0));
}

#[test]
fn the_library_works_by_eals_own_option_and_by_the_loaders() {
    // EAL refuses a library under a folder that all may write to.
    let library = product::release().join("libperfmon_dpdk.so");
    let is_open = |folder: &Path| {
        std::os::unix::fs::MetadataExt::mode(&folder.metadata().unwrap()) & 0o002 != 0
    };
    for by_eal in [false, true] {
        if by_eal && library.ancestors().any(is_open) {
            return product::skip("EAL's -d", "the checkout is under a world-writable folder");
        }
        let mut program = Preloaded::start_by(|folder| {
            let mut host = dpdk::host(plain(), 1, folder);
            match by_eal {
                true => host.arg("-d").arg(&library),
                false => host.env("LD_PRELOAD", &library),
            };
            host.current_dir(folder)
                .args(["--vdev=net_null0", "bursts"]);
            host.env("PERFMON_BUNDLE", "runtime");
            host.envs([("PERFMON_JSON", "report"), ("PERFMON_SOCKET", "socket")]);
            host
        });
        assert_hundred_bursts(&program.report(0));
    }
}

#[test]
fn stubs_are_in_only_while_a_bundle_runs() {
    let mut program = start(plain(), &[], "on-demand");
    for _ in 0..2 {
        program.ask("-", "ready");
        program.command("start bundle runtime");
        program.ask("+", "ready");
        program.command("stop");
        assert_counts(&program.statistics(), "flip", [100, 1000, 0]);
    }
    program.ask("-", "ready");
    program.signal(libc::SIGTERM);
    assert_eq!(program.wait().signal(), Some(libc::SIGTERM));
}

/// A real secondary needs hugepages. This is the socket by which DPDK knows one.
#[test]
fn graphs_are_left_alone_while_a_secondary_process_lives() {
    let mut program = start(plain(), &[], "on-demand");
    program.ask("-", "ready");
    let secondary = UnixDatagram::bind(program.path("dpdk/rte/mp_socket_1_2")).unwrap();
    let message = refusal(&mut program.perfmon("start bundle runtime"));
    assert!(message.contains("secondary process"), "{message}");
    program.ask("-", "ready");
    drop(secondary);
    program.command("start bundle runtime");
    program.ask("+", "ready");
}

#[test]
fn a_program_that_cannot_be_measured_gets_one_line_and_runs_unharmed() {
    let claiming = |release: &str| {
        let version = format!("-DVERSION=\"DPDK {release}.0\"");
        shared(&format!("dpdk_{release}"), &["-rdynamic", &version])
    };
    let installed = run(Command::new("pkg-config").args(["--modversion", "libdpdk"]));
    let other = if installed.starts_with("22.") {
        "23.11"
    } else {
        "22.11"
    };
    let ours = product::release().join("libperfmon.a");
    let linked = ["-s", "-uperfmon_new", ours.to_str().unwrap(), "-lm"];
    for (program, reason) in [
        (claiming("19.11"), "it has DPDK 19.11.0, and perfmon knows"),
        (claiming(other), "its ports are not laid out as in DPDK"),
        (with_static_dpdk("dpdk_hidden", "-s"), "--export-dynamic"),
        (shared("dpdk_linked", &linked), "already linked"),
    ] {
        let mut program = start(&program, &["--bundle", "runtime"], "unmeasured");
        assert_eq!(program.wait().code(), Some(7), "{}", program.log("stderr"));
        assert!(program.log("stdout").ends_with("forwarded\n"));
        let lines = program.our_lines();
        assert!(lines.len() == 1 && lines[0].contains(reason), "{lines:?}");
    }
}

#[test]
fn a_program_with_no_dpdk_keeps_its_streams_and_status_and_its_dpdk_child_is_measured() {
    let mut program = Preloaded::start(&REPORT, |folder| {
        let host = host(plain(), folder, "bursts");
        let mut script = Command::new("bash");
        let text = r#"echo ready; read -r line; /bin/echo "$line" ready; "$@"; exit 9"#;
        script.env("RUNTIME_DIRECTORY", folder);
        script.args(["-c", text, "script"]).arg(plain());
        script.args(host.get_args());
        script
    });
    assert!(program.ask("--json", "ready").starts_with("--json ready"));
    assert_hundred_bursts(&program.report(9));
    let lines = program.our_lines();
    assert!(
        lines.len() == 1 && lines[0].contains("no DPDK"),
        "{lines:?}"
    );
}

#[test]
fn a_slip_is_refused_before_the_program_starts() {
    let folder = TempDir::new().unwrap();
    let mut echo = Command::new("echo");
    echo.arg("started");
    for (options, reason) in [
        (["--bundle", "runtme"], "runtme"),
        (["--bundle", "runtime evry 2"], "evry"),
        (["--bundle", " "], "needs a name"),
        (["--json", "no/such/folder"], "cannot write"),
    ] {
        let message = refusal(&mut under_perfmon(&options, &echo, folder.path()));
        assert!(message.contains(reason), "{message}");
    }
    let missing = under_perfmon(&[], &Command::new("./none"), folder.path()).output();
    assert_eq!(missing.unwrap().status.code(), Some(127));
}

#[test]
fn without_the_library_it_says_how_to_get_it() {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let alone = folder.path().join("perfmon");
    fs::hard_link(product::release().join("perfmon"), &alone).unwrap();
    let message = refusal(Command::new(alone).args(["run", "--", "echo", "started"]));
    assert!(message.contains("make install"), "{message}");
}
