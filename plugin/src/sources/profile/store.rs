//! Samples one worker, and keeps the samples until the client asks for them.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::batch::{Batch, Place, Sample};
use super::shared::Shared;
use crate::counters::{Failure, Lease, Sampled, SampledEvent};
use crate::error::{Code, Error};
use crate::probe::{Needs, SpanLog};
use crate::run::{Collector, Events};
use crate::snapshot::samples::{Address, SampleTotals};
use crate::sources::modules::Look;
use crate::sys::thread::lock;
use crate::workers::WorkerInfo;

/// For each worker. A few thousand samples fit even if each has a stack of its own, and so a client asks several times a second.
pub(super) const MOST_BYTES: usize = 2 << 20;
/// What a place takes besides its stack's words.
const PLACE_BYTES: usize = 256;
const MOST_DISPATCHERS: usize = 256;
/// On a tickless CPU the kernel throttles any event for a moment now and then. That is only told of
/// if it takes one part in this many of the time.
const LEAST_THROTTLED: u64 = 50;

/// What has come since the client last asked.
#[derive(Default)]
pub(super) struct Taken {
    /// The samples, and the events that they stand for.
    pub places: BTreeMap<Place, [u64; 2]>,
    pub bytes: usize,
    pub dispatchers: BTreeSet<Address>,
}

/// One row's, through all its worker's stays.
pub(super) struct SampleStore {
    profile: Arc<Shared>,
    core: usize,
    kept: Mutex<Kept>,
}

/// The event of one stay.
struct Open {
    event: SampledEvent,
    log: Arc<SpanLog>,
    _lease: Option<Lease>,
    /// Just before and just after its latest drain.
    looks: [Look; 2],
    /// Its samples so far, with those that the kernel has told of losing.
    samples: u64,
    /// Whether the kernel may have lost samples that it has yet to tell of.
    was_full: bool,
}

#[derive(Default)]
struct Kept {
    open: Vec<Open>,
    new: Taken,
    /// The counts are those of the events that have been closed.
    totals: SampleTotals,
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
        let open = self.open_event(worker, needed)?;
        let (mut kept, log) = (lock(&self.kept), open.log.clone());
        kept.totals.frequency = open.event.sampling.frequency;
        kept.totals.precision = open.event.sampling.precision;
        kept.open.push(open);
        drop(kept);
        let needs = Needs {
            spans: vec![log.clone()],
            ..Needs::default()
        };
        Ok(Events::new(needs, move || self.close(&log)))
    }
}

impl SampleStore {
    pub fn new(profile: Arc<Shared>, core: usize) -> Self {
        Self {
            profile,
            core,
            kept: Mutex::default(),
        }
    }

    fn open_event(&self, worker: &WorkerInfo, needed: usize) -> Result<Open, Error> {
        let (plan, lease) = self.profile.rings.take();
        let cores = &self.profile.cores;
        let explain = |failure: Failure| failure.explain(needed, &cores.machine);
        let core = &cores.kinds[self.core];
        let (encoder, event) = (cores.encoder(core), &core.proven.plan.events[0]);
        let event = SampledEvent::open(&encoder, event, plan, worker.tid).map_err(explain)?;
        let log =
            SpanLog::new(event.ring.clone(), worker.current_span.clone()).map_err(|error| {
                Error::new(
                    Code::Limit,
                    format!("cannot map a worker's samples: {error}"),
                )
            })?;
        let look = lock(&self.profile.modules).refresh();
        event.enable().map_err(explain)?;
        Ok(Open {
            event,
            log: log.into(),
            _lease: lease,
            looks: [look; 2],
            samples: 0,
            was_full: false,
        })
    }

    /// Returns how soon it must be called again. None if nothing is open.
    pub fn drain(&self) -> Option<Duration> {
        let mut kept = lock(&self.kept);
        kept.drain(&self.profile);
        let smallest = kept
            .open
            .iter()
            .map(|open| open.event.ring.capacity())
            .min()?;
        Some(self.profile.rings.period(smallest))
    }

    /// The samples since the last call, and the totals since the start.
    pub fn take(&self) -> (Taken, SampleTotals) {
        let mut kept = lock(&self.kept);
        kept.drain(&self.profile);
        let mut totals = kept.totals;
        for open in &mut kept.open {
            add_counts(&mut totals, open.event.totals().unwrap_or_default());
            open.event.fit_period();
        }
        if kept.pauses[1] > totals.running_ns / LEAST_THROTTLED {
            totals.throttled = kept.pauses[0];
        }
        (std::mem::take(&mut kept.new), totals)
    }

