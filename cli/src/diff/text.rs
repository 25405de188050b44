//! A comparison as text: the changes, the curves, the warnings and the conclusion.

use std::fmt::{self, Write};
use std::path::PathBuf;

use perfmon_plugin::bundle::Column;
use perfmon_plugin::internal::report::{format_value, packet_rate};
use perfmon_plugin::internal::text::{Align, decimal, printable, table};

use super::comparison::{Comparison, Row};
use super::curve::Point;
use super::throughput::Throughput;
use super::verdict::{Difference, Verdict};
use super::warnings::names;

const BAR_WIDTH: f64 = 24.0;

pub fn render(
    comparison: &Comparison,
    column: &Column,
    sides: [&[PathBuf]; 2],
    is_strict: bool,
) -> Result<String, fmt::Error> {
    let metric = printable(&column.header);
    let [a, b] = sides.map(|paths| match paths {
        [path] => format!("{path:?}"),
        _ => format!("{} recordings", paths.len()),
    });
    let mut out = format!("From A, {a}, to B, {b}\n");
    write_throughput(&mut out, &comparison.throughput)?;
    writeln!(out, "\n{metric}, at like batch sizes")?;
    let heading = ["", "A", "B", "Change", "95% interval", "Adds", ""].map(String::from);
    let total = change("Whole path".into(), &comparison.total, "".into(), column);
    let changes = comparison.rows.iter().map(|row| {
        let name = format!("  {}", label(row));
        change(
            name,
            &row.difference,
            signed(
                row.contribution
                    .filter(|_| row.difference.verdict != Verdict::NoOverlap),
            ),
            column,
        )
    });
    let lines = [heading, total].into_iter().chain(changes);
    write_table(&mut out, lines.collect())?;
    out += "Adds is a node's part of the whole path's change.\n";
    write_functions(&mut out, comparison)?;

    writeln!(out, "\n{metric} by batch size")?;
    let heading = ["Node", "", "Batch", "Packets", &*metric, "+/-", ""].map(String::from);
    let curves = comparison.rows.iter().flat_map(|row| curve(row, column));
    write_table(&mut out, [heading].into_iter().chain(curves).collect())?;

    out.push('\n');
    for warning in &comparison.warnings {
        writeln!(out, "Warning: {}", printable(warning))?;
    }
    Ok(out + &conclusion(comparison, is_strict))
}

fn write_throughput(out: &mut String, throughput: &Throughput) -> fmt::Result {
    let line =
        |name: &str, row: &Difference, figure: fn(f64) -> String, change: fn(f64) -> String| {
            let range = row
                .interval
                .map(|[low, high]| format!("{} to {}", change(low), change(high)));
            let cells = [
                Some(name.into()),
                row.a.map(figure),
                row.b.map(figure),
                row.change.map(change),
                range,
                Some(word(row.verdict).into()),
            ];
            cells.map(|cell| cell.unwrap_or("-".into()))
        };
    let percent = |change| signed(Some(change));
    let lines = vec![
        ["", "A", "B", "Change", "95% interval", ""].map(String::from),
        line("Delivered", &throughput.delivered, packet_rate, percent),
        line(
            "Lost",
            &throughput.loss,
            |share| decimal(share, 2) + "%",
            |points| format!("{points:+.2} pt"),
        ),
        line("Capacity", &throughput.capacity, packet_rate, percent),
        line(
            "Between nodes",
            &throughput.between_nodes,
            |ns| format!("{ns:.1} ns"),
            percent,
        ),
    ];
    write_table(out, lines)
}

/// Those of the nodes that may have changed.
fn write_functions(out: &mut String, comparison: &Comparison) -> fmt::Result {
    let rows = (comparison.rows.iter()).filter(|row| row.difference.verdict != Verdict::Same);
    let lines = rows.flat_map(|row| {
        let mut node = label(row);
        row.functions.iter().map(move |it| {
            let [a, b, change] = [it.a, it.b, it.b - it.a].map(|cost| decimal(cost, 2));
            let sign = if it.b > it.a { "+" } else { "" };
            let mut function = printable(&it.function).into_owned();
            if it.symbol != it.function {
                function += &format!(", inlined in {}", printable(&it.symbol));
            }
            for (depth, caller) in it.callers.iter().rev().take(2).enumerate() {
                function += &format!(", {} {}", ["called from", "from"][depth], printable(caller));
            }
            [
                std::mem::take(&mut node),
                a,
                b,
                format!("{sign}{change}"),
                function,
            ]
        })
    });
    let heading = ["Node", "A", "B", "Change", "Function"].map(String::from);
    let lines: Vec<_> = [heading].into_iter().chain(lines).collect();
    if let Some(unit) = comparison
        .function_unit
        .as_ref()
        .filter(|_| lines.len() > 1)
    {
        writeln!(
            out,
            "\n{}/Packet of the functions that changed, at any batch size",
            printable(unit)
        )?;
        write_table(out, lines)?;
    }
    Ok(())
}

