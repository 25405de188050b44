//! Decides what each node's change means.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use super::change::{self, Change, Cost};
use super::curve::{Curves, FEW_INTERVALS, Point};
use super::drift::{self, Drift, Sway};

/// B's mean is worth a warning if it rose this many times as much as its quiet cost did.
const HIDDEN_RISE: f64 = 1.15;

pub struct Rules {
    /// In percent.
    pub fail_above: f64,
    /// Whether both sides measured the same thing.
    pub is_comparable: bool,
    pub sway: Sway,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Regression,
    Slower,
    Faster,
    Same,
    Unclear,
    NotComparable,
    NoOverlap,
    TooFewData,
    OnlyInA,
    OnlyInB,
}

/// One node. Changes are in percent of A.
#[derive(Serialize)]
pub struct Row {
    pub node: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub core: Option<String>,
    pub verdict: Verdict,
    /// The costs at the batch sizes that were compared.
    pub a: Option<f64>,
    pub b: Option<f64>,
    pub change: Option<f64>,
    /// At 95%.
    pub interval: Option<[f64; 2]>,
    pub curve_a: Vec<Point>,
    pub curve_b: Vec<Point>,
}

pub fn judge(before: Curves, after: Curves, rules: &Rules, warnings: &mut Vec<String>) -> Vec<Row> {
    let mut rows = pair(before, after);
    let changes = (rows.iter()).map(|row| change::between(&row.curve_a, &row.curve_b));
    let changes: Vec<_> = changes.collect();
    let percents = changes.iter().flatten().filter_map(percent);
    let points = rows
        .iter()
        .flat_map(|row| row.curve_a.iter().chain(&row.curve_b));
    let spreads = points.filter_map(|point| point.margin.map(|_| point.spread));
    let spread = super::statistics::median(spreads.collect()).unwrap_or(0.0);
    let drift = Drift::new(rules.sway, percents.collect(), spread);
    let (mut hidden, mut partial) = (Vec::new(), Vec::new());
    for (row, change) in rows.iter_mut().zip(&changes) {
        let Some(change) = change else { continue };
        row.decide(change, &drift, rules);
        let excess = |cost: Cost| cost.mean / cost.value;
        let is_hidden = excess(change.after) > HIDDEN_RISE * excess(change.before);
        if is_hidden && row.verdict != Verdict::Regression {
            hidden.push(row.node.clone());
        }
        if change.overlap < 0.9 {
            partial.push(row.node.clone());
        }
    }

    let having = |verdict| {
        let rows = rows.iter().filter(|row| row.verdict == verdict);
        rows.map(|row| row.node.clone()).collect()
    };
    let too_few = format!(
        "too few data to compare. A batch size needs {FEW_INTERVALS} intervals and 30 measured \
         calls on each side: record for longer"
    );
    let subjects: [(Vec<_>, &str); 5] = [
        (having(Verdict::TooFewData), &too_few),
        (
            having(Verdict::NoOverlap),
            "the batch sizes of A and B do not overlap, so a change of code cannot be told from \
             the change of load. Record both under a like load",
        ),
        (partial, "only some of the batch sizes overlap"),
        (
            having(Verdict::Unclear),
            "too noisy to tell. Record for longer, or on a quieter machine",
        ),
        (
            hidden,
            "B lost more time than A in rare long calls, which are left out: preemption, or a \
             new slow path. A bundle that counts clocks tells which",
        ),
    ];
    for (nodes, text) in subjects.into_iter().filter(|(nodes, _)| !nodes.is_empty()) {
        warnings.push(format!("{}: {text}.", names(&nodes)));
    }
    if rows.is_empty() {
        warnings.push("Too few data to compare: no node returned a packet.".into());
    }
    rows
}

/// A row for each node of either side, with the verdict that stands if they cannot be compared.
fn pair(before: Curves, after: Curves) -> Vec<Row> {
    let mut keys: Vec<_> = before.iter().map(|(key, _)| key.clone()).collect();
    let mut before: HashMap<_, _> = before.into_iter().collect();
    let new = after.iter().filter(|(key, _)| !before.contains_key(key));
    keys.extend(new.map(|(key, _)| key.clone()));
    let mut after: HashMap<_, _> = after.into_iter().collect();
    let is_thin = |curve: &[Point]| {
        let shares = change::evidence(curve).map(|(point, _)| point.share);
        shares.sum::<f64>() < 0.5
    };
    let rows = keys.into_iter().map(|key| {
        let (a, b) = (before.remove(&key), after.remove(&key));
        Row {
            verdict: match (&a, &b) {
                (_, None) => Verdict::OnlyInA,
                (None, _) => Verdict::OnlyInB,
                (Some(a), Some(b)) if is_thin(a) || is_thin(b) => Verdict::TooFewData,
                _ => Verdict::NoOverlap,
            },
            node: key.node,
            core: key.core,
            a: None,
            b: None,
            change: None,
            interval: None,
            curve_a: a.unwrap_or_default(),
            curve_b: b.unwrap_or_default(),
        }
    });
    rows.collect()
}

fn percent(change: &Change) -> Option<f64> {
    let percent = 100.0 * (change.after.value / change.before.value - 1.0);
    percent.is_finite().then_some(percent)
}

impl Row {
    fn decide(&mut self, change: &Change, drift: &Drift, rules: &Rules) {
        let (before, after) = (change.before, change.after);
        (self.a, self.b, self.change) = (Some(before.value), Some(after.value), percent(change));
        self.interval = self.change.map(|percent| {
            let margin = (after.margin).hypot(before.margin * after.value / before.value);
            let [low, high] = drift.interval(percent, 100.0 * margin / before.value);
            // A margin on A that is large beside A still cannot explain a B many times larger.
            let least = (after.value - after.margin) / (before.value + before.margin);
            let [floor, _] = drift.interval(100.0 * (least - 1.0), 0.0);
            [low.max(floor).max(-100.0), high]
        });
        self.verdict = match self.change.zip(self.interval) {
            _ if !rules.is_comparable => Verdict::NotComparable,
            Some((percent, [low, _])) if low > 0.0 && percent > rules.fail_above => {
                Verdict::Regression
            }
            Some((_, [low, _])) if low > 0.0 => Verdict::Slower,
            Some((_, [_, high])) if high < 0.0 => Verdict::Faster,
            Some((_, [low, high])) if high.max(-low) > rules.fail_above.max(2.0 * drift::LEAST) => {
                Verdict::Unclear
            }
            Some(_) => Verdict::Same,
            // A cost that was 0, as page faults often are, has no percentage.
            None if after.value > after.margin + before.margin => Verdict::Regression,
            None if after.value > 0.0 => Verdict::Unclear,
            None => Verdict::Same,
        };
    }
}

/// The first few, and the number of the rest.
pub fn names(nodes: &[Arc<str>]) -> String {
    const SHOWN: usize = 12;
    let shown = nodes[..nodes.len().min(SHOWN)].join(", ");
    match nodes.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
