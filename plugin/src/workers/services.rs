//! The library's own threads, for the socket and for housekeeping. They keep off the workers' cores,
//! and off every isolated one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use crate::error::Error;
use crate::machine::Machine;
use crate::machine::isolation::isolated_cpus;
use crate::sys::thread::{self, Cpus, Mover, lock};

pub(crate) struct Services {
    /// The CPUs that are not isolated.
    housekeeping: Cpus,
    all: Arc<Mutex<Threads>>,
}

#[derive(Default)]
struct Threads {
    /// At first, the CPUs of the thread that made the instance.
    preferred: Cpus,
    threads: Vec<Service>,
    worker_tids: Vec<i32>,
}

struct Service {
    handle: JoinHandle<()>,
    /// Set under the list's lock, since moving a thread that has ended would move the caller.
    is_done: Arc<AtomicBool>,
}

impl Services {
    pub fn new(machine: &Machine) -> Self {
        let isolated = isolated_cpus();
        let online = machine.processors.iter().map(|processor| processor.number);
        Self {
            housekeeping: online.filter(|cpu| !isolated.contains(cpu)).collect(),
            all: Arc::new(Mutex::new(Threads {
                preferred: thread::affinity(0).unwrap_or_default(),
                ..Threads::default()
            })),
        }
    }

    pub fn prefer(&self, cpus: Cpus) {
        let (mover, mut all) = (Mover::new(), lock(&self.all));
        all.preferred = cpus;
        self.place(&all, mover);
    }

    pub fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let is_done = Arc::new(AtomicBool::new(false));
        let (own_flag, own_threads) = (is_done.clone(), self.all.clone());
        let (moved, until_moved) = mpsc::channel::<()>();
        // Not under the list's lock, which a worker takes as it attaches.
        let handle = thread::spawn(name, move || {
            // It starts on its maker's CPUs.
            let _ = until_moved.recv();
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            let _all = lock(&own_threads);
            own_flag.store(true, Ordering::Relaxed);
        })?;
        let (mover, mut all) = (Mover::new(), lock(&self.all));
        let is_finished = |service: &mut Service| service.is_done.load(Ordering::Relaxed);
        let finished: Vec<_> = all.threads.extract_if(.., is_finished).collect();
        all.threads.push(Service { handle, is_done });
        // This also notices a worker that was pinned after it attached.
        self.place(&all, mover);
        drop((all, moved));
        for service in finished {
            let _ = service.handle.join();
        }
        Ok(())
    }

    /// `tids` is asked under this list's lock, so that the latest answer is the one that stays.
    pub fn set_workers(&self, tids: impl FnOnce() -> Vec<i32>) {
        let (mover, mut all) = (Mover::new(), lock(&self.all));
        all.worker_tids = tids();
        self.place(&all, mover);
    }

    fn place(&self, all: &Threads, mover: Option<Mover>) {
        let Some(mover) = mover.filter(|_| !all.threads.is_empty()) else {
            return;
        };
        let workers = (all.worker_tids.iter()).filter_map(|&tid| thread::affinity(tid).ok());
        let workers: Vec<_> = workers.collect();
        let used: Cpus = workers.iter().flatten().copied().collect();
        let owned: Cpus = workers
            .iter()
            .filter(|cpus| cpus.len() == 1)
            .flatten()
            .copied()
            .collect();
        let preferred = &all.preferred & &self.housekeeping;
        let choices = [
            &preferred - &used,
            &preferred - &owned,
            // Workers may have all the preferred CPUs, as VPP's main thread has its only one.
            &self.housekeeping - &owned,
            preferred,
            self.housekeeping.clone(),
            // The host's cpuset has only isolated CPUs, which are then its own.
            &all.preferred - &owned,
            all.preferred.clone(),
        ];
        for service in all
            .threads
            .iter()
            .filter(|s| !s.is_done.load(Ordering::Relaxed))
        {
            let _ = (choices.iter())
                .any(|cpus| !cpus.is_empty() && mover.confine(&service.handle, cpus));
        }
    }

    /// Waits for every thread, each of which must have been told to end.
    pub fn join(&self) {
        loop {
            let Some(service) = lock(&self.all).threads.pop() else {
                return;
            };
            if service.handle.thread().id() != std::thread::current().id() {
                let _ = service.handle.join();
            }
        }
    }
}
