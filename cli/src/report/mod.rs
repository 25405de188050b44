//! `perfmon report`: a recording's table again, or a page of it.

mod chart;
mod nodes;
mod overview;
mod page;
mod stall_marks;
mod timeline;
mod traffic;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use perfmon_cli::recording::{Reader, Recording};
use perfmon_plugin::internal::report::capacity::Capacities;
use perfmon_plugin::internal::report::{Format, Query, Report, drops, stalls};

use crate::{html, output, profile};
use timeline::Timeline;

#[derive(clap::Args)]
pub struct Args {
    /// A file from `perfmon record`
    file: PathBuf,
    /// The options of `show statistics`: node GLOB, worker GLOB, merged, sort METRIC, top N,
    /// verbose, raw, json, csv
    #[arg(value_name = "OPTION")]
    options: Vec<String>,
    /// Add source lines to the profile, if the recording has one
    #[arg(long)]
    lines: bool,
    /// Write one self-contained web page instead, with the findings and a time line
    #[arg(long, value_name = "PAGE")]
    html: Option<PathBuf>,
    /// Overwrite PAGE even if it is not an earlier page
    #[arg(long, requires = "html")]
    force: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let query = query(&args.options)?;
    let Some(path) = &args.html else {
        let mut recording = Reader::open(&args.file)?.read(|_| {})?;
        let mut table = evaluate(&mut recording, &query)?.render()?;
        let (profile, stalls) = (recording.profile.as_ref(), recording.stalls.as_ref());
        let losses = Some(&recording.total.losses).filter(|losses| !losses.is_empty());
        let capacities = recording
            .total
            .header
            .reads_clock
            .then(|| Capacities::of(&recording.total));
        if query.format == Format::Text {
            let profile = profile.map(|it| profile::text::render(it, args.lines));
            let stalls = stalls.map(|it| stalls::render(&it.watch));
            table.extend(
                (capacities.map(|capacities| capacities.render()).into_iter())
                    .chain(losses.map(drops::render))
                    .chain(profile)
                    .chain(stalls)
                    .map(|text| format!("\n{text}")),
            );
        } else if query.format == Format::Json {
            let profile = profile.map(|it| ("profile", profile::json::document(it)));
            let stalls = stalls.map(|it| ("stalls", serde_json::json!(it.watch)));
            let dataplane = recording.total.header.dataplane.as_ref();
            for (name, value) in [
                dataplane.map(|dataplane| ("dataplane", serde_json::json!(dataplane))),
                capacities.map(|capacities| ("capacity", serde_json::json!(capacities))),
                losses.map(|losses| ("losses", serde_json::json!(losses))),
                profile,
                stalls,
            ]
            .into_iter()
            .flatten()
            {
                let fields = table.trim_end().strip_suffix('}').unwrap_or_default();
                table = format!("{fields},\"{name}\":{value}}}");
            }
        }
        if let Some(warning) = recording.warning().filter(|_| query.format != Format::Text) {
            output::note(warning);
        }
        return output::print(&table);
    };
    ensure!(
        query.format == Format::Text,
        "give one of --html, `json` and `csv`"
    );
    let destination = html::destination(path, args.force)?;
    let mut timeline = Timeline::default();
    let mut recording = Reader::open(&args.file)?.read(|interval| timeline.push(interval))?;
    let report = evaluate(&mut recording, &query)?;
    destination.create(page::render(&recording, &report, &timeline)?.as_bytes())?;
    recording.warning().into_iter().for_each(output::note);
    Ok(())
}

/// One argument may hold all the options.
fn query(words: &[String]) -> Result<Query> {
    let quoted = words.iter().map(|word| match word.trim() {
        word if words.len() > 1 && word.contains(char::is_whitespace) => format!("\"{word}\""),
        word => word.into(),
    });
    Ok(quoted.collect::<Vec<_>>().join(" ").parse()?)
}

fn evaluate(recording: &mut Recording, query: &Query) -> Result<Report> {
    let (origin, header) = (&recording.origin, &recording.total.header);
    let dataplane = header
        .dataplane
        .as_ref()
        .map_or(String::new(), |dataplane| format!("from {dataplane} "));
    let made = format!(
        "Recorded {dataplane}at {} on {}: {} ({}), Linux {}.",
        origin.time, origin.hostname, header.cpu_name, header.cpu_id, origin.kernel
    );
    let notes = [made].into_iter().chain(recording.warning());
    recording.total.header.notes.extend(notes);
    if let Some(profile) = &mut recording.profile {
        query.node.iter().for_each(|glob| profile.keep_nodes(glob));
        let of_all = query
            .worker
            .as_ref()
            .map(|_| "This profile is of all workers.".into());
        profile.notes.extend(of_all);
    }
    if let Some(stalls) = recording
        .stalls
        .as_mut()
        .filter(|_| query.node.is_some() || query.worker.is_some())
    {
        (stalls.watch.notes).push("These stalls are of all workers and nodes.".into());
    }
    Ok(Report::of(&recording.total, query)?)
}
