//! A profile: an event interrupts each worker now and then, and the hook says in which node.

mod report;
mod store;

use std::sync::{Arc, Mutex};

use super::cores::{Cores, RunPlan};
use super::modules::Modules;
use crate::counters::{affordable_rate, cost_of_a_sample};
use crate::error::{Code, Error};
use crate::memory::Reservation;
use crate::run::{Collector, Source, View, downcast};
use crate::snapshot::samples::Samples;
use crate::sys::thread::lock;
use crate::workers::WorkerInfo;
use store::SampleStore;

/// Each costs the workers a few percent at most, and this many together are enough.
const MAX_PROFILES: usize = 4;
/// Every core has room for one more event beside a group of this many.
const SMALL_GROUP: usize = 3;
/// A worker's ring and its marks.
const WORKER_BYTES: usize = 160 << 10;

pub(crate) struct Profile {
    cores: Arc<Cores>,
    /// Samples a second.
    rate: u32,
    modules: Mutex<Modules>,
}

/// What to sample and how often, as the user or the defaults have it.
pub(crate) struct Choice<'a> {
    pub event: &'a str,
    /// To be sampled if that cannot be.
    pub fallback: Option<&'a str>,
    pub rate: u32,
    /// Says why the default event is the clock, if there is a PMU, and why the default rate is low.
    pub remarks: String,
}

impl<'a> Choice<'a> {
    /// `running` are the sources of the runs that go on.
    pub fn new(
        event: Option<&'a str>,
        rate: Option<u32>,
        running: &[Arc<dyn Source>],
    ) -> Result<Self, Error> {
        if running.iter().filter_map(downcast::<Profile>).count() >= MAX_PROFILES {
            let message = format!(
                "{MAX_PROFILES} profiles run already: end one; `show perfmon active-bundle` lists them"
            );
            return Err(Error::new(Code::Limit, message));
        }
        let mut remarks = String::new();
        let rate = rate.unwrap_or_else(|| {
            let cost = cost_of_a_sample().unwrap_or(0.0);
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
            remarks,
        })
    }
}

impl Profile {
    /// `plan` is that of its event. `workers` only serves to say how many descriptors are needed.
    pub fn new(plan: RunPlan, rate: u32, workers: usize) -> Result<Self, Error> {
        let cores = plan.prove(false, workers)?;
        if (cores.kinds.iter()).any(|core| core.proven.plan.events.len() != 1) {
            let message = "a profile samples one event: name just one";
            return Err(Error::new(Code::Invalid, message));
        }
        Ok(Self {
            cores: cores.into(),
            rate,
            modules: Mutex::default(),
        })
    }

    /// Takes the samples that have come since the last call.
    pub fn samples(&self, view: View, memory: &Reservation) -> Result<Samples, Error> {
        let event = &self.cores.kinds[0].proven.plan.events[0];
        report::samples(event, view, &mut lock(&self.modules), memory)
    }
}

impl Source for Profile {
    fn name(&self) -> &str {
        "profile"
    }

    fn describe(&self) -> String {
        let event = &self.cores.kinds[0].proven.plan.events[0].name;
        format!("samples of {event}, {} a second", self.rate)
    }

    fn memory(&self, workers: usize, _nodes: usize) -> usize {
        workers * WORKER_BYTES
    }

    fn collector(self: Arc<Self>, core: usize) -> Option<Arc<dyn Collector>> {
        Some(Arc::new(SampleStore::new(
            self.cores.clone(),
            core,
            self.rate,
        )))
    }

    fn core_counters(&self) -> usize {
        self.cores.core_counters()
    }

    fn core_of(&self, worker: &WorkerInfo) -> Result<usize, Error> {
        self.cores.of_thread(worker.tid)
    }
}
