//! `perfmon catalog`: searches events and metrics, with no host.

use std::path::PathBuf;

use anyhow::{Result, bail};
use perfmon_plugin::bundle::Registry;
use perfmon_plugin::internal::Machine;
use perfmon_plugin::internal::catalog::{Catalog, Metric, NamedEvent};
use perfmon_plugin::internal::plan::Planner;
use perfmon_plugin::internal::text::{nearest, printable};
use perfmon_plugin::machine::{CoreKind, CpuId};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Part of a name, a group or a description, in any letter case [default: list everything]
    word: Option<String>,
    /// Search perf's JSON too: a kernel's pmu-events, a model's folder or a file; may be repeated
    #[arg(long, value_name = "PATH")]
    metrics: Vec<PathBuf>,
    /// For this CPU, not the one at hand: GenuineIntel-6-8F-8, a MIDR or a PVR
    #[arg(long, value_name = "ID")]
    cpu: Option<CpuId>,
}

/// An event or a metric.
struct Item {
    name: String,
    /// What follows the name on its line: a code, or bundles.
    label: String,
    about: String,
    /// Further lines, which are not searched.
    details: Vec<String>,
}

pub fn run(args: Args, cpu: Option<CpuId>) -> Result<()> {
    let registry = perfmon_bundles::registry()?;
    let described = |id| Machine::described(id, &registry);
    let machine = args.cpu.or(cpu).map_or_else(Machine::detect, described);
    let mut catalog = Catalog::new(&machine);
    for path in &args.metrics {
        catalog = Catalog::load(path, &machine, &registry, Some(&catalog))?;
        catalog.summary().notes.iter().for_each(output::note);
    }
    let mut metrics = built_in_metrics(&machine, &registry);
    metrics.extend(catalog.metrics().iter().map(loaded_metric));
    let sections = [("Events", events(&catalog, &machine)), ("Metrics", metrics)];

    let typed = args.word.as_deref().unwrap_or_default().trim();
    let mut lines = Vec::new();
    for (title, items) in &sections {
        let found = search(items, &typed.to_lowercase());
        if !found.is_empty() {
            lines.push(format!("{title}: {}", found.len()));
        }
        for item in found {
            lines.push(format!("  {}  {}", item.name, item.label));
            let rest = [&item.about].into_iter().chain(&item.details);
            lines.extend(rest.filter(|l| !l.is_empty()).map(|l| format!("      {l}")));
        }
    }
    if lines.is_empty() {
        let items = sections.iter().flat_map(|(_, items)| items);
        let names = nearest(typed, items.map(|item| item.name.as_str())).join(", ");
        let hint = match args.metrics[..] {
            [] => "\n--metrics PATH searches a vendor's events and metrics too",
            _ => "",
        };
        let (typed, id) = (printable(typed), &machine.cpus[0].id);
        bail!("no event or metric of {id} matches '{typed}'; the nearest names are: {names}{hint}");
    }
    let lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
    output::print(&lines.join("\n"))
}

/// The items that mention `word`, those with it in their names first.
fn search<'a>(items: &'a [Item], word: &str) -> Vec<&'a Item> {
    let has = |text: &String| text.to_lowercase().contains(word);
    let mentions = |item: &&Item| [&item.name, &item.label, &item.about].into_iter().any(has);
    let mut found: Vec<_> = items.iter().filter(mentions).collect();
    found.sort_by_cached_key(|item| (!item.name.eq_ignore_ascii_case(word), !has(&item.name)));
    found
}

fn on_core(label: &str, core: &CoreKind) -> String {
    match core {
        CoreKind::Uniform => label.into(),
        kind => format!("{label} [{kind}]"),
    }
}

fn events(catalog: &Catalog, machine: &Machine) -> Vec<Item> {
    let item = |named: NamedEvent| {
        let (code, problem) = match &named.event {
            Ok(event) => (event.to_string()[event.name.len()..].trim().into(), None),
            Err(reason) => (String::new(), Some(format!("cannot be counted: {reason}"))),
        };
        Item {
            name: named.name,
            label: on_core(&code, &named.core),
            about: named.about,
            details: problem.into_iter().collect(),
        }
    };
    catalog.events(machine).into_iter().map(item).collect()
}

fn loaded_metric(metric: &Metric) -> Item {
    let bundles = [std::slice::from_ref(&metric.name), &metric.groups].concat();
    let mut details = vec![format!("= {}", metric.formula)];
    match &metric.problem {
        Some(reason) => details.push(format!("cannot be measured: {reason}")),
        None if metric.is_system_wide => details.push("only for type system".into()),
        None => {}
    }
    Item {
        name: metric.name.clone(),
        label: on_core(&format!("(in {})", bundles.join(", ")), &metric.core),
        about: metric.about.clone(),
        details,
    }
}

/// The columns that this CPU has events for, whether or not its PMU is at hand.
fn built_in_metrics(machine: &Machine, registry: &Registry) -> Vec<Item> {
    let machine = Machine::described(machine.cpus[0].id.clone(), registry);
    let mut items = Vec::new();
    for bundle in registry.bundles() {
        let plan = |(&kind, cpu)| Planner::new(bundle, kind, &machine, cpu, registry).ok();
        let runs = (bundle.types.iter()).flat_map(|k| machine.cpus.iter().map(move |c| (k, c)));
        let planners: Vec<_> = runs.filter_map(plan).collect();
        let mut seen = std::collections::BTreeSet::new();
        for definition in planners.iter().map(Planner::definition) {
            for column in &definition.columns {
                if definition.compile(&column.formula).is_ok() && seen.insert(&column.name) {
                    items.push(Item {
                        name: column.name.clone(),
                        label: format!("(in {})", bundle.name),
                        about: column.about.clone(),
                        details: vec![format!("= {}", column.formula)],
                    });
                }
            }
        }
    }
    items
}
