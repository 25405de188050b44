//! How long a worker has had a CPU and has waited for one, by the scheduler's own account.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::source::Events;
use crate::machine;
use crate::probe::Needs;
use crate::snapshot::Instance;
use crate::sys::thread;

/// Nanoseconds on a CPU, those ready to run without one, and the number of sleeps. Each is None if
/// the kernel does not say.
pub(super) type Times = [Option<u64>; 3];

/// Those of a thread of this process, since it began.
pub(super) fn times_of(tid: i32) -> Times {
    let waits = machine::read(format!("/proc/self/task/{tid}/schedstat"));
    let status = machine::read(format!("/proc/self/task/{tid}/status")).unwrap_or_default();
    let sleeps = (status.lines()).find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    [
        thread::cpu_time(tid).map(|time| time.as_nanos() as u64),
        waits.and_then(|times| times.split_whitespace().nth(1)?.parse().ok()),
        sleeps.and_then(|count| count.trim().parse().ok()),
    ]
}

/// One row's times. Reading them takes system calls.
#[derive(Clone, Default)]
pub(super) struct Scheduling {
    /// None until they are first counted.
    totals: [Option<Arc<AtomicU64>>; 3],
    /// While they are: the thread, and its times at the last look.
    thread: Option<(i32, Arc<[AtomicU64; 3]>)>,
}

impl Scheduling {
    /// Counts from these times on, unless it counts already.
    pub fn start(&mut self, tid: i32, times: Times) {
        for (total, _) in (self.totals.iter_mut().zip(times)).filter(|(_, time)| time.is_some()) {
            total.get_or_insert_default();
        }
        let first = || Arc::new(times.map(|time| time.unwrap_or(u64::MAX).into()));
        self.thread.get_or_insert_with(|| (tid, first()));
    }

    /// Dropping the result takes the last look.
    pub fn stop(&mut self) -> Option<Events> {
        let last = self.clone();
        self.thread.take()?;
        Some(Events::new(Needs::default(), move || last.look()))
    }

    fn look(&self) {
        let Some((tid, last)) = &self.thread else {
            return;
        };
        for ((total, last), now) in self.totals.iter().zip(&**last).zip(times_of(*tid)) {
            if let Some((total, now)) = total.as_ref().zip(now) {
                total.fetch_add(now.saturating_sub(last.fetch_max(now, Relaxed)), Relaxed);
            }
        }
    }

    pub fn add_to(&self, worker: &mut Instance) {
        self.look();
        worker.sleeps += self.totals[2]
            .as_ref()
            .map_or(0, |total| total.load(Relaxed));
        let sums = [&mut worker.cpu_seconds, &mut worker.preempted_seconds];
        for (sum, total) in sums.into_iter().zip(&self.totals) {
            if let Some(total) = total {
                *sum.get_or_insert(0.0) += total.load(Relaxed) as f64 / 1e9;
            }
        }
    }
}
