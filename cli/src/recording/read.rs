//! Reads a recording an interval at a time, trusting nothing in it.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use perfmon_plugin::internal::snapshot::{Header, Instance, Snapshot};
use perfmon_plugin::internal::text::printable;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::check;
use super::format::{
    End, Interval, Line, MAX_FILE_BYTES, MAX_INTERVALS, MAX_LINE_BYTES, MAX_START_BYTES, Origin,
    RecordedStalls, Start, VERSION, checksum,
};
use super::profile::Profile;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const NOT_A_RECORDING: &str = "it is not a recording; `perfmon record` makes one";

/// All of a recording, summed.
pub struct Recording {
    pub origin: Origin,
    pub total: Snapshot,
    pub intervals: u64,
    /// Whether it lacks its end, as when the recorder was killed or the copy is partial.
    pub is_cut_short: bool,
    /// How many of its last intervals lack the histograms that an earlier one has.
    untimed_intervals: Option<u64>,
    /// Over all its time.
    pub profile: Option<Profile>,
    pub stalls: Option<RecordedStalls>,
}

impl Recording {
    /// What to tell the user if it was cut short.
    pub fn warning(&self) -> Option<String> {
        let (intervals, seconds) = (self.intervals, self.total.header.seconds);
        let untimed = match self.untimed_intervals {
            Some(count @ 1..) => {
                format!(" Its p50, p99 and Max leave out the last {count} intervals.")
            }
            _ => String::new(),
        };
        self.is_cut_short.then(|| {
            format!(
                "The recording was cut short: it is read up to its last whole interval, \
                 number {intervals}, at {seconds:.2} s.{untimed}"
            )
        })
    }
}

/// A recording whose start has been read.
pub struct Reader<R> {
    /// For messages.
    name: String,
    lines: Lines<R>,
    start: Start,
}

impl Reader<Box<dyn BufRead>> {
    /// The file may be gzipped.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        check_size(size).with_context(|| format!("cannot read {path:?}"))?;
        let mut file = BufReader::new(file);
        let start = (file.fill_buf()).with_context(|| format!("cannot read {path:?}"))?;
        let input: Box<dyn BufRead> = match start.starts_with(GZIP_MAGIC) {
            true => Box::new(BufReader::new(MultiGzDecoder::new(file))),
            false => Box::new(file),
        };
        Self::new(input, format!("{path:?}"))
    }
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R, name: String) -> Result<Self> {
        let mut lines = Lines {
            input,
            text: Vec::new(),
            number: 0,
            bytes: 0,
        };
        let start = read_start(&mut lines).map_err(|error| explain(&name, &error))?;
        Ok(Self { name, lines, start })
    }

    /// The run, with no time in it yet.
    pub fn header(&self) -> &Header {
        &self.start.run
    }

    /// Shows each interval to `visit`, in order, and gives their sum.
    pub fn read(mut self, visit: impl FnMut(&Snapshot)) -> Result<Recording> {
        (self.read_intervals(visit)).map_err(|error| explain(&self.name, &error))
    }

    fn read_intervals(&mut self, mut visit: impl FnMut(&Snapshot)) -> Result<Recording> {
        let mut interval = Snapshot::new(self.start.run.clone(), Vec::new());
        let mut recording = Recording {
            origin: self.start.origin.clone(),
            total: interval.clone(),
            intervals: 0,
            is_cut_short: true,
            untimed_intervals: None,
            profile: None,
            stalls: None,
        };
        while self.lines.advance(MAX_LINE_BYTES)? {
            let number = self.lines.number;
            let damaged = |error: anyhow::Error| {
                anyhow!(
                    "line {number} is damaged: {error:#}. Copy the file again, or keep the \
                     lines before it with `head -n {}`",
                    number - 1
                )
            };
            ensure!(
                recording.is_cut_short,
                "line {number} follows the recording's end: keep each recording in its own file"
            );
            let line = match serde_json::from_slice::<Line>(&self.lines.text) {
                Ok(line) => line,
                Err(error) => match self.lines.was_cut()? {
                    true => break,
                    false => return Err(damaged(json_error(error))),
                },
            };
            let next = match body(&line, recording.intervals, &interval.header).map_err(damaged)? {
                Body::Interval(next) => next,
                Body::End(end) => {
                    (recording.profile, recording.stalls) = (end.profile, end.stalls);
                    recording
                        .profile
                        .iter_mut()
                        .for_each(Profile::add_missing_stacks);
                    recording.total.header.notes.extend(end.notes);
                    recording.total.header.has_mixed_sampling |= end.has_mixed_sampling;
                    if let Some(devices) = end.devices {
                        recording.total.header.devices = devices;
                    }
                    if let Some(inputs) = end.inputs {
                        recording.total.header.inputs = inputs;
                    }
                    if let Some(limits) = end.batch_limits {
                        recording.total.header.batch_limits = limits;
                    }
                    recording.is_cut_short = false;
                    continue;
                }
            };
            ensure!(
                next.number <= MAX_INTERVALS,
                "it passes the limit of {MAX_INTERVALS} intervals"
            );
            (interval.header.seconds, interval.instances) = (next.seconds, next.instances);
            interval.losses = next.losses;
            recording.total.add(&interval);
            recording.intervals = next.number;
            let nodes = || interval.instances.iter().flat_map(|it| &it.nodes);
            if nodes().any(|node| !node.times.is_empty()) {
                recording.untimed_intervals = Some(0);
            } else if nodes().any(|node| node.calls > 0) {
                recording.untimed_intervals = recording.untimed_intervals.map(|count| count + 1);
            }
            check::total(&recording.total)?;
            visit(&interval);
        }
        ensure!(
            recording.intervals > 0,
            "it was cut short before its first whole interval: record again"
        );
        Ok(recording)
    }
}

