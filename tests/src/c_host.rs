//! A C host of `tests/hosts/` that takes its socket as its first argument.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::demo::wait_for;
use crate::product::{self, run};

/// A host's own copy of its program, in a folder that also takes its socket. Dropping it kills it.
pub struct CHost {
    child: Option<Child>,
    folder: TempDir,
}

impl CHost {
    /// Compiles `tests/hosts/NAME.c`, with these further flags, as the file `host`.
    pub fn build(name: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let source = format!("tests/hosts/{name}.c");
        run(product::c_compiler(&source, &folder.path().join("host")).args(flags));
        Self {
            child: None,
            folder,
        }
    }

    /// A file in its folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Starts it with no capability, as any user would, and waits for its socket.
    pub fn start(self, options: &[&str]) -> Self {
        let mut command = unprivileged();
        command.arg(self.path("host"));
        self.start_as(command, options)
    }

    /// The same through a command that ends with the program's name.
    pub fn start_as(mut self, mut command: Command, options: &[&str]) -> Self {
        let (socket, log) = (self.path("socket"), File::create(self.path("stdout")));
        command.arg(&socket).args(options).stdin(Stdio::null());
        command.stderr(File::create(self.path("stderr")).unwrap());
        let child = (self.child).insert(command.stdout(log.unwrap()).spawn().unwrap());
        wait_for("the host's socket", || {
            assert_eq!(child.try_wait().unwrap(), None);
            // The file is there a moment before anything listens at it.
            UnixStream::connect(&socket).ok()
        });
        self
    }

    /// What it has printed.
    pub fn output(&self) -> String {
        fs::read_to_string(self.path("stdout")).unwrap()
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: i32) {
        signal_process(self.pid(), signal);
    }

    /// The perf descriptors that it has open.
    pub fn perf_descriptors(&self) -> usize {
        crate::local::perf_descriptors_of(&self.pid().to_string())
    }

    /// The program with these words, without privilege, in its folder and pointed at it.
    pub fn perfmon(&self, words: &str) -> Command {
        let mut program = unprivileged();
        program.arg(product::release().join("perfmon"));
        program.env("PERFMON_SOCKET", self.path("socket"));
        (program.current_dir(self.folder.path())).args(words.split_whitespace());
        program
    }

    /// Runs that, which must succeed, and gives what it printed.
    pub fn command(&self, words: &str) -> String {
        run(&mut self.perfmon(words))
    }

    /// The same, for words that ask for JSON.
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.command(words)).unwrap()
    }
}

/// Sends a signal to a child that has not been waited for.
pub fn signal_process(pid: u32, signal: i32) {
    // SAFETY: `kill` takes no pointer.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

/// Runs the program in its arguments with no capability.
fn unprivileged() -> Command {
    let mut command = Command::new("setpriv");
    if product::is_root() {
        command.args(["--bounding-set=-all", "--inh-caps=-all"]);
    }
    command
}

impl Drop for CHost {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
