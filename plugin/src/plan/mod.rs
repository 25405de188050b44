//! Fits a bundle to a CPU: which events its columns need there, and in which groups.

mod compiler;
mod definition;
mod obstacle;
mod packing;
mod resolve;

use serde::{Deserialize, Serialize};

pub(crate) use compiler::{Compiler, Parts, Program};
pub use definition::{Definition, Formula, Input};
#[doc(hidden)]
pub use obstacle::PmuFaults;
pub use packing::MAX_GROUP;

use crate::bundle::{
    Binding, Bundle, CoreModel, Counters, Event, Grouping, Kind, Registry, Variable,
};
use crate::error::{Code, Error};
use crate::machine::{CoreKind, Cpu, Machine};

/// The most events in one bundle.
pub const MAX_EVENTS: usize = 1024;

/// A bundle as it is counted on one kind of core.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// The kind of core.
    pub core: CoreKind,
    /// The columns, and what their names mean here.
    pub definition: Definition,
    /// Each event to count, once.
    pub events: Vec<Event>,
    /// Indexes of the events that are counted together. The first of each is its leader.
    pub groups: Vec<Vec<usize>>,
    /// Whether the PMU was seen to leave some events at 0, so that no count of 0 can be trusted.
    #[serde(default)]
    pub filters_events: bool,
}

impl Plan {
    /// The descriptors that it takes on each thread, CPU or box.
    pub(crate) fn descriptors(&self) -> usize {
        self.groups.iter().map(Vec::len).sum()
    }

    /// The events of one group, its leader first.
    pub(crate) fn events_of(&self, group: usize) -> impl Iterator<Item = &Event> {
        self.groups[group].iter().map(|&event| &self.events[event])
    }

    /// Whether a column that can be measured here uses a variable that passes `test`.
    pub(crate) fn uses(&self, test: impl Fn(Variable) -> bool) -> bool {
        (self
            .definition
            .column_inputs()
            .flat_map(|it| it.1)
            .flatten())
        .any(|input| matches!(input, Input::Variable(variable) if test(variable)))
    }
}

/// Plans a bundle, and plans it again as a start finds out what the PMU really allows.
#[derive(Clone, Debug)]
pub struct Planner {
    definition: Definition,
    cpu: Cpu,
    model: CoreModel,
    held: packing::Held,
    filters_events: bool,
    /// Why it does not use the bundle's first choice of events, if it does not.
    pub(crate) fallback: Option<String>,
}

impl Planner {
    /// A planner for `bundle` on one of the machine's kinds of core, or why it cannot run there.
    pub fn new(
        bundle: &Bundle,
        kind: Kind,
        machine: &Machine,
        cpu: &Cpu,
        registry: &Registry,
    ) -> Result<Self, Error> {
        Self::around(PmuFaults::default(), bundle, kind, machine, cpu, registry)
    }

    /// A planner that avoids what a trial has found the PMU to lack.
    pub(crate) fn around(
        faults: PmuFaults,
        bundle: &Bundle,
        kind: Kind,
        machine: &Machine,
        cpu: &Cpu,
        registry: &Registry,
    ) -> Result<Self, Error> {
        let model = registry.model(cpu);
        let target = obstacle::Target {
            kind,
            machine,
            cpu,
            model: &model,
            registry,
            faults,
        };
        let (definition, fallback) = resolve::resolve(bundle, &target)?;
        Ok(Self {
            definition,
            cpu: cpu.clone(),
            model,
            held: packing::Held::default(),
            filters_events: faults.filters_events,
            fallback,
        })
    }

    /// The bundle's columns on this CPU.
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// Whether it counts anything on the core's own PMU.
    pub(crate) fn needs_the_core(&self) -> bool {
        let mut bindings = self.definition.bindings.values();
        bindings.any(|binding| matches!(binding, Binding::Event(event) if event.pmu.is_core()))
    }

    /// Whether it counts anything at all, besides the clock.
    pub(crate) fn has_events(&self) -> bool {
        (self.definition.bindings.values()).any(|binding| matches!(binding, Binding::Event(_)))
    }

