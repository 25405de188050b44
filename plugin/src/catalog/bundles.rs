//! Makes a bundle of each metric and each group.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::bind::{Binder, Needs, TIME_STAMPS};
use super::entry::{MetricEntry, Ungrouped};
use super::lookup::Lookup;
use super::{Catalog, Metric, Tables};
use crate::bundle::{Binding, Bundle, Column, Grouping, Kind, Kinds, Rows, Variant};
use crate::error::Error;
use crate::expr::Expr;
use crate::machine::{Cpu, Machine, read};

/// Past this many characters of headers, a table has a line for each metric.
const WIDEST_HEADERS: usize = 100;

/// A metric's column, which every kind of core shares.
struct Shared {
    column: Column,
    groups: Vec<String>,
    is_for_threads: bool,
    /// What the column's formula and threshold are bound under, if cores differ.
    keys: [String; 2],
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

/// Fills in the catalog's metrics, bundles and unknown events from its tables.
pub(super) fn build(catalog: &mut Catalog, machine: &Machine) -> Result<(), Error> {
    let has_watchdog = !machine.is_described
        && read("/proc/sys/kernel/nmi_watchdog").is_some_and(|setting| setting != "0");
    let is_hybrid = catalog.cores.len() > 1;
    let mut shared: BTreeMap<&str, Shared> = BTreeMap::new();
    for (key, metric) in catalog.cores.iter().flat_map(|tables| &tables.metrics) {
        let number = shared.len();
        let entry = shared.entry(key);
        entry.or_insert_with(|| Shared::new(metric, number));
    }

    let mut variants = Vec::new();
    for tables in &catalog.cores {
        let mut binder = Binder::new(Lookup::new(tables, machine));
        let mut on_threads = BTreeMap::new();
        for (key, shared) in &mut shared {
            let Some(metric) = tables.metrics.get(*key) else {
                let reason = format!("{}s have no metric {}", tables.cpu.kind, shared.column.name);
                let missing = shared
                    .keys
                    .clone()
                    .map(|key| (key, Binding::Missing(reason.clone())));
                binder.bindings.extend(missing);
                continue;
            };
            let listed = shared.bind(metric, &mut binder, &mut on_threads, is_hybrid)?;
            catalog.metrics.push(listed);
            if match metric.ungrouped {
                Ungrouped::Never => false,
                Ungrouped::Always => true,
                Ungrouped::WithWatchdog => has_watchdog,
                Ungrouped::WithSmt => tables.cpu.smt,
            } {
                shared.column.grouping = Grouping::Anywhere;
            }
        }
        variants.extend(time_stamps(tables, &binder.lookup));
        variants.push(variant(
            &tables.cpu,
            Kinds::NODE | Kinds::THREAD,
            on_threads,
        ));
        variants.push(variant(&tables.cpu, Kinds::all(), binder.bindings));
        catalog.unknown_events.extend(binder.unknown_events);
    }

    // As in perf, a name that is both a metric's and a group's selects both.
    let mut members: BTreeMap<String, (&str, Vec<&Shared>)> = BTreeMap::new();
    for metric in shared.values() {
        for name in metric.groups.iter().chain([&metric.column.name]) {
            let (_, list) = members
                .entry(name.to_lowercase())
                .or_insert((name, Vec::new()));
            if list.last().is_none_or(|&last| !std::ptr::eq(last, metric)) {
                list.push(metric);
            }
        }
    }
    let legend = catalog
        .warnings
        .values()
        .cloned()
        .collect::<Vec<_>>()
        .join("\n");
    for (key, (name, metrics)) in members {
        let title = catalog.group_titles.get(&key).map(String::as_str);
        let bundle = bundle(name, title, &metrics).legend(&legend);
        catalog
            .bundles
            .push(bundle.variants(variants.iter().cloned()));
    }
    Ok(())
}

/// `TSC` is the clock's ticks in the time that a row covers. Only a system row must count them.
fn time_stamps(tables: &Tables, lookup: &Lookup) -> [Variant; 3] {
    let from_time = |time: &str| Binding::Formula(format!("{time} * #system_tsc_freq"));
    let counted = lookup.event("msr/tsc/").map_or_else(
        |_| from_time("duration_time * #num_cpus_online"),
        Binding::Event,
    );
    [
        (Kinds::NODE, from_time("busy_time")),
        (Kinds::THREAD, from_time("worker_time")),
        (Kinds::SYSTEM, counted),
    ]
    .map(|(kinds, binding)| variant(&tables.cpu, kinds, [(TIME_STAMPS.into(), binding)].into()))
}

impl Shared {
    fn new(metric: &MetricEntry, number: usize) -> Self {
        let name = &metric.name;
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let word = if is_word { name } else { &number.to_string() };
        let is_percentage = ["%", "percent"]
            .iter()
            .any(|p| metric.scale_unit.starts_with(p));
        Self {
            column: Column::new(name, name, "")
                .scale(metric.scale)
                .unit(&metric.scale_unit)
                .decimals(if is_percentage { 2 } else { 3 })
                .about(&metric.about),
            groups: Vec::new(),
            is_for_threads: false,
            keys: ["value", "threshold"].map(|part| format!("{word}:{part}")),
        }
    }

