//! A profile: an event interrupts each worker now and then, and the hook says in which node.
//!
//! Each sample has a copy of its stack, so the rings fill quickly. A thread of ours drains them, and
//! keeps only the words that the client needs to find the callers.

mod batch;
mod holes;
mod report;
mod rings;
mod shared;
mod store;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use super::cores::RunPlan;
use crate::counters::{affordable_rate, cost_of_a_sample};
use crate::error::{Code, Error};
use crate::memory::Reservation;
use crate::run::{Collector, Source, View, downcast};
use crate::snapshot::samples::{Samples, USUAL_STACK};
use crate::sys::thread::lock;
use crate::workers::{Services, WorkerInfo};
use rings::Rings;
use shared::Shared;
use store::SampleStore;

/// Each costs the workers a few percent at most, and this many together are enough.
const MAX_PROFILES: usize = 4;
/// Every core has room for one more event beside a group of this many.
const SMALL_GROUP: usize = 3;
/// A worker's marks, and its samples if the client keeps asking.
const WORKER_BYTES: usize = 512 << 10;

pub(crate) struct Profile {
    shared: Arc<Shared>,
    /// One for each row.
    stores: Mutex<Vec<Weak<SampleStore>>>,
    is_on: AtomicBool,
}

/// What to sample and how often, as the user or the defaults have it.
pub(crate) struct Choice<'a> {
    pub event: &'a str,
    /// To be sampled if that cannot be.
    pub fallback: Option<&'a str>,
    rate: u32,
    /// In KiB.
    stack: u32,
    workers: usize,
    /// Says why the default event is the clock, if there is a PMU, and why the default rate is low.
    pub remarks: String,
}

impl<'a> Choice<'a> {
    /// `running` are the sources of the runs that go on.
    pub fn new(
        event: Option<&'a str>,
        rate: Option<u32>,
        stack: Option<u32>,
        workers: usize,
        running: &[Arc<dyn Source>],
    ) -> Result<Self, Error> {
        if running.iter().filter_map(downcast::<Profile>).count() >= MAX_PROFILES {
            let message = format!(
                "{MAX_PROFILES} profiles run already: end one; `show perfmon active-bundle` lists them"
            );
            return Err(Error::new(Code::Limit, message));
        }
        let mut remarks = String::new();
        let stack = stack
            .unwrap_or(USUAL_STACK)
            .min(rings::affordable_stack(workers));
        let rate = rate.unwrap_or_else(|| {
            let cost = cost_of_a_sample(stack << 10).unwrap_or(0.0);
            let rate = affordable_rate(cost);
            if rate < affordable_rate(0.0) {
                remarks = format!(
                    "A sample takes {:.0} µs here, so each worker gets only {rate} a second; \
                     `perfmon profile --rate` sets another rate.\n",
                    1e6 * cost
                );
            }
            rate
        });
        let (event, fallback) = match event {
            Some(event) => (event, None),
            None if running
                .iter()
                .any(|source| source.core_counters() > SMALL_GROUP) =>
            {
                remarks += "It samples the clock, since cycles could take a counter from the bundle that runs.";
                ("cpu-clock", None)
            }
            None => ("cycles", Some("cpu-clock")),
        };
        Ok(Self {
            event,
            fallback,
            rate,
            stack,
            workers,
            remarks,
        })
    }
}

impl Profile {
    /// Starts its thread. `plan` is that of its event.
    pub fn start(plan: RunPlan, choice: &Choice, services: &Services) -> Result<Arc<Self>, Error> {
        let cores = plan.prove(false, choice.workers)?;
        if (cores.kinds.iter()).any(|core| core.proven.plan.events.len() != 1) {
            let message = "a profile samples one event: name just one";
            return Err(Error::new(Code::Invalid, message));
        }
        let profile = Arc::new(Self {
            shared: Arc::new(Shared {
                cores,
                rings: Rings::new(choice.rate, choice.stack, choice.workers),
                modules: Mutex::default(),
                holes: Mutex::default(),
            }),
            stores: Mutex::default(),
            is_on: AtomicBool::new(true),
        });
        let own = Arc::downgrade(&profile);
        services.spawn("perfmon-profile", move || {
            while let Some(period) = own.upgrade().and_then(|profile| profile.drain()) {
                std::thread::sleep(period);
            }
        })?;
        Ok(profile)
    }

    /// Empties the rings, and returns when to do so again. None once the profile has ended.
    fn drain(&self) -> Option<std::time::Duration> {
        if !self.is_on.load(Relaxed) {
            return None;
        }
        let stores = Vec::from_iter(lock(&self.stores).iter().filter_map(Weak::upgrade));
        let period = stores.iter().filter_map(|store| store.drain()).min();
        let holes = lock(&self.shared.holes).take_new();
        holes::fill(&holes, self.shared.rings.plan.stack_bytes);
        Some(period.unwrap_or(Rings::LONGEST_PERIOD))
    }

    /// Takes the samples that have come since the last call.
    pub fn samples(&self, view: View, memory: &Reservation) -> Result<Samples, Error> {
        report::samples(&self.shared, view, memory)
    }
}

impl Source for Profile {
    fn name(&self) -> &str {
        "profile"
    }

    fn describe(&self) -> String {
        format!(
            "samples of {}, {} a second",
            self.shared.event().name,
            self.shared.rings.plan.rate
        )
    }

    fn memory(&self, workers: usize, _nodes: usize) -> usize {
        workers * (self.shared.rings.plan.ring_bytes + WORKER_BYTES)
    }

    fn collector(self: Arc<Self>, core: usize) -> Option<Arc<dyn Collector>> {
        let (store, mut stores) = (
            Arc::new(SampleStore::new(self.shared.clone(), core)),
            lock(&self.stores),
        );
        stores.retain(|known| known.strong_count() > 0);
        stores.push(Arc::downgrade(&store));
        Some(store)
    }

    /// Tells its thread to end.
    fn stop(&self) {
        self.is_on.store(false, Relaxed);
    }

    fn core_counters(&self) -> usize {
        self.shared.cores.core_counters()
    }

    fn core_of(&self, worker: &WorkerInfo) -> Result<usize, Error> {
        self.shared.cores.of_thread(worker.tid)
    }
}
