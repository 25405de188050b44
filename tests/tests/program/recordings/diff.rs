//! `perfmon diff`, on recordings whose truth is known. `bench-diff` tries it on real noise.

use std::path::Path;

use perfmon_tests::model::{Cpu, INSTRUCTIONS, Machine, Node};
use perfmon_tests::product;
use serde_json::Value;
use tempfile::TempDir;

use super::made_up::{BASE, Run};
use super::support::{CYCLES_ON_ZEN, outcome, record_model, stored};

fn diff(before: &Path, after: &Path, options: &str) -> (i32, String) {
    let mut diff = product::perfmon();
    diff.arg("diff").args([before, after]);
    outcome(diff.args(options.split_whitespace()))
}

/// The row of `lookup`, and the warnings.
#[track_caller]
fn expect(before: Run, after: Run, verdict: &str) -> (Value, String) {
    let folder = TempDir::new().unwrap();
    let a = before.write(folder.path().join("a"));
    let (status, text) = diff(&a, &after.write(folder.path().join("b")), "--json");
    let result: Value = text.parse().expect(&text);
    assert_eq!(
        result["rows"][0]["verdict"], verdict,
        "{}",
        result["rows"][0]
    );
    let expected = match verdict {
        "regression" => 1,
        "no_overlap" | "not_comparable" | "too_few_data" => 2,
        _ => 0,
    };
    assert_eq!(status, expected, "{text}");
    (result["rows"][0].clone(), result["warnings"].to_string())
}

#[track_caller]
fn assert_change(row: &Value, percent: f64) {
    let figure = |value: &Value| value.as_f64().unwrap();
    assert!((figure(&row["change"]) - percent).abs() < 0.01, "{row}");
    assert!((figure(&row["interval"][0])..=figure(&row["interval"][1])).contains(&percent));
}

fn at(batches: &'static [u64], lookup: f64) -> Run {
    Run {
        batches,
        lookup,
        ..BASE
    }
}

#[test]
fn only_a_rise_past_the_threshold_fails() {
    for (percent, verdict) in [
        (10.0, "regression"),
        (4.0, "slower"),
        (0.0, "same"),
        (-10.0, "faster"),
    ] {
        let (row, warnings) = expect(BASE, at(&[256], 1.0 + percent / 100.0), verdict);
        assert_change(&row, percent);
        assert_eq!(warnings, "[]");
    }
}

#[test]
fn a_change_of_load_is_no_regression() {
    let (_, warnings) = expect(BASE, at(&[4], 1.0), "no_overlap");
    assert!(warnings.contains("do not overlap"), "{warnings}");
    // One class, in which the fixed cost alone adds 22%.
    expect(at(&[64], 1.0), at(&[33], 1.0), "no_overlap");
    assert_change(
        &expect(at(&[4, 32, 256], 1.0), at(&[4], 1.0), "same").0,
        0.0,
    );
    assert_change(&expect(at(&[4, 256], 1.0), at(&[5], 1.0), "same").0, 0.0);
}

#[test]
fn a_regression_shows_through_a_change_of_load() {
    let (spread, between) = (&[8, 32, 256], &[20]);
    assert_change(
        &expect(at(spread, 1.0), at(between, 1.1), "regression").0,
        10.0,
    );
    assert_change(
        &expect(at(between, 1.0), at(spread, 1.1), "regression").0,
        10.0,
    );
}

#[test]
fn preemption_widens_the_interval_and_leaves_the_estimate() {
    let preempted = Run {
        is_preempted: true,
        ..BASE
    };
    assert_change(&expect(BASE, preempted, "unclear").0, 0.0);
    assert_change(&expect(preempted, at(&[256], 1.3), "regression").0, 30.0);
}

#[test]
fn noise_and_a_drift_of_the_whole_machine_widen_the_interval() {
    expect(BASE, Run { all: 1.1, ..BASE }, "regression");
    let unsteady = Run {
        noise: 0.06,
        ..BASE
    };
    expect(
        unsteady,
        Run {
            all: 1.1,
            ..unsteady
        },
        "unclear",
    );
    expect(BASE, Run { all: 1.5, ..BASE }, "regression");
    expect(
        BASE,
        Run {
            all: 1.5,
            hook: 1.4,
            ..BASE
        },
        "unclear",
    );
    // More idle polls are no sign of a slower machine.
    expect(
        BASE,
        Run {
            all: 1.5,
            unmeasured: 4e4,
            ..BASE
        },
        "regression",
    );
    let wild = Run {
        noise: 0.99,
        intervals: 6,
        ..BASE
    };
    expect(
        wild,
        Run {
            lookup: 20.0,
            ..BASE
        },
        "regression",
    );
    let noisy = Run { noise: 0.5, ..BASE };
    expect(
        noisy,
        Run {
            lookup: 1.06,
            ..noisy
        },
        "unclear",
    );
}

#[test]
fn other_cpus_and_few_data_cannot_be_compared() {
    let slow = at(&[256], 2.0);
    let other = Run {
        cpu: "AuthenticAMD-25-11-1",
        ..slow
    };
    assert!(
        expect(BASE, other, "not_comparable")
            .1
            .contains("CPUs differ")
    );
    let short = Run {
        intervals: 2,
        ..slow
    };
    assert!(
        expect(BASE, short, "too_few_data")
            .1
            .contains("too few data")
    );
}

#[test]
fn an_error_has_a_status_of_its_own() {
    for (after, options, expected) in [
        (Path::new("/nonexistent"), "", "cannot open"),
        (&stored(), "--metric p99_ns", "ns_per_packet"),
        (&stored(), "--fail-above much", "percentage"),
    ] {
        let (status, message) = diff(&stored(), after, options);
        assert!(status == 2 && message.contains(expected), "{message}");
    }
}

#[test]
fn counted_clocks_are_compared_at_the_same_size() {
    let folder = TempDir::new().unwrap();
    let record = |name: &str, batches: &[u64], factor: f64| {
        let mut host = Machine::new(Cpu::Zen4).host();
        let node = Node::new("lookup").batches(batches);
        let node = node.per_packet(&[(INSTRUCTIONS, 100.0), (CYCLES_ON_ZEN, 50.0 * factor)]);
        host.node(node.per_call(&[(CYCLES_ON_ZEN, 800.0 * factor)]));
        host.worker("w0");
        record_model(&mut host, "inst-and-clock", 6, &folder.path().join(name));
        folder.path().join(name)
    };
    let (before, after) = (record("a", &[8, 128], 1.0), record("b", &[8], 1.1));
    let (status, text) = diff(&before, &after, "--fail-above 5");
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(status, 1, "{text}");
    // 800 / 8 + 50 and 800 / 128 + 50.
    for expected in ["lookup 150.00 165.00 +10.0%", "A 128.0 94% 56.25"] {
        assert!(words.contains(expected), "{text}");
    }
    assert_eq!(diff(&before, &after, "--fail-above 15%").0, 0);
    assert_eq!(
        diff(&before, &after, "--metric instructions_per_packet").0,
        0
    );
}
