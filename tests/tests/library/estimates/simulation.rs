//! Workers whose every call is known, sampled by a seeded copy of the hook's rules.

use std::sync::Arc;

use fastrand::Rng;
use perfmon_plugin::bundle::Kind;
use perfmon_plugin::internal::Machine;
use perfmon_plugin::internal::plan::Planner;
use perfmon_plugin::internal::snapshot::{Header, Instance, Node, Part, Sampling, Snapshot, Tally};
use perfmon_tests::local::{self, ok};
use serde_json::json;

/// The law of a call's cost, relative to its usual one.
#[derive(Clone, Copy, Debug)]
pub enum Law {
    Constant,
    Even,
    Exponential,
    Lognormal(f64),
    Pareto(f64),
    /// One call in 50 costs 100 times the rest.
    SlowPath,
}

impl Law {
    fn draw(self, random: &mut Rng) -> f64 {
        let uniform = 1.0 - random.f64();
        match self {
            Self::Constant => 1.0,
            Self::Even => 0.5 + uniform,
            Self::Exponential => -uniform.ln(),
            Self::Lognormal(sigma) => {
                let angle = std::f64::consts::TAU * random.f64();
                (sigma * (-2.0 * uniform.ln()).sqrt() * angle.cos()).exp()
            }
            Self::Pareto(shape) => uniform.powf(-1.0 / shape),
            Self::SlowPath if uniform < 0.02 => 100.0,
            Self::SlowPath => 1.0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Worker {
    /// In each step.
    pub calls: u64,
    /// Clocks a packet.
    pub cost: f64,
    pub law: Law,
    pub largest_batch: u64,
    /// How many times as costly its first call is.
    pub first_call: f64,
    /// The chance that a sample of a call of the usual cost is dropped. It grows with the cost.
    pub drop_chance: f64,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub workers: Vec<Worker>,
    pub steps: u64,
    pub every: u32,
    /// Whether cycles and instructions take turns.
    pub rotates: bool,
}

/// Clocks and packets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Truth(pub f64, pub f64);

/// Of `inst-and-clock` on a described CPU.
pub fn header() -> Header {
    let perfmon = local::perfmon();
    ok(&perfmon, "perfmon start bundle runtime");
    let snapshot: Snapshot = serde_json::from_str(&ok(&perfmon, "show perfmon snapshot")).unwrap();
    let registry = perfmon_bundles::registry().unwrap();
    let machine = Machine::described("AuthenticAMD-25-11-1".parse().unwrap(), &registry);
    let bundle = registry.get("inst-and-clock").unwrap();
    let planner = Planner::new(bundle, Kind::Node, &machine, &machine.cpus[0], &registry);
    let mut header = snapshot.header;
    header.plans = vec![planner.unwrap().plan().unwrap().into()];
    (header.read_method, header.is_unfenced) = ("rdpmc".into(), false);
    header
}

impl Run {
    /// The host's totals after each step, and each worker's truth at the end.
    pub fn play(&self, header: &Header, random: &mut Rng) -> (Vec<Snapshot>, Vec<Truth>) {
        let mut header = header.clone();
        header.sampling = Some(Sampling::Every(self.every));
        let plan = Arc::make_mut(&mut header.plans[0]);
        let events = 0..plan.events.len();
        plan.groups = match self.rotates {
            true => events.map(|event| vec![event]).collect(),
            false => vec![events.collect()],
        };
        let groups = plan.groups.clone();
        let mut nodes = vec![Node::default(); self.workers.len()];
        let mut truths = vec![Truth::default(); self.workers.len()];
        let snapshots = (1..=self.steps).map(|step| {
            let mut instances = Vec::new();
            for (index, worker) in self.workers.iter().enumerate() {
                let (node, truth) = (&mut nodes[index], &mut truths[index]);
                (0..worker.calls).for_each(|_| self.call(worker, &groups, node, truth, random));
                let mut instance = Instance::default();
                (instance.name, instance.index) = (format!("w{index}"), Some(index as u32));
                (instance.is_worker, instance.seconds) = (true, step as f64);
                node.name = "a".into();
                instance.nodes.push(node.clone());
                instances.push(instance);
            }
            header.seconds = step as f64;
            Snapshot::new(header.clone(), instances)
        });
        (snapshots.collect(), truths)
    }

    fn call(
        &self,
        worker: &Worker,
        groups: &[Vec<usize>],
        node: &mut Node,
        truth: &mut Truth,
        random: &mut Rng,
    ) {
        const CALLS_A_TURN: u64 = 16;
        let (is_first, turn) = (node.calls == 0, (node.calls / CALLS_A_TURN) as usize);
        let packets = random.u64(1..=worker.largest_batch);
        let factor = worker.law.draw(random) * if is_first { worker.first_call } else { 1.0 };
        let clocks = (worker.cost * factor * (packets + 2) as f64).round();
        (node.calls, node.packets) = (node.calls + 1, node.packets + packets);
        *truth = Truth(truth.0 + clocks, truth.1 + packets as f64);
        if !is_first && random.u32(..self.every) != 0 {
            return;
        }
        if random.f64() < worker.drop_chance * factor {
            node.drops.off_pmu += 1;
            return;
        }
        let group = turn % groups.len();
        let part = Part::Replicate(match self.rotates {
            true => (turn / groups.len() % 8) as u8,
            false => random.u8(..8),
        });
        let is_its = |tally: &Tally| (tally.group, tally.part) == (group, part);
        let place = node.tallies.iter().position(is_its).unwrap_or_else(|| {
            let zeros = vec![0; groups[group].len()];
            let tally = json!({"group": group, "part": part, "samples": 0, "packets": 0,
                               "weight": 0, "weighted_packets": 0, "counts": zeros, "own": zeros});
            node.tallies.push(serde_json::from_value(tally).unwrap());
            node.tallies.len() - 1
        });
        let (tally, weight) = (
            &mut node.tallies[place],
            if is_first { 1 } else { self.every },
        );
        (tally.samples, tally.packets) = (tally.samples + 1, tally.packets + packets);
        tally.weight += f64::from(weight);
        tally.weighted_packets += f64::from(weight) * packets as f64;
        (tally.counts.iter_mut()).for_each(|count| *count += f64::from(weight) * clocks);
    }
}
