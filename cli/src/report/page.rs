//! A recording as one web page, with nothing to fetch. It tells the story of the run:
//! the findings, the time line, the workers, and then the nodes and their functions.

use std::fmt::{self, Write};

use anyhow::Result;
use perfmon_cli::recording::Recording;
use perfmon_plugin::DropKind;
use perfmon_plugin::internal::report::capacity::{Capacities, Worker};
use perfmon_plugin::internal::report::{Report, drops, packet_rate, stalls};
use perfmon_plugin::internal::snapshot::Snapshot;
use perfmon_plugin::internal::text::decimal;

use super::timeline::{MOST_LINES, Timeline};
use super::{nodes, overview, traffic};
use crate::diagnose::Diagnosis;
use crate::html::{self, Prose, Text};
use crate::profile::flame;

/// The parts of a worker's time: the class in the style sheet, and a label.
const STATES: [(&str, &str); 3] = [
    ("busy", "Busy"),
    ("empty_poll", "Empty polls"),
    ("between", "Between nodes"),
];
/// With more workers, a chart's lines could not be told apart, so the nodes are shown merged.
const MOST_APART: usize = 8;
/// A host that loses this share of its traffic is not told that it could take more.
const MUCH_LOSS: f64 = 0.01;

pub fn render(recording: &Recording, report: &Report, timeline: &Timeline) -> Result<String> {
    let (total, capacities) = (&recording.total, Capacities::of(&recording.total));
    let mut page = heading(recording)?;
    let out = &mut page;
    write_figures(out, recording, &capacities)?;
    write_findings(
        out,
        &Diagnosis::of_recording(recording)?,
        &capacities,
        lost_share(total),
    )?;
    if !capacities.workers.is_empty() {
        let steps = traffic::steps(timeline.steps(), total, &capacities);
        overview::write_section(out, recording, &capacities, &steps)?;
        write_workers(out, report, &capacities)?;
    }
    write_losses(out, recording)?;
    write_nodes(out, recording, report, timeline)?;
    if let Some(profile) = &recording.profile {
        flame::write_section(out, profile)?;
    }
    Ok(page + "</html>\n")
}

fn heading(recording: &Recording) -> Result<String, fmt::Error> {
    let (header, origin) = (&recording.total.header, &recording.origin);
    let dataplane = header
        .dataplane
        .as_ref()
        .map_or("A dataplane".into(), ToString::to_string);
    let mut out = html::head(&format!("{dataplane} on {}", origin.hostname));
    writeln!(
        out,
        "<h1>{} <small>on {}</small></h1>\n<p class=facts>{} · {:.2} s of {} · {} · Linux {}</p>",
        Text(&dataplane),
        Text(&origin.hostname),
        Text(&origin.time),
        header.seconds,
        Text(&header.bundle),
        Text(&header.cpu_name),
        Text(&origin.kernel),
    )?;
    if let Some(warning) = recording.warning() {
        writeln!(out, "<p class=warning>{}</p>", Text(&warning))?;
    }
    Ok(out)
}

fn write_figures(out: &mut String, recording: &Recording, capacities: &Capacities) -> fmt::Result {
    let total = &recording.total;
    let rate = total.packets_in() as f64 / total.header.seconds;
    let load = capacities
        .fullest()
        .and_then(|worker| worker.capacity.load_percent);
    let at_least = if total.losses.uncounted.is_empty() {
        ""
    } else {
        "≥ "
    };
    let figures = [
        (
            "Packets in",
            (!capacities.workers.is_empty() && rate.is_finite()).then(|| packet_rate(rate)),
        ),
        (
            "Load of the fullest worker",
            load.map(|load| decimal(load, 0) + "%"),
        ),
        (
            "Packets lost",
            total.losses.lost.map(|lost| {
                let share = decimal(100.0 * lost_share(total), 1);
                format!("{at_least}{lost} <small>{share}%</small>")
            }),
        ),
        (
            "Stalls",
            recording
                .stalls
                .as_ref()
                .map(|recorded| recorded.watch.total.to_string()),
        ),
    ];
    out.push_str("<dl id=figures>");
    for (name, figure) in figures {
        let figure = figure.unwrap_or("<small>not measured</small>".into());
        write!(out, "<div><dt>{name}<dd>{figure}</div>")?;
    }
    out.write_str("</dl>\n")
}

fn lost_share(total: &Snapshot) -> f64 {
    let (lost, all) = (
        total.losses.lost.unwrap_or(0),
        total.packets_in() + total.losses.lost_as(DropKind::Missed),
    );
    lost as f64 / all.max(lost).max(1) as f64
}

