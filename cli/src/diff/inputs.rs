//! Reads the recordings of both sides, and says how far they can be compared.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use perfmon_cli::recording::{Reader, cost};
use perfmon_plugin::bundle::{Column, Kind};
use perfmon_plugin::internal::metrics::FEW_SAMPLES;
use perfmon_plugin::internal::snapshot::Header;
use perfmon_plugin::internal::text::printable;

use super::curve::{Collector, Run};
use super::delivery;
use super::drift::Sway;
use super::functions::Profiles;
use super::unpriced::Unpriced;
use crate::profile::namesakes;

/// All are open at once.
const MAX_RECORDINGS: usize = 100;
const SIDES: [&str; 2] = ["A", "B"];
const NO_REGRESSION: &str = "so they cannot be compared";

pub struct Inputs {
    /// The cost to compare.
    pub column: Column,
    pub runs: [Vec<Run>; 2],
    pub is_comparable: bool,
    pub sway: Sway,
    pub sway_of_time: Sway,
    pub profiles: Profiles,
    pub warnings: Vec<String>,
    /// Warnings of what may hide a regression.
    pub doubts: Vec<String>,
}

/// `metric` is the cost as the user typed it.
pub fn read(sides: [&[PathBuf]; 2], metric: Option<&str>) -> Result<Inputs> {
    let (mut files, mut headers) = (Vec::new(), Vec::new());
    for (side, paths) in sides.into_iter().enumerate() {
        check_list(paths)?;
        for path in paths {
            let reader = Reader::open(path)?;
            let name = match paths.len() {
                1 => SIDES[side].into(),
                _ => format!("{path:?}"),
            };
            headers.push((name, with_costs(reader.header(), path)?));
            files.push((side, path, reader));
        }
    }
    let column = choose_cost(&headers, metric)?.clone();
    let mut warnings = mismatches(&headers, &column);
    let is_comparable = warnings.is_empty();
    if let Some([(_, a), (_, b)]) = unlike(&headers, |header| &header.bundle) {
        let bundles = format!("{} and {}", a.bundle, b.bundle);
        warnings.push(format!("The bundles differ: {bundles}."));
    }

    let (mut runs, mut times) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    let (mut profiles, mut unpriced) = (Profiles::default(), Unpriced::default());
    for ((side, path, reader), (name, header)) in files.into_iter().zip(&headers) {
        let mut collector = Collector::new(header, &column.name);
        let mut delivery = delivery::Collector::default();
        let recording = reader.read(|interval| {
            collector.add(interval);
            delivery.add(interval);
        })?;
        ensure!(
            collector.most_samples() >= FEW_SAMPLES,
            "{path:?} has no traffic to compare: no node has {FEW_SAMPLES} measured calls with \
             packets. Record it again under load; `perfmon report` shows what it holds"
        );
        warnings.extend(recording.warning().map(|text| format!("{name}: {text}")));
        unpriced.add(&recording.total);
        collector.leave_out_unclear(&recording.total);
        runs[side]
            .push(collector.finish(header.ticks_per_second, delivery.finish(&recording.total)));
        times[side].push(recording.origin.time);
        profiles.0[side].extend(recording.profile);
    }
    namesakes::tell_apart(profiles.0.iter_mut().flatten());
    warnings.extend(profiles.warnings());
    let (a, b) = (&runs[0][0], &runs[1][0]);
    let hooks = a.hook_seconds.zip(b.hook_seconds);
    let sway_of_time = Sway::Time {
        hook_change: hooks.map_or(0.0, |(a, b)| 100.0 * (b / a - 1.0)),
    };
    let sway = match (cost::is_whole(&column), a.is_timed) {
        (false, _) => Sway::Nothing,
        (true, false) => Sway::Clocks,
        (true, true) => sway_of_time,
    };
    if cost::is_whole(&column) && are_apart(&times) {
        warnings.push(
            "All of one side was recorded before the other, so a change in the machine looks \
             like one in the code. Record the sides in turns."
                .into(),
        );
    }
    Ok(Inputs {
        column,
        runs,
        is_comparable,
        sway,
        sway_of_time,
        profiles,
        warnings,
        doubts: unpriced.doubts(),
    })
}

