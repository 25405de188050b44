//! Compares what the sides delivered, what they lost, and their capacities.

use serde::Serialize;

use super::change::NEAR;
use super::curve::{FEW_INTERVALS, Run};
use super::delivery::{Delivery, Room};
use super::statistics::{self, RISK, mean};
use super::verdict::{Difference, Judge, Rules, Verdict};

/// Any machine loses a stray packet. A smaller rise than this, in points, is not judged.
const LEAST_LOSS: f64 = 0.1;
/// A node with this share of the busiest one's packets may count them.
const NEARLY_ALL: f64 = 0.9;

/// Rates are in packets a second.
#[derive(Serialize)]
pub struct Throughput {
    pub delivered: Difference,
    /// In percent of all packets. Its change is in points.
    pub loss: Difference,
    pub capacity: Difference,
    /// In nanoseconds for a packet.
    pub between_nodes: Difference,
    /// Whether most of A's loss was of packets that had come in. Those that it missed cost it nothing.
    #[serde(skip)]
    has_discarded: bool,
}

/// One recording, and the rate at which it took packets.
struct Sample<'a> {
    run: &'a Run,
    rate: f64,
}

type Sides<T> = [Vec<T>; 2];

/// None if any recording lacks it.
fn each<T>(sides: &Sides<Sample>, of: impl Fn(&Sample) -> Option<T>) -> Option<Sides<T>> {
    let [a, b] = sides
        .each_ref()
        .map(|side| Option::<Vec<_>>::from_iter(side.iter().map(&of)));
    Some([a?, b?])
}

impl Throughput {
    /// `hidden_rise` is how many times more the nodes' mean cost rose than their quiet cost did.
    pub fn new(runs: &Sides<Run>, judge: &Judge, hidden_rise: f64) -> Self {
        let rate = counter(runs);
        let sides = runs.each_ref().map(|side| {
            Vec::from_iter(side.iter().map(|run| Sample {
                run,
                rate: rate(&run.delivery),
            }))
        });
        let delivered = each(&sides, |Sample { run, rate }| {
            Some((rate - run.delivery.loss.map_or(0.0, |loss| loss.inside)).max(0.0))
        });
        let between = each(&sides, |sample| {
            Some(1e9 * sample.run.delivery.room?.between_nodes?)
        });
        let unknown = || Difference::unknown(Verdict::NotCounted);
        let mut all = Self {
            delivered: delivered.map_or_else(unknown, |rates| told(&rates, judge)),
            loss: loss(&sides, judge).unwrap_or_else(unknown),
            capacity: capacity(&sides, judge, hidden_rise).unwrap_or_else(unknown),
            between_nodes: between.map_or_else(unknown, |times| told(&times, judge)),
            has_discarded: runs[0].iter().all(|run| {
                run.delivery
                    .loss
                    .is_some_and(|loss| loss.inside > loss.missed)
            }),
        };
        for gate in [&mut all.loss, &mut all.capacity] {
            if !judge.rules.is_comparable && gate.verdict != Verdict::NotCounted {
                gate.verdict = Verdict::NotComparable;
            }
        }
        all
    }

    /// Whether B clearly loses less and delivers more, each by over the limit.
    pub fn mends_a_loss(&self, rules: &Rules) -> bool {
        let loses_less =
            self.loss.verdict == Verdict::Less && self.loss.change < Some(-rules.fail_above);
        loses_less && self.delivered.verdict == Verdict::More && self.has_discarded
    }

    /// Whether it leaves open if there is a regression. What a host does not count is no such doubt.
    pub fn is_open(&self, rules: &Rules) -> bool {
        let may_have_fallen = match (self.capacity.verdict, self.capacity.interval) {
            (Verdict::Unclear | Verdict::Less, Some([low, _])) => -low > rules.narrowest(),
            (verdict, _) => verdict == Verdict::NoOverlap,
        };
        may_have_fallen || self.loss.verdict == Verdict::Unclear
    }
}

