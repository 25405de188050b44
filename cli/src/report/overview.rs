//! Draws rate, load, loss and stalls on one time line, as SVG.

use std::fmt::{self, Write};

use perfmon_cli::recording::Recording;
use perfmon_plugin::internal::metrics::SATURATED_PERCENT;
use perfmon_plugin::internal::report::capacity::Capacities;
use perfmon_plugin::internal::report::packet_rate;
use perfmon_plugin::internal::snapshot::stalls::{Cause, Stall};

use super::chart::round_up;
use super::stall_marks;
use super::traffic::Step;
use crate::html::Text;

const WIDTH: f64 = 1100.0;
const LEFT: f64 = 130.0;
const RIGHT: f64 = WIDTH - 10.0;
/// The heights of a plot, of the title above it, and of a worker's row.
const PLOT: f64 = 70.0;
const TITLE: f64 = 30.0;
const ROW: f64 = 18.0;
const MOST_ROWS: usize = 128;
/// A worker's name has room for so many characters.
const LONGEST_NAME: usize = 18;

struct Canvas<'a> {
    svg: String,
    steps: &'a [Step],
    seconds: f64,
    /// Where the next part begins.
    top: f64,
}

pub fn write_section(
    out: &mut String,
    recording: &Recording,
    capacities: &Capacities,
    steps: &[Step],
) -> fmt::Result {
    let seconds = steps.last().map_or(0.0, |step| step.span[1]).max(1e-9);
    let mut canvas = Canvas {
        svg: String::new(),
        steps,
        seconds,
        top: 0.0,
    };
    canvas.plot_rate("Packets in", "rate c0", |step| step.rate)?;
    if steps
        .iter()
        .any(|step| step.loads.iter().any(Option::is_some))
    {
        let title = if capacities.workers.len() > 1 {
            "Load of the fullest worker"
        } else {
            "Load"
        };
        let highest = |step: &Step| step.loads.iter().flatten().copied().reduce(f64::max);
        canvas.plot(
            title,
            "load c0",
            100.0,
            |load| format!("{load:.0}%"),
            highest,
        )?;
    }
    match recording.total.losses.has_counters {
        true => canvas.plot_rate("Packets lost", "loss c5", |step| step.lost_rate)?,
        false => canvas.title("Packets lost: not counted by this host")?,
    }
    canvas.worker_rows(recording, capacities)?;
    canvas.axis()?;

    out.push_str("<section id=overview><h2>Over time</h2>\n<div class=scroll>");
    let (height, svg) = (canvas.top, canvas.svg);
    writeln!(
        out,
        "<svg viewBox=\"0 0 {WIDTH} {height}\" role=img aria-label=\"Rate, load, loss and stalls over time\">{svg}</svg></div>"
    )?;
    if let Some(recorded) = recording
        .stalls
        .as_ref()
        .filter(|recorded| recorded.watch.total > 0)
    {
        out.push_str("<ul class=legend><li>Stalls:</li>");
        for cause in Cause::ALL.into_iter().filter(|&cause| {
            recorded
                .watch
                .stalls
                .iter()
                .any(|stall| stall.cause == cause)
        }) {
            write!(out, "<li><i class={0}></i>{0}</li>", cause.name())?;
        }
        out.push_str("</ul>\n");
        let (kept, total) = (recorded.watch.stalls.len(), recorded.watch.total);
        if (kept as u64) < total {
            writeln!(
                out,
                "<p>Only {kept} of the {total} stalls are marked: the worst and the latest. The earlier \
                 part of a row was not as quiet as it looks.</p>"
            )?;
        }
    }
    out.write_str("</section>\n")
}