fn write_findings(
    out: &mut String,
    diagnosis: &Diagnosis,
    capacities: &Capacities,
    lost_share: f64,
) -> fmt::Result {
    out.push_str("<section id=findings><h2>Findings</h2>\n<ol>");
    for finding in &diagnosis.findings {
        write!(out, "<li><b>{}.</b><ul>", Text(&finding.claim))?;
        for evidence in &finding.evidence {
            write!(out, "<li>{}.", Text(evidence))?;
        }
        if let Some(place) = &finding.place {
            write!(out, "<li>Where: {}.", Text(place))?;
        }
        writeln!(out, "<li>Try: {}</ul>", Prose(&finding.advice))?;
    }
    out.push_str("</ol>\n");
    let has_room = capacities
        .fullest()
        .is_some_and(|worker| worker.capacity.has_room());
    let room = capacities
        .verdict()
        .filter(|_| has_room && lost_share < MUCH_LOSS);
    for verdict in diagnosis.verdicts.iter().chain(&room) {
        writeln!(out, "<p>{}</p>", Prose(verdict))?;
    }
    out.write_str("</section>\n")
}

fn write_workers(out: &mut String, report: &Report, capacities: &Capacities) -> fmt::Result {
    out.push_str("<section id=workers><h2>Workers</h2>\n");
    let mut table = capacities.table();
    let mut rows = Vec::from_iter(table.lines.drain(1..).zip(&capacities.workers));
    let load = |worker: &Worker| worker.capacity.load_percent.unwrap_or(-1.0);
    rows.sort_by(|a, b| load(b.1).total_cmp(&load(a.1)));
    table.lines.extend(rows.into_iter().map(|(line, _)| line));
    html::write_table(out, &table)?;
    html::write_notes(out, capacities.notes())?;
    let times = report.worker_times();
    let shares = times.filter_map(|(worker, time)| Some((worker, time.percentages()?, time)));
    let shares = Vec::from_iter(shares.take(MOST_LINES));
    if !shares.is_empty() {
        let open = if shares.len() <= MOST_APART {
            " open"
        } else {
            ""
        };
        write!(
            out,
            "<details{open}><summary>Where each worker's time goes</summary>\n<ul class=legend>"
        )?;
        for (name, label) in STATES {
            write!(out, "<li><i class={name}></i>{label}</li>")?;
        }
        out.push_str("</ul>\n<div class=bars>\n");
        for (worker, shares, time) in shares {
            write!(
                out,
                "<span class=instance>{}</span><span></span><div class=bar>",
                Text(&report.label(worker))
            )?;
            for ((name, label), share) in STATES.into_iter().zip(shares) {
                nodes::write_share(out, name, label, share)?;
            }
            let after = if time.is_rough() { "roughly" } else { "" };
            writeln!(out, "</div><span class=value>{after}</span>")?;
        }
        out.push_str("</div></details>");
    }
    out.write_str("</section>\n")
}

fn write_losses(out: &mut String, recording: &Recording) -> fmt::Result {
    let losses = Some(&recording.total.losses).filter(|losses| !losses.is_empty());
    let losses = losses.map(|losses| {
        (
            "drops",
            drops::headline(losses),
            drops::tables(losses),
            drops::notes(losses),
        )
    });
    let stalls = recording.stalls.as_ref().map(|recorded| {
        let watch = &recorded.watch;
        let notes = [stalls::remedies(watch), stalls::notes(watch)].concat();
        let [list, sums] = stalls::tables(watch);
        ("stalls", stalls::headline(watch), [sums, list], notes)
    });
    for (id, headline, tables, notes) in losses.into_iter().chain(stalls) {
        writeln!(out, "<section id={id}><h2>{}</h2>", Text(&headline))?;
        tables
            .iter()
            .try_for_each(|table| html::write_table(out, table))?;
        html::write_notes(out, notes)?;
        out.push_str("</section>\n");
    }
    Ok(())
}

fn write_nodes(
    out: &mut String,
    recording: &Recording,
    report: &Report,
    timeline: &Timeline,
) -> Result<()> {
    let mut query = report.query.clone();
    query.merged = true;
    let has_many = report
        .instances
        .iter()
        .filter(|instance| instance.is_worker)
        .count()
        > MOST_APART;
    let merged = has_many
        .then(|| Report::of(&recording.total, &query))
        .transpose()?;
    let shown = merged.as_ref().unwrap_or(report);
    let header = &report.header;
    writeln!(
        out,
        "<section id=totals><h2>{} <small>{}</small></h2>",
        Text(&header.bundle),
        Text(&header.title)
    )?;
    nodes::write_table(out, shown)?;
    if has_many {
        out.push_str("<details><summary>The same for each worker</summary>\n");
        nodes::write_table(out, report)?;
        out.push_str("</details>\n");
    }
    out.push_str("</section>\n");
    nodes::write_top_down(out, shown)?;
    if let Some(costs) = timeline
        .costs(&recording.total, shown)?
        .filter(|costs| !costs.lines.is_empty())
    {
        nodes::write_costs(out, shown, &costs, recording.stalls.as_ref())?;
    }
    Ok(())
}
