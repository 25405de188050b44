//! Gives every symbol of the loaded formulas its meaning on one kind of core.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::fault::fault;
use super::lookup::{Failure, Lookup};
use super::mapfile::cpu_id_matches;
use super::metric::{MetricEntry, Positions};
use super::spelling::Spelling;
use crate::bundle::{Binding, Event, Mode, Pmu, Variable};
use crate::error::{Code, Error};
use crate::expr::{self, Expr, MAX_NESTING, Replacement, Symbol};
use crate::memory::{Reservation, Size};

/// What `TSC` is bound to. Its own meaning depends on the type of the run.
pub(super) const TIME_STAMPS: &str = "time_stamps";
/// What `aggr_nr` of a core's event is bound to, likewise.
pub(super) const SUMMED_CPUS: &str = "summed_cpus";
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
    depth: u8,
}

pub(super) struct Binder<'a> {
    pub lookup: Lookup<'a>,
    pub bindings: BTreeMap<String, Binding>,
    /// A line for each metric whose own formula names an event that nothing defines, or closes a cycle.
    pub notes: Vec<String>,
    pub memory: &'a Reservation,
    /// By each metric's index: the parts of its [`Bound`], of which few have a problem.
    bound: Vec<Option<(Needs, u8)>>,
    problems: BTreeMap<usize, Arc<str>>,
    path: Vec<&'a MetricEntry>,
    /// Those of the metric that the last message was about, since it may have many.
    positions: RefCell<Option<(&'a MetricEntry, Positions)>>,
}

impl<'a> Binder<'a> {
    pub fn new(lookup: Lookup<'a>, memory: &'a Reservation) -> Result<Self, Error> {
        let metrics = lookup.tables.metrics.len();
        memory.take(Size::block(metrics * size_of::<Option<(Needs, u8)>>()))?;
        Ok(Self {
            lookup,
            bindings: BTreeMap::new(),
            notes: Vec::new(),
            memory,
            bound: vec![None; metrics],
            problems: BTreeMap::new(),
            path: Vec::new(),
            positions: RefCell::default(),
        })
    }

    pub fn insert(&mut self, key: String, binding: Binding) -> Result<(), Error> {
        self.memory.take(binding.size(&key))?;
        self.bindings.insert(key, binding);
        Ok(())
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        let index = self.lookup.tables.metric_index(&name.to_lowercase());
        index.filter(|_| Variable::named(name).is_none())
    }

