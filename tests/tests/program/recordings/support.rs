//! Hosts, programs and recordings that these tests share.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use perfmon_plugin::{DropKind, NodeId, Perfmon, Worker};
use perfmon_tests::demo::wait_for;
use perfmon_tests::model::Host;
use perfmon_tests::product;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub const CYCLES_ON_ZEN: u64 = 0x76;

pub const ODD_NAMES: [&str; 5] = [
    "say \"hi\" \\ 'there'",
    "</svg><img src=x id=planted>&amp;",
    "=1+1",
    "two\nlines",
    "\x1b[31mred",
];

/// Three intervals of the demo, recorded by version 0.1.0.
pub fn stored() -> PathBuf {
    product::root().join("tests/tests/program/recordings/demo-v1.rec")
}

pub fn report(file: &Path, options: &str) -> Command {
    let mut report = product::perfmon();
    report.arg("report").arg(file);
    report.args(options.split_whitespace());
    report
}

pub fn report_json(file: &Path) -> Value {
    serde_json::from_str(&product::run(&mut report(file, "json"))).unwrap()
}

/// The exit status, and all that it printed.
pub fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.code().unwrap(), text.unwrap())
}

pub fn lines_in(file: &Path) -> usize {
    fs::read(file).map_or(0, |bytes| bytes.iter().filter(|&&b| b == b'\n').count())
}

/// A program in the background. Dropping it kills the program.
pub struct Running {
    child: Child,
    log: NamedTempFile,
}

impl Running {
    pub fn new(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let child = command.stderr(File::create(log.path()).unwrap()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, log }
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// Waits until its standard error matches, and gives the pattern's group.
    pub fn says(&mut self, pattern: &str) -> String {
        let regex = regex_lite::Regex::new(pattern).unwrap();
        wait_for(pattern, || {
            let text = self.stderr();
            assert_eq!(self.child.try_wait().unwrap(), None, "{text}");
            Some(regex.captures(&text)?[1].to_owned())
        })
    }

    pub fn end(&mut self, signal: i32) -> ExitStatus {
        // SAFETY: `kill` takes no pointer, and the id is still our child's, which is not reaped.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the program's end", || self.child.try_wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A `perfmon record` that has written its first interval, and goes on until it is told to end.
pub struct Recorder {
    pub program: Running,
    file: PathBuf,
}

impl Recorder {
    pub fn start(mut perfmon: Command, bundle: &str, file: &Path) -> Self {
        perfmon.args(["record", "--seconds", "600", "--bundle", bundle, "--output"]);
        let mut recorder = Self {
            program: Running::new(perfmon.arg(file)),
            file: file.into(),
        };
        recorder.next_interval();
        recorder
    }

    pub fn next_interval(&mut self) {
        let before = lines_in(&self.file);
        wait_for("an interval", || {
            let status = self.program.child.try_wait().unwrap();
            assert_eq!(status, None, "{}", self.program.stderr());
            (lines_in(&self.file) > before).then_some(())
        });
    }

    /// Presses Ctrl-C.
    pub fn finish(mut self) {
        let status = self.program.end(libc::SIGINT);
        assert!(status.success(), "{}", self.program.stderr());
    }
}

/// Records a modelled host while it runs 40 rounds in each of `steps` steps.
pub fn record_model(host: &mut Host, bundle: &str, steps: usize, file: &Path) {
    host.listen();
    let mut recorder = Recorder::start(host.perfmon(), &format!("{bundle} every 1"), file);
    for _ in 0..steps {
        host.run(40);
        // The first to end may have been taken before the step.
        recorder.next_interval();
        recorder.next_interval();
    }
    recorder.finish();
}

/// A host in this process, whose nodes have [`ODD_NAMES`] and whose worker is this thread.
pub struct OddHost {
    worker: Worker,
    nodes: Vec<NodeId>,
    pub perfmon: Perfmon,
    pub folder: TempDir,
}

impl OddHost {
    pub fn new() -> Self {
        let perfmon = Perfmon::new(perfmon_bundles::registry().unwrap());
        let folder = TempDir::new().unwrap();
        perfmon.listen(&folder.path().join("socket")).unwrap();
        Self {
            nodes: ODD_NAMES.map(|n| perfmon.register_node(n).unwrap()).into(),
            worker: perfmon.attach_worker("<w\"0>").unwrap(),
            perfmon,
            folder,
        }
    }

    /// Each node handles 100 batches of 32.
    pub fn dispatch(&mut self) {
        for _ in 0..100 {
            for &node in &self.nodes {
                self.worker.begin(node);
                self.worker.end(32);
            }
        }
    }

    /// It loses 10 packets at each look, and has a queue that is full. Both have odd names.
    pub fn keep_losing(&self) {
        let counter = self
            .perfmon
            .register_drop(ODD_NAMES[1], DropKind::Refused, ODD_NAMES[4])
            .unwrap();
        let queue = self.perfmon.register_queue(ODD_NAMES[3], 512).unwrap();
        let look = move |_| {
            counter.add(10);
            queue.note(512);
            true
        };
        self.perfmon.on_look(look).unwrap();
    }

    pub fn program(&self) -> Command {
        let mut program = product::perfmon();
        program.env("PERFMON_SOCKET", self.folder.path().join("socket"));
        program
    }

    pub fn record(&mut self) -> PathBuf {
        let file = self.folder.path().join("odd.rec");
        let recorder = Recorder::start(self.program(), "runtime every 1", &file);
        self.dispatch();
        recorder.finish();
        file
    }
}
