//! `perfmon diff` as a gate: the whole path, and several recordings a side.

use perfmon_tests::product;
use serde_json::Value;

use super::made_up::{BASE, NODES, Node, Run, Sides};
use super::support::stored;

/// What a packet costs in each node of [`BASE`].
const NODE_NS: f64 = 400.0 / 256.0 + 20.0;
const LOOKUP: Node = NODES[0];
const INPUT: Node = NODES[1];
const REWRITE: Node = NODES[2];
const OUTPUT: Node = NODES[3];

fn with(nodes: &'static [Node]) -> Run {
    Run { nodes, ..BASE }
}

fn from_base(after: Run) -> Sides {
    Sides::new(&[BASE], &[after])
}

/// The quiet intervals of a made-up run are up to 1% under its formula.
#[track_caller]
fn assert_near(value: &Value, truth: f64) {
    let error = value.as_f64().unwrap() - truth;
    assert!(
        error.abs() <= 0.01 * truth.abs() + 1e-9,
        "{value} for {truth}"
    );
}

#[test]
fn new_nodes_are_priced_and_lead_the_rows() {
    const AFTER: &[Node] = &[
        LOOKUP,
        INPUT,
        REWRITE,
        OUTPUT,
        ("acl", 2.0, 0.5),
        ("nat", 5.0, 1.0),
    ];
    let sides = from_base(with(AFTER));
    let result = sides.expect("regression", [1, 1]);
    assert_near(&result["total"]["a"], 4.0 * NODE_NS);
    assert_near(&result["total"]["b"], 10.0 * NODE_NS);
    assert_near(&result["total"]["change"], 150.0);
    for (index, node, factor, contribution) in [(0, "nat", 5.0, 125.0), (1, "acl", 2.0, 25.0)] {
        let row = &result["rows"][index];
        assert!(
            row["node"] == node && row["verdict"] == "only_in_b",
            "{row}"
        );
        assert_near(&row["b"], factor * NODE_NS);
        assert_near(&row["contribution"], contribution);
    }
    assert_near(&result["rows"][2]["contribution"], 0.0);
    let text = sides.diff(&[]).1;
    assert!(
        text.lines().nth(2).unwrap().starts_with("Delivered"),
        "{text}"
    );
    assert!(
        text.ends_with("Regression above 5%: capacity, the whole path.\n"),
        "{text}"
    );

    let result = Sides::new(&[with(AFTER)], &[BASE]).expect("faster", [0, 0]);
    assert_near(&result["rows"][0]["a"], 5.0 * NODE_NS);
    assert_near(&result["rows"][0]["contribution"], -50.0);
}

#[test]
fn a_new_node_is_priced_however_often_packets_pass_it() {
    for (visits, change) in [(2.0, 50.0), (20.0, 500.0)] {
        let after = with(vec![LOOKUP, INPUT, REWRITE, OUTPUT, ("acl", 1.0, visits)].leak());
        let result = from_base(after).expect("regression", [1, 1]);
        assert_near(&result["total"]["change"], change);
        assert_near(&result["rows"][1]["contribution"], 0.0);
    }
}

#[test]
fn long_calls_that_one_node_alone_has_are_its_cost() {
    // It loses 20 ms for each 800 calls of 256 packets.
    let lost = 2e7 / (800.0 * 256.0);
    let sweeping = |sweeps, nodes| Run {
        sweeps,
        ..with(nodes)
    };
    let result = from_base(sweeping("input", &NODES)).expect("regression", [1, 1]);
    assert_near(&result["rows"][0]["b"], NODE_NS + lost);
    let new = sweeping(
        "expiry",
        &[LOOKUP, INPUT, REWRITE, OUTPUT, ("expiry", 0.01, 1.0)],
    );
    let result = from_base(new).expect("regression", [1, 1]);
    assert_near(&result["rows"][0]["b"], lost);
    Sides::new(&[new], &[new]).expect("same", [0, 0]);
}

#[test]
fn dropped_samples_are_named_and_fail_strict() {
    let result = from_base(Run { drops: 80, ..BASE }).expect("same", [0, 1]);
    assert!(
        result["warnings"]
            .to_string()
            .contains("samples were dropped"),
        "{result}"
    );
}

#[test]
fn strict_fails_just_when_the_interval_passes_the_limit() {
    let levels = [0.98, 0.99, 1.0, 1.01, 1.02];
    Sides::new(&runs(&levels, 1.0), &runs(&levels, 1.045)).expect("slower", [0, 1]);
    let levels = [0.97, 0.985, 1.0, 1.015, 1.03];
    Sides::new(&runs(&levels, 1.0), &runs(&levels, 0.975)).expect("unclear", [0, 0]);
}

