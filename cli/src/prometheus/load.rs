//! A worker's capacity, from its latest seconds.

use perfmon_plugin::internal::metrics::{Capacity, Evaluator};
use perfmon_plugin::internal::snapshot::{Header, Instance};

/// An estimate rests on between one and two stretches of so many seconds. A worker with room has
/// few large batches in a shorter time.
const STRETCH: f64 = 5.0;

/// What a worker has counted lately.
#[derive(Default)]
pub struct Window {
    /// The last whole stretch and the open one.
    both: Instance,
    open: Instance,
}

impl Window {
    /// Adds an interval, and estimates anew.
    pub fn capacity(
        &mut self,
        worker: &Instance,
        header: &Header,
        evaluator: &Evaluator,
    ) -> Capacity {
        // One that has no hook is judged by its queues, which need no more than an interval.
        if worker.has_no_hook {
            return evaluator.capacity(header, worker, None);
        }
        if self.open.seconds >= STRETCH {
            self.both = std::mem::take(&mut self.open);
        }
        self.open.add(worker);
        self.both.add(worker);
        self.both.is_worker = true;
        evaluator.capacity(
            header,
            &self.both,
            evaluator.worker_time(&self.both).as_ref(),
        )
    }
}
