//! Drives `tests/hosts/model_host.c`, a C dataplane that links the shipped library.

use super::{Node, Rig, Statistics, Truth, build_with_model};
use crate::product::{c_compiler, release};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// What happens to a worker's counters in mid-dispatch. A zero means never.
#[derive(Clone, Copy, Default)]
pub struct Disturbance {
    /// They move to other registers once in this many dispatches, at random.
    pub move_once_in: u64,
    /// The worker is switched out and in again once in this many dispatches, at random.
    pub preempt_once_in: u64,
    /// They are taken away for the last `.0` of every `.1` dispatches.
    pub taken_for: (u64, u64),
}

/// A running dataplane on a modelled machine. Its workers sleep unless told to dispatch.
/// It must survive the test and exit cleanly when dropped.
pub struct Host {
    child: Child,
    answers: BufReader<ChildStdout>,
    nodes: Vec<Node>,
    workers: Vec<String>,
    rig: Rig,
}

fn program() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    let compiler = |output: &Path| c_compiler("tests/hosts/model_host.c", output);
    BUILT.get_or_init(|| build_with_model("host", compiler))
}

fn mask(cpus: &[u32]) -> u64 {
    cpus.iter().fold(0, |mask, cpu| mask | 1 << cpu)
}

impl Host {
    pub(super) fn new(rig: Rig) -> Self {
        let mut child = rig
            .command(program())
            // Cargo's search path would put a debug build of the library before the shipped one.
            .env_remove("LD_LIBRARY_PATH")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("the model needs root or user namespaces");
        Self {
            answers: BufReader::new(child.stdout.take().expect("a pipe")),
            child,
            nodes: Vec::new(),
            workers: Vec::new(),
            rig,
        }
    }

    #[track_caller]
    fn ask(&mut self, order: &str) -> (i64, String) {
        let orders = self.child.stdin.as_mut().expect("a pipe");
        let mut head = String::new();
        let sent = orders.write_all(format!("{order}\n").as_bytes());
        let answered = sent.and_then(|()| self.answers.read_line(&mut head));
        let (Ok(_), Some((code, length))) = (answered, head.trim().split_once(' ')) else {
            panic!("the host died in `{order}`: {:?}", self.child.wait());
        };
        let mut text = vec![0; length.parse().expect("a length")];
        self.answers.read_exact(&mut text).expect("an answer");
        let text = String::from_utf8(text).expect("UTF-8");
        (code.parse().expect("a code"), text)
    }

    /// The machine, for running other programs on it.
    pub fn rig(&self) -> &Rig {
        &self.rig
    }

    /// Adds a node, which every worker dispatches.
    pub fn node(&mut self, node: Node) {
        self.ask(&node.order());
        self.nodes.push(node);
    }

    /// Adds a worker that may run on either CPU.
    pub fn worker(&mut self, name: &str) {
        self.worker_on(name, &[], 1);
    }

    /// Adds a worker pinned to `cpus`, on which every count is `scale` times as large.
    pub fn worker_on(&mut self, name: &str, cpus: &[u32], scale: u64) {
        self.ask(&format!("worker {name} {} {scale}", mask(cpus)));
        self.workers.push(name.into());
    }

    fn worker_index(&self, name: &str) -> usize {
        let index = self.workers.iter().position(|worker| worker == name);
        index.expect("a worker of that name")
    }

    /// Moves a worker, as `taskset` would.
    pub fn pin(&mut self, worker: &str, cpus: &[u32]) {
        self.ask(&format!("pin {} {}", self.worker_index(worker), mask(cpus)));
    }

    /// Every worker dispatches every node `rounds` times.
    #[track_caller]
    pub fn run(&mut self, rounds: u64) {
        self.ask(&format!("run {rounds}"));
    }

