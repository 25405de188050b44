//! `perfmon run` on DPDK's own programs, against their own counts.

use std::io::{Read, Write};
use std::net::TcpStream;

use perfmon_tests::demo::wait_for;
use perfmon_tests::dpdk;
use perfmon_tests::preloaded::{Preloaded, Testpmd, first_count, total};
use perfmon_tests::product::assert_has;
use perfmon_tests::scenarios::build_example;
use perfmon_tests::scenarios::loss::drops_during;
use perfmon_tests::terminal::Terminal;
use serde_json::Value;

fn wait_for_packets(program: &Preloaded, node: &str, count: u64) {
    wait_for(node, || {
        (total(&program.statistics(), node, "packets") >= count).then_some(())
    });
}

/// Forwards for a while under a new run. Gives the statistics, and testpmd's own.
fn forward(testpmd: &mut Testpmd, sampling: &str, node: &str) -> (Value, String) {
    testpmd.0.command("reset");
    testpmd
        .0
        .command(&format!("start bundle runtime {sampling}"));
    testpmd.ask("start");
    wait_for_packets(&testpmd.0, node, 100_000);
    let counts = testpmd.ask("stop");
    (testpmd.0.statistics(), counts)
}

/// What testpmd's stop says of one port.
fn of_port(counts: &str, port: u16, label: &str) -> u64 {
    let title = format!("Forward statistics for port {port}");
    first_count(counts.split_once(&title).expect(counts).1, label)
}

fn assert_port(statistics: &Value, counts: &str, port: u16, queues: u16) {
    for (direction, label) in [("rx", "RX-packets:"), ("tx", "TX-packets:")] {
        let node = |queue| format!("{direction}-p{port}q{queue}");
        let packets: Vec<_> = (0..queues)
            .map(|queue| total(statistics, &node(queue), "packets"))
            .collect();
        assert!(!packets.contains(&0), "{statistics}");
        assert_eq!(packets.iter().sum::<u64>(), of_port(counts, port, label));
    }
}

#[test]
fn a_watch_finds_that_testpmd_was_stopped() {
    let mut testpmd = Testpmd::start(&[], 1);
    testpmd.0.command("watch stalls over 100000");
    forward(&mut testpmd, "every 1", "tx-p0q0");
    testpmd.ask("start");
    let packets = || total(&testpmd.0.statistics(), "rx-p0q0", "packets");
    wait_for_packets(&testpmd.0, "rx-p0q0", packets() + 100_000);
    let began = std::time::SystemTime::now();
    testpmd.0.signal(libc::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_millis(300));
    testpmd.0.signal(libc::SIGCONT);
    let began = began.duration_since(std::time::UNIX_EPOCH).unwrap();
    let is_it = |stall: &Value| {
        let time = stall["unix_microseconds"].as_u64().unwrap();
        time.abs_diff(began.as_micros() as u64) < 100_000 && stall["cause"] == "slept"
    };
    wait_for("the stall", || {
        let stalls: Value = testpmd.0.command("stalls --json").parse().unwrap();
        stalls["stalls"].as_array()?.iter().any(is_it).then_some(())
    });
}

#[test]
fn testpmd_is_counted_exactly_through_new_queues_a_hot_plug_and_a_bond() {
    let mut testpmd = Testpmd::start(&[], 2);
    let (statistics, counts) = forward(&mut testpmd, "every 1", "tx-p1q0");
    assert_port(&statistics, &counts, 0, 1);
    assert_port(&statistics, &counts, 1, 1);
    assert_eq!(
        total(&statistics, "application", "packets"),
        of_port(&counts, 0, "RX-packets:") + of_port(&counts, 1, "RX-packets:")
    );

    for line in [
        "port stop all",
        "port config all rxq 3",
        "port config all txq 3",
        "port attach net_null2",
        "port start all",
        "set portlist 0,2",
    ] {
        testpmd.ask(line);
    }
    let (statistics, counts) = forward(&mut testpmd, "budget 1", "tx-p2q2");
    assert_port(&statistics, &counts, 0, 3);
    assert_port(&statistics, &counts, 2, 3);

    for line in [
        "port stop all",
        "create bonded device 0 0",
        "add bonding slave 1 3",
        "add bonding slave 2 3",
        "port start all",
        "set portlist 0,3",
    ] {
        testpmd.ask(line);
    }
    let (statistics, counts) = forward(&mut testpmd, "every 7", "rx-p3q0");
    assert_port(&statistics, &counts, 3, 3);
    assert_eq!(total(&statistics, "rx-p1q0", "packets"), 0);

    testpmd.ask("port stop 0");
    testpmd.ask("port detach 0");
    assert!(testpmd.0.wait().success());
    assert_eq!(testpmd.0.our_lines(), [""; 0]);
    assert!(!testpmd.0.path("socket").exists());
}

