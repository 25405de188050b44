//! Applies a plan's formulas to a snapshot's totals.

mod bound;
mod estimate;
mod progress;
mod remark;
mod time;
mod zero;

use std::sync::Arc;

use crate::bundle::{Column, Kind, Variable};
use crate::error::Error;
use crate::memory::{Reservation, Size};
use crate::plan::{Compiler, Input, Parts, Plan, Program};
use crate::snapshot::{Header, Instance, Node};
use estimate::{Estimate, Estimator, Source};
#[doc(hidden)]
pub use progress::Progress;
pub use remark::Remark;
#[doc(hidden)]
pub use time::{MUCH_PREEMPTED, WorkerTime};

/// A figure from fewer samples than this is flagged, unless they are all that there were.
pub const FEW_SAMPLES: u64 = 30;
/// Fewer than this have too few calls beyond the 99th percentile to place it.
const FEW_SAMPLES_FOR_P99: u64 = 300;
/// An empty poll is told of if it took this long, and twice as long as any call.
const LONG_POLL_SECONDS: f64 = 100e-6;
/// Shares may stray this many points outside 0 to 100, from rounding and skid.
const SHARE_TOLERANCE: f64 = 1.0;

/// What a row of a table stands for.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// One node of a worker, or of a sum of workers.
    Node(&'a Instance, &'a Node),
    /// Whole threads, CPUs, sockets or boxes, summed.
    Whole(&'a [Instance]),
}

impl Subject<'_> {
    /// Whether it was dispatched, and never returned a packet.
    fn is_idle(self) -> bool {
        match self {
            Self::Node(_, node) => node.calls == 0,
            Self::Whole(all) => {
                let mut nodes = all.iter().flat_map(|it| &it.nodes).peekable();
                nodes.peek().is_some() && nodes.all(|node| node.calls == 0)
            }
        }
    }
}

/// One metric of one row.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Figure {
    /// In its displayed unit. If there is none, the first remark says why.
    pub value: Option<f64>,
    /// The share of the row's packets, or of its time, that its least seen event was counted for.
    pub coverage: Option<f64>,
    /// The sampling error is within this, 95 times of 100. None if not asked for, or not known.
    pub error_bound: Option<f64>,
    /// Reasons and flags.
    pub remarks: Vec<Remark>,
}

struct Compiled {
    program: Program,
    sources: Vec<Source>,
}

impl Compiled {
    fn uses(&self, is_meant: impl Fn(Variable) -> bool) -> bool {
        (self.sources.iter()).any(|source| matches!(source, Source::Variable(v) if is_meant(*v)))
    }
}

struct Metric {
    formula: Result<Compiled, Remark>,
    threshold: Option<Compiled>,
}

impl Metric {
    fn new(plan: &Plan, column: &Column, compiler: &mut Compiler) -> Self {
        let mut compile = |text: &str| compile(plan, compiler, text);
        Self {
            formula: compile(&column.formula).map_err(|why| Remark::Unavailable(why.into())),
            threshold: column.threshold.as_ref().and_then(|t| compile(t).ok()),
        }
    }

    fn size(&self, plan: &Plan) -> Size {
        let size = |c: &Compiled| c.program.size() + Source::size(plan) * c.sources.len();
        let threshold = self.threshold.as_ref().map(size).unwrap_or_default();
        threshold + (self.formula.as_ref()).map_or_else(|why| Size::of_texts([why.text()]), size)
    }
}

/// A plan's formulas, ready to be applied to many rows.
pub struct Evaluator {
    plan: Arc<Plan>,
    metrics: Vec<Metric>,
    checks: Vec<(Compiled, Arc<str>)>,
    estimator: Estimator,
    has_clock: bool,
    parts: Parts,
    inputs: Vec<f64>,
    steps: Vec<f64>,
}

impl Evaluator {
    /// With `raw`, the hook's own counts are left in.
    pub fn new(header: &Header, plan: &Arc<Plan>, raw: bool) -> Self {
        let (columns, mut compiler) = (&plan.definition.columns, Compiler::new(&plan.definition));
        let metrics = Vec::from_iter(
            columns
                .iter()
                .map(|it| Metric::new(plan, it, &mut compiler)),
        );
        Self::with_metrics(header, plan, raw, metrics, compiler)
    }

