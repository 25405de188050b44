//! The shipped demo as a host, on a socket of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use crate::product;

/// A running `perfmon demo --socket`. Dropping it kills the demo.
pub struct Demo {
    child: Child,
    socket: PathBuf,
    folder: TempDir,
}

/// What a demo left when it ended.
pub struct Ended {
    /// Its exit status.
    pub status: ExitStatus,
    /// The final table.
    pub stdout: String,
    /// Its notes, and each worker's own counts.
    pub stderr: String,
}

impl Demo {
    /// Starts a demo with these further options, and waits until it serves commands.
    pub fn start(options: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("demo.sock");
        Self::spawn(folder, socket, options)
    }

    /// The same on a given socket, such as that of a demo that has ended.
    pub fn start_at(socket: &Path, options: &[&str]) -> Self {
        Self::spawn(TempDir::new().unwrap(), socket.into(), options)
    }

    fn spawn(folder: TempDir, socket: PathBuf, options: &[&str]) -> Self {
        let log = |name| File::create(folder.path().join(name)).unwrap();
        let child = (product::perfmon().args(["demo", "--socket"]).arg(&socket))
            .args(options)
            .stdin(Stdio::null())
            .stdout(log("stdout"))
            .stderr(log("stderr"))
            .spawn()
            .unwrap();
        let mut demo = Self {
            child,
            socket,
            folder,
        };
        wait_for("the demo's socket", || {
            if let Some(status) = demo.child.try_wait().unwrap() {
                panic!("the demo ended with {status}: {}", demo.log("stderr"));
            }
            demo.log("stderr").contains("Forwarding.").then_some(())
        });
        demo
    }

    /// Where it listens.
    pub fn socket(&self) -> &Path {
        &self.socket
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The program, pointed at this demo.
    pub fn perfmon(&self) -> Command {
        let mut program = product::perfmon();
        program.arg("--socket").arg(&self.socket);
        program
    }

    /// Runs `perfmon WORDS`, which must succeed, and gives what it printed.
    pub fn command(&self, words: &str) -> String {
        product::run(self.perfmon().args(words.split_whitespace()))
    }

    /// The statistics so far.
    pub fn statistics(&self) -> Value {
        serde_json::from_str(&self.command("show statistics json")).unwrap()
    }

    /// Sends a signal, such as `libc::SIGTERM`, and waits for the demo to end.
    pub fn end(&mut self, signal: i32) -> Ended {
        assert_eq!(self.child.try_wait().unwrap(), None, "it ended by itself");
        // SAFETY: `kill` takes no pointer, and the id is still our child's, which is not reaped.
        assert_eq!(unsafe { libc::kill(self.pid() as i32, signal) }, 0);
        Ended {
            status: wait_for("the demo's end", || self.child.try_wait().unwrap()),
            stdout: self.log("stdout"),
            stderr: self.log("stderr"),
        }
    }

    fn log(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Polls until `ready` gives a value, and fails the test after a minute.
pub fn wait_for<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The row of a worker's node in JSON statistics, if it has one.
pub fn node_row<'a>(statistics: &'a Value, worker: &str, node: &str) -> Option<&'a Value> {
    let mut rows = statistics["rows"].as_array()?.iter();
    rows.find(|row| row["instance"] == worker && row["node"] == node)
}

/// Runs a command that must fail cleanly, and gives its message.
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(
        matches!(output.status.code(), Some(1 | 2)),
        "{command:?} ended with {}: {message}",
        output.status
    );
    assert!(output.stdout.is_empty(), "{command:?} printed a result");
    message
}
