//! Statistics as CSV: a header line, then a line for each row. What was not measured is empty.

use std::borrow::Cow;

use super::Report;
use crate::text::printable;

/// Keeps a spreadsheet from running a name as a formula.
fn as_text(name: &str) -> Cow<'_, str> {
    let name = printable(name);
    match name.trim_start().starts_with(['=', '+', '-', '@']) {
        true => format!("'{name}").into(),
        false => name,
    }
}

pub(super) fn render(report: &Report) -> Result<String, Box<dyn std::error::Error>> {
    const FIXED: [&str; 4] = ["instance", "node", "calls", "packets"];
    let metrics = report.columns.iter().enumerate();
    let metrics: Vec<_> = metrics
        .filter(|(_, c)| !FIXED.contains(&c.name.as_str()))
        .collect();
    let suffixes: &[_] = match report.query.verbose {
        true => &["", "_error_bound", "_coverage"],
        false => &[""],
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    let names = metrics.iter().flat_map(|(_, column)| {
        (suffixes.iter()).map(|suffix| format!("{}{suffix}", as_text(&column.name)))
    });
    writer.write_record(FIXED.map(String::from).into_iter().chain(names))?;
    for row in &report.rows {
        let instance = &report.instances[row.instance];
        let is_sum_of_a_kind = report.header.plans.len() > 1 && instance.index.is_none();
        let name = if is_sum_of_a_kind {
            report.label(instance)
        } else {
            instance.name.clone()
        };
        writer.write_field(&*as_text(&name))?;
        writer.write_field(&*as_text(row.node.as_deref().unwrap_or_default()))?;
        for count in [row.calls, row.packets] {
            writer.write_field(if instance.is_worker {
                count.to_string()
            } else {
                String::new()
            })?;
        }
        let numbers = metrics.iter().flat_map(|&(column, _)| {
            let detail = row.detail.as_deref();
            let bound = detail.and_then(|detail| detail.error_bounds[column]);
            let coverage = detail.and_then(|detail| detail.coverage[column]);
            [row.value(column), bound, coverage]
                .into_iter()
                .take(suffixes.len())
        });
        writer
            .write_record(numbers.map(|number| number.map_or(String::new(), |n| n.to_string())))?;
    }
    Ok(String::from_utf8(
        writer.into_inner().map_err(|error| error.to_string())?,
    )?)
}
