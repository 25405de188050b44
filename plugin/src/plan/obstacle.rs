//! Why an event, or a whole bundle, cannot be counted on one CPU of one machine.

use super::packing;
use crate::bundle::{Binding, Bundle, CoreModel, Event, Kind, Mode, Pmu, Registry, Variant};
use crate::error::{Cause, Code, Error, Reason};
use crate::machine::{Cpu, Device, Machine};

/// Where a PMU falls short of what the kernel lists for it. Only a trial shows these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PmuFaults {
    /// The slots counter is listed, but does not count.
    pub lacks_slots_counter: bool,
    /// The top-down register is listed, but is not there. Reading it would fault.
    pub lacks_topdown_register: bool,
    /// Those two are only unproven, since their group did not get to run in the trial.
    pub is_slots_counter_busy: bool,
    /// Some events open and run, but stay at 0.
    pub filters_events: bool,
}

/// One kind of core of one machine, for one type of run.
pub(super) struct Target<'a> {
    pub kind: Kind,
    pub machine: &'a Machine,
    pub cpu: &'a Cpu,
    pub model: &'a CoreModel,
    pub registry: &'a Registry,
    pub faults: PmuFaults,
}

impl Target<'_> {
    /// The event with its CPU's constraints, or why it cannot be counted.
    pub fn fit(&self, declared: &Event) -> Result<Event, String> {
        let mut event = declared.clone();
        if event.pmu.is_core() {
            (self.model.constrain)(self.cpu, &mut event);
        }
        event.look_up(self.machine)?;
        self.settle_zero_rules(&mut event);
        if self.kind != Kind::System && !event.pmu.follows_threads() {
            let name = &event.name;
            return Err(format!("{name} counts for a whole socket: use type system"));
        }
        let obstacle = match &event.pmu {
            Pmu::Core | Pmu::Generic | Pmu::Cache => self.core_obstacle(declared, &event),
            Pmu::Named(family) if !self.machine.is_described => self.named_obstacle(family, &event),
            _ => None,
        };
        obstacle.map_or(Ok(event), Err)
    }

    /// A count of 0 proves nothing in a mode that the measured code may never enter.
    fn settle_zero_rules(&self, event: &mut Event) {
        // By the kernel's numbers: tsc, aperf and mperf, which even reading them moves.
        let is_clock = matches!(&event.pmu, Pmu::Named(name) if name == "msr") && event.config <= 2;
        let may_stand_still = match event.mode {
            Mode::Kernel => true,
            Mode::User => self.kind == Kind::System,
            Mode::AsStarted | Mode::Both => false,
        };
        event.always_advances &= !may_stand_still;
        event.is_never_zero = (event.is_never_zero && !may_stand_still) || is_clock;
    }

    fn core_obstacle(&self, declared: &Event, event: &Event) -> Option<String> {
        let (name, cpu) = (&event.name, &self.model.name);
        let is_share = event.counters.share_byte().is_some();
        let is_slots = (self.model.slots.iter())
            .any(|slots| (&slots.pmu, slots.config) == (&event.pmu, event.config));
        if self.cpu.pmu.is_none() && !self.machine.is_described {
            return Some(self.no_pmu());
        }
        if !has_counter(self.model, event) {
            let is_unknown_to_kernel = self.cpu.pmu.iter().any(Device::has_generic_driver);
            return Some(match self.counter_by_design(declared) {
                Some(_) if is_unknown_to_kernel => format!(
                    "this kernel does not know {cpu}, and so cannot count {name}: it takes one that does"
                ),
                Some(counter) => self.machine.lacks(&counter),
                None => format!("{cpu} has no counter for {name}"),
            });
        }
        if (is_slots || is_share) && self.faults.is_slots_counter_busy {
            return Some(
                "the slots counter did not run in a trial, as when something else holds it".into(),
            );
        }
        if (is_slots || is_share) && self.faults.lacks_slots_counter {
            return Some(self.machine.lacks("a slots counter that counts"));
        }
        if is_share && self.faults.lacks_topdown_register {
            return Some(self.machine.lacks("the top-down register"));
        }
        let mut pmus = self.cpu.pmu.iter();
        let is_disowned = event.pmu == Pmu::Core && pmus.any(|pmu| pmu.disowns(event.config));
        is_disowned.then(|| match self.machine.hypervisor {
            Some(_) => format!(
                "this guest's PMU lacks {name}: the hypervisor hides it, or the CPU has none"
            ),
            None => format!("this {cpu} does not implement {name}"),
        })
    }

    /// What a CPU of this design counts it on, whatever this kernel lists.
    fn counter_by_design(&self, declared: &Event) -> Option<String> {
        let (cpu, mut event) = (self.cpu.without_pmu(), declared.clone());
        let model = self.registry.model(&cpu);
        (model.constrain)(&cpu, &mut event);
        has_counter(&model, &event).then(|| match event.counters.share_byte() {
            Some(_) => "the top-down register".into(),
            None => format!("the counter for {}", event.name),
        })
    }

    fn named_obstacle(&self, family: &str, event: &Event) -> Option<String> {
        let (name, is_guest) = (&event.name, self.machine.hypervisor.is_some());
        match self.machine.devices_named(family).next() {
            None if is_guest => Some(format!(
                "the kernel has no {family} PMU for {name}: a hypervisor gives its guests none, so it takes bare metal"
            )),
            None => Some(format!(
                "the kernel has no {family} PMU for {name}: it takes bare metal and the PMU's driver"
            )),
            Some(msr) if family == "msr" && !msr.listed_codes().contains(&event.config) => {
                Some(match is_guest {
                    true => format!("the msr PMU has no {name}: the hypervisor hides it"),
                    false => format!("the msr PMU has no {name} here"),
                })
            }
            Some(_) => None,
        }
    }

    fn no_pmu(&self) -> String {
        match self.machine.hypervisor {
            Some(hypervisor) => format!(
                "this machine has no PMU, since the hypervisor gives this guest no hardware counters: {}",
                hypervisor.remedy()
            ),
            None => {
                "this machine has no PMU: the kernel lacks a driver for its counters, or it is \
                     a virtual machine whose hypervisor hides them"
                    .into()
            }
        }
    }

    /// Why a whole bundle cannot run. `applying` are its variants for this CPU, and `first` is the
    /// reason of its first missing column.
    pub fn refusal(&self, bundle: &Bundle, applying: &[&Variant], first: String) -> Error {
        let has = |variant: &Variant, test: fn(&Event) -> bool| {
            let mut bindings = variant.bindings.values();
            bindings.any(|binding| matches!(binding, Binding::Event(event) if test(event)))
        };
        let mut offered: Vec<&str> = Vec::new();
        for variant in bundle.variants.iter().filter(|v| has(v, |_| true)) {
            if !offered.contains(&variant.cpus.as_str()) {
                offered.push(&variant.cpus);
            }
        }
        let is_for_this_cpu = offered.is_empty() || applying.iter().any(|v| has(v, |_| true));
        let needs_pmu = || bundle.variants.iter().any(|v| has(v, |e| e.pmu.is_core()));
        let cause = |reason, text| Cause { reason, text };
        let mut causes = Vec::new();
        if self.cpu.pmu.is_none() && !self.machine.is_described && needs_pmu() {
            causes.push(cause(Reason::NoPmu, self.no_pmu()));
        }
        if !is_for_this_cpu {
            let text = format!(
                "it has no events for this CPU, {} ({}), only for: {}. \
                 `perfmon load metrics` takes a vendor's own metrics",
                self.model.name,
                self.cpu.id,
                offered.join("; ")
            );
            causes.push(cause(Reason::OtherCpu, text));
        } else if causes.iter().all(|cause| cause.text != first) {
            causes = vec![cause(Reason::Other, first)];
        }
        Error::with_causes(Code::Unsupported, causes)
    }
}

fn has_counter(model: &CoreModel, event: &Event) -> bool {
    let is_leaderless = event.counters.share_byte().is_some() && model.slots.is_none();
    packing::usable(event.counters, model.general_counters) != 0 && !is_leaderless
}
