//! What `show perfmon bundle` and `show perfmon source` print.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Arc;

use super::bundle_info::BundleInfo;
use super::list::outline;
use crate::bundle::{Binding, Bundle, Event, Kind, Pmu, Registry};
use crate::catalog::{Library, reserve_for_planning};
use crate::counters::Privilege;
use crate::error::{Code, Error};
use crate::machine::{Cpu, Machine};
use crate::memory::{Answer, Reservation, Size};
use crate::plan::{Compiler, Definition, Input, Plan, Planner};
use crate::text::{self, printable};

/// The library's bundles as one machine sees them.
pub(crate) struct Describer<'a> {
    library: &'a Library,
    registry: &'a Registry,
    memory: Reservation,
    machine: &'a Machine,
    /// For each level of privilege, whether this process has it.
    privileges: [Result<(), Error>; 3],
}

impl<'a> Describer<'a> {
    pub fn new(library: &'a Library, machine: &'a Machine) -> Self {
        let levels = [Privilege::User, Privilege::Kernel, Privilege::Cpus];
        Self {
            library,
            registry: &library.built_in,
            memory: Reservation::default(),
            machine,
            privileges: levels.map(|level| {
                if machine.is_described {
                    Ok(())
                } else {
                    level
                        .check()
                        .map_err(|text| Error::new(Code::Permission, text))
                }
            }),
        }
    }

    /// The one that `name` means, or else all. Each is made as the iterator reaches it.
    fn bundles(&self, name: Option<&str>) -> impl Iterator<Item = Result<Arc<Bundle>, Error>> {
        let (library, machine, memory) = (self.library, self.machine, &self.memory);
        let all = name
            .is_none()
            .then(|| library.names())
            .into_iter()
            .flatten();
        let named = name.map(|name| library.find(name, machine, memory));
        (named.into_iter()).chain(all.map(move |(key, _)| library.get(key, machine, memory)))
    }

    fn planner(&self, bundle: &Bundle, kind: Kind, cpu: &Cpu) -> Result<Planner, Error> {
        Planner::new(bundle, kind, self.machine, cpu, self.registry)
    }

    /// Why a start of the bundle would fail, as far as can be told without opening its events.
    fn obstacle(&self, bundle: &Bundle) -> Option<Error> {
        let kind = bundle.types[0];
        let on = |cpu| -> Result<(), Error> {
            let planner = self.planner(bundle, kind, cpu)?;
            let inputs = planner.definition().column_inputs().flat_map(|it| it.1);
            let needs = inputs.flatten().filter_map(|input| match input {
                Input::Event(event) => Some(Some(Privilege::for_event(&event, kind))),
                Input::Variable(variable) => variable.needs_clock().then_some(None),
            });
            (needs.min().flatten()).map_or(Ok(()), |least| self.privileges[least as usize].clone())
        };
        let results: Vec<_> = self.machine.cpus.iter().map(on).collect();
        results.into_iter().reduce(Result::or)?.err()
    }

    /// A sentence that names the bundles that can start.
    pub fn runnable(&self) -> String {
        // One that there is no memory to plan cannot start either.
        let runnable = (self.bundles(None).flatten()).filter(|b| self.obstacle(b).is_none());
        let names = text::some_of(runnable.map(|bundle| printable(&bundle.name).into_owned()));
        format!("these bundles run here: {names}")
    }

    fn source_of(&self, event: &Event, cpu: &Cpu) -> String {
        match &event.pmu {
            Pmu::Software => "linux".into(),
            Pmu::Named(name) if name.starts_with("uncore_") => "intel-uncore".into(),
            Pmu::Named(name) if name.starts_with("amd_") => "amd-uncore".into(),
            Pmu::Named(name) => printable(name).into(),
            Pmu::Core | Pmu::Generic | Pmu::Cache => self.registry.model(cpu).source.into(),
        }
    }

    /// The source of the bundle's events on this machine's CPU, or else on those that it is for.
    fn source(&self, bundle: &Bundle) -> String {
        // A PMU that the kernel lacks is the source all the same.
        let mut machine = self.machine.clone();
        machine.is_described = true;
        for cpu in &machine.cpus {
            if let Ok(planner) = Planner::new(bundle, bundle.types[0], &machine, cpu, self.registry)
            {
                let first = planner.definition().bindings.values().find_map(as_event);
                return first.map_or("clock".into(), |event| self.source_of(event, cpu));
            }
        }
        if let Some(source) = bundle.core_source {
            return source.into();
        }
        let cpu = &machine.cpus[0];
        let vendor = self.registry.model(cpu).source.trim_end_matches("core");
        let bindings = bundle.variants.iter().flat_map(|v| v.bindings.values());
        let sources = bindings
            .filter_map(as_event)
            .map(|event| self.source_of(event, cpu));
        let nearest = sources.min_by_key(|source| !source.starts_with(vendor));
        nearest.unwrap_or("clock".into())
    }

