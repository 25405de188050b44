//! The host's own counters of lost packets, and the gauges of its queues.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};

use crossbeam::utils::CachePadded;

use super::check_name;
use crate::error::{Code, Error};
use crate::snapshot::drops::{DropCount, DropKind, Losses, MOST_UNCOUNTED, QueueLoad, Uncounted};
use crate::sys::thread::lock;

const MAX_COUNTERS: usize = 16_384;
const MAX_QUEUES: usize = 4096;
/// Of each end of a queue.
const MOST_THREADS: usize = 64;
/// The percentage from which a queue is full. A pool's buffers are mostly in use even when all is well.
const FULL_QUEUE: u128 = 75;
const FULL_POOL: u128 = 95;
/// Stands for a host's total until it has given one.
const NO_TOTAL: u64 = u64::MAX;

/// Counts the packets that are lost in one place, for one reason. Any thread may use it, and no
/// method blocks or allocates.
pub struct DropCounter {
    place: Arc<str>,
    kind: DropKind,
    reason: Arc<str>,
    /// Those that were lost, and those that were tried again. Workers may add to them.
    counts: CachePadded<[AtomicU64; 2]>,
    last_total: AtomicU64,
}

impl DropCounter {
    /// Adds packets that were lost.
    pub fn add(&self, packets: u64) {
        self.counts[0].fetch_add(packets, Relaxed);
    }

    /// Adds packets that met the same trouble, but are tried again.
    pub fn add_retried(&self, packets: u64) {
        self.counts[1].fetch_add(packets, Relaxed);
    }

    /// Follows a total that the host keeps: adds what that has gained since the last call. One that
    /// has fallen is taken to have been zeroed.
    pub fn set(&self, total: u64) {
        let last = self.last_total.swap(total, Relaxed);
        if last != NO_TOTAL {
            self.add(total.checked_sub(last).unwrap_or(total));
        }
    }

    fn read(&self) -> [u64; 2] {
        self.counts.each_ref().map(|count| count.load(Relaxed))
    }
}

/// Tells how full a queue or a pool of buffers is. Any thread may use it.
#[derive(Default)]
pub struct QueueGauge {
    name: Arc<str>,
    is_pool: bool,
    /// 0 if it is not known.
    size: AtomicU64,
    /// Its looks, those that found it full, and its packets.
    counts: [AtomicU64; 3],
    has_packets: AtomicBool,
    /// Since the peaks last took it.
    highest: AtomicU64,
    threads: Mutex<[Vec<Arc<str>>; 2]>,
}

impl QueueGauge {
    /// Notes what it holds now, or how many of a pool's buffers are in use. The share of time for
    /// which it is full is that of these calls, so make them at even intervals. It never blocks.
    pub fn note(&self, used: u64) {
        let percent = if self.is_pool { FULL_POOL } else { FULL_QUEUE };
        let size = u128::from(self.size.load(Relaxed));
        self.highest.fetch_max(used, Relaxed);
        if size > 0 && 100 * u128::from(used) >= percent * size {
            self.counts[1].fetch_add(1, Relaxed);
        }
        self.counts[0].fetch_add(1, Release);
    }

    /// Adds packets that have passed through it. It never blocks.
    pub fn add_packets(&self, packets: u64) {
        self.has_packets.store(true, Relaxed);
        self.counts[2].fetch_add(packets, Relaxed);
    }

    /// Names the workers that feed it, and those that drain it.
    pub fn set_threads(&self, producers: &[&str], consumers: &[&str]) {
        let names = |names: &[&str]| {
            Vec::from_iter(names.iter().take(MOST_THREADS).map(|&name| name.into()))
        };
        *lock(&self.threads) = [names(producers), names(consumers)];
    }

    fn read(&self) -> [u64; 3] {
        self.counts.each_ref().map(|count| count.load(Acquire))
    }
}

/// The highest that each queue has been, for one reader.
type Peaks = Mutex<Vec<u64>>;

/// All the counts at one moment, from which a reader goes on.
pub(crate) struct Baseline {
    counters: Vec<[u64; 2]>,
    queues: Vec<[u64; 3]>,
    peaks: Arc<Peaks>,
}

/// None is ever taken away, so each keeps its place in its list.
#[derive(Default)]
pub(crate) struct Gauges {
    counters: Vec<Arc<DropCounter>>,
    counter_places: HashMap<(Arc<str>, DropKind, Arc<str>), usize>,
    queues: Vec<Arc<QueueGauge>>,
    queue_places: HashMap<(Arc<str>, bool), usize>,
    uncounted: BTreeMap<Arc<str>, (DropKind, Arc<str>)>,
    peaks: Vec<Weak<Peaks>>,
}

impl Gauges {
    pub fn counter(
        &mut self,
        place: &str,
        kind: DropKind,
        reason: &str,
    ) -> Result<Arc<DropCounter>, Error> {
        check_name(place, "place")?;
        check_name(reason, "reason")?;
        let (place, reason) = (Arc::<str>::from(place), Arc::<str>::from(reason));
        let key = (place.clone(), kind, reason.clone());
        if let Some(&known) = self.counter_places.get(&key) {
            return Ok(self.counters[known].clone());
        }
        if self.counters.len() == MAX_COUNTERS {
            let message = format!("there may be {MAX_COUNTERS} counters of drops at most");
            self.uncounted
                .insert("further places".into(), (kind, message.as_str().into()));
            return Err(Error::new(Code::Limit, message));
        }
        let counter = Arc::new(DropCounter {
            place,
            kind,
            reason,
            counts: CachePadded::default(),
            last_total: AtomicU64::new(NO_TOTAL),
        });
        self.counter_places.insert(key, self.counters.len());
        self.counters.push(counter.clone());
        Ok(counter)
    }

