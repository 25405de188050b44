//! The host of known work, and sums over a profile's JSON.

use perfmon_tests::c_host::CHost;
use perfmon_tests::product::root;
use serde_json::Value;

/// The clock is named, so that a machine with a PMU gives the same result.
pub const SHORT: &str = "profile --event cpu-clock --rate 1999 --seconds 1";

pub fn host(options: &[&str]) -> CHost {
    CHost::build("profiled", &[]).start(options)
}

pub fn short_profile(host: &CHost) -> Value {
    host.json(&format!("{SHORT} --json"))
}

/// The line of `profiled.c` that has this comment.
pub fn line_of(marker: &str) -> usize {
    let source = std::fs::read_to_string(root().join("tests/hosts/profiled.c")).unwrap();
    let marker = format!("/* {marker} */");
    1 + source.lines().position(|it| it.contains(&marker)).unwrap()
}

/// A field's sum over the rows that pass a test.
pub fn sum(profile: &Value, field: &str, test: impl Fn(&Value) -> bool) -> f64 {
    let rows = profile["rows"].as_array().unwrap().iter();
    let rows = rows.filter(|row| test(row));
    rows.filter_map(|row| row[field].as_f64()).sum()
}

/// The percentage of the samples in those rows.
pub fn percent(profile: &Value, test: impl Fn(&Value) -> bool) -> f64 {
    100.0 * sum(profile, "samples", test) / profile["samples"].as_f64().unwrap()
}
