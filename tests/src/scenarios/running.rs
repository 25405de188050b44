//! Dataplanes that were started without perfmon, each at full load, to be attached.

use std::any::Any;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use super::{Ovs, build_example};
use crate::demo::wait_for;
use crate::dpdk;
use crate::preloaded::{Preloaded, first_count, total};
use crate::product::{self, run};
use crate::vpp::{self, Vpp};

/// A program with one worker, whose loops `tests/hosts/gaps.c` times. Dropping it kills it.
pub struct Running {
    /// Its process id.
    pub pid: u32,
    /// The node that takes its packets.
    input: &'static str,
    _program: Box<dyn Any>,
    folder: TempDir,
}

/// Of each thread's status.
const KEPT: [&str; 3] = ["Name", "TracerPid", "SigBlk"];

/// What a detach must put back.
#[derive(Debug, PartialEq)]
pub struct Footprint {
    threads: Vec<String>,
    descriptors: BTreeMap<String, PathBuf>,
}

impl Running {
    /// `testpmd`, `l3fwd-graph`, `ovs` or `vpp`.
    pub fn start(name: &str) -> Self {
        Self::start_under("", name)
    }

    /// The same for testpmd or l3fwd-graph, after these words of `sh`, which end in `exec` and perhaps a launcher.
    pub fn start_under(words: &str, name: &str) -> Self {
        // Its callers time `perfmon`, so that must be built by then.
        product::release();
        let folder = TempDir::new().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("gaps"), [0; 16]).unwrap();
        fs::write(path("capture"), dpdk::capture()).unwrap();
        run(Command::new("cc")
            .args(product::C_FLAGS)
            .args(["-shared", "-fPIC", "-o"])
            .arg(path("gaps.so"))
            .arg(product::root().join("tests/hosts/gaps.c")));
        // The program may be another user's.
        for name in ["", "gaps", "gaps.so", "capture"] {
            fs::set_permissions(path(name), fs::Permissions::from_mode(0o777)).unwrap();
        }
        let variables = [
            ("LD_PRELOAD", path("gaps.so")),
            ("GAPS", path("gaps")),
            ("PERFMON_SOCKET", path("socket")),
            ("RUNTIME_DIRECTORY", path("")),
        ];
        let capture = path("capture").display().to_string();
        let timed_port = format!("net_pcap1,rx_pcap={capture},tx_pcap=/dev/null,tx_pcap=/dev/null");
        let start = |program: &Path, options: &str| {
            let cpus = product::cpus();
            let started = Preloaded::start_by(|_| {
                let mut shell = Command::new("sh");
                let words = if words.is_empty() { "exec" } else { words };
                shell.envs(variables.clone()).current_dir(folder.path());
                shell
                    .args(["-ec", &format!("{words} \"$@\""), "sh"])
                    .arg(program);
                shell.args("--no-huge -m 256 --no-pci --no-shconf --no-telemetry".split(' '));
                shell.arg(format!("--lcores=0@{},1@{}", cpus[0], cpus[cpus.len() - 1]));
                shell.arg("--vdev=net_null0");
                shell
                    .arg(format!("--vdev={timed_port}"))
                    .args(options.split(' '));
                shell
            });
            (started.pid(), "rx-p0q0", Box::new(started) as Box<dyn Any>)
        };
        let (pid, input, program) = match name {
            "testpmd" => start(
                Path::new("dpdk-testpmd"),
                "-- --total-num-mbufs 8192 --no-flush-rx --no-mlockall --disable-link-check",
            ),
            "l3fwd-graph" => {
                static BUILT: OnceLock<PathBuf> = OnceLock::new();
                let built = BUILT.get_or_init(|| build_example(name));
                let (pid, _, program) = start(built, "-- -p 3 --config (0,0,1),(1,0,1)");
                (pid, "pkt_cls", program)
            }
            "ovs" => {
                let ovs = Ovs::without_perfmon(&variables, &timed_port);
                (ovs.switch.pid(), "rx-p0q0", Box::new(ovs) as Box<dyn Any>)
            }
            "vpp" => {
                let mut command = Command::new(vpp::path_of("vpp"));
                command.envs(variables);
                let vpp = Vpp::without_perfmon(command, true);
                vpp.send(1, "");
                (vpp.pid(), "ip4-lookup", Box::new(vpp) as Box<dyn Any>)
            }
            _ => panic!("there is no program {name}"),
        };
        let running = Self {
            pid,
            input,
            _program: program,
            folder,
        };
        running.assert_forwards();
        running
    }

    /// The `perfmon` program with these words, in which `PID` stands for its id.
    pub fn perfmon(&self, words: &str) -> Command {
        let mut perfmon = product::perfmon();
        perfmon.args(words.replace("PID", &self.pid.to_string()).split(' '));
        perfmon
    }

    /// Runs that, which must succeed, and gives what it printed.
    pub fn command(&self, words: &str) -> String {
        run(&mut self.perfmon(words))
    }

    /// Starts that, and kills it after this time. Returns whether it was still running then.
    pub fn kill_after(&self, words: &str, time: Duration) -> bool {
        let mut perfmon = self.perfmon(words);
        let mut perfmon = perfmon
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(time);
        perfmon.kill().unwrap();
        perfmon.wait().unwrap().code().is_none()
    }

    /// Starts `runtime`, and waits for a table with packets and their time. The run stays on.
    pub fn measure(&self) -> Value {
        self.command("--pid PID reset force");
        self.command("--pid PID start bundle runtime");
        wait_for("a table", || {
            let table = self
                .command("--pid PID show statistics json")
                .parse()
                .unwrap();
            (total(&table, self.input, "packets") > 1000).then_some(table)
        })
    }

    fn word(&self, place: u64) -> u64 {
        let mut bytes = [0; 8];
        let file = File::open(self.folder.path().join("gaps")).unwrap();
        file.read_exact_at(&mut bytes, 8 * place).unwrap();
        u64::from_ne_bytes(bytes)
    }

    /// Waits until its worker has made some more loops.
    pub fn assert_forwards(&self) {
        let loops = self.word(1);
        wait_for("its worker's loops", || {
            (self.word(1) > loops + 10).then_some(())
        });
    }

    /// The longest gap between two of its worker's loops during `work`.
    pub fn longest_gap(&self, work: impl FnOnce()) -> Duration {
        let file = File::options()
            .write(true)
            .open(self.folder.path().join("gaps"));
        file.unwrap().write_all_at(&[0; 8], 0).unwrap();
        work();
        self.assert_forwards();
        Duration::from_nanos(self.word(0))
    }

    /// One of its files in `/proc`.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.pid)).unwrap()
    }

    /// Its resident memory in KiB.
    pub fn resident(&self) -> u64 {
        first_count(&self.read("status"), "RssAnon:")
    }

    /// What the kernel lists for it, once that has stopped changing.
    pub fn footprint(&self) -> Footprint {
        wait_for("the program to settle", || {
            let first = self.look();
            std::thread::sleep(Duration::from_millis(300));
            (self.look() == first).then_some(first)
        })
    }

    fn look(&self) -> Footprint {
        let names = |folder| {
            let entries = fs::read_dir(format!("/proc/{}/{folder}", self.pid)).unwrap();
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap())
        };
        let thread = |tid| {
            let status =
                fs::read_to_string(format!("/proc/{}/task/{tid}/status", self.pid)).ok()?;
            let is_kept = |line: &&str| KEPT.iter().any(|field| line.starts_with(field));
            Some(status.lines().filter(is_kept).collect())
        };
        let descriptor = |number| {
            let target = fs::read_link(format!("/proc/{}/fd/{number}", self.pid)).ok()?;
            Some((number, target))
        };
        Footprint {
            threads: names("task").filter_map(thread).collect(),
            descriptors: names("fd").filter_map(descriptor).collect(),
        }
    }

    /// A program may have a descriptor of its own open for a moment, so this waits.
    pub fn assert_has(&self, footprint: &Footprint) {
        wait_for(&format!("{footprint:?}, not {:?}", self.look()), || {
            (self.look() == *footprint).then_some(())
        });
        assert!(!self.folder.path().join("socket").exists());
        self.assert_forwards();
    }
}
