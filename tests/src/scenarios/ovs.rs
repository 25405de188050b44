//! Debian's Open vSwitch with one PMD thread, and its own database in a scratch folder.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::sender::memif;
use super::testpmd::SINK;
use super::{Scenario, Sender};
use crate::demo::wait_for;
use crate::preloaded::{Preloaded, first_count};
use crate::product::{self, run};

const SWITCH: &str = "/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk";

/// A switch that sends all from its port `in` to its port `out`. Dropping it kills it.
pub struct Ovs {
    sender: Option<Sender>,
    /// `ovs-vswitchd`.
    pub switch: Preloaded,
    database: Child,
    folder: TempDir,
    input: &'static str,
}

fn tool(name: &str, folder: &Path) -> Command {
    let mut tool = Command::new(name);
    for variable in [
        "OVS_RUNDIR",
        "OVS_DBDIR",
        "OVS_LOGDIR",
        "OVS_SYSCONFDIR",
        "RUNTIME_DIRECTORY",
    ] {
        tool.env(variable, folder);
    }
    tool
}

impl Ovs {
    /// From a memif port to one that never receives.
    pub fn with_ports() -> Self {
        let mut ovs = Self::start(SWITCH, "rx-p0q0");
        let socket = ovs.folder.path().join("memif");
        ovs.add_port(
            "in",
            &format!("dpdk options:dpdk-devargs=\"{}\"", memif("server", &socket)),
        );
        ovs.add_port("out", &format!("dpdk options:dpdk-devargs=\"{SINK}\""));
        ovs.add_flow();
        ovs.sender = Some(Sender::on_memif(&socket));
        ovs
    }

    /// Between two vhost-user ports. `OVS_VSWITCHD` may name another build of the switch.
    pub fn with_vhost() -> Self {
        let switch = std::env::var("OVS_VSWITCHD").unwrap_or(SWITCH.into());
        let mut ovs = Self::start(&switch, "rx-vhost0q0");
        let sockets = ["in", "out"].map(|name| {
            ovs.add_port(name, "dpdkvhostuser");
            ovs.folder.path().join(name)
        });
        ovs.add_flow();
        ovs.sender = Some(Sender::on_vhost(&sockets));
        wait_for("the switch's queues", || {
            let queues = ovs.ask("dpif-netdev/pmd-rxq-show");
            (queues.matches("(enabled)").count() == 2).then_some(())
        });
        ovs
    }

    /// Started with these variables. It sends from a port that always has packets to this device.
    pub(super) fn without_perfmon(variables: &[(&str, PathBuf)], device: &str) -> Self {
        let ovs = Self::start_by(SWITCH, "rx-p0q0", |mut switch| {
            switch.envs(variables.iter().cloned());
            Preloaded::start_by(|_| switch)
        });
        ovs.add_endless_port();
        ovs.add_port("out", &format!("dpdk options:dpdk-devargs=\"{device}\""));
        run(tool("ovs-ofctl", ovs.folder.path()).args(["add-flow", "br0", "actions=output:out"]));
        ovs
    }

    fn start(program: &str, input: &'static str) -> Self {
        Self::start_by(program, input, |switch| Preloaded::start(&[], |_| switch))
    }

    fn start_by(
        program: &str,
        input: &'static str,
        launch: impl FnOnce(Command) -> Preloaded,
    ) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path();
        run(tool("ovsdb-tool", path).arg("create"));
        let database = tool("ovsdb-server", path)
            .args(["--remote=punix:db.sock", "-vconsole:off", "-vsyslog:off"])
            .stdin(Stdio::null())
            .spawn()
            .unwrap();
        wait_for("the database", || {
            path.join("db.sock").exists().then_some(())
        });
        let cpus = product::cpus();
        let settings = [
            "dpdk-init=true".into(),
            "per-port-memory=true".into(),
            format!("pmd-cpu-mask={:x}", 1u128 << cpus[cpus.len() - 1]),
            format!("dpdk-lcore-mask={:x}", 1u128 << cpus[0]),
            "dpdk-extra=\"--no-huge --legacy-mem -m 1024 --no-pci --no-shconf --no-telemetry\""
                .into(),
        ];
        run(tool("ovs-vsctl", path)
            .args("--no-wait init -- set Open_vSwitch .".split(' '))
            .args(settings.map(|setting: String| format!("other_config:{setting}"))));
        let switch = launch({
            let mut switch = tool(program, path);
            // Its bridge's own port is then no tap device, which would need privilege.
            switch.args([
                "--unixctl=switch.ctl",
                "--enable-dummy=system",
                "--disable-system-route",
                "-vsyslog:off",
            ]);
            switch
        });
        let ovs = Self {
            sender: None,
            switch,
            database,
            folder,
            input,
        };
        ovs.configure("add-br br0 -- set bridge br0 datapath_type=dummy fail_mode=secure");
        ovs
    }

    /// Adds a port that always has packets.
    pub fn add_endless_port(&self) {
        self.add_port("endless", "dpdk options:dpdk-devargs=net_null0");
    }

    /// Gives `ovs-vsctl` these words, and waits for the switch to follow.
    fn configure(&self, words: &str) {
        run(tool("ovs-vsctl", self.folder.path())
            .arg("--timeout=60")
            .args(words.split(' ')));
    }

    fn add_port(&self, name: &str, kind: &str) {
        self.configure(&format!(
            "add-port br0 {name} -- set interface {name} type={kind}"
        ));
    }

    fn add_flow(&self) {
        run(tool("ovs-ofctl", self.folder.path()).args([
            "add-flow",
            "br0",
            // Tracking connections makes it slower than its sender.
            "in_port=in,ip,actions=ct(commit),output:out",
        ]));
    }

    fn ask(&self, command: &str) -> String {
        run(tool("ovs-appctl", self.folder.path())
            .arg("-t")
            .arg(self.folder.path().join("switch.ctl"))
            .arg(command))
    }

    fn packets_since_clear(&self) -> u64 {
        first_count(&self.ask("dpif-netdev/pmd-stats-show"), "packets received:")
    }
}

impl Scenario for Ovs {
    fn perfmon(&self, words: &str) -> Command {
        self.switch.perfmon(words)
    }

    fn sender(&mut self) -> &mut Sender {
        self.sender.as_mut().unwrap()
    }

    fn input(&self) -> &'static str {
        self.input
    }

    fn own_packets(&mut self) -> Option<u64> {
        Some(self.packets_since_clear())
    }

    fn begin_own_busy(&mut self) {
        self.ask("dpif-netdev/pmd-stats-clear");
    }

    fn own_busy(&mut self) -> Option<[f64; 2]> {
        let text = self.ask("dpif-netdev/pmd-perf-show");
        let line = text.split_once("- busy iterations:").expect(&text).1;
        let percent = line.split_once('(')?.1.split_whitespace().next()?;
        Some([percent.parse().ok()?; 2])
    }
}

impl Drop for Ovs {
    fn drop(&mut self) {
        let _ = self.database.kill();
        let _ = self.database.wait();
    }
}
