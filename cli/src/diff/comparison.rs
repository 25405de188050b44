//! The whole result of a diff.

use std::sync::Arc;

use serde::Serialize;

use super::curve::Point;
use super::functions::{Function, Profiles};
use super::path::Path;
use super::runs::Pair;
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
    /// Whether the path, or a node that matters to it, may have a regression that was not shown.
    pub unclear: bool,
    pub warnings: Vec<String>,
    /// What the rows' functions are counted in, if both sides have profiles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function_unit: Option<String>,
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
    /// `doubts` are warnings of a cost that the verdicts cannot see.
    pub fn new(
        metric: &str,
        pairs: &[Pair],
        rules: Rules,
        mut warnings: Vec<String>,
        doubts: Vec<String>,
        profiles: &Profiles,
    ) -> Self {
        let fail_above = rules.fail_above;
        let (judge, path) = (Judge::new(rules, pairs), Path::new(pairs));
        let total = path.judge(&judge);
        let [all_a, all_b] = [total.a, total.b].map(Option::unwrap_or_default);
        let mut unclear = total.is_open(fail_above) || !doubts.is_empty();
        warnings.extend(doubts);
        let (mut rows, changed_functions) = (Vec::new(), profiles.changes());
        for (pair, costs) in pairs.iter().zip(path.node_costs()) {
            let share = costs.map_or(0.0, |[a, b]| (a + b) / (all_a + all_b));
            let difference = judge.node(pair, share);
            let matters = |[a, b]: [f64; 2]| a > LEAST_SHARE * all_a || b > LEAST_SHARE * all_b;
            unclear |= difference.is_open(fail_above) && costs.is_some_and(matters);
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
        let verdicts: Vec<_> = rows.iter().map(|row| row.difference.verdict).collect();
        warnings.extend(warnings::of_nodes(pairs, &verdicts));
        warnings.extend(warnings::of_path(&path));
        let size = |row: &Row| row.contribution.map_or(0.0, f64::abs);
        rows.sort_by(|a, b| size(b).total_cmp(&size(a)));
        Self {
            format: 1,
            metric: metric.into(),
            fail_above,
            regression: total.verdict == Verdict::Regression
                || verdicts.contains(&Verdict::Regression),
            unclear,
            warnings,
            function_unit: profiles.unit().map(String::from),
            total,
            rows,
        }
    }
}
