//! DPDK hosts, with neither hugepages nor a NIC.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::product::{self, run};

/// The packets that a walk takes from each queue.
pub const BURST: u64 = 256;
/// Of every four packets in the capture, the router forwards this many.
pub const ROUTED_OF_FOUR: u64 = 3;

/// What `pkg-config` says of DPDK. Warnings in DPDK's own headers are not ours.
pub fn flags(kind: &str) -> Vec<String> {
    let flags = run(Command::new("pkg-config").args([kind, "libdpdk"]));
    let flags = flags.split_whitespace().map(|flag| {
        (flag.strip_prefix("-I")).map_or(flag.into(), |folder| format!("-isystem{folder}"))
    });
    flags.chain(["-DALLOW_EXPERIMENTAL_API".into()]).collect()
}

/// Builds a host from `source`, a path from the root, and any further objects.
pub fn build(source: &str, objects: &[PathBuf], output: &Path) {
    let mut cc = product::c_compiler(source, output);
    run(cc
        .args(objects)
        .args(flags("--cflags"))
        .args(flags("--libs")));
}

/// A compiler set up to build a program that has DPDK but not perfmon. Libraries come last.
pub fn plain_compiler(sources: &[PathBuf], output: &Path) -> Command {
    let mut cc = Command::new("cc");
    cc.args(sources).arg("-o").arg(output);
    cc.args(flags("--cflags"));
    cc
}

/// Builds a file of `tests/hosts` that has DPDK but not perfmon, under a name and with these last arguments.
pub fn build_plain(source: &str, name: &str, last: &[String]) -> PathBuf {
    let program = product::target().join("tmp").join(name);
    fs::create_dir_all(program.parent().unwrap()).unwrap();
    let source = product::root().join("tests/hosts").join(source);
    run(plain_compiler(&[source], &program)
        .args(product::C_FLAGS)
        .args(last));
    program
}

/// The same with DPDK's shared libraries, after these arguments.
pub fn build_shared(source: &str, name: &str, first: &[&str]) -> PathBuf {
    let first = first.iter().map(|&flag| flag.into());
    build_plain(source, name, &Vec::from_iter(first.chain(flags("--libs"))))
}

/// A host with DPDK's options: these many lcores, which share our CPUs, and files only in `folder`.
pub fn host(program: &Path, lcores: usize, folder: &Path) -> Command {
    let cpus: Vec<_> = product::cpus().iter().map(usize::to_string).collect();
    let mut host = Command::new(program);
    host.env("RUNTIME_DIRECTORY", folder)
        .args("--no-huge -m 512 --no-pci --no-shconf --no-telemetry".split(' '))
        .arg("--log-level=*:error")
        .arg(format!("--lcores=(0-{})@({})", lcores - 1, cpus.join(",")));
    host
}

/// The same with one port, each of whose queues replays a capture for ever.
pub fn host_with_port(program: &Path, lcores: usize, folder: &Path) -> Command {
    let path = folder.join("traffic.pcap");
    fs::write(&path, capture()).unwrap();
    let queues = format!("rx_pcap={},", path.display()).repeat(lcores);
    let mut host = host(program, lcores, folder);
    host.arg(format!("--vdev=net_pcap0,{queues}infinite_rx=1"));
    host
}

/// Two bursts of UDP packets, so that a queue never runs dry within one.
pub(crate) fn capture() -> Vec<u8> {
    let words = |words: &[u32]| words.iter().flat_map(|w| w.to_le_bytes()).collect();
    let mut file: Vec<u8> = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1]);
    for index in 0..2 * BURST {
        let network = if index % 4 < ROUTED_OF_FOUR { 10 } else { 11 };
        let mut frame = [0; 64];
        frame[12..24].copy_from_slice(&[8, 0, 0x45, 0, 0, 50, 0, 0, 0, 0, 64, 17]);
        frame[26..34].copy_from_slice(&[192, 0, 2, 1, network, 0, 0, index as u8]);
        file.extend(words(&[0, 0, 64, 64]));
        file.extend(frame);
    }
    file
}

/// The example's router of stock nodes, which walks when it is told to. Dropping it kills it.
pub struct Router {
    child: Child,
    answers: BufReader<ChildStdout>,
    _folder: TempDir,
}

impl Router {
    /// Builds and starts it, with a graph on each lcore and none attached.
    pub fn start(lcores: usize) -> Self {
        let folder = TempDir::new().unwrap();
        let program = folder.path().join("router");
        build("tests/hosts/dpdk_stock.c", &[], &program);
        let mut child = host_with_port(&program, lcores, folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            answers: BufReader::new(child.stdout.take().unwrap()),
            child,
            _folder: folder,
        }
    }

    /// Gives one of the lines that `dpdk_stock.c` lists, which must succeed.
    pub fn command(&mut self, line: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        let mut answer = Vec::new();
        self.answers.read_until(0, &mut answer).unwrap();
        assert_eq!(answer.pop(), Some(0), "the router ended at `{line}`");
        String::from_utf8(answer).unwrap()
    }

    /// The same, for an answer in JSON.
    pub fn json(&mut self, line: &str) -> Value {
        serde_json::from_str(&self.command(line)).unwrap()
    }

    /// Walks each graph, and gives the packets that the port sent and the seconds that it took.
    pub fn walk(&mut self, walks: u64) -> (u64, f64) {
        serde_json::from_value(self.json(&format!("walk {walks}"))).unwrap()
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
