//! Turns a snapshot into rows, and rows into a table, JSON or CSV.

pub(crate) mod bundle_info;
mod csv;
pub(crate) mod describe;
mod json;
mod list;
mod notes;
mod ranking;
mod rows;
#[doc(hidden)]
pub mod stalls;
mod table;
mod time;
mod writer;

pub use rows::{Detail, Row};
pub use table::format_value;

use crate::bundle::Column;
use crate::error::{Code, Error};
use crate::memory::{Reservation, Size};
use crate::metrics::WorkerTime;
use crate::snapshot::{Header, Instance, Snapshot};
use crate::text;
use writer::Writer;

/// How a report is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A table, as in VPP.
    #[default]
    Text,
    /// One JSON object.
    Json,
    /// A header line and a line for each row.
    Csv,
}

/// The options of `show perfmon statistics`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Query {
    /// Only the nodes whose names match this glob.
    pub node: Option<String>,
    /// Only the workers, CPUs or sockets whose names match this glob.
    pub worker: Option<String>,
    /// Sum the workers first.
    pub merged: bool,
    /// Order by this metric, highest first.
    pub sort: Option<String>,
    /// Only this many rows.
    pub top: Option<usize>,
    /// Add coverage, error bounds and the workers' places.
    pub verbose: bool,
    /// Leave the hook's own counts in.
    pub raw: bool,
    /// How to write it.
    pub format: Format,
}

impl Query {
    fn is_ranked(&self) -> bool {
        self.sort.is_some() || self.top.is_some()
    }

    fn wants_details(&self) -> bool {
        self.verbose || self.raw || self.format == Format::Json
    }
}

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
    times: Vec<Option<WorkerTime>>,
}

impl Report {
    /// Evaluates a snapshot.
    pub fn of(snapshot: &Snapshot, query: &Query) -> Result<Self, Error> {
        let instances = snapshot.instances.iter().cloned();
        Self::new(snapshot.header.clone(), instances, query)
    }

    /// Evaluates instances one by one, so that only one's totals need be in memory.
    pub fn new(
        header: Header,
        instances: impl Iterator<Item = Instance>,
        query: &Query,
    ) -> Result<Self, Error> {
        let memory = Reservation::unlimited();
        let mut report = Self::empty(header, query, &memory)?;
        report.keep_rows(instances.map(Ok), &memory)?;
        Ok(report)
    }

    /// What [`Self::new`] and [`Self::render`] would give, but it keeps no rows other than `top`'s.
    pub(crate) fn stream(
        header: Header,
        instances: impl Iterator<Item = Result<Instance, Error>>,
        most_rows: usize,
        query: &Query,
        memory: &Reservation,
    ) -> Result<String, Error> {
        let mut report = Self::empty(header, query, memory)?;
        if query.top.is_some_and(|top| top < most_rows) {
            report.keep_rows(instances, memory)?;
            return report.write(memory);
        }
        let mut writer = Writer::new(&report, report.order()?, memory)?;
        let mut write = |report: &Self, row| writer.row(report, &row);
        rows::fill(&mut report, instances, memory, &mut write)?;
        writer.finish(&report)
    }

    fn empty(header: Header, query: &Query, memory: &Reservation) -> Result<Self, Error> {
        let mut columns: Vec<Column> = Vec::new();
        for plan in &header.plans {
            let own = plan.definition.columns.iter();
            memory.take(own.clone().map(|c| c.size() + Size::new(192, 0)).sum())?;
            let known: std::collections::HashSet<_> = columns.iter().map(|c| &c.name).collect();
            let new: Vec<_> = own.filter(|column| !known.contains(&column.name)).collect();
            columns.extend(new.into_iter().cloned());
        }
        Ok(Self {
            header,
            query: query.clone(),
            columns,
            instances: Vec::new(),
            rows: Vec::new(),
            times: Vec::new(),
        })
    }

    fn keep_rows(
        &mut self,
        instances: impl Iterator<Item = Result<Instance, Error>>,
        memory: &Reservation,
    ) -> Result<(), Error> {
        let (order, top) = (self.order()?, self.query.top.unwrap_or(usize::MAX));
        let rank = |rows: &mut Vec<Row>| {
            if let Some(order) = order {
                memory.take(Size::of_list(rows))?;
                rows.sort_by(|a, b| order.key(b).total_cmp(&order.key(a)));
            }
            rows.truncate(top);
            Ok(())
        };
        let mut rows = Vec::new();
        rows::fill(self, instances, memory, &mut |_, row| {
            if rows.len() > top.saturating_add(top / 4 + 64) {
                rank(&mut rows)?;
            }
            memory.take(row.size())?;
            memory.grow(&mut rows).map(|()| rows.push(row))
        })?;
        rank(&mut rows).map(|()| self.rows = rows)
    }