    fn metric_named(&self, name: &str) -> Option<&'a MetricEntry> {
        Some(&self.lookup.tables.metrics[self.index_of(name)?])
    }

    fn bound(&self, index: usize) -> Option<Bound> {
        let (needs, depth) = self.bound[index]?;
        let problem = self.problems.get(&index).cloned();
        Some(Bound {
            needs,
            problem,
            depth,
        })
    }

    /// Binds what the metric of this index uses. It fails on references that nest too deep, or on a
    /// cycle in the user's own files.
    pub fn metric(&mut self, index: usize) -> Result<Bound, Error> {
        if let Some(bound) = self.bound(index) {
            return Ok(bound);
        }
        let metrics = &self.lookup.tables.metrics;
        let (metric, mut depth) = (&*metrics[index], 0);
        self.path.push(metric);
        for (other, name) in self.references(metric)? {
            if !self.can_follow(index, &name, other)? {
                continue;
            }
            depth = depth.max(self.metric(other)?.depth + 1);
            self.check_reference(metric, &name, &metrics[other], depth.into())?;
        }
        self.path.pop();
        self.summarise(index, depth)
    }

    /// Not if that closes a cycle in a vendor's files, which then costs only the metrics on it.
    fn can_follow(&mut self, index: usize, name: &str, other: usize) -> Result<bool, Error> {
        let metrics = &self.lookup.tables.metrics;
        match self.check_reference(&metrics[index], name, &metrics[other], 0) {
            Err(error) if metrics[index].is_a_vendors && error.code() == Code::Invalid => {
                let note = error.to_string();
                let entry = Size::of_entry::<(usize, Arc<str>)>();
                self.memory.take(entry + Size::of_texts([&note, &note]))?;
                self.problems.insert(index, note.as_str().into());
                self.memory.grow(&mut self.notes)?;
                self.notes.push(note);
                Ok(false)
            }
            checked => checked.map(|()| true),
        }
    }

    /// The metrics that `metric` names, each as its index and as it is spelt.
    fn references(&self, metric: &MetricEntry) -> Result<Vec<(usize, String)>, Error> {
        let formulas = [metric.formula()].into_iter().chain(metric.threshold());
        // Binding it holds a few forms of its formulas, and messages with its name.
        let working = formulas.map(expr::working_size).sum::<Size>() + metric.size() * 4;
        self.memory.keep_free(working * 2)?;
        let mut references = Vec::new();
        for symbol in metric.expr().symbols() {
            if let Symbol::Name(name) = symbol
                && let Some(other) = self.index_of(name)
            {
                self.memory.take(Size::new(64 + name.len(), 2))?;
                references.push((other, name.clone()));
            }
        }
        Ok(references)
    }

    fn check_reference(
        &self,
        metric: &MetricEntry,
        name: &str,
        other: &MetricEntry,
        depth: usize,
    ) -> Result<(), Error> {
        let place = || metric.place_of(name, &metric.positions());
        if let Some(start) = self.path.iter().position(|m| std::ptr::eq(*m, other)) {
            let names = self.path[start..].iter().chain([&other]);
            let names: Vec<_> = names.map(|metric| metric.name()).collect();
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

    fn summarise(&mut self, index: usize, depth: u8) -> Result<Bound, Error> {
        let metric = &*self.lookup.tables.metrics[index];
        let expr = metric.expr();
        self.bind_all(&expr, metric)?;
        let mut bound = Bound {
            depth,
            problem: self.problems.get(&index).cloned(),
            ..Bound::default()
        };
        let live = expr.expand(|symbol| match symbol {
            Symbol::Name(_) => Replacement::Keep,
            _ => (self.constant(symbol)).map_or(Replacement::Keep, Replacement::Constant),
        });
        let live = live.unwrap_or_else(|_| expr.clone());
        for symbol in expr.symbols() {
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
            let (needs, problem) = match self.index_of(name) {
                Some(other) => {
                    (self.bound(other)).map_or_else(Default::default, |b| (b.needs, b.problem))
                }
                None => (self.needs_of(name), self.problem_with(name, metric)?),
            };
            bound.needs |= needs;
            bound.problem = bound.problem.or(problem);
        }
        let threshold = metric.threshold().unwrap_or_default();
        let threshold: Expr = threshold.parse().unwrap_or_default();
        self.bind_all(&threshold, metric)?;
        for symbol in threshold.symbols() {
            self.problem_with(&symbol.to_string(), metric)?;
        }
        self.bound[index] = Some((bound.needs, depth));
        if let Some(problem) = &bound.problem {
            (self.memory)
                .take(Size::of_entry::<(usize, Arc<str>)>() + Size::of_texts([problem]))?;
            self.problems.insert(index, problem.clone());
        }
        Ok(bound)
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
            Some(_) if Symbol::aggregated_event(name).is_some() => Needs::empty(),
            Some(_) => Needs::TIME_STAMPS,
            None => Needs::OTHER_INPUT,
        }
    }

    fn problem_with(
        &mut self,
        name: &str,
        metric: &'a MetricEntry,
    ) -> Result<Option<Arc<str>>, Error> {
        let Some(Binding::Missing(reason)) = self.bindings.get(name) else {
            return Ok(None);
        };
        if !matches!(self.lookup.event(name), Err(Failure::Unknown)) || is_tool_event(name) {
            return Ok(Some(reason.as_str().into()));
        }
        let reason = self.unknown_event(metric, name);
        if (self.notes.last()).is_none_or(|last| !last.starts_with(&metric.place())) {
            self.memory.take(Size::of_texts([&reason]))?;
            self.memory.grow(&mut self.notes)?;
            self.notes.push(reason.clone());
        }
        Ok(Some(reason.into()))
    }

    fn unknown_event(&self, metric: &'a MetricEntry, name: &str) -> String {
        let mut last = self.positions.borrow_mut();
        last.take_if(|(last, _)| !std::ptr::eq(*last, metric));
        let (_, positions) = last.get_or_insert_with(|| (metric, metric.positions()));
        let place = metric.place_of(name, positions);
        [
            &place,
            ": unknown event ",
            name,
            "; neither the kernel nor a loaded file defines it",
        ]
        .concat()
    }

    /// Binds each symbol of a formula of `metric` that has no binding yet.
    pub fn bind_all(&mut self, expr: &Expr, metric: &'a MetricEntry) -> Result<(), Error> {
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
                self.memory
                    .take(expr::working_size(text) + Size::of_list(&waiting))?;
                waiting.extend(text.parse::<Expr>().unwrap_or_default().symbols().to_vec());
            }
            self.insert(key, binding)?;
        }
        Ok(())
    }

    /// None for what the planner knows itself: variables and literals.
    fn meaning(&self, symbol: &Symbol, user: &'a MetricEntry) -> Option<Binding> {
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
        Some(if let Some(event) = Symbol::aggregated_event(name) {
            match self.lookup.event(event).map(|it| it.pmu) {
                Ok(ref pmu @ Pmu::Named(ref family)) if !pmu.follows_threads() => {
                    let boxes = machine.devices_named(family);
                    let sockets = boxes.map(|it| it.cpumask.as_ref().map_or(1, Vec::len));
                    (sockets.sum::<usize>().max(1) as f64).into()
                }
                _ => SUMMED_CPUS.into(),
            }
        } else if let Some(metric) = self.metric_named(name) {
            Binding::Formula(self.formula(metric))
        } else if let Some(metric) = in_both_modes.and_then(|name| self.metric_named(name)) {
            Binding::Formula(self.in_both_modes(&self.formula(metric)))
        } else if self.is_time_stamps(name) {
            TIME_STAMPS.into()
        } else if is_tool_event(name) {
            Binding::Missing(format!("{name} is not measured here; use task\\-clock"))
        } else {
            match self.lookup.event(name) {
                Ok(event) => event.into(),
                Err(Failure::Refused(reason)) => Binding::Missing(reason),
                Err(Failure::Unknown) => Binding::Missing(self.unknown_event(user, name)),
            }
        })
    }

    /// Intel's metrics get the clock's rate from `TSC / duration_time`, which holds only for one
    /// CPU that is always busy. Beside `TSC`, the duration is therefore the time that it covers.
    pub fn formula(&self, metric: &MetricEntry) -> String {
        let formula = metric.formula();
        let names = || expr::names(formula).into_iter();
        let may_name_it = formula.to_ascii_lowercase().contains("tsc");
        if !(may_name_it && names().any(|(_, name)| self.is_time_stamps(&name))) {
            return formula.into();
        }
        expr::rename(formula, |name| {
            let meant = self.metric_named(name).map_or(name, MetricEntry::formula);
            (meant == "duration_time").then(|| format!("({TIME_STAMPS} / #system_tsc_freq)"))
        })
    }

    /// A row of a hybrid CPU covers one kind of core, so `cpu=` with its own kind changes nothing.
    fn is_time_stamps(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        let kind = (name.strip_prefix("msr@tsc,cpu=")).and_then(|rest| rest.strip_suffix('@'));
        let is_own = |kind| matches!(self.lookup.pmu(kind), Ok(Pmu::Core));
        name == "tsc" || name == "msr@tsc@" || kind.is_some_and(is_own)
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

/// The msr PMU and tracepoints cannot leave the kernel out.
fn counts_in_kernel(event: &Event) -> bool {
    event.mode == Mode::Kernel || matches!(event.pmu, Pmu::Named(_)) && event.pmu.follows_threads()
}

fn is_tool_event(name: &str) -> bool {
    name == "user_time" || name == "system_time"
}
