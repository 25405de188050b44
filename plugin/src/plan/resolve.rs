//! Finds what each symbol of a bundle means on one CPU of one machine.

use std::collections::BTreeMap;

use super::compiler::Compiler;
use super::definition::Definition;
use super::obstacle::Target;
use crate::bundle::{Binding, Bundle, Event, Kind, Mode, Pmu, Variable, Variant};
use crate::error::Error;
use crate::expr::{Expr, Symbol};

struct Resolver<'a> {
    bundle: &'a Bundle,
    target: &'a Target<'a>,
    /// Those for this CPU, in order of precedence.
    variants: Vec<&'a Variant>,
    bindings: BTreeMap<String, Binding>,
    /// Why other events count in place of the bundle's first choice, if they do.
    fallback: Option<String>,
}

/// The bundle's columns here, and why they do not use its first choice of events, if they do not.
pub(super) fn resolve(
    bundle: &Bundle,
    target: &Target,
) -> Result<(Definition, Option<String>), Error> {
    let mut resolver = Resolver::new(bundle, target);
    let mut columns = bundle.columns.clone();
    columns.retain(|column| column.kinds.contains(target.kind.into()));
    let thresholds = columns
        .iter()
        .filter_map(|column| column.threshold.as_ref());
    let formulas = (columns.iter().map(|column| &column.formula))
        .chain(thresholds)
        .chain(bundle.checks.iter().map(|check| &check.when))
        .chain(&bundle.never_zero);
    formulas.for_each(|formula| resolver.bind_all(formula));
    let mut definition = Definition {
        columns: Vec::new(),
        checks: bundle.checks.clone(),
        never_zero: bundle.never_zero.clone(),
        bindings: resolver.bindings,
    };
    let mut compiler = Compiler::new(&definition);
    columns.retain(|column| !column.is_optional || compiler.inputs(&column.formula).is_ok());
    definition.columns = columns;
    match definition.why_nothing_is_measured() {
        None => Ok((definition, resolver.fallback)),
        Some(reason) => Err(target.refusal(bundle, &resolver.variants, reason)),
    }
}

impl<'a> Resolver<'a> {
    fn new(bundle: &'a Bundle, target: &'a Target<'a>) -> Self {
        let applies =
            |v: &&Variant| v.kinds.contains(target.kind.into()) && v.applies_to(target.cpu);
        let (mut variants, mut last, mut fallback) = (Vec::new(), Vec::new(), None);
        for variant in bundle.variants.iter().filter(applies) {
            let mut bindings = variant.bindings.values().filter(|_| variant.is_optional);
            let obstacle = bindings.find_map(|binding| match binding {
                Binding::Event(event) => target.fit(event).err(),
                _ => None,
            });
            // One that gives way stays in the list, so that it explains a name that no other binds.
            match obstacle {
                Some(_) => last.push(variant),
                None => variants.push(variant),
            }
            fallback = fallback.or(obstacle);
        }
        variants.append(&mut last);
        Self {
            bundle,
            target,
            variants,
            bindings: BTreeMap::new(),
            fallback,
        }
    }

    /// Binds all that a formula leads to, except variables, which the hook or the clock supplies.
    fn bind_all(&mut self, formula: &str) {
        // A formula that does not parse gives its reason when it is compiled.
        let symbols = |text: &str| {
            let expr = text.parse::<Expr>().unwrap_or_default();
            Vec::from_iter(expr.symbols().iter().rev().cloned())
        };
        let mut waiting = symbols(formula);
        while let Some(symbol) = waiting.pop() {
            let key = symbol.to_string();
            if Variable::named(&key).is_none() && !self.bindings.contains_key(&key) {
                let meaning = self.meaning(&symbol);
                if let Binding::Formula(text) = &meaning {
                    waiting.extend(symbols(text));
                }
                self.bindings.insert(key, meaning);
            }
        }
    }

    fn declared(&self, name: &str) -> Option<&'a Binding> {
        self.variants.iter().find_map(|v| v.bindings.get(name))
    }

    fn meaning(&mut self, symbol: &Symbol) -> Binding {
        let Target {
            kind, machine, cpu, ..
        } = *self.target;
        match (self.declared(&symbol.to_string()), symbol) {
            (Some(Binding::Event(event)), _) => match self.target.fit(event) {
                Ok(event) => Binding::Event(event),
                Err(obstacle) => self.substitute(event, obstacle),
            },
            (Some(binding), _) => binding.clone(),
            (None, Symbol::Name(name)) => {
                let mut columns = self.bundle.columns.iter();
                let column = columns.find(|c| {
                    c.name == *name && c.formula != *name && c.kinds.contains(kind.into())
                });
                let cpu = &self.target.model.name;
                let missing = || Binding::Missing(format!("{cpu} has no event for {name}"));
                column.map_or_else(missing, |column| Binding::Formula(column.formula.clone()))
            }
            (None, Symbol::Literal(name)) => {
                let value = machine.literal(name, cpu, kind == Kind::System);
                let unknown = || Binding::Missing(format!("#{name} is not known on this machine"));
                value.map_or_else(unknown, Binding::Constant)
            }
            (None, Symbol::HasEvent(name)) => Binding::Constant(f64::from(matches!(
                self.declared(name),
                Some(Binding::Event(event)) if self.target.fit(event).is_ok()
            ))),
            (None, Symbol::SourceCount(name)) => Binding::Constant(match self.declared(name) {
                Some(Binding::Event(Event {
                    pmu: Pmu::Named(family),
                    ..
                })) => machine.devices_named(family).count().max(1) as f64,
                _ => 1.0,
            }),
            (None, Symbol::CpuIdIs(id)) => {
                Binding::Constant(f64::from(id.parse().is_ok_and(|id| cpu.id == id)))
            }
        }
    }

    /// What the general counters can give in place of an event that has this obstacle.
    fn substitute(&mut self, wanted: &Event, obstacle: String) -> Binding {
        let terms = (self.target.model.substitute)(self.target.cpu, wanted).into_iter();
        let terms =
            terms.map(|(factor, event)| Ok((factor, self.target.fit(&event.mode(wanted.mode))?)));
        let terms: Vec<_> = terms.collect::<Result<_, String>>().unwrap_or_default();
        let binding = match &terms[..] {
            [] => return Binding::Missing(obstacle),
            [(1.0, event)] => Binding::Event(event.clone()),
            _ => {
                let modifiers = match wanted.mode {
                    Mode::AsStarted => "",
                    Mode::User => ":u",
                    Mode::Kernel => ":k",
                    Mode::Both => ":uk",
                };
                let sum = terms.into_iter().map(|(factor, event)| {
                    let name = format!("general:{}{modifiers}", event.name);
                    let term = format!("({factor}) * {name}");
                    self.bindings.insert(name, event.into());
                    term
                });
                // A count is never negative, though a difference of counts may be by a little.
                Binding::Formula(format!("max(0, {})", sum.collect::<Vec<_>>().join(" + ")))
            }
        };
        self.fallback.get_or_insert(obstacle);
        binding
    }
}
