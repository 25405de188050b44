//! A bundle's groups on one worker's thread.

use std::sync::{Arc, Mutex};

use super::setup::Setup;
use crate::bundle::{Kind, Variable};
use crate::counters::{Failure, Group, Proven, Totals};
use crate::error::Error;
use crate::probe::{Needs, Reads, Rotation};
use crate::run::{Collector, Events};
use crate::snapshot::Instance;
use crate::sys::perf::Target;
use crate::sys::thread::lock;
use crate::workers::WorkerInfo;

pub(super) struct WorkerCounts {
    setup: Arc<Setup>,
    core: usize,
    /// Of the clock, without the groups.
    needs: Needs,
    /// For a thread bundle.
    kernels: Mutex<KernelCounts>,
}

#[derive(Default)]
struct KernelCounts {
    /// Each set of groups, by the number of its opening.
    open: Vec<(u64, Totals)>,
    openings: u64,
    /// Has the readings of those that were closed.
    closed: Instance,
}

impl WorkerCounts {
    pub fn new(setup: Arc<Setup>, core: usize) -> Self {
        let plan = &setup.cores.kinds[core].proven.plan;
        let needs = Needs {
            sampling: setup.sampling,
            clock: setup.reads_clock,
            histogram: plan.uses(Variable::needs_histogram),
            batch_sizes: setup.keeps_batch_sizes,
            ..Needs::default()
        };
        Self {
            setup,
            core,
            needs,
            kernels: Mutex::default(),
        }
    }

    fn proven(&self) -> &Proven {
        &self.setup.cores.kinds[self.core].proven
    }

    fn open_groups(&self, tid: i32) -> Result<Vec<Group>, Failure> {
        let (cores, plan) = (&self.setup.cores, &self.proven().plan);
        let encoder = cores.encoder(&cores.kinds[self.core]);
        let open = |(group, &user_read): (usize, &bool)| {
            let leader = &plan.events[plan.groups[group][0]];
            let device = encoder.devices(leader).first().copied();
            encoder.open(
                plan.events_of(group),
                device,
                Target::Thread(tid),
                user_read,
            )
        };
        self.proven()
            .user_read
            .iter()
            .enumerate()
            .map(open)
            .collect()
    }

    fn read_in_hook(&self, groups: Vec<Group>) -> Result<Events, Failure> {
        let need_system_calls = self.proven().needs_system_calls();
        let reads = Reads {
            need_system_calls,
            are_slow: need_system_calls || self.proven().slow_read.is_some(),
            are_hybrid: self.setup.cores.is_hybrid,
        };
        let rotation = Arc::new(Rotation::start(groups, reads)?);
        let needs = Needs {
            groups: Some(rotation.clone()),
            ..self.needs.clone()
        };
        Ok(Events::new(needs, move || rotation.halt()))
    }

    fn count_in_kernel(self: Arc<Self>, groups: Vec<Group>) -> Result<Events, Failure> {
        let mut totals = Totals::default();
        for (index, group) in groups.into_iter().enumerate() {
            totals.add(group, index, 0);
        }
        totals.enable().inspect_err(|_| totals.discard())?;
        let mut counts = lock(&self.kernels);
        counts.openings += 1;
        let number = counts.openings;
        counts.open.push((number, totals));
        drop(counts);
        Ok(Events::new(Needs::default(), move || {
            let KernelCounts { open, closed, .. } = &mut *lock(&self.kernels);
            for (_, mut totals) in open.extract_if(.., |(own, _)| *own == number) {
                add_readings(closed, &totals);
                totals.discard();
            }
        }))
    }
}

fn add_readings(instance: &mut Instance, totals: &Totals) {
    instance.add(&Instance {
        readings: totals.readings(),
        ..Instance::default()
    });
}

impl Collector for WorkerCounts {
    fn descriptors(&self) -> Option<usize> {
        let plan = &self.proven().plan;
        (self.setup.kind != Kind::System && !plan.groups.is_empty()).then(|| plan.descriptors())
    }

    fn open(self: Arc<Self>, worker: &WorkerInfo, needed: usize) -> Result<Events, Error> {
        let opened = self
            .open_groups(worker.tid)
            .and_then(|groups| match self.setup.kind {
                Kind::Node => self.read_in_hook(groups),
                _ => self.clone().count_in_kernel(groups),
            });
        opened.map_err(|failure| failure.explain(needed, &self.setup.cores.machine))
    }

    /// Where the hook reads groups, a sample is its events and its time together, or nothing.
    fn needs(&self) -> Needs {
        let has_groups = self.setup.kind == Kind::Node && self.descriptors().is_some();
        match self.needs.clock && !has_groups {
            true => self.needs.clone(),
            false => Needs::default(),
        }
    }

    fn add_to(&self, instance: &mut Instance) {
        let counts = lock(&self.kernels);
        instance.add(&counts.closed);
        (counts.open.iter()).for_each(|(_, totals)| add_readings(instance, totals));
    }

    fn zero(&self) {
        let mut counts = lock(&self.kernels);
        counts.closed = Instance::default();
        counts
            .open
            .iter_mut()
            .for_each(|(_, totals)| totals.clear());
    }
}
