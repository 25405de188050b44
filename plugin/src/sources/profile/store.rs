//! Samples one worker, and keeps the samples until the client asks for them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::counters::{Failure, Sampled, SampledEvent};
use crate::error::{Code, Error};
use crate::probe::{Needs, Span, SpanLog};
use crate::run::{Collector, Events};
use crate::snapshot::samples::SampleTotals;
use crate::sources::cores::Cores;
use crate::sys::thread::lock;
use crate::workers::WorkerInfo;

/// More places than a full ring has. Only workers that come and go can bring so many.
const MOST_PLACES: usize = 8192;
/// On a tickless CPU the kernel throttles any event for a moment now and then. That is only told of
/// if it takes one part in this many of the time.
const LEAST_THROTTLED: u64 = 50;

/// By span and address: the samples, and the events that they stand for.
pub(super) type Places = BTreeMap<(Span, u64), [u64; 2]>;

/// One row's, through all its worker's stays.
pub(super) struct SampleStore {
    cores: Arc<Cores>,
    core: usize,
    rate: u32,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    open: Vec<(SampledEvent, Arc<SpanLog>)>,
    places: Places,
    /// The counts are those of the events that have been closed.
    totals: SampleTotals,
    /// For how long its events had run when the client last asked.
    taken_ns: u64,
    /// When the kernel paused its event, if that is still paused.
    throttled_at: Option<u64>,
    /// The pauses that have ended, and their nanoseconds.
    pauses: [u64; 2],
}

impl Collector for SampleStore {
    fn descriptors(&self) -> Option<usize> {
        Some(1)
    }

    fn open(self: Arc<Self>, worker: &WorkerInfo, needed: usize) -> Result<Events, Error> {
        let explain = |failure: Failure| failure.explain(needed, &self.cores.machine);
        let core = &self.cores.kinds[self.core];
        let (encoder, event) = (self.cores.encoder(core), &core.proven.plan.events[0]);
        let event = SampledEvent::open(&encoder, event, self.rate, worker.tid).map_err(explain)?;
        let log = SpanLog::new(event.ring.clone(), worker.current_span.clone());
        let log = Arc::new(log.map_err(|error| {
            Error::new(
                Code::Limit,
                format!("cannot map a worker's samples: {error}"),
            )
        })?);
        event.enable().map_err(explain)?;
        let mut kept = lock(&self.kept);
        kept.totals.frequency = event.sampling.frequency;
        kept.totals.precision = event.sampling.precision;
        kept.open.push((event, log.clone()));
        drop(kept);
        let needs = Needs {
            spans: vec![log.clone()],
            ..Needs::default()
        };
        Ok(Events::new(needs, move || lock(&self.kept).close(&log)))
    }
}

impl SampleStore {
    pub fn new(cores: Arc<Cores>, core: usize, rate: u32) -> Self {
        Self {
            cores,
            core,
            rate,
            kept: Mutex::default(),
        }
    }

    /// The samples since the last call, and the totals since the start.
    pub fn take(&self) -> (Places, SampleTotals) {
        let mut kept = lock(&self.kept);
        kept.drain();
        let mut totals = kept.totals;
        (kept.open.iter()).for_each(|(event, _)| add_counts(&mut totals, event));
        kept.open
            .iter_mut()
            .for_each(|(event, _)| event.fit_period());
        kept.taken_ns = totals.running_ns;
        if kept.pauses[1] > totals.running_ns / LEAST_THROTTLED {
            totals.throttled = kept.pauses[0];
        }
        (std::mem::take(&mut kept.places), totals)
    }
}

impl Kept {
    /// Ends the sampling, and keeps what the ring still holds.
    fn close(&mut self, log: &Arc<SpanLog>) {
        let Some(place) = self.open.iter().position(|(_, own)| Arc::ptr_eq(own, log)) else {
            return;
        };
        self.open[place].0.disable();
        let (samples, was_full) = self.drain();
        add_counts(&mut self.totals, &self.open.remove(place).0);
        // The kernel reports a loss with its next record, and there will be none.
        if was_full {
            let seconds = self.totals.running_ns.saturating_sub(self.taken_ns) as f64 / 1e9;
            let due = (seconds * self.totals.frequency as f64) as u64;
            self.totals.lost += due.saturating_sub(samples);
        }
    }

    /// Returns the number of records, and whether a ring was full.
    fn drain(&mut self) -> (u64, bool) {
        let (mut records, mut was_full) = (0, false);
        for (_, log) in &self.open {
            was_full |= log.drain(|span, record| {
                let Some(sampled) = Sampled::decode(record) else {
                    return;
                };
                records += 1;
                match sampled {
                    Sampled::Sample { .. } if self.places.len() >= MOST_PLACES => {
                        self.totals.lost += 1
                    }
                    Sampled::Sample { address, period } => {
                        let sums = self.places.entry((span, address.unwrap_or(0))).or_default();
                        *sums = [sums[0] + 1, sums[1].saturating_add(period)];
                    }
                    Sampled::Lost(samples) => self.totals.lost += samples,
                    Sampled::Throttled(time) => self.throttled_at = Some(time),
                    Sampled::Unthrottled(time) => {
                        self.pauses[0] += 1;
                        self.pauses[1] +=
                            time.saturating_sub(self.throttled_at.take().unwrap_or(time));
                    }
                }
            });
        }
        (records, was_full)
    }
}

fn add_counts(totals: &mut SampleTotals, event: &SampledEvent) {
    let [count, enabled, running] = event.totals().unwrap_or_default();
    totals.count += count;
    totals.enabled_ns += enabled;
    totals.running_ns += running;
}
