//! A node's time for a call, by the size of its batch.

use arrayvec::ArrayVec;

use crate::metrics::Evaluator;
use crate::metrics::estimate::Point;
use crate::snapshot::{BATCH_CLASSES, Node, Part, batch_class};

/// A class of fewer samples is no evidence by itself.
const LEAST_SAMPLES: u64 = 5;
/// More samples do not make a class weigh more in the line. Where batches follow the load, the usual
/// ones are large just when the machine is slow, and so say little about the slope.
const MOST_WEIGHT: u64 = 30;
/// The line is trusted up to this many times the largest batch that was seen.
const MOST_REACH: f64 = 4.0;
/// A batch of this share of a size costs what that size does.
const NEARLY_FULL: f64 = 0.8;

/// The least, the likeliest and the most that something takes, in seconds.
pub(super) type Range = [f64; 3];

pub(super) struct Curve {
    /// All its calls as one.
    pub mean: Point,
    /// They rise in batch size.
    classes: ArrayVec<Point, BATCH_CLASSES>,
}

impl Curve {
    /// None if too few of its calls were timed.
    pub fn of(evaluator: &Evaluator, node: &Node) -> Option<Self> {
        let mean = (evaluator.estimator).point(node, |part| matches!(part, Part::Replicate(_)))?;
        if mean.samples < LEAST_SAMPLES.min(node.calls) {
            return None;
        }
        let classes = (0..BATCH_CLASSES as u8).map(Part::Batch);
        let classes =
            classes.filter_map(|class| evaluator.estimator.point(node, |part| part == class));
        let mut classes = ArrayVec::from_iter(classes);
        if classes
            .iter()
            .all(|class: &Point| class.samples < LEAST_SAMPLES)
        {
            classes = ArrayVec::from_iter([mean]);
        }
        Some(Self { mean, classes })
    }

    /// The classes that have enough samples, or else the only one.
    fn evidence(&self) -> impl Iterator<Item = &Point> {
        (self.classes.iter())
            .filter(|class| class.samples >= LEAST_SAMPLES || self.classes.len() == 1)
    }

    /// The size of the largest batches.
    pub fn largest(&self) -> f64 {
        self.evidence().map(|class| class.batch).fold(1.0, f64::max)
    }

    /// Whether its batches all have one size.
    pub fn is_flat(&self) -> bool {
        let largest = self.largest();
        let edge = f64::from(1u32 << batch_class(largest.ceil() as u32));
        let is_one_size =
            (largest - largest.round()).abs() < 0.01 || (0.98 * edge..=edge).contains(&largest);
        is_one_size && self.mean.batch > 0.98 * largest
    }

    /// For each packet, if smaller batches grew to this size. Those that have it keep their cost.
    pub fn cost_at(&self, batch: f64) -> Range {
        let grown = self.cost_of_grown(batch);
        let packets: f64 = self.classes.iter().map(|class| class.packets).sum();
        [0, 1, 2].map(|end| {
            let costs = self
                .classes
                .iter()
                .map(|class| match class.batch >= NEARLY_FULL * batch {
                    true => class.packets * class.cost(),
                    false => class.packets * grown[end],
                });
            costs.sum::<f64>() / packets
        })
    }

    /// Large batches mostly follow an interruption, and run cold. So the cheapest evidence counts.
    fn cost_of_grown(&self, batch: f64) -> Range {
        let (smallest, largest) = (self.classes[0].batch, self.largest());
        let seen = self
            .evidence()
            .filter(|class| NEARLY_FULL * class.batch <= batch);
        let seen = seen
            .map(Point::cost)
            .reduce(f64::min)
            .unwrap_or(self.mean.cost());
        let span = (largest / smallest).max(1.0);
        let [fixed, each] = self.line(batch);
        let likeliest = seen.min(each + fixed / batch.min(largest * span.min(MOST_REACH)));
        let least = match span >= MOST_REACH {
            true => each + fixed / batch,
            false => seen * largest / batch,
        };
        [least.min(likeliest), likeliest, seen]
    }

    /// The seconds for each call and for each packet, by least squares of the relative error. Batches
    /// are `full` after any stall and in any slow moment, so those only count if nothing else would.
    fn line(&self, full: f64) -> [f64; 2] {
        let classes = match self
            .classes
            .partition_point(|class| class.batch < NEARLY_FULL * full)
        {
            0 | 1 => &self.classes[..],
            smaller => &self.classes[..smaller],
        };
        let weight =
            |class: &Point| class.samples.min(MOST_WEIGHT) as f64 / class.seconds.max(1e-9).powi(2);
        let sum = |of: &dyn Fn(&Point) -> f64| {
            classes
                .iter()
                .map(|class| weight(class) * of(class))
                .sum::<f64>()
        };
        let batch = sum(&|class| class.batch) / sum(&|_| 1.0);
        let seconds = sum(&|class| class.seconds) / sum(&|_| 1.0);
        let slope = sum(&|class| (class.batch - batch) * (class.seconds - seconds))
            / sum(&|class| (class.batch - batch).powi(2));
        let each = match classes.len() {
            1 => seconds / batch,
            _ => slope.max(0.0).min(seconds / batch),
        };
        [seconds - each * batch, each]
    }
}
