//! `perfmon report`: a recording's table again, a page of it, or its profile or stalls for other tools.

mod chart;
mod nodes;
mod overview;
mod page;
mod stall_marks;
mod timeline;
mod traffic;

use std::fs;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use perfmon_cli::recording::profile::Profile;
use perfmon_cli::recording::{Destination, Reader, Recording};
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

/// What is to be made of the recording.
enum View {
    Table,
    Page(Destination),
    Trace(Destination),
    Pprof(Destination),
    Folded,
}

impl View {
    /// A file that cannot be written is refused now, since a long recording takes a while to read.
    fn of(args: &Args) -> Result<Self> {
        let input = fs::canonicalize(&args.file).ok();
        for path in [&args.html, &args.trace, &args.pprof].into_iter().flatten() {
            ensure!(
                !args.force || input.is_none() || fs::canonicalize(path).ok() != input,
                "{path:?} is the recording itself: choose another name"
            );
        }
        Ok(if let Some(path) = &args.html {
            Self::Page(html::destination(path, args.force)?)
        } else if let Some(path) = &args.trace {
            Self::Trace(trace::destination(path, args.force)?)
        } else if let Some(path) = &args.pprof {
            Self::Pprof(pprof::destination(path, args.force)?)
        } else if args.folded {
            Self::Folded
        } else {
            Self::Table
        })
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (query, view) = (query(&args.options)?, View::of(args)?);
    ensure!(
        matches!(view, View::Table) || query.format == Format::Text,
        "give one of --html, --folded, --pprof, --trace, `json` and `csv`"
    );
    let mut timeline = Timeline::default();
    let mut recording = Reader::open(&args.file)?.read(|interval| {
        if matches!(view, View::Page(_)) {
            timeline.push(interval);
        }
    })?;
    namesakes::tell_apart(&mut recording.profile);
    apply(&query, &mut recording);
    // It also refuses a query that does not fit the recording, whatever the view.
    let report = Report::of(&recording.total, &query)?;
    match view {
        View::Table => return print_table(&recording, &report, args),
        View::Page(file) => {
            file.create(page::render(&recording, &report, &timeline)?.as_bytes())?;
        }
        View::Trace(file) => {
            let stalls = recording.stalls.as_ref();
            let stalls = stalls.context(lack(&recording, "stalls", "--stalls"))?;
            file.create(&trace::encode(&stalls.watch))?;
        }
        View::Pprof(file) => {
            let profile = profile_of(&recording)?;
            file.create(&pprof::encode(profile, began_at(&recording).unwrap_or(0))?)?;
            profile::text::notes(profile)
                .into_iter()
                .for_each(output::note);
        }
        View::Folded => {
            let profile = profile_of(&recording)?;
            output::print(&flame::folded(profile, args.layout.lines))?;
            profile::text::notes(profile)
                .into_iter()
                .for_each(output::note);
        }
    }
    recording.warning().into_iter().for_each(output::note);
    Ok(())
}

fn profile_of(recording: &Recording) -> Result<&Profile> {
    let profile = recording.profile.as_ref();
    profile.context(lack(recording, "profile", "--profile"))
}

/// In microseconds since 1970.
fn began_at(recording: &Recording) -> Option<u64> {
    let time = humantime::parse_rfc3339(&recording.origin.time).ok()?;
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_micros() as u64)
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

/// Narrows its profile to the query, and adds the notes that go with that and with any recording.
fn apply(query: &Query, recording: &mut Recording) {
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
}