    pub fn list(&self) -> Result<String, Error> {
        let widths = self.library.names().map(|(_, name)| name.len() + 2);
        let width = widths.max().unwrap_or(0).clamp(20, 36);
        let mut out = Answer::new(&self.memory);
        out.push(format!(
            "{:width$}{:20}{:20}Description\n",
            "Name", "Type(s)", "Source"
        ))?;
        let mut is_any_marked = false;
        for bundle in self.bundles(None) {
            let bundle = &*bundle?;
            let is_marked = self.obstacle(bundle).is_some();
            is_any_marked |= is_marked;
            let (name, mark) = (
                printable(&bundle.name),
                if is_marked { " [unavailable]" } else { "" },
            );
            let (types, source, title) =
                (types(bundle), self.source(bundle), printable(&bundle.title));
            out.push(format!(
                "{name:0$} {types:19} {source:19} {title}{mark}\n",
                width - 1
            ))?;
        }
        if is_any_marked {
            out.push("\n`show perfmon bundle NAME` says why one is unavailable, and what would fix it.\n")?;
        }
        out.finish()
    }

    /// A [`BundleList`](super::bundle_info::BundleList), written one bundle at a time.
    pub fn json(&self, name: Option<&str>) -> Result<String, Error> {
        let mut out = Answer::new(&self.memory);
        out.push("{\"bundles\":[")?;
        out.push_json_items(self.bundles(name).map(|bundle| Ok(self.info(&*bundle?))))?;
        out.push("],\"format\":1}\n")?;
        out.finish()
    }

    fn info(&self, bundle: &Bundle) -> BundleInfo {
        let kind = bundle.types[0];
        let columns = (bundle.columns.iter()).filter(|c| c.kinds.contains(kind.into()));
        let obstacle = self.obstacle(bundle);
        BundleInfo {
            name: bundle.name.clone(),
            types: bundle.types.clone(),
            source: self.source(bundle),
            title: bundle.title.clone(),
            unavailable: obstacle.as_ref().map(Error::to_string),
            causes: obstacle.map_or(Vec::new(), |error| error.causes().to_vec()),
            metrics: columns.map(|column| column.name.clone()).collect(),
        }
    }

    /// Bundles in full: their metrics, their events and the groups of those.
    pub fn in_full(&self, name: Option<&str>, verbose: bool) -> Result<String, Error> {
        let mut out = Answer::new(&self.memory);
        for bundle in self.bundles(name) {
            let bundle = bundle?;
            out.push(if out.len() == 0 { "" } else { "\n" })?;
            self.write_bundle(&mut out, &bundle, verbose)?;
        }
        out.finish()
    }

