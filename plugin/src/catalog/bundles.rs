//! A bundle for each metric and each group, which is only made when it is asked for.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::bind::{Binder, SUMMED_CPUS, TIME_STAMPS};
use super::columns::{Core, Shared};
use super::lists::{append, merged};
use super::lookup::Lookup;
use super::tables::Tables;
use crate::bundle::{Binding, Bundle, Kind, Kinds, Rows, Variant};
use crate::error::Error;
use crate::machine::{Cpu, Machine, Processor, read};
use crate::memory::{Reservation, Size};

/// Past this many characters of headers, a table has a line for each metric.
const WIDEST_HEADERS: usize = 100;

/// What all the bundles of a catalog are made from.
#[derive(Clone, Default)]
pub(super) struct Bundles {
    /// In the order of their keys.
    columns: Vec<Shared>,
    /// By their names in lower case.
    groups: BTreeMap<Box<str>, Group>,
    pub variants: Vec<Variant>,
    legend: String,
    /// For each metric of each kind of core, in order.
    pub is_system_wide: Vec<bool>,
    /// By that same place.
    pub problems: BTreeMap<usize, Arc<str>>,
}

#[derive(Clone)]
struct Group {
    name: Box<str>,
    /// Indexes of columns.
    members: Vec<u32>,
}

/// A variant for one kind of core, in some types of run.
pub(super) fn variant(cpu: &Cpu, kinds: Kinds, bindings: BTreeMap<String, Binding>) -> Variant {
    let (id, kind) = (cpu.id.clone(), cpu.kind.clone());
    let applies = move |cpu: &Cpu| cpu.id == id && cpu.kind == kind;
    let mut variant = Variant::new(&format!("{} ({})", cpu.id, cpu.kind), applies);
    variant.kinds = kinds;
    variant.bindings = Arc::new(bindings);
    variant
}

impl Bundles {
    /// Binds every metric of `cores`. The unknown events that they name are added to `notes`.
    pub fn new(
        cores: &[Tables],
        legend: String,
        machine: &Machine,
        notes: &mut Vec<String>,
        memory: &Reservation,
    ) -> Result<Self, Error> {
        let count = cores.iter().map(|tables| tables.metrics.len()).sum();
        memory.take(Size::new(count * size_of::<(Shared, bool)>(), 2))?;
        let mut columns = Vec::with_capacity(count);
        for (core, tables) in cores.iter().enumerate() {
            for metric in &tables.metrics {
                if (cores[..core].iter())
                    .all(|earlier| earlier.metric_index(metric.key()).is_none())
                {
                    columns.push(Shared::new(metric, columns.len()));
                }
            }
        }
        columns.sort_unstable_by(|a, b| a.metric.key().cmp(b.metric.key()));
        let mut bundles = Self {
            columns,
            legend,
            is_system_wide: Vec::with_capacity(count),
            ..Self::default()
        };
        let has_watchdog = !machine.is_described
            && read("/proc/sys/kernel/nmi_watchdog").is_some_and(|setting| setting != "0");
        for tables in cores {
            let core = Core {
                binder: Binder::new(Lookup::new(tables, machine), memory)?,
                on_threads: BTreeMap::new(),
                is_hybrid: cores.len() > 1,
                has_watchdog,
            };
            append(notes, bundles.bind(core)?, memory)?;
        }
        for column in 0..bundles.columns.len() {
            bundles.join_groups(column, cores, memory)?;
        }
        Ok(bundles)
    }

    /// Returns the notes on its metrics.
    fn bind(&mut self, mut core: Core) -> Result<Vec<String>, Error> {
        for column in &mut self.columns {
            let Some(outcome) = column.bind(&mut core)? else {
                continue;
            };
            if let Some(problem) = outcome.problem {
                core.binder
                    .memory
                    .take(Size::of_entry::<(usize, Arc<str>)>() + Size::of_texts([&problem]))?;
                self.problems.insert(self.is_system_wide.len(), problem);
            }
            self.is_system_wide.push(outcome.is_system_wide);
        }
        let binder = core.binder;
        let tables = binder.lookup.tables;
        self.variants.extend(for_each_type(tables, &binder.lookup));
        self.variants.extend([
            variant(&tables.cpu, Kinds::NODE | Kinds::THREAD, core.on_threads),
            variant(&tables.cpu, Kinds::all(), binder.bindings),
        ]);
        Ok(binder.notes)
    }

