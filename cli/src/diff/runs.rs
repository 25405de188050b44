//! Puts the recordings of both sides together, node by node.

use std::collections::{BTreeMap, HashMap};

use super::change::{self, Change};
use super::curve::{Key, NodeRun, Point, Run};

/// A node that both sides have may count the path's packets, if on one side it has this share.
const LEAST_VISITS: f64 = 0.5;
/// With fewer on a side, chance too often slows all of them.
const LEAST_RECORDINGS: usize = 3;
const CLEARLY_SLOWER: f64 = 1.05;

/// One node in A and in B.
pub struct Pair {
    pub key: Key,
    pub sides: [Side; 2],
    /// None unless both sides have enough batches of like sizes.
    pub change: Option<Change>,
    /// Whether its cost in time is the mean of all its calls, since its slow ones are its own doing.
    pub is_mean: bool,
}

/// One node in all the recordings of a side. Each recording counts the same, whatever its length.
pub struct Side {
    /// None for a recording in which it had no packet.
    pub runs: Vec<Option<NodeRun>>,
    pub curve: Vec<Point>,
    /// The mean of [`NodeRun::visits`].
    pub visits: f64,
}

/// In the order in which the nodes first appear.
pub fn pair(sides: &[Vec<Run>; 2]) -> Vec<Pair> {
    let counts = sides.each_ref().map(Vec::len);
    let mut places = HashMap::new();
    let mut nodes = Vec::new();
    for (side, runs) in sides.iter().enumerate() {
        for (index, run) in runs.iter().enumerate() {
            for (key, node) in &run.nodes {
                let place = *places.entry(key).or_insert_with(|| {
                    nodes.push((key.clone(), counts.map(|count| vec![None; count])));
                    nodes.len() - 1
                });
                nodes[place].1[side][index] = Some(node.clone());
            }
        }
    }
    let pairs = nodes.into_iter().map(|(key, mut runs)| {
        // All its recordings must be priced alike.
        let is_mean = runs
            .iter()
            .flatten()
            .flatten()
            .any(|run| run.has_own_long_calls)
            || slowness_comes_back(&runs);
        for run in runs.iter_mut().flatten().flatten() {
            let means = std::mem::take(&mut run.mean_curve);
            if is_mean && !means.is_empty() {
                run.curve = means;
            }
        }
        let sides = runs.map(Side::new);
        let change = change::between(&sides[0].curve, &sides[1].curve);
        Pair {
            key,
            sides,
            change,
            is_mean,
        }
    });
    let mut pairs: Vec<_> = pairs.collect();
    count_by_a_common_node(&mut pairs);
    pairs
}

/// Whether it has more slow moments in every recording of one side than in any of the other.
fn slowness_comes_back(runs: &[Vec<Option<NodeRun>>; 2]) -> bool {
    let [a, b] = runs
        .each_ref()
        .map(|side| Vec::from_iter(side.iter().flatten().map(|run| run.slowness)));
    let is_above = |slow: &[f64], others: &[f64]| {
        slow.iter()
            .all(|slow| others.iter().all(|other| *slow > CLEARLY_SLOWER * other))
    };
    a.len().min(b.len()) >= LEAST_RECORDINGS && (is_above(&a, &b) || is_above(&b, &a))
}

/// A new node that packets pass twice is the busiest, and would halve every other's visits.
fn count_by_a_common_node(pairs: &mut [Pair]) {
    let mut visits = HashMap::<_, [f64; 2]>::new();
    for Pair { key, sides, .. } in &*pairs {
        let sums = visits.entry(key.node.clone()).or_default();
        *sums = [0, 1].map(|side| sums[side] + sides[side].visits);
    }
    let common = visits.values().filter(|[a, b]| a.min(*b) > 0.0);
    let most = [0, 1].map(|side| common.clone().map(|it| it[side]).fold(0.0, f64::max));
    let wanted = most[0].max(most[1]);
    for pair in pairs.iter_mut().filter(|_| wanted >= LEAST_VISITS) {
        for (side, most) in pair.sides.iter_mut().zip(most) {
            side.visits *= wanted / most;
            (side.runs.iter_mut().flatten()).for_each(|run| run.visits *= wanted / most);
        }
    }
}

impl Pair {
    /// Its cost in each recording of A and of B, at like sizes if the sides were compared.
    pub fn costs(&self) -> [Vec<Option<f64>>; 2] {
        let [a, b] = &self.sides;
        let Some(all) = &self.change else {
            return [a, b].map(|side| side.each(|curve| Some(change::price(curve)?.value)));
        };
        let rise = |change: &Change| change.after.value - change.before.value;
        let extra = |before: &[Point], after: &[Point]| {
            Some(rise(&change::between(before, after)?) - rise(all))
        };
        [
            a.each(|curve| Some(all.before.value - extra(curve, &b.curve)?)),
            b.each(|curve| Some(all.after.value + extra(&a.curve, curve)?)),
        ]
    }
}

impl Side {
    fn new(runs: Vec<Option<NodeRun>>) -> Self {
        let present = || runs.iter().flatten();
        let mut classes = BTreeMap::<u8, Vec<&Point>>::new();
        for point in present().flat_map(|run| &run.curve) {
            classes.entry(point.class).or_default().push(point);
        }
        let count = present().filter(|run| !run.curve.is_empty()).count();
        let curve = classes.values().map(|points| merge(points, count));
        let mut curve: Vec<_> = curve.collect();
        curve.sort_by(|a, b| a.batch.total_cmp(&b.batch));
        let visits = present().map(|run| run.visits).sum::<f64>() / runs.len() as f64;
        Self {
            runs,
            curve,
            visits,
        }
    }

    pub fn has_packets(&self) -> bool {
        self.runs.iter().any(Option::is_some)
    }

    /// The mean size of its batches, if any was measured.
    pub fn batch(&self) -> Option<f64> {
        let calls = self.curve.iter().map(|point| point.share / point.batch);
        (!self.curve.is_empty()).then(|| 1.0 / calls.sum::<f64>())
    }

    fn each(&self, cost: impl Fn(&[Point]) -> Option<f64>) -> Vec<Option<f64>> {
        (self.runs.iter().map(|run| cost(&run.as_ref()?.curve))).collect()
    }
}

/// The points of one class, out of these many recordings, as one.
fn merge(all: &[&Point], runs: usize) -> Point {
    let mut points = all.to_vec();
    if points.iter().any(|point| point.margin.is_some()) {
        points.retain(|point| point.margin.is_some());
    }
    let share = |points: &[&Point]| points.iter().map(|point| point.share).sum::<f64>();
    let kept = share(&points);
    let weighted = || points.iter().map(|it| (it, it.share / kept));
    let mean = |of: fn(&Point) -> f64| weighted().map(|(it, weight)| weight * of(it)).sum();
    let squares = weighted().map(|(it, weight)| Some((weight * it.margin?).powi(2)));
    Point {
        class: points[0].class,
        batch: f64::recip(mean(|point| 1.0 / point.batch)),
        cost: mean(|point| point.cost),
        margin: squares.sum::<Option<f64>>().map(f64::sqrt),
        mean: mean(|point| point.mean),
        share: share(all) / runs as f64,
        intervals: all.iter().map(|point| point.intervals).sum(),
        spread: mean(|point| point.spread),
    }
}
