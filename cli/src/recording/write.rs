//! Writes a recording, and puts new files in place without endangering old ones.

use std::collections::BTreeSet;
use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use perfmon_plugin::internal::snapshot::{BatchLimits, Devices, Instance, Snapshot};
use serde_json::value::to_raw_value;

use super::check;
use super::format::{
    End, Interval, Line, MAX_FILE_BYTES, MAX_INSTANCES, MAX_INTERVALS, MAX_LINE_BYTES,
    MAX_START_BYTES, Origin, RecordedStalls, Start, VERSION, checksum,
};
use super::profile::Profile;

/// Enough for the last line.
const END_BYTES: u64 = 16 << 10;
/// Of those that come after the start.
const MOST_NOTES: usize = 16;
/// An interval with more nodes than this is packed. Up to here it stays plain JSON, for scripts.
const MOST_PLAIN_NODES: usize = 500;

/// Where a file is to be. Nothing there changes until the first of its contents are written.
pub struct Destination {
    path: PathBuf,
    may_replace: bool,
}

impl Destination {
    /// Refuses at once what [`Self::create`] would have to.
    pub fn new(path: &Path, may_replace: bool) -> Result<Self> {
        let mut path = path.to_owned();
        if path.symlink_metadata().is_ok() {
            ensure!(
                path.is_file(),
                "{path:?} is not a regular file: choose another name"
            );
            ensure!(
                may_replace,
                "{path:?} exists: choose another name, or give --force to overwrite it"
            );
            path = fs::canonicalize(&path).with_context(|| format!("cannot resolve {path:?}"))?;
        }
        let destination = Self { path, may_replace };
        destination.draft()?;
        Ok(destination)
    }

    /// The same, but a file that starts with `opening` may be replaced in any case.
    pub fn replacing_its_like(path: &Path, opening: &[u8], may_replace: bool) -> Result<Self> {
        let mut found = vec![0; opening.len()];
        let is_alike = path.is_file()
            && File::open(path).is_ok_and(|mut file| file.read_exact(&mut found).is_ok())
            && found == opening;
        Self::new(path, may_replace || is_alike)
    }

    fn draft(&self) -> Result<tempfile::NamedTempFile> {
        let path = &self.path;
        let folder = path.parent().filter(|folder| *folder != Path::new(""));
        let folder = folder.unwrap_or(Path::new("."));
        ensure!(
            folder.is_dir(),
            "cannot create {path:?}: there is no folder {folder:?}"
        );
        tempfile::Builder::new()
            .prefix(".perfmon")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)
            .with_context(|| format!("cannot create {path:?}"))
    }

    /// Makes the file appear with these contents, and gives it open for more.
    pub fn create(&self, contents: &[u8]) -> Result<File> {
        let failed = || format!("cannot write {:?}", self.path);
        let mut draft = self.draft()?;
        draft.write_all(contents).with_context(failed)?;
        let placed = match self.may_replace {
            true => draft.persist(&self.path),
            false => draft.persist_noclobber(&self.path),
        };
        placed.map_err(|error| error.error).with_context(failed)
    }
}

/// A recording in the making. It is readable after each interval.
pub struct Writer {
    file: File,
    bytes: u64,
    intervals: u64,
    encoder: Encoder,
    /// The run's notes at the start, and those that have come since.
    notes: [Vec<String>; 2],
    has_mixed_sampling: bool,
    /// The latest. A port's nodes only come with its first burst.
    devices: Arc<Devices>,
    inputs: Arc<BTreeSet<Arc<str>>>,
    batch_limits: Arc<BatchLimits>,
}

impl Writer {
    /// Creates the file, with its first interval in it.
    pub fn create(destination: &Destination, origin: Origin, first: Snapshot) -> Result<Self> {
        let mut run = first.header.clone();
        (run.seconds, run.is_running) = (0.0, false);
        check::header(&run).context("a recording cannot hold this bundle; record a part of it")?;
        let notes = [run.notes.clone(), Vec::new()];
        let start = to_raw_value(&Start { origin, run })?;
        let mut encoder = Encoder::default();
        let first = encoder.line(1, first)?;
        let mut text = seal(Line {
            perfmon_recording: Some(VERSION),
            start: Some(&start),
            ..Line::default()
        })?;
        ensure!(
            text.len() as u64 <= MAX_START_BYTES,
            "the bundle's formulas pass a recording's limit of {} MiB: record a part of it",
            MAX_START_BYTES >> 20
        );
        text.extend(first);
        Ok(Self {
            file: destination.create(&text)?,
            bytes: text.len() as u64,
            intervals: 1,
            encoder,
            notes,
            has_mixed_sampling: false,
            devices: Arc::default(),
            inputs: Arc::default(),
            batch_limits: Arc::default(),
        })
    }