    /// The fewest groups that hold the events, with each column's in one group where they fit.
    pub fn plan(&self) -> Result<Plan, Error> {
        let mut events: Vec<Event> = Vec::new();
        let mut wishes = Vec::new();
        let mut compiler = Compiler::new(&self.definition);
        for column in &self.definition.columns {
            let Ok(inputs) = compiler.inputs(&column.formula) else {
                continue;
            };
            let wish = inputs
                .iter()
                .filter_map(Input::event)
                .map(|event| intern(&mut events, event));
            let wish: Vec<_> = wish.collect();
            if column.grouping == Grouping::Together {
                wishes.push(wish);
            }
            if events.len() > MAX_EVENTS {
                let message = format!("it needs over {MAX_EVENTS} events; start a part of it");
                return Err(Error::new(Code::Limit, message));
            }
        }
        let thresholds = self.definition.columns.iter();
        let thresholds = thresholds.filter_map(|column| column.threshold.as_ref());
        for inputs in thresholds.flat_map(|text| compiler.inputs(text)) {
            for event in inputs.iter().filter_map(Input::event) {
                intern(&mut events, event);
            }
        }
        let has_shares = events.iter().any(|e| e.counters.share_byte().is_some());
        let slots = (self.model.slots.clone().filter(|_| has_shares)).map(|mut slots| {
            (self.model.constrain)(&self.cpu, &mut slots);
            intern(&mut events, &slots)
        });
        let pmu = packing::Capacity {
            general: self.model.general_counters,
            slots,
            held: self.held,
        };
        Ok(Plan {
            core: self.cpu.kind.clone(),
            definition: self.definition.clone(),
            groups: packing::pack(&events, &wishes, &pmu),
            events,
            filters_events: self.filters_events,
        })
    }

    /// Leaves one more counter to others, first the fixed one that a watchdog takes.
    /// Returns false when there is none left to give up.
    pub fn give_up_a_counter(&mut self) -> bool {
        let mut cycles = Event::cycles();
        (self.model.constrain)(&self.cpu, &mut cycles);
        self.held.grow(cycles.counters, self.model.general_counters)
    }

    /// Goes on with all counters again, but without an event that only some of them can count.
    pub(crate) fn exclude_confined(&mut self, event: &Event) -> bool {
        let usable = |counters| packing::usable(counters, self.model.general_counters);
        let is_confined = usable(Counters::GENERAL) & !usable(event.counters) != 0;
        self.held = packing::Held::default();
        let reason = format!(
            "something else holds the counters that can count {}",
            event.name
        );
        is_confined && self.exclude(event, &reason)
    }

    /// Goes on without an event that the kernel refused, if that leaves anything to measure.
    pub(crate) fn exclude(&mut self, refused: &Event, reason: &str) -> bool {
        let leads_shares = (self.model.slots.iter()).any(|s| s.counts_the_same_as(refused));
        for binding in self.definition.bindings.values_mut() {
            if matches!(binding, Binding::Event(event) if event.counts_the_same_as(refused)
                || (leads_shares && event.counters.share_byte().is_some()))
            {
                *binding = Binding::Missing(reason.into());
            }
        }
        self.definition.why_nothing_is_measured().is_none()
    }
}

fn intern(events: &mut Vec<Event>, event: &Event) -> usize {
    match events.iter().position(|e| e.counts_the_same_as(event)) {
        Some(index) => {
            events[index].always_advances |= event.always_advances;
            events[index].is_never_zero |= event.is_never_zero;
            index
        }
        None => {
            // Reports key counts by name, and a filter can make two events of one name.
            let is_free = |name: &String| events.iter().all(|other| other.name != *name);
            let mut names = (2..).map(|number| format!("{}#{number}", event.name));
            let name = Some(event.name.clone())
                .filter(is_free)
                .or_else(|| names.find(is_free));
            events.push(Event {
                name: name.unwrap_or_default(),
                ..event.clone()
            });
            events.len() - 1
        }
    }
}
