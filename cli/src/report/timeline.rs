//! Each row's cost over the time of a recording, in few enough steps to draw.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use perfmon_cli::recording::cost;
use perfmon_plugin::bundle::Column;
use perfmon_plugin::internal::report::{Query, Report, Row};
use perfmon_plugin::internal::snapshot::Snapshot;

const MOST_STEPS: usize = 200;
/// The rows that get a line, from the top of the table.
pub const MOST_LINES: usize = 512;

/// The intervals, summed into steps that double in length whenever there are too many.
#[derive(Default)]
pub struct Timeline {
    steps: Vec<Snapshot>,
    doublings: u32,
    intervals: usize,
}

/// One metric of a table's rows over time.
pub struct Costs {
    pub column: Column,
    /// When each step ended, in seconds from the start.
    pub ends: Vec<f64>,
    /// In the order of the table's rows.
    pub lines: Vec<Line>,
}

pub struct Line {
    /// The worker, CPU or socket.
    pub instance: String,
    pub node: Option<Arc<str>>,
    /// Over the whole recording.
    pub overall: Option<f64>,
    /// For each step.
    pub values: Vec<Option<f64>>,
}

impl Timeline {
    pub fn push(&mut self, interval: &Snapshot) {
        if self.intervals == MOST_STEPS << self.doublings {
            let mut steps = std::mem::take(&mut self.steps).into_iter();
            while let (Some(mut first), Some(second)) = (steps.next(), steps.next()) {
                first.add(&second);
                self.steps.push(first);
            }
            self.doublings += 1;
        }
        match self.steps.get_mut(self.intervals >> self.doublings) {
            Some(step) => step.add(interval),
            None => self.steps.push(interval.clone()),
        }
        self.intervals += 1;
    }

    pub fn steps(&self) -> &[Snapshot] {
        &self.steps
    }

    /// The cost of a packet, or if the bundle has none, its first metric.
    pub fn costs(&self, total: &Snapshot, table: &Report) -> Result<Option<Costs>> {
        const COUNTS: [&str; 4] = ["calls", "packets", "packets_per_call", "run_time"];
        let mut header = total.header.clone();
        cost::add_columns(&mut header);
        let has_value = |index| table.rows.iter().any(|row| row.value(index).is_some());
        let mut metrics = table.columns.iter().enumerate();
        let first = metrics.find(|&(at, c)| !COUNTS.contains(&c.name.as_str()) && has_value(at));
        let best = cost::columns(&header).first().copied();
        let Some(column) = best.or(first.map(|(_, column)| column)).cloned() else {
            return Ok(None);
        };
        for plan in &mut header.plans {
            let definition = &mut Arc::make_mut(plan).definition;
            definition.columns.retain(|own| own.name == column.name);
            definition.checks.clear();
        }

        let key = |report: &Report, row: &Row| {
            let instance = report.label(&report.instances[row.instance]);
            (instance, row.node.clone())
        };
        let rows = table.rows.iter().take(MOST_LINES);
        let keys: Vec<_> = rows.map(|row| key(table, row)).collect();
        let mut query: Query = table.query.clone();
        (query.sort, query.top, query.verbose) = (None, None, false);
        let values = |snapshot: &Snapshot| -> Result<Vec<Option<f64>>> {
            let mut header = header.clone();
            header.seconds = snapshot.header.seconds;
            let report = Report::new(header, snapshot.instances.iter().cloned(), &query)?;
            let found = (report.rows.iter()).map(|row| (key(&report, row), row.value(0)));
            let found: HashMap<_, _> = found.collect();
            Ok(keys.iter().map(|key| *found.get(key)?).collect())
        };
        let overall = values(total)?;
        let steps = self.steps.iter().map(values).collect::<Result<Vec<_>>>()?;
        let lines = keys.into_iter().enumerate();
        let lines = lines.map(|(row, (instance, node))| Line {
            instance,
            node,
            overall: overall[row],
            values: steps.iter().map(|step| step[row]).collect(),
        });
        let ends = self.steps.iter().scan(0.0, |end, step| {
            *end += step.header.seconds;
            Some(*end)
        });
        Ok(Some(Costs {
            column,
            ends: ends.collect(),
            lines: lines.collect(),
        }))
    }
}
