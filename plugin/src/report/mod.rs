//! Turns a snapshot into rows, and rows into a table, JSON or CSV.

pub(crate) mod bundle_info;
#[doc(hidden)]
pub mod capacity;
mod csv;
pub(crate) mod describe;
#[doc(hidden)]
pub mod drops;
mod evaluated;
mod json;
mod layout;
mod list;
mod notes;
mod order;
mod query;
mod ranking;
mod row;
mod rows;
#[doc(hidden)]
pub mod stalls;
mod table;
mod time;
mod writer;

pub use evaluated::Report;
pub use query::{Format, Query};
pub use row::{Detail, Row};
pub use table::format_value;
#[doc(hidden)]
pub use time::packet_rate;

use crate::bundle::Column;
use crate::error::Error;
use crate::memory::{Reservation, Size};
use crate::snapshot::{Header, Instance, Snapshot};
use writer::Writer;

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
            capacities: Vec::new(),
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

    /// Those of the notes that give the workers' time and packets.
    #[doc(hidden)]
    pub fn load_notes(&self) -> Vec<String> {
        notes::loads(self).collect()
    }
}