    /// Runs `rounds` at a time until the statistics are `enough`, and returns them.
    #[track_caller]
    pub fn run_until(&mut self, rounds: u64, enough: impl Fn(&Statistics) -> bool) -> Statistics {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            self.run(rounds);
            let statistics = self.statistics("");
            if enough(&statistics) {
                return statistics;
            }
            assert!(Instant::now() < deadline, "not enough: {}", statistics.0);
        }
    }

    /// The workers dispatch until [`Host::finish`].
    pub fn go(&mut self) {
        self.ask("go");
    }

    /// Each worker stops halfway through the first dispatch of a round, until [`Host::finish`].
    pub fn pause(&mut self) {
        self.ask("pause");
    }

    /// The workers complete their round and sleep.
    pub fn finish(&mut self) {
        self.ask("finish");
    }

    /// Sets what happens to the counters from now on.
    pub fn disturb(&mut self, how: Disturbance) {
        let (moves, preempts) = (how.move_once_in, how.preempt_once_in);
        let (taken, period) = how.taken_for;
        self.ask(&format!("disturb {moves} {preempts} {period} {taken}"));
    }

    /// Each of a worker's dispatches loses its counters for a moment, with the chance of its weight
    /// in `one_in`.
    pub fn lose_counters(&mut self, worker: &str, one_in: u64) {
        self.ask(&format!("lose {} {one_in}", self.worker_index(worker)));
    }

    /// Gives a command, and returns its code and text.
    #[track_caller]
    pub fn command(&mut self, line: &str) -> (i64, String) {
        self.ask(&format!("command {line}"))
    }

    /// The answer to a command that must succeed.
    #[track_caller]
    pub fn ok(&mut self, line: &str) -> String {
        let (code, text) = self.command(line);
        assert_eq!(code, 0, "`{line}` failed: {text}");
        text
    }

    /// The error from a command that must fail.
    #[track_caller]
    pub fn refused(&mut self, line: &str) -> String {
        let (code, text) = self.command(line);
        assert!(code < 0, "`{line}` succeeded: {text}");
        text
    }

    /// `show perfmon statistics OPTIONS json`.
    #[track_caller]
    pub fn statistics(&mut self, options: &str) -> Statistics {
        Statistics::parse(&self.ok(&format!("show perfmon statistics {options} json")))
    }

    /// What a sleeping worker has done in a node since [`Host::forget`].
    pub fn truth(&mut self, worker: &str, node: &str) -> Truth {
        let index = self.nodes.iter().position(|it| it.name == node);
        let index = index.expect("a node of that name");
        let (_, answer) = self.ask(&format!("truth {} {index}", self.worker_index(worker)));
        self.nodes[index].truth(&answer)
    }

    /// Zeroes the truth.
    pub fn forget(&mut self) {
        self.ask("forget");
    }

    /// Applies a line of the model's settings: see `tests/model/settings.c`.
    pub fn set(&mut self, line: &str) {
        self.ask(&format!("set {line}"));
    }

    /// Lets `after` of the calls `open`, `mmap`, `ioctl` or `read` on events pass, and then fails
    /// `times` of them.
    pub fn fail(&mut self, call: &str, after: i64, times: i64, errno: i32) {
        self.set(&format!("fail {call} {after} {times} {errno}"));
    }

    /// Live `descriptors`, `mappings` or `pages`; or the number so far of `open`, `mmap`, `ioctl`,
    /// `read`, `faults`, `pmu-takes`, `worker-closes`, `rdpmc`, or `stray-rdpmc`, which read a counter that was not the thread's.
    pub fn tally(&mut self, name: &str) -> i64 {
        self.ask(&format!("tally {name}")).0
    }

    /// Waits until the library's own thread has closed and unmapped every event.
    #[track_caller]
    pub fn await_release(&mut self) {
        let mut held = || self.tally("descriptors") + self.tally("mappings");
        crate::demo::wait_for("the events to be closed", || (held() == 0).then_some(()));
    }

    /// Sets the soft `RLIMIT_NOFILE`.
    pub fn limit_descriptors(&mut self, limit: u64) {
        self.ask(&format!("descriptor-limit {limit}"));
    }

    fn socket(&self) -> PathBuf {
        self.rig.folder().join("socket")
    }

    /// Serves commands on a socket, and returns its path.
    pub fn listen(&mut self) -> PathBuf {
        let (code, _) = self.ask(&format!("listen {}", self.socket().display()));
        assert_eq!(code, 0, "perfmon_listen failed");
        self.socket()
    }

    /// The `perfmon` program on the same machine, pointed at the socket of [`Host::listen`].
    pub fn perfmon(&self) -> Command {
        let mut command = self.rig.command(release().join("perfmon"));
        command.env("PERFMON_SOCKET", self.socket());
        command
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.child.kill();
        }
        let status = self.child.wait().expect("the host's status");
        assert!(
            status.success() || std::thread::panicking(),
            "the host ended with {status}"
        );
    }
}
