//! Chooses, merges and evaluates the rows that a query asks for.

use std::collections::BTreeMap;
use std::sync::Arc;

use wildmatch::WildMatch;

use super::{Detail, Format, Report, Row};
use crate::bundle::{Kind, Variable};
use crate::error::{Code, Error};
use crate::memory::{Reservation, Size};
use crate::metrics::{Capacity, Evaluator, Remark, Subject, WorkerTime};
use crate::snapshot::{Instance, Node};
use crate::text::some_of;

/// A few cache misses, which is what a core can have in flight when a call returns.
const SHORT_CALL_SECONDS: f64 = 300e-9;
/// What stands for a short call where there is no clock.
const SMALL_BATCH: f64 = 8.0;
const BLURRED: &str = "calls this short overlap in the CPU, so one node's waits can be charged to \
                       the next; with `budget` or `every 2` and up, each sample waits for its own";

const OVERSTATED: &str = "the samples add up to far more than the worker's busy time, so times are \
                          too high; `% Time` is not, and `every 1` measures warm calls";

/// Takes each row as it is made. The report has its instance by then, but not the later ones.
type Sink<'a> = &'a mut dyn FnMut(&Report, Row) -> Result<(), Error>;

struct Filler<'a> {
    report: &'a mut Report,
    sink: Sink<'a>,
    memory: &'a Reservation,
    /// For each plan: its evaluator, and where it has each of the report's columns.
    plans: Vec<(Evaluator, Vec<Option<usize>>)>,
    nodes: Option<WildMatch>,
    shows_idle_nodes: bool,
    blurred: Arc<str>,
    /// In a guest, for each plan and core event that was counted: whether it was 0 in every row.
    always_zero: BTreeMap<(usize, usize), bool>,
}

pub(super) fn fill<'a>(
    report: &'a mut Report,
    all: impl Iterator<Item = Result<Instance, Error>>,
    memory: &'a Reservation,
    sink: Sink<'a>,
) -> Result<(), Error> {
    let (header, query) = (&report.header, report.query.clone());
    if query.node.is_some() && header.kind != Kind::Node {
        let message = format!("a {} run has no nodes: leave out `node`", header.kind);
        return Err(Error::new(Code::Invalid, message));
    }
    // A row, and the text of one of its lines, come and go.
    let events = header.plans.iter().flat_map(|plan| &plan.events);
    let row = Size::new(4096, 16)
        + Size::new(512, 1) * report.columns.len()
        + events.map(|event| event.size() * 8).sum();
    let plans = header.plans.iter().map(|plan| {
        let evaluator = Evaluator::within(memory, header, plan, query.raw)?;
        memory.take(Size::new(96, 1) * report.columns.len())?;
        let own = plan.definition.columns.iter().map(|column| &column.name);
        let own: BTreeMap<_, _> = own.zip(0..).collect();
        let places = report.columns.iter().map(|c| own.get(&c.name).copied());
        Ok((evaluator, places.collect()))
    });
    let plans = plans.collect::<Result<_, Error>>()?;
    memory.keep_free(row)?;
    let counts_polls = header
        .plans
        .iter()
        .any(|plan| plan.uses(|v| v == Variable::EmptyPolls));
    let (kind, sums_system_rows) = (header.kind, header.sums_system_rows);
    let mut filler = Filler {
        plans,
        nodes: query.node.as_deref().map(WildMatch::new_case_insensitive),
        shows_idle_nodes: counts_polls || query.verbose || query.format != Format::Text,
        blurred: BLURRED.into(),
        always_zero: BTreeMap::new(),
        report,
        sink,
        memory,
    };
    let workers = query.worker.as_deref().map(WildMatch::new_case_insensitive);
    let is_wanted = |name: &str| workers.as_ref().is_none_or(|glob| glob.matches(name));

    // Kinds of core count different things, so each has a sum of its own.
    let mut sums = BTreeMap::<(bool, usize), Sum>::new();
    let mut after_sums = Vec::new();
    for instance in all {
        let mut instance = instance?;
        if instance.plan >= filler.plans.len() {
            return Err(Error::new(
                Code::Invalid,
                "a row follows a plan that the run does not have",
            ));
        }
        let evaluator = &filler.plans[instance.plan].0;
        let time = evaluator.worker_time(&instance);
        instance.time_shares = time.as_ref().map(WorkerTime::shares);
        if query.merged {
            let is_in_doubt = |node: &Node| evaluator.doubt_of(&instance, node).is_some();
            if let Some(place) = instance.nodes.iter().position(is_in_doubt) {
                instance.nodes[place].is_in_doubt = true;
            }
        }
        if kind != Kind::Node {
            let inputs = &filler.report.header.inputs;
            instance.kept_packets_in = Some(instance.packets_in(inputs));
            filler.plans[instance.plan].0.drop_nodes(&mut instance);
            // It may wait for its sum, as a copy too.
            memory.take(instance.size() * 2)?;
        }
        let key = (instance.is_worker, instance.plan);
        // A worker without counters may be of another kind, and must not be given the others' figures.
        let stands_apart = instance.problem.is_some();
        if query.merged && !stands_apart {
            if is_wanted(&instance.name) {
                sums.entry(key).or_default().add(instance, time, kind);
            }
            continue;
        }
        if !instance.is_worker && sums_system_rows && is_wanted("all") {
            sums.entry(key)
                .or_default()
                .add(instance.clone(), None, kind);
        }
        match (
            is_wanted(&instance.name),
            query.merged || instance.is_worker && kind == Kind::System,
        ) {
            (true, true) => after_sums.push((instance, time)),
            (true, false) => filler.add(&[instance], time, None)?,
            (false, _) => {}
        }
    }
    for ((is_worker, _), mut sum) in sums {
        let name = if is_worker && kind == Kind::System {
            "workers"
        } else {
            "all"
        };
        let time = WorkerTime::sum(sum.times);
        if let ([merged], Kind::Node) = (&mut sum.parts[..], kind) {
            merged.time_shares = time.as_ref().map(WorkerTime::shares);
        }
        filler.add(&sum.parts, time, Some(name))?;
    }
    for (instance, time) in after_sums {
        filler.add(&[instance], time, None)?;
    }
    filler.note_zeros();
    Ok(())
}

