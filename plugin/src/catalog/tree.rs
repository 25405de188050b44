//! Finds one CPU's files in a tree laid out like the kernel's `pmu-events`, or like Intel's own lists.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::fault::{fault, unreadable};
use super::intel;
use super::mapfile::{MAPFILE, Row};
use crate::error::{Code, Error};
use crate::machine::CpuId;
use crate::memory::{Reservation, Size};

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
    /// What else the load should say.
    pub note: Option<String>,
    /// For a file of one kind of core whose records do not say so: its PMU.
    pub units: BTreeMap<PathBuf, &'static str>,
    /// Whether a mapfile lists the files.
    pub is_a_vendors: bool,
}

pub(super) fn select(path: &Path, id: &CpuId, memory: &Reservation) -> Result<Selection, Error> {
    let path = &path.canonicalize().map_err(|e| unreadable(path, &e))?;
    let Some(architecture) = architecture_within(path, id)? else {
        return chosen_by_hand(path, id, memory);
    };
    let models = Row::all(&architecture, id, memory)?;
    let Some(model) = models.iter().find(|model| model.is_for_this_cpu) else {
        let message = format!(
            "no row starts with a pattern for this CPU, {id}; use a newer kernel's files, or load the nearest \
             model's folder by its own path"
        );
        let error = fault(architecture.join(MAPFILE).display(), message);
        return Err(Error::new(Code::Unsupported, error.to_string()));
    };
    if model.names_a_file() {
        return Ok(listed_files(
            model.folder(),
            models.iter().filter(|it| it.is_for_this_cpu),
        ));
    }
    let mut system_files = Vec::new();
    for vendor in folders(&architecture, memory)? {
        for soc in folders(&vendor, memory)? {
            if soc.join("sys").is_dir() {
                system_files.extend(json_files(&soc.join("sys"), memory)?);
            }
        }
    }
    Ok(Selection {
        source: model.path.clone(),
        files: json_files(&model.path, memory)?,
        system_files,
        standard_files: json_files(&architecture, memory)?,
        is_a_vendors: true,
        ..Selection::default()
    })
}

/// The files that these rows of Intel's mapfile name.
fn listed_files<'a>(source: &Path, rows: impl Iterator<Item = &'a Row>) -> Selection {
    let mut selection = Selection {
        source: source.into(),
        is_a_vendors: true,
        ..Selection::default()
    };
    for row in rows {
        // The metrics that it lists are for other tools. Servers have them in perf's form too.
        let stem = row.path.file_stem().unwrap_or_default().to_string_lossy();
        let file = match row.has_metrics {
            true => row.path.with_file_name(format!("perf/{stem}_perf.json")),
            false => row.path.clone(),
        };
        if row.has_metrics && !file.exists() {
            let problem =
                "its metrics are not in perf's form; a kernel's tools/perf/pmu-events has them";
            selection.note = Some(fault(row.path.display(), problem).to_string());
        } else if !selection.files.contains(&file) {
            selection
                .units
                .extend(row.unit.map(|unit| (file.clone(), unit)));
            selection.files.push(file);
        }
    }
    selection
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
fn chosen_by_hand(path: &Path, id: &CpuId, memory: &Reservation) -> Result<Selection, Error> {
    let mut selection = Selection {
        source: path.into(),
        files: match path.is_dir() {
            true => json_files(path, memory)?,
            false => vec![path.into()],
        },
        ..Selection::default()
    };
    if selection.files.is_empty() && path.join("events").is_dir() {
        selection.files = json_files(&path.join("events"), memory)?;
    }
    let units = selection.files.iter();
    let units = units.filter_map(|file| Some((file.clone(), intel::unit_of_file(file)?)));
    selection.units = units.collect();

    let mut above = path.ancestors().skip(1).take(DEEPEST_FILE);
    let Some(architecture) = above.find(|folder| folder.join(MAPFILE).is_file()) else {
        selection.warning = selection.files.iter().any(|it| intel::is_a_list(it)).then(|| {
            let problem = "no mapfile.csv above it says which CPU and kind of core Intel's lists are \
                           for, and on another their codes count something else. Load the whole repository";
            fault(path.display(), problem).to_string()
        });
        return Ok(selection);
    };
    let rows = match Row::all(architecture, id, memory) {
        Err(error) if error.code() == Code::Limit => return Err(error),
        Err(error) => {
            selection.warning = Some(format!(
                "{error}. So it is not known that these files are for this CPU"
            ));
            Vec::new()
        }
        Ok(rows) => rows,
    };
    let holds_it = |row: &Row| path.starts_with(row.folder());
    if rows.iter().any(holds_it) {
        let within =
            || (rows.iter()).filter(|row| row.names_a_file() && row.path.starts_with(path));
        let has_own = within().any(|row| row.is_for_this_cpu);
        if within().any(|row| !row.has_metrics) {
            selection = listed_files(path, within().filter(|row| row.is_for_this_cpu == has_own));
        }
        selection.is_a_vendors = true;
        let own = rows.iter().find(|row| row.is_for_this_cpu);
        let is_own = has_own || own.is_some_and(holds_it) && within().next().is_none();
        selection.warning = (!is_own).then(|| {
            let problem = format!(
                "{MAPFILE} gives these files to other CPUs than this one, {id}, where their \
                 event codes may count something else"
            );
            fault(path.display(), problem).to_string()
        });
    }
    selection.standard_files = json_files(architecture, memory)?;
    Ok(selection)
}

fn entries(folder: &Path, memory: &Reservation) -> Result<Vec<PathBuf>, Error> {
    let failed = |error| unreadable(folder, &error);
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(failed)? {
        let path = entry.map_err(failed)?.path();
        // A selection keeps it too.
        memory.take(Size::block(path.capacity() + 64))?;
        memory.grow(&mut paths)?;
        paths.push(path);
    }
    // Editors and archivers leave hidden files beside the real ones.
    paths.retain(|path| {
        path.file_name()
            .is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    });
    paths.sort_unstable();
    Ok(paths)
}

fn folders(
    folder: &Path,
    memory: &Reservation,
) -> Result<impl Iterator<Item = PathBuf> + use<>, Error> {
    Ok(entries(folder, memory)?
        .into_iter()
        .filter(|path| path.is_dir()))
}

fn json_files(folder: &Path, memory: &Reservation) -> Result<Vec<PathBuf>, Error> {
    let mut paths = entries(folder, memory)?;
    paths.retain(|path| (path.extension()).is_some_and(|end| end.eq_ignore_ascii_case("json")));
    Ok(paths)
}
