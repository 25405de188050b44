//! `perfmon eval` and `perfmon catalog`, which need no host.

use perfmon_tests::product::{perfmon, run};

fn refusal(arguments: &[&str]) -> String {
    let output = perfmon().args(arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{arguments:?}");
    assert!(output.stdout.is_empty(), "{arguments:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn eval_prints_a_value_in_full() {
    for (arguments, printed) in [
        (&["1 / 3"][..], "0.3333333333333333"),
        (&["-a * 2", "a=-1.5"], "3"),
        (&["-hits", "hits=2"], "-2"),
        (&["--1"], "1"),
        (&["a / b", "a=1", "b=0"], "nan"),
        (&["unknown + 1"], "nan"),
        (
            &[r"cpu@x\,cmask\=1@ + a\-b", "cpu@x,cmask=1@=2", "a-b=3e2"],
            "302",
        ),
        (&["7 if #SMT_on else 8", "#smt_on=0"], "8"),
        (&["2 * ipc", "ipc=i / c", "i=6", "c=4"], "3"),
        (&["e / source_count(e)", "e=8", "source_count(e)=4"], "2"),
        (&["has_event(e) + has_event(absent)", "e=5"], "1"),
    ] {
        let output = run(perfmon().arg("eval").args(arguments));
        assert_eq!(output, format!("{printed}\n"), "{arguments:?}");
    }
}

#[test]
fn eval_says_what_is_wrong() {
    for (arguments, cause) in [
        (&["eval", "1 + * 2"][..], "character 5"),
        (&["eval", "1 if 1 else 1 % 0"], "remainder by zero"),
        (&["eval", "a", "a"], "NAME=VALUE"),
        (&["eval", "a", "a=1,5"], "no number"),
        (&["eval", "a", "a=b", "b=a"], "a -> b -> a"),
        (&["eval", "#what"], "#what=VALUE"),
    ] {
        let error = refusal(arguments);
        assert!(error.contains(cause), "{arguments:?}: {error}");
    }
}

#[test]
fn catalog_searches_names_groups_and_descriptions() {
    let folder = tempfile::tempdir().unwrap();
    let records = r#"[
        {"EventName": "empty.back", "EventCode": "0x1a0", "UMask": "0x1e",
         "BriefDescription": "Slots lost to a Walrus."},
        {"MetricName": "blocked", "MetricExpr": "empty.back / cycles", "MetricGroup": "walruses"},
        {"MetricName": "unrelated", "MetricExpr": "cycles"}
    ]"#;
    std::fs::write(folder.path().join("own.json"), records).unwrap();
    let options = ["--metrics", "own.json", "--cpu", "AuthenticAMD-26-2"];
    let mut command = perfmon();
    let found = run(command
        .current_dir(&folder)
        .args(["catalog", "WALRUS"])
        .args(options));
    let expected = "Events: 1\n  empty.back  (core 0x100001ea0)\n      Slots lost to a Walrus.\n\
                    Metrics: 1\n  blocked  (in blocked, walruses)\n      = empty.back / cycles\n";
    assert_eq!(found, expected);

    let built_in = run(perfmon().args(["catalog", "ipc"]));
    assert!(built_in.contains("ipc  (in inst-and-clock)"), "{built_in}");
    assert!(refusal(&["catalog", "walrus"]).contains("--metrics PATH"));
}
