//! What must be true of a recording's contents before they are summed and evaluated.

use std::collections::HashSet;
use std::hash::Hash;

use anyhow::{Context, Result, ensure};
use perfmon_plugin::bundle::Binding;
use perfmon_plugin::internal::expr::{Expr, Replacement, Symbol};
use perfmon_plugin::internal::plan::{Definition, MAX_EVENTS, MAX_GROUP, Plan};
use perfmon_plugin::internal::snapshot::{
    BATCH_CLASSES, Header, Instance, Node, Part, REPLICATES, Snapshot,
};
use perfmon_plugin::{MAX_NAME, MAX_NODES};

use super::format::{Interval, MAX_INSTANCES};
use super::profile::{DEEPEST_STACK, Profile, Site};

const MAX_PLANS: usize = 8;
/// Of one worker. DPDK has room for 2,560 rings, each with two ends.
const MAX_QUEUES: usize = 8192;
/// Counters of drops, and gauges. A host has fewer.
const MAX_GAUGES: usize = 65_536;
const MAX_FORMULAS: usize = 4096;
/// Of all formulas, each with those that it names.
const MAX_FORMULA_BYTES: usize = 4 << 20;
/// Rows times columns.
const MAX_CELLS: usize = 10_000_000;
/// Of calls or packets. Every instance's together still fit in 64 bits.
const MAX_WHOLE: u64 = 1 << 50;
/// Far above any count, and far below where sums and squares overflow.
const MAX_REAL: f64 = 1e30;

pub(super) fn header(header: &Header) -> Result<()> {
    ensure!(
        (1..=MAX_PLANS).contains(&header.plans.len()),
        "a run has 1 to {MAX_PLANS} plans"
    );
    ensure!(
        (1.0..MAX_REAL).contains(&header.ticks_per_second),
        "the clock's rate is impossible"
    );
    let mut formula_bytes = 0;
    for plan in &header.plans {
        let (events, definition) = (plan.events.len(), &plan.definition);
        let is_sound = |group: &Vec<usize>| {
            group.len() <= MAX_GROUP && group.iter().all(|&event| event < events)
        };
        ensure!(
            events.max(plan.groups.len()) <= MAX_EVENTS && plan.groups.iter().all(is_sound),
            "a plan's groups do not fit its events"
        );
        ensure!(
            definition.columns.len() + definition.checks.len() <= MAX_FORMULAS,
            "a plan passes the limit of {MAX_FORMULAS} columns"
        );
        let columns = definition.columns.iter();
        let formulas = columns.flat_map(|column| column.threshold.iter().chain([&column.formula]));
        for formula in formulas.chain(definition.checks.iter().map(|check| &check.when)) {
            formula_bytes += expanded_length(formula, definition);
            ensure!(
                formula_bytes <= MAX_FORMULA_BYTES,
                "its formulas, written out, pass the limit of {} MiB",
                MAX_FORMULA_BYTES >> 20
            );
        }
    }
    Ok(())
}

fn expanded_length(formula: &str, definition: &Definition) -> usize {
    let mut length = formula.len();
    let replace = |symbol: &Symbol| match definition.bindings.get(&symbol.to_string()) {
        Some(Binding::Formula(text)) => {
            length += text.len();
            Replacement::Formula(text.clone())
        }
        _ => Replacement::Keep,
    };
    // A formula that is wrong is no error: its column shows why it has no value.
    let _ = formula.parse::<Expr>().map(|expr| expr.expand(replace));
    length
}

pub(super) fn interval(interval: &Interval, header: &Header) -> Result<()> {
    ensure!(
        (0.0..MAX_REAL).contains(&interval.seconds) && are_real([interval.losses.seconds]),
        "its length is impossible"
    );
    for instance in &interval.instances {
        let plan = header.plans.get(instance.plan);
        let plan = plan.context("a row follows a plan that the run does not have")?;
        self::instance(instance, plan)?;
    }
    Ok(())
}

