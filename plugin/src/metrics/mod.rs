//! Applies a plan's formulas to a snapshot's totals.

mod bound;
mod calculator;
mod capacity;
mod doubt;
mod estimate;
mod progress;
mod remark;
mod source;
mod subject;
mod time;
mod zero;

use std::sync::Arc;

use crate::bundle::{Column, Kind, Variable};
use crate::error::Error;
use crate::memory::{Reservation, Size};
use crate::plan::{Compiler, Parts, Plan};
use crate::snapshot::{Header, Instance, Node};
pub use calculator::FEW_SAMPLES;
use calculator::{Calculator, Compiled, compile};
#[doc(hidden)]
pub use capacity::{Capacity, SATURATED_PERCENT};
#[doc(hidden)]
pub use doubt::Doubt;
use estimate::Estimator;
#[doc(hidden)]
pub use progress::Progress;
pub use remark::Remark;
use source::Source;
pub use subject::Subject;
#[doc(hidden)]
pub use time::{MUCH_PREEMPTED, WorkerTime};

/// Shares may stray this many points outside 0 to 100, from rounding and skid.
const SHARE_TOLERANCE: f64 = 1.0;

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
                .map(|column| Metric::new(plan, column, &mut compiler)),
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
        let has_clock =
            header.reads_clock || formulas.any(|formula| formula.uses(Variable::needs_clock));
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
