//! The VPP in `VPP_PREFIX` with our plugin, on Unix sockets in a scratch folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::demo::wait_for;
use crate::product::{self, run};

/// Where VPP is installed, if anywhere.
pub fn prefix() -> Option<PathBuf> {
    let prefix = std::env::var_os("VPP_PREFIX").filter(|prefix| !prefix.is_empty())?;
    Some(product::root().join(prefix))
}

/// Our plugin, freshly built.
pub fn plugin() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        run(Command::new("make")
            .arg("-C")
            .arg(product::root().join("ffi/vpp"))
            .env("VPP_PREFIX", prefix().unwrap())
            .env("CARGO", env!("CARGO"))
            .env("CFLAGS", product::C_FLAGS.join(" ")));
        product::target().join("vpp/perfmon_rs_plugin.so")
    })
}

/// A running VPP that routes 10.1.0.0/16 out of `pg0`. Dropping it kills it.
pub struct Vpp {
    child: Child,
    folder: TempDir,
    /// The name of the thread that forwards.
    pub forwarder: &'static str,
}

impl Vpp {
    /// With no worker, the main thread forwards. A worker needs a second CPU.
    pub fn start(has_worker: bool) -> Self {
        Self::start_as(program("vpp"), has_worker)
    }

    /// The same through a command for [`path_of`]`("vpp")`, such as a rig's.
    pub fn start_as(command: Command, has_worker: bool) -> Self {
        let section = "perfmon { socket FOLDER/perfmon.sock }";
        let mut vpp = Self::spawn(command, has_worker, section);
        vpp.wait_until_ready();
        vpp.add_interface(0);
        vpp
    }

    /// Through such a command, with VPP's own perfmon plugin in the place of ours.
    pub fn without_perfmon(command: Command, has_worker: bool) -> Self {
        let mut vpp = Self::spawn_with(command, has_worker, "perfmon_plugin.so", "");
        vpp.wait_until_ready();
        vpp.add_interface(0);
        vpp
    }

    /// With a worker, and also the plugin that this file of `tests/hosts` makes.
    pub fn with_plugin(source: &str) -> Self {
        let built = plugin().with_file_name("test_plugin.so");
        run(Command::new("cc")
            .args(product::C_FLAGS)
            .args(["-D_GNU_SOURCE", "-shared", "-fPIC", "-isystem"])
            .arg(prefix().unwrap().join("include"))
            .arg(product::root().join("tests/hosts").join(source))
            .arg("-o")
            .arg(&built));
        let section = "plugins { plugin test_plugin.so { enable } }";
        let mut vpp = Self::spawn(program("vpp"), true, section);
        vpp.wait_until_ready();
        fs::remove_file(built).unwrap();
        vpp
    }

    /// With a worker, and also one of VPP's own plugins, such as `acl`.
    pub fn with_stock_plugin(name: &str) -> Self {
        let section = format!(
            "perfmon {{ socket FOLDER/perfmon.sock }} plugins {{ plugin {name}_plugin.so {{ enable }} }}"
        );
        let mut vpp = Self::spawn(program("vpp"), true, &section);
        vpp.wait_until_ready();
        vpp.add_interface(0);
        vpp
    }

    /// With a main heap of this size, such as `128M`, and no worker.
    pub fn with_heap(size: &str) -> Self {
        let section =
            format!("perfmon {{ socket FOLDER/perfmon.sock }} memory {{ main-heap-size {size} }}");
        let mut vpp = Self::with_section(&section);
        vpp.wait_until_ready();
        vpp.add_interface(0);
        vpp
    }

    /// Launches it with this `perfmon` section, in which `FOLDER` is the scratch folder.
    pub fn with_section(section: &str) -> Self {
        Self::spawn(program("vpp"), false, section)
    }

    fn spawn(command: Command, has_worker: bool, section: &str) -> Self {
        Self::spawn_with(command, has_worker, "perfmon_rs_plugin.so", section)
    }

    fn spawn_with(mut command: Command, has_worker: bool, perfmon: &str, section: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let cpus = product::cpus();
        let worker = has_worker.then(|| format!("corelist-workers {}", cpus[cpus.len() - 1]));
        let startup = format!(
            "unix {{ nodaemon nosyslog runtime-dir FOLDER cli-listen FOLDER/cli.sock cli-no-pager }}
             memory {{ main-heap-size 512M main-heap-page-size 4k }}
             buffers {{ page-size 4k buffers-per-numa 4096 }}
             statseg {{ socket-name FOLDER/stats.sock page-size 4k }}
             socksvr {{ socket-name FOLDER/api.sock }}
             api-segment {{ prefix {name} }}
             cpu {{ main-core {main} {worker} }}
             plugins {{
                 add-path {plugins}
                 plugin default {{ disable }}
                 plugin {perfmon} {{ enable }}
                 plugin af_packet_plugin.so {{ enable }}
                 plugin bufmon_plugin.so {{ enable }}
                 plugin memif_plugin.so {{ enable }}
             }}
             {section}\n",
            name = shared_memory_prefix(&folder),
            main = cpus[0],
            worker = worker.unwrap_or_default(),
            plugins = plugin().parent().unwrap().display(),
        );
        let path = folder.path().join("startup.conf");
        let startup = startup.replace("FOLDER", folder.path().to_str().unwrap());
        fs::write(&path, startup).unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let child = (command.arg("-c").arg(path))
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        Self {
            child,
            folder,
            forwarder: if has_worker { "vpp_wk_0" } else { "vpp_main" },
        }
    }

