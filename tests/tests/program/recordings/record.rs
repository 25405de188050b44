//! `perfmon record`: what it saves, and what it leaves alone.

use std::fs;
use std::path::Path;
use std::process::Command;

use perfmon_cli::recording::Reader;
use perfmon_plugin::internal::snapshot::Part;
use perfmon_tests::demo::{Demo, node_row, refusal};
use perfmon_tests::local;
use perfmon_tests::model::{Cpu, INSTRUCTIONS, Machine, Node};
use perfmon_tests::product::{self, run};
use tempfile::TempDir;

use super::support::{CYCLES_ON_ZEN, OddHost, Recorder, record_model, report, report_json};

const LIGHT: [&str; 2] = ["--load", "5"];

fn record(mut perfmon: Command, options: &str, file: &Path) -> Command {
    perfmon.args(["record", "--seconds", "0.2", "--output"]);
    perfmon.arg(file).args(options.split_whitespace());
    perfmon
}

#[test]
fn a_recording_of_another_cpu_reports_its_known_work_here() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("zen.rec");
    let mut host = Machine::new(Cpu::Zen4).host();
    let node = Node::new("lookup").per_packet(&[(INSTRUCTIONS, 120.0), (CYCLES_ON_ZEN, 60.0)]);
    host.node(node.batches(&[8, 0, 56]));
    host.worker("w0");
    record_model(&mut host, "inst-and-clock", 3, &file);
    drop(host);

    let statistics = report_json(&file);
    let row = node_row(&statistics, "w0", "lookup").unwrap();
    assert_eq!(row["calls"], 80);
    assert_eq!(row["empty_polls"], 40);
    assert_eq!(row["packets"], 40 * 64);
    assert_eq!(row["metrics"]["instructions_per_packet"], 120.0);
    assert_eq!(row["metrics"]["ipc"], 2.0);
    let cpu = statistics["cpu"]["id"].as_str().unwrap();
    assert!(cpu.starts_with("AuthenticAMD"), "{cpu}");
    assert!(!statistics["notes"].to_string().contains("cut short"));
}

#[test]
fn it_ends_by_itself_and_overwrites_only_when_told() {
    let (demo, folder) = (Demo::start(&LIGHT), TempDir::new().unwrap());
    let file = folder.path().join("a.rec");
    fs::write(&file, "precious").unwrap();
    let message = refusal(&mut record(demo.perfmon(), "", &file));
    assert!(message.contains("--force"), "{message}");
    assert_eq!(fs::read_to_string(&file).unwrap(), "precious");

    run(&mut record(demo.perfmon(), "--force", &file));
    assert!(report_json(&file)["seconds"].as_f64().unwrap() >= 0.2);
    let message = refusal(&mut record(demo.perfmon(), "--force", folder.path()));
    assert!(message.contains("not a regular file"), "{message}");
}

#[test]
fn a_failed_start_leaves_no_new_file_and_loses_no_old_one() {
    let (host, folder) = (OddHost::new(), TempDir::new().unwrap());
    let (old, new) = (folder.path().join("old"), folder.path().join("new"));
    fs::write(&old, "precious").unwrap();
    for file in [&old, &new] {
        let message = refusal(&mut record(host.program(), "--force --bundle nope", file));
        assert!(message.contains("nope"), "{message}");
        let mut no_host = product::perfmon();
        no_host.arg("--socket").arg(folder.path().join("absent"));
        assert!(refusal(&mut record(no_host, "--force", file)).contains("no host"));
    }
    let message = refusal(&mut record(host.program(), "", &new.join("deeper")));
    assert!(message.contains("no folder"), "{message}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(&old).unwrap(), "precious");
}

#[test]
fn the_hosts_run_goes_on_however_the_recorder_ends() {
    for signal in [libc::SIGINT, libc::SIGKILL] {
        let mut host = OddHost::new();
        let file = host.folder.path().join("a.rec");
        run(host.program().args(["start", "bundle", "runtime"]));
        host.dispatch();

        let mut recorder = Recorder::start(host.program(), "runtime", &file);
        host.dispatch();
        recorder.next_interval();
        recorder.next_interval();
        run(&mut record(host.program(), "", &file.with_extension("2")));
        let status = recorder.program.end(signal);
        assert_eq!(status.success(), signal == libc::SIGINT);

        let show = |host: &OddHost| -> serde_json::Value {
            let json = host.perfmon.command("show perfmon statistics json");
            serde_json::from_str(&json.unwrap()).unwrap()
        };
        host.dispatch();
        assert_eq!(show(&host)["rows"][0]["packets"], 3 * 3200);
        assert_eq!(report_json(&file)["rows"][0]["packets"], 3200);
        let is_cut = run(&mut report(&file, "")).contains("cut short");
        assert_eq!(is_cut, signal == libc::SIGKILL);
    }
}

#[test]
fn the_death_of_the_host_is_an_error_that_keeps_what_was_recorded() {
    let (mut demo, folder) = (Demo::start(&LIGHT), TempDir::new().unwrap());
    let file = folder.path().join("a.rec");
    let mut recorder = Recorder::start(demo.perfmon(), "runtime", &file);
    demo.end(libc::SIGKILL);
    assert_eq!(recorder.program.wait().code(), Some(1));
    assert!(recorder.program.stderr().contains("ended early"));
    assert!(run(&mut report(&file, "")).contains("cut short"));
}

#[test]
fn a_large_host_is_recorded_whole_with_its_times_and_its_bounds() {
    let (perfmon, folder) = (local::perfmon(), TempDir::new().unwrap());
    let (socket, file) = (folder.path().join("socket"), folder.path().join("a.rec"));
    perfmon.listen(&socket).unwrap();
    let nodes = (0..700).map(|number| perfmon.register_node(&format!("n{number}")).unwrap());
    let (nodes, mut worker) = (Vec::from_iter(nodes), perfmon.attach_worker("w0").unwrap());
    let mut program = product::perfmon();
    program.arg("--socket").arg(&socket);
    let mut recorder = Recorder::start(program, "runtime every 2", &file);
    for step in 0..6 {
        // The last node ends early, so its times come in an interval where it has no call.
        for &node in &nodes[..nodes.len() - usize::from(step > 3)] {
            local::dispatch(&mut worker, node, 8, 100);
        }
        recorder.next_interval();
        recorder.next_interval();
    }
    recorder.finish();

    assert!(fs::read_to_string(&file).unwrap().contains("packed_nodes"));
    let total = Reader::open(&file).unwrap().read(|_| {}).unwrap().total;
    let statistics = report_json(&file);
    for (number, node) in total.instances[0].nodes.iter().enumerate() {
        assert_eq!(
            node.packets,
            if node.name.ends_with("699") {
                3200
            } else {
                4800
            }
        );
        let replicates = node
            .tallies
            .iter()
            .filter(|it| matches!(it.part, Part::Replicate(_)));
        let timed: u64 = node.times.middles().map(|(_, calls)| calls).sum();
        assert_eq!(timed as f64, replicates.map(|it| it.weight).sum::<f64>());
        assert!(statistics["rows"][number]["error_bounds"]["ns_per_packet"].is_number());
    }
    assert_eq!(total.instances[0].nodes.len(), 700);
}