    fn write_bundle(&self, out: &mut Answer, bundle: &Bundle, verbose: bool) -> Result<(), Error> {
        out.push(self.first_lines(bundle))?;
        if let Some(obstacle) = self.obstacle(bundle) {
            out.push_line(&format!(
                "unavailable: {}",
                printable(&obstacle.to_string())
            ))?;
        }
        let mut previous: Option<Plan> = None;
        for cpu in &self.machine.cpus {
            let name = self.registry.model(cpu).name;
            let smt = if cpu.smt { "on" } else { "off" };
            out.push_line(&format!("cpu: {name} ({}, SMT {smt})", cpu.id))?;
            for &kind in &bundle.types {
                let plan = self
                    .planner(bundle, kind, cpu)
                    .and_then(|planner| planner.plan())
                    .ok();
                let is_new = |plan: &Plan| {
                    previous.as_ref().is_none_or(|p| {
                        p.core != plan.core || p.definition.columns != plan.definition.columns
                    })
                };
                match plan {
                    Some(plan) if is_new(&plan) => {
                        out.push_line(&format!("metrics for type {kind}:"))?;
                        write_metrics(out, &plan.definition, verbose)?;
                        let mut events = String::new();
                        write_events(&mut events, &plan);
                        out.push(events)?;
                        previous = Some(plan);
                    }
                    None if kind == bundle.types[0] => {
                        let columns = bundle
                            .columns
                            .iter()
                            .filter(|c| c.kinds.contains(kind.into()));
                        let names: Vec<_> = columns.map(|column| printable(&column.name)).collect();
                        out.push_wrapped(&format!("metrics: {}", names.join(", ")), 0, 2)?;
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub fn heading(&self, bundle: &Bundle) -> Result<String, Error> {
        reserve_for_planning(bundle, self.machine, &self.memory)?;
        Ok(self.first_lines(bundle))
    }

    fn first_lines(&self, bundle: &Bundle) -> String {
        let (name, title) = (printable(&bundle.name), printable(&bundle.title));
        let (source, types) = (self.source(bundle), types(bundle));
        format!("name: {name}\ndescription: {title}\nsource: {source}\ntypes: {types}\n")
    }

    /// The events that the bundles use on this machine's CPUs, by source.
    pub fn sources(&self, name: Option<&str>, verbose: bool) -> Result<String, Error> {
        let mut sources = BTreeMap::<String, BTreeSet<String>>::new();
        for cpu in &self.machine.cpus {
            let variants = self.library.variants().filter(|v| v.applies_to(cpu));
            for event in variants
                .flat_map(|v| v.bindings.values())
                .filter_map(as_event)
            {
                self.memory.take(Size::new(1024, 2) + event.size() * 2)?;
                let events = sources.entry(self.source_of(event, cpu)).or_default();
                events.insert(printable(&event.to_string()).into());
            }
        }
        if let Some(typed) = name {
            let names = text::some_of(sources.keys());
            let wanted = typed.to_lowercase();
            let is_exact = sources.contains_key(&wanted);
            sources.retain(|name, _| *name == wanted || (!is_exact && name.starts_with(&wanted)));
            if sources.len() != 1 {
                let message = format!(
                    "unknown source '{}'; name one of: {names}",
                    printable(typed)
                );
                return Err(Error::new(Code::Invalid, message));
            }
        }
        let is_full = verbose || name.is_some();
        let mut out = Answer::new(&self.memory);
        if !is_full {
            out.push_line(&format!("{:20}{:9} Description", "Name", "NumEvents"))?;
        }
        for (name, events) in sources {
            let description = match name.as_str() {
                "linux" => "Linux kernel performance counters",
                "msr" => "free-running counters of the CPU",
                "arm" | "power" => "counters of the CPU's cores",
                _ if name.ends_with("uncore") => "counters outside the cores, for each socket",
                _ if name.ends_with("core") => "counters of the CPU's cores",
                _ => "counters of a PMU in sysfs",
            };
            if is_full {
                out.push_line(&format!(
                    "name: {name}\ndescription: {description}\nEvents:"
                ))?;
                (events.iter()).try_for_each(|event| out.push_wrapped(event, 2, 2))?;
            } else {
                out.push_line(&format!("{name:20}{:9} {description}", events.len()))?;
            }
        }
        out.finish()
    }
}

fn as_event(binding: &Binding) -> Option<&Event> {
    match binding {
        Binding::Event(event) => Some(event),
        _ => None,
    }
}

fn types(bundle: &Bundle) -> String {
    let names: Vec<_> = bundle.types.iter().map(Kind::to_string).collect();
    names.join(",")
}

fn write_metrics(out: &mut Answer, definition: &Definition, verbose: bool) -> Result<(), Error> {
    let mut line = |indent, line: &str| out.push_wrapped(&printable(line), indent, 4);
    let mut section = None;
    let mut compiler = Compiler::new(definition);
    for (index, depth) in outline(&definition.columns) {
        let column = &definition.columns[index];
        if let Some(new) = column
            .section
            .as_ref()
            .filter(|&new| section.replace(new) != Some(new))
        {
            line(1, &format!("{new}:"))?;
        }
        let indent = 2 + 2 * depth.min(16);
        let scale = if column.scale == 1.0 {
            String::new()
        } else {
            format!(", times {}", column.scale)
        };
        let unit = if column.unit.is_empty() {
            String::new()
        } else {
            format!(", in {}", column.unit)
        };
        line(
            indent,
            &format!("{} = {}{scale}{unit}", column.name, column.formula),
        )?;
        if column.header != column.name || !column.about.is_empty() {
            let header = if column.header == column.name {
                String::new()
            } else {
                format!("{}: ", column.header)
            };
            line(indent + 4, &format!("{header}{}", column.about))?;
        }
        if verbose && !column.high.is_empty() {
            line(indent + 4, &format!("If high: {}", column.high))?;
        }
        if let Some(threshold) = column.threshold.as_ref().filter(|_| verbose) {
            line(indent + 4, &format!("Marked if: {threshold}"))?;
        }
        if let Err(reason) = compiler.inputs(&column.formula) {
            line(indent + 4, &format!("Not measured: {reason}"))?;
        }
    }
    let is_restated = |name: &str, text: &str| {
        definition
            .columns
            .iter()
            .any(|c| c.name == name && c.formula == text)
    };
    let terms = definition
        .bindings
        .iter()
        .filter_map(|(name, binding)| match binding {
            Binding::Formula(text) if !is_restated(name, text) => Some(format!("{name} = {text}")),
            Binding::Constant(value) => Some(format!("{name} = {value}")),
            Binding::Event(event) if event.name != *name => {
                Some(format!("{name} = {}", event.name))
            }
            _ => None,
        });
    for (number, term) in terms.enumerate() {
        if number == 0 {
            line(0, "where:")?;
        }
        line(2, &term)?;
    }
    Ok(())
}

pub(crate) fn write_events(out: &mut String, plan: &Plan) {
    for (number, event) in plan.events.iter().enumerate() {
        let _ = writeln!(out, "event {number}: {}", printable(&event.to_string()));
    }
    for (number, group) in plan.groups.iter().enumerate() {
        let names: Vec<_> = group
            .iter()
            .map(|&event| printable(&plan.events[event].name))
            .collect();
        text::wrap(out, &format!("group {number}: {}", names.join(", ")), 0, 4);
    }
}
