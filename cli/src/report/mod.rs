//! `perfmon report`: a recording's table again, a page of it, or its profile or stalls for other tools.

mod chart;
mod nodes;
mod overview;
mod page;
mod stall_marks;
mod timeline;
mod traffic;

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use perfmon_cli::recording::{Reader, Recording};
use perfmon_plugin::internal::report::capacity::Capacities;
use perfmon_plugin::internal::report::{Format, Query, Report, drops, stalls};

use crate::profile::{self, flame, namesakes, pprof};
use crate::stalls::trace;
use crate::{html, output};
use timeline::Timeline;

#[derive(clap::Args)]
pub struct Args {
    /// A file from `perfmon record`
    file: PathBuf,
    /// The options of `show statistics`: node GLOB, worker GLOB, merged, sort METRIC, top N,
    /// verbose, raw, json, csv
    #[arg(value_name = "OPTION")]
    options: Vec<String>,
    #[command(flatten)]
    layout: profile::text::Layout,
    /// Write one self-contained web page instead, with the findings and a time line
    #[arg(long, value_name = "PAGE", groups = ["view", "output"])]
    html: Option<PathBuf>,
    /// Print only the profile's stacks, for flame-graph tools
    #[arg(long, group = "view")]
    folded: bool,
    /// Write only the profile, for `go tool pprof`
    #[arg(long, value_name = "OUTPUT", groups = ["view", "output"])]
    pprof: Option<PathBuf>,
    /// Write only the stalls, as a trace that Perfetto opens
    #[arg(long, value_name = "OUTPUT", groups = ["view", "output"])]
    trace: Option<PathBuf>,
    /// Overwrite PAGE or OUTPUT even if it is not an earlier one
    #[arg(long, requires = "output")]
    force: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let query = query(&args.options)?;
    let is_table = !args.folded
        && [&args.html, &args.pprof, &args.trace]
            .iter()
            .all(|path| path.is_none());
    ensure!(
        is_table || query.format == Format::Text,
        "give one of --html, --folded, --pprof, --trace, `json` and `csv`"
    );
    let mut timeline = Timeline::default();
    let mut recording = Reader::open(&args.file)?.read(|interval| {
        if args.html.is_some() {
            timeline.push(interval);
        }
    })?;
    namesakes::tell_apart(&mut recording.profile);
    let report = evaluate(&mut recording, &query)?;
    if is_table {
        return print_table(&recording, &report, args);
    }
    if let Some(path) = &args.html {
        html::destination(path, args.force)?
            .create(page::render(&recording, &report, &timeline)?.as_bytes())?;
    } else if let Some(path) = &args.trace {
        let stalls = recording
            .stalls
            .as_ref()
            .context(lack(&recording, "stalls", "--stalls"))?;
        trace::destination(path, args.force)?.create(&trace::encode(&stalls.watch))?;
    } else {
        let profile =
            recording
                .profile
                .as_ref()
                .context(lack(&recording, "profile", "--profile"))?;
        let began = humantime::parse_rfc3339(&recording.origin.time)
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        match &args.pprof {
            Some(path) => drop(pprof::destination(path, args.force)?.create(&pprof::encode(
                profile,
                began.unwrap_or_default().as_micros() as u64,
            )?)?),
            None => output::print(&flame::folded(profile, args.layout.lines))?,
        }
        profile::text::notes(profile)
            .into_iter()
            .for_each(output::note);
    }
    recording.warning().into_iter().for_each(output::note);
    Ok(())
}

fn lack(recording: &Recording, what: &str, option: &str) -> String {
    let warning = recording
        .warning()
        .map_or(String::new(), |warning| format!(". {warning}"));
    format!(
        "the recording has no {what}: make one with `perfmon record {option}`, and let it end{warning}"
    )
}

fn print_table(recording: &Recording, report: &Report, args: &Args) -> Result<()> {
    let query = &report.query;
    let mut table = report.render()?;
    let (profile, stalls) = (recording.profile.as_ref(), recording.stalls.as_ref());
    let losses = Some(&recording.total.losses).filter(|losses| !losses.is_empty());
    let capacities = recording
        .total
        .header
        .reads_clock
        .then(|| Capacities::of(&recording.total));
    if query.format == Format::Text {
        let profile = profile.map(|it| profile::text::render(it, args.layout));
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
    output::print(&table)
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
