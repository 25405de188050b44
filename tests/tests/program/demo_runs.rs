//! The demo as a host: its defaults, its socket, its load and its planted faults.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use perfmon_tests::demo::{Demo, node_row, refusal, wait_for};
use perfmon_tests::guest::Guest;
use perfmon_tests::product::{perfmon, release, run};
use serde_json::Value;

const FRAMES_PER_LOOP: u64 = 65_536;

/// The statistics and the notes of a demo that ends by itself.
fn demo(options: &str) -> (Value, String) {
    let mut demo = perfmon();
    let output = (demo
        .args(["demo", "--json"])
        .args(options.split(' '))
        .output())
    .unwrap();
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{notes}");
    (serde_json::from_slice(&output.stdout).unwrap(), notes)
}

fn metric(statistics: &Value, node: &str, name: &str) -> f64 {
    let row = node_row(statistics, "w0", node).unwrap();
    (row["metrics"][name].as_f64()).unwrap_or_else(|| panic!("no {name} in {row}"))
}

#[test]
fn with_no_options_it_ends_with_a_table() {
    let table = run(perfmon().arg("demo"));
    for name in ["w0 (0)", "ethernet-input", "ip4-lookup", "error-drop"] {
        assert!(table.contains(name), "{table}");
    }
}

#[test]
fn json_stands_alone_and_the_notes_explain_the_run() {
    let (statistics, notes) = demo("--loops 2");
    let input = node_row(&statistics, "w0", "ethernet-input").unwrap();
    assert_eq!(input["packets"], 2 * FRAMES_PER_LOOP);
    assert_eq!(input["calls"], 2 * FRAMES_PER_LOOP / 256);
    assert!(notes.contains("w0: 131072 packets in "), "{notes}");
    assert!(notes.contains("1024 bad checksum"), "{notes}");
    let fell_back = notes.contains("`runtime` instead");
    let bundle = if fell_back {
        "runtime"
    } else {
        "inst-and-clock"
    };
    assert_eq!(statistics["bundle"], bundle);
}

#[test]
fn bad_options_are_refused() {
    for (options, cause) in [
        ("--workers 0", "--workers"),
        ("--batch 257", "--batch"),
        ("--loops 0", "above 0"),
        ("--seconds nan", "above 0"),
        ("--load 0", "1 to 100"),
        ("--loops 1 --seconds 1", "cannot be used with"),
        ("--plant slow:ip4-lokup:10", "ip4-lookup"),
        ("--plant uneven --workers 1", "--workers 2"),
        (
            "--plant cache-misses --plant slow:ip4-lookup:5",
            "two faults",
        ),
        ("--bundle runtme", "runtime"),
        ("--pcap /no/such/file", "No such file"),
    ] {
        let message = refusal(perfmon().arg("demo").args(options.split(' ')));
        assert!(message.contains(cause), "{options}: {message}");
    }
}

#[test]
fn a_signal_ends_it_with_the_table_and_no_socket() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let mut demo = Demo::start(&[]);
        let mode = fs::metadata(demo.socket()).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
        let message = refusal(demo.perfmon().args(["show", "statistics"]));
        assert!(message.contains("no bundle selected"), "{message}");
        demo.command("start bundle runtime");
        wait_for("packets", || {
            node_row(&demo.statistics(), "w0", "error-drop").map(drop)
        });
        let ended = demo.end(signal);
        assert!(ended.status.success(), "{}", ended.stderr);
        assert!(ended.stdout.contains("ip4-lookup"), "{}", ended.stdout);
        assert!(!demo.socket().exists());
    }
}

#[test]
fn with_no_bundle_it_ends_with_no_table() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket");
    let table = run((perfmon().args(["demo", "--seconds", "0.1", "--socket"])).arg(&socket));
    assert_eq!(table, "");
    assert!(!socket.exists());
}

#[test]
fn a_live_socket_is_kept_and_a_stale_one_is_replaced() {
    let mut first = Demo::start(&["--bundle", "runtime"]);
    let message = refusal(first.perfmon().arg("demo"));
    assert!(message.contains("demo.sock"), "{message}");
    assert_eq!(first.statistics()["bundle"], "runtime");

    first.end(libc::SIGKILL);
    assert!(first.socket().exists());
    let message = refusal(first.perfmon().arg("stop"));
    assert!(message.contains("perfmon demo"), "{message}");
    let second = Demo::start_at(first.socket(), &[]);
    second.command("start bundle runtime");
}

#[test]
fn each_worker_is_pinned_to_one_cpu() {
    let demo = Demo::start(&["--workers", "2"]);
    let mut cpus = Vec::new();
    for thread in fs::read_dir(format!("/proc/{}/task", demo.pid())).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        if status.starts_with("Name:\tw") {
            let mut lines = status.lines();
            let allowed = lines.find_map(|line| line.strip_prefix("Cpus_allowed_list:\t"));
            cpus.push(allowed.unwrap().parse::<u32>().unwrap());
        }
    }
    assert_eq!(cpus.len(), 2);
    if std::thread::available_parallelism().unwrap().get() > 1 {
        assert_ne!(cpus[0], cpus[1]);
    }
}