#[test]
fn a_renamed_node_fails_only_if_it_is_slower() {
    from_base(with(&[("find", 1.0, 1.0), INPUT, REWRITE, OUTPUT])).expect("same", [0, 0]);
    let slower = from_base(with(&[("find", 3.0, 1.0), INPUT, REWRITE, OUTPUT]));
    assert_near(
        &slower.expect("regression", [1, 1])["total"]["change"],
        50.0,
    );
    let alone = Sides::new(&[with(&[LOOKUP])], &[with(&[("find", 3.0, 1.0)])]);
    assert_near(
        &alone.expect("regression", [1, 1])["total"]["change"],
        200.0,
    );
}

#[test]
fn a_change_of_load_or_of_core_is_no_regression_of_the_path() {
    let small = |nodes| Run {
        batches: &[4],
        ..with(nodes)
    };
    from_base(small(&NODES)).expect("no_overlap", [2, 2]);
    Sides::new(&[small(&NODES)], &[BASE]).expect("no_overlap", [2, 2]);
    Sides::new(&[with(&[LOOKUP])], &[small(&[("find", 1.0, 1.0)])]).expect("unclear", [2, 2]);
    from_base(Run {
        intervals: 10,
        ..BASE
    })
    .expect("same", [0, 0]);

    let on = |core, all| Run {
        core: Some(core),
        all,
        ..BASE
    };
    let result = Sides::new(&[on(0, 1.0)], &[on(1, 2.0)]).expect("not_comparable", [2, 2]);
    assert!(result["warnings"].to_string().contains("kind of core"));
    Sides::new(&[on(1, 1.0)], &[on(1, 2.0)]).expect("regression", [1, 1]);
}

#[test]
fn a_second_visit_to_one_node_is_not_taken_for_a_gain() {
    let twice = from_base(with(&[("lookup", 1.0, 2.0), INPUT, REWRITE, OUTPUT]));
    let result = twice.expect("unclear", [1, 1]);
    assert!(result["total"]["interval"][1].as_f64().unwrap() >= 25.0);
    assert!(result["warnings"].to_string().contains("50% as many"));
}

#[test]
fn comparing_nothing_is_an_error() {
    let idle = with(&[]);
    for (before, after) in [(BASE, idle), (idle, BASE), (idle, idle)] {
        let (status, text) = Sides::new(&[before], &[after]).diff(&[]);
        assert!(status == 2 && text.contains("no traffic"), "{text}");
    }
    from_base(Run {
        intervals: 2,
        ..BASE
    })
    .expect("too_few_data", [2, 2]);
}

#[test]
fn strict_overlooks_a_node_of_no_weight() {
    // It has no share of the calls, so it is in the first interval only, and never clear.
    let light = with(&[LOOKUP, INPUT, REWRITE, OUTPUT, ("rare", 1.0, 0.0)]);
    let result = Sides::new(&[light], &[light]).expect("same", [0, 0]);
    assert_eq!(result["rows"][4]["verdict"], "too_few_data");
    let heavy = with(&[LOOKUP, INPUT, REWRITE, OUTPUT, ("rare", 190.0, 0.0)]);
    let (status, text) = Sides::new(&[heavy], &[heavy]).diff(&["--strict"]);
    assert!(status == 1 && text.contains("is not ruled out"), "{text}");
}

fn runs(levels: &[f64], factor: f64) -> Vec<Run> {
    // Unsteady within each run, which by itself would excuse 10% in all nodes.
    let run = |(minute, level): (usize, &f64)| Run {
        all: level * factor,
        noise: 0.06,
        intervals: 44,
        minute,
        ..BASE
    };
    levels.iter().enumerate().map(run).collect()
}

