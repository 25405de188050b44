//! Hands a config from a command to a worker. Neither ever waits for the other.

use std::sync::atomic::Ordering::Relaxed;

use super::sync::{Arc, AtomicCell, AtomicIsize, AtomicU32};

/// No bundle runs, and the hook does nothing.
pub(crate) const IDLE: isize = 0;
/// Between two dispatches of a run.
pub(crate) const READY: isize = 1;
/// Idle, but a config is waiting.
pub(crate) const WOKEN: isize = -1;
/// Between the begin and the end of a sample.
pub(crate) const MEASURING: isize = -2;
/// In a sample whose node the library calls itself.
pub(crate) const CALLING: isize = -3;
/// In a dispatch whose end the library must see, though it is not measured.
pub(crate) const TRACING: isize = -4;
/// The same for one that may be.
pub(crate) const TRACING_A_SAMPLE: isize = -5;

/// The two words of a hook that make its inline path call into the library.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Signals {
    /// One of the states above, or the slot of an open dispatch that is not measured. A command
    /// only changes it from idle to woken.
    pub open: AtomicIsize,
    /// Node ids below this take the inline path. A command only sets it to zero.
    pub limit: AtomicU32,
}

/// Holds the latest config that the worker has not taken.
pub(crate) struct Mailbox<T>(AtomicCell<Option<Arc<T>>>);

impl<T> Mailbox<T> {
    pub fn new() -> Self {
        Self(AtomicCell::new(None))
    }

    /// Leaves a config, which the worker takes before its next dispatch, in place of any other.
    pub fn post(&self, config: Arc<T>, signals: &Signals) {
        drop(self.0.swap(Some(config)));
        signals.limit.store(0, Relaxed);
        let _ = signals.open.compare_exchange(IDLE, WOKEN, Relaxed, Relaxed);
    }

    /// For the worker, between dispatches. `apply` returns the new limit, or none to go idle.
    pub fn collect(&self, signals: &Signals, mut apply: impl FnMut(Option<Arc<T>>) -> Option<u32>) {
        let mut config = self.0.swap(None);
        loop {
            let limit = apply(config);
            signals.limit.store(limit.unwrap_or(0), Relaxed);
            signals.open.store(limit.map_or(IDLE, |_| READY), Relaxed);
            // Those stores may have overwritten a signal. If this swap finds nothing, then any
            // post's swap comes after it, and so its signals come after those stores.
            config = self.0.swap(None);
            if config.is_none() {
                return;
            }
        }
    }
}
