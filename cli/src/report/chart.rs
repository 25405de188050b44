//! Draws cost over time as SVG.

use std::fmt::{self, Write};

use perfmon_cli::recording::RecordedStalls;
use perfmon_plugin::internal::report::format_value;

use super::stall_marks;
use super::timeline::{Costs, Line};
use crate::html::Text;

const WIDTH: f64 = 340.0;
const HEIGHT: f64 = 150.0;
const LEFT: f64 = 50.0;
const RIGHT: f64 = WIDTH - 8.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = HEIGHT - 20.0;
/// The style sheet has this many colours for lines.
const COLOURS: usize = 8;

/// A chart for each node, with a line for each worker. Rows without nodes get a chart each.
pub fn write_all(out: &mut String, costs: &Costs, stalls: Option<&RecordedStalls>) -> fmt::Result {
    let mut instances: Vec<&str> = Vec::new();
    let mut charts: Vec<(&str, Vec<(usize, &Line)>)> = Vec::new();
    for line in &costs.lines {
        let known = instances.iter().position(|name| *name == line.instance);
        let colour = known.unwrap_or(instances.len()) % COLOURS;
        instances.extend(known.is_none().then_some(line.instance.as_str()));
        let title = line.node.as_deref().unwrap_or(&line.instance);
        match charts.iter_mut().find(|chart| chart.0 == title) {
            Some(chart) => chart.1.push((colour, line)),
            None => charts.push((title, vec![(colour, line)])),
        }
    }
    out.push_str("<ul class=legend>");
    for (number, instance) in instances.iter().enumerate() {
        let (colour, instance) = (number % COLOURS, Text(instance));
        write!(out, "<li><i class=c{colour}></i>{instance}</li>")?;
    }
    out.push_str("</ul>\n<div class=charts>\n");
    for (title, lines) in charts {
        write_one(out, costs, title, &lines, stalls)?;
    }
    out.write_str("</div>\n")
}

fn write_one(
    out: &mut String,
    costs: &Costs,
    title: &str,
    lines: &[(usize, &Line)],
    stalls: Option<&RecordedStalls>,
) -> fmt::Result {
    let (title, metric) = (Text(title), Text(&costs.column.header));
    writeln!(out, "<figure><figcaption>{title}</figcaption>")?;
    let values = || (lines.iter()).flat_map(|(_, line)| line.values.iter().flatten().copied());
    let Some(highest) = values().reduce(f64::max) else {
        return out.write_str("<p>Not counted.</p></figure>\n");
    };
    let (floor, ceiling) = (values().fold(0.0, f64::min), round_up(highest));
    let length = costs.ends.last().copied().unwrap_or(0.0).max(1e-9);
    let x = |seconds: f64| LEFT + (RIGHT - LEFT) * seconds / length;
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * (value - floor) / (ceiling - floor);
    write!(
        out,
        "<svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=img aria-label=\"{metric} of {title}\">"
    )?;
    for value in [floor, (floor + ceiling) / 2.0, ceiling] {
        let mut column = costs.column.clone();
        column.decimals = (1.0 - ceiling.log10().floor()).clamp(0.0, 9.0) as u8;
        column.abbreviated = ceiling >= 1e5;
        let (level, label) = (y(value), format_value(&column, Some(value)));
        write!(
            out,
            "<path class=grid d=\"M{LEFT} {level:.1}H{RIGHT}\"/>\
             <text x={} y={:.1} text-anchor=end>{label}</text>",
            LEFT - 6.0,
            level + 4.0
        )?;
    }
    for (seconds, anchor) in [(0.0, "start"), (length / 2.0, "middle"), (length, "end")] {
        let (left, level) = (x(seconds), HEIGHT - 4.0);
        write!(
            out,
            "<text x={left:.1} y={level} text-anchor={anchor}>{seconds:.1} s</text>"
        )?;
    }
    let node = lines.first().and_then(|(_, line)| line.node.as_ref());
    for recorded in stalls.into_iter().filter(|_| node.is_some()) {
        for (at, stall) in stall_marks::marks(recorded, length, |it| it.node.as_ref() == node) {
            let (cause, left, title) = (
                stall.cause.name(),
                x(at * length),
                stall_marks::title(stall),
            );
            write!(
                out,
                "<path class=\"stall {cause}\" d=\"M{left:.1} {BOTTOM}v-8\"><title>{title}</title></path>"
            )?;
        }
    }
    for (colour, line) in lines {
        write!(out, "<path class=\"line c{colour}\" d=\"")?;
        // A step with no value is a gap. The small ring makes a lone value a dot.
        let (mut start, mut is_drawing) = (0.0, false);
        for (&end, value) in costs.ends.iter().zip(&line.values) {
            if let Some(value) = *value {
                let (left, level) = (x((start + end) / 2.0), y(value));
                match is_drawing {
                    true => write!(out, "L{left:.1} {level:.1}")?,
                    false => write!(out, "M{left:.1} {level:.1}a1 1 0 1 0 0-.1")?,
                }
            }
            (start, is_drawing) = (end, value.is_some());
        }
        let overall = format_value(&costs.column, line.overall);
        let instance = Text(&line.instance);
        write!(out, "\"><title>{instance}: {overall}</title></path>")?;
    }
    out.write_str("</svg></figure>\n")
}

/// The least of 1, 2, 4, 6 or 8 times a power of ten that is not below `value`.
pub fn round_up(value: f64) -> f64 {
    if value <= 0.0 {
        return 1.0;
    }
    let power = 10f64.powf(value.log10().floor());
    let mut ceilings = [1.0, 2.0, 4.0, 6.0, 8.0].into_iter().map(|n| n * power);
    ceilings.find(|&top| top >= value).unwrap_or(10.0 * power)
}