    /// Gives the column its meaning on one kind of core.
    fn bind<'a>(
        &mut self,
        metric: &'a MetricEntry,
        binder: &mut Binder<'a>,
        on_threads: &mut BTreeMap<String, Binding>,
        is_hybrid: bool,
    ) -> Result<Metric, Error> {
        let bound = binder.metric(metric)?;
        let needs = bound.needs;
        let mut prepare = |text: Option<&str>| {
            let mut text = text.map_or_else(|| binder.formula(metric), String::from);
            if needs.contains(Needs::KERNEL) {
                text = binder.in_both_modes(&text);
            }
            binder.bind_all(&text.parse::<Expr>().unwrap_or_default(), metric);
            text
        };
        let mut formula = prepare(None);
        let threshold = metric.threshold.as_deref().map(|text| prepare(Some(text)));
        if metric.scale != self.column.scale {
            formula = format!("({formula}) * {}", metric.scale / self.column.scale);
        }

        let name = &metric.name;
        let inputs = Needs::CORE | Needs::UNCORE | Needs::OTHER_INPUT | Needs::TIME_STAMPS;
        let is_invented = needs.contains(Needs::EXCLUDED_EVENT) && !needs.intersects(inputs);
        let problem =
            bound.problem.as_deref().map(String::from).or_else(|| {
                is_invented.then(|| format!("this machine lacks what {name} measures"))
            });
        let is_of_machine = needs.contains(Needs::TIME_STAMPS | Needs::CPU_COUNT);
        let [key, threshold_key] = self.keys.clone();
        if is_of_machine {
            let reason = format!("{name} is a share of the whole machine: use type system");
            on_threads.insert(key.clone(), Binding::Missing(reason));
        }
        if is_hybrid || is_of_machine || problem.is_some() {
            let value = problem
                .clone()
                .map_or(Binding::Formula(formula), Binding::Missing);
            binder.bindings.insert(key.clone(), value);
            self.column.formula = key;
        } else {
            self.column.formula = formula;
        }
        if is_hybrid {
            let text = threshold.as_deref().unwrap_or("0");
            binder.bindings.insert(threshold_key.clone(), text.into());
            if threshold.is_some() {
                self.column.threshold = Some(threshold_key);
            }
        } else {
            self.column.threshold = threshold;
        }
        self.groups.extend(metric.groups.iter().cloned());
        let is_system_wide = is_of_machine || needs.contains(Needs::UNCORE);
        self.is_for_threads |= !is_system_wide;
        Ok(Metric {
            name: name.clone(),
            core: binder.lookup.tables.cpu.kind.clone(),
            about: metric.about.clone(),
            formula: metric.formula.clone(),
            groups: metric.groups.clone(),
            is_system_wide,
            problem,
        })
    }
}

fn bundle(name: &str, title: Option<&str>, metrics: &[&Shared]) -> Bundle {
    let title = match (title, metrics) {
        (Some(title), _) => title.into(),
        (None, [only]) if only.column.name == name && !only.column.about.is_empty() => {
            let about = &only.column.about;
            about.split(". ").next().unwrap_or(about).into()
        }
        _ => format!("the loaded metrics of {name}"),
    };
    let types: &[Kind] = match metrics.iter().any(|metric| metric.is_for_threads) {
        true => &[Kind::Node, Kind::Thread, Kind::System],
        false => &[Kind::System],
    };
    let headers: usize = metrics.iter().map(|m| m.column.header.len() + 2).sum();
    let columns = metrics.iter().map(|metric| match metric.column.clone() {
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
