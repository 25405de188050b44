//! Writes a report one row at a time, in any format, and keeps no row.

use std::ops::Range;

use super::layout::Layout;
use super::notes::Notes;
use super::order::Order;
use super::ranking::Ranking;
use super::{Format, Report, Row, csv, json, list, table};
use crate::error::Error;
use crate::memory::{Answer, Reservation, Size};

pub(super) struct Writer<'a> {
    layout: Box<dyn Layout>,
    out: Answer<'a>,
    notes: Notes,
    /// Set if the rows come in another order than they are to have.
    ranking: Option<(Order, Ranking)>,
    last_instance: Option<usize>,
}

impl<'a> Writer<'a> {
    /// With an `order`, it sorts the rows at the end.
    pub fn new(
        report: &Report,
        order: Option<Order>,
        memory: &'a Reservation,
    ) -> Result<Self, Error> {
        Ok(Self {
            layout: match report.query.format {
                Format::Json => Box::new(json::Json),
                Format::Csv => Box::new(csv::Csv),
                Format::Text if table::fits(&report.columns) => Box::<table::Table>::default(),
                Format::Text => Box::new(list::List::new(&report.columns, memory)?),
            },
            out: Answer::new(memory),
            notes: Notes::default(),
            ranking: order.map(|order| (order, Ranking::default())),
            last_instance: None,
        })
    }

    pub fn row(&mut self, report: &Report, row: &Row) -> Result<(), Error> {
        let memory = self.out.memory;
        if let Some((order, ranking)) = &mut self.ranking {
            let (key, start) = (order.key(row), self.out.len());
            self.notes.add(report, row, key, memory)?;
            self.layout.row(report, row, &mut self.out)?;
            return ranking.add(key, row.instance, start, &self.out);
        }
        let first = match self.last_instance.replace(row.instance) {
            // In their own order, workers with no rows are listed too, as in VPP.
            last if !report.query.is_ranked() => last.map_or(0, |last| last + 1),
            last => row.instance + usize::from(last == Some(row.instance)),
        };
        self.headings(report, first..row.instance + 1)?;
        self.notes.add(report, row, 0.0, memory)?;
        self.layout.row(report, row, &mut self.out)
    }

    fn headings(&mut self, report: &Report, mut instances: Range<usize>) -> Result<(), Error> {
        instances
            .try_for_each(|i| (self.out).push(self.layout.heading(report, &report.instances[i])))
    }

    pub fn finish(mut self, report: &Report) -> Result<String, Error> {
        let memory = self.out.memory;
        if let Some((_, ranking)) = self.ranking.take() {
            let headings = report.instances.iter().map(|instance| {
                let heading = self.layout.heading(report, instance);
                memory.take(Size::block(heading.capacity() + 64))?;
                Ok(heading)
            });
            ranking.apply(&headings.collect::<Result<Vec<_>, Error>>()?, &mut self.out)?;
        } else if !report.query.is_ranked() {
            let first = self.last_instance.map_or(0, |last| last + 1);
            self.headings(report, first..report.instances.len())?;
        }
        memory.take(self.notes.size(report))?;
        (self.layout).finish(report, &self.notes.lines(report), &mut self.out)?;
        self.out.finish()
    }
}
