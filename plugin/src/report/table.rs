//! The text table. Scripts written for VPP parse it, so extras belong to `verbose` or the notes.

use std::fmt::Write;

use unicode_width::UnicodeWidthStr;

use super::{Report, Row, list};
use crate::bundle::{Column, Kind};
use crate::metrics::Remark;
use crate::snapshot::Instance;
use crate::text::{self, printable};

/// A bundle with more columns than this, or whose headers are wider, prints a metric a line.
const MOST_COLUMNS: usize = 14;
const WIDEST_HEADERS: usize = 120;
const INDENT: usize = 4;
const SPACES: &str = "                ";

/// A value as a table shows it: `-` if there is none.
pub fn format_value(column: &Column, value: Option<f64>) -> String {
    let mut text = String::new();
    write_value(&mut text, column, value);
    text
}

fn write_value(out: &mut String, column: &Column, value: Option<f64>) {
    let Some(value) = value else {
        return out.push('-');
    };
    let steps = [(1e9, "G"), (1e6, "M"), (1e3, "K")].into_iter();
    let mut steps = steps.filter(|&(size, _)| column.abbreviated && value.abs() >= size);
    let (size, suffix) = steps.next().unwrap_or((1.0, ""));
    let decimals = usize::from(column.decimals.min(15));
    // Integers print several times faster, and a value that rounds to zero loses its sign.
    let unit = 10u64.pow(decimals as u32);
    let scaled = value.abs() / size * unit as f64 + 0.5;
    if scaled >= 1e15 {
        let _ = write!(out, "{:.decimals$}{suffix}", value / size);
        return;
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(scaled as u64);
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(decimals));
    out.extend((value < 0.0 && digits != "0").then_some('-'));
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if decimals > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', decimals - fraction.len()));
        out.push_str(fraction);
    }
    out.push_str(suffix);
}

fn width_of(cell: &str) -> usize {
    if cell.is_ascii() {
        cell.len()
    } else {
        cell.width()
    }
}

pub(super) fn render(report: &Report) -> String {
    let columns = &report.columns;
    let is_long = columns.len() > MOST_COLUMNS
        || columns.iter().map(|c| c.header.width() + 1).sum::<usize>() > WIDEST_HEADERS
        || columns
            .iter()
            .any(|c| c.section.is_some() || c.parent.is_some());
    let mut out = String::new();
    if is_long {
        list::render(report, &mut out);
    } else {
        Table::new(report).render(&mut out);
    }
    out.push('\n');
    for line in report.header.legend.lines() {
        text::wrap(&mut out, &printable(line), 0, 0);
    }
    // A note stays on one line, so that it can be searched for.
    for note in report.notes() {
        let _ = writeln!(out, "{}", printable(&note));
    }
    out
}

/// Calls `each` for every row, and `heading` before the first row of each stretch of one instance.
pub(super) fn walk<T>(
    report: &Report,
    out: &mut T,
    mut heading: impl FnMut(&mut T, &Instance),
    mut each: impl FnMut(&mut T, &Row),
) {
    // In their own order, workers with no rows are listed too, as in VPP.
    let is_ranked = report.query.sort.is_some() || report.query.top.is_some();
    let mut last = None;
    let ends = report.rows.iter().map(Some).chain([None]);
    for row in ends {
        let reached = row.map_or(report.instances.len(), |row| row.instance + 1);
        let first = match row {
            _ if !is_ranked => last.map_or(0, |last| last + 1),
            Some(row) if last != Some(row.instance) => row.instance,
            _ => reached,
        };
        (first..reached).for_each(|instance| heading(out, &report.instances[instance]));
        if let Some(row) = row {
            last = Some(row.instance);
            each(out, row);
        }
    }
}

/// For `verbose`: where a worker runs, and what measuring it cost.
pub(super) fn about_instance(report: &Report, instance: &Instance) -> String {
    let mut facts = Vec::new();
    if let Some(place) = &instance.place {
        let pinned = if place.is_pinned { "" } else { " (not pinned)" };
        facts.push(format!("CPU {}{pinned}", place.cpu));
        facts.extend(place.numa_node.map(|node| format!("NUMA node {node}")));
        facts.push(match place.smt_siblings.as_slice() {
            [] => "no SMT sibling".into(),
            siblings => format!("SMT sibling {}", text::some_of(siblings)),
        });
    }
    if let Some(plan) = (report.header.plans.get(instance.plan))
        .filter(|_| report.header.plans.len() > 1 && instance.problem.is_none())
    {
        facts.push(printable(&plan.core.to_string()).into());
    }
    facts.extend(
        report
            .overhead_percent(instance)
            .map(|share| format!("overhead {share:.2}%")),
    );
    facts.join(", ")
}

/// For `verbose` and `raw`: what a row rests on.
pub(super) fn about_row(report: &Report, row: &Row) -> Vec<String> {
    let Some(detail) = &row.detail else {
        return Vec::new();
    };
    let named = |values: &[Option<f64>], decimals: usize| {
        let names = report
            .event_names(&report.instances[row.instance])
            .zip(values);
        let known =
            names.filter_map(|(name, v)| Some(format!("{} {:.decimals$}", printable(name), (*v)?)));
        known.collect::<Vec<_>>()
    };
    let mut lines = Vec::new();
    if report.query.verbose && row.node.is_some() {
        let (measured, calls, dropped) = (row.measured, row.calls, row.drops.total());
        let mut line = format!(
            "measured {measured} of {calls} calls, {dropped} dropped, {} empty polls",
            row.empty_polls
        );
        let mut costs = named(&detail.empty_poll_counts, 1);
        costs.extend(
            detail
                .empty_poll_seconds
                .map(|s| format!("{:.1} ns", s * 1e9)),
        );
        if !costs.is_empty() {
            let _ = write!(line, " (each: {})", costs.join(", "));
        }
        lines.push(line);
    }
    let totals = named(&detail.totals, 0);
    if report.query.raw && !totals.is_empty() {
        lines.push(format!("totals: {}", totals.join(", ")));
    }
    lines
}