    pub fn intervals(&self) -> u64 {
        self.intervals
    }

    /// Whether it has had an interval of very many nodes.
    pub fn is_large(&self) -> bool {
        self.encoder.has_packed
    }

    pub fn append(&mut self, interval: Snapshot) -> Result<()> {
        self.has_mixed_sampling |= interval.header.has_mixed_sampling;
        self.devices = interval.header.devices.clone();
        self.inputs = interval.header.inputs.clone();
        self.batch_limits = interval.header.batch_limits.clone();
        for note in &interval.header.notes {
            if !self.notes.iter().any(|notes| notes.contains(note))
                && self.notes[1].len() < MOST_NOTES
            {
                self.notes[1].push(note.clone());
            }
        }
        let text = self.encoder.line(self.intervals + 1, interval)?;
        self.bytes += text.len() as u64;
        ensure!(
            self.bytes + END_BYTES <= MAX_FILE_BYTES && self.intervals < MAX_INTERVALS,
            "the recording has reached its limit of {} GiB or {MAX_INTERVALS} intervals",
            MAX_FILE_BYTES >> 30
        );
        self.file.write_all(&text).context("cannot write")?;
        self.intervals += 1;
        Ok(())
    }

    /// Marks the recording as whole.
    pub fn finish(
        &mut self,
        profile: Option<Profile>,
        stalls: Option<RecordedStalls>,
    ) -> Result<()> {
        let mut end = End {
            intervals: self.intervals,
            notes: self.notes[1].clone(),
            has_mixed_sampling: self.has_mixed_sampling,
            devices: (!self.devices.is_empty()).then(|| self.devices.clone()),
            inputs: (!self.inputs.is_empty()).then(|| self.inputs.clone()),
            batch_limits: (!self.batch_limits.is_empty()).then(|| self.batch_limits.clone()),
            profile,
            stalls,
        };
        let room = MAX_LINE_BYTES.min(MAX_FILE_BYTES.saturating_sub(self.bytes));
        let text = loop {
            let text = seal(Line {
                end: Some(&to_raw_value(&end)?),
                ..Line::default()
            })?;
            if text.len() as u64 <= room || !end.shrink() {
                break text;
            }
        };
        let written = self.file.write_all(&text);
        (written.and_then(|()| self.file.sync_data())).context("cannot write")
    }
}

/// Makes the intervals' lines, and keeps them within what a reader takes.
#[derive(Default)]
struct Encoder {
    has_packed: bool,
    /// The rows so far.
    named: HashSet<(String, Option<u32>, bool, usize)>,
}

impl Encoder {
    fn line(&mut self, number: u64, interval: Snapshot) -> Result<Vec<u8>> {
        let most_rows = check::most_rows(&interval.header);
        let instances = interval
            .instances
            .into_iter()
            .filter(|instance| !has_left(instance));
        let mut instances: Vec<_> = instances.map(|instance| self.name(instance)).collect();
        let (workers, nodes) = (instances.len(), instances.iter().map(Instance::node_count));
        let nodes: usize = nodes.sum();
        let too_large = || {
            format!(
                "{nodes} busy nodes on {workers} workers are more than a recording of this bundle \
                 can hold; `show statistics top N` and `export` can still show them"
            )
        };
        ensure!(nodes + workers <= most_rows, too_large());
        if nodes > MOST_PLAIN_NODES {
            instances.iter_mut().for_each(Instance::pack);
            self.has_packed = true;
        }
        let interval = to_raw_value(&Interval {
            number,
            seconds: interval.header.seconds.max(0.0),
            losses: interval.losses,
            instances,
        })?;
        let text = seal(Line {
            interval: Some(&interval),
            ..Line::default()
        })?;
        ensure!(text.len() as u64 <= MAX_LINE_BYTES, too_large());
        Ok(text)
    }

    /// Workers may come and go without end, so the later ones share a row.
    fn name(&mut self, instance: Instance) -> Instance {
        if self.named.len() < MAX_INSTANCES / 2 {
            self.named.insert(instance.key());
        }
        match !instance.is_worker || self.named.contains(&instance.key()) {
            true => instance,
            false => instance.into_detached(),
        }
    }
}

/// Whether it is a worker that had no part in its interval.
fn has_left(instance: &Instance) -> bool {
    let is_empty = instance.node_count() == 0 && instance.problem.is_none();
    instance.is_worker && is_empty && instance.seconds < 1e-9
}

fn seal(mut line: Line) -> Result<Vec<u8>> {
    line.crc32 = line.start.or(line.interval).or(line.end).map(checksum);
    let mut text = serde_json::to_vec(&line)?;
    text.push(b'\n');
    Ok(text)
}
