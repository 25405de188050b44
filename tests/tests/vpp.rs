//! The plugin in a real VPP. They need `VPP_PREFIX`, and are ignored without it.
//!
//! The tests take turns, since VPP spins on its CPUs and aborts if a worker is a second late.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Command;

use perfmon_plugin::internal::{Audience, COMMANDS};
use perfmon_tests::demo::{node_row, refusal, wait_for};
use perfmon_tests::local::alone;
use perfmon_tests::product::{self, run, skip};
use perfmon_tests::vpp::{self, Vpp};
use regex_lite::Regex;

fn skip_this(reason: &str) {
    skip(std::thread::current().name().unwrap_or("vpp"), reason);
}

/// Runs a test with the main thread forwarding, and again with a worker.
fn in_vpp(test: impl Fn(&mut Vpp)) {
    let _alone = alone();
    test(&mut Vpp::start(false));
    match product::cpus().len() {
        1 => skip_this("its half with a worker needs two CPUs"),
        _ => test(&mut Vpp::start(true)),
    }
}

fn packets(vpp: &Vpp, node: &str) -> u64 {
    let statistics = vpp.statistics();
    node_row(&statistics, vpp.forwarder, node).map_or(0, |row| row["packets"].as_u64().unwrap())
}

/// VPP counts a packet as sent just before its last node has returned.
fn expect_packets(vpp: &Vpp, node: &str, count: u64) {
    wait_for(node, || (packets(vpp, node) >= count).then_some(()));
    assert_eq!(packets(vpp, node), count, "at {node}");
}

fn counters_open(vpp: &Vpp) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", vpp.pid())).unwrap();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    (targets.filter(|target| target.ends_with("anon_inode:[perf_event]"))).count()
}

/// Whether the wrapper's slot was free, as bufmon finds it.
fn try_bufmon(vpp: &Vpp) -> bool {
    let is_free = vpp.ask("set buffer traces on").is_empty();
    vpp.tell("set buffer traces off");
    is_free
}