/// What counts a recording's packets: its inputs, or else a node that nearly all of A's pass. Packets
/// may pass one of those twice in B, so it is the one whose rate changed as most did.
fn counter(runs: &Sides<Run>) -> impl Fn(&Delivery) -> f64 {
    let all = || runs.iter().flatten().map(|run| &run.delivery);
    let has_inputs = all().all(|delivery| delivery.input_rate.is_some());
    let [a, b] = runs.each_ref().map(|side| &side[0].delivery);
    let busiest = |delivery: &Delivery| delivery.node_rates.values().copied().fold(0.0, f64::max);
    let least = NEARLY_ALL * busiest(a);
    let common = a.node_rates.iter().filter(|&(node, &rate)| {
        rate >= least && all().all(|delivery| delivery.node_rates.contains_key(node))
    });
    let mut changes = Vec::from_iter(common.map(|(node, rate)| (b.node_rates[node] / rate, node)));
    changes.sort_by(|x, y| x.0.total_cmp(&y.0).then(x.1.cmp(y.1)));
    let node = changes
        .get(changes.len().saturating_sub(1) / 2)
        .map(|&(_, node)| node.clone());
    move |delivery| match (delivery.input_rate, &node) {
        (Some(rate), _) if has_inputs => rate,
        (_, Some(node)) => delivery.node_rates[node],
        _ => busiest(delivery),
    }
}

/// A figure that explains, and decides nothing: a sender may simply have sent less.
fn told(values: &Sides<f64>, judge: &Judge) -> Difference {
    let [a, b] = values.each_ref().map(|side| mean(side));
    let percent =
        |value: f64| Some(100.0 * (value / a - 1.0)).filter(|percent| percent.is_finite());
    let margin = statistics::between_sides(values, RISK);
    let is_narrow = margin.is_none_or(|margin| 100.0 * margin <= judge.rules.narrowest() * a);
    let is_apart = (b - a).abs() > margin.unwrap_or(0.0);
    Difference {
        verdict: match percent(b) {
            Some(change) if change.abs() <= judge.rules.fail_above && is_narrow => Verdict::Same,
            _ if a == b => Verdict::Same,
            _ if !is_apart => Verdict::Unclear,
            _ if b < a => Verdict::Less,
            _ => Verdict::More,
        },
        a: Some(a),
        b: Some(b),
        change: percent(b),
        interval: margin
            .and_then(|margin| Some([percent((b - margin).max(0.0))?, percent(b + margin)?])),
    }
}

fn loss(sides: &Sides<Sample>, judge: &Judge) -> Option<Difference> {
    let shares = each(sides, |Sample { run, rate }| {
        let loss = run.delivery.loss?;
        Some(100.0 * ((loss.missed + loss.inside) / (rate + loss.missed)).min(1.0))
    })?;
    let [a, b] = shares.each_ref().map(|side| mean(side));
    let within = each(sides, |sample| sample.run.delivery.loss?.margin)
        .map(|[a, b]| 100.0 * a[0].hypot(b[0]));
    let margin = statistics::between_sides(&shares, RISK)
        .or(within)
        .unwrap_or(100.0);
    // Where A loses much, as in overload, its loss moves with its speed.
    let limit = a
        .min(judge.rules.fail_above * (1.0 - a / 100.0))
        .max(LEAST_LOSS);
    let [taken_a, taken_b] =
        each(sides, |sample| Some(100.0 * sample.run.delivery.taken))?.map(|side| mean(&side));
    let (change, excused) = (b - a, (taken_b - taken_a).max(0.0));
    let [low, high] = [change - margin - excused, change + margin];
    Some(Difference {
        verdict: match () {
            _ if low > 0.0 && change > limit => Verdict::Regression,
            _ if low > 0.0 && change > LEAST_LOSS => Verdict::More,
            _ if high < 0.0 && change < -LEAST_LOSS => Verdict::Less,
            _ if change.abs() > LEAST_LOSS && high > limit => Verdict::Unclear,
            _ => Verdict::Same,
        },
        a: Some(a),
        b: Some(b),
        change: Some(change),
        interval: Some([low.max(-a), high.min(100.0 - a)]),
    })
}