#[derive(Clone, Copy)]
enum Line {
    Values,
    Bounds,
    Coverage,
}

struct Table<'a> {
    report: &'a Report,
    /// The names' column, then the others.
    widths: Vec<usize>,
}

impl<'a> Table<'a> {
    fn new(report: &'a Report) -> Self {
        let headers = report.columns.iter().map(|c| printable(&c.header).width());
        let mut table = Self {
            report,
            widths: [0].into_iter().chain(headers).collect(),
        };
        let (mut widths, mut cell) = (table.widths.clone(), String::new());
        // A plain number is wider than those before it only if it is a new highest or lowest.
        let mut ranges = vec![(f64::INFINITY, f64::NEG_INFINITY); report.columns.len()];
        let is_plain =
            |c: &Column| !report.query.verbose && !c.abbreviated && c.threshold.is_none();
        for row in &report.rows {
            for (place, width) in widths.iter_mut().enumerate() {
                if let Some(column) = place
                    .checked_sub(1)
                    .filter(|&c| is_plain(&report.columns[c]))
                    && let Some(value) = row.value(column)
                {
                    let (low, high) = ranges[column];
                    if (low..=high).contains(&value) {
                        continue;
                    }
                    ranges[column] = (low.min(value), high.max(value));
                }
                for &line in table.lines() {
                    table.cell(&mut cell, row, line, place);
                    *width = (*width).max(width_of(&cell));
                }
            }
        }
        widths[0] += if report.header.kind == Kind::Node {
            INDENT
        } else {
            0
        };
        table.widths = widths;
        table
    }

    fn lines(&self) -> &'static [Line] {
        match self.report.query.verbose {
            true => &[Line::Values, Line::Bounds, Line::Coverage],
            false => &[Line::Values],
        }
    }

    fn cell(&self, out: &mut String, row: &Row, line: Line, place: usize) {
        out.clear();
        let Some(index) = place.checked_sub(1) else {
            return match (line, &row.node) {
                (Line::Values, Some(node)) => out.push_str(&printable(node)),
                (Line::Values, None) => {
                    *out = self.report.label(&self.report.instances[row.instance])
                }
                (Line::Bounds, _) => out.push_str("+/-"),
                (Line::Coverage, _) => out.push_str("coverage"),
            };
        };
        let (column, detail) = (&self.report.columns[index], row.detail.as_deref());
        match line {
            Line::Values => {
                write_value(out, column, row.value(index));
                out.extend(row.has(index, &Remark::PastThreshold).then_some('!'));
            }
            Line::Bounds => write_value(out, column, detail.and_then(|d| d.error_bounds[index])),
            Line::Coverage => out.push_str(&percent(detail.and_then(|d| d.coverage[index]))),
        }
    }

    fn render(&self, out: &mut String) {
        let report = self.report;
        let width = self.widths.iter().map(|width| width + 1).sum::<usize>();
        out.reserve(width * (report.rows.len() * self.lines().len() + 2) + 4096);
        let title = printable(&report.header.title);
        let _ = writeln!(
            out,
            "{:1$}{title}",
            "",
            width.saturating_sub(title.width()) / 2
        );
        self.push(out, 0, "");
        for (place, column) in (1..).zip(&report.columns) {
            self.push(out, place, &printable(&column.header));
        }
        out.push('\n');
        let is_by_node = report.header.kind == Kind::Node;
        let about = |out: &mut String, instance: &Instance| {
            if report.query.verbose && instance.is_worker {
                text::wrap(out, &about_instance(report, instance), 2, 4);
            }
        };
        let heading = |out: &mut String, instance: &Instance| {
            if is_by_node {
                let _ = writeln!(out, "{}", report.label(instance));
                about(out, instance);
            }
        };
        let mut cell = String::new();
        walk(report, out, heading, |out, row| {
            for &line in self.lines() {
                for place in 0..self.widths.len() {
                    self.cell(&mut cell, row, line, place);
                    self.push(out, place, &cell);
                }
                out.push('\n');
            }
            for line in about_row(report, row) {
                text::wrap(out, &line, self.widths[0].min(24) + 1, 2);
            }
            if !is_by_node {
                about(out, &report.instances[row.instance]);
            }
        });
    }

    fn push(&self, out: &mut String, place: usize, cell: &str) {
        let width = self.widths[place] + usize::from(place > 0);
        let mut padding = width.saturating_sub(width_of(cell));
        while padding > 0 {
            let spaces = &SPACES[..padding.min(SPACES.len())];
            out.push_str(spaces);
            padding -= spaces.len();
        }
        out.push_str(cell);
    }
}

pub(super) fn percent(share: Option<f64>) -> String {
    match share.map(|share| 100.0 * share) {
        None => "-".into(),
        Some(percent) if percent < 1.0 => format!("{percent:.3}%"),
        // Rounding up would claim that nothing was missed.
        Some(percent) => format!("{:.1}%", (percent * 10.0).floor() / 10.0),
    }
}