#[test]
fn the_table_comes_at_the_end_and_the_other_commands_work_meanwhile() {
    let mut testpmd = Testpmd::start(&["--bundle", "runtime budget 1"], 1);
    testpmd.ask("start");
    wait_for_packets(&testpmd.0, "tx-p0q0", 1);
    let program = &mut testpmd.0;
    program.command("record --seconds 1 --bundle runtime --output recording");
    assert!(program.command("report recording").contains("rx-p0q0"));
    let mut top = Terminal::run(&mut program.perfmon("top --interval 0.2"), 24, 120);
    top.wait_for(|screen| screen.contains("rx-p0q0"));
    drop(top);
    let diagnosis = program.command("diagnose --seconds 1");
    assert_has(
        &diagnosis,
        &["rx-p0q0", "(net_null0)", "The likeliest bottleneck is"],
    );
    let mut export = Terminal::run(&mut program.perfmon("export --listen 0"), 24, 200);
    let screen = export.wait_for(|screen| screen.contains("/metrics"));
    let address = screen.split_once("http://").unwrap().1.split('/').next();
    let (mut scrape, mut page) = (TcpStream::connect(address.unwrap()).unwrap(), String::new());
    scrape.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    scrape.read_to_string(&mut page).unwrap();
    assert!(page.contains(r#"node="rx-p0q0""#), "{page}");
    assert!(program.wait().success());
    let table = program.log("stderr");
    for part in ["ns/Packet", "rx-p0q0", "application", "tx-p0q0"] {
        assert!(table.contains(part), "{table}");
    }
}

/// Builds one of DPDK's examples from its unchanged files, and runs it on a capture.
fn example(name: &str, options: &[&str]) -> Preloaded {
    let program = build_example(name);
    let mut example = Preloaded::start(&["--bundle", "runtime", "--json", "report"], |folder| {
        let mut host = dpdk::host_with_port(&program, 2, folder);
        host.args(["--", "-p", "1", "--config", "(0,0,1)"]);
        host.args(options);
        host
    });
    example.wait_for_output("Checking link status", 1);
    example
}

#[test]
fn l3fwd_shows_its_ports() {
    let mut l3fwd = example("l3fwd", &["--parse-ptype"]);
    wait_for_packets(&l3fwd, "rx-p0q0", 1_000_000);
    l3fwd.signal(libc::SIGINT);
    let statistics = l3fwd.report(0);
    let received = total(&statistics, "rx-p0q0", "packets");
    assert_eq!(received, 32 * total(&statistics, "rx-p0q0", "calls"));
    assert!(total(&statistics, "tx-p0q1", "packets") > 0, "{statistics}");
}

#[test]
fn l3fwd_graph_shows_its_nodes_and_not_its_ports() {
    let mut l3fwd = example("l3fwd-graph", &[]);
    wait_for_packets(&l3fwd, "ip4_lookup", 1_000_000);
    // It has no route for any packet. The command's count lies within that of the run around it.
    l3fwd.command("clear");
    let dropped = || total(&l3fwd.statistics(), "pkt_drop", "packets");
    let (drops, ()) = drops_during(
        |words| l3fwd.perfmon(words),
        || {
            wait_for_packets(&l3fwd, "pkt_drop", dropped() + 5_000_000);
        },
    );
    assert_eq!(drops["drops"][0]["place"], "pkt_drop");
    assert!(
        (5_000_000..=dropped()).contains(&drops["lost"].as_u64().unwrap()),
        "{drops}"
    );
    l3fwd.signal(libc::SIGINT);
    let statistics = l3fwd.report(0);
    let looked_up = total(&statistics, "ip4_lookup", "packets");
    // The stubs may have come in the middle of a walk.
    for node in ["ethdev_rx-0-0", "pkt_cls", "pkt_drop"] {
        let packets = total(&statistics, node, "packets");
        assert!(packets.abs_diff(looked_up) <= dpdk::BURST, "{statistics}");
    }
    assert_eq!(total(&statistics, "rx-p0q0", "packets"), 0);
}
