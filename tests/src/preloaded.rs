//! Programs under `perfmon run`, each with a socket and a report in a folder of its own.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::demo::wait_for;
use crate::product::{self, run};

/// A running program. Dropping it kills the program.
pub struct Preloaded {
    child: Child,
    folder: TempDir,
}

/// `program` as `perfmon run OPTIONS` starts it, in `folder` and with its socket there.
pub fn under_perfmon(options: &[&str], program: &Command, folder: &Path) -> Command {
    let mut perfmon = product::perfmon();
    perfmon.args(["--socket", "socket", "run"]);
    perfmon.args(options).arg("--");
    unbuffered(&followed_by(perfmon, program), folder)
}

/// Tests wait for a program's prompts, so those must not stay in its buffer.
fn unbuffered(program: &Command, folder: &Path) -> Command {
    let mut stdbuf = Command::new("stdbuf");
    stdbuf.arg("-o0").current_dir(folder);
    followed_by(stdbuf, program)
}

fn followed_by(mut launcher: Command, program: &Command) -> Command {
    let variables = program.get_envs();
    launcher.envs(variables.filter_map(|(name, value)| Some((name, value?))));
    launcher.arg(program.get_program()).args(program.get_args());
    launcher
}

impl Preloaded {
    /// Starts what `program` gives for the folder. `--json report` goes with [`Self::report`].
    pub fn start(options: &[&str], program: impl FnOnce(&Path) -> Command) -> Self {
        Self::start_by(|folder| under_perfmon(options, &program(folder), folder))
    }

    /// Starts a command that loads the library in its own way.
    pub fn start_by(command: impl FnOnce(&Path) -> Command) -> Self {
        let folder = TempDir::new().unwrap();
        let log = |name| File::create(folder.path().join(name)).unwrap();
        let child = command(folder.path())
            .stdin(Stdio::piped())
            .stdout(log("stdout"))
            .stderr(log("stderr"))
            .spawn()
            .unwrap();
        Self { child, folder }
    }

    /// A file in its folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// What it has written to `stdout` or `stderr`.
    pub fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into_owned()
    }

    /// The lines of its standard error that are ours.
    pub fn our_lines(&self) -> Vec<String> {
        let log = self.log("stderr");
        let lines = log.lines().filter(|line| line.starts_with("perfmon:"));
        lines.map(String::from).collect()
    }

    /// Waits until its standard output has this text so many times, and gives all of that output.
    pub fn wait_for_output(&mut self, text: &str, times: usize) -> String {
        wait_for(text, || {
            let ended = self.child.try_wait().unwrap();
            let output = self.log("stdout");
            if output.matches(text).count() >= times {
                return Some(output);
            }
            assert_eq!(ended, None, "{output}{}", self.log("stderr"));
            None
        })
    }

    /// Gives it a line of input, and returns what it prints up to its next prompt.
    pub fn ask(&mut self, line: &str, prompt: &str) -> String {
        let before = self.wait_for_output(prompt, 1);
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.wait_for_output(prompt, before.matches(prompt).count() + 1)[before.len()..].into()
    }

    /// The `perfmon` program with these words, pointed at it.
    pub fn perfmon(&self, words: &str) -> Command {
        let mut perfmon = product::perfmon();
        perfmon.current_dir(self.folder.path());
        perfmon.args(["--socket", "socket"]).args(words.split(' '));
        perfmon
    }

    /// Runs that, which must succeed, and gives what it printed.
    pub fn command(&self, words: &str) -> String {
        run(&mut self.perfmon(words))
    }

    /// The statistics so far.
    pub fn statistics(&self) -> Value {
        serde_json::from_str(&self.command("show statistics json")).unwrap()
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal, such as `libc::SIGINT`.
    pub fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes no pointer, and the id is still our child's, which is not reaped.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    /// Ends its input, and waits for it to end.
    pub fn wait(&mut self) -> ExitStatus {
        drop(self.child.stdin.take());
        wait_for("the program's end", || self.child.try_wait().unwrap())
    }

    /// Waits for it to end with this status, and for its report, which a daemon writes later.
    pub fn report(&mut self, status: i32) -> Value {
        assert_eq!(self.wait().code(), Some(status), "{}", self.log("stderr"));
        wait_for("the report", || {
            serde_json::from_slice(&fs::read(self.path("report")).ok()?).ok()
        })
    }
}

impl Drop for Preloaded {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A field of one node, added up over the workers.
pub fn total(statistics: &Value, node: &str, field: &str) -> u64 {
    let rows = statistics["rows"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["node"] == node);
    rows.map(|row| row[field].as_u64().unwrap()).sum()
}

/// Debian's testpmd on null ports, which waits for commands.
pub struct Testpmd(pub Preloaded);

impl Testpmd {
    /// Starts it under `perfmon run OPTIONS`, with these many ports.
    pub fn start(options: &[&str], ports: usize) -> Self {
        let mut testpmd = Self(Preloaded::start(options, |folder| {
            Self::program(folder, ports)
        }));
        testpmd.ask("show config fwd");
        testpmd
    }

    /// Starts it with one port, and no perfmon.
    pub fn start_bare() -> Self {
        Self(Preloaded::start_by(|folder| {
            unbuffered(&Self::program(folder, 1), folder)
        }))
    }

    /// The forwarding thread has the last CPU to itself, if there are several.
    fn program(folder: &Path, ports: usize) -> Command {
        let cpus = product::cpus();
        let mut testpmd = Command::new("dpdk-testpmd");
        testpmd
            .env("RUNTIME_DIRECTORY", folder)
            .args("--no-huge -m 256 --no-pci --no-shconf".split(' '))
            .args(["--no-telemetry", "--log-level=*:error"])
            .arg(format!("--lcores=0@{},1@{}", cpus[0], cpus[cpus.len() - 1]))
            .args((0..ports).map(|port| format!("--vdev=net_null{port}")))
            .args("-- -i --total-num-mbufs 8192 --no-flush-rx --no-mlockall".split(' '))
            .arg("--disable-link-check");
        testpmd
    }

    /// Gives one of its own commands.
    pub fn ask(&mut self, line: &str) -> String {
        self.0.ask(line, "testpmd> ")
    }

    /// The packets a second that port 0 has received since the last call, by testpmd's own clock.
    pub fn rate(&mut self) -> f64 {
        first_count(&self.ask("show port stats 0"), "Rx-pps:") as f64
    }
}

/// The number that follows a label.
pub fn first_count(text: &str, label: &str) -> u64 {
    let count = (text.split_once(label)).and_then(|(_, rest)| rest.split_whitespace().next());
    count.and_then(|count| count.parse().ok()).expect(text)
}
