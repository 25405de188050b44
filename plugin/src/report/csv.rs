//! Statistics as CSV: a header line, then a line for each row. What was not measured is empty.

use std::borrow::Cow;

use super::layout::{Layout, failed};
use super::{Report, Row};
use crate::bundle::Column;
use crate::error::Error;
use crate::memory::Answer;
use crate::metrics::MUCH_PREEMPTED;
use crate::text::printable;

/// Keeps a spreadsheet from running a name as a formula.
fn as_text(name: &str) -> Cow<'_, str> {
    let name = printable(name);
    match name.trim_start().starts_with(['=', '+', '-', '@']) {
        true => format!("'{name}").into(),
        false => name,
    }
}

const FIXED: [&str; 4] = ["instance", "node", "calls", "packets"];

pub(super) struct Csv;

impl Layout for Csv {
    fn row(&mut self, report: &Report, row: &Row, out: &mut Answer) -> Result<(), Error> {
        let instance = &report.instances[row.instance];
        let is_sum_of_a_kind = report.header.plans.len() > 1 && instance.index.is_none();
        let name = if is_sum_of_a_kind {
            report.label(instance)
        } else {
            instance.name.clone()
        };
        let names = [&name, row.node.as_deref().unwrap_or_default()].map(as_text);
        let counts = [row.calls, row.packets].map(|count| instance.is_worker.then_some(count));
        let numbers = metrics(report).flat_map(|(column, _)| {
            let detail = row.detail.as_deref();
            let bound = detail.and_then(|detail| detail.error_bounds[column]);
            let coverage = detail.and_then(|detail| detail.coverage[column]);
            [row.value(column), bound, coverage]
                .into_iter()
                .take(suffixes(report).len())
        });
        let fields = (names.into_iter().chain(counts.map(field))).chain(numbers.map(field));
        write_line(fields.chain([flags(report, row).into()]), out)
    }

    fn finish(&self, report: &Report, _notes: &[String], out: &mut Answer) -> Result<(), Error> {
        let names = metrics(report).flat_map(|(_, column)| {
            let name = |suffix| format!("{}{suffix}", as_text(&column.name)).into();
            suffixes(report).iter().map(name)
        });
        let rows_end = out.len();
        let names = FIXED.map(Cow::from).into_iter().chain(names);
        write_line(names.chain(["flags".into()]), out)?;
        out.move_to_front(rows_end);
        Ok(())
    }
}

/// Each flag on a value as `metric:flag`, and then the row's warnings, with `;` between them.
fn flags(report: &Report, row: &Row) -> String {
    let shown = row.remarks.iter().filter(|it| row.value(it.0).is_some());
    let flags = shown.map(|(at, remark)| format!("{}:{}", report.columns[*at].name, remark.key()));
    let warnings = row.warnings.iter().map(|text| text.replace(';', ","));
    let time = report.times[row.instance].as_ref();
    let preempted = time.filter(|it| it.most_preempted >= MUCH_PREEMPTED);
    let warnings =
        warnings.chain(preempted.map(|_| "its worker lost much time off the CPU".into()));
    as_text(&flags.chain(warnings).collect::<Vec<_>>().join(";")).into()
}

fn metrics(report: &Report) -> impl Iterator<Item = (usize, &Column)> {
    let columns = report.columns.iter().enumerate();
    columns.filter(|(_, column)| !FIXED.contains(&column.name.as_str()))
}

fn suffixes(report: &Report) -> &'static [&'static str] {
    match report.query.verbose {
        true => &["", "_error_bound", "_coverage"],
        false => &[""],
    }
}

fn field<'a>(number: Option<impl ToString>) -> Cow<'a, str> {
    number.map_or("".into(), |number| number.to_string().into())
}

fn write_line<'a>(
    mut fields: impl Iterator<Item = Cow<'a, str>>,
    out: &mut Answer,
) -> Result<(), Error> {
    let mut line = (csv::WriterBuilder::new().buffer_capacity(512)).from_writer(out);
    let written = (fields.try_for_each(|field| line.write_field(&*field)))
        .and_then(|()| line.write_record(None::<&str>))
        .and_then(|()| Ok(line.flush()?));
    written.map_err(|error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error.downcast().unwrap_or_else(failed),
        other => failed(format_args!("{other:?}")),
    })
}
