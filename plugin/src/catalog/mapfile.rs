//! A tree's `mapfile.csv`, which says whose each folder or file is.

use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::fault::{Origin, fault};
use super::file::read_text;
use super::intel;
use crate::error::Error;
use crate::machine::CpuId;
use crate::memory::{Reservation, Size};

pub(super) const MAPFILE: &str = "mapfile.csv";

/// A row of a mapfile.
pub(super) struct Row {
    pub is_for_this_cpu: bool,
    /// A folder in the kernel's tree, and a file in Intel's.
    pub path: PathBuf,
    /// The kind of core, for one of a hybrid's files.
    pub unit: Option<&'static str>,
    pub has_metrics: bool,
}

impl Row {
    pub fn names_a_file(&self) -> bool {
        self.path.extension().is_some_and(|end| end == "json")
    }

    /// Intel's files are in a folder for their kind, within their CPU's.
    pub fn folder(&self) -> &Path {
        let levels = if self.names_a_file() { 2 } else { 0 };
        self.path.ancestors().nth(levels).unwrap_or(&self.path)
    }

    pub fn all(architecture: &Path, id: &CpuId, memory: &Reservation) -> Result<Vec<Self>, Error> {
        let path = architecture.join(MAPFILE);
        let text = read_text(&path, memory)?;
        // For one row, which may be all of it.
        memory.keep_free(Size::new(40 * text.len() + (16 << 10), 8))?;
        let mut reader = csv::ReaderBuilder::new();
        let reader = reader.has_headers(false).flexible(true).comment(Some(b'#'));
        let mut models = Vec::new();
        for row in reader.from_reader(text.as_bytes()).records() {
            let row = row.map_err(|error| fault(path.display(), error))?;
            let origin = Origin::new(&path, row.position().map_or(0, |place| place.line() as u32));
            match row.iter().map(str::trim).collect::<Vec<_>>()[..] {
                [] | [""] | ["", "", ..] => {}
                [pattern, _, folder, ref more @ ..] if !folder.is_empty() => {
                    let folder = architecture.join(folder.trim_start_matches('/'));
                    memory.keep_free(Pattern::size(pattern))?;
                    let pattern =
                        Pattern::new(pattern).map_err(|problem| fault(origin, problem))?;
                    memory.take(Size::block(folder.capacity()))?;
                    memory.grow(&mut models)?;
                    let is_for_this_cpu = pattern.covers(id);
                    models.push(Self {
                        is_for_this_cpu,
                        path: folder,
                        unit: more.get(3).and_then(|role| intel::unit_of_role(role)),
                        has_metrics: more.first() == Some(&"metrics"),
                    });
                }
                _ => {
                    let problem = "expected a CPU id, a version and a folder, between commas";
                    return Err(fault(origin, problem));
                }
            }
        }
        Ok(models)
    }
}

/// perf's `strcmp_cpuid_str`: whether a mapfile's row with `pattern` would be for this CPU.
pub fn cpu_id_matches(pattern: &str, id: &CpuId) -> bool {
    Pattern::new(pattern).is_ok_and(|pattern| pattern.covers(id))
}

/// A set of CPU ids or PMU identifiers, as a mapfile, `Compat` or `strcmp_cpuid_str` writes it.
pub(super) struct Pattern {
    regex: Regex,
    literal: Option<CpuId>,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let regex = Regex::new(&format!("(?i)^(?:{text})$"));
        Ok(Self {
            regex: regex.map_err(|error| format!("'{text}' is not a pattern: {error}"))?,
            literal: text.parse().ok(),
        })
    }

    /// The most that making and using one takes.
    pub fn size(text: &str) -> Size {
        // A counted repetition is compiled that many times, up to the crate's limit of 10 MiB.
        let repeated = usize::from(text.contains('{')) * (64 << 20);
        Size::new(4096 + repeated, 16) + Size::new(512, 3) * text.len()
    }

    pub fn matches(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    pub fn covers(&self, id: &CpuId) -> bool {
        const VARIANT_AND_REVISION: u32 = 0x00f0_000f;
        if let (CpuId::Arm { midr }, Some(CpuId::Arm { midr: first })) = (id, &self.literal) {
            return (midr ^ first) & !VARIANT_AND_REVISION == 0 && midr >= first;
        }
        let text = id.to_string();
        let without_stepping = text.rsplit_once('-').map(|(model, _)| model);
        self.matches(&text) || without_stepping.is_some_and(|model| self.matches(model))
    }
}
