//! What a report holds, which every format reads.

use super::{Query, Row};
use crate::bundle::Column;
use crate::metrics::{Capacity, WorkerTime};
use crate::snapshot::{Header, Instance};
use crate::text;

/// The evaluated rows of a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The run.
    pub header: Header,
    /// What was asked for.
    pub query: Query,
    /// The columns of every plan.
    pub columns: Vec<Column>,
    /// The instances that the rows belong to, without their nodes and readings.
    pub instances: Vec<Instance>,
    /// In the table's order.
    pub rows: Vec<Row>,
    /// For each instance.
    pub(super) times: Vec<Option<WorkerTime>>,
    pub(super) capacities: Vec<Capacity>,
}

impl Report {
    /// The index of the column with this metric name.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The share of an instance's time that went into measuring, in percent.
    pub fn overhead_percent(&self, instance: &Instance) -> Option<f64> {
        let ticks = instance.seconds * self.header.ticks_per_second;
        let is_measured = instance.is_worker && self.header.sampling.is_some() && ticks > 0.0;
        is_measured.then(|| 100.0 * (instance.overhead_ticks / ticks).min(1.0))
    }

    /// The part of that which a budget governs: all but the counting of unmeasured dispatches.
    pub(super) fn sampling_percent(&self, instance: &Instance) -> Option<f64> {
        let unmeasured = instance.unmeasured_ticks / instance.overhead_ticks.max(1.0);
        Some(self.overhead_percent(instance)? * (1.0 - unmeasured))
    }

    /// Each worker whose dispatches were timed, with where its time went.
    #[doc(hidden)]
    pub fn worker_times(&self) -> impl Iterator<Item = (&Instance, &WorkerTime)> {
        let all = self.instances.iter().zip(&self.times);
        all.filter_map(|(instance, time)| Some((instance, time.as_ref()?)))
    }

    /// Each instance, with its time if that was measured and its rate and load.
    #[doc(hidden)]
    pub fn loads(&self) -> impl Iterator<Item = (&Instance, Option<&WorkerTime>, &Capacity)> {
        let all = self.instances.iter().zip(&self.times);
        (all.zip(&self.capacities))
            .map(|((worker, time), capacity)| (worker, time.as_ref(), capacity))
    }

    /// The device behind a row's node, if its host has named one.
    pub fn device(&self, row: &Row) -> Option<&str> {
        Some(self.header.devices.get(row.node.as_ref()?)?)
    }

    /// An instance's name, with its kind of core if there are several.
    pub fn label(&self, instance: &Instance) -> String {
        match self.header.plans.get(instance.plan) {
            Some(plan) if self.header.plans.len() > 1 && instance.index.is_none() => {
                format!("{instance} {}", text::printable(&plan.core.to_string()))
            }
            _ => instance.to_string(),
        }
    }

    /// The names of an instance's events, in the order of [`Detail::totals`](super::Detail::totals).
    pub fn event_names(&self, instance: &Instance) -> impl Iterator<Item = &str> {
        let plan = self.header.plans.get(instance.plan);
        plan.into_iter()
            .flat_map(|plan| plan.events.iter().map(|event| event.name.as_str()))
    }
}
