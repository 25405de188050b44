//! Counts a bundle's events: for each node through the hook, or for each thread or CPU in the kernel.

mod notes;
mod report;
mod setup;
mod start;
mod system;
mod worker;

use std::sync::Arc;

pub(crate) use report::Totals;
pub use start::{Start, Subject};

use super::cores::RunPlan;
use super::drops::Drops;
use crate::bundle::{Bundle, Kind, Registry, Variable};
use crate::error::Error;
use crate::probe::Needs;
use crate::run::{Collector, Events, Source, View};
use crate::sys::memory::POPULATED_BYTES;
use crate::workers::WorkerInfo;
use setup::Setup;
use system::SystemRow;
use worker::WorkerCounts;

pub(crate) struct Counting {
    pub setup: Arc<Setup>,
    pub drops: Drops,
    is_exclusive: bool,
    system: Arc<[SystemRow]>,
}

impl Counting {
    /// Tries the plan on the PMU. `workers` only serves to say how many descriptors are needed.
    pub fn new(
        bundle: &Arc<Bundle>,
        start: &Start,
        plan: RunPlan,
        registry: &Registry,
        workers: usize,
        start_drops: impl FnOnce() -> Result<Drops, Error>,
    ) -> Result<Self, Error> {
        let (kind, is_exclusive) = (start.kind_for(bundle), plan.is_exclusive());
        let cores = plan.prove(start.includes_kernel || kind == Kind::System, workers)?;
        let setup = Setup::new(bundle.clone(), start, cores, registry);
        let system = match kind {
            Kind::System => system::rows(&setup),
            _ => Vec::new(),
        };
        Ok(Self {
            setup: setup.into(),
            drops: start_drops()?,
            is_exclusive,
            system: system.into(),
        })
    }

    /// `view` is of its run.
    pub fn totals(&self, view: View) -> Totals {
        Totals {
            setup: self.setup.clone(),
            system: self.system.clone(),
            view,
        }
    }
}

impl Source for Counting {
    fn name(&self) -> &str {
        &self.setup.bundle.name
    }

    fn describe(&self) -> String {
        self.setup.bundle.title.clone()
    }

    /// What a start touches of each worker's sums.
    fn memory(&self, workers: usize, nodes: usize) -> usize {
        let node_bytes = self.setup.plans().map(|plan| {
            let own = if plan.uses(Variable::needs_histogram) {
                8192
            } else {
                1024
            };
            own + 2048 * plan.groups.len()
        });
        workers * (nodes * node_bytes.max().unwrap_or(0)).min(POPULATED_BYTES)
    }

    fn collector(self: Arc<Self>, core: usize) -> Option<Arc<dyn Collector>> {
        Some(Arc::new(WorkerCounts::new(self.setup.clone(), core)))
    }

    fn is_exclusive(&self) -> bool {
        self.is_exclusive
    }

    fn core_counters(&self) -> usize {
        self.setup.cores.core_counters()
    }

    fn core_of(&self, worker: &WorkerInfo) -> Result<usize, Error> {
        match self.setup.kind {
            Kind::System => Ok(0),
            _ => self.setup.cores.of_thread(worker.tid),
        }
    }

    fn descriptors(&self) -> usize {
        let rows = self.system.iter().map(|row| row.descriptors(&self.setup));
        rows.sum()
    }

    fn open(self: Arc<Self>, needed: usize) -> Result<Events, Error> {
        let rows = self.system.clone();
        // Made first, so that a failure closes what has been opened.
        let events = Events::new(Needs::default(), move || {
            rows.iter().for_each(SystemRow::close)
        });
        (self.system.iter().try_for_each(|row| row.open(&self.setup)))
            .and_then(|()| self.system.iter().try_for_each(SystemRow::enable))
            .map_err(|failure| failure.explain(needed, &self.setup.cores.machine))?;
        Ok(events)
    }

    fn zero(&self) {
        self.system.iter().for_each(SystemRow::clear);
        self.drops.zero();
    }

    fn stop(&self) {
        self.drops.stop();
    }
}
