//! Statistics as JSON, and comparisons with the truth.

use serde_json::{Value, json};

/// The answer to `show perfmon statistics json`.
pub struct Statistics(pub Value);

/// One row of it.
#[derive(Clone, Copy)]
pub struct Row<'a>(pub &'a Value);

impl Statistics {
    /// Parses the answer.
    pub fn parse(text: &str) -> Self {
        Self(serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}")))
    }

    /// All the rows.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.0["rows"].as_array().expect("rows").iter().map(Row)
    }

    /// A worker's row for a node.
    #[track_caller]
    pub fn row(&self, instance: &str, node: &str) -> Row<'_> {
        self.find(instance, Some(node))
    }

    /// A thread's or a system's row.
    #[track_caller]
    pub fn instance(&self, instance: &str) -> Row<'_> {
        self.find(instance, None)
    }

    #[track_caller]
    fn find(&self, instance: &str, node: Option<&str>) -> Row<'_> {
        let wanted = |row: &Row| row.0["instance"] == instance && row.0["node"].as_str() == node;
        match self.rows().find(wanted) {
            Some(row) => row,
            None => panic!("no row for {instance} {node:?} in {:#}", self.0),
        }
    }
}

impl Row<'_> {
    /// A metric, which must be in the row, or `None` if it was not measured.
    #[track_caller]
    pub fn measured(self, name: &str) -> Option<f64> {
        match self.0["metrics"].get(name) {
            Some(value) => value.as_f64(),
            None => panic!("no metric {name} in {:#}", self.0),
        }
    }

    /// A metric that must have been measured.
    #[track_caller]
    pub fn metric(self, name: &str) -> f64 {
        match self.measured(name) {
            Some(value) => value,
            None => panic!("{name} was not measured in {:#}", self.0),
        }
    }

    /// The dispatches that were measured.
    pub fn samples(self) -> u64 {
        self.count("measured")
    }

    /// The pairs of readings that were not trusted.
    pub fn dropped(self) -> u64 {
        self.count("dropped")
    }

    /// The share of packets or time that a metric rests on; 0 if it was not measured.
    pub fn coverage(self, metric: &str) -> f64 {
        self.0["coverage"][metric].as_f64().unwrap_or(0.0)
    }

    /// A metric's 95% error bound, if one is stated.
    pub fn bound(self, metric: &str) -> Option<f64> {
        self.0["error_bounds"][metric].as_f64()
    }

    /// Whether the row has a warning, or one of its figures a flag.
    pub fn is_flagged(self) -> bool {
        self.0["flags"] != json!({}) || self.0["warnings"] != json!([])
    }

    /// Whether a metric has the flag of this name.
    pub fn has_flag(self, metric: &str, flag: &str) -> bool {
        let flags = self.0["flags"][metric].as_array();
        flags.is_some_and(|flags| flags.iter().any(|it| it == flag))
    }

    /// A whole number beside the metrics, such as `calls`.
    #[track_caller]
    pub fn count(self, field: &str) -> u64 {
        match self.0[field].as_u64() {
            Some(value) => value,
            None => panic!("no count {field} in {:#}", self.0),
        }
    }
}

/// Asserts that a metric is within `points` of the truth.
#[track_caller]
pub fn assert_within_points(row: Row, metric: &str, truth: f64, points: f64) {
    let value = row.metric(metric);
    assert!(
        (value - truth).abs() <= points,
        "{metric} is {value}, not {truth} ± {points}, in {}",
        row.0
    );
}

/// Asserts that a metric is within `percent` of the truth.
#[track_caller]
pub fn assert_within_percent(row: Row, metric: &str, truth: f64, percent: f64) {
    assert_within_points(row, metric, truth, truth.abs() * percent / 100.0);
}