    /// Waits until it answers `vppctl`.
    pub fn wait_until_ready(&mut self) {
        wait_for("VPP's CLI", || {
            if let Some(status) = self.child.try_wait().unwrap() {
                panic!("VPP ended with {status}: {}", self.log());
            }
            let answer = self.vppctl("show version").output().unwrap();
            answer.status.success().then_some(())
        });
    }

    /// Its scratch folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder().join("log")).unwrap()
    }

    /// Waits for it to end.
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("VPP's end", || self.child.try_wait().unwrap())
    }

    fn vppctl(&self, line: &str) -> Command {
        let mut vppctl = program("vppctl");
        vppctl.arg("-s").arg(self.folder().join("cli.sock"));
        vppctl.arg(line);
        vppctl
    }

    /// What `vppctl` answers, which may be an error.
    pub fn ask(&self, line: &str) -> String {
        let output = self.vppctl(line).output().unwrap();
        assert!(output.status.success(), "at `{line}`: {}", self.log());
        String::from_utf8_lossy(&output.stdout).replace('\r', "")
    }

    /// Gives a command that answers nothing when it works.
    pub fn tell(&self, line: &str) {
        assert_eq!(self.ask(line), "", "at `{line}`");
    }

    /// The `perfmon` program with these words, pointed at this VPP.
    pub fn perfmon(&self, words: &str) -> Command {
        let mut program = product::perfmon();
        program
            .arg("--socket")
            .arg(self.folder().join("perfmon.sock"));
        program.args(words.split_whitespace());
        program
    }

    /// The statistics so far.
    pub fn statistics(&self) -> Value {
        serde_json::from_str(&self.ask("show perfmon statistics json")).unwrap()
    }

    /// Makes `pgN`, and routes 10.(N + 1).0.0/16 out of it.
    pub fn add_interface(&self, number: u8) {
        self.ask(&format!("create packet-generator interface pg{number}"));
        self.route_through(&format!("pg{number}"), number + 1);
    }

    /// Makes `memif1/0`, and returns the socket on which it waits for its peer.
    pub fn add_memif(&self) -> PathBuf {
        let socket = self.folder().join("memif");
        self.tell(&format!(
            "create memif socket id 1 filename {}",
            socket.display()
        ));
        self.ask("create interface memif socket-id 1 master hw-addr 02:00:00:00:00:01");
        self.route_through("memif1/0", 2);
        socket
    }

    /// Routes 10.`network`.0.0/16 out of an interface.
    pub fn route_through(&self, interface: &str, network: u8) {
        self.tell(&format!("set interface state {interface} up"));
        self.tell(&format!(
            "set interface ip address {interface} 172.16.{network}.1/24"
        ));
        self.tell(&format!(
            "set ip neighbor {interface} 172.16.{network}.2 02:00:00:00:00:02"
        ));
        self.tell(&format!(
            "ip route add 10.{network}.0.0/16 via 172.16.{network}.2 {interface}"
        ));
    }

    /// Starts a stream from `pg0` to 10.`network`.0.1, in place of the last. `options` are the
    /// packet generator's, such as `limit 100`.
    pub fn send(&self, network: u8, options: &str) {
        self.ask("packet-generator delete stream");
        self.tell("set interface mac address pg0 02:00:00:00:00:01");
        self.tell(&format!(
            "packet-generator new {{ name stream {options} size 64-64 interface pg0 node ethernet-input \
             data {{ IP4: 02:00:00:00:00:02 -> 02:00:00:00:00:01 UDP: 172.16.1.2 -> 10.{network}.0.1 \
             UDP: 1234 -> 4321 incrementing 8 }} }}"
        ));
        self.tell("packet-generator enable-stream stream");
    }

    /// The packets that an interface has sent, by VPP's own counter.
    pub fn sent(&self, interface: &str) -> u64 {
        let counters = self.ask(&format!("show interface {interface}"));
        let count = counters.split_once("tx packets");
        count.map_or(0, |(_, rest)| {
            rest.split_whitespace().next().unwrap().parse().unwrap()
        })
    }

    /// Sends exactly these many packets through an interface that routes `network`.
    pub fn forward(&self, interface: &str, network: u8, packets: u64) {
        let goal = self.sent(interface) + packets;
        self.send(network, &format!("limit {packets}"));
        wait_for("the stream's end", || {
            (self.sent(interface) == goal).then_some(())
        });
    }
}

/// One of VPP's programs.
pub fn path_of(name: &str) -> PathBuf {
    prefix().unwrap().join("bin").join(name)
}

fn program(name: &str) -> Command {
    let mut program = Command::new(path_of(name));
    program.stdin(Stdio::null());
    program
}

fn shared_memory_prefix(folder: &TempDir) -> String {
    format!("perfmon{}", folder.path().file_name().unwrap().display())
}

impl Drop for Vpp {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let prefix = shared_memory_prefix(&self.folder);
        for segment in ["global_vm", "vpe-api"] {
            let _ = fs::remove_file(format!("/dev/shm/{prefix}-{segment}"));
        }
    }
}
