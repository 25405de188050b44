//! Decides what a change in cost means, for a node or for the whole path.

use serde::Serialize;

use super::change::{self, Cost};
use super::drift::{self, Drift, Others, Sway};
use super::runs::{Pair, Side};
use super::statistics::{self, RISK};

/// A node of no weight still gets this share of the risk, or no change in it could ever show.
const LEAST_SHARE: f64 = 0.001;
/// Two runs that disagree can give a margin that no number holds. This one says as little.
const WIDEST: f64 = 1000.0;

pub struct Rules {
    /// In percent.
    pub fail_above: f64,
    /// Whether both sides measured the same thing.
    pub is_comparable: bool,
    pub sway: Sway,
    /// The same for time, whatever cost is compared.
    pub sway_of_time: Sway,
}

impl Rules {
    /// An interval that stays within this percentage is clear.
    pub fn narrowest(&self) -> f64 {
        self.fail_above.max(2.0 * drift::LEAST)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Regression,
    Slower,
    Faster,
    /// These two are for rates and loss.
    Less,
    More,
    Same,
    Unclear,
    NotCounted,
    NotComparable,
    NoOverlap,
    TooFewData,
    OnlyInA,
    OnlyInB,
}

/// A figure in A and in B, such as the cost of a packet. Changes are in percent of A.
#[derive(Serialize)]
pub struct Difference {
    pub verdict: Verdict,
    /// Costs are at the batch sizes that were compared.
    pub a: Option<f64>,
    pub b: Option<f64>,
    pub change: Option<f64>,
    /// At 95%.
    pub interval: Option<[f64; 2]>,
}

impl Difference {
    /// Whether it leaves open if there is a regression.
    pub fn is_open(&self, rules: &Rules) -> bool {
        match self.verdict {
            Verdict::Unclear | Verdict::Slower => {
                (self.interval).is_none_or(|[_, high]| high > rules.narrowest())
            }
            _ => !self.was_made(),
        }
    }

    /// Whether the sides could be compared.
    pub fn was_made(&self) -> bool {
        use Verdict::*;
        !matches!(
            self.verdict,
            NotComparable | NoOverlap | TooFewData | NotCounted
        )
    }

    pub fn unknown(verdict: Verdict) -> Self {
        Self {
            verdict,
            a: None,
            b: None,
            change: None,
            interval: None,
        }
    }
}

/// Why a node's sides could not be compared, if they could not.
pub fn obstacle(pair: &Pair) -> Option<Verdict> {
    let is_thin = |side: &Side| {
        let shares = change::evidence(&side.curve).map(|(point, _)| point.share);
        side.has_packets() && shares.sum::<f64>() < 0.5
    };
    let [a, b] = &pair.sides;
    match pair.change {
        Some(_) => None,
        None if is_thin(a) || is_thin(b) => Some(Verdict::TooFewData),
        None => (a.has_packets() && b.has_packets()).then_some(Verdict::NoOverlap),
    }
}

pub struct Judge {
    pub rules: Rules,
    drift: Drift,
    drift_of_time: Drift,
}

impl Judge {
    pub fn new(rules: Rules, pairs: &[Pair]) -> Self {
        let changes = pairs.iter().filter_map(|pair| pair.change.as_ref());
        let percents = changes.filter_map(|it| percent(it.before.value, it.after.value));
        let sides = pairs.iter().flat_map(|pair| &pair.sides);
        let points = sides.flat_map(|side| &side.curve);
        let spreads = points.filter_map(|point| point.margin.map(|_| point.spread));
        let spread = statistics::median(spreads.collect()).unwrap_or(0.0);
        Self {
            drift: Drift::new(rules.sway, percents.clone().collect(), spread),
            drift_of_time: match rules.sway {
                Sway::Time { .. } => Drift::new(rules.sway, percents.collect(), spread),
                _ => Drift::unseen(rules.sway_of_time),
            },
            rules,
        }
    }

    /// The interval of a rise in a packet's whole time, from one recording a side. All are percentages.
    pub fn allow_for_drift(&self, change: f64, margin: f64) -> [f64; 2] {
        self.drift_of_time.interval(change, margin, Others::All)
    }

