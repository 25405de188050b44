//! The host of known work, and sums over a profile's JSON.

use perfmon_tests::c_host::CHost;
use perfmon_tests::product::root;
use serde_json::Value;

/// The clock is named, so that a machine with a PMU gives the same result.
pub const SHORT: &str = "profile --event cpu-clock --rate 1999 --seconds 1";

pub fn host(options: &[&str]) -> CHost {
    CHost::build("profiled", &[]).start(options)
}

/// The host whose stacks are known.
pub fn callers(options: &[&str]) -> CHost {
    CHost::build("callers", &[]).start(options)
}

pub fn short_profile(host: &CHost) -> Value {
    host.json(&format!("{SHORT} --json"))
}

/// The line of `profiled.c` that has this comment.
pub fn line_of(marker: &str) -> usize {
    line_in("profiled", marker)
}

pub fn line_in(host: &str, marker: &str) -> usize {
    let source = std::fs::read_to_string(root().join(format!("tests/hosts/{host}.c"))).unwrap();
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

/// The percentage of the whole in the stacks that pass a test. It gets each as `--folded` writes it.
pub fn stack_percent(profile: &Value, test: impl Fn(&str) -> bool) -> f64 {
    let passes = |stack: &&Value| {
        let functions = stack["functions"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(Value::as_str);
        let cut = (stack["is_cut"] == true).then_some("(cut short)");
        test(
            &Vec::from_iter(
                stack["node"]
                    .as_str()
                    .into_iter()
                    .chain(cut)
                    .chain(functions),
            )
            .join(";"),
        )
    };
    let stacks = profile["stacks"].as_array().unwrap().iter();
    stacks
        .filter(passes)
        .filter_map(|stack| stack["percent"].as_f64())
        .sum()
}
