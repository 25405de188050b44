//! The text table. Scripts written for VPP parse it, so extras belong to `verbose` or the notes.

use std::fmt::Write;

use unicode_width::UnicodeWidthStr;

use super::layout::Layout;
use super::{Report, Row};
use crate::bundle::{Column, Kind};
use crate::error::Error;
use crate::memory::Answer;
use crate::metrics::Remark;
use crate::snapshot::Instance;
use crate::text::{self, decimal, printable};

/// A bundle with more columns than this, or whose headers are wider, prints a metric a line.
const MOST_COLUMNS: usize = 14;
const WIDEST_HEADERS: usize = 120;
const INDENT: usize = 4;
/// Until the widths are known, these stand between a line's cells and at its end. No name has them.
const NEXT_CELL: u8 = b'\t';
const LAST_CELL: u8 = 0;
/// The start of a line that is still to be wrapped.
const PROSE: u8 = 1;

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
    let decimals = text::decimals_for(value, column.decimals.min(15).into());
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

fn width_of(cell: &[u8]) -> usize {
    if cell.is_ascii() {
        cell.len()
    } else {
        String::from_utf8_lossy(cell).width()
    }
}

/// Whether these columns make a table, and not a list.
pub(super) fn fits(columns: &[Column]) -> bool {
    columns.len() <= MOST_COLUMNS
        && columns.iter().map(|c| c.header.width() + 1).sum::<usize>() <= WIDEST_HEADERS
        && (columns.iter()).all(|c| c.section.is_none() && c.parent.is_none())
}