    /// Ends the sampling, and keeps what the ring still holds.
    fn close(&self, log: &Arc<SpanLog>) {
        let mut kept = lock(&self.kept);
        let Some(place) = kept
            .open
            .iter()
            .position(|open| Arc::ptr_eq(&open.log, log))
        else {
            return;
        };
        kept.open[place].event.disable();
        kept.drain(&self.profile);
        let open = kept.open.remove(place);
        let counts @ [.., running_ns] = open.event.totals().unwrap_or_default();
        add_counts(&mut kept.totals, counts);
        let period_ns = 1_000_000_000 / open.event.sampling.frequency.max(1);
        kept.totals.tail_ns += running_ns % period_ns;
        // The kernel reports a loss with its next record, and there will be none.
        if open.was_full {
            kept.totals.lost += (running_ns / period_ns).saturating_sub(open.samples);
        }
    }
}

impl Kept {
    fn drain(&mut self, profile: &Shared) {
        if self.open.is_empty() {
            return;
        }
        let mut modules = lock(&profile.modules);
        for open in &mut self.open {
            let (before, mut batch) = (modules.refresh(), Batch::default());
            // Mappings from just before the first sample have left no record.
            if open.samples == 0 {
                batch.note_loss();
            }
            let room = open.log.drain(|span, record| {
                match open
                    .event
                    .decode(record, |address| modules.may_be_code(address))
                {
                    Some(Sampled::Sample {
                        address,
                        period,
                        stack,
                    }) => {
                        let address = address.unwrap_or(0);
                        batch.samples.push(Sample {
                            span,
                            address,
                            period,
                            stack,
                        });
                        open.samples += 1;
                    }
                    Some(Sampled::Mapped(range, inode)) => batch.note_mapping(range, inode),
                    Some(Sampled::Lost(samples)) => {
                        batch.note_loss();
                        self.totals.lost += samples;
                        open.samples += samples;
                        open.was_full = false;
                    }
                    Some(Sampled::Throttled(time)) => self.throttled_at = Some(time),
                    Some(Sampled::Unthrottled(time)) => {
                        self.pauses[0] += 1;
                        self.pauses[1] +=
                            time.saturating_sub(self.throttled_at.take().unwrap_or(time));
                    }
                    None => {}
                }
            });
            if room <= profile.rings.plan.record_bytes() || !batch.samples.is_empty() {
                open.was_full = room <= profile.rings.plan.record_bytes();
            }
            let looks = std::mem::replace(&mut open.looks, [before, modules.refresh()]);
            for (place, period) in batch.places(&modules, looks) {
                if let Some(stack) = place
                    .2
                    .as_ref()
                    .filter(|stack| stack.bytes < profile.rings.plan.stack_bytes)
                {
                    lock(&profile.holes).note(stack.pointer + u64::from(stack.bytes));
                }
                if !self.new.add(place, period) {
                    self.totals.lost += 1;
                }
            }
            let room = MOST_DISPATCHERS - self.new.dispatchers.len();
            let dispatchers = open.log.take_dispatchers().take(room);
            self.new
                .dispatchers
                .extend(dispatchers.filter_map(|address| modules.find(address, looks[0])));
        }
    }
}

impl Taken {
    /// Once it is full it takes none, since those of the known places alone would be no fair sample.
    fn add(&mut self, place: Place, period: u64) -> bool {
        if self.bytes >= MOST_BYTES {
            return false;
        }
        let words = place.2.as_ref().map_or(0, |stack| {
            stack.words.capacity() + stack.registers.capacity()
        });
        let entry = self.places.entry(place);
        if matches!(entry, Entry::Vacant(_)) {
            self.bytes += PLACE_BYTES + words * size_of::<(u16, u64)>();
        }
        let sums = entry.or_default();
        *sums = [sums[0] + 1, sums[1].saturating_add(period)];
        true
    }
}

fn add_counts(totals: &mut SampleTotals, [count, enabled, running]: [u64; 3]) {
    totals.count += count;
    totals.enabled_ns += enabled;
    totals.running_ns += running;
}
