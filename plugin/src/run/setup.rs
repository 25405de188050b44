//! What a start decides before it touches a worker: the plan for each kind of core, and the sampling.

use std::sync::Arc;
use std::time::Duration;

use super::start::Start;
use super::watch::Watch;
use crate::bundle::{Bundle, Kind, Mode, Pmu, Registry, Rows, Variable};
use crate::counters::{Encoder, Proven, find_faults, prove};
use crate::error::{Code, Error};
use crate::machine::{Machine, pci};
use crate::plan::{Planner, PmuFaults};
use crate::snapshot::{Header, Sampling};
use crate::sys::{cpu, thread};
use crate::text::{printable, some_of};

/// The sampling where reading every dispatch is expensive, unless the user gives another.
const DEFAULT_BUDGET: Sampling = Sampling::Budget(1.0);

/// The plan for one kind of core.
pub(crate) struct Core {
    /// Its index among the machine's.
    pub cpu: usize,
    pub proven: Proven,
    pub needs_clock: bool,
    pub needs_histogram: bool,
}

pub(crate) struct Setup {
    pub bundle: Arc<Bundle>,
    pub machine: Arc<Machine>,
    pub kind: Kind,
    /// None if the hook measures nothing.
    pub sampling: Option<Sampling>,
    pub duration: Option<Duration>,
    /// At least one.
    pub cores: Vec<Core>,
    /// The kinds of core that the bundle cannot run on.
    refusals: Vec<(usize, Error)>,
    /// Whether the plan depends on the kind of core, and there are several.
    pub is_hybrid: bool,
    /// Whether it needs what only one run can have at a time: the cores' counters, or the hook's
    /// groups. The clock, and the kernel's counts of other events, can serve any number.
    pub is_exclusive: bool,
    pub keeps_batch_sizes: bool,
    /// Whether its one event is sampled for addresses, and not read by the hook.
    pub is_profile: bool,
    /// If so, how often a second.
    pub profile_rate: u32,
    /// If it has no bundle to speak of, and only watches for stalls.
    pub watch: Option<Arc<Watch>>,
    includes_kernel: bool,
    cpu_name: String,
    notes: Vec<String>,
}

/// A bundle planned for each kind of core, before anything has been tried.
pub(crate) struct Draft<'a> {
    bundle: &'a Arc<Bundle>,
    start: &'a Start,
    machine: &'a Arc<Machine>,
    registry: &'a Registry,
    kind: Kind,
    /// One, unless the plan depends on the kind of core and there are several.
    planners: Vec<Result<Planner, Error>>,
}

impl<'a> Draft<'a> {
    pub fn new(
        bundle: &'a Arc<Bundle>,
        start: &'a Start,
        machine: &'a Arc<Machine>,
        registry: &'a Registry,
    ) -> Result<Self, Error> {
        let kind = start.kind.unwrap_or(bundle.types[0]);
        if !bundle.types.contains(&kind) {
            let message = format!("it has no type {kind}, only: {}", some_of(&bundle.types));
            return Err(Error::new(Code::Invalid, message));
        }
        if machine.is_described {
            return Err(Error::new(
                Code::Invalid,
                "this CPU is only described, not at hand",
            ));
        }
        let planners =
            (machine.cpus.iter()).map(|cpu| Planner::new(bundle, kind, machine, cpu, registry));
        let mut planners: Vec<_> = planners.collect();
        let is_hybrid = planners.len() > 1
            && planners
                .iter()
                .any(|planner| planner.as_ref().map_or(true, Planner::needs_the_core));
        planners.truncate(if is_hybrid { usize::MAX } else { 1 });
        Ok(Self {
            bundle,
            start,
            machine,
            registry,
            kind,
            planners,
        })
    }

    /// Whether it counts anything on a core's own PMU.
    pub fn needs_the_core(&self) -> bool {
        self.planners.iter().flatten().any(Planner::needs_the_core)
    }

    /// See [`Setup::is_exclusive`].
    pub fn is_exclusive(&self) -> bool {
        let mut planners = self.planners.iter().flatten();
        let is_exclusive =
            self.needs_the_core() || self.kind == Kind::Node && planners.any(Planner::has_events);
        is_exclusive && !self.start.is_profile()
    }

    /// Tries the plans on the PMU. `workers` only serves to say how many descriptors are needed.
    pub fn prove(self, workers: usize) -> Result<Setup, Error> {
        let (is_exclusive, is_hybrid) = (self.is_exclusive(), self.planners.len() > 1);
        let Self {
            bundle,
            start,
            machine,
            registry,
            kind,
            planners,
        } = self;
        let includes_kernel = start.includes_kernel || kind == Kind::System;
        let (mut cores, mut refusals) = (Vec::new(), Vec::new());
        for (cpu, planner) in planners.into_iter().enumerate() {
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
                Ok(proven) => cores.push(Core::new(cpu, proven)),
                Err(error) if error.code() == Code::Unsupported => refusals.push((cpu, error)),
                Err(error) => return Err(error),
            }
        }
        if cores.is_empty() {
            return Err(refusals.swap_remove(0).1);
        }
        if start.is_profile() && cores.iter().any(|core| core.proven.plan.events.len() != 1) {
            return Err(Error::new(
                Code::Invalid,
                "a profile samples one event: name just one",
            ));
        }
        let is_expensive = kind == Kind::Node && cores.iter().any(|c| c.proven.is_expensive());
        let sampling = start.sampling.unwrap_or(match is_expensive {
            true => DEFAULT_BUDGET,
            false => Sampling::Every(1),
        });
        let mut notes = Vec::new();
        for note in cores
            .iter()
            .flat_map(|core| super::notes::about(&core.proven, machine))
        {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        if bundle.lists_nics {
            notes.extend(pci::nic_stacks());
        }
        let is_sampled = |core: &Core| {
            core.needs_clock || kind == Kind::Node && !core.proven.plan.groups.is_empty()
        };
        Ok(Setup {
            bundle: bundle.clone(),
            machine: machine.clone(),
            kind,
            sampling: (cores.iter().any(is_sampled) && !start.is_profile()).then_some(sampling),
            is_profile: start.is_profile(),
            profile_rate: start.profile_rate(),
            watch: None,
            duration: start.duration,
            cpu_name: registry.model(&machine.cpus[cores[0].cpu]).name,
            cores,
            refusals,
            is_hybrid,
            is_exclusive,
            keeps_batch_sizes: start.keeps_batch_sizes,
            includes_kernel,
            notes,
        })
    }
}

