//! Keeps a worker's samples until the client asks for them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::counters::Sampled;
use crate::probe::{SampleLog, Span};
use crate::snapshot::samples::SampleTotals;
use crate::sys::thread::lock;

/// More places than a full ring has. Only workers that come and go can bring so many.
const MOST_PLACES: usize = 8192;

/// By span and address: the samples, and the events that they stand for.
pub(super) type Places = BTreeMap<(Span, u64), [u64; 2]>;

/// One row's, through all its worker's stays. Using it takes system calls, so it has its own lock.
#[derive(Clone, Default)]
pub(crate) struct SampleStore(Arc<Mutex<Store>>);

#[derive(Default)]
struct Store {
    open: Vec<Arc<SampleLog>>,
    places: Places,
    /// The counts are those of the events that have been closed.
    totals: SampleTotals,
}

impl SampleStore {
    pub(super) fn add(&self, log: Arc<SampleLog>) {
        let mut store = lock(&self.0);
        store.totals.frequency = log.event.sampling.frequency;
        store.totals.precision = log.event.sampling.precision;
        store.open.push(log);
    }

    /// Ends the sampling, and keeps what the ring still holds.
    pub(super) fn close(&self, log: &Arc<SampleLog>) {
        log.event.disable();
        let mut store = lock(&self.0);
        store.drain();
        add_counts(&mut store.totals, log);
        store.open.retain(|other| !Arc::ptr_eq(other, log));
    }

    /// The samples since the last call, and the totals since the start.
    pub(super) fn take(&self) -> (Places, SampleTotals) {
        let mut store = lock(&self.0);
        store.drain();
        let mut totals = store.totals;
        store
            .open
            .iter()
            .for_each(|log| add_counts(&mut totals, log));
        (std::mem::take(&mut store.places), totals)
    }
}

impl Store {
    fn drain(&mut self) {
        for log in &self.open {
            log.drain(|span, record| match record {
                Sampled::Sample { .. } if self.places.len() >= MOST_PLACES => self.totals.lost += 1,
                Sampled::Sample { address, period } => {
                    let sums = self.places.entry((span, address.unwrap_or(0))).or_default();
                    *sums = [sums[0] + 1, sums[1].saturating_add(period)];
                }
                Sampled::Lost(samples) => self.totals.lost += samples,
                Sampled::Throttled => self.totals.throttled += 1,
            });
        }
    }
}

fn add_counts(totals: &mut SampleTotals, log: &SampleLog) {
    let [count, enabled, running] = log.event.totals().unwrap_or_default();
    totals.count += count;
    totals.enabled_ns += enabled;
    totals.running_ns += running;
}
