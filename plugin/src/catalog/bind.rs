//! Gives every symbol of the loaded formulas its meaning on one kind of core.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::entry::MetricEntry;
use super::file::fault;
use super::lookup::{Failure, Lookup, Spelling};
use super::tree::cpu_id_matches;
use crate::bundle::{Binding, Event, Mode, Pmu, Variable};
use crate::error::{Code, Error};
use crate::expr::{self, Expr, MAX_NESTING, Replacement, Symbol};

/// What `TSC` is bound to. Its own meaning depends on the type of the run.
pub(super) const TIME_STAMPS: &str = "time_stamps";
/// After the name of an event or a metric: count it in both user mode and the kernel.
const BOTH_MODES: &str = ":uk";

bitflags::bitflags! {
    /// What a formula takes, with all that it refers to, in the branches that apply here.
    #[derive(Clone, Copy, Debug, Default)]
    pub(super) struct Needs: u8 {
        const CORE = 1;
        const UNCORE = 1 << 1;
        const OTHER_INPUT = 1 << 2;
        const TIME_STAMPS = 1 << 3;
        const CPU_COUNT = 1 << 4;
        /// An event that counts in the kernel whatever the user starts.
        const KERNEL = 1 << 5;
        /// An event in a branch that does not apply.
        const EXCLUDED_EVENT = 1 << 6;
    }
}

/// What is known of a metric once its symbols are bound.
#[derive(Clone, Default)]
pub(super) struct Bound {
    pub needs: Needs,
    /// Why it has no value here.
    pub problem: Option<Arc<str>>,
    /// The length of its longest chain of references.
    depth: usize,
}

pub(super) struct Binder<'a> {
    pub lookup: Lookup<'a>,
    pub bindings: BTreeMap<String, Binding>,
    /// A line for each metric whose own formula names an event that nothing defines.
    pub unknown_events: Vec<String>,
    bound: BTreeMap<&'a str, Bound>,
    path: Vec<&'a MetricEntry>,
}

impl<'a> Binder<'a> {
    pub fn new(lookup: Lookup<'a>) -> Self {
        Self {
            lookup,
            bindings: BTreeMap::new(),
            unknown_events: Vec::new(),
            bound: BTreeMap::new(),
            path: Vec::new(),
        }
    }

