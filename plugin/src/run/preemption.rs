//! How long a worker has waited for a CPU, by the scheduler's own account.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::source::Events;
use crate::machine;
use crate::probe::Needs;

/// The nanoseconds for which a thread of this process was ready to run, but did not.
/// None if the kernel does not keep them.
pub(super) fn waited(tid: i32) -> Option<u64> {
    let times = machine::read(format!("/proc/self/task/{tid}/schedstat"))?;
    times.split_whitespace().nth(1)?.parse().ok()
}

/// One row's waits. Reading them takes system calls.
#[derive(Clone, Default)]
pub(super) struct Preemption {
    /// None until they are first counted.
    nanoseconds: Option<Arc<AtomicU64>>,
    /// While they are: the thread, and what it had waited at the last look.
    thread: Option<(i32, Arc<AtomicU64>)>,
}

impl Preemption {
    /// Counts from this total on, unless it counts already.
    pub fn start(&mut self, tid: i32, waited: u64) {
        self.nanoseconds.get_or_insert_default();
        (self.thread).get_or_insert_with(|| (tid, Arc::new(waited.into())));
    }

    /// Dropping the result takes the last look.
    pub fn stop(&mut self) -> Option<Events> {
        let last = self.clone();
        self.thread.take()?;
        Some(Events::new(Needs::default(), move || _ = last.seconds()))
    }

    pub fn seconds(&self) -> Option<f64> {
        let total = self.nanoseconds.as_ref()?;
        if let Some((tid, last)) = &self.thread
            && let Some(now) = waited(*tid)
        {
            total.fetch_add(now.saturating_sub(last.fetch_max(now, Relaxed)), Relaxed);
        }
        Some(total.load(Relaxed) as f64 / 1e9)
    }
}
