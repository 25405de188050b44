//! Plans a bundle's events for each kind of core, and tries them before any worker is touched.

use std::sync::Arc;

use crate::bundle::{Bundle, Kind, Registry};
use crate::counters::{Encoder, Proven, find_faults, prove};
use crate::error::{Code, Error};
use crate::machine::Machine;
use crate::plan::{Planner, PmuFaults};
use crate::sys::thread;
use crate::text::some_of;

/// A bundle planned for each kind of core, before anything has been tried.
pub(crate) struct RunPlan<'a> {
    bundle: &'a Arc<Bundle>,
    kind: Kind,
    machine: &'a Arc<Machine>,
    registry: &'a Registry,
    /// One, unless the plan depends on the kind of core and there are several.
    planners: Vec<Result<Planner, Error>>,
}

/// The plan for one kind of core.
pub(crate) struct Core {
    /// Its index among the machine's.
    pub cpu: usize,
    pub proven: Proven,
}

/// The plans that have been seen to run.
pub(crate) struct Cores {
    pub machine: Arc<Machine>,
    /// At least one.
    pub kinds: Vec<Core>,
    /// Whether the plan depends on the kind of core, and there are several.
    pub is_hybrid: bool,
    pub includes_kernel: bool,
    /// The kinds of core that the bundle cannot run on.
    refusals: Vec<(usize, Error)>,
}

impl<'a> RunPlan<'a> {
    pub fn new(
        bundle: &'a Arc<Bundle>,
        kind: Kind,
        machine: &'a Arc<Machine>,
        registry: &'a Registry,
    ) -> Result<Self, Error> {
        if !bundle.types.contains(&kind) {
            let message = format!("it has no type {kind}, only: {}", some_of(&bundle.types));
            return Err(Error::new(Code::Invalid, message));
        }
        if machine.is_described {
            let message = "this CPU is only described, not at hand";
            return Err(Error::new(Code::Invalid, message));
        }
        let plan = |cpu| Planner::new(bundle, kind, machine, cpu, registry);
        let mut planners: Vec<_> = machine.cpus.iter().map(plan).collect();
        if (planners.iter()).all(|planner| matches!(planner, Ok(own) if !own.needs_the_core())) {
            planners.truncate(1);
        }
        Ok(Self {
            bundle,
            kind,
            machine,
            registry,
            planners,
        })
    }

    /// Whether it counts anything on a core's own PMU.
    pub fn needs_the_core(&self) -> bool {
        self.planners.iter().flatten().any(Planner::needs_the_core)
    }

    /// Whether counting it needs the cores' counters, or the hook's groups. The clock, and the
    /// kernel's counts of other events, can serve any number of runs.
    pub fn is_exclusive(&self) -> bool {
        let mut planners = self.planners.iter().flatten();
        self.needs_the_core() || self.kind == Kind::Node && planners.any(Planner::has_events)
    }

    /// Tries the plans on the PMU. `workers` only serves to say how many descriptors are needed.
    pub(super) fn prove(self, includes_kernel: bool, workers: usize) -> Result<Cores, Error> {
        let (bundle, kind, machine, registry) =
            (self.bundle, self.kind, self.machine, self.registry);
        let is_hybrid = self.planners.len() > 1;
        let (mut kinds, mut refusals) = (Vec::new(), Vec::new());
        for (cpu, planner) in self.planners.into_iter().enumerate() {
            let encoder = Encoder::new(machine, &machine.cpus[cpu], includes_kernel);
            let checked = planner.and_then(|planner| {
                if !planner.needs_the_core() {
                    return Ok(planner);
                }
                let faults = find_faults(machine, encoder.cpu, &registry.model(encoder.cpu))?;
                match faults == PmuFaults::default() {
                    true => Ok(planner),
                    false => Planner::around(faults, bundle, kind, machine, encoder.cpu, registry),
                }
            });
            match checked.and_then(|planner| prove(planner, encoder, kind, workers)) {
                Ok(proven) => kinds.push(Core { cpu, proven }),
                Err(error) if error.code() == Code::Unsupported => refusals.push((cpu, error)),
                Err(error) => return Err(error),
            }
        }
        if kinds.is_empty() {
            return Err(refusals.swap_remove(0).1);
        }
        Ok(Cores {
            machine: machine.clone(),
            kinds,
            is_hybrid,
            includes_kernel,
            refusals,
        })
    }
}

impl Cores {
    pub fn encoder(&self, core: &Core) -> Encoder<'_> {
        Encoder {
            machine: &self.machine,
            cpu: &self.machine.cpus[core.cpu],
            includes_kernel: self.includes_kernel,
            wants_long: core.proven.wants_long,
        }
    }

    /// The most events of a core's own PMU in any group.
    pub fn core_counters(&self) -> usize {
        let plans = self.kinds.iter().map(|core| &core.proven.plan);
        let groups =
            plans.flat_map(|plan| (0..plan.groups.len()).map(|group| plan.events_of(group)));
        let counts = groups.map(|events| events.filter(|event| event.pmu.is_core()).count());
        counts.max().unwrap_or(0)
    }

    /// The index in `kinds` for a worker's thread.
    pub fn of_thread(&self, tid: i32) -> Result<usize, Error> {
        if !self.is_hybrid {
            return Ok(0);
        }
        let allowed = thread::affinity(tid).unwrap_or_default();
        let holds = |cpu: usize| {
            let pmu = self.machine.cpus[cpu].pmu.as_ref();
            pmu.is_some_and(|pmu| allowed.iter().all(|&number| pmu.serves(number)))
        };
        if let Some(core) = self.kinds.iter().position(|core| holds(core.cpu)) {
            return Ok(core);
        }
        let refusal = self.refusals.iter().find(|(cpu, _)| holds(*cpu));
        Err(refusal.map(|(_, error)| error.clone()).unwrap_or_else(|| {
            let message = "it may move between kinds of core, whose counters differ: \
                           pin it to one kind, with `taskset` or the host's own settings";
            Error::new(Code::State, message)
        }))
    }
}
