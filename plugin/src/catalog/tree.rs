//! Finds one CPU's files in a tree laid out like the kernel's `pmu-events`.

use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::file::{Origin, fault, read_text, unreadable};
use crate::error::{Code, Error};
use crate::machine::CpuId;

const MAPFILE: &str = "mapfile.csv";
/// From an architecture's folder down to the deepest file, as in `arm/cmn/sys/cmn.json`.
const DEEPEST_FILE: usize = 4;

/// What a path holds for one CPU.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Selection {
    /// The model's folder, or the one file.
    pub source: PathBuf,
    /// The files with its events and metrics.
    pub files: Vec<PathBuf>,
    /// Files for PMUs outside the CPU, which apply where their `Compat` matches.
    pub system_files: Vec<PathBuf>,
    /// The files that define what `ArchStdEvent` names.
    pub standard_files: Vec<PathBuf>,
    /// Set if the mapfile gives the files to other CPUs only.
    pub warning: Option<String>,
}

pub(super) fn select(path: &Path, id: &CpuId) -> Result<Selection, Error> {
    let path = &path.canonicalize().map_err(|e| unreadable(path, &e))?;
    let Some(architecture) = architecture_within(path, id)? else {
        return chosen_by_hand(path, id);
    };
    let models = Model::all(&architecture)?;
    let Some(model) = models.iter().find(|model| model.pattern.covers(id)) else {
        let message = format!(
            "no row starts with a pattern for this CPU, {id}; use a newer kernel's files, or load the nearest \
             model's folder by its own path"
        );
        let error = fault(architecture.join(MAPFILE).display(), message);
        return Err(Error::new(Code::Unsupported, error.to_string()));
    };
    let mut system_files = Vec::new();
    for vendor in folders(&architecture)? {
        for soc in folders(&vendor)? {
            if soc.join("sys").is_dir() {
                system_files.extend(json_files(&soc.join("sys"))?);
            }
        }
    }
    Ok(Selection {
        source: model.folder.clone(),
        files: json_files(&model.folder)?,
        system_files,
        standard_files: json_files(&architecture)?,
        warning: None,
    })
}

/// The folder with this CPU's mapfile, if `path` is that or a known folder above it.
fn architecture_within(path: &Path, id: &CpuId) -> Result<Option<PathBuf>, Error> {
    let has_map = |folder: &Path| folder.join(MAPFILE).exists();
    if has_map(path) {
        return Ok(Some(path.into()));
    }
    let wanted = match id {
        CpuId::X86 { .. } => "x86",
        CpuId::Arm { .. } => "arm64",
        CpuId::Power { .. } => "powerpc",
        CpuId::Unknown => "unknown",
    };
    for below in ["", "arch", "pmu-events/arch", "tools/perf/pmu-events/arch"] {
        let tree = path.join(below);
        if has_map(&tree.join(wanted)) {
            return Ok(Some(tree.join(wanted)));
        }
        if (["x86", "arm64", "powerpc"].iter()).any(|other| has_map(&tree.join(other))) {
            let problem = format!("it has no {wanted}/{MAPFILE}, which this CPU, {id}, needs");
            return Err(fault(tree.display(), problem));
        }
    }
    Ok(None)
}

/// One model's folder or one file, which the user may pick for a CPU that no mapfile knows yet.
fn chosen_by_hand(path: &Path, id: &CpuId) -> Result<Selection, Error> {
    let mut selection = Selection {
        source: path.into(),
        files: match path.is_dir() {
            true => json_files(path)?,
            false => vec![path.into()],
        },
        ..Selection::default()
    };
    let mut above = path.ancestors().skip(1).take(DEEPEST_FILE);
    if let Some(architecture) = above.find(|folder| folder.join(MAPFILE).is_file()) {
        let models = Model::all(architecture).unwrap_or_default();
        let holds_it = |model: &Model| path.starts_with(&model.folder);
        if models.iter().any(holds_it) {
            let own = models.iter().find(|model| model.pattern.covers(id));
            selection.warning = (!own.is_some_and(holds_it)).then(|| {
                let problem = format!(
                    "{MAPFILE} gives these files to other CPUs than this one, {id}, where their \
                     event codes may count something else"
                );
                fault(path.display(), problem).to_string()
            });
        }
        selection.standard_files = json_files(architecture)?;
    }
    Ok(selection)
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let paths = std::fs::read_dir(folder).and_then(|entries| {
        let paths = entries.map(|entry| Ok(entry?.path()));
        paths.collect::<Result<Vec<_>, _>>()
    });
    let mut paths = paths.map_err(|error| unreadable(folder, &error))?;
    // Editors and archivers leave hidden files beside the real ones.
    paths.retain(|path| {
        path.file_name()
            .is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    });
    paths.sort();
    Ok(paths)
}

fn folders(folder: &Path) -> Result<impl Iterator<Item = PathBuf> + use<>, Error> {
    Ok(entries(folder)?.into_iter().filter(|path| path.is_dir()))
}

fn json_files(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut paths = entries(folder)?;
    paths.retain(|path| (path.extension()).is_some_and(|end| end.eq_ignore_ascii_case("json")));
    Ok(paths)
}

/// A row of a mapfile.
struct Model {
    pattern: Pattern,
    folder: PathBuf,
}

impl Model {
    fn all(architecture: &Path) -> Result<Vec<Self>, Error> {
        let path = architecture.join(MAPFILE);
        let text = read_text(&path)?;
        let mut reader = csv::ReaderBuilder::new();
        let reader = reader.has_headers(false).flexible(true).comment(Some(b'#'));
        let mut models = Vec::new();
        for row in reader.from_reader(text.as_bytes()).records() {
            let row = row.map_err(|error| fault(path.display(), error))?;
            let origin = Origin {
                file: path.as_path().into(),
                line: row.position().map_or(0, |place| place.line() as usize),
            };
            match row.iter().map(str::trim).collect::<Vec<_>>()[..] {
                [] | [""] | ["", "", ..] => {}
                [pattern, _, folder, ..] if !folder.is_empty() => models.push(Self {
                    pattern: Pattern::new(pattern).map_err(|problem| fault(origin, problem))?,
                    folder: architecture.join(folder.trim_start_matches('/')),
                }),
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