    pub fn queue(
        &mut self,
        name: &str,
        is_pool: bool,
        size: u64,
    ) -> Result<Arc<QueueGauge>, Error> {
        check_name(name, "queue")?;
        let key = (Arc::<str>::from(name), is_pool);
        if !self.queue_places.contains_key(&key) {
            if self.queues.len() == MAX_QUEUES {
                let message = format!("there may be {MAX_QUEUES} queues and pools at most");
                return Err(Error::new(Code::Limit, message));
            }
            self.queue_places.insert(key.clone(), self.queues.len());
            self.queues.push(Arc::new(QueueGauge {
                name: key.0.clone(),
                is_pool,
                ..QueueGauge::default()
            }));
        }
        let gauge = &self.queues[self.queue_places[&key]];
        gauge.size.store(size, Relaxed);
        Ok(gauge.clone())
    }

    pub fn mark_uncounted(
        &mut self,
        place: &str,
        kind: DropKind,
        reason: Option<&str>,
    ) -> Result<(), Error> {
        check_name(place, "place")?;
        let Some(reason) = reason else {
            self.uncounted.remove(place);
            return Ok(());
        };
        check_name(reason, "reason")?;
        if self.uncounted.len() >= MOST_UNCOUNTED && !self.uncounted.contains_key(place) {
            let message = format!("there may be {MOST_UNCOUNTED} such places at most");
            return Err(Error::new(Code::Limit, message));
        }
        self.uncounted.insert(place.into(), (kind, reason.into()));
        Ok(())
    }

    /// For when the host stops giving its totals. What they gain meanwhile is in no run.
    pub(super) fn forget_totals(&self) {
        for counter in &self.counters {
            counter.last_total.store(NO_TOTAL, Relaxed);
        }
    }

    /// All that has been missed, and that with all that has been refused: what a stall may cause.
    /// None if nothing counts those.
    pub fn overflowed(&self) -> Option<[u64; 2]> {
        let counters = (self.counters.iter()).filter(|counter| counter.kind != DropKind::Dropped);
        let counts = counters.map(|counter| (counter.kind == DropKind::Missed, counter.read()[0]));
        let counts = counts.map(|(is_missed, lost)| [if is_missed { lost } else { 0 }, lost]);
        counts.reduce(|a, b| [a[0].wrapping_add(b[0]), a[1].wrapping_add(b[1])])
    }

    /// Whether some place cannot count what it misses.
    pub fn has_uncounted_input(&self) -> bool {
        self.uncounted
            .values()
            .any(|(kind, _)| *kind == DropKind::Missed)
    }

    fn update_peaks(&mut self) {
        let highest = Vec::from_iter(
            self.queues
                .iter()
                .map(|queue| queue.highest.swap(0, Relaxed)),
        );
        self.peaks.retain(|peaks| peaks.strong_count() > 0);
        for peaks in self.peaks.iter().filter_map(Weak::upgrade) {
            let mut peaks = lock(&peaks);
            peaks.resize(highest.len(), 0);
            for (peak, &highest) in peaks.iter_mut().zip(&highest) {
                *peak = highest.max(*peak);
            }
        }
    }

    pub fn baseline(&mut self) -> Baseline {
        self.update_peaks();
        let peaks = Arc::default();
        self.peaks.push(Arc::downgrade(&peaks));
        Baseline {
            counters: self.counters.iter().map(|counter| counter.read()).collect(),
            queues: self.queues.iter().map(|queue| queue.read()).collect(),
            peaks,
        }
    }

    /// With no time in it.
    pub fn since(&mut self, baseline: &Baseline) -> Losses {
        fn gains<const N: usize>(now: [u64; N], before: Option<&[u64; N]>) -> [u64; N] {
            std::array::from_fn(|at| now[at].wrapping_sub(before.map_or(0, |before| before[at])))
        }
        let drops = self
            .counters
            .iter()
            .enumerate()
            .filter_map(|(place, counter)| {
                let [lost, retried] = gains(counter.read(), baseline.counters.get(place));
                (lost > 0 || retried > 0).then(|| DropCount {
                    place: counter.place.clone(),
                    kind: counter.kind,
                    reason: counter.reason.clone(),
                    packets: lost.saturating_add(retried),
                    retried,
                })
            });
        let drops = drops.collect();
        // In this order, each look that is counted is in the peaks.
        let counts = Vec::from_iter(self.queues.iter().map(|queue| queue.read()));
        self.update_peaks();
        let peaks = lock(&baseline.peaks);
        let queues = self.queues.iter().enumerate().map(|(place, queue)| {
            let [looks, full_looks, packets] = gains(counts[place], baseline.queues.get(place));
            let [producers, consumers] = lock(&queue.threads).clone();
            let size = queue.size.load(Relaxed);
            QueueLoad {
                name: queue.name.clone(),
                is_pool: queue.is_pool,
                size: (size > 0).then_some(size),
                highest: peaks[place],
                full_percent: None,
                packets: queue.has_packets.load(Relaxed).then_some(packets),
                producers,
                consumers,
                looks,
                full_looks,
            }
        });
        let uncounted = self
            .uncounted
            .iter()
            .map(|(place, (kind, reason))| Uncounted {
                kind: *kind,
                place: place.clone(),
                reason: reason.clone(),
            });
        let mut losses = Losses {
            format: 1,
            has_counters: !self.counters.is_empty(),
            drops,
            queues: queues.collect(),
            uncounted: uncounted.collect(),
            ..Losses::default()
        };
        losses.derive();
        losses
    }
}
