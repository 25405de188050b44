//! The whole result of a diff.

use std::sync::Arc;

use serde::Serialize;

use super::curve::Point;
use super::functions::Function;
use super::inputs::Inputs;
use super::path::Path;
use super::runs;
use super::throughput::Throughput;
use super::verdict::{Difference, Judge, Rules, Verdict};
use super::warnings;

/// `--strict` overlooks a node with less of the path's cost than this. Most hosts have some that
/// are too short or too rare ever to be clear.
const LEAST_SHARE: f64 = 0.02;

/// The result, as `--json` prints it. Fields may be added; none is renamed or removed.
#[derive(Serialize)]
pub struct Comparison {
    pub format: u32,
    pub metric: String,
    pub fail_above: f64,
    pub regression: bool,
    /// Why the comparison could not be made, and what to record instead.
    pub obstacle: Option<&'static str>,
    /// Whether the throughput, the path or a node that matters to it may have a regression that was not shown.
    pub unclear: bool,
    pub warnings: Vec<String>,
    /// What the rows' functions are counted in, if both sides have profiles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function_unit: Option<String>,
    #[serde(flatten)]
    pub throughput: Throughput,
    pub total: Difference,
    pub rows: Vec<Row>,
}

/// One node.
#[derive(Serialize)]
pub struct Row {
    pub node: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub core: Option<String>,
    #[serde(flatten)]
    pub difference: Difference,
    /// Its part of the path's change, in points of that percentage.
    pub contribution: Option<f64>,
    /// Those whose cost has clearly changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<Function>,
    pub curve_a: Vec<Point>,
    pub curve_b: Vec<Point>,
}

impl Comparison {
    pub fn new(inputs: Inputs, fail_above: f64) -> Self {
        let Inputs {
            mut warnings,
            doubts,
            profiles,
            runs,
            ..
        } = inputs;
        let rules = Rules {
            fail_above,
            is_comparable: inputs.is_comparable,
            sway: inputs.sway,
            sway_of_time: inputs.sway_of_time,
        };
        let pairs = &runs::pair(&runs);
        let (judge, path) = (Judge::new(rules, pairs), Path::new(pairs));
        let (mut total, rules) = (path.judge(&judge), &judge.rules);
        let mut throughput = Throughput::new(&runs, &judge, path.hidden_rise());
        if path.changed_cores() && throughput.capacity.was_made() {
            throughput.capacity.verdict = Verdict::NotComparable;
        }
        let [all_a, all_b] = [total.a, total.b].map(Option::unwrap_or_default);
        let mut unclear = total.is_open(rules) || throughput.is_open(rules) || !doubts.is_empty();
        warnings.extend(doubts);
        let (mut rows, changed_functions) = (Vec::new(), profiles.changes());
        for (pair, costs) in pairs.iter().zip(path.node_costs()) {
            let share = costs.map_or(0.0, |[a, b]| (a + b) / (all_a + all_b));
            let difference = judge.node(pair, share);
            let matters = |[a, b]: [f64; 2]| a > LEAST_SHARE * all_a || b > LEAST_SHARE * all_b;
            unclear |= difference.is_open(rules) && costs.is_some_and(matters);
            let contribution = costs.map(|[a, b]| 100.0 * (b - a) / all_a);
            rows.push(Row {
                node: pair.key.node.clone(),
                core: pair.key.core.clone(),
                difference,
                contribution: contribution.filter(|points| points.is_finite()),
                functions: changed_functions(&pair.key.node),
                curve_a: pair.sides[0].curve.clone(),
                curve_b: pair.sides[1].curve.clone(),
            });
        }
        if total.verdict == Verdict::NoOverlap {
            (total.change, total.interval) = (None, None);
        }
        if throughput.mends_a_loss(rules) {
            let costs = rows
                .iter_mut()
                .map(|row| (&mut row.difference, Verdict::Slower));
            let gates = [
                (&mut total, Verdict::Slower),
                (&mut throughput.capacity, Verdict::Less),
            ];
            let failed = Vec::from_iter(
                costs
                    .chain(gates)
                    .filter(|(gate, _)| gate.verdict == Verdict::Regression),
            );
            if !failed.is_empty() {
                unclear = true;
                warnings.push("B delivers packets that A discarded, which takes more work. So higher costs are not held against it.".into());
            }
            failed
                .into_iter()
                .for_each(|(gate, milder)| gate.verdict = milder);
        }
        let verdicts: Vec<_> = rows.iter().map(|row| row.difference.verdict).collect();
        warnings.extend(warnings::of_nodes(pairs, &verdicts));
        warnings.extend(warnings::of_path(&path));
        if let Some((pair, percent)) = path
            .most_hidden()
            .filter(|&(_, percent)| percent.is_finite() && percent > fail_above)
        {
            warnings.push(format!(
                "{}: rare long calls add {percent:.0}% to B's path, and are not in its row. If they come back in \
                 three recordings a side, they count; `perfmon stalls` gives their cause.",
                pair.key.node
            ));
        }
        let size = |row: &Row| row.contribution.map_or(0.0, f64::abs);
        rows.sort_by(|a, b| size(b).total_cmp(&size(a)));
        let gates = [&throughput.loss, &throughput.capacity, &total].map(|gate| gate.verdict);
        let regression = gates
            .iter()
            .chain(&verdicts)
            .any(|verdict| *verdict == Verdict::Regression);
        Self {
            format: 1,
            metric: inputs.column.name,
            fail_above,
            regression,
            obstacle: obstacle(&throughput, &total, &rows).filter(|_| !regression),
            unclear,
            warnings,
            function_unit: profiles.unit().map(String::from),
            throughput,
            total,
            rows,
        }
    }
}

/// Either the nodes or a clear capacity must have been compared.
fn obstacle(throughput: &Throughput, path: &Difference, rows: &[Row]) -> Option<&'static str> {
    let capacity = &throughput.capacity;
    if capacity.was_made() && capacity.verdict != Verdict::Unclear {
        return None;
    }
    match path.verdict {
        Verdict::NotComparable => Some(
            "the sides were not measured alike. Record both on the same cores, with the same options",
        ),
        Verdict::NoOverlap => Some(
            "their batch sizes differ too much. Record both under the same traffic, or both saturated",
        ),
        Verdict::TooFewData => {
            Some("too few calls were measured. Record both for longer, or under more traffic")
        }
        _ if !rows
            .iter()
            .any(|row| row.difference.a.and(row.difference.b).is_some()) =>
        {
            Some(
                "no node could be compared, nor the capacity. Record the same dataplane on both sides, under the same traffic",
            )
        }
        _ if throughput.delivered.verdict == Verdict::Less
            && capacity.verdict == Verdict::NotCounted =>
        {
            Some(
                "B delivered less, and nothing shows whether it was offered less. Record both under the same \
             traffic; `perfmon capacity` says why a worker has no capacity",
            )
        }
        _ => None,
    }
}