    /// As in perf, a name that is both a metric's and a group's selects both.
    fn join_groups(
        &mut self,
        column: usize,
        cores: &[Tables],
        memory: &Reservation,
    ) -> Result<(), Error> {
        let own = self.columns[column].metric.clone();
        let metrics = (cores.iter()).filter_map(|t| Some(&t.metrics[t.metric_index(own.key())?]));
        let groups = metrics.flat_map(|metric| metric.groups());
        for name in groups {
            let key = name.to_lowercase();
            if !self.groups.contains_key(&*key) {
                memory.take(
                    Size::of_entry::<(Box<str>, Group)>() + Size::block(key.len() + 16) * 3,
                )?;
                let earlier = self.column_index(&key).filter(|&index| index < column);
                let group = Group {
                    name: earlier
                        .map_or(name, |index| self.columns[index].metric.name())
                        .into(),
                    members: earlier.iter().map(|&index| index as u32).collect(),
                };
                self.groups.insert(key.as_str().into(), group);
            }
            self.join(&key, column, memory)?;
        }
        self.join(own.key(), column, memory)
    }

    fn join(&mut self, key: &str, column: usize, memory: &Reservation) -> Result<(), Error> {
        if let Some(Group { members, .. }) = self.groups.get_mut(key)
            && members.last() != Some(&(column as u32))
        {
            memory.grow(members)?;
            members.push(column as u32);
        }
        Ok(())
    }

    fn column_index(&self, key: &str) -> Option<usize> {
        (self
            .columns
            .binary_search_by(|column| column.metric.key().cmp(key)))
        .ok()
    }

    /// Each bundle's key and name, in the order of the keys.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        let groups = (self.groups.iter()).map(|(key, group)| (&**key, &*group.name));
        let metrics = (self.columns.iter()).map(|c| (c.metric.key(), c.metric.name()));
        merged(groups, metrics)
    }

    /// The bundle whose name is `key` in lower case.
    pub fn bundle(
        &self,
        key: &str,
        title: Option<&str>,
        memory: &Reservation,
    ) -> Result<Option<Bundle>, Error> {
        let (name, members) = match (self.groups.get(key), self.column_index(key)) {
            (Some(group), _) => (&*group.name, &group.members[..]),
            (None, Some(index)) => (self.columns[index].metric.name(), &[index as u32][..]),
            (None, None) => return Ok(None),
        };
        let members = members.iter().map(|&index| &self.columns[index as usize]);
        let columns = members
            .clone()
            .map(|c| c.column_size() * 2 + Size::of_texts([name]));
        let texts = Size::of_texts([name, name, title.unwrap_or_default(), &self.legend]);
        memory.take(columns.sum::<Size>() + texts + Size::new(256, 2) * self.variants.len())?;
        let bundle = bundle(name, title, &members.collect::<Vec<_>>()).legend(&self.legend);
        Ok(Some(bundle.variants(self.variants.iter().cloned())))
    }
}

/// `TSC` is the clock's ticks in the time that a row covers. Only a system row must count them.
fn for_each_type(tables: &Tables, lookup: &Lookup) -> [Variant; 3] {
    let from_time = |time: &str| Binding::Formula(format!("{time} * #system_tsc_freq"));
    let counted = lookup.event("msr/tsc/").map_or_else(
        |_| from_time("duration_time * #num_cpus_online"),
        Binding::Event,
    );
    let is_own = |cpu: &&Processor| tables.cpu.pmu.iter().all(|pmu| pmu.serves(cpu.number));
    let cpus = lookup.machine.processors.iter().filter(is_own).count();
    [
        (Kinds::NODE, from_time("busy_time"), 1.0.into()),
        (Kinds::THREAD, from_time("worker_time"), "units".into()),
        (Kinds::SYSTEM, counted, (cpus as f64).into()),
    ]
    .map(|(kinds, ticks, cpus)| {
        let bindings = [(TIME_STAMPS.into(), ticks), (SUMMED_CPUS.into(), cpus)];
        variant(&tables.cpu, kinds, bindings.into())
    })
}

fn bundle(name: &str, title: Option<&str>, metrics: &[&Shared]) -> Bundle {
    let title = match (title, metrics) {
        (Some(title), _) => title.into(),
        (None, [only]) if only.metric.name() == name && !only.metric.about().is_empty() => {
            let about = only.metric.about();
            about.split(". ").next().unwrap_or(about).into()
        }
        _ => format!("the loaded metrics of {name}"),
    };
    let types: &[Kind] = match metrics.iter().any(|metric| metric.is_for_threads) {
        true => &[Kind::Node, Kind::Thread, Kind::System],
        false => &[Kind::System],
    };
    let headers: usize = metrics.iter().map(|m| m.metric.name().len() + 2).sum();
    let columns = metrics.iter().map(|metric| match metric.column() {
        column if headers > WIDEST_HEADERS => column.section(name),
        column => column,
    });
    Bundle::default()
        .name(name)
        .title(&title)
        .types(types.iter().copied())
        .rows(Rows::Machine)
        .columns(columns)
}
