//! The text form of a bundle with many metrics: one a line, under its section or in its tree.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use unicode_width::UnicodeWidthStr;

use super::table::{about_instance, about_row, format_value, percent, walk};
use super::{Report, Row};
use crate::bundle::Column;
use crate::metrics::Remark;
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

pub(super) fn render(report: &Report, out: &mut String) {
    let _ = writeln!(out, "{}", printable(&report.header.title));
    let labels = outline(&report.columns).into_iter().map(|(index, depth)| {
        let header = printable(&report.columns[index].header);
        (index, format!("{:1$}{header}", "", 2 * depth.min(16)))
    });
    let labels: Vec<_> = labels.collect();
    let heading = |out: &mut String, instance: &_| {
        let _ = writeln!(out, "{}", report.label(instance));
        if report.query.verbose {
            text::wrap(out, &about_instance(report, instance), 2, 4);
        }
    };
    walk(report, out, heading, |out, row| {
        write_row(out, report, row, &labels)
    });
}

fn write_row(out: &mut String, report: &Report, row: &Row, labels: &[(usize, String)]) {
    if let Some(node) = &row.node {
        let (calls, packets) = (row.calls, row.packets);
        let _ = writeln!(
            out,
            "  {}: {calls} calls, {packets} packets",
            printable(node)
        );
    }
    for line in about_row(report, row) {
        text::wrap(out, &line, 4, 2);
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
            let _ = writeln!(out, "    {}:", printable(new));
        }
        let indent = if column.section.is_some() { 6 } else { 4 };
        let padding = label_width + 8 - indent - label.width();
        let mut line = format!(
            "{:indent$}{label}{:padding$}{:>value_width$}",
            "",
            "",
            value(index)
        );
        line.extend(row.has(index, &Remark::PastThreshold).then_some('!'));
        if row.value(index).is_some() {
            let _ = write!(line, " {}", printable(&column.unit));
            if let Some(detail) = row.detail.as_ref().filter(|_| report.query.verbose) {
                let bound = format_value(column, detail.error_bounds[index]);
                let coverage = percent(detail.coverage[index]);
                let _ = write!(line, " (+/- {bound}, coverage {coverage})");
            }
        }
        let _ = writeln!(out, "{}", line.trim_end());
    }
}