pub(super) fn write_footer(
    report: &Report,
    notes: &[String],
    out: &mut Answer,
) -> Result<(), Error> {
    out.push("\n")?;
    for line in report.header.legend.lines() {
        out.push_wrapped(&printable(line), 0, 0)?;
    }
    // A note stays on one line, so that it can be searched for.
    (notes.iter()).try_for_each(|note| out.push_line(&printable(note)))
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
            .map(|share| format!("overhead {}%", decimal(share, 2))),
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
        let known = names.filter_map(|(name, v)| {
            Some(format!("{} {}", printable(name), decimal((*v)?, decimals)))
        });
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
                .map(|s| format!("{} ns", decimal(s * 1e9, 1))),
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

/// Writes its cells unpadded, and pads them once all are known.
#[derive(Default)]
pub(super) struct Table {
    line: String,
}

impl Layout for Table {
    fn heading(&self, report: &Report, instance: &Instance) -> String {
        match report.header.kind {
            Kind::Node => format!("{}\n{}", report.label(instance), about(report, instance)),
            _ => String::new(),
        }
    }

    fn row(&mut self, report: &Report, row: &Row, out: &mut Answer) -> Result<(), Error> {
        let lines: &[_] = match report.query.verbose {
            true => &[Line::Values, Line::Bounds, Line::Coverage],
            false => &[Line::Values],
        };
        for &line in lines {
            self.line.clear();
            write_cells(&mut self.line, report, row, line);
            out.push(&self.line)?;
        }
        // These are indented by the first column, so they wait for its width too.
        for line in about_row(report, row) {
            out.push([PROSE])?;
            out.push_line(line.trim_end())?;
        }
        if report.header.kind != Kind::Node {
            out.push(about(report, &report.instances[row.instance]))?;
        }
        Ok(())
    }

    fn finish(&self, report: &Report, notes: &[String], out: &mut Answer) -> Result<(), Error> {
        let rows_end = out.len();
        for column in &report.columns {
            out.push([NEXT_CELL])?;
            out.push(&*printable(&column.header))?;
        }
        out.push([LAST_CELL])?;
        out.move_to_front(rows_end);

        // The last is for a device's name, which has no header.
        let mut widths = vec![0; 2 + report.columns.len()];
        for line in out.bytes_mut().split_inclusive(ends_line) {
            for (width, cell) in widths.iter_mut().zip(cells(line).into_iter().flatten()) {
                *width = width_of(cell).max(*width);
            }
        }
        if report.header.kind == Kind::Node {
            widths[0] += INDENT;
        }
        let title = printable(&report.header.title);
        let width: usize = widths.iter().rev().skip(1).map(|width| width + 1).sum();
        let margin = " ".repeat(width.saturating_sub(title.width()) / 2);
        pad(out, &widths, format!("{margin}{title}\n").as_bytes())?;
        write_footer(report, notes, out)
    }
}

fn about(report: &Report, instance: &Instance) -> String {
    let mut out = String::new();
    if report.query.verbose && instance.is_worker {
        text::wrap(&mut out, &about_instance(report, instance), 2, 4);
    }
    out
}

fn write_cells(out: &mut String, report: &Report, row: &Row, line: Line) {
    match (line, &row.node) {
        (Line::Values, Some(node)) => out.push_str(&printable(node)),
        (Line::Values, None) => out.push_str(&report.label(&report.instances[row.instance])),
        (Line::Bounds, _) => out.push_str("+/-"),
        (Line::Coverage, _) => out.push_str("coverage"),
    }
    let detail = row.detail.as_deref();
    for (index, column) in report.columns.iter().enumerate() {
        out.push(NEXT_CELL.into());
        match line {
            Line::Values => {
                write_value(out, column, row.value(index));
                out.extend(row.has(index, &Remark::PastThreshold).then_some('!'));
            }
            Line::Bounds => write_value(out, column, detail.and_then(|d| d.error_bounds[index])),
            Line::Coverage => out.push_str(&percent(detail.and_then(|d| d.coverage[index]))),
        }
    }
    if let (Line::Values, Some(device)) = (line, report.device(row)) {
        let _ = write!(out, "{} ({})", char::from(NEXT_CELL), printable(device));
    }
    out.push(LAST_CELL.into());
}

fn ends_line(byte: &u8) -> bool {
    matches!(*byte, b'\n' | LAST_CELL)
}

/// None for a line of another kind.
fn cells(line: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let cells = line.strip_suffix(&[LAST_CELL])?;
    Some(cells.split(|&byte| byte == NEXT_CELL))
}

/// Gives every line its final form in place, and puts `title` before them. No line gets shorter,
/// so what is written never reaches what is still to be read.
fn pad(out: &mut Answer, widths: &[usize], title: &[u8]) -> Result<(), Error> {
    let mut padded = Vec::new();
    let lines = out.bytes_mut().split_inclusive(ends_line);
    let growth = lines.map(|line| pad_line(&mut padded, line, widths).len() - line.len());
    let gap = title.len() + growth.sum::<usize>();
    let text = out.open_gap(gap)?;
    text[..title.len()].copy_from_slice(title);
    let (mut from, mut to) = (gap, title.len());
    while let Some(line) = text[from..].split_inclusive(ends_line).next() {
        from += line.len();
        let line = pad_line(&mut padded, line, widths);
        text[to..][..line.len()].copy_from_slice(line);
        to += line.len();
    }
    Ok(())
}

fn pad_line<'a>(out: &'a mut Vec<u8>, line: &[u8], widths: &[usize]) -> &'a [u8] {
    out.clear();
    if let Some(cells) = cells(line) {
        for (place, (cell, width)) in cells.zip(widths).enumerate() {
            let padding = width + usize::from(place > 0) - width_of(cell);
            out.resize(out.len() + padding, b' ');
            out.extend_from_slice(cell);
        }
        out.push(b'\n');
    } else if let Some(prose) = line.strip_prefix(&[PROSE]) {
        let mut wrapped = String::new();
        let prose = String::from_utf8_lossy(prose);
        text::wrap(&mut wrapped, &prose, widths[0].min(24) + 1, 2);
        out.extend_from_slice(wrapped.as_bytes());
    } else {
        out.extend_from_slice(line);
    }
    out
}

pub(super) fn percent(share: Option<f64>) -> String {
    match share.map(|share| 100.0 * share) {
        None => "-".into(),
        Some(percent) if percent < 1.0 => decimal(percent, 3) + "%",
        // Rounding up would claim that nothing was missed.
        Some(percent) => format!("{:.1}%", (percent * 10.0).floor() / 10.0),
    }
}
