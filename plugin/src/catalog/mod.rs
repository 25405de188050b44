//! Events and metrics from the JSON files of Linux perf, as ordinary bundles.
//!
//! ```no_run
//! use perfmon_plugin::bundle::Registry;
//! use perfmon_plugin::internal::{Machine, catalog::Catalog};
//!
//! let tree = std::path::Path::new("linux/tools/perf/pmu-events");
//! let catalog = Catalog::load(tree, &Machine::detect(), &Registry::default(), None)?;
//! for bundle in catalog.bundles() {
//!     println!("{}: {}", bundle.name, bundle.title);
//! }
//! # Ok::<(), perfmon_plugin::Error>(())
//! ```

mod bind;
mod bundles;
mod columns;
mod entry;
mod event_list;
mod fault;
mod fields;
mod file;
mod format;
mod generic;
mod intel;
mod library;
mod lists;
mod lookup;
mod mapfile;
mod metric;
mod planning;
mod scan;
mod spelling;
mod stand_ins;
mod tables;
mod tree;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use event_list::events_bundle;
pub(crate) use library::Library;
use lists::append;
use lookup::{Failure, Lookup};
pub use mapfile::cpu_id_matches;
pub(crate) use planning::reserve_for_planning;
pub(crate) use spelling::leaves_out_guests;
use tables::Tables;

use crate::bundle::{Bundle, Event, Registry};
use crate::error::Error;
use crate::machine::{CoreKind, CpuId, Machine};
use crate::memory::{Reservation, Size};

/// A loaded metric on one kind of core.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metric {
    /// Its own name, and its bundle's.
    pub name: String,
    /// The kind of core.
    pub core: CoreKind,
    /// What its file says that it means.
    pub about: String,
    /// As its file has it.
    pub formula: String,
    /// The other bundles that have it.
    pub groups: Vec<String>,
    /// Whether only a system bundle can measure it.
    pub is_system_wide: bool,
    /// Why it has no value, as far as that shows without planning it.
    pub problem: Option<String>,
}

/// An event that has a name on one kind of core.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NamedEvent {
    /// What `perfmon start events` takes.
    pub name: String,
    /// The kind of core.
    pub core: CoreKind,
    /// What it counts.
    pub about: String,
    /// Its code, or why it has none.
    pub event: Result<Event, String>,
}

/// What one load read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// The model's folder for each kind of core, or the one file.
    pub sources: Vec<PathBuf>,
    /// How many events they define for this machine.
    pub events: usize,
    /// How many metrics.
    pub metrics: usize,
    /// What the user should know: files for another CPU, names that were taken, unknown events.
    pub notes: Vec<String>,
}

/// The events and metrics of all the files loaded so far, for one machine.
#[derive(Clone, Default)]
pub struct Catalog {
    cores: Vec<Tables>,
    group_titles: BTreeMap<String, String>,
    /// For each source that is meant for another CPU.
    warnings: BTreeMap<PathBuf, String>,
    summary: Summary,
    bundles: bundles::Bundles,
    /// Made only for a caller that asks, which no command does.
    metrics: OnceLock<Vec<Metric>>,
}

impl Catalog {
    /// A catalog of just the events that the kernel names.
    pub fn new(machine: &Machine) -> Self {
        Self {
            cores: machine.cpus.iter().map(Tables::new).collect(),
            ..Self::default()
        }
    }