fn instance(instance: &Instance, plan: &Plan) -> Result<()> {
    ensure!(
        instance.name.len() <= MAX_NAME,
        "a name passes the limit of {MAX_NAME} bytes"
    );
    ensure!(
        are_real([
            instance.seconds,
            instance.overhead_ticks,
            instance.unmeasured_ticks,
            instance.preempted_seconds.unwrap_or(0.0),
            instance.cpu_seconds.unwrap_or(0.0),
            instance.seconds_before_hook,
        ]),
        "a time is impossible"
    );
    ensure!(
        instance.queues.len() <= MAX_QUEUES,
        "a worker passes the limit of {MAX_QUEUES} queues"
    );
    for reading in &instance.readings {
        ensure!(
            plan.groups.get(reading.group).map(Vec::len) == Some(reading.counts.len()),
            "a reading does not fit its group"
        );
    }
    ensure!(
        are_distinct(instance.nodes.iter().map(|node| &node.name)),
        "a worker has a node twice"
    );
    instance.nodes.iter().try_for_each(|it| node(it, plan))
}

fn node(node: &Node, plan: &Plan) -> Result<()> {
    ensure!(
        node.name.len() <= MAX_NAME,
        "a name passes the limit of {MAX_NAME} bytes"
    );
    for tally in &node.tallies {
        let is_known = match tally.part {
            Part::Empty => true,
            Part::Replicate(number) => usize::from(number) < REPLICATES,
            Part::Batch(class) => usize::from(class) < BATCH_CLASSES,
        };
        ensure!(
            is_known
                && tally.group < plan.groups.len().max(1)
                && tally.counts.len() == tally.own.len()
                && tally.counts.len() <= MAX_GROUP + 1,
            "a tally does not fit its group"
        );
        let weights = [tally.weight, tally.weighted_packets];
        let counts = tally.counts.iter().chain(&tally.own).copied();
        ensure!(are_real(counts.chain(weights)), "a count is impossible");
    }
    Ok(())
}

pub(super) fn profile(profile: &Profile) -> Result<()> {
    let sums = || profile.sites.iter().map(|site| site.sums);
    let costs = sums().flat_map(|it| [it.cost, it.empty_poll_cost, it.variance.sqrt()]);
    let costs = costs.chain([profile.seconds, profile.all_weight]);
    ensure!(
        costs.into_iter().all(|it| (0.0..MAX_REAL).contains(&it))
            && sums().all(|it| it.empty_poll_samples <= it.samples)
            && (profile.samples()..=MAX_WHOLE).contains(&profile.all_samples),
        "its profile has an impossible count"
    );
    let is_sound = |site: &Site| {
        let is_a_worker = |&(worker, samples, weight): &(u32, u64, f64)| {
            (worker as usize) < profile.workers.len()
                && samples <= site.sums.samples
                && (0.0..MAX_REAL).contains(&weight)
        };
        site.stack.len() <= DEEPEST_STACK
            && site
                .stack
                .iter()
                .all(|&call| (call as usize) < profile.calls.len())
            && site.workers.iter().all(is_a_worker)
    };
    ensure!(
        profile.sites.iter().all(is_sound),
        "its profile has an impossible stack"
    );
    Ok(())
}

/// Of all workers and their nodes.
pub(super) fn most_rows(header: &Header) -> usize {
    let columns = header.plans.iter().map(|p| p.definition.columns.len() + 1);
    MAX_CELLS / columns.sum::<usize>().max(1)
}

/// Limits the sum, which is what stays in memory.
pub(super) fn total(total: &Snapshot) -> Result<()> {
    ensure!(
        total.losses.drops.len() + total.losses.queues.len() <= MAX_GAUGES,
        "it passes the limit of {MAX_GAUGES} drops and queues"
    );
    let instances = &total.instances;
    ensure!(
        instances.len() <= MAX_INSTANCES,
        "it passes the limit of {MAX_INSTANCES} workers, CPUs and boxes"
    );
    ensure!(
        instances
            .iter()
            .all(|worker| worker.queues.len() <= MAX_QUEUES),
        "a worker passes the limit of {MAX_QUEUES} queues"
    );
    let rows: usize = instances.iter().map(|it| it.nodes.len() + 1).sum();
    ensure!(
        rows <= most_rows(&total.header) && instances.iter().all(|it| it.nodes.len() <= MAX_NODES),
        "it passes the limit of {MAX_NODES} nodes, or of {MAX_CELLS} cells in its table"
    );
    let mut nodes = instances.iter().flat_map(|instance| &instance.nodes);
    ensure!(
        nodes.all(|node| node.calls.max(node.packets).max(node.empty_polls) <= MAX_WHOLE),
        "it has impossibly many calls or packets"
    );
    Ok(())
}

fn are_real(values: impl IntoIterator<Item = f64>) -> bool {
    values.into_iter().all(|value| value.abs() < MAX_REAL)
}

fn are_distinct<T: Eq + Hash>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    items.all(|item| seen.insert(item))
}
