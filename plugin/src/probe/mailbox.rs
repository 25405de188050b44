//! Hands a config from a command to a worker. Neither ever waits for the other.

use std::sync::atomic::Ordering::Relaxed;

use super::sync::{Arc, AtomicCell, AtomicIsize, AtomicU32};

/// Where a hook stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Nothing runs, and the hook does nothing.
    Idle,
    /// Idle, but a config is waiting.
    Woken,
    /// Between two dispatches.
    Ready,
    /// In a dispatch that is only counted, in the slot at this address.
    Counting(usize),
    /// Between the begin and the end of a sample.
    Measuring,
    /// In a sample whose node the library calls itself.
    Calling,
    /// In a dispatch whose end the tracer must see.
    Traced,
}

impl State {
    /// As the C ABI has it. The inline path leaves the negative ones to the library.
    #[inline(always)]
    pub const fn word(self) -> isize {
        match self {
            Self::Counting(slot) => slot as isize,
            Self::Ready => 1,
            Self::Idle => 0,
            Self::Woken => -1,
            Self::Measuring => -2,
            Self::Calling => -3,
            Self::Traced => -4,
        }
    }
}

/// Which node ids a config has slots for, and whether their dispatches are traced.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub nodes: u32,
    pub is_traced: bool,
}

/// The words of a hook that make its inline path call into the library.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Signals {
    /// A [`State`]. A command only changes it from idle to woken.
    pub state: AtomicIsize,
    /// Node ids below this take the inline path. A command only sets it to zero.
    pub limit: AtomicU32,
    /// The same for the traced path. One of the two is always zero.
    pub traced_limit: AtomicU32,
}

impl Signals {
    #[inline(always)]
    pub fn is(&self, state: State) -> bool {
        self.state.load(Relaxed) == state.word()
    }

    #[inline(always)]
    pub fn set(&self, state: State) {
        self.state.store(state.word(), Relaxed);
    }

    /// Sends the next dispatch the slow way, which looks for a config and for upkeep.
    pub fn divert(&self) {
        self.limit.store(0, Relaxed);
        self.traced_limit.store(0, Relaxed);
    }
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
        signals.divert();
        let (idle, woken) = (State::Idle.word(), State::Woken.word());
        let _ = (signals.state).compare_exchange(idle, woken, Relaxed, Relaxed);
    }

    /// For the worker, between dispatches. `apply` returns the new limit, or none to go idle.
    pub fn collect(
        &self,
        signals: &Signals,
        mut apply: impl FnMut(Option<Arc<T>>) -> Option<Limit>,
    ) {
        let mut config = self.0.swap(None);
        loop {
            let (state, limit, traced_limit) = match apply(config) {
                None => (State::Idle, 0, 0),
                Some(limit) if limit.is_traced => (State::Ready, 0, limit.nodes),
                Some(limit) => (State::Ready, limit.nodes, 0),
            };
            signals.limit.store(limit, Relaxed);
            signals.traced_limit.store(traced_limit, Relaxed);
            signals.set(state);
            // Those stores may have overwritten a signal. If this swap finds nothing, then any
            // post's swap comes after it, and so its signals come after those stores.
            config = self.0.swap(None);
            if config.is_none() {
                return;
            }
        }
    }
}
