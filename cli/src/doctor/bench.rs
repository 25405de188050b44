//! A host inside the program, whose one worker runs the workloads.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use perfmon_plugin::bundle::{Bundle, Column, Event, Kind, Pmu, Registry, Variant};
use perfmon_plugin::internal::isolated_cpus;
use perfmon_plugin::internal::metrics::{FEW_SAMPLES, Remark};
use perfmon_plugin::internal::plan::{Plan, Planner, PmuFaults};
use perfmon_plugin::internal::report::{Query, Report, Row};
use perfmon_plugin::internal::snapshot::Sampling;
use perfmon_plugin::internal::{Machine, find_faults};
use perfmon_plugin::machine::{Cpu, CpuId};
use perfmon_plugin::{Perfmon, Worker};

use super::workload::{Materials, Workload};
use crate::live;

/// The bench's own bundles. They use the kernel's portable events, so they suit any PMU.
pub const INSTRUCTIONS: &str = "instructions";
pub const CACHE_MISSES: &str = "cache-misses";
pub const BRANCH_MISSES: &str = "branch-misses";
const CROWD: &str = "crowd";
const EVENTS: &str = "common-events";

/// The kernel's numbers for the events that most PMUs have.
const COMMON_EVENTS: [(&str, u64); 6] = [
    ("cycles", 0),
    ("instructions", 1),
    ("branches", 4),
    ("branch-misses", 5),
    ("cache-references", 2),
    ("cache-misses", 3),
];
/// Between them, these cause each of those events.
const VARIED_WORK: [Workload; 3] = [
    Workload::CountedLoop,
    Workload::RandomBranches,
    Workload::PointerChase,
];

/// How long a bundle may take to get enough samples of each of its groups.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Bench<'a> {
    worker: Worker,
    perfmon: Perfmon,
    pub registry: Registry,
    pub machine: &'a Machine,
    pub cpu: &'a Cpu,
    materials: Materials,
}

