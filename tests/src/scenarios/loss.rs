//! Dataplanes whose rings overflow, and what the sender and the receiver then differ by.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use super::{Link, Sender};
use crate::c_host::signal_process;
use crate::demo::wait_for;
use crate::preloaded::{Preloaded, Testpmd, first_count};
use crate::product::{self, run};
use crate::vpp::{self, Vpp};

/// The packets a second on a link, at which the sender leaves its CPU to others.
const RATE: f64 = 200_000.0;
/// It holds VPP's barrier for tens of milliseconds.
pub const SLOW_COMMAND: &str = "show ip fib";

/// What `perfmon drops` counts during `work`. `perfmon` gives the program with some words.
pub fn drops_during<T>(perfmon: impl Fn(&str) -> Command, work: impl FnOnce() -> T) -> (Value, T) {
    let drops = perfmon("drops --seconds 600 --json")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    wait_for("its run", || {
        run(&mut perfmon("show active-bundle"))
            .contains("name: drops")
            .then_some(())
    });
    let result = catch_unwind(AssertUnwindSafe(work));
    signal_process(drops.id(), libc::SIGINT);
    let result = result.unwrap_or_else(|panic| resume_unwind(panic));
    (
        serde_json::from_slice(&drops.wait_with_output().unwrap().stdout).unwrap(),
        result,
    )
}

/// The packets that were lost in one way.
pub fn lost_as(drops: &Value, kind: &str) -> u64 {
    let rows = drops["drops"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["kind"] == kind);
    rows.map(|row| row["packets"].as_u64().unwrap() - row["retried"].as_u64().unwrap())
        .sum()
}

/// A count, once it has stopped growing.
pub fn settled(mut count: impl FnMut() -> u64) -> u64 {
    let mut last = None;
    wait_for("the last packet", || {
        sleep(Duration::from_millis(50));
        let now = count();
        (last.replace(now) == Some(now)).then_some(now)
    })
}

/// Sends during `work`. Returns what the sender and the receiver differ by.
fn shortfall(sender: &mut Sender, mut received: impl FnMut() -> u64, work: impl FnOnce()) -> u64 {
    let (before, [sent_before, _]) = (received(), sender.set_rate(RATE));
    sleep(Duration::from_millis(20));
    work();
    let [sent, _] = sender.set_rate(0.0);
    (sent - sent_before) - (settled(received) - before)
}

/// Gives it enough routes for [`SLOW_COMMAND`].
pub fn add_routes(vpp: &Vpp, count: u32) {
    vpp.ask(&format!(
        "ip route add count {count} 20.1.0.0/32 via 172.16.1.2 pg0"
    ));
}

/// One of an interface's counters, such as `rx packets`.
pub fn interface_count(vpp: &Vpp, interface: &str, label: &str) -> u64 {
    let counters = vpp.ask(&format!("show interface {interface}"));
    if counters.contains(label) {
        first_count(&counters, label)
    } else {
        0
    }
}

/// A VPP that sends a steady stream to a memif peer.
pub struct VppWithPeer {
    /// The program.
    pub vpp: Vpp,
    peer: Sender,
}

impl VppWithPeer {
    /// Returns once the stream flows.
    pub fn start() -> Self {
        let vpp = Vpp::start(true);
        let peer = Sender::on_memif(&vpp.add_memif());
        vpp.send(2, "rate 2e4");
        Self { vpp, peer }
    }

    /// Has the peer stop reading, or go on.
    pub fn set_reading(&self, is_reading: bool) {
        signal_process(
            self.peer.pid(),
            if is_reading {
                libc::SIGCONT
            } else {
                libc::SIGSTOP
            },
        );
        // The ring takes this long to fill, or to drain.
        sleep(Duration::from_millis(100));
    }
}

/// A VPP that routes from af_packet, in interrupt mode.
pub struct VppOnLink {
    /// The program.
    pub vpp: Vpp,
    /// Its sender.
    pub sender: Sender,
    _link: Link,
}

impl VppOnLink {
    /// `options` are those of `create host-interface`.
    pub fn start(has_worker: bool, options: &str) -> Self {
        let link = Link::make();
        let vpp = Vpp::start_as(link.command(vpp::path_of("vpp")), has_worker);
        vpp.ask(&format!(
            "create host-interface {options} name in hw-addr 02:00:00:00:00:01"
        ));
        vpp.route_through("host-in", 2);
        vpp.tell("ip route add 2.1.0.0/16 via 172.16.1.2 pg0");
        Self {
            vpp,
            sender: Sender::on_link(&link),
            _link: link,
        }
    }

    /// Sends while it carries out a command. Returns what the sender and VPP differ by.
    pub fn lose_in(&mut self, command: &str) -> u64 {
        let Self { vpp, sender, .. } = self;
        shortfall(
            sender,
            || interface_count(vpp, "host-in", "rx packets"),
            || _ = vpp.ask(command),
        )
    }
}

/// testpmd on a pcap port, whose driver counts its misses.
pub struct TestpmdOnLink {
    /// The program.
    pub testpmd: Testpmd,
    sender: Sender,
    _link: Link,
}

impl TestpmdOnLink {
    /// It forwards.
    pub fn start() -> Self {
        let (link, cpus) = (Link::make(), product::cpus());
        let mut testpmd = Testpmd(Preloaded::start(&[], |folder| {
            let mut testpmd = link.command("dpdk-testpmd");
            testpmd
                .env("RUNTIME_DIRECTORY", folder)
                .args("--no-huge -m 256 --no-pci --no-shconf --no-telemetry --log-level=*:error".split(' '))
                .arg(format!("--lcores=0@{},1@{}", cpus[0], cpus[cpus.len() - 1]))
                .arg("--vdev=net_pcap0,iface=in")
                .args("-- -i --total-num-mbufs 8192 --no-flush-rx --no-mlockall --forward-mode=rxonly".split(' '));
            testpmd
        }));
        testpmd.ask("start");
        Self {
            testpmd,
            sender: Sender::on_link(&link),
            _link: link,
        }
    }

    /// Sends while its process is stopped for so long. Returns what the sender and it differ by.
    pub fn lose_in_a_pause(&mut self, time: Duration) -> u64 {
        let Self {
            testpmd, sender, ..
        } = self;
        let pid = testpmd.0.pid();
        let pause = || {
            signal_process(pid, libc::SIGSTOP);
            sleep(time);
            signal_process(pid, libc::SIGCONT);
        };
        shortfall(
            sender,
            || first_count(&testpmd.ask("show port stats 0"), "RX-packets:"),
            pause,
        )
    }
}
