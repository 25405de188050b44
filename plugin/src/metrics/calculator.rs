//! Compiles a formula, and gives its value and its doubts for one row.

use super::estimate::{Estimate, Estimator};
use super::source::Source;
use super::{Remark, Subject};
use crate::bundle::Variable;
use crate::plan::{Compiler, Input, Parts, Plan, Program};
use crate::snapshot::Node;

/// A figure from fewer samples than this is flagged, unless they are all that there were.
pub const FEW_SAMPLES: u64 = 30;
/// Fewer than this have too few calls beyond the 99th percentile to place it.
const FEW_SAMPLES_FOR_P99: u64 = 300;
/// An empty poll is told of if it took this long, and twice as long as any call.
const LONG_POLL_SECONDS: f64 = 100e-6;
/// Beyond these shares a figure is flagged and has no bound. Below, each adds up to a tenth to it:
/// a call whose sample was dropped may cost 100 times the mean, and one with no counters 10 times.
pub(super) const MOST_DROPPED: f64 = 0.001;
pub(super) const MOST_EXTRAPOLATED: f64 = 0.01;

pub(super) struct Compiled {
    pub program: Program,
    pub sources: Vec<Source>,
}

impl Compiled {
    pub fn uses(&self, is_meant: impl Fn(Variable) -> bool) -> bool {
        (self.sources.iter()).any(|source| matches!(source, Source::Variable(v) if is_meant(*v)))
    }
}

/// Takes all of a formula's events from the groups that hold them all, if there are any.
pub(super) fn compile(
    plan: &Plan,
    compiler: &mut Compiler,
    text: &str,
) -> Result<Compiled, String> {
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
pub(super) struct Calculator<'a> {
    pub estimator: &'a Estimator,
    pub subject: Subject<'a>,
    pub parts: &'a mut Parts,
    pub inputs: &'a mut Vec<f64>,
    pub steps: &'a mut Vec<f64>,
}

impl Calculator<'_> {
    /// A missing input makes the result missing, even where perf's `max` or `d_ratio` would give 0.
    #[inline]
    pub fn value(&mut self, formula: &Compiled, left_out: Option<u8>) -> Result<Estimate, Remark> {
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
    pub fn doubts(&self, formula: &Compiled, estimate: &Estimate) -> Vec<Remark> {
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
            (estimate.dropped > MOST_DROPPED, Remark::DroppedSamples),
            (
                estimate.extrapolated > MOST_EXTRAPOLATED,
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

    pub fn evaluate(&mut self, formula: &Compiled) -> Option<f64> {
        let value = formula
            .program
            .evaluate(self.inputs, self.parts, self.steps);
        value.filter(|value| value.is_finite())
    }

    pub fn holds(&mut self, condition: &Compiled) -> bool {
        self.value(condition, None).is_ok_and(|c| c.value != 0.0)
    }
}
