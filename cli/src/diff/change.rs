//! Compares two curves at the same batch sizes.
//!
//! A call costs roughly a + b × packets. That gives the cost between two sizes that were seen,
//! but from one size alone a and b cannot be told apart, so nothing is extrapolated.

use super::curve::{FEW_INTERVALS, Point};

/// Sizes within this ratio are the same, and the difference that it could make joins the margin.
pub const NEAR: f64 = 1.1;
/// Caches bend the line. This is the doubt for each doubling to the nearer size that was seen.
const BEND: f64 = 0.02;
/// The sizes that are compared must hold this share of one side's packets.
const LEAST_OVERLAP: f64 = 0.25;
/// Otherwise stray batches will do, if the costs differ by more than cold caches could make them.
const BEYOND_COLDNESS: f64 = 2.5;
const STRAY_DOUBT: f64 = 0.3;

/// Both sides' costs for a packet, for one mix of batch sizes.
#[derive(Default)]
pub struct Change {
    pub before: Cost,
    pub after: Cost,
    /// The share of one side's packets that the mix stands for.
    pub overlap: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub value: f64,
    pub margin: f64,
    /// See [`Point::mean`].
    pub mean: f64,
}

impl Cost {
    /// Margins add in full: the classes of one recording share their disturbances.
    pub fn add(&mut self, other: Self, weight: f64) {
        self.value += weight * other.value;
        self.margin += weight * other.margin;
        self.mean += weight * other.mean;
    }

    /// Another value, as well known as this one.
    pub fn at(self, value: f64) -> Self {
        let margin = match self.value > 0.0 {
            true => self.margin * value / self.value,
            false => self.margin,
        };
        Self {
            value,
            margin,
            ..self
        }
    }
}

/// The cost at a curve's own sizes. A point of too few data is wholly in doubt.
pub fn price(curve: &[Point]) -> Option<Cost> {
    let mut price = Cost::default();
    for point in curve {
        price.add(cost_of(point), point.share);
    }
    (!curve.is_empty()).then_some(price)
}

fn cost_of(point: &Point) -> Cost {
    Cost {
        value: point.cost,
        margin: point.margin.unwrap_or(point.cost),
        mean: point.mean,
    }
}

/// Uses the mix of the side that the other's curve covers more of. None if they hardly overlap.
pub fn between(before: &[Point], after: &[Point]) -> Option<Change> {
    let usual = compare([before, after].map(|curve| evidence(curve).collect()));
    if usual.overlap >= LEAST_OVERLAP {
        return Some(usual);
    }
    let rough = compare([before, after].map(with_strays));
    let [before, after] = [rough.before.value, rough.after.value];
    (before.max(after) > BEYOND_COLDNESS * before.min(after)).then_some(rough)
}

fn with_strays(curve: &[Point]) -> Vec<(&Point, Cost)> {
    let points = curve
        .iter()
        .filter(|point| point.intervals >= FEW_INTERVALS);
    Vec::from_iter(points.map(|point| {
        let margin = point.margin.unwrap_or(STRAY_DOUBT * point.cost);
        (
            point,
            Cost {
                margin,
                ..cost_of(point)
            },
        )
    }))
}

fn compare([before, after]: [Vec<(&Point, Cost)>; 2]) -> Change {
    let (forward, backward) = (at_sizes_of(&before, &after), at_sizes_of(&after, &before));
    match backward.overlap > forward.overlap {
        true => Change {
            before: backward.after,
            after: backward.before,
            ..backward
        },
        false => forward,
    }
}

fn at_sizes_of(own: &[(&Point, Cost)], other: &[(&Point, Cost)]) -> Change {
    let pairs = (own.iter())
        .filter_map(|&(point, cost)| Some((point.share, cost, cost_at(other, point.batch)?)));
    let pairs: Vec<_> = pairs.collect();
    let mut change = Change {
        overlap: pairs.iter().map(|pair| pair.0).sum(),
        ..Change::default()
    };
    for (share, own, other) in pairs {
        change.before.add(own, share / change.overlap);
        change.after.add(other, share / change.overlap);
    }
    change
}

/// The points that rest on enough data.
pub fn evidence(curve: &[Point]) -> impl Iterator<Item = (&Point, Cost)> {
    let points = curve.iter().filter(|point| point.margin.is_some());
    points.map(|point| (point, cost_of(point)))
}

fn cost_at(curve: &[(&Point, Cost)], batch: f64) -> Option<Cost> {
    let ratio = |point: &Point| (point.batch / batch).max(batch / point.batch);
    let &(nearest, mut cost) = (curve.iter()).min_by(|a, b| ratio(a.0).total_cmp(&ratio(b.0)))?;
    let below = curve.iter().rfind(|(point, _)| point.batch < batch);
    let above = curve.iter().find(|(point, _)| point.batch >= batch);
    let (Some(&(low, at_low)), Some(&(high, at_high))) = (below, above) else {
        cost.margin += cost.value * (ratio(nearest) - 1.0);
        return (ratio(nearest) <= NEAR).then_some(cost);
    };
    let along = (batch - low.batch) / (high.batch - low.batch);
    let mut cost = Cost::default();
    cost.add(at_low, (1.0 - along) * low.batch / batch);
    cost.add(at_high, along * high.batch / batch);
    cost.margin += cost.value * BEND * ratio(nearest).log2();
    Some(cost)
}