    /// `share` is its part of the path's cost. The nodes divide the risk by that, or else one of
    /// many would fail by chance in most comparisons.
    pub fn node(&self, pair: &Pair, share: f64) -> Difference {
        if let Some(change) = &pair.change {
            let runs = (pair.costs()).map(|costs| costs.into_iter().flatten().collect());
            let costs = [change.before, change.after];
            let margin = statistics::between_runs(&runs, RISK * share.max(LEAST_SHARE));
            return self.decide(costs, [change.after.value; 2], margin, Others::OfNode);
        }
        let price = |side: &Side| change::price(&side.curve).map(|cost| cost.value);
        match &pair.sides {
            [a, b] if !b.has_packets() => Difference {
                a: price(a),
                ..Difference::unknown(Verdict::OnlyInA)
            },
            [a, b] if !a.has_packets() => Difference {
                b: price(b),
                ..Difference::unknown(Verdict::OnlyInB)
            },
            _ => Difference::unknown(obstacle(pair).unwrap_or(Verdict::NoOverlap)),
        }
    }

    /// `range` holds what B would have cost under A's load. `runs` has each recording's cost.
    pub fn path(&self, costs: [Cost; 2], range: [f64; 2], runs: [Vec<f64>; 2]) -> Difference {
        let margin = statistics::between_runs(&runs, RISK);
        self.decide(costs, range, margin, Others::All)
    }

    fn decide(
        &self,
        [before, after]: [Cost; 2],
        range: [f64; 2],
        between_runs: Option<f64>,
        others: Others,
    ) -> Difference {
        let change = percent(before.value, after.value);
        let interval = change.map(|_| {
            [0, 1].map(|end| {
                let after = after.at(range[end]);
                match between_runs {
                    Some(margin) => measured_interval(before, after, margin)[end],
                    None => self.allowed_interval(before, after, others)[end],
                }
            })
        });
        let fail_above = self.rules.fail_above;
        let verdict = match percent(before.value, range[0]).zip(interval) {
            _ if !self.rules.is_comparable => Verdict::NotComparable,
            Some((least, [low, _])) if low > 0.0 && least > fail_above => Verdict::Regression,
            Some((_, [low, _])) if low > 0.0 => Verdict::Slower,
            Some((_, [_, high])) if high < 0.0 => Verdict::Faster,
            Some((_, [low, high])) if high.max(-low) > self.rules.narrowest() => Verdict::Unclear,
            Some(_) => Verdict::Same,
            // A cost that was 0, as page faults often are, has no percentage.
            None if range[0] > after.margin + before.margin => Verdict::Regression,
            None if after.value > 0.0 => Verdict::Unclear,
            None => Verdict::Same,
        };
        Difference {
            verdict,
            a: Some(before.value),
            b: Some(after.value),
            change,
            interval,
        }
    }

    /// From one recording a side, with an allowance for what may differ between runs.
    fn allowed_interval(&self, before: Cost, after: Cost, others: Others) -> [f64; 2] {
        let ratio = after.value / before.value;
        let margin = 100.0 * after.margin.hypot(before.margin * ratio) / before.value;
        let [low, high] = self.drift.interval(100.0 * (ratio - 1.0), margin, others);
        // A margin on A that is large beside A still cannot explain a B many times larger.
        let least = (after.value - after.margin) / (before.value + before.margin);
        let [floor, _] = self.drift.interval(100.0 * (least - 1.0), 0.0, others);
        [low.max(floor).max(-100.0), high]
    }
}

/// The spread between runs holds the noise within them, but a few runs may agree by chance.
fn measured_interval(before: Cost, after: Cost, between_runs: f64) -> [f64; 2] {
    let ratio = after.value / before.value;
    let within = after.margin.hypot(before.margin * ratio) / before.value;
    let factor = between_runs.exp().min(WIDEST);
    let low = (ratio / factor).min(ratio - within).max(0.0);
    let high = (ratio * factor).max(ratio + within);
    [low, high].map(|ratio| 100.0 * (ratio - 1.0))
}

fn percent(before: f64, after: f64) -> Option<f64> {
    let percent = 100.0 * (after / before - 1.0);
    percent.is_finite().then_some(percent)
}