    /// What `earlier` has, and what `path` holds for this machine. The newer of two names wins.
    ///
    /// `path` is a kernel's `pmu-events` folder or its `arch`, a copy of Intel's own lists, one
    /// model's folder in either, or one file.
    pub fn load(
        path: &Path,
        machine: &Machine,
        registry: &Registry,
        earlier: Option<&Self>,
    ) -> Result<Self, Error> {
        let memory = &Reservation::advising("load a file with only the metrics that you need");
        memory.keep_free(Lookup::SIZE)?;
        let mut catalog = Self::new(machine);
        if let Some(earlier) = earlier {
            for tables in &mut catalog.cores {
                let same = |old: &&Tables| old.cpu.kind == tables.cpu.kind;
                if let Some(old) = earlier.cores.iter().find(same) {
                    memory.take(old.size())?;
                    tables.clone_from(old);
                }
            }
            let titles = earlier.group_titles.iter();
            let titles = titles.map(|(group, title)| {
                Size::of_texts([group, title]) + Size::of_entry::<[String; 2]>()
            });
            memory.take(titles.sum())?;
            catalog.group_titles = earlier.group_titles.clone();
            catalog.warnings = earlier.warnings.clone();
        }
        let mut ids: Vec<&CpuId> = machine.cpus.iter().map(|cpu| &cpu.id).collect();
        ids.dedup();
        for id in ids {
            catalog.read(
                tree::select(path, id, memory)?,
                id,
                machine,
                registry,
                memory,
            )?;
        }
        let legend = Vec::from_iter(catalog.warnings.values().cloned()).join("\n");
        let notes = &mut catalog.summary.notes;
        catalog.bundles = bundles::Bundles::new(&catalog.cores, legend, machine, notes, memory)?;
        Ok(catalog)
    }

    fn read(
        &mut self,
        selection: tree::Selection,
        id: &CpuId,
        machine: &Machine,
        registry: &Registry,
        memory: &Reservation,
    ) -> Result<(), Error> {
        let (mut entries, standard) = tables::read(&selection, machine, memory)?;
        let unreadable = entries.unreadable.take().unwrap_or_default();
        append(&mut self.summary.notes, unreadable, memory)?;
        self.summary.notes.extend(selection.note.clone());
        for tables in self.cores.iter_mut().filter(|tables| tables.cpu.id == *id) {
            tables.forget(&selection);
            append(
                &mut self.summary.notes,
                tables.add(&entries, memory)?,
                memory,
            )?;
            stand_ins::add(tables, &standard, machine, registry, memory)?;
        }
        self.summary.events += entries.events.len();
        self.summary.metrics += entries.metrics.len();
        memory.take(Size::of_entry::<[String; 2]>() * entries.group_titles.len())?;
        self.group_titles.extend(entries.group_titles);
        if let Some(warning) = selection.warning {
            self.summary.notes.insert(0, warning.clone());
            self.warnings.insert(selection.source.clone(), warning);
        }
        self.summary.sources.push(selection.source);
        Ok(())
    }

    /// What the last load read.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// A bundle for each metric and for each group, from this load and the earlier ones.
    pub fn bundles(&self) -> Vec<Bundle> {
        let memory = Reservation::unlimited();
        let names = self.bundles.names();
        names
            .filter_map(|(key, _)| self.bundle(key, &memory).ok()?)
            .collect()
    }

    /// The bundle whose name is `key` in lower case.
    fn bundle(&self, key: &str, memory: &Reservation) -> Result<Option<Bundle>, Error> {
        let title = self.group_titles.get(key).map(String::as_str);
        self.bundles.bundle(key, title, memory)
    }

    /// Each metric, once for each kind of core that has it.
    pub fn metrics(&self) -> &[Metric] {
        self.metrics.get_or_init(|| self.list_metrics())
    }

    fn list_metrics(&self) -> Vec<Metric> {
        let metrics = self
            .cores
            .iter()
            .flat_map(|t| t.metrics.iter().map(move |m| (t, m)));
        let metrics = metrics.enumerate().map(|(place, (tables, metric))| Metric {
            name: metric.name().into(),
            core: tables.cpu.kind.clone(),
            about: metric.about().into(),
            formula: metric.formula().into(),
            groups: metric.groups().map(String::from).collect(),
            is_system_wide: self.bundles.is_system_wide[place],
            problem: self
                .bundles
                .problems
                .get(&place)
                .map(|text| text.to_string()),
        });
        metrics.collect()
    }

    /// Each event, loaded or the kernel's, once for each kind of core that has it.
    pub fn events(&self, machine: &Machine) -> Vec<NamedEvent> {
        let mut events = Vec::new();
        for tables in &self.cores {
            let lookup = Lookup::new(tables, machine);
            events.extend(lookup.listed().into_iter().map(|(name, about)| NamedEvent {
                event: lookup.event(&name).map_err(|failure| match failure {
                    Failure::Refused(reason) => reason,
                    Failure::Unknown => "its name cannot be written in a formula".into(),
                }),
                core: tables.cpu.kind.clone(),
                name,
                about,
            }));
        }
        events
    }
}