    fn write(&self, memory: &Reservation) -> Result<String, Error> {
        let mut writer = Writer::new(self, None, memory)?;
        self.rows.iter().try_for_each(|row| writer.row(self, row))?;
        writer.finish(self)
    }

    /// The index of the column with this metric name.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The report in the format that was asked for.
    pub fn render(&self) -> Result<String, Error> {
        self.write(&Reservation::unlimited())
    }

    /// What stands under the table: how it was measured, and each reason and flag.
    pub fn notes(&self) -> Vec<String> {
        let (mut notes, memory) = (notes::Notes::default(), Reservation::unlimited());
        for row in &self.rows {
            // Only a limit could make it fail.
            let _ = notes.add(self, row, 0.0, &memory);
        }
        notes.lines(self)
    }

    /// Those of the notes that give the workers' shares of time.
    #[doc(hidden)]
    pub fn time_notes(&self) -> Vec<String> {
        notes::times(self).collect()
    }

    /// The share of an instance's time that went into measuring, in percent.
    pub fn overhead_percent(&self, instance: &Instance) -> Option<f64> {
        let ticks = instance.seconds * self.header.ticks_per_second;
        let is_measured = instance.is_worker && self.header.sampling.is_some() && ticks > 0.0;
        is_measured.then(|| 100.0 * instance.overhead_ticks / ticks)
    }

    /// The part of that which a budget governs: all but the counting of unmeasured dispatches.
    fn sampling_percent(&self, instance: &Instance) -> Option<f64> {
        let unmeasured = instance.unmeasured_ticks / instance.overhead_ticks.max(1.0);
        Some(self.overhead_percent(instance)? * (1.0 - unmeasured))
    }

    /// Each worker whose dispatches were timed, with where its time went.
    #[doc(hidden)]
    pub fn worker_times(&self) -> impl Iterator<Item = (&Instance, &WorkerTime)> {
        let all = self.instances.iter().zip(&self.times);
        all.filter_map(|(instance, time)| Some((instance, time.as_ref()?)))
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

    fn order(&self) -> Result<Option<Order>, Error> {
        let Some(typed) = &self.query.sort else {
            // `top` alone ranks by the first column that is more than a count.
            let counts = ["calls", "packets", "packets_per_call", "run_time"];
            let first = (self.columns.iter()).position(|c| !counts.contains(&c.name.as_str()));
            return Ok(self
                .query
                .top
                .map(|_| first.map_or(Order::Packets, Order::Column)));
        };
        let typed = typed.to_lowercase();
        let columns = (0..).map(Order::Column).zip(&self.columns);
        let mut choices: Vec<_> = columns.map(|(o, c)| (o, &*c.name, &*c.header)).collect();
        for (order, name) in [(Order::Calls, "calls"), (Order::Packets, "packets")] {
            if self.column(name).is_none() {
                choices.push((order, name, name));
            }
        }
        let is_named = |name: &str| name.to_lowercase() == typed;
        let exact = (choices.iter().find(|choice| is_named(choice.1)))
            .or(choices.iter().find(|choice| is_named(choice.2)));
        let starting = choices
            .iter()
            .filter(|c| c.1.to_lowercase().starts_with(&typed));
        match (exact, starting.collect::<Vec<_>>().as_slice()) {
            (Some(choice), _) | (None, &[choice]) => Ok(Some(choice.0)),
            _ => {
                let names = text::some_of(choices.iter().map(|choice| choice.1));
                let message = format!("cannot sort by '{typed}'; name one of: {names}");
                Err(Error::new(Code::Invalid, text::printable(&message)))
            }
        }
    }

    /// The names of an instance's events, in the order of [`Detail::totals`].
    pub fn event_names(&self, instance: &Instance) -> impl Iterator<Item = &str> {
        let plan = self.header.plans.get(instance.plan);
        plan.into_iter()
            .flat_map(|plan| plan.events.iter().map(|event| event.name.as_str()))
    }
}

#[derive(Clone, Copy)]
enum Order {
    Calls,
    Packets,
    Column(usize),
}

impl Order {
    /// A row with no value comes last.
    fn key(self, row: &Row) -> f64 {
        match self {
            Self::Calls => row.calls as f64,
            Self::Packets => row.packets as f64,
            Self::Column(column) => row.value(column).unwrap_or(f64::NEG_INFINITY),
        }
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::new(Code::Internal, format!("cannot write the report: {error}"))
}