fn has_bufmon(vpp: &Vpp) -> bool {
    let is_loaded = vpp.ask("show plugins").contains("bufmon");
    if !is_loaded {
        skip_this("this VPP has no bufmon plugin");
    }
    is_loaded
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn a_watch_finds_vpps_long_calls_and_not_its_idle_sleeps() {
    in_vpp(|vpp| {
        vpp.tell("perfmon watch stalls over 2");
        vpp.forward("pg0", 1, 25_600);
        std::thread::sleep(std::time::Duration::from_secs(1));
        vpp.forward("pg0", 1, 25_600);
        let stalls: serde_json::Value = run(&mut vpp.perfmon("stalls --json")).parse().unwrap();
        let sums = stalls["sums"].as_array().unwrap();
        assert!(sums.iter().any(|it| it["node"] == "pg-input"), "{stalls}");
        let is_the_pause = |it: &serde_json::Value| it["longest"].as_f64() > Some(9e5);
        assert!(!sums.iter().any(is_the_pause), "{}", stalls["sums"]);
    });
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn a_watch_on_vpps_own_clock_gives_each_node_its_longest_call() {
    in_vpp(|vpp| {
        vpp.tell("perfmon watch stalls over 1");
        vpp.tell("perfmon start bundle runtime every 1");
        vpp.forward("pg0", 1, 256_000);
        vpp.tell("perfmon watch off");
        expect_packets(vpp, "pg0-tx", 256_000);
        let stalls: serde_json::Value = vpp.ask("show perfmon stalls json").parse().unwrap();
        let statistics = vpp.statistics();
        for node in ["pg-input", "ip4-input"] {
            let sums = stalls["sums"].as_array().unwrap().iter();
            let of_node = sums.filter(|sum| sum["node"] == node);
            let longest = of_node.filter_map(|sum| sum["longest"].as_f64());
            let watched = 1e3 * longest.fold(0.0, f64::max);
            let row = node_row(&statistics, vpp.forwarder, node).unwrap();
            let timed = row["metrics"]["max_ns"].as_f64().unwrap();
            assert!(watched >= 0.95 * timed, "{node}: {watched}, {timed}");
        }
    });
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn a_stream_is_counted_exactly_as_a_watch_and_a_profile_come_and_go() {
    in_vpp(|vpp| {
        vpp.tell("perfmon start bundle runtime");
        vpp.send(1, "maxframe 4");
        for line in ["perfmon watch stalls", "perfmon watch off"].repeat(2) {
            vpp.tell(line);
            let profile = run(&mut vpp.perfmon("profile --seconds 0.3 --json"));
            let profile: serde_json::Value = profile.parse().unwrap();
            let rows = profile["rows"].as_array().unwrap();
            let in_a_node = rows.iter().filter(|row| row["node"].is_string());
            let symbols = Vec::from_iter(in_a_node.map(|row| (&row["symbol"], &row["node"])));
            assert!(!symbols.is_empty(), "{profile}");
            for (symbol, node) in symbols {
                let is_rewrite = symbol
                    .as_str()
                    .unwrap_or("")
                    .starts_with("ip4_rewrite_node_fn");
                assert!(!is_rewrite || node == "ip4-rewrite", "{symbol} in {node}");
            }
        }
        vpp.tell("packet-generator disable-stream stream");
        expect_packets(vpp, "pg0-tx", vpp.sent("pg0"));
    });
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn the_plugin_exports_only_its_registration_and_what_attach_needs() {
    let _alone = alone();
    let mut nm = Command::new("nm");
    let symbols = run(nm.args(["-Dj", "--defined-only"]).arg(vpp::plugin()));
    assert_eq!(
        symbols,
        "perfmon_attach\nperfmon_attach_error\nperfmon_attach_state\nperfmon_vpp_version\nvlib_plugin_registration\n"
    );
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn a_stream_is_counted_exactly_whoever_starts_the_run() {
    in_vpp(|vpp| {
        vpp.tell("perfmon start bundle runtime");
        vpp.forward("pg0", 1, 100_000);
        for node in ["pg-input", "ethernet-input", "ip4-lookup", "pg0-tx"] {
            expect_packets(vpp, node, 100_000);
        }
        vpp.tell("perfmon clear");
        vpp.forward("pg0", 1, 777);
        vpp.tell("perfmon stop");
        vpp.forward("pg0", 1, 1000);
        expect_packets(vpp, "ethernet-input", 777);

        run(&mut vpp.perfmon("start bundle runtime every 10"));
        vpp.forward("pg0", 1, 100_000);
        run(&mut vpp.perfmon("stop"));
        expect_packets(vpp, "ethernet-input", 100_000);
        let table = run(&mut vpp.perfmon("show statistics"));
        assert_eq!(table, vpp.ask("show perfmon statistics"));
    });
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn nodes_are_followed_as_interfaces_come_and_go() {
    in_vpp(|vpp| {
        let node_index = |node: &str| {
            let index = Regex::new(r"index (\d+)").unwrap();
            index
                .captures(&vpp.ask(&format!("show node {node}")))
                .unwrap()[1]
                .to_string()
        };
        vpp.tell("perfmon start bundle runtime");
        // More nodes than the run has set room aside for.
        let many = "create loopback interface\n".repeat(150);
        fs::write(vpp.folder().join("many"), many).unwrap();
        vpp.ask(&format!("exec {}/many", vpp.folder().display()));
        // A loopback, since VPP 24.10 cannot delete a packet generator's interface.
        vpp.route_through("loop149", 2);
        vpp.send(2, "limit 1000");
        expect_packets(vpp, "loop149-tx", 1000);

        let index = node_index("loop149-tx");
        vpp.tell("delete loopback interface intfc loop149");
        vpp.add_interface(2);
        assert_eq!(node_index("pg2-tx"), index);
        vpp.forward("pg2", 3, 300);
        vpp.tell("set interface name pg2 uplink");
        vpp.forward("uplink", 3, 20);
        vpp.tell("set interface name uplink loop149");
        vpp.forward("loop149", 3, 4);
        for (node, count) in [("loop149-tx", 1004), ("pg2-tx", 300), ("uplink-tx", 20)] {
            expect_packets(vpp, node, count);
        }
    });
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn a_rename_under_load_takes_effect_at_once_and_loses_no_packet() {
    in_vpp(|vpp| {
        vpp.tell("perfmon start bundle runtime");
        vpp.send(1, "maxframe 16");
        let mut names = vec!["pg0".to_string()];
        for number in 0..20 {
            let (old, new) = (&names[number], format!("uplink{number}"));
            vpp.tell(&format!("set interface name {old} {new}"));
            // None of these commands takes the barrier, which would bring the name to the worker.
            let node = format!("{new}-tx");
            wait_for(&node, || (packets(vpp, &node) > 0).then_some(()));
            names.push(new);
        }
        vpp.tell("packet-generator disable-stream stream");
        let counted = names.iter().map(|name| packets(vpp, &format!("{name}-tx")));
        assert_eq!(counted.sum::<u64>(), vpp.sent("uplink19"));
    });
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn a_hundred_rounds_under_load_leave_vpp_forwarding_and_no_counter_open() {
    in_vpp(|vpp| {
        vpp.send(1, "maxframe 16");
        for round in 0..100 {
            let bundle = ["runtime", "page-faults type node", "page-faults"][round % 3];
            for words in [&format!("start bundle {bundle}"), "stop", "reset"] {
                match round % 2 {
                    0 => vpp.tell(&format!("perfmon {words}")),
                    _ => drop(run(&mut vpp.perfmon(words))),
                }
            }
        }
        let sent = vpp.sent("pg0");
        wait_for("more packets", || (vpp.sent("pg0") > sent).then_some(()));
        wait_for("the counters", || (counters_open(vpp) == 0).then_some(()));
    });
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn a_timed_run_gives_back_the_wrapper_and_an_idle_threads_counters() {
    in_vpp(|vpp| {
        vpp.tell("perfmon start bundle page-faults type node");
        vpp.forward("pg0", 1, 1000);
        assert!(counters_open(vpp) > 0);
        vpp.tell("perfmon reset");
        wait_for("the counters", || (counters_open(vpp) == 0).then_some(()));

        vpp.tell("perfmon start bundle page-faults type node for 0.3");
        vpp.forward("pg0", 1, 1000);
        wait_for("the timer", || {
            // Any command closes the counters that the threads have let go of.
            vpp.ask("show perfmon active-bundle");
            (counters_open(vpp) == 0).then_some(())
        });
        assert!(vpp.ask("perfmon stop").contains("not running"));
        assert!(!has_bufmon(vpp) || try_bufmon(vpp));
    });
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn the_wrappers_slot_is_shared_with_other_plugins() {
    in_vpp(|vpp| {
        if !has_bufmon(vpp) {
            return;
        }
        vpp.tell("set buffer traces on");
        let start = "perfmon start bundle runtime";
        for message in [vpp.ask(start), refusal(&mut vpp.perfmon(start))] {
            assert!(
                message.contains("another plugin has VPP's dispatch wrapper"),
                "{message}"
            );
        }
        vpp.tell("perfmon reset");
        vpp.forward("pg0", 1, 1000);
        assert!(vpp.ask("show buffer traces verbose").contains("ip4-lookup"));
        vpp.tell("set buffer traces off");

        // bufmon clears the slot when it fails to take it, so a second try could find it free.
        vpp.tell(start);
        assert!(!try_bufmon(vpp));
        let mut client = UnixStream::connect(vpp.folder().join("cli.sock")).unwrap();
        let lines = "set buffer traces on\n".repeat(2) + "set interface name pg0 done\n";
        client.write_all(lines.as_bytes()).unwrap();
        wait_for("the last command", || {
            vpp.ask("show interface").contains("done").then_some(())
        });
        vpp.tell("set interface name done pg0");
        vpp.forward("pg0", 1, 1000);
        expect_packets(vpp, "ethernet-input", 1000);
        run(&mut vpp.perfmon("stop"));
        assert!(try_bufmon(vpp));
    });
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn the_tables_keep_the_shape_that_scripts_parse() {
    in_vpp(|vpp| {
        let threads = match vpp.forwarder {
            "vpp_main" => &[r"vpp_main \(0\)"][..],
            _ => &[r"vpp_main \(0\)", r"vpp_wk_0 \(1\)"],
        };
        let expect = |bundle: &str, lines: &[String]| {
            vpp.tell("perfmon reset");
            vpp.tell(&format!("perfmon start bundle {bundle}"));
            vpp.forward("pg0", 1, 10_000);
            vpp.tell("perfmon stop");
            let table = vpp.ask("show perfmon statistics");
            let lines = format!(r"\A *{}\n", lines.join(r"\n(.*\n)*? *"));
            assert!(
                Regex::new(&lines).unwrap().is_match(&table),
                "{lines}\n{table}"
            );
        };
        let rows = |title: &str, numbers: usize| {
            let rows = (threads.iter()).map(|name| format!(r"{name}( +[\d.]+){{{numbers}}}"));
            [title.to_string()]
                .into_iter()
                .chain(rows)
                .collect::<Vec<_>>()
        };
        expect("page-faults", &rows("per-thread page faults", 3));
        let mut nodes = rows(r"\S.*", 0);
        nodes.push(r"ethernet-input +\d+ +10000( +[\d.]+)+".into());
        expect("runtime", &nodes);
        if may_count_the_kernel(vpp) {
            expect("context-switches", &rows("per-thread context switches", 2));
        }
    });
}

/// VPP takes the signal by which the model serves `rdpmc`, so the counters are read by `read`.
#[cfg(target_arch = "x86_64")]
#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn hardware_bundles_run_on_the_model_of_an_intel_and_an_amd_pmu() {
    use perfmon_tests::model::{Cpu, INSTRUCTIONS, Machine};

    let _alone = alone();
    for cpu in [Cpu::IceLakeX, Cpu::Zen4] {
        let rig = (Machine::new(cpu).without_rdpmc())
            .rate("cpu", None, (INSTRUCTIONS, 0), 4e9)
            .rate("cpu", None, (cpu.cycles(), 0), 2e9)
            .boot();
        let vpp = Vpp::start_as(rig.command(vpp::path_of("vpp")), false);
        vpp.tell("perfmon start bundle inst-and-clock every 1");
        vpp.forward("pg0", 1, 100_000);
        vpp.tell("perfmon stop");
        let table = vpp.ask("show perfmon statistics");
        let shape = r"\A *instructions/packet, cycles/packet and IPC\n.*\nvpp_main \(0\)\n(?:.*\n)*? *ip4-lookup +\d+ +100000(?: +[\d.]+){3} +([\d.]+)\n";
        let row = Regex::new(shape).unwrap().captures(&table).expect(&table);
        assert!(
            (row[1].parse::<f64>().unwrap() - 2.0).abs() < 0.1,
            "{table}"
        );
    }
}

fn may_count_the_kernel(vpp: &Vpp) -> bool {
    vpp.tell("perfmon reset");
    let answer = vpp.ask("perfmon start bundle context-switches");
    vpp.tell("perfmon reset");
    if !answer.is_empty() {
        assert!(answer.contains("perf_event_paranoid"), "{answer}");
        skip_this("context-switches needs the privilege to count the kernel");
    }
    answer.is_empty()
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn commands_answer_as_vpps_own_do() {
    in_vpp(|vpp| {
        let expect = |line: &str, part: &str| {
            let answer = vpp.ask(line);
            assert!(answer.contains(part), "`{line}` gave {answer}");
        };
        expect("perfmon stop", "not running");
        expect("show perfmon statistics", "no bundle selected");
        expect("show perfmon bundle", "context-switches");
        expect("show perfmon bundle verbose", "name: page-faults");
        expect(
            "sh perfmon so linux verbose",
            "description: Linux kernel performance counters",
        );
        expect("perfmon start bundle 100%s%n", "100%s%n");
        expect("perfmon stop now", "unknown input 'now'");
        if may_count_the_kernel(vpp) {
            vpp.tell("perfmon start bundle context-switches type thread");
            expect("perfmon start bundle runtime", "please stop first");
            expect("show perfmon active-bundle", "name: context-switches");
            expect("show perfmon statistics", "per-thread context switches");
            vpp.tell("perfmon reset");
            assert!(
                !vpp.ask("show perfmon active-bundle")
                    .contains("context-switches")
            );
        }

        let script = "perfmon reset \r\nperfmon start bundle runtime\r\nperfmon stop\n";
        fs::write(vpp.folder().join("script"), script).unwrap();
        vpp.tell(&format!("exec {}/script", vpp.folder().display()));
        expect("show perfmon active-bundle", "name: runtime");
    });
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn every_command_of_the_library_is_registered_and_takes_no_barrier() {
    let _alone = alone();
    let vpp = Vpp::start(false);
    let safe = vpp.ask("show cli mp-safe");
    for command in COMMANDS
        .iter()
        .filter(|c| c.audience != Audience::Connections)
    {
        let words: Vec<_> = command.path.split(' ').collect();
        let path = words[..if words[0] == "show" { 3 } else { 2 }].join(" ");
        assert!(safe.contains(&path), "{path}");
    }
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn metrics_load_while_vpp_forwards() {
    in_vpp(|vpp| {
        // Nested deeply, to need more stack than most.
        let formula = format!("{}calls{}", "(1 + ".repeat(30), ")".repeat(30));
        let metric = format!(
            r#"[{{"MetricName": "deep", "MetricExpr": "{formula}", "MetricGroup": "mine"}}]"#
        );
        let path = vpp.folder().join("my metrics.json");
        fs::write(&path, metric).unwrap();
        vpp.send(1, "maxframe 16");
        let answer = vpp.ask(&format!("perfmon load metrics {}", path.display()));
        assert!(answer.starts_with("loaded"), "{answer}");
        assert!(vpp.ask("show perfmon bundle").contains("mine"));
    });
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn a_small_main_heap_is_left_to_vpp() {
    let _alone = alone();
    let vpp = Vpp::with_heap("128M");
    let heap = vpp.ask("show memory main-heap");
    assert!(heap.contains("size 128m"), "{heap}");
    let about = "word ".repeat(200_000);
    let metric =
        |n| format!(r#"{{"MetricName":"m{n}","MetricExpr":"calls","BriefDescription":"{about}"}}"#);
    // Both the metrics and their list are larger than what is free of it.
    for file in 0..2 {
        let path = vpp.folder().join(format!("{file}.json"));
        let metrics = Vec::from_iter((55 * file..55 * (file + 1)).map(metric));
        fs::write(&path, format!("[{}]", metrics.join(","))).unwrap();
        let answer = vpp.ask(&format!("perfmon load metrics {}", path.display()));
        assert!(answer.starts_with("loaded"), "{answer}");
    }
    assert!(vpp.ask("show perfmon bundle").contains("main-heap-size"));
    assert!(run(&mut vpp.perfmon("show bundle")).len() > 100 << 20);

    // Each of these answers fits, but VPP's queue for a client that reads none would not.
    let mut client = UnixStream::connect(vpp.folder().join("cli.sock")).unwrap();
    let lines = "show perfmon bundle m7\n".repeat(60) + "perfmon start bundle runtime\n";
    client.write_all(lines.as_bytes()).unwrap();
    wait_for("the last command", || {
        (vpp.ask("show perfmon active-bundle").contains("runtime")).then_some(())
    });
    drop(client);
    vpp.forward("pg0", 1, 1000);
    expect_packets(&vpp, "ip4-lookup", 1000);
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn vpp_ends_cleanly_during_a_run_and_removes_the_socket() {
    in_vpp(|vpp| {
        vpp.send(1, "maxframe 16");
        run(&mut vpp.perfmon("start bundle page-faults type node for 1000"));
        // SAFETY: `kill` takes no pointer, and the id is still our child's, which is not reaped.
        assert_eq!(unsafe { libc::kill(vpp.pid() as i32, libc::SIGTERM) }, 0);
        assert!(vpp.wait().success(), "{}", vpp.log());
        assert!(!vpp.folder().join("perfmon.sock").exists());
    });
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn a_typing_error_stops_vpp_but_a_socket_that_cannot_be_made_does_not() {
    let _alone = alone();
    let mut vpp = Vpp::with_section("perfmon { sokcet FOLDER/perfmon.sock }");
    vpp.wait();
    assert!(
        vpp.log().contains("expected `socket PATH'"),
        "{}",
        vpp.log()
    );

    let mut vpp = Vpp::with_section("perfmon { socket FOLDER/missing/perfmon.sock }");
    vpp.wait_until_ready();
    assert!(vpp.ask("show log").contains("make its folder first"));
    vpp.tell("perfmon start bundle runtime");
}

#[test]
#[cfg_attr(not(vpp), ignore = "it needs VPP_PREFIX")]
fn a_node_that_works_and_returns_no_packets_is_not_called_idle() {
    let _alone = alone();
    let vpp = Vpp::with_plugin("vpp_silent.c");
    let after = |command: &str, node: &str, field: &str| {
        vpp.tell(command);
        vpp.tell("perfmon start bundle runtime");
        let statistics = wait_for(node, || {
            let statistics = vpp.statistics();
            let row = node_row(&statistics, vpp.forwarder, node)?;
            (row[field].as_u64() > Some(5000)).then_some(statistics)
        });
        vpp.tell("perfmon reset");
        statistics
    };
    let woken = after("silent woken", "silent-woken", "calls");
    let row = node_row(&woken, vpp.forwarder, "silent-woken").unwrap();
    assert!(
        row["metrics"]["time_share"].as_f64() > Some(90.0),
        "{woken}"
    );
    assert!(
        woken["instances"][1]["busy_percent"].as_f64() > Some(90.0),
        "{woken}"
    );
    let polling = after("silent polling", "silent-polling", "empty_polls");
    assert!(
        polling["instances"][1]["busy_percent"].is_null(),
        "{polling}"
    );
}
