//! A host inside the test, whose nodes have any name and do whatever the test says.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use perfmon_plugin::Perfmon;
use tempfile::TempDir;

use crate::product;

/// A node's work, given the number of the round. It returns its packets.
pub type Work = fn(u64) -> u32;

/// One worker, which dispatches its nodes in turn until this is dropped.
pub struct Scripted {
    stop: Arc<AtomicBool>,
    worker: Option<JoinHandle<()>>,
    socket: PathBuf,
    _folder: TempDir,
}

impl Scripted {
    /// Returns once the worker is attached and the socket serves.
    pub fn start(worker: &'static str, nodes: &[(&str, Work)]) -> Self {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("host.sock");
        let perfmon = Perfmon::new(perfmon_bundles::registry().unwrap());
        perfmon.listen(&socket).unwrap();
        let register = |&(name, work)| (perfmon.register_node(name).unwrap(), work);
        let nodes: Vec<_> = nodes.iter().map(register).collect();
        let stop = Arc::new(AtomicBool::new(false));
        let (is_stopped, (attached, ready)) = (stop.clone(), mpsc::channel());
        let worker = thread::spawn(move || {
            let mut hook = perfmon.attach_worker(worker).unwrap();
            attached.send(()).unwrap();
            for round in (0..).take_while(|_| !is_stopped.load(Relaxed)) {
                for &(node, work) in &nodes {
                    hook.begin(node);
                    let packets = work(round);
                    hook.end(packets);
                }
            }
        });
        ready.recv().unwrap();
        Self {
            stop,
            worker: Some(worker),
            socket,
            _folder: folder,
        }
    }

    /// The program, pointed at this host.
    pub fn perfmon(&self) -> Command {
        let mut program = product::perfmon();
        program.arg("--socket").arg(&self.socket);
        program
    }
}

impl Drop for Scripted {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let _ = self.worker.take().map(JoinHandle::join);
    }
}

/// Takes this many microseconds over a batch of 32 packets.
pub fn spin(microseconds: u64) -> u32 {
    let began = Instant::now();
    while began.elapsed() < Duration::from_micros(microseconds) {}
    32
}
