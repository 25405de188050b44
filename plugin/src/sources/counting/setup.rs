//! What a start has decided: the plan for each kind of core, and the sampling.

use std::sync::Arc;

use super::notes;
use super::start::Start;
use crate::bundle::{Bundle, Kind, Mode, Pmu, Registry, Rows, Variable};
use crate::machine::pci;
use crate::plan::Plan;
use crate::snapshot::{Header, Sampling};
use crate::sources::cores::Cores;
use crate::sys::cpu;
use crate::text::{printable, some_of};

/// A budget measures every dispatch where that is cheap, and a sample of them where it is not.
const DEFAULT_SAMPLING: Sampling = Sampling::Budget(1.0);

pub(crate) struct Setup {
    pub bundle: Arc<Bundle>,
    pub kind: Kind,
    /// None if the hook measures nothing.
    pub sampling: Option<Sampling>,
    pub cores: Cores,
    pub(super) reads_clock: bool,
    pub(super) keeps_batch_sizes: bool,
    cpu_name: String,
    notes: Vec<String>,
}

impl Setup {
    pub(super) fn new(
        bundle: Arc<Bundle>,
        start: &Start,
        cores: Cores,
        registry: &Registry,
    ) -> Self {
        let (kind, mut notes) = (start.kind_for(&bundle), Vec::new());
        let (mut reads_clock, mut reads_counters) =
            (start.keeps_batch_sizes && kind == Kind::Node, false);
        for core in &cores.kinds {
            let plan = &core.proven.plan;
            reads_clock |= plan.uses(Variable::needs_clock);
            reads_counters |= kind == Kind::Node && !plan.groups.is_empty();
            for note in notes::about(&core.proven, &cores.machine) {
                if !notes.contains(&note) {
                    notes.push(note);
                }
            }
        }
        if bundle.lists_nics {
            notes.extend(pci::nic_stacks());
        }
        let sampling = start.sampling.unwrap_or(DEFAULT_SAMPLING);
        // Capacity needs them. They are cheap, unless every dispatch is a sample.
        let has_cheap_sizes = reads_clock && kind == Kind::Node && sampling != Sampling::Every(1);
        Self {
            bundle,
            kind,
            sampling: (reads_clock || reads_counters).then_some(sampling),
            reads_clock,
            keeps_batch_sizes: start.keeps_batch_sizes || has_cheap_sizes,
            cpu_name: registry.model(&cores.machine.cpus[cores.kinds[0].cpu]).name,
            cores,
            notes,
        }
    }

    /// One for each kind of core.
    pub fn plans(&self) -> impl Iterator<Item = &Arc<Plan>> {
        self.cores.kinds.iter().map(|core| &core.proven.plan)
    }

    fn first_plan(&self) -> &Plan {
        &self.cores.kinds[0].proven.plan
    }

    /// What a start answers: the columns that will show `-`, and why.
    pub fn gaps(&self) -> String {
        let definition = &self.first_plan().definition;
        let mut reasons = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (column, inputs) in definition.column_inputs() {
            if let Err(reason) = inputs {
                reasons.entry(reason).or_default().push(&column.name);
            }
        }
        let gaps = (reasons.into_iter())
            .map(|(reason, names)| format!("started without {}: {reason}", some_of(names)));
        let is_filtered = self.plans().any(|plan| plan.filters_events);
        let filter = is_filtered.then(|| notes::filter(&self.cores.machine));
        (gaps.chain(filter))
            .map(|line| format!("{}\n", printable(&line)))
            .collect()
    }

    /// The header of a run that has only just begun.
    pub(super) fn header(&self) -> Header {
        let reads = Vec::from_iter(
            self.cores
                .kinds
                .iter()
                .flat_map(|core| &core.proven.user_read),
        );
        let read_method = match (reads.contains(&&true), reads.contains(&&false)) {
            (true, true) => format!("{}+read", cpu::USER_READ),
            (true, false) => cpu::USER_READ.into(),
            (false, true) => "read".into(),
            (false, false) => "clock".into(),
        };
        let mut events = self.plans().flat_map(|plan| &plan.events);
        let is_all_kernel = !reads.is_empty()
            && events.all(|event| {
                matches!(event.mode, Mode::Both | Mode::Kernel)
                    || matches!(event.pmu, Pmu::Named(_))
            });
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
            includes_kernel: self.cores.includes_kernel || is_all_kernel,
            read_method,
            cpu_id: self.cores.machine.cpus[0].id.to_string(),
            cpu_name: self.cpu_name.clone(),
            is_guest: self.cores.machine.hypervisor.is_some(),
            ticks_per_second: crate::clock::ticks_per_second(),
            plans: self.plans().cloned().collect(),
            devices: Arc::default(),
            inputs: Arc::default(),
            batch_limits: Arc::default(),
            reads_clock: self.reads_clock,
            dataplane: None,
            notes: self.notes.clone(),
        }
    }

    /// Whether workers have rows. In a system run they do only for columns about them.
    pub(super) fn shows_workers(&self) -> bool {
        let is_about_workers =
            |variable| !matches!(variable, Variable::DurationTime | Variable::Units);
        self.kind != Kind::System || self.first_plan().uses(is_about_workers)
    }
}
