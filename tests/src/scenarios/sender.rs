//! `tests/hosts/dpdk_sender.c`, on the first CPU.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::OnceLock;

use tempfile::TempDir;

use super::Link;
use crate::demo::wait_for;
use crate::dpdk;
use crate::product;

/// A running sender. Dropping it kills it.
pub struct Sender {
    child: Child,
    answers: BufReader<ChildStdout>,
    folder: TempDir,
}

fn program() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| dpdk::build_shared("dpdk_sender.c", "dpdk_sender", &[]))
}

/// EAL's option for one end of a memif link.
pub(super) fn memif(role: &str, socket: &Path) -> String {
    format!(
        "net_memif0,role={role},socket={},socket-abstract=no",
        socket.display()
    )
}

impl Sender {
    /// As the client of a memif socket, once that is there.
    pub fn on_memif(socket: &Path) -> Self {
        wait_for("the memif socket", || socket.exists().then_some(()));
        Self::start(Command::new(program()), &[memif("client", socket)])
    }

    /// The same under `perfmon run`.
    pub fn measured_on_memif(socket: &Path) -> Self {
        wait_for("the memif socket", || socket.exists().then_some(()));
        let mut perfmon = product::perfmon();
        perfmon
            .args(["--socket", "socket", "run", "--"])
            .arg(program());
        Self::start(perfmon, &[memif("client", socket)])
    }

    /// The `perfmon` program with these words, pointed at such a one.
    pub fn perfmon(&self, words: &str) -> Command {
        let mut perfmon = product::perfmon();
        perfmon.current_dir(self.folder.path());
        perfmon.args(["--socket", "socket"]).args(words.split(' '));
        perfmon
    }

    /// On the link's end `out`.
    pub fn on_link(link: &Link) -> Self {
        Self::start(
            link.command(program()),
            &["net_af_packet0,iface=out".into()],
        )
    }

    /// As the guest of these vhost-user sockets. It sends on the first.
    pub fn on_vhost(sockets: &[PathBuf]) -> Self {
        let devices = (0..).zip(sockets).map(|(number, socket)| {
            format!(
                "net_virtio_user{number},path={},queue_size=1024,mac=02:00:00:00:00:0{number}",
                socket.display()
            )
        });
        Self::start(Command::new(program()), &Vec::from_iter(devices))
    }

    fn start(mut command: Command, devices: &[String]) -> Self {
        let folder = TempDir::new().unwrap();
        let mut child = command
            .current_dir(folder.path())
            .env("RUNTIME_DIRECTORY", folder.path())
            .args("--no-huge -m 128 --no-pci --no-shconf --no-telemetry".split(' '))
            .args([
                "--log-level=*:error",
                &format!("--lcores=0@{}", product::cpus()[0]),
            ])
            .args(devices.iter().map(|device| format!("--vdev={device}")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut sender = Self {
            answers: BufReader::new(child.stdout.take().unwrap()),
            child,
            folder,
        };
        sender.counts();
        sender
    }

    /// In packets a second, sent in bursts of 32. Returns those that its port has taken so far, and has refused.
    pub fn set_rate(&mut self, rate: f64) -> [u64; 2] {
        writeln!(self.child.stdin.as_ref().unwrap(), "{rate} 32").unwrap();
        self.counts()
    }

    /// The same, but each packet is sent as soon as it is due, as on a wire.
    pub fn set_even_rate(&mut self, rate: f64) -> [u64; 2] {
        writeln!(self.child.stdin.as_ref().unwrap(), "{rate} 1").unwrap();
        self.counts()
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn counts(&mut self) -> [u64; 2] {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let (sent, refused) = line.trim().split_once(' ').expect("the sender has ended");
        [sent, refused].map(|count| count.parse().unwrap())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
