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
    /// For how long its events had run when the client last asked.
    taken_ns: u64,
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
        let (samples, was_full) = store.drain();
        add_counts(&mut store.totals, log);
        // The kernel reports a loss with its next record, and there will be none.
        if was_full {
            let seconds = store.totals.running_ns.saturating_sub(store.taken_ns) as f64 / 1e9;
            let due = (seconds * store.totals.frequency as f64) as u64;
            store.totals.lost += due.saturating_sub(samples);
        }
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
        store.taken_ns = totals.running_ns;
        (std::mem::take(&mut store.places), totals)
    }
}

impl Store {
    /// Returns the number of records, and whether a ring was full.
    fn drain(&mut self) -> (u64, bool) {
        let (mut records, mut was_full) = (0, false);
        for log in &self.open {
            was_full |= log.drain(|span, record| {
                records += 1;
                match record {
                    Sampled::Sample { .. } if self.places.len() >= MOST_PLACES => {
                        self.totals.lost += 1
                    }
                    Sampled::Sample { address, period } => {
                        let sums = self.places.entry((span, address.unwrap_or(0))).or_default();
                        *sums = [sums[0] + 1, sums[1].saturating_add(period)];
                    }
                    Sampled::Lost(samples) => self.totals.lost += samples,
                    Sampled::Throttled => self.totals.throttled += 1,
                }
            });
        }
        (records, was_full)
    }
}

fn add_counts(totals: &mut SampleTotals, log: &SampleLog) {
    let [count, enabled, running] = log.event.totals().unwrap_or_default();
    totals.count += count;
    totals.enabled_ns += enabled;
    totals.running_ns += running;
}
