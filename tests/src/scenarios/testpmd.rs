//! testpmd, from a memif port to one that never receives.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use super::sender::memif;
use super::{Scenario, Sender};
use crate::preloaded::{Preloaded, Testpmd, first_count};
use crate::product;

/// It writes each packet to a file, so that a program is slower than its sender. It has four queues.
pub(super) const SINK: &str =
    "net_pcap0,tx_pcap=/dev/null,tx_pcap=/dev/null,tx_pcap=/dev/null,tx_pcap=/dev/null";

/// A DPDK program with those two ports. In `lcores`, FIRST is the sender's CPU and LAST another.
pub(super) fn with_ports(program: &Path, lcores: &str, folder: &Path) -> Command {
    let cpus = Vec::from_iter(product::cpus().iter().map(usize::to_string));
    let lcores = lcores
        .replace("FIRST", &cpus[0])
        .replace("LAST", &cpus[cpus.len() - 1]);
    let mut host = Command::new(program);
    host.env("RUNTIME_DIRECTORY", folder)
        .args("--no-huge -m 1024 --no-pci --no-shconf --no-telemetry".split(' '))
        .args(["--log-level=*:error", &format!("--lcores={lcores}")])
        .arg(format!("--vdev={}", memif("server", &folder.join("memif"))))
        .arg(format!("--vdev={SINK}"));
    host
}

/// testpmd, which counts the cycles of its bursts that had packets.
pub struct Forwarder {
    /// Its sender.
    pub sender: Sender,
    /// The program.
    pub testpmd: Testpmd,
    began: Instant,
}

impl Forwarder {
    /// Returns once it forwards.
    pub fn start() -> Self {
        Self::start_with(Sender::on_memif)
    }

    /// The same with another kind of sender.
    pub fn start_with(sender: impl FnOnce(&Path) -> Sender) -> Self {
        let mut testpmd = Testpmd(Preloaded::start(&[], |folder| {
            let mut testpmd = with_ports(Path::new("dpdk-testpmd"), "0@FIRST,1@LAST", folder);
            testpmd
                .args("-- -i --total-num-mbufs 8192 --no-flush-rx --no-mlockall".split(' '))
                .args([
                    "--disable-link-check",
                    "--record-core-cycles",
                    "--forward-mode=macswap",
                ]);
            testpmd
        }));
        testpmd.ask("start");
        Self {
            sender: sender(&testpmd.0.path("memif")),
            testpmd,
            began: Instant::now(),
        }
    }
}

impl Scenario for Forwarder {
    fn perfmon(&self, words: &str) -> Command {
        self.testpmd.0.perfmon(words)
    }

    fn sender(&mut self) -> &mut Sender {
        &mut self.sender
    }

    fn input(&self) -> &'static str {
        "rx-p0q0"
    }

    fn own_packets(&mut self) -> Option<u64> {
        Some(first_count(
            &self.testpmd.ask("show port stats 0"),
            "RX-packets:",
        ))
    }

    fn begin_own_busy(&mut self) {
        self.testpmd.ask("clear fwd stats all");
        self.began = Instant::now();
    }

    fn own_busy(&mut self) -> Option<[f64; 2]> {
        let seconds = self.began.elapsed().as_secs_f64();
        let text = self.testpmd.ask("show fwd stats all");
        // It leaves the line out if there were no packets.
        let Some((_, line)) = text.split_once(" cycles=") else {
            return Some([0.0; 2]);
        };
        let (cycles, megahertz) = (
            first_count(&format!(":{line}"), ":"),
            first_count(line, " at "),
        );
        Some([100.0 * cycles as f64 / (1e6 * megahertz as f64) / seconds; 2])
    }
}