    /// The same for a command.
    pub(crate) fn within(
        memory: &Reservation,
        header: &Header,
        plan: &Arc<Plan>,
        raw: bool,
    ) -> Result<Self, Error> {
        let columns = &plan.definition.columns;
        let sources = Source::size(plan) * plan.events.len();
        memory.keep_free(plan.definition.compiling_size() + sources * 2)?;
        memory.take(Size::block(columns.len() * size_of::<Metric>()))?;
        let mut metrics = Vec::with_capacity(columns.len());
        let mut compiler = Compiler::new(&plan.definition);
        for column in columns {
            let metric = Metric::new(plan, column, &mut compiler);
            memory.take(metric.size(plan))?;
            metrics.push(metric);
        }
        Ok(Self::with_metrics(header, plan, raw, metrics, compiler))
    }

    fn with_metrics(
        header: &Header,
        plan: &Arc<Plan>,
        raw: bool,
        metrics: Vec<Metric>,
        mut compiler: Compiler,
    ) -> Self {
        let mut compile = |text: &str| compile(plan, &mut compiler, text);
        let checks = plan.definition.checks.iter();
        let checks =
            checks.filter_map(|c| Some((compile(&c.when).ok()?, c.warning.as_str().into())));
        let checks = checks.collect();
        let sums = plan.definition.never_zero.iter();
        let sums = sums.filter_map(|sum| Some(compile(sum).ok()?.sources));
        let mut formulas = metrics.iter().flat_map(|metric| &metric.formula);
        let has_clock = formulas.any(|formula| formula.uses(Variable::needs_clock));
        Self {
            plan: plan.clone(),
            metrics,
            checks,
            estimator: Estimator::new(header, zero::ZeroRules::new(plan, sums), raw),
            has_clock,
            parts: compiler.parts,
            inputs: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// The plan's column of this index, for one row.
    pub fn figure(&mut self, column: usize, subject: Subject, with_bound: bool) -> Figure {
        let (metric, column) = (&self.metrics[column], &self.plan.definition.columns[column]);
        let mut calculator = Calculator {
            estimator: &self.estimator,
            subject,
            parts: &mut self.parts,
            inputs: &mut self.inputs,
            steps: &mut self.steps,
        };
        let formula = metric.formula.as_ref().map_err(Remark::clone);
        let result = formula.and_then(|formula| Ok((formula, calculator.value(formula, None)?)));
        let (formula, estimate) = match result {
            Ok(result) => result,
            Err(mut remark) => {
                if matches!(remark, Remark::ZeroDivisor | Remark::NoSamples) && subject.is_idle() {
                    remark = Remark::NoPackets;
                }
                return Figure {
                    remarks: vec![remark],
                    ..Figure::default()
                };
            }
        };
        let value = estimate.value * column.scale;
        let allowed = -SHARE_TOLERANCE..=100.0 + SHARE_TOLERANCE;
        let mut remarks = calculator.doubts(formula, &estimate);
        if column.is_share && !allowed.contains(&value) {
            remarks.push(Remark::OutOfRange);
        }
        if metric.threshold.iter().any(|t| calculator.holds(t)) {
            remarks.push(Remark::PastThreshold);
        }
        let bound = with_bound.then(|| bound::of(&mut calculator, formula, &estimate));
        Figure {
            // Adding zero turns -0 into 0.
            value: Some(value + 0.0),
            coverage: Some(estimate.coverage),
            error_bound: bound.flatten().map(|bound| bound * column.scale.abs()),
            remarks,
        }
    }

    /// The warnings of the bundle's checks that a row fails.
    pub fn warnings(&mut self, subject: Subject) -> Vec<Arc<str>> {
        let mut calculator = Calculator {
            estimator: &self.estimator,
            subject,
            parts: &mut self.parts,
            inputs: &mut self.inputs,
            steps: &mut self.steps,
        };
        let failed = self
            .checks
            .iter()
            .filter(|(when, _)| calculator.holds(when));
        failed.map(|(_, warning)| warning.clone()).collect()
    }

    /// The total of the plan's event of this index, scaled to all of the row's packets or time.
    pub fn total(&self, event: usize, subject: Subject) -> Option<f64> {
        let source = Source::event(&self.plan, event, |_| true);
        let estimate = self.estimator.estimate(&source, subject, None);
        estimate.ok().map(|estimate| estimate.value)
    }

    /// Whether the event of this index was 0 for a row, hook and all. None if it was not counted.
    pub(crate) fn stood_still(&self, event: usize, subject: Subject) -> Option<bool> {
        (self.estimator).stood_still(&Source::event(&self.plan, event, |_| true), subject)
    }

    /// Makes an instance small. It then serves only as part of a [`Subject::Whole`], and only here.
    pub(crate) fn drop_nodes(&mut self, instance: &mut Instance) {
        self.estimator.drop_nodes(instance);
    }

    /// The value of a variable for a row.
    pub fn variable(&self, variable: Variable, subject: Subject) -> Option<f64> {
        let estimate = (self.estimator).estimate(&Source::Variable(variable), subject, None);
        estimate.ok().map(|estimate| estimate.value)
    }

    /// What one of a node's empty polls counts: of an event, or with none, in seconds.
    pub fn empty_poll_cost(&self, event: Option<usize>, node: &Node) -> Option<f64> {
        let source = match event {
            Some(event) if self.estimator.kind == Kind::Node => {
                Source::event(&self.plan, event, |_| true)
            }
            Some(_) => return None,
            None => Source::Variable(Variable::BusyTime),
        };
        let all = self.estimator.of_empty_polls(&source, &self.plan, node)?;
        Some(all.value / (node.empty_polls as f64).max(1.0))
    }
}

/// Takes all of a formula's events from the groups that hold them all, if there are any.
fn compile(plan: &Plan, compiler: &mut Compiler, text: &str) -> Result<Compiled, String> {
    let (program, inputs) = compiler.compile(text)?;
    let index = |event| {
        let found = plan.events.iter().position(|e| e.counts_the_same_as(event));
        found.ok_or_else(|| format!("{} is not counted in this run", event.name))
    };
    let events = inputs
        .iter()
        .filter_map(Input::event)
        .map(index)
        .collect::<Result<Vec<_>, _>>()?;
    let holds_all = |group: &[usize]| events.iter().all(|event| group.contains(event));
    let has_home = plan.groups.iter().any(|group| holds_all(group));
    let sources = inputs.iter().map(|input| match input {
        Input::Variable(variable) => Ok(Source::Variable(*variable)),
        Input::Event(event) => Ok(Source::event(plan, index(event)?, |g| {
            !has_home || holds_all(g)
        })),
    });
    Ok(Compiled {
        sources: sources.collect::<Result<_, String>>()?,
        program,
    })
}

/// Evaluates formulas for one row.
struct Calculator<'a> {
    estimator: &'a Estimator,
    subject: Subject<'a>,
    parts: &'a mut Parts,
    inputs: &'a mut Vec<f64>,
    steps: &'a mut Vec<f64>,
}

impl Calculator<'_> {
    /// A missing input makes the result missing, even where perf's `max` or `d_ratio` would give 0.
    #[inline]
    fn value(&mut self, formula: &Compiled, left_out: Option<u8>) -> Result<Estimate, Remark> {
        let mut result = Estimate::exact(0.0);
        self.inputs.clear();
        for source in &formula.sources {
            let input = self.estimator.estimate(source, self.subject, left_out)?;
            self.inputs.push(input.value);
            result.weaken_to(&input);
        }
        result.value = self.evaluate(formula).ok_or(Remark::ZeroDivisor)?;
        Ok(result)
    }