#[test]
fn page_faults_show_only_where_they_are_planted() {
    let faults = |options: &[&str]| {
        let bundle = "page-faults type node every 1";
        let mut demo = perfmon();
        demo.args(["demo", "--json", "--loops", "2", "--bundle", bundle]);
        let statistics = serde_json::from_str(&run(demo.args(options))).unwrap();
        ["ethernet-input", "ip4-lookup", "ip4-rewrite"]
            .map(|node| metric(&statistics, node, "minor_faults_per_packet"))
    };
    let clean = faults(&[]);
    assert!(clean.iter().all(|&rate| rate < 0.001), "{clean:?}");
    let [input, lookup, rewrite] = faults(&["--plant", "page-faults:ethernet-input"]);
    // SAFETY: `sysconf` takes no pointer.
    let expected = 4096.0 / unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as f64;
    assert!((input - expected).abs() < 0.01, "{input}");
    assert!(lookup < 0.001 && rewrite < 0.001, "{lookup} {rewrite}");
}

/// What Cachegrind's simulated CPU counts in one function of the demo, for each packet.
fn simulated(fault: &str, function: &str, event: &str) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new("valgrind")
        .args(["--tool=cachegrind", "--cache-sim=yes", "--branch-sim=yes"])
        .args(["--LL=8388608,16,64", "--cachegrind-out-file=counts"])
        .arg(release().join("perfmon"))
        .args("demo --bundle runtime --loops 1 --plant".split(' '))
        .arg(fault)
        .current_dir(&folder));
    let counts = fs::read_to_string(folder.path().join("counts")).unwrap();
    let (mut column, mut is_inside, mut total) = (0, false, 0.0);
    for line in counts.lines() {
        if line.starts_with("events:") {
            column = line.split(' ').position(|name| name == event).unwrap();
        } else if let Some(name) = line.strip_prefix("fn=") {
            is_inside = name.contains(function);
        } else if is_inside && line.starts_with(|first: char| first.is_ascii_digit()) {
            total += line.split(' ').nth(column).unwrap().parse::<f64>().unwrap();
        }
    }
    total / FRAMES_PER_LOOP as f64
}

#[test]
fn a_planted_load_misses_the_last_cache_for_each_packet() {
    let misses = simulated("cache-misses:error-drop", "chase_pointers", "DLmr");
    // The cache holds a thirty-second of the chain.
    assert!((0.96..1.01).contains(&misses), "{misses}");
}

#[test]
fn half_of_the_48_planted_branches_are_mispredicted() {
    let misses = simulated("branch-misses:error-drop", "branch_on_bits", "Bcm");
    // The loop's own end may be mispredicted too.
    assert!((23.5..26.5).contains(&misses), "{misses}");
}

/// The statistics of a demo for each of these options, in a guest whose clock counts instructions.
fn on_an_exact_clock<const N: usize>(options: [String; N]) -> [Value; N] {
    let commands = options.map(|options| format!("perfmon demo --json {options}"));
    let outputs = Guest::arm64().with_perfmon().run(&commands);
    std::array::from_fn(|index| outputs[index].json().remove(0))
}

#[test]
fn a_slow_node_takes_the_planted_share_longer_and_no_other_does() {
    let [clean, planted] = on_an_exact_clock(
        ["", "--plant slow:ip4-lookup:150"]
            .map(|plant| format!("--bundle 'runtime every 1' --loops 1 {plant}")),
    );
    for (node, expected) in [
        ("ip4-input", 1.0),
        ("ip4-lookup", 2.5),
        ("ip4-rewrite", 1.0),
    ] {
        let ratio = metric(&planted, node, "ns_per_packet") / metric(&clean, node, "ns_per_packet");
        assert!((ratio / expected - 1.0).abs() < 0.02, "{node}: {ratio}");
    }
}

#[test]
fn polling_idle_is_what_the_load_leaves() {
    let loads = [25.0, 50.0, 75.0];
    let runs = on_an_exact_clock(
        loads.map(|load| format!("--bundle 'idle every 1' --seconds 0.05 --load {load}")),
    );
    for (load, statistics) in loads.into_iter().zip(runs) {
        let mut rows = statistics["rows"].as_array().unwrap().iter();
        let idle = rows.find_map(|row| row["metrics"]["polling_idle"].as_f64());
        let idle = idle.unwrap_or_else(|| panic!("no polling_idle in {statistics}"));
        assert!((idle + load - 100.0).abs() < 2.0, "{idle} idle at {load}");
    }
}

#[test]
fn an_uneven_load_leaves_only_the_second_worker_polling() {
    let demo = Demo::start(&["--bundle", "runtime every 1", "--plant", "uneven"]);
    let empty_polls = |worker| {
        let statistics = demo.statistics();
        node_row(&statistics, worker, "ethernet-input")?["metrics"]["empty_polls"].as_f64()
    };
    wait_for("an empty poll of w1", || {
        empty_polls("w1").filter(|&polls| polls > 0.0)
    });
    assert_eq!(wait_for("a call of w0", || empty_polls("w0")), 0.0);
}