    fn metric_named(&self, name: &str) -> Option<&'a MetricEntry> {
        let metric = self.lookup.tables.metrics.get(&name.to_lowercase());
        metric
            .filter(|_| Variable::named(name).is_none())
            .map(|m| &**m)
    }

    /// Binds what `metric` uses. It fails on a cycle, or on references that nest too deep.
    pub fn metric(&mut self, metric: &'a MetricEntry) -> Result<Bound, Error> {
        if let Some(bound) = self.bound.get(metric.name.as_str()) {
            return Ok(bound.clone());
        }
        self.path.push(metric);
        let mut depth = 0;
        for symbol in metric.expr.symbols() {
            if let Symbol::Name(name) = symbol
                && let Some(other) = self.metric_named(name)
            {
                self.check_reference(metric, name, other, 0)?;
                depth = depth.max(self.metric(other)?.depth + 1);
                self.check_reference(metric, name, other, depth)?;
            }
        }
        self.path.pop();
        Ok(self.summarise(metric, depth))
    }

    fn check_reference(
        &self,
        metric: &MetricEntry,
        name: &str,
        other: &MetricEntry,
        depth: usize,
    ) -> Result<(), Error> {
        let place = || metric.place_of(name);
        if let Some(start) = self.path.iter().position(|m| m.name == other.name) {
            let names = self.path[start..].iter().chain([&other]);
            let names: Vec<_> = names.map(|metric| metric.name.as_str()).collect();
            let names = names.join(" -> ");
            let problem = format!("metrics refer to each other in a cycle: {names}");
            return Err(fault(place(), problem));
        }
        // A column and a threshold each add a level of their own.
        if self.path.len().max(depth) > MAX_NESTING - 2 {
            let problem = format!("references nest too deep; the limit is {MAX_NESTING} levels");
            return Err(Error::new(Code::Limit, fault(place(), problem).to_string()));
        }
        Ok(())
    }

    fn summarise(&mut self, metric: &'a MetricEntry, depth: usize) -> Bound {
        self.bind_all(&metric.expr, metric);
        let mut bound = Bound {
            depth,
            ..Bound::default()
        };
        let live = metric.expr.expand(|symbol| match symbol {
            Symbol::Name(_) => Replacement::Keep,
            _ => (self.constant(symbol)).map_or(Replacement::Keep, Replacement::Constant),
        });
        let live = live.unwrap_or_else(|_| metric.expr.clone());
        for symbol in metric.expr.symbols() {
            match symbol {
                Symbol::Literal(name) if name.starts_with("num_") => {
                    bound.needs |= Needs::CPU_COUNT
                }
                Symbol::Name(_) => bound.needs |= Needs::EXCLUDED_EVENT,
                _ => {}
            }
        }
        for symbol in live.symbols() {
            let Symbol::Name(name) = symbol else { continue };
            let (needs, problem) = match self.metric_named(name) {
                Some(other) => (self.bound.get(other.name.as_str()))
                    .map_or_else(Default::default, |b| (b.needs, b.problem.clone())),
                None => (self.needs_of(name), self.problem_with(name, metric)),
            };
            bound.needs |= needs;
            bound.problem = bound.problem.or(problem);
        }
        let threshold = metric.threshold.as_deref().unwrap_or_default();
        let threshold: Expr = threshold.parse().unwrap_or_default();
        self.bind_all(&threshold, metric);
        for symbol in threshold.symbols() {
            self.problem_with(&symbol.to_string(), metric);
        }
        self.bound.insert(&metric.name, bound.clone());
        bound
    }

    /// The value of a literal or a query, unless it depends on the type of the run.
    fn constant(&self, symbol: &Symbol) -> Option<f64> {
        match (symbol, self.bindings.get(&symbol.to_string())) {
            (_, Some(Binding::Constant(value))) => Some(*value),
            (Symbol::Literal(name), _) => {
                let is_switch = ["smt_on", "has_pmem"].contains(&name.to_lowercase().as_str());
                let cpu = &self.lookup.tables.cpu;
                is_switch.then(|| self.lookup.machine.literal(name, cpu, false))?
            }
            _ => None,
        }
    }

    fn needs_of(&self, name: &str) -> Needs {
        let of_pmu = |pmu: &Pmu| match pmu {
            core if core.is_core() => Needs::CORE,
            other if other.follows_threads() => Needs::OTHER_INPUT,
            _ => Needs::UNCORE,
        };
        match self.bindings.get(name) {
            Some(Binding::Event(event)) if counts_in_kernel(event) => {
                of_pmu(&event.pmu) | Needs::KERNEL
            }
            Some(Binding::Event(event)) => of_pmu(&event.pmu),
            Some(Binding::Missing(_)) => {
                let pmu = Spelling::of(name).ok().and_then(|spelling| {
                    let named = || {
                        self.lookup
                            .pmu(spelling.terms.and(Some(spelling.head))?)
                            .ok()
                    };
                    self.lookup.owner(spelling.head).or_else(named)
                });
                // Intel names its uncore events so, and some metrics name ones that it left out.
                let by_name = [Needs::CORE, Needs::UNCORE][usize::from(name.starts_with("UNC_"))];
                pmu.map_or(by_name, |pmu| of_pmu(&pmu))
            }
            Some(_) => Needs::TIME_STAMPS,
            None => Needs::OTHER_INPUT,
        }
    }

    fn problem_with(&mut self, name: &str, metric: &MetricEntry) -> Option<Arc<str>> {
        let Some(Binding::Missing(reason)) = self.bindings.get(name) else {
            return None;
        };
        if !matches!(self.lookup.event(name), Err(Failure::Unknown)) || is_tool_event(name) {
            return Some(reason.as_str().into());
        }
        let reason = unknown_event(metric, name);
        if (self.unknown_events.last()).is_none_or(|last| !last.starts_with(&metric.place())) {
            self.unknown_events.push(reason.clone());
        }
        Some(reason.into())
    }

    /// Binds each symbol of a formula of `metric` that has no binding yet.
    pub fn bind_all(&mut self, expr: &Expr, metric: &MetricEntry) {
        let mut waiting = expr.symbols().to_vec();
        while let Some(symbol) = waiting.pop() {
            let key = symbol.to_string();
            if self.bindings.contains_key(&key) {
                continue;
            }
            let Some(binding) = self.meaning(&symbol, metric) else {
                continue;
            };
            if let Binding::Formula(text) = &binding
                && key.ends_with(BOTH_MODES)
            {
                waiting.extend(text.parse::<Expr>().unwrap_or_default().symbols().to_vec());
            }
            self.bindings.insert(key, binding);
        }
    }

    /// None for what the planner knows itself: variables and literals.
    fn meaning(&self, symbol: &Symbol, user: &MetricEntry) -> Option<Binding> {
        let machine = self.lookup.machine;
        let boxes = |name: &str| match self.lookup.event(name).ok()?.pmu {
            Pmu::Named(family) => Some(machine.devices_named(&family).count()),
            _ => Some(1),
        };
        let name = match symbol {
            Symbol::Name(name) if Variable::named(name).is_none() => name,
            Symbol::Name(_) | Symbol::Literal(_) => return None,
            Symbol::HasEvent(name) => {
                let is_there = boxes(name).is_some_and(|count| count > 0 || machine.is_described);
                return Some(f64::from(is_there).into());
            }
            Symbol::SourceCount(name) => {
                return Some((boxes(name).unwrap_or(1).max(1) as f64).into());
            }
            Symbol::CpuIdIs(text) => {
                return Some(f64::from(cpu_id_matches(text, &self.lookup.tables.cpu.id)).into());
            }
        };
        let in_both_modes = name.strip_suffix(BOTH_MODES);
        Some(if let Some(metric) = self.metric_named(name) {
            Binding::Formula(self.formula(metric))
        } else if let Some(metric) = in_both_modes.and_then(|name| self.metric_named(name)) {
            Binding::Formula(self.in_both_modes(&self.formula(metric)))
        } else if is_time_stamps(name) {
            TIME_STAMPS.into()
        } else if is_tool_event(name) {
            Binding::Missing(format!("{name} is not measured here; use task\\-clock"))
        } else {
            match self.lookup.event(name) {
                Ok(event) => event.into(),
                Err(Failure::Refused(reason)) => Binding::Missing(reason),
                Err(Failure::Unknown) => Binding::Missing(unknown_event(user, name)),
            }
        })
    }

    /// Intel's metrics get the clock's rate from `TSC / duration_time`, which holds only for one
    /// CPU that is always busy. Beside `TSC`, the duration is therefore the time that it covers.
    pub fn formula(&self, metric: &MetricEntry) -> String {
        let mut symbols = metric.expr.symbols().iter();
        if !symbols.any(|symbol| matches!(symbol, Symbol::Name(name) if is_time_stamps(name))) {
            return metric.formula.clone();
        }
        expr::rename(&metric.formula, |name| {
            let meant = self.metric_named(name).map_or(name, |m| &m.formula);
            (meant == "duration_time").then(|| format!("({TIME_STAMPS} / #system_tsc_freq)"))
        })
    }

    /// A kernel count over a count of user mode alone would be a share of the wrong whole.
    pub fn in_both_modes(&self, formula: &str) -> String {
        expr::rename(formula, |name| {
            let follows_the_run = self.metric_named(name).is_some()
                || self.lookup.event(name).is_ok_and(|event| {
                    event.mode == Mode::AsStarted && !matches!(event.pmu, Pmu::Named(_))
                });
            let is_plain = Spelling::of(name).is_ok_and(|s| s.modifiers.is_empty());
            (follows_the_run && is_plain).then(|| expr::escape(name) + BOTH_MODES)
        })
    }
}

/// The msr PMU cannot leave the kernel out.
fn counts_in_kernel(event: &Event) -> bool {
    event.mode == Mode::Kernel || matches!(&event.pmu, Pmu::Named(name) if name == "msr")
}

fn is_time_stamps(name: &str) -> bool {
    name.eq_ignore_ascii_case("tsc") || name.eq_ignore_ascii_case("msr@tsc@")
}

fn is_tool_event(name: &str) -> bool {
    name == "user_time" || name == "system_time"
}

fn unknown_event(metric: &MetricEntry, name: &str) -> String {
    format!(
        "{}: unknown event {name}; neither the kernel nor a loaded file defines it",
        metric.place_of(name)
    )
}
