//! The nodes' part of a page: their bars, their costs over time, and the bundle's table.

use std::collections::HashSet;
use std::fmt::{self, Write};

use perfmon_cli::recording::RecordedStalls;
use perfmon_plugin::internal::metrics::Remark;
use perfmon_plugin::internal::report::{Report, Row, format_value};

use super::chart;
use super::timeline::{Costs, MOST_LINES};
use crate::html::{self, Text};

/// The parts of a top-down bar: the metric, which is also its class in the style sheet, and a label.
const CATEGORIES: [(&str, &str); 5] = [
    ("retiring", "Retiring"),
    ("bad_speculation", "Bad speculation"),
    ("frontend_bound", "Front-end bound"),
    ("backend_bound", "Back-end bound"),
    ("smt_contention", "SMT sibling"),
];
/// A narrower part has no room for its figure.
const NARROWEST_LABELLED: f64 = 5.0;

/// Writes a list with a bar for each of the first rows. `bar` gives the text after it.
fn write_bars(
    out: &mut String,
    report: &Report,
    mut bar: impl FnMut(&mut String, usize, &Row) -> Result<String, fmt::Error>,
) -> fmt::Result {
    out.push_str("<div class=bars>\n");
    for (number, row) in report.rows.iter().enumerate().take(MOST_LINES) {
        let instance = report.label(&report.instances[row.instance]);
        let node = Text(row.node.as_deref().unwrap_or_default());
        write!(out, "<span class=instance>{}</span>", Text(&instance))?;
        write!(out, "<span class=node>{node}</span><div class=bar>")?;
        let after = bar(out, number, row)?;
        writeln!(out, "</div><span class=value>{after}</span>")?;
    }
    out.push_str("</div>\n");
    if report.rows.len() > MOST_LINES {
        writeln!(out, "<p>Only the first {MOST_LINES} rows are drawn.</p>")?;
    }
    Ok(())
}

/// One part of a stacked bar.
pub fn write_share(out: &mut String, class: &str, label: &str, share: f64) -> fmt::Result {
    let width = share.clamp(0.0, 100.0);
    write!(
        out,
        "<b class={class} style=\"width:{width:.2}%\" title=\"{label}: {share:.1}%\">"
    )?;
    if width >= NARROWEST_LABELLED {
        write!(out, "{share:.0}%")?;
    }
    out.write_str("</b>")
}

pub fn write_top_down(out: &mut String, report: &Report) -> fmt::Result {
    // perf's own lists, once loaded, put `tma_` first.
    let column = |name| (report.column(name)).or(report.column(&format!("tma_{name}")));
    let parts = (CATEGORIES.iter()).filter_map(|&(name, label)| Some((name, label, column(name)?)));
    let parts: Vec<_> = parts.collect();
    if parts.len() < 4 {
        return Ok(());
    }
    out.push_str("<section id=top-down><h2>Where the issue slots go</h2>\n<ul class=legend>");
    for (name, label, _) in &parts {
        write!(out, "<li><i class={name}></i>{label}</li>")?;
    }
    out.push_str("</ul>\n");
    write_bars(out, report, |out, _, row| {
        let mut missing = 0;
        for &(name, label, column) in &parts {
            let Some(share) = row.value(column) else {
                missing += 1;
                continue;
            };
            write_share(out, name, label, share)?;
        }
        Ok(String::from(match missing {
            0 => "",
            _ if missing == parts.len() => "not counted",
            _ => "partly counted",
        }))
    })?;
    out.write_str("</section>\n")
}

pub fn write_costs(
    out: &mut String,
    report: &Report,
    costs: &Costs,
    stalls: Option<&RecordedStalls>,
) -> fmt::Result {
    let metric = Text(&costs.column.header);
    let overall = costs.lines.iter().filter_map(|line| line.overall);
    let highest = overall.fold(f64::MIN_POSITIVE, f64::max);
    writeln!(out, "<section id=cost><h2>{metric}</h2>")?;
    write_bars(out, report, |out, row, _| {
        let value = costs.lines[row].overall;
        let width = 100.0 * value.unwrap_or(0.0).max(0.0) / highest;
        write!(out, "<b class=c0 style=\"width:{width:.2}%\"></b>")?;
        Ok(format_value(&costs.column, value))
    })?;
    writeln!(
        out,
        "</section>\n<section id=time><h2>{metric} over time</h2>"
    )?;
    chart::write_all(out, costs, stalls)?;
    out.write_str("</section>\n")
}

pub fn write_table(out: &mut String, report: &Report) -> fmt::Result {
    out.push_str("<div class=scroll><table>\n<tr><th><th>");
    for column in &report.columns {
        let (about, header) = (Text(&column.about), Text(&column.header));
        write!(out, "<th scope=col title=\"{about}\">{header}")?;
    }
    for row in &report.rows {
        let instance = report.label(&report.instances[row.instance]);
        let node = Text(row.node.as_deref().unwrap_or_default());
        write!(out, "\n<tr><td class=instance>{}", Text(&instance))?;
        write!(out, "<th scope=row>{node}")?;
        for (index, column) in report.columns.iter().enumerate() {
            write!(out, "<td>{}", format_value(column, row.value(index)))?;
            out.extend(row.has(index, &Remark::PastThreshold).then_some('!'));
            let bound = row.detail.as_ref().and_then(|d| d.error_bounds[index]);
            if bound.is_some_and(|bound| bound > 0.0) && report.query.verbose {
                write!(out, " <small>± {}</small>", format_value(column, bound))?;
            }
        }
    }
    out.push_str("\n</table></div>\n");
    // The workers' times and packets have a section of their own.
    let (mut notes, of_workers) = (report.notes(), HashSet::<_>::from_iter(report.load_notes()));
    notes.retain(|note| !of_workers.contains(note));
    html::write_notes(
        out,
        report.header.legend.lines().map(String::from).chain(notes),
    )
}
