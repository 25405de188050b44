//! Whether `perfmon record` keeps up with a host of many nodes, and how large its files are.
//!
//! Each worker dispatches every node and then sleeps, so that 16 of them leave the recorder a CPU.
//! Its batches have four classes of size, and one poll in five is empty.

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use perfmon_cli::recording::Reader;
use perfmon_tests::local::{dispatch, perfmon};
use perfmon_tests::product;

const WORKERS: usize = 16;
const SECONDS: f64 = 8.0;
const BATCHES: [u32; 5] = [256, 100, 0, 32, 4];

/// Returns the intervals a second.
fn record(nodes: u32) -> f64 {
    let (perfmon, folder) = (perfmon(), tempfile::tempdir().expect("a scratch folder"));
    let (socket, file) = (folder.path().join("socket"), folder.path().join("a.rec"));
    perfmon.listen(&socket).expect("it listens");
    let register = |number| perfmon.register_node(&format!("node-{number}"));
    let ids: Vec<_> = (0..nodes).flat_map(register).collect();
    let is_done = AtomicBool::new(false);
    let work = || {
        let mut worker = perfmon.attach_worker("worker").expect("it attaches");
        for &packets in BATCHES
            .iter()
            .cycle()
            .take_while(|_| !is_done.load(Relaxed))
        {
            (ids.iter()).for_each(|&node| dispatch(&mut worker, node, packets, 2));
            thread::sleep(Duration::from_micros(12) * nodes);
        }
    };
    let mut record = product::perfmon();
    record.args([
        "record",
        "--bundle",
        "runtime",
        "--seconds",
        &SECONDS.to_string(),
    ]);
    record
        .arg("--socket")
        .arg(&socket)
        .arg("--output")
        .arg(&file);
    let status = thread::scope(|scope| {
        (0..WORKERS).for_each(|_| _ = scope.spawn(work));
        let status = record.status();
        is_done.store(true, Relaxed);
        status
    });
    assert!(status.expect("record runs").success());
    let recording = Reader::open(&file).and_then(|reader| reader.read(|_| {}));
    let recording = recording.expect("it opens");
    let rate = recording.intervals as f64 / recording.total.header.seconds;
    let megabytes = file.metadata().expect("it is there").len() as f64 / 1e6;
    let each = megabytes / recording.intervals as f64;
    println!("{nodes} nodes on {WORKERS} workers\t{rate:.1} intervals a second\t{each:.1} MB each");
    rate
}

fn main() -> ExitCode {
    let [usual, _] = [700, 7000].map(record);
    ExitCode::from(u8::from(usual < 9.5))
}
