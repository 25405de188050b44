//! Finds what each symbol of a bundle means on one CPU of one machine.

use std::collections::BTreeMap;

use super::definition::{Definition, expand, replacement};
use crate::bundle::{Binding, Bundle, CoreModel, Event, Kind, Pmu, Variable, Variant};
use crate::error::{Code, Error};
use crate::expr::Symbol;
use crate::machine::{Cpu, Machine};

const NO_PMU: &str = "this machine has no PMU (the kernel lists no hardware counters, as in most \
                      virtual machines): run on bare metal, or have the hypervisor pass its PMU through";

struct Resolver<'a> {
    bundle: &'a Bundle,
    kind: Kind,
    machine: &'a Machine,
    cpu: &'a Cpu,
    model: &'a CoreModel,
    variants: Vec<&'a Variant>,
}

pub(super) fn resolve(
    bundle: &Bundle,
    kind: Kind,
    machine: &Machine,
    cpu: &Cpu,
    model: &CoreModel,
) -> Result<Definition, Error> {
    let applying = bundle.variants.iter();
    let applying = applying.filter(|v| v.kinds.contains(kind.into()) && v.applies_to(cpu));
    let resolver = Resolver {
        bundle,
        kind,
        machine,
        cpu,
        model,
        variants: applying.collect(),
    };
    let mut columns = bundle.columns.clone();
    columns.retain(|column| column.kinds.contains(kind.into()));
    let formulas = (columns.iter().map(|column| &column.formula))
        .chain(
            columns
                .iter()
                .filter_map(|column| column.threshold.as_ref()),
        )
        .chain(bundle.checks.iter().map(|check| &check.when));

    let mut bindings = BTreeMap::new();
    for formula in formulas {
        // A formula that does not expand gives its reason when it is compiled.
        let _ = expand(formula, |symbol| {
            let key = symbol.to_string();
            if Variable::named(&key).is_some() {
                return replacement(None);
            }
            let binding = bindings.entry(key);
            replacement(Some(binding.or_insert_with(|| resolver.meaning(symbol))))
        });
    }
    let mut definition = Definition {
        columns: Vec::new(),
        checks: bundle.checks.clone(),
        bindings,
    };
    columns.retain(|column| !column.is_optional || definition.compile(&column.formula).is_ok());
    definition.columns = columns;
    match definition.why_nothing_is_measured() {
        None => Ok(definition),
        Some(reason) => Err(Error::new(Code::Unsupported, resolver.explain(reason))),
    }
}

impl Resolver<'_> {
    fn declared(&self, name: &str) -> Option<&Binding> {
        self.variants.iter().find_map(|v| v.bindings.get(name))
    }

    fn meaning(&self, symbol: &Symbol) -> Binding {
        match (self.declared(&symbol.to_string()), symbol) {
            (Some(Binding::Event(event)), _) => self.fitted(event.clone()),
            (Some(binding), _) => binding.clone(),
            (None, Symbol::Name(name)) => {
                let shown = |kinds: crate::bundle::Kinds| kinds.contains(self.kind.into());
                let mut columns = self.bundle.columns.iter();
                match columns.find(|c| c.name == *name && c.formula != *name && shown(c.kinds)) {
                    Some(column) => Binding::Formula(column.formula.clone()),
                    None => {
                        Binding::Missing(format!("{} has no event for {name}", self.model.name))
                    }
                }
            }
            (None, Symbol::Literal(name)) => {
                let value = (self.machine).literal(name, self.cpu, self.kind == Kind::System);
                let unknown = || Binding::Missing(format!("#{name} is not known on this machine"));
                value.map_or_else(unknown, Binding::Constant)
            }
            (None, Symbol::HasEvent(name)) => Binding::Constant(f64::from(matches!(
                self.meaning(&Symbol::Name(name.clone())),
                Binding::Event(_)
            ))),
            (None, Symbol::SourceCount(name)) => Binding::Constant(match self.declared(name) {
                Some(Binding::Event(Event {
                    pmu: Pmu::Named(family),
                    ..
                })) => self.machine.devices_named(family).count().max(1) as f64,
                _ => 1.0,
            }),
            (None, Symbol::CpuIdIs(id)) => {
                Binding::Constant(f64::from(id.parse().is_ok_and(|id| self.cpu.id == id)))
            }
        }
    }

    /// The event with its CPU's constraints, or why it cannot be counted.
    fn fitted(&self, mut event: Event) -> Binding {
        if event.pmu.is_core() {
            (self.model.constrain)(self.cpu, &mut event);
        }
        self.obstacle(&event)
            .map_or(Binding::Event(event), Binding::Missing)
    }

    fn obstacle(&self, event: &Event) -> Option<String> {
        let (name, cpu) = (&event.name, &self.model.name);
        if self.kind != Kind::System && !event.pmu.follows_threads() {
            return Some(format!("{name} counts for a whole socket: use type system"));
        }
        if event.pmu.is_core() {
            let usable = super::packing::usable(event.counters, self.model.general_counters);
            let is_leaderless = event.counters.share_byte().is_some() && self.model.slots.is_none();
            if usable == 0 || is_leaderless {
                return Some(format!("{cpu} has no counter for {name}"));
            }
        }
        if self.machine.is_described {
            return None;
        }
        match (&event.pmu, &self.cpu.pmu) {
            (Pmu::Core | Pmu::Generic, None) => Some(NO_PMU.into()),
            (Pmu::Core, Some(pmu)) if pmu.disowns(event.config) => {
                Some(format!("this {cpu} does not implement {name}"))
            }
            (Pmu::Named(family), _) => match self.machine.devices_named(family).next() {
                None => Some(format!(
                    "the kernel has no {family} PMU for {name}: it takes bare metal and the PMU's driver"
                )),
                Some(msr) if family == "msr" && !msr.listed_codes().contains(&event.config) => {
                    Some(format!(
                        "the msr PMU has no {name} here, as in most virtual machines"
                    ))
                }
                Some(_) => None,
            },
            _ => None,
        }
    }

    /// Why the whole bundle cannot run. `reason` is that of its first missing column.
    fn explain(&self, reason: String) -> String {
        let has_events = |variant: &Variant, test: fn(&Event) -> bool| {
            let mut bindings = variant.bindings.values();
            bindings.any(|binding| matches!(binding, Binding::Event(event) if test(event)))
        };
        let declared = self.bundle.variants.iter();
        let mut offered: Vec<&str> = Vec::new();
        for variant in declared.clone().filter(|v| has_events(v, |_| true)) {
            if !offered.contains(&variant.cpus.as_str()) {
                offered.push(&variant.cpus);
            }
        }
        if offered.is_empty() || self.variants.iter().any(|v| has_events(v, |_| true)) {
            return reason;
        }
        let unsupported = format!(
            "it has no events for this CPU, {} ({}), only for: {}. \
             `perfmon load metrics` takes a vendor's own metrics",
            self.model.name,
            self.cpu.id,
            offered.join("; ")
        );
        let lacks_pmu = self.cpu.pmu.is_none() && !self.machine.is_described;
        if lacks_pmu
            && declared
                .into_iter()
                .any(|v| has_events(v, |e| e.pmu.is_core()))
        {
            return format!("{NO_PMU}. Besides, {unsupported}");
        }
        unsupported
    }
}
