//! `perfmon diff` on what the dataplane delivers, where the nodes' usual calls show nothing.

use perfmon_tests::product::assert_has;
use serde_json::Value;

use super::made_up::{BASE, NODES, Run, Sides, capacity_at};

/// Five recordings that differ by up to 2%.
fn five(run: Run) -> [Run; 5] {
    [0.99, 1.0, 1.01, 0.995, 1.005].map(|level| Run {
        all: run.all * level,
        ..run
    })
}

fn against(before: Run, after: Run) -> Sides {
    Sides::new(&five(before), &five(after))
}

#[track_caller]
fn assert_near(value: &Value, truth: f64) {
    assert!(
        (value.as_f64().unwrap() / truth - 1.0).abs() < 0.02,
        "{value} for {truth}"
    );
}

#[test]
fn more_loss_fails_although_the_nodes_are_faster() {
    let losing = |share| Run {
        refused: Some(share),
        ..BASE
    };
    let sides = against(
        losing(0.0),
        Run {
            all: 0.6,
            ..losing(1.0)
        },
    );
    let result = sides.expect_of("loss", "regression", [1, 1]);
    assert_eq!(
        [&result["loss"]["a"], &result["delivered"]["b"]],
        [0.0, 0.0]
    );
    assert_near(&result["loss"]["b"], 100.0);
    assert_has(&sides.diff(&[]).1, &["Regression: more packets are lost."]);
    let mended = against(
        Run {
            all: 0.6,
            ..losing(1.0)
        },
        losing(0.0),
    );
    assert_eq!(
        mended.expect_of("loss", "less", [0, 1])["total"]["verdict"],
        "slower"
    );

    Sides::new(&[losing(0.0)], &[losing(0.005)]).expect_of("loss", "regression", [1, 1]);
    against(losing(0.0), losing(0.0005)).expect_of("loss", "same", [0, 0]);
    // In overload the loss moves with the machine's speed.
    against(losing(0.5), losing(0.51)).expect_of("loss", "more", [0, 0]);
    against(losing(0.5), losing(0.55)).expect_of("loss", "regression", [1, 1]);
    against(BASE, losing(0.5)).expect_of("loss", "not_counted", [0, 0]);
}

#[test]
fn work_between_nodes_and_in_empty_polls_costs_capacity() {
    let between = 1e9 / capacity_at(256.0) * 2.0 / 3.0;
    let after = Run { between, ..BASE };
    for sides in [against(BASE, after), Sides::new(&[BASE], &[after])] {
        let result = sides.expect_of("capacity", "regression", [1, 1]);
        assert_near(&result["capacity"]["a"], capacity_at(256.0));
        assert_near(&result["capacity"]["change"], -40.0);
        assert_near(&result["between_nodes"]["b"], between);
        assert_eq!(result["total"]["verdict"], "same");
    }
    let nodes = [&NODES[..], &[("timers", 1.0, 1.0)]].concat().leak();
    against(
        BASE,
        Run {
            nodes,
            polls: "timers",
            ..BASE
        },
    )
    .expect_of("capacity", "regression", [1, 1]);
}

#[test]
fn slow_phases_that_come_back_are_the_codes_and_preemption_is_not() {
    let result =
        against(BASE, Run { phase: 2.0, ..BASE }).expect_of("capacity", "regression", [1, 1]);
    assert_near(&result["capacity"]["change"], 100.0 / 1.55 - 100.0);
    assert_near(&result["total"]["change"], 55.0);
    Sides::new(&[BASE], &[Run { phase: 2.0, ..BASE }]).expect_of("capacity", "unclear", [0, 1]);

    let sides = against(
        BASE,
        Run {
            is_preempted: true,
            ..BASE
        },
    );
    let result: Value = sides.diff(&["--json"]).1.parse().unwrap();
    assert!(
        result["delivered"]["change"].as_f64() < Some(-80.0),
        "{result}"
    );
    assert!(
        result["capacity"]["change"].as_f64().unwrap().abs() < 1.0,
        "{result}"
    );
    assert_eq!(result["regression"], false);
}

#[test]
fn a_node_that_grows_until_the_batches_do_fails() {
    let before = Run {
        batches: &[1, 2, 4, 8],
        ..BASE
    };
    let after = Run {
        batches: &[256],
        lookup: 20.0,
        ..BASE
    };
    against(before, after).expect_of("capacity", "regression", [1, 1]);
}

#[test]
fn less_traffic_is_no_regression_but_a_smaller_limit_is() {
    let limited = |limit, batches| Run {
        limit: Some(limit),
        batches,
        ..BASE
    };
    let result = against(BASE, Run { busy: 0.5, ..BASE }).expect_of("capacity", "same", [0, 0]);
    assert_near(&result["delivered"]["change"], -50.0);
    let result =
        against(limited(256, &[256]), limited(8, &[8])).expect_of("capacity", "regression", [1, 1]);
    assert_near(&result["capacity"]["b"], capacity_at(8.0));

    let sides = against(
        BASE,
        Run {
            batches: &[8],
            ..BASE
        },
    );
    sides.expect_of("capacity", "no_overlap", [2, 2]);
    assert_has(&sides.diff(&[]).1, &["could not be made", "Record both"]);
}