impl Canvas<'_> {
    fn x(&self, seconds: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * seconds / self.seconds
    }

    fn title(&mut self, title: &str) -> fmt::Result {
        self.top += TITLE;
        write!(
            self.svg,
            "<text class=title x={LEFT} y={}>{title}</text>",
            self.top - 8.0
        )
    }

    fn label(&mut self, y: f64, text: &str) -> fmt::Result {
        write!(
            self.svg,
            "<text x={} y={:.1} text-anchor=end>{}</text>",
            LEFT - 8.0,
            y + 4.0,
            Text(text)
        )
    }

    fn plot_rate(&mut self, title: &str, class: &str, rate: fn(&Step) -> f64) -> fmt::Result {
        let highest = self.steps.iter().map(rate).fold(0.0, f64::max);
        if highest == 0.0 {
            return self.title(&format!("{title}: none counted"));
        }
        self.plot(title, class, round_up(highest), packet_rate, |step| {
            Some(rate(step))
        })
    }

    /// A step with no value is a gap.
    fn plot(
        &mut self,
        title: &str,
        class: &str,
        ceiling: f64,
        label: fn(f64) -> String,
        value: impl Fn(&Step) -> Option<f64>,
    ) -> fmt::Result {
        self.title(title)?;
        self.top += PLOT;
        let bottom = self.top;
        let y = |value: f64| bottom - PLOT * value / ceiling;
        for level in [0.0, ceiling / 2.0, ceiling] {
            write!(
                self.svg,
                "<path class=grid d=\"M{LEFT} {:.1}H{RIGHT}\"/>",
                y(level)
            )?;
            self.label(y(level), &label(level))?;
        }
        write!(self.svg, "<g class=\"plot {class}\">")?;
        for step in self.steps {
            let Some(value) = value(step).filter(|&value| value > 0.0) else {
                continue;
            };
            // What was counted is never too low to see.
            let ([left, right], height) =
                (step.span.map(|at| self.x(at)), (bottom - y(value)).max(1.5));
            write!(
                self.svg,
                "<rect x={left:.1} y={:.1} width={:.1} height={height:.1}><title>{:.1} s: {}</title></rect>",
                bottom - height,
                right - left,
                step.span[0],
                label(value)
            )?;
        }
        self.svg.write_str("</g>\n")
    }

    /// Each worker's load as a shade, with its stalls below that.
    fn worker_rows(&mut self, recording: &Recording, capacities: &Capacities) -> fmt::Result {
        match (capacities.workers.len(), &recording.stalls) {
            (0, _) | (1, None) => return Ok(()),
            (_, None) => {
                self.title("Load of each worker: darker is fuller, and orange is saturated")?
            }
            _ => self.title(
                "Load of each worker, with its stalls below: darker is fuller, and orange is saturated",
            )?,
        }
        for (place, worker) in capacities.workers.iter().enumerate().take(MOST_ROWS) {
            let (top, height) = (self.top, ROW - 2.0);
            // The causes of stalls have the same colours as loads, so those do not overlap.
            let band = if recording.stalls.is_some() {
                height / 2.0
            } else {
                height
            };
            self.label(
                top + height / 2.0,
                &String::from_iter(worker.worker.chars().take(LONGEST_NAME)),
            )?;
            self.svg.push_str("<g class=worker>");
            let shade = |step: &Step| {
                step.loads[place].map(|load| ((load / 10.0).round(), load >= SATURATED_PERCENT))
            };
            for alike in self.steps.chunk_by(|a, b| shade(a) == shade(b)) {
                let Some((tenths, is_saturated)) = shade(&alike[0]) else {
                    continue;
                };
                let (left, right) = (
                    self.x(alike[0].span[0]),
                    self.x(alike[alike.len() - 1].span[1]),
                );
                let (class, opacity) =
                    (if is_saturated { "c1" } else { "c0" }, 0.05 + 0.04 * tenths);
                write!(
                    self.svg,
                    "<rect class={class} x={left:.1} y={top} width={:.1} height={band} opacity={opacity:.2} />",
                    right - left
                )?;
            }
            let is_its = |stall: &Stall| {
                stall.worker_index == worker.index && *stall.worker == worker.worker
            };
            let seconds = self.seconds;
            for (at, stall) in recording
                .stalls
                .iter()
                .flat_map(|recorded| stall_marks::marks(recorded, seconds, is_its))
            {
                let (cause, left, title) = (
                    stall.cause.name(),
                    self.x(at * seconds),
                    stall_marks::title(stall),
                );
                write!(
                    self.svg,
                    "<path class=\"stall {cause}\" d=\"M{left:.1} {}v{band}\"><title>{title}</title></path>",
                    top + band
                )?;
            }
            self.svg.push_str("</g>\n");
            self.top += ROW;
        }
        match capacities.workers.len().saturating_sub(MOST_ROWS) {
            0 => Ok(()),
            more => self.title(&format!("And {more} more workers")),
        }
    }

    fn axis(&mut self) -> fmt::Result {
        self.top += 20.0;
        let tick = round_up(self.seconds / 10.0);
        let decimals = (-tick.log10().floor()).max(0.0) as usize;
        let times = (0..=10).map(|number| f64::from(number) * tick);
        for at in times.filter(|&at| at < 0.99 * self.seconds) {
            write!(
                self.svg,
                "<text x={:.1} y={} text-anchor=middle>{at:.decimals$} s</text>",
                self.x(at),
                self.top - 5.0
            )?;
        }
        Ok(())
    }
}
