//! The text form of a bundle with many metrics: one a line, under its section or in its tree.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use unicode_width::UnicodeWidthStr;

use super::layout::Layout;
use super::table::{about_instance, about_row, format_value, percent, write_footer};
use super::{Report, Row};
use crate::bundle::Column;
use crate::error::Error;
use crate::memory::{Answer, Reservation, Size};
use crate::metrics::Remark;
use crate::snapshot::Instance;
use crate::text::{self, printable};

/// Each column's index and depth, with children after their parent.
pub(super) fn outline(columns: &[Column]) -> Vec<(usize, usize)> {
    let names: BTreeSet<_> = columns.iter().map(|column| &column.name).collect();
    let mut children = BTreeMap::<Option<&String>, Vec<usize>>::new();
    for (index, column) in columns.iter().enumerate() {
        let parent = column
            .parent
            .as_ref()
            .filter(|parent| names.contains(parent));
        children.entry(parent).or_default().push(index);
    }
    let mut order = Vec::new();
    let roots = children.remove(&None).unwrap_or_default();
    let mut waiting: Vec<_> = roots.into_iter().rev().map(|root| (root, 0)).collect();
    while let Some((index, depth)) = waiting.pop() {
        order.push((index, depth));
        let own = children
            .remove(&Some(&columns[index].name))
            .unwrap_or_default();
        waiting.extend(own.into_iter().rev().map(|child| (child, depth + 1)));
    }
    // Columns whose parents form a cycle are still shown.
    order.extend(children.into_values().flatten().map(|index| (index, 0)));
    order
}

pub(super) struct List {
    /// Each column's index and indented header, in the list's order.
    labels: Vec<(usize, String)>,
}

impl List {
    pub fn new(columns: &[Column], memory: &Reservation) -> Result<Self, Error> {
        let label = |column: &Column| Size::new(256 + column.header.len(), 2);
        memory.take(columns.iter().map(label).sum())?;
        let labels = outline(columns).into_iter().map(|(index, depth)| {
            let header = printable(&columns[index].header);
            (index, " ".repeat(2 * depth.min(16)) + &header)
        });
        let labels = labels.collect();
        Ok(Self { labels })
    }
}

impl Layout for List {
    fn heading(&self, report: &Report, instance: &Instance) -> String {
        let mut out = report.label(instance) + "\n";
        if report.query.verbose {
            text::wrap(&mut out, &about_instance(report, instance), 2, 4);
        }
        out
    }

    fn row(&mut self, report: &Report, row: &Row, out: &mut Answer) -> Result<(), Error> {
        write_row(out, report, row, &self.labels)
    }

    fn finish(&self, report: &Report, notes: &[String], out: &mut Answer) -> Result<(), Error> {
        let rows_end = out.len();
        out.push_line(&printable(&report.header.title))?;
        out.move_to_front(rows_end);
        write_footer(report, notes, out)
    }
}

fn write_row(
    out: &mut Answer,
    report: &Report,
    row: &Row,
    labels: &[(usize, String)],
) -> Result<(), Error> {
    if let Some(node) = &row.node {
        let (node, calls, packets) = (printable(node), row.calls, row.packets);
        out.push_line(&format!("  {node}: {calls} calls, {packets} packets"))?;
    }
    for line in about_row(report, row) {
        out.push_wrapped(&line, 4, 2)?;
    }
    let value = |index: usize| format_value(&report.columns[index], row.value(index));
    let label_width = labels
        .iter()
        .map(|(_, label)| label.width())
        .max()
        .unwrap_or(0);
    let value_width = labels
        .iter()
        .map(|&(index, _)| value(index).len())
        .max()
        .unwrap_or(0);
    let mut section = None;
    for &(index, ref label) in labels {
        let column = &report.columns[index];
        if let Some(new) = column
            .section
            .as_ref()
            .filter(|&new| section.replace(new) != Some(new))
        {
            out.push_line(&format!("    {}:", printable(new)))?;
        }
        let indent = if column.section.is_some() { 6 } else { 4 };
        let padding = label_width + 8 - indent - label.width();
        // A format's width cannot pass 65,535.
        let (padding, value) = (" ".repeat(padding), value(index));
        let mut line = format!("{:indent$}{label}{padding}{value:>value_width$}", "");
        line.extend(row.has(index, &Remark::PastThreshold).then_some('!'));
        if row.value(index).is_some() {
            let _ = write!(line, " {}", printable(&column.unit));
            if let Some(detail) = row.detail.as_ref().filter(|_| report.query.verbose) {
                let bound = format_value(column, detail.error_bounds[index]);
                let coverage = percent(detail.coverage[index]);
                let _ = write!(line, " (+/- {bound}, coverage {coverage})");
            }
        }
        out.push_line(line.trim_end())?;
    }
    Ok(())
}