/// Messages quote the file, so they are made safe for a terminal.
fn explain(name: &str, error: &anyhow::Error) -> anyhow::Error {
    let cause: String = format!("{error:#}").chars().take(500).collect();
    anyhow!("cannot read {name}: {}", printable(&cause))
}

/// The parser's own line number is always 1.
fn json_error(error: serde_json::Error) -> anyhow::Error {
    let text = error.to_string();
    anyhow!("{}", text.split(" at line ").next().unwrap_or_default())
}

fn check_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MAX_FILE_BYTES,
        "it passes a recording's limit of {} GiB",
        MAX_FILE_BYTES >> 30
    );
    Ok(())
}

fn read_start(lines: &mut Lines<impl BufRead>) -> Result<Start> {
    /// All that a later version is sure to keep.
    #[derive(Deserialize)]
    struct Version {
        perfmon_recording: u64,
    }
    ensure!(lines.advance(MAX_START_BYTES)?, "it is empty");
    let text = lines.text.trim_ascii();
    let version = match serde_json::from_slice::<Version>(text) {
        Ok(version) => version.perfmon_recording,
        Err(error) if text.starts_with(b"{\"perfmon_recording\"") => match error.is_eof() {
            true => bail!("it was cut short before its first whole interval: record again"),
            false => bail!("its first line is damaged: {}", json_error(error)),
        },
        Err(_) => bail!(NOT_A_RECORDING),
    };
    ensure!(
        version <= VERSION,
        "it is in version {version} of the format, and this program reads up to version \
         {VERSION}: use a newer perfmon"
    );
    let start = || {
        let line: Line = serde_json::from_slice(text).map_err(json_error)?;
        ensure!(version > 0, "there is no version 0");
        let mut start: Start = member(&line, line.start.context("it has no `start`")?)?;
        (start.run.seconds, start.run.is_running) = (0.0, false);
        check::header(&start.run)?;
        Ok(start)
    };
    start().context("its first line is damaged")
}

enum Body {
    Interval(Box<Interval>),
    End(Box<End>),
}

/// The line that follows so many intervals.
fn body(line: &Line, intervals: u64, header: &Header) -> Result<Body> {
    match (line.interval, line.end) {
        (Some(text), None) => {
            let mut interval: Box<Interval> = member(line, text)?;
            (interval.instances.iter_mut()).try_for_each(Instance::unpack)?;
            let (found, due) = (interval.number, intervals + 1);
            ensure!(found == due, "it has interval {found} where {due} is due");
            check::interval(&interval, header)?;
            Ok(Body::Interval(interval))
        }
        (None, Some(text)) => {
            let end: Box<End> = member(line, text)?;
            let stated = end.intervals;
            ensure!(
                stated == intervals,
                "it ends {stated} intervals, but {intervals} came before it"
            );
            end.profile.iter().try_for_each(check::profile)?;
            Ok(Body::End(end))
        }
        _ => bail!("it is neither an interval nor the end"),
    }
}

fn member<'a, T: Deserialize<'a>>(line: &Line, text: &'a RawValue) -> Result<T> {
    ensure!(
        line.crc32.is_none_or(|stated| stated == checksum(text)),
        "it does not match its checksum (a line that is changed on purpose must lose its `crc32`)"
    );
    serde_json::from_str(text.get()).map_err(json_error)
}

struct Lines<R> {
    input: R,
    /// The current line, with its line end.
    text: Vec<u8>,
    number: u64,
    bytes: u64,
}

impl<R: BufRead> Lines<R> {
    /// Moves to the next line that is not blank, if there is one.
    fn advance(&mut self, limit: u64) -> Result<bool> {
        loop {
            self.text.clear();
            let mut input = (&mut self.input).take(limit + 1);
            match input.read_until(b'\n', &mut self.text) {
                // A gzipped file that was cut short ends here, as a plain one would.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
                result => _ = result.context("it is damaged; copy it again")?,
            }
            let length = self.text.len() as u64;
            if self.number == 0 && self.text.starts_with(BYTE_ORDER_MARK) {
                self.text.drain(..BYTE_ORDER_MARK.len());
            }
            self.number += 1;
            self.bytes += length;
            check_size(self.bytes)?;
            ensure!(
                length <= limit,
                "line {} passes the limit of {} MiB, so it is damaged or not a recording",
                self.number,
                limit >> 20
            );
            if length == 0 || !self.text.trim_ascii().is_empty() {
                return Ok(length > 0);
            }
        }
    }

    /// Whether the current line is unfinished, and the last. An editor may have ended it.
    fn was_cut(&mut self) -> Result<bool> {
        let parsed = serde_json::from_slice::<Line>(self.text.trim_ascii());
        let is_unfinished = parsed.is_err_and(|error| error.is_eof());
        Ok(!self.text.ends_with(b"\n") || (is_unfinished && !self.advance(MAX_LINE_BYTES)?))
    }
}