/// Runs `job` on a bench on this kind of core.
pub fn with_bench<T: Send>(
    machine: &Machine,
    cpu: &Cpu,
    job: impl FnOnce(&mut Bench) -> Result<T> + Send,
) -> Result<T> {
    let on_core = || {
        if let Some(pmu) = cpu.pmu.as_ref().filter(|_| machine.cpus.len() > 1) {
            let (allowed, isolated) = (core_affinity::get_core_ids(), isolated_cpus());
            (allowed.into_iter().flatten())
                .filter(|core| !isolated.contains(&(core.id as u32)))
                .find(|&core| pmu.serves(core.id as u32) && core_affinity::set_for_current(core))
                .with_context(|| {
                    format!(
                        "this process may not run on any {} that is not isolated",
                        cpu.kind
                    )
                })?;
        }
        job(&mut Bench::new(machine, cpu)?)
    };
    let outcome = thread::scope(|scope| scope.spawn(on_core).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A bundle whose one column, `per_packet`, sums these events.
fn summing(name: &str, events: impl IntoIterator<Item = Event>) -> Bundle {
    let (mut variant, mut terms) = (Variant::new("any CPU", |_| true), Vec::new());
    for (number, event) in events.into_iter().enumerate() {
        terms.push(format!("event{number}"));
        variant = variant.bind(&terms[number], event);
    }
    let formula = format!("({}) / packets", terms.join(" + "));
    Bundle::default()
        .name(name)
        .types([Kind::Node])
        .columns([Column::new("per_packet", name, &formula)])
        .variants([variant])
}

/// A bundle with a column for each event, under the event's name.
fn listing(name: &str, events: impl IntoIterator<Item = Event>) -> Bundle {
    let (mut variant, mut columns) = (Variant::new("any CPU", |_| true), Vec::new());
    for (number, event) in events.into_iter().enumerate() {
        let term = format!("event{number}");
        columns.push(Column::new(&event.name, &event.name, &term));
        variant = variant.bind(&term, event);
    }
    let bundle = Bundle::default().name(name).types([Kind::Node]);
    bundle.columns(columns).variants([variant])
}

impl<'a> Bench<'a> {
    fn new(machine: &'a Machine, cpu: &'a Cpu) -> Result<Self> {
        let mut registry = perfmon_bundles::registry()?;
        // x86 counts misses of the last level, which may hold the whole chain: take those that reach it.
        let cache = match cpu.id {
            CpuId::X86 { .. } => Event::new("cache-references", Pmu::Generic, 2),
            _ => Event::new("cache-misses", Pmu::Generic, 3),
        };
        // The kernel ignores config2 here, but it keeps the planner from counting the copies as one.
        let crowd = (0..registry.model(cpu).general_counters + 2).map(|copy| {
            let mut event = Event::instructions();
            event.config2 = copy.into();
            event
        });
        registry.add(summing(CROWD, crowd))?;
        registry.add(summing(INSTRUCTIONS, [Event::instructions()]))?;
        registry.add(summing(CACHE_MISSES, [cache]))?;
        let branch_misses = Event::new("branch-misses", Pmu::Generic, 5);
        registry.add(summing(BRANCH_MISSES, [branch_misses]))?;
        let common = COMMON_EVENTS.map(|(name, number)| Event::new(name, Pmu::Generic, number));
        let specific = registry.model(cpu).filter_test;
        registry.add(listing(EVENTS, common.into_iter().chain(specific)))?;
        let perfmon = Perfmon::for_machine(registry.clone(), machine.clone());
        Ok(Self {
            worker: perfmon.attach_worker("doctor")?,
            perfmon,
            registry,
            machine,
            cpu,
            materials: Materials::new(),
        })
    }

    /// Whether this kind of core has events for the bundle.
    pub fn suits(&self, bundle: &str) -> bool {
        self.planner(bundle).is_ok()
    }

    fn planner(&self, bundle: &str) -> Result<Planner> {
        let bundle = self.registry.find(bundle)?;
        let (machine, registry) = (self.machine, &self.registry);
        Ok(Planner::new(
            bundle,
            bundle.types[0],
            machine,
            self.cpu,
            registry,
        )?)
    }

    /// Starts a bundle on every dispatch, for nodes if it can be.
    fn start(&mut self, bundle: &str) -> Result<()> {
        let is_for_nodes = self.registry.find(bundle)?.types.contains(&Kind::Node);
        let options = if is_for_nodes {
            "type node every 1"
        } else {
            ""
        };
        self.start_with(bundle, options)
    }

    fn start_with(&mut self, bundle: &str, options: &str) -> Result<()> {
        self.perfmon.command("perfmon reset")?;
        self.worker.sync();
        let started = (self.perfmon).command(&format!("perfmon start bundle {bundle} {options}"));
        started
            .map(drop)
            .map_err(|e| anyhow!(live::first_cause(&e)))
    }

    fn report(&self) -> Result<Report> {
        let snapshot = live::snapshot(|line| self.perfmon.command(line))??;
        Ok(Report::of(&snapshot, &Query::default())?)
    }

    /// Runs each workload as a node of its name, until every column has enough samples.
    pub fn run(&mut self, bundle: &str, workloads: &[Workload]) -> Result<Report> {
        self.start(bundle)?;
        for &workload in workloads {
            self.materials.prepare(workload)?;
        }
        let began = Instant::now();
        loop {
            for &workload in workloads {
                let node = self.perfmon.register_node(workload.name())?;
                for _ in 0..FEW_SAMPLES + 10 {
                    self.worker.begin(node);
                    let packets = self.materials.work(workload);
                    self.worker.end(*packets.as_ref().unwrap_or(&0));
                    packets?;
                }
            }
            let report = self.report()?;
            let mut remarks = report.rows.iter().flat_map(|row| &row.remarks);
            let is_short =
                remarks.any(|(_, r)| matches!(r, Remark::FewSamples | Remark::NoSamples));
            if !is_short || began.elapsed() > PATIENCE {
                return Ok(report);
            }
        }
    }

    /// The general counters that are free, and all of them. A start shrinks its groups until they
    /// run, so the counters that others hold are those by which its largest falls short of the plan.
    pub fn free_counters(&mut self) -> Result<(usize, usize)> {
        let largest = |plan: &Plan| plan.groups.iter().map(Vec::len).max().unwrap_or(0);
        self.start(CROWD)?;
        let plans = self.report()?.header.plans;
        let proven = plans.iter().find(|plan| plan.core == self.cpu.kind);
        let proven = largest(proven.context("no group ran on this kind of core")?);
        let held = largest(&self.planner(CROWD)?.plan()?).saturating_sub(proven);
        let general = self.registry.model(self.cpu).general_counters as usize;
        Ok((general.saturating_sub(held), general))
    }

    /// Where the PMU falls short of what the kernel lists.
    pub fn faults(&self) -> Result<PmuFaults> {
        self.perfmon.command("perfmon reset")?;
        Ok(find_faults(
            self.machine,
            self.cpu,
            &self.registry.model(self.cpu),
        )?)
    }

    /// Whether the counter instruction is so slow that a start avoids reading every dispatch.
    pub fn reads_trap(&mut self) -> Result<bool> {
        self.start_with(INSTRUCTIONS, "")?;
        Ok(matches!(
            self.report()?.header.sampling,
            Some(Sampling::Budget(_))
        ))
    }

    /// The names of the common events that count, and of those that open but stay at 0.
    pub fn try_events(&mut self) -> Result<(Vec<String>, Vec<String>)> {
        let report = self.run(EVENTS, &VARIED_WORK)?;
        let (mut counting, mut silent) = (Vec::new(), Vec::new());
        for (index, column) in report.columns.iter().enumerate() {
            let is_zero = |row: &Row| {
                let is_withheld =
                    row.has(index, &Remark::Filtered) || row.has(index, &Remark::Stuck);
                is_withheld || row.value(index) == Some(0.0)
            };
            if report.rows.iter().any(|row| row.value(index) > Some(0.0)) {
                counting.push(column.name.clone());
            } else if report.rows.iter().any(is_zero) {
                silent.push(column.name.clone());
            }
        }
        Ok((counting, silent))
    }

    /// The built-in bundles with a column that a filter of events leaves empty for any work.
    pub fn incomplete_bundles(&mut self) -> Result<BTreeSet<String>> {
        let mut incomplete = BTreeSet::new();
        for bundle in perfmon_bundles::registry()?.bundles() {
            let is_for_nodes = bundle.types[0] == Kind::Node && self.suits(&bundle.name);
            let Some(Ok(report)) = is_for_nodes.then(|| self.run(&bundle.name, &VARIED_WORK))
            else {
                continue;
            };
            let is_empty = |column| {
                report
                    .rows
                    .iter()
                    .all(|row| row.has(column, &Remark::Filtered))
            };
            if (0..report.columns.len()).any(is_empty) {
                incomplete.insert(bundle.name.clone());
            }
        }
        Ok(incomplete)
    }

    /// How a bundle's counts are read, and the nanoseconds that the hook then adds to a dispatch.
    pub fn read_cost(&mut self, bundle: &str) -> Result<(String, f64)> {
        const PAIRS: u32 = 50;
        self.start(bundle)?;
        let node = self.perfmon.register_node("nothing")?;
        let rounds = (0..20).map(|_| {
            let began = Instant::now();
            for _ in 0..PAIRS {
                self.worker.begin(node);
                self.worker.end(1);
            }
            began.elapsed()
        });
        // The quickest round is the one that nothing interrupted.
        let quickest = rounds.min().unwrap_or_default();
        let method = self.report()?.header.read_method;
        Ok((method, quickest.as_nanos() as f64 / f64::from(PAIRS)))
    }
}
