//! What a source is to the rest of the library. The sources themselves are in `sources`.

use std::any::Any;
use std::sync::Arc;

use crate::error::Error;
use crate::probe::Needs;
use crate::snapshot::Instance;
use crate::workers::WorkerInfo;

/// One way of learning about workers. A run has one, and gives it a row for each worker.
///
/// What it reports is its own affair: its command gets it back from a [`View`](super::View).
/// Only the methods that open or zero may block, since the others are called under a lock.
pub(crate) trait Source: Any + Send + Sync {
    /// What messages call it.
    fn name(&self) -> &str;

    /// A few words on what it does, for `show perfmon active-bundle`.
    fn describe(&self) -> String;

    /// The most bytes that it makes resident, besides the hook's own slots.
    fn memory(&self, workers: usize, nodes: usize) -> usize;

    /// Its part in a new row, whose worker is on this kind of core. None if it needs nothing of
    /// workers: they then have no rows in its run, and their hooks do nothing for it.
    fn collector(self: Arc<Self>, core: usize) -> Option<Arc<dyn Collector>>;

    /// Whether it reports its workers' calls and packets. If not, their tables are not kept for it.
    fn reads_counts(&self) -> bool {
        true
    }

    /// Whether it needs what only one run can have at a time: the cores' counters, or the hook's groups.
    fn is_exclusive(&self) -> bool {
        false
    }

    /// The most of a core's hardware counters that it takes at once.
    fn core_counters(&self) -> usize {
        0
    }

    /// A number for a worker's kind of core, if it tells those apart.
    fn core_of(&self, _worker: &WorkerInfo) -> Result<usize, Error> {
        Ok(0)
    }

    /// The descriptors that it opens for the whole process.
    fn descriptors(&self) -> usize {
        0
    }

    /// Opens what it needs for the whole process.
    /// `needed` is the number of descriptors that the whole start takes, for an error's advice.
    fn open(self: Arc<Self>, _needed: usize) -> Result<Events, Error> {
        Ok(Events::new(Needs::default(), || {}))
    }

    /// Forgets what it has collected for the whole process, at a `clear`.
    fn zero(&self) {}

    /// Its run has ended, or has failed to start. It may be told more than once, and must not wait.
    fn stop(&self) {}
}

/// A source's part in one worker's row. It lasts as long as the row, while the worker may come and go.
pub(crate) trait Collector: Any + Send + Sync {
    /// The descriptors that it opens for its worker. None if it opens nothing at all.
    fn descriptors(&self) -> Option<usize>;

    /// It is never called on the worker's thread, and may be called before the last events are closed.
    fn open(self: Arc<Self>, worker: &WorkerInfo, needed: usize) -> Result<Events, Error>;

    /// What it asks of the hook even while it has no events.
    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// Adds what it has collected to the row's totals.
    fn add_to(&self, _totals: &mut Instance) {}

    /// Forgets that, at a `clear`.
    fn zero(&self) {}
}

/// What a source has open. Dropping it closes that, which takes system calls.
pub(crate) struct Events {
    /// What they ask of the hook.
    pub(super) needs: Needs,
    close: Option<Box<dyn FnOnce() + Send>>,
}

impl Events {
    /// What the hook is given stays alive until it has let go, which may be after `close`.
    pub fn new(needs: Needs, close: impl FnOnce() + Send + 'static) -> Self {
        let close = Some(Box::new(close) as _);
        Self { needs, close }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        if let Some(close) = self.close.take() {
            close();
        }
    }
}

/// The source as its own type, if it is an `S`.
pub(crate) fn downcast<S: Source>(source: &Arc<dyn Source>) -> Option<Arc<S>> {
    (source.clone() as Arc<dyn Any + Send + Sync>)
        .downcast()
        .ok()
}