    /// The flags that come from how the formula's inputs were measured.
    fn doubts(&self, formula: &Compiled, estimate: &Estimate) -> Vec<Remark> {
        let node = match self.subject {
            Subject::Node(_, node) => Some(node),
            Subject::Whole(_) => None,
        };
        let needed = match formula.uses(|v| v == Variable::CallTimeP99) {
            true => FEW_SAMPLES_FOR_P99,
            false => FEW_SAMPLES,
        };
        let longest = node.filter(|_| formula.uses(|v| v == Variable::CallTimeMax));
        let has_longer_poll = |node: &Node| {
            node.longest_empty_poll / 2 > node.times.longest
                && self.estimator.longest_empty_poll(node) > Some(LONG_POLL_SECONDS)
        };
        let doubts = [
            (
                node.is_some() && estimate.lacks_samples(needed),
                Remark::FewSamples,
            ),
            (estimate.was_raised, Remark::BelowOwnCost),
            (estimate.is_swamped, Remark::NearOwnCost),
            (
                estimate.dropped > bound::MOST_DROPPED,
                Remark::DroppedSamples,
            ),
            (
                estimate.extrapolated > bound::MOST_EXTRAPOLATED,
                Remark::Extrapolated,
            ),
            (
                longest.is_some() && estimate.coverage < 1.0,
                Remark::NotEveryCall,
            ),
            (
                longest.is_some_and(has_longer_poll),
                Remark::LongerEmptyPoll,
            ),
        ];
        (doubts
            .into_iter()
            .filter_map(|(applies, remark)| applies.then_some(remark)))
        .collect()
    }

    fn evaluate(&mut self, formula: &Compiled) -> Option<f64> {
        let value = formula
            .program
            .evaluate(self.inputs, self.parts, self.steps);
        value.filter(|value| value.is_finite())
    }

    fn holds(&mut self, condition: &Compiled) -> bool {
        self.value(condition, None).is_ok_and(|c| c.value != 0.0)
    }
}