fn conclusion(comparison: &Comparison, is_strict: bool) -> String {
    let count = |is_meant: fn(&Difference) -> bool| {
        let rows = comparison.rows.iter();
        rows.filter(|row| is_meant(&row.difference)).count()
    };
    let (limit, all) = (comparison.fail_above, comparison.rows.len());
    if comparison.regression {
        let rows = (comparison.rows.iter()).map(|row| (row.node.clone(), &row.difference));
        let Throughput { loss, capacity, .. } = &comparison.throughput;
        let gates = [
            ("capacity", capacity),
            ("the whole path", &comparison.total),
        ];
        let rows = gates
            .map(|(name, gate)| (name.into(), gate))
            .into_iter()
            .chain(rows);
        let slower = rows.filter(|(_, it)| it.verdict == Verdict::Regression);
        let slower = names(&slower.map(|(name, _)| name).collect::<Vec<_>>());
        let costs = (!slower.is_empty())
            .then(|| format!("Regression above {limit}%: {}.", printable(&slower)));
        let loss = (loss.verdict == Verdict::Regression)
            .then(|| "Regression: more packets are lost.".into());
        return Vec::from_iter(loss.into_iter().chain(costs)).join(" ");
    }
    if let Some(obstacle) = comparison.obstacle {
        return format!("The comparison could not be made: {obstacle}.");
    }
    let compared = count(|it| it.a.and(it.b).is_some() && it.verdict != Verdict::NotComparable);
    let nodes = match count(|it| it.verdict == Verdict::Unclear) {
        0 => format!("{compared} of {all} nodes compared"),
        noisy => format!("{compared} of {all} nodes compared, {noisy} of them too noisy to tell"),
    };
    match (comparison.unclear, is_strict) {
        (false, _) => format!("No regression above {limit}%; {nodes}."),
        (true, false) => format!("No regression above {limit}% is shown, or ruled out; {nodes}."),
        (true, true) => format!("A regression above {limit}% is not ruled out; {nodes}."),
    }
}

fn label(row: &Row) -> String {
    match &row.core {
        Some(core) => printable(&format!("{} ({core})", row.node)).into(),
        None => printable(&row.node).into(),
    }
}

fn signed(percent: Option<f64>) -> String {
    percent.map_or("-".into(), |percent| format!("{percent:+.1}%"))
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Less => "less",
        Verdict::More => "more",
        Verdict::NotCounted => "not counted",
        Verdict::Regression => "REGRESSION",
        Verdict::Slower => "slower",
        Verdict::Faster => "faster",
        Verdict::Same => "same",
        Verdict::Unclear => "unclear",
        Verdict::NotComparable => "not comparable",
        Verdict::NoOverlap => "no overlap",
        Verdict::TooFewData => "too few data",
        Verdict::OnlyInA => "only in A",
        Verdict::OnlyInB => "only in B",
    }
}

fn change(name: String, row: &Difference, adds: String, column: &Column) -> [String; 7] {
    let range = |[low, high]: [f64; 2]| format!("{low:+.1}% to {high:+.1}%");
    [
        name,
        format_value(column, row.a),
        format_value(column, row.b),
        signed(row.change),
        row.interval.map_or("-".into(), range),
        adds,
        word(row.verdict).into(),
    ]
}

/// Both sides' points, in one order of size.
fn curve(row: &Row, column: &Column) -> Vec<[String; 7]> {
    let sides = [("A", &row.curve_a), ("B", &row.curve_b)].into_iter();
    let mut points: Vec<(&str, &Point)> = sides
        .flat_map(|(side, curve)| curve.iter().map(move |point| (side, point)))
        .collect();
    points.sort_by(|a, b| a.1.batch.round().total_cmp(&b.1.batch.round()));
    let costs = points.iter().map(|(_, point)| point.cost);
    let highest = costs.fold(f64::MIN_POSITIVE, f64::max);
    let mut name = label(row);
    let lines = points.into_iter().map(|(side, point)| {
        [
            std::mem::take(&mut name),
            side.into(),
            format!("{:.1}", point.batch),
            format!("{:.0}%", 100.0 * point.share),
            format_value(column, Some(point.cost)),
            format_value(column, point.margin),
            "#".repeat((BAR_WIDTH * point.cost / highest).round() as usize),
        ]
    });
    lines.collect()
}

/// The first and last columns are words, and those between are figures.
fn write_table<const N: usize>(out: &mut String, lines: Vec<[String; N]>) -> fmt::Result {
    let is_words = |column| column == 0 || column == N - 1;
    let alignment: [Align; N] = std::array::from_fn(|it| {
        if is_words(it) {
            Align::Left
        } else {
            Align::Right
        }
    });
    out.write_str(&table(&lines, &alignment))
}
