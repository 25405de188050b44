//! Capacity, on recordings whose truth is a formula, and on a live host. `tests/bench capacity` holds it
//! to the rate at which real programs saturate.

use perfmon_tests::demo::{Demo, refusal};
use perfmon_tests::product::{assert_has, run};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::made_up::{BASE, Run, capacity_at};
use super::support::{report, report_json};

fn estimate(made_up: Run) -> Value {
    let folder = TempDir::new().unwrap();
    report_json(&made_up.write(folder.path().join("run")))["capacity"]["workers"][0].clone()
}

#[track_caller]
fn assert_holds(worker: &Value, truth: f64) {
    let [least, most] = [0, 1].map(|end| worker["capacity_range"][end].as_f64().unwrap());
    assert!((least..=most).contains(&truth), "{truth}: {worker}");
    assert!(
        worker["capacity"].as_f64() <= Some(1.01 * truth),
        "{truth}: {worker}"
    );
}

#[track_caller]
fn assert_is(worker: &Value, truth: f64) {
    assert_holds(worker, truth);
    let figure = |name: &str| worker[name].as_f64().unwrap_or_else(|| panic!("{worker}"));
    assert!(figure("capacity") > 0.99 * truth, "{truth}: {worker}");
    let load = 100.0 * figure("packets_per_second") / truth;
    assert!(
        (figure("load_percent") - load).abs() < 1.0,
        "{load}: {worker}"
    );
}

#[test]
fn a_worker_that_is_always_busy_in_small_batches_has_room() {
    let worker = estimate(Run {
        batches: &[1, 2, 4, 8],
        limit: Some(32),
        ..BASE
    });
    assert_is(&worker, capacity_at(32.0));
    assert!(
        worker["busy_percent"].as_f64() > Some(99.0)
            && worker["load_percent"].as_f64() < Some(30.0)
    );
}

#[test]
fn full_batches_are_loaded_as_they_are_busy() {
    for busy in [0.3, 1.0] {
        let worker = estimate(Run { busy, ..BASE });
        assert_is(&worker, capacity_at(256.0));
    }
    // Its driver never gives what it asks for.
    assert_is(
        &estimate(Run {
            batches: &[32],
            limit: Some(64),
            ..BASE
        }),
        capacity_at(32.0),
    );
}

#[test]
fn without_a_limit_it_promises_only_the_batches_that_it_saw() {
    let worker = estimate(Run {
        batches: &[1, 2, 4, 8],
        ..BASE
    });
    [8.0, 32.0, 256.0]
        .into_iter()
        .for_each(|limit| assert_holds(&worker, capacity_at(limit)));
}

#[test]
fn one_small_size_gives_a_range_and_no_load() {
    let worker = estimate(Run {
        batches: &[2],
        limit: Some(32),
        busy: 0.8,
        ..BASE
    });
    assert_holds(&worker, capacity_at(32.0));
    assert_eq!(
        json!([worker["capacity"], worker["load_percent"]]),
        json!([null, null])
    );
    assert_has(
        worker["reason"].as_str().unwrap(),
        &["too few large batches"],
    );
}

#[test]
fn the_limit_is_the_costliest_node_or_the_time_between_nodes() {
    let slow = estimate(Run {
        lookup: 3.0,
        ..BASE
    });
    assert_eq!(slow["limited_by"], "lookup");
    assert!(
        (slow["limit_percent"].as_f64().unwrap() - 50.0).abs() < 1.0,
        "{slow}"
    );
    let between = estimate(Run {
        between: 200.0,
        batches: &[8, 16, 32],
        limit: Some(32),
        ..BASE
    });
    assert_eq!(between["limited_by"], Value::Null);
    // Up to 100 ns of each call are taken for the loop's own, which larger batches share.
    let truth = 1e9 / (1e9 / capacity_at(32.0) + 200.0);
    assert!(
        (between["capacity"].as_f64().unwrap() / truth - 1.0).abs() < 0.04,
        "{between}"
    );
}

#[test]
fn a_worker_that_loses_its_cpu_has_less_capacity() {
    let worker = estimate(Run {
        is_preempted: true,
        ..BASE
    });
    assert_is(&worker, worker["packets_per_second"].as_f64().unwrap());
    let folder = TempDir::new().unwrap();
    let text = run(&mut report(&BASE.write(folder.path().join("run")), ""));
    assert_has(&text, &["w0 is saturated, at 100% load"]);
}

#[test]
fn a_worker_that_often_has_no_cpu_is_promised_no_room() {
    // It is busy for a third of the time, and without a CPU for a quarter.
    let made_up = Run {
        is_preempted: true,
        busy: 0.3,
        ..BASE
    };
    let worker = estimate(made_up);
    assert_eq!(
        json!([worker["capacity"], worker["capacity_range"][0]]),
        json!([null, 0.0])
    );
    assert_has(
        worker["reason"].as_str().unwrap(),
        &["no CPU for 25% of the time"],
    );

    let folder = TempDir::new().unwrap();
    let (file, page) = (
        made_up.write(folder.path().join("run")),
        folder.path().join("page"),
    );
    run(report(&file, "--html").arg(&page));
    for text in [
        run(&mut report(&file, "")),
        std::fs::read_to_string(page).unwrap(),
    ] {
        assert_has(
            &text,
            &[
                "there may be no room: w0 often had no CPU",
                "may lose packets at any rate",
            ],
        );
        assert!(!text.contains("could take"), "{text}");
    }
}

#[test]
fn the_fuller_of_two_workers_fills_first() {
    let demo = Demo::start(&["--workers", "2", "--plant", "uneven"]);
    let answer = |words: &str| run(demo.perfmon().args(words.split(' ')));
    let capacity: Value = answer("capacity --seconds 1 --json").parse().unwrap();
    assert_eq!(
        json!([capacity["format"], capacity["first_to_fill"]]),
        json!([1, "w0"]),
        "{capacity}"
    );
    answer("start bundle page-faults");
    assert_has(
        &refusal(demo.perfmon().args(["show", "capacity"])),
        &["`runtime`"],
    );
    answer("stop");
    answer("start bundle runtime");
    assert_has(&answer("show capacity"), &["Limited by", "w0", "w1"]);
}
