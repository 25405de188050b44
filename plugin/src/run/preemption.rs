//! How long a worker has waited for a CPU, by the scheduler's own account.

use std::sync::{Arc, Mutex};

use crate::machine;
use crate::sys::thread::lock;

/// The nanoseconds for which a thread of this process was ready to run, but did not.
/// None if the kernel does not keep them.
pub(super) fn waited(tid: i32) -> Option<u64> {
    let times = machine::read(format!("/proc/self/task/{tid}/schedstat"))?;
    times.split_whitespace().nth(1)?.parse().ok()
}

/// A worker's waits during one stay in a run. Reading them takes system calls.
#[derive(Clone)]
pub(crate) struct Preemption(Arc<Mutex<Waits>>);

struct Waits {
    /// None once the worker has left, or the run has ended.
    tid: Option<i32>,
    first: u64,
    last: u64,
}

impl Preemption {
    pub(super) fn since(tid: i32, first: u64) -> Self {
        let (tid, last) = (Some(tid), first);
        Self(Arc::new(Waits { tid, first, last }.into()))
    }

    pub(super) fn seconds(&self) -> f64 {
        let mut waits = lock(&self.0);
        waits.last = waits.tid.and_then(waited).unwrap_or(waits.last);
        waits.last.saturating_sub(waits.first) as f64 / 1e9
    }

    pub(super) fn close(&self) {
        self.seconds();
        lock(&self.0).tid = None;
    }

    /// Its total, if that is final. This does not wait.
    pub(super) fn final_seconds(&self) -> Option<f64> {
        let is_closed = self.0.try_lock().is_ok_and(|waits| waits.tid.is_none());
        is_closed.then(|| self.seconds())
    }
}