#[test]
fn the_spread_between_runs_is_measured() {
    let steady = [0.98, 0.99, 1.0, 1.01, 1.02];
    let result = Sides::new(&runs(&steady, 1.0), &runs(&steady, 1.1)).expect("regression", [1, 1]);
    assert_near(&result["total"]["change"], 10.0);
    // Student's t for 8 degrees: at 95% for the path, and at 98.75% for each of four like nodes.
    for (figures, student) in [(&result["total"], 2.306), (&result["rows"][0], 3.206)] {
        let margin = f64::exp(student * 0.01581 * f64::sqrt(2.0 / 5.0));
        assert_near(&figures["interval"][0], 110.0 / margin - 100.0);
        assert_near(&figures["interval"][1], 110.0 * margin - 100.0);
    }
    assert_eq!(result["warnings"].to_string(), "[]");
    Sides::new(&runs(&steady, 1.0), &runs(&steady, 1.0)).expect("same", [0, 0]);
    Sides::new(&runs(&steady, 1.0), &runs(&[1.0], 1.1)).expect("regression", [1, 1]);

    let wild = [0.7, 0.9, 1.0, 1.1, 1.3];
    Sides::new(&runs(&wild, 1.0), &runs(&wild, 1.2)).expect("unclear", [0, 1]);
}

#[test]
fn a_recording_that_the_machine_slowed_is_left_out_and_named() {
    let (steady, spoilt) = ([0.99, 1.0, 1.0, 1.0, 1.01], [0.99, 1.0, 1.5, 1.0, 1.01]);
    let result = Sides::new(&runs(&spoilt, 1.0), &runs(&steady, 1.1)).expect("regression", [1, 1]);
    assert_near(&result["total"]["change"], 10.0);
    assert!(result["warnings"].to_string().contains("/a2"), "{result}");
    Sides::new(&runs(&steady, 1.0), &runs(&spoilt, 1.0)).expect("same", [0, 0]);
    // A machine that slows most of A's runs must not make B look faster.
    let mostly = [1.5, 1.0, 1.45, 1.01, 1.55];
    Sides::new(&runs(&mostly, 1.0), &runs(&steady, 1.1)).expect("regression", [1, 1]);
    // Two that only B has may be its own doing.
    let twice = [0.99, 1.5, 1.0, 1.5, 1.01];
    Sides::new(&runs(&steady, 1.0), &runs(&twice, 1.0)).expect("same", [0, 1]);
    // Most of B's are its own doing, also where a longer list of A has as many.
    let many = [steady, steady, spoilt, spoilt, spoilt].concat();
    for before in [&steady[..], &many[..]] {
        Sides::new(&runs(before, 1.0), &runs(&[1.7, 1.0, 1.7, 1.01, 1.7], 1.0))
            .expect("regression", [1, 1]);
    }
    // Like shares of lists of unlike length are the machine's.
    Sides::new(&runs(&spoilt, 1.0), &runs(&[spoilt; 3].concat(), 1.0)).expect("same", [0, 0]);
}

#[test]
fn unchanged_code_passes_however_its_runs_and_its_many_nodes_differ() {
    let mut random = fastrand::Rng::with_seed(14);
    let names = "a b c d e f g h i j k l m n o p";
    let mut run = |_| {
        let nodes = names
            .split(' ')
            .map(|name| (name, 1.0 + 0.5 * random.f64(), 1.0));
        Run {
            intervals: 5,
            noise: 0.0,
            ..with(nodes.collect::<Vec<_>>().leak())
        }
    };
    let mut sides = || Sides::new(&[(); 5].map(&mut run), &[(); 5].map(&mut run));
    let failures = (0..30).filter(|_| sides().diff(&[]).0 != 0);
    // One in 20 is allowed. With 95% for each node by itself, one in three would fail.
    assert!(failures.count() <= 3);
}

#[test]
fn sides_that_were_not_recorded_in_turns_get_a_warning() {
    let at = |minute| Run { minute, ..BASE };
    let result = Sides::new(&[at(1), at(2)], &[at(3), at(4)]).expect("same", [0, 0]);
    assert!(result["warnings"].to_string().contains("in turns"));
}

#[test]
fn a_worse_tail_is_named_only_if_the_typical_call_is_the_same() {
    for (buckets, is_named) in [([99, 116], true), ([99, 103], false), ([110, 130], false)] {
        let result = from_base(Run { buckets, ..BASE }).expect("same", [0, 0]);
        let warnings = result["warnings"].to_string();
        assert_eq!(
            warnings.contains("\"lookup: the tail"),
            is_named,
            "{warnings}"
        );
    }
}

#[test]
fn a_slip_in_the_lists_is_an_error() {
    for (words, expected) in [
        ("--before F", "--after"),
        ("F", "<B>"),
        ("F F --before F --after F", "cannot be used"),
        ("--before F F --after F", "twice"),
    ] {
        let words = words.split(' ').map(|word| match word {
            "F" => stored(),
            _ => word.into(),
        });
        let output = product::perfmon().arg("diff").args(words).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && message.contains(expected),
            "{message}"
        );
    }
}