impl Setup {
    pub fn encoder(&self, core: &Core) -> Encoder<'_> {
        Encoder {
            machine: &self.machine,
            cpu: &self.machine.cpus[core.cpu],
            includes_kernel: self.includes_kernel,
            wants_long: core.proven.wants_long,
        }
    }

    /// Whether a worker on this kind of core has counters on its thread.
    pub fn counts_on_threads(&self, core: usize) -> bool {
        let has_groups = !self.cores[core].proven.plan.groups.is_empty();
        self.kind != Kind::System && has_groups || self.watch.is_some()
    }

    /// Whether its hook reads those.
    pub fn reads_in_hook(&self, core: usize) -> bool {
        let has_groups = !self.cores[core].proven.plan.groups.is_empty();
        self.kind == Kind::Node && has_groups && !self.is_profile
    }

    /// The index in `cores` for a worker's thread.
    pub fn core_of(&self, tid: i32) -> Result<usize, Error> {
        if !self.is_hybrid || self.kind == Kind::System {
            return Ok(0);
        }
        let allowed = thread::affinity(tid).unwrap_or_default();
        let holds = |cpu: usize| {
            let pmu = self.machine.cpus[cpu].pmu.as_ref();
            pmu.is_some_and(|pmu| allowed.iter().all(|&number| pmu.serves(number)))
        };
        if let Some(core) = self.cores.iter().position(|core| holds(core.cpu)) {
            return Ok(core);
        }
        let refusal = self.refusals.iter().find(|(cpu, _)| holds(*cpu));
        Err(refusal.map(|(_, error)| error.clone()).unwrap_or_else(|| {
            let message = "it may move between kinds of core, whose counters differ: \
                           pin it to one kind, with `taskset` or the host's own settings";
            Error::new(Code::State, message)
        }))
    }

    /// What a start answers: the columns that will show `-`, and why.
    pub fn gaps(&self) -> String {
        let definition = &self.cores[0].proven.plan.definition;
        let mut reasons = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (column, inputs) in definition.column_inputs() {
            if let Err(reason) = inputs {
                reasons.entry(reason).or_default().push(&column.name);
            }
        }
        let gaps = (reasons.into_iter())
            .map(|(reason, names)| format!("started without {}: {reason}", some_of(names)));
        let is_filtered = self
            .cores
            .iter()
            .any(|core| core.proven.plan.filters_events);
        let filter = is_filtered.then(|| super::notes::filter(&self.machine));
        (gaps.chain(filter))
            .map(|line| format!("{}\n", printable(&line)))
            .collect()
    }

    /// The header of a run that has only just begun.
    pub fn header(&self) -> Header {
        let plans = || self.cores.iter().map(|core| &core.proven.plan);
        let reads = || {
            self.cores
                .iter()
                .flat_map(|core| core.proven.user_read.iter().copied())
        };
        let methods = [
            (cpu::USER_READ, reads().any(|by_user| by_user)),
            ("read", reads().any(|by_user| !by_user)),
        ];
        let methods: Vec<_> = methods
            .iter()
            .filter(|method| method.1)
            .map(|method| method.0)
            .collect();
        let mut events = plans().flat_map(|plan| &plan.events);
        Header {
            run: 0,
            start: 0,
            bundle: self.bundle.name.clone(),
            title: self.bundle.title.clone(),
            legend: self.bundle.legend.clone(),
            kind: self.kind,
            sums_system_rows: self.kind == Kind::System
                && matches!(self.bundle.rows, Rows::Cpu | Rows::Socket),
            is_running: false,
            seconds: 0.0,
            sampling: self.sampling,
            is_unfenced: false,
            has_mixed_sampling: false,
            notes_worker_times: true,
            includes_kernel: self.includes_kernel
                || !methods.is_empty()
                    && events.all(|e| {
                        matches!(e.mode, Mode::Both | Mode::Kernel)
                            || matches!(e.pmu, Pmu::Named(_))
                    }),
            read_method: if methods.is_empty() {
                "clock".into()
            } else {
                methods.join("+")
            },
            cpu_id: self.machine.cpus[0].id.to_string(),
            cpu_name: self.cpu_name.clone(),
            is_guest: self.machine.hypervisor.is_some(),
            ticks_per_second: crate::clock::ticks_per_second(),
            plans: plans().cloned().collect(),
            notes: self.notes.clone(),
        }
    }

    /// Whether workers have rows. In a system run they do only for columns about them.
    pub fn shows_workers(&self) -> bool {
        let is_about_workers =
            |variable| !matches!(variable, Variable::DurationTime | Variable::Units);
        self.kind != Kind::System || self.cores[0].proven.plan.uses(is_about_workers)
    }
}

impl Core {
    fn new(cpu: usize, proven: Proven) -> Self {
        Self {
            cpu,
            needs_clock: proven.plan.uses(Variable::needs_clock),
            needs_histogram: proven.plan.uses(Variable::needs_histogram),
            proven,
        }
    }
}
