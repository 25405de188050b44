//! The rows of the view. A column that does not fit is left out whole: a cut number would mislead.

use std::ops::Range;

use perfmon_plugin::bundle::Kind;
use perfmon_plugin::internal::report::{Report, Row, format_value};
use perfmon_plugin::internal::text::printable;
use ratatui::prelude::*;
use ratatui::widgets::{self, Table};

const GAP: usize = 2;
const WIDEST_BAR: usize = 50;
/// Room that a top-down bar takes even from the figures.
const NARROWEST_STACK: usize = 20;

/// The parts of a top-down bar. Their patterns differ too, for terminals without colour.
const STACK: [(&str, &str, &str, Color); 5] = [
    ("retiring", "retiring", "█", Color::Green),
    ("bad_speculation", "bad speculation", "▓", Color::Red),
    ("frontend_bound", "front end", "▒", Color::Yellow),
    ("backend_bound", "back end", "░", Color::Blue),
    ("smt_contention", "sibling", "·", Color::Magenta),
];

/// A heading and the cells under it.
struct Texts {
    cells: Vec<Line<'static>>,
    width: usize,
}

impl Texts {
    fn new(heading: &str, cells: impl Iterator<Item = String>) -> Self {
        let cells = [heading.to_owned()].into_iter().chain(cells);
        let cells: Vec<_> = cells
            .map(|text| Line::from(printable(&text).into_owned()))
            .collect();
        let width = cells.iter().map(Line::width).max().unwrap_or(0);
        Self { cells, width }
    }
}

fn is_topdown(report: &Report) -> bool {
    STACK[..4]
        .iter()
        .all(|part| report.column(part.0).is_some())
}

/// The key to the bars, if they are stacked.
pub fn legend(report: &Report) -> Option<Line<'static>> {
    let parts = STACK.iter().filter(|part| report.column(part.0).is_some());
    let spans =
        parts.flat_map(|&(_, name, fill, color)| [fill.fg(color), format!(" {name}  ").into()]);
    is_topdown(report).then(|| spans.collect())
}

/// A table of `rows`, and how many of the report's columns did not fit in `width`.
pub fn table(report: &Report, rows: &[Row], sort: usize, width: usize) -> (Table<'static>, usize) {
    let places = rows
        .iter()
        .map(|row| report.label(&report.instances[row.instance]));
    let mut columns = vec![Texts::new(
        if report.header.kind == Kind::System {
            "Where"
        } else {
            "Worker"
        },
        places,
    )];
    if report.header.kind == Kind::Node {
        let nodes = rows.iter().map(|row| {
            let name = row.node.as_deref().unwrap_or_default();
            (report.device(row)).map_or(name.into(), |device| format!("{name} ({device})"))
        });
        columns.insert(0, Texts::new("Node", nodes));
    }
    for names in &mut columns {
        names.width = names.width.min(width / 3);
    }
    let used = |columns: &[Texts]| columns.iter().map(|c| c.width + GAP).sum::<usize>();
    let reserved = used(&columns)
        + if is_topdown(report) {
            NARROWEST_STACK
        } else {
            0
        };

    let figures = report.columns.iter().enumerate().map(|(index, column)| {
        let values = rows
            .iter()
            .map(|row| format_value(column, row.value(index)));
        let mark = if index == sort { "▼" } else { "" };
        let mut texts = Texts::new(&format!("{mark}{}", column.header), values);
        for cell in &mut texts.cells {
            cell.alignment = Some(Alignment::Right);
            if index == sort {
                cell.style = Style::new().bold();
            }
        }
        texts
    });
    let mut figures: Vec<_> = figures.collect();
    let widths: Vec<_> = figures.iter().map(|texts| texts.width + GAP).collect();
    let shown = window(&widths, sort, (width + GAP).saturating_sub(reserved));
    let hidden = figures.len() - shown.len();
    columns.extend(figures.drain(shown));

    let bar_width = width.saturating_sub(used(&columns)).min(WIDEST_BAR);
    if bar_width >= 5 {
        let bars = rows.iter().map(|row| match is_topdown(report) {
            true => stacked_bar(report, row, bar_width),
            false => plain_bar(report, row, sort, bar_width),
        });
        columns.push(Texts {
            cells: [Line::default()].into_iter().chain(bars).collect(),
            width: bar_width,
        });
    }
    let line = |at: usize| widgets::Row::new(columns.iter().map(|texts| texts.cells[at].clone()));
    let table = Table::new(
        (1..=rows.len()).map(line),
        columns.iter().map(|c| c.width as u16),
    )
    .header(line(0).reversed())
    .column_spacing(GAP as u16);
    (table, hidden)
}

/// The leftmost run of columns that fits in `room` and holds `wanted`.
fn window(widths: &[usize], wanted: usize, room: usize) -> Range<usize> {
    let from = |first: usize| {
        let ends = widths[first..].iter().scan(0, |end, width| {
            *end += width;
            Some(*end)
        });
        first..first + ends.take_while(|&end| end <= room).count()
    };
    let mut windows = (0..widths.len()).map(from);
    windows
        .find(|shown| shown.contains(&wanted))
        .unwrap_or(0..0)
}

/// The row's share of the highest value in the sorted column.
fn plain_bar(report: &Report, row: &Row, sort: usize, width: usize) -> Line<'static> {
    let highest = report.rows.first().and_then(|first| first.value(sort));
    let share = (row.value(sort).zip(highest)).map_or(0.0, |(value, highest)| value / highest);
    let cells = (share.clamp(0.0, 1.0) * width as f64).round() as usize;
    "■".repeat(cells).cyan().into()
}

/// A row that lacks a category has no bar, since the others would look like the whole.
fn stacked_bar(report: &Report, row: &Row, width: usize) -> Line<'static> {
    let (mut bar, mut percent, mut filled) = (Line::default(), 0.0, 0);
    for (metric, _, fill, color) in STACK {
        let Some(column) = report.column(metric) else {
            continue;
        };
        let Some(share) = row.value(column) else {
            return Line::default();
        };
        percent += share.max(0.0);
        let end = ((percent / 100.0 * width as f64).round() as usize).min(width);
        bar.push_span(fill.repeat(end - filled).fg(color));
        filled = end;
    }
    bar
}
