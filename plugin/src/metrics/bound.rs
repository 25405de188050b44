//! The 95% bound on a metric's error.
//!
//! It is a jackknife: the formula is evaluated again without each replicate in turn. That serves
//! any formula, and sees when its events rise and fall together. It is then widened for what the
//! samples cannot show: a long tail, drops, and calls of a kind that none was drawn from.

use arrayvec::ArrayVec;

use super::Subject;
use super::calculator::{Calculator, Compiled, MOST_DROPPED, MOST_EXTRAPOLATED};
use super::estimate::Estimate;
use super::source::Source;
use crate::bundle::Variable;
use crate::snapshot::{Node, Part, REPLICATES};

/// Student's t for 95%, by degrees of freedom from 1.
const STUDENT: [f64; REPLICATES - 1] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365];
/// What no sample saw may still happen three times for each sample's worth, at 95%.
const UNSEEN: f64 = 3.0;
/// Samples of a long tail mostly lack its end, and then both their mean and their spread are low.
/// This factor makes up for that with Pareto costs of shape 1.5, and lognormal ones of sigma 2.
const MOST_WIDENING: f64 = 3.0;

pub(super) fn of(
    calculator: &mut Calculator,
    formula: &Compiled,
    estimate: &Estimate,
) -> Option<f64> {
    if estimate.coverage >= 1.0 {
        return from_buckets(calculator, formula, estimate);
    }
    // The kernel's rotation leaves one total, and a histogram has no replicates either.
    let Subject::Node(_, node) = calculator.subject else {
        return None;
    };
    let missing = [
        estimate.dropped / MOST_DROPPED,
        estimate.extrapolated / MOST_EXTRAPOLATED,
    ];
    if formula.uses(Variable::needs_histogram) || missing.iter().any(|&share| share > 1.0) {
        return None;
    }
    let (size, unmeasured) = (estimate.value.abs(), 1.0 - estimate.coverage);
    // Plain samples have no replicates. They are of every call, so only the missing ones are in doubt.
    let is_plain = unmeasured <= MOST_DROPPED + MOST_EXTRAPOLATED;
    let spread = from_replicates(calculator, formula, estimate, node);
    let mut bound = spread.or(is_plain.then_some(0.0))?;
    bound = bound.max(size * unmeasured * UNSEEN / estimate.samples.max(1) as f64);

    calculator.value(formula, None).ok()?;
    for (input, source) in formula.sources.iter().enumerate() {
        if matches!(source, Source::Event { .. }) && calculator.inputs[input] == 0.0 {
            let unseen = UNSEEN * unmeasured / estimate.coverage;
            bound = bound.max(calculator.change(formula, estimate, input, unseen));
        }
    }
    Some(bound + size * missing.iter().sum::<f64>() / 10.0)
}

/// A percentile is only known to its bucket, even if every call was measured.
fn from_buckets(
    calculator: &mut Calculator,
    formula: &Compiled,
    estimate: &Estimate,
) -> Option<f64> {
    let mut bound = 0.0;
    if formula.uses(Variable::needs_histogram) {
        calculator.value(formula, None).ok()?;
        for (input, source) in formula.sources.iter().enumerate() {
            let own = (calculator.estimator).estimate(source, calculator.subject, None);
            bound += calculator.change(formula, estimate, input, own.ok()?.bucket_error);
        }
    }
    Some(bound)
}

fn from_replicates(
    calculator: &mut Calculator,
    formula: &Compiled,
    estimate: &Estimate,
    node: &Node,
) -> Option<f64> {
    let mut values = ArrayVec::<f64, REPLICATES>::new();
    let (mut weights, mut squared_weights) = (0.0, 0.0);
    for replicate in 0..REPLICATES as u8 {
        let tallies = (node.tallies.iter()).filter(|t| t.part == Part::Replicate(replicate));
        if let Some(weight) = tallies.map(|tally| tally.weight).reduce(|a, b| a + b) {
            values.push(calculator.value(formula, Some(replicate)).ok()?.value);
            (weights, squared_weights) = (weights + weight, squared_weights + weight * weight);
        }
    }
    let count = values.len() as f64;
    let has_even_weights = calculator.estimator.has_even_weights;
    // Where a few heavy samples outweigh the rest, only their replicates tell of the spread.
    let telling = match has_even_weights {
        true => values.len(),
        false => ((weights * weights / squared_weights).round() as usize).max(3),
    };
    let student = STUDENT.get(telling.min(values.len()).checked_sub(2)?)?;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    let error = (squares * (count - 1.0) / count).sqrt();
    let mut samples = estimate.samples as f64;
    if !has_even_weights {
        // Uneven weights are worth fewer samples, and the replicates' own weights show how few.
        let spread = (squared_weights - weights * weights / count) * count / (count - 1.0);
        samples = samples.min(weights * weights / spread.abs());
    }
    // One sample's standard deviation over the mean. A cost is never below 0, so this is only
    // large if the costs have a long tail.
    let variation = error * samples.sqrt() / mean.abs().max(f64::MIN_POSITIVE);
    let widening = (1.0 + variation.powi(3)).min(MOST_WIDENING);
    // What was measured has no error, which narrows the bound if all samples weigh the same. Under
    // a budget the error lies in the heavy ones, however many light ones there are.
    let narrowing = match has_even_weights {
        true => (1.0 - estimate.coverage).sqrt(),
        false => 1.0,
    };
    Some(student * error * widening * narrowing)
}

impl Calculator<'_> {
    /// How far the formula moves if one of the inputs at hand rises by `step`.
    fn change(&mut self, formula: &Compiled, estimate: &Estimate, input: usize, step: f64) -> f64 {
        let usual = self.inputs[input];
        self.inputs[input] += step;
        let other = self.evaluate(formula).unwrap_or(estimate.value);
        self.inputs[input] = usual;
        (other - estimate.value).abs()
    }
}