/// Several workers, CPUs or boxes that share their rows.
#[derive(Default)]
struct Sum {
    /// For nodes just one, into which each is merged.
    parts: Vec<Instance>,
    times: Vec<WorkerTime>,
}

impl Sum {
    fn add(&mut self, instance: Instance, time: Option<WorkerTime>, kind: Kind) {
        self.times.extend(time);
        if kind != Kind::Node {
            return self.parts.push(instance);
        }
        if self.parts.is_empty() {
            self.parts.push(Instance {
                is_worker: true,
                plan: instance.plan,
                ..Instance::default()
            });
        }
        self.parts[0].merge(instance);
    }
}

impl Filler<'_> {
    /// Adds the rows of one instance, or with `sum_name`, of a sum of several.
    fn add(
        &mut self,
        parts: &[Instance],
        time: Option<WorkerTime>,
        sum_name: Option<&str>,
    ) -> Result<(), Error> {
        let [first, ..] = parts else { return Ok(()) };
        let mut label = Instance {
            name: sum_name.unwrap_or(&first.name).into(),
            is_worker: first.is_worker,
            plan: first.plan,
            ..Instance::default()
        };
        if sum_name.is_none() {
            (label.index, label.place) = (first.index, first.place.clone());
            (label.problem, label.queues) = (first.problem.clone(), first.queues.clone());
        }
        for part in parts {
            label.seconds += part.seconds;
            label.overhead_ticks += part.overhead_ticks;
            label.unmeasured_ticks += part.unmeasured_ticks;
            label.misuse.add(&part.misuse);
        }
        self.memory.take(label.size())?;
        self.memory.grow(&mut self.report.instances)?;
        self.report.instances.push(label);
        self.memory.grow(&mut self.report.times)?;
        let header = &self.report.header;
        let capacity = match (sum_name, &time) {
            (None, Some(time)) if header.kind == Kind::Node => {
                self.plans[first.plan].0.capacity(header, first, Some(time))
            }
            (None, _) => {
                Capacity::of_rate(first.packets_per_second(&header.inputs, header.seconds))
            }
            (Some(_), _) => {
                let packets: f64 = parts
                    .iter()
                    .map(|part| part.packets_in(&header.inputs) as f64)
                    .sum();
                Capacity::of_rate(
                    (first.is_worker && header.seconds > 0.0).then(|| packets / header.seconds),
                )
            }
        };
        self.report.times.push(time);
        self.memory.take(Size::of_texts(&capacity.reason))?;
        self.memory.grow(&mut self.report.capacities)?;
        self.report.capacities.push(capacity);

        if self.report.header.kind != Kind::Node {
            let mut row = self.evaluate(first.plan, Subject::Whole(parts));
            let count = |variable| {
                self.plans[first.plan]
                    .0
                    .variable(variable, Subject::Whole(parts))
            };
            [row.calls, row.packets, row.empty_polls] =
                [Variable::Calls, Variable::Packets, Variable::EmptyPolls]
                    .map(|variable| count(variable).unwrap_or(0.0) as u64);
            return (self.sink)(self.report, row);
        }
        for node in &first.nodes {
            let is_wanted = self
                .nodes
                .as_ref()
                .is_none_or(|glob| glob.matches(&node.name));
            if is_wanted && (node.calls > 0 || self.shows_idle_nodes) {
                self.add_node(first, node)?;
            }
        }
        Ok(())
    }

    fn add_node(&mut self, instance: &Instance, node: &Node) -> Result<(), Error> {
        let mut row = Row {
            node: Some(node.name.clone()),
            calls: node.calls,
            packets: node.packets,
            empty_polls: node.empty_polls,
            measured: node.measured(),
            drops: node.drops,
            ..self.evaluate(instance.plan, Subject::Node(instance, node))
        };
        let time = self.report.times.last().and_then(Option::as_ref);
        if time.is_some_and(WorkerTime::is_overstated) && node.calls > 0 {
            row.warnings = [&row.warnings[..], &[OVERSTATED.into()]].concat().into();
        }
        if self.is_blurred(instance, node) {
            row.warnings = [&row.warnings[..], std::slice::from_ref(&self.blurred)]
                .concat()
                .into();
        }
        if let Some(detail) = row.detail.as_mut().filter(|_| node.empty_polls > 0) {
            let cost = |event| self.plans[instance.plan].0.empty_poll_cost(event, node);
            detail.empty_poll_counts = (0..detail.totals.len()).map(Some).map(cost).collect();
            detail.empty_poll_seconds = cost(None);
        }
        (self.sink)(self.report, row)
    }

    fn is_blurred(&self, instance: &Instance, node: &Node) -> bool {
        if !self.report.header.is_unfenced || node.calls == 0 {
            return false;
        }
        let (evaluator, calls) = (&self.plans[instance.plan].0, node.calls as f64);
        if self.report.header.plans[instance.plan].events.is_empty() {
            let seconds = evaluator.variable(Variable::BusyTime, Subject::Node(instance, node));
            seconds.is_some_and(|seconds| seconds / calls < SHORT_CALL_SECONDS)
        } else {
            node.packets as f64 / calls < SMALL_BATCH
        }
    }

    /// A hypervisor may filter just a few events, such as the last-level cache's, and nothing tells
    /// those from events that did not happen.
    fn note_zeros(&mut self) {
        let header = &mut self.report.header;
        let zeros = self.always_zero.iter().filter(|&(_, &is_zero)| is_zero);
        let zeros: Vec<_> =
            (zeros.map(|(&(plan, event), _)| &header.plans[plan].events[event].name)).collect();
        if !zeros.is_empty() {
            let names = some_of(zeros);
            header.notes.push(format!(
                "Always 0: {names}. In a guest that may also be the hypervisor's filter; \
                 `perfmon doctor` shows which events count."
            ));
        }
    }

    fn watch_zeros(&mut self, plan: usize, subject: Subject) {
        let (header, evaluator) = (&self.report.header, &self.plans[plan].0);
        if !header.is_guest || header.plans[plan].filters_events {
            return;
        }
        let events = header.plans[plan].events.iter().enumerate();
        for (event, _) in events.filter(|(_, event)| event.pmu.is_core()) {
            if self.always_zero.get(&(plan, event)) != Some(&false)
                && let Some(is_zero) = evaluator.stood_still(event, subject)
            {
                self.always_zero.insert((plan, event), is_zero);
            }
        }
    }

    fn evaluate(&mut self, plan: usize, subject: Subject) -> Row {
        self.watch_zeros(plan, subject);
        let (evaluator, places) = &mut self.plans[plan];
        let mut detail = (self.report.query.wants_details()).then(Box::<Detail>::default);
        if let Some(detail) = &mut detail {
            detail.coverage.reserve_exact(places.len());
            detail.error_bounds.reserve_exact(places.len());
        }
        let (mut values, mut remarks) = (Vec::with_capacity(places.len()), Vec::new());
        let mut least_coverage = 1f64;
        for (column, place) in places.iter().enumerate() {
            let figure = place.map(|place| evaluator.figure(place, subject, detail.is_some()));
            let mut figure = figure.unwrap_or_default();
            if place.is_none() {
                figure
                    .remarks
                    .push(Remark::Unavailable("this kind of core lacks it".into()));
            }
            values.push(figure.value.unwrap_or(f64::NAN));
            least_coverage = least_coverage.min(figure.coverage.unwrap_or(1.0));
            if !figure.remarks.is_empty() {
                remarks.extend(figure.remarks.into_iter().map(|remark| (column, remark)));
            }
            if let Some(detail) = &mut detail {
                detail.coverage.push(figure.coverage);
                detail.error_bounds.push(figure.error_bound);
            }
        }
        if let Some(detail) = &mut detail {
            let events = 0..self.report.header.plans[plan].events.len();
            detail.totals = events
                .map(|event| evaluator.total(event, subject))
                .collect();
        }
        Row {
            instance: self.report.instances.len() - 1,
            values: values.into(),
            least_coverage: least_coverage as f32,
            remarks: remarks.into(),
            warnings: evaluator.warnings(subject).into(),
            detail,
            ..Row::default()
        }
    }
}