fn check_list(paths: &[PathBuf]) -> Result<()> {
    ensure!(
        paths.len() <= MAX_RECORDINGS,
        "a side has {} recordings: give at most {MAX_RECORDINGS}",
        paths.len()
    );
    let mut seen = HashSet::new();
    for path in paths {
        ensure!(
            path.canonicalize().map_or(true, |file| seen.insert(file)),
            "{path:?} is on one side twice, which would hide the spread between runs: give it once"
        );
    }
    Ok(())
}

fn with_costs(header: &Header, path: &Path) -> Result<Header> {
    ensure!(
        header.kind == Kind::Node,
        "{path:?} is of a {} run, which has no cost for each node: record a bundle of type node",
        header.kind
    );
    let mut header = header.clone();
    cost::add_columns(&mut header);
    Ok(header)
}

/// A recording's name in messages, and its header.
type Named = (String, Header);

fn choose_cost<'a>(headers: &'a [Named], typed: Option<&str>) -> Result<&'a Column> {
    let a = &headers[0].1;
    let mut shared = cost::columns(a);
    for (_, b) in &headers[1..] {
        let others = cost::columns(b);
        shared.retain(|column| others.iter().any(|other| other.name == column.name));
        if shared.is_empty() {
            let message = format!(
                "{} on {} and {} on {} share no cost for each packet: record both with \
                 inst-and-clock, or both with runtime",
                a.bundle, a.cpu_name, b.bundle, b.cpu_name
            );
            bail!("{}", printable(&message));
        }
    }
    let Some(typed) = typed else {
        return Ok(shared[0]);
    };
    let is_meant = |name: &String| name.eq_ignore_ascii_case(typed.trim());
    if let Some(column) = (shared.iter()).find(|it| is_meant(&it.name) || is_meant(&it.header)) {
        return Ok(column);
    }
    let names: Vec<_> = shared.iter().map(|column| column.name.as_str()).collect();
    let names = names.join(", ");
    let message = format!("cannot compare '{typed}'; name one of: {names}");
    bail!("{}", printable(&message))
}

/// What keeps the recordings from being of the same thing.
fn mismatches(headers: &[Named], column: &Column) -> Vec<String> {
    let mut found = Vec::new();
    if let Some([(first, a), (second, b)]) = unlike(headers, |header| &header.cpu_id) {
        found.push(format!(
            "The CPUs differ, {NO_REGRESSION}: {first} is from {} ({}), {second} from {} ({}). Record both on one machine.",
            a.cpu_name, a.cpu_id, b.cpu_name, b.cpu_id
        ));
    }
    let modes = unlike(headers, |header| &header.includes_kernel);
    if let Some([(first, _), (second, _)]) = modes.filter(|_| column.name != "ns_per_packet") {
        found.push(format!(
            "Of {first} and {second} only one counts the kernel too, {NO_REGRESSION}. Give both the same options."
        ));
    }
    found
}

/// The first recording, and one that differs from it in a field.
fn unlike<T: PartialEq>(headers: &[Named], field: fn(&Header) -> &T) -> Option<[&Named; 2]> {
    let (first, rest) = headers.split_first()?;
    let other = rest.iter().find(|it| field(&it.1) != field(&first.1))?;
    Some([first, other])
}

/// Whether both sides have several recordings, not made in turns. RFC 3339 in UTC sorts as text.
fn are_apart([a, b]: &[Vec<String>; 2]) -> bool {
    let is_before = |first: &[String], second: &[String]| first.iter().max() < second.iter().min();
    a.len().min(b.len()) > 1 && (is_before(a, b) || is_before(b, a))
}