fn capacity(sides: &Sides<Sample>, judge: &Judge, hidden_rise: f64) -> Option<Difference> {
    let rooms = each(sides, |sample| sample.run.delivery.room)?;
    if sides
        .iter()
        .flatten()
        .any(|sample| sample.run.delivery.intervals < FEW_INTERVALS)
    {
        return Some(Difference::unknown(Verdict::TooFewData));
    }
    let ends = [0, 1, 2].map(|end| {
        each(sides, |sample| {
            Some(sample.rate * sample.run.delivery.room?.headroom[end])
        })
    });
    let [least, likeliest, most] = [ends[0].as_ref()?, ends[1].as_ref()?, ends[2].as_ref()?];
    let [a, b] = likeliest.each_ref().map(|side| mean(side));
    if !(a > 0.0 && b > 0.0) {
        return None;
    }
    // An estimate's error depends on the load. Under like loads it cancels, and these three agree.
    let mut ratios = Vec::from([least, likeliest, most].map(|[a, b]| mean(b) / mean(a)));
    let growth = batch_growth(&rooms);
    if (1.0 / NEAR..=NEAR).contains(&growth) {
        ratios.push(b / a / growth);
    }
    let range =
        |ratios: &[f64]| [f64::min, f64::max].map(|end| ratios.iter().copied().fold(b / a, end));
    let [low, high] = match statistics::between_runs(likeliest, RISK) {
        Some(margin) => {
            let [low, high] = range(&ratios);
            [low / margin.exp(), high * margin.exp()]
        }
        None => {
            // One pair cannot show whether slow moments come back.
            ratios.push(b / a * hidden_rise);
            let [low, high] = range(&ratios);
            let margin = 100.0 * roughness(rooms[0][0]).hypot(roughness(rooms[1][0]));
            let allowed = |ratio: f64, end: usize| {
                100.0
                    / (100.0 + judge.allow_for_drift(100.0 * (1.0 / ratio - 1.0), margin)[end])
                        .max(1.0)
            };
            [allowed(low, 1), allowed(high, 0)]
        }
    };
    let [low, change, high] = [low, b / a, high].map(|ratio| 100.0 * (ratio - 1.0));
    Some(Difference {
        verdict: match () {
            _ if growth < 1.0 / NEAR => Verdict::NoOverlap,
            _ if high < 0.0 && -change > judge.rules.fail_above => Verdict::Regression,
            // Larger batches may hide a slower node.
            _ if growth > NEAR => Verdict::NoOverlap,
            _ if high < 0.0 => Verdict::Less,
            _ if low > 0.0 => Verdict::More,
            _ if high.max(-low) > judge.rules.narrowest() => Verdict::Unclear,
            _ => Verdict::Same,
        },
        a: rooms[0].iter().all(|room| room.is_known).then_some(a),
        b: rooms[1].iter().all(|room| room.is_known).then_some(b),
        change: Some(change),
        interval: Some([low, high]),
    })
}

/// B's batches over A's, where the smaller are all of one size that may be the traffic's doing. Otherwise 1.
fn batch_growth(rooms: &Sides<Room>) -> f64 {
    let [a, b] = rooms
        .each_ref()
        .map(|side| mean(&Vec::from_iter(side.iter().filter_map(|room| room.batch))));
    let smaller = &rooms[usize::from(b < a)];
    match smaller.iter().any(|room| room.has_fixed_batch) && (b / a).is_finite() {
        true => b / a,
        false => 1.0,
    }
}

/// The share by which one estimate may stray from the next. It is 0 for a saturated worker.
fn roughness(room: Room) -> f64 {
    const WHEN_IDLE: f64 = 0.3;
    match room.has_fixed_batch {
        true => 0.0,
        false => WHEN_IDLE * (1.0 - 1.0 / room.headroom[1]).max(0.0),
    }
}
