//! The library's own threads, for the socket and for `for`. They keep off the workers' cores.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::lock;
use crate::error::{Code, Error};
use crate::machine::{Machine, isolated_cpus};
use crate::sys::thread::{self, Cpus};

pub(crate) struct Services {
    /// The CPUs of the thread that made the instance.
    inherited: Cpus,
    /// Where to go if workers have all of those, as VPP's main thread has its only one.
    elsewhere: Cpus,
    crew: Arc<Mutex<Crew>>,
}

#[derive(Default)]
struct Crew {
    threads: Vec<Service>,
    worker_tids: Vec<i32>,
}

struct Service {
    handle: JoinHandle<()>,
    /// Set under the crew's lock, since moving a thread that has ended would move the caller.
    is_done: Arc<AtomicBool>,
}

impl Services {
    pub(super) fn new(machine: &Machine) -> Self {
        let isolated = isolated_cpus();
        let online = machine.processors.iter().map(|processor| processor.number);
        Self {
            inherited: thread::affinity(0).unwrap_or_default(),
            elsewhere: online.filter(|cpu| !isolated.contains(cpu)).collect(),
            crew: Arc::default(),
        }
    }

    pub fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let is_done = Arc::new(AtomicBool::new(false));
        let (own_flag, own_crew) = (is_done.clone(), self.crew.clone());
        let mut crew = lock(&self.crew);
        let handle = thread::spawn(name, move || {
            // It starts on its maker's CPUs. This waits until it has been moved.
            drop(lock(&own_crew));
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            let _crew = lock(&own_crew);
            own_flag.store(true, Ordering::Relaxed);
        });
        let handle = handle.map_err(|error| {
            Error::new(
                Code::Limit,
                format!("cannot start a thread: {error}; raise `ulimit -u`"),
            )
        })?;
        for done in crew
            .threads
            .extract_if(.., |service| service.is_done.load(Ordering::Relaxed))
        {
            let _ = done.handle.join();
        }
        crew.threads.push(Service { handle, is_done });
        self.place(&crew);
        Ok(())
    }

    pub(super) fn set_workers(&self, tids: Vec<i32>) {
        let mut crew = lock(&self.crew);
        crew.worker_tids = tids;
        self.place(&crew);
    }

    /// Looks again where the workers are, since one may be pinned after it attaches.
    pub fn keep_clear(&self) {
        self.place(&lock(&self.crew));
    }

    fn place(&self, crew: &Crew) {
        if crew.threads.is_empty() {
            return;
        }
        let workers = (crew.worker_tids.iter()).filter_map(|&tid| thread::affinity(tid).ok());
        let workers: Vec<_> = workers.collect();
        let used: Cpus = workers.iter().flatten().copied().collect();
        let owned: Cpus = workers
            .iter()
            .filter(|cpus| cpus.len() == 1)
            .flatten()
            .copied()
            .collect();
        let choices = [
            &self.inherited - &used,
            &self.inherited - &owned,
            &self.elsewhere - &owned,
            self.inherited.clone(),
        ];
        for service in crew
            .threads
            .iter()
            .filter(|s| !s.is_done.load(Ordering::Relaxed))
        {
            let _ = (choices.iter())
                .any(|cpus| !cpus.is_empty() && thread::confine(&service.handle, cpus));
        }
    }

    /// Waits for every thread, each of which must have been told to end.
    pub(super) fn join(&self) {
        loop {
            let Some(service) = lock(&self.crew).threads.pop() else {
                return;
            };
            if service.handle.thread().id() != std::thread::current().id() {
                let _ = service.handle.join();
            }
        }
    }
}
