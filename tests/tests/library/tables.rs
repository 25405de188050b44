//! What `show perfmon` prints, in a host on this kernel.

use perfmon_plugin::Perfmon;
use perfmon_plugin::internal::report::Report;
use perfmon_plugin::internal::snapshot::Snapshot;
use perfmon_tests::local::{dispatch, host, ok, perfmon, refused, row, rows, statistics};
use regex_lite::Regex;
use serde_json::{Value, json};

#[test]
fn statistics_are_filtered_merged_and_ranked() {
    let perfmon = perfmon();
    let nodes =
        ["ip4-input", "ip4-lookup", "drop"].map(|name| perfmon.register_node(name).unwrap());
    let mut workers = ["w0", "w1", "main"].map(|name| perfmon.attach_worker(name).unwrap());
    ok(&perfmon, "perfmon start bundle runtime");
    for (node, packets) in nodes.into_iter().zip([10, 20, 5]) {
        dispatch(&mut workers[0], node, packets, 1);
        dispatch(&mut workers[1], node, 2 * packets + 1, 3);
    }
    let shown = |options| {
        let statistics = statistics(&perfmon, options);
        let each = |row: &Value| format!("{} {} {}", row["instance"], row["node"], row["packets"]);
        rows(&statistics)
            .iter()
            .map(each)
            .collect::<Vec<_>>()
            .join(", ")
            .replace('"', "")
    };
    assert_eq!(
        shown("node IP4-* worker ?1"),
        "w1 ip4-input 63, w1 ip4-lookup 123"
    );
    assert_eq!(
        shown("sort packets top 3"),
        "w1 ip4-lookup 123, w1 ip4-input 63, w1 drop 33"
    );
    assert_eq!(
        shown("merged sort Packets/Call"),
        "all ip4-lookup 143, all ip4-input 73, all drop 38"
    );
    assert_eq!(
        row(&statistics(&perfmon, "merged"), "drop")["metrics"]["packets_per_call"],
        9.5
    );
    assert!(refused(&perfmon, "show perfmon statistics sort bogus").contains("ns_per_packet"));
    assert!(ok(&perfmon, "show perfmon statistics node none*").contains("No row matches"));

    let table = ok(&perfmon, "show perfmon statistics");
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(
        [lines[2], lines[6], lines[10]],
        ["w0 (0)", "w1 (1)", "main (2)"]
    );
    let node_line = Regex::new(r"^ +ip4-lookup +3 +123 +41\.00( +[\d.]+){6}$").unwrap();
    assert!(node_line.is_match(lines[8]), "{table}");
    assert!(lines.iter().all(|line| line.trim_end() == *line), "{table}");
    let verbose = ok(&perfmon, "show perfmon statistics verbose");
    assert!(
        ["CPU ", "SMT sibling", "coverage", "+/-"]
            .iter()
            .all(|word| verbose.contains(word)),
        "{verbose}"
    );
}

#[test]
fn a_difference_is_signed_and_a_column_as_wide_as_its_values() {
    use perfmon_plugin::bundle::{Column, Kind, Registry};
    perfmon_plugin::bundle! {
        fn differences() {
            name: "differences",
            title: "differences",
            types: [Kind::Node],
            columns: [Column::new("a", "A", "calls - packets"), Column::new("b", "B", "1e18 * calls")],
        }
    }
    let mut registry = Registry::default();
    registry.add(differences()).unwrap();
    let perfmon = Perfmon::new(registry);
    let mut worker = perfmon.attach_worker("w0").unwrap();
    ok(&perfmon, "perfmon start bundle differences");
    dispatch(&mut worker, perfmon.register_node("n").unwrap(), 2, 3);
    let table = ok(&perfmon, "show perfmon statistics");
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(
        (lines[3], lines[1].len()),
        ("    n -3.00 3000000000000000000.00", lines[3].len())
    );
}

#[test]
fn a_count_below_the_hooks_own_is_zero_and_flagged() {
    let (perfmon, mut worker, node) = host();
    ok(&perfmon, "perfmon start bundle runtime every 1");
    dispatch(&mut worker, node, 1, 100);
    let mut snapshot: Snapshot =
        serde_json::from_str(&ok(&perfmon, "show perfmon snapshot")).unwrap();
    for tally in &mut snapshot.instances[0].nodes[0].tallies {
        tally.own[0] = tally.counts[0] + 1.0;
    }
    let report = Report::of(&snapshot, &"json".parse().unwrap()).unwrap();
    let statistics: Value = serde_json::from_str(&report.render().unwrap()).unwrap();
    let row = row(&statistics, "lookup");
    assert_eq!(
        (
            &row["metrics"]["ns_per_packet"],
            &row["flags"]["ns_per_packet"]
        ),
        (&json!(0.0), &json!(["below_own_cost"]))
    );
    assert!(
        statistics["instances"][0]["overhead_percent"]
            .as_f64()
            .unwrap()
            > 0.0
    );
}

#[test]
fn a_thread_row_has_the_counts_of_its_busiest_node() {
    let (perfmon, mut worker, lookup) = host();
    let input = perfmon.register_node("input").unwrap();
    ok(&perfmon, "perfmon start bundle page-faults");
    dispatch(&mut worker, lookup, 3, 50);
    dispatch(&mut worker, input, 100, 2);
    let statistics = statistics(&perfmon, "");
    let row = &rows(&statistics)[0];
    assert_eq!(
        (row.get("node"), &row["calls"], &row["packets"]),
        (None, &json!(2), &json!(200))
    );
    let table = ok(&perfmon, "show perfmon statistics");
    assert_eq!(
        table.lines().next().unwrap().trim(),
        "per-thread page faults"
    );
    assert!(
        Regex::new(r"(?m)^w0 \(0\)( +[\d.]+){3}$")
            .unwrap()
            .is_match(&table),
        "{table}"
    );
}

#[test]
fn a_name_stays_text_in_every_format() {
    let names = [
        "=cmd|' /C calc'!A0",
        "a,\"b\"",
        "two\nlines",
        "\u{1b}[2Jclear",
        "<b>名前</b>",
        "\u{202e}rtl",
    ];
    let perfmon = perfmon();
    let mut worker = perfmon.attach_worker("@w\r0").unwrap();
    ok(&perfmon, "perfmon start bundle runtime every 50");
    for name in names {
        dispatch(&mut worker, perfmon.register_node(name).unwrap(), 1, 2);
    }
    let statistics = statistics(&perfmon, "");
    assert!(
        rows(&statistics)
            .iter()
            .map(|row| &row["node"])
            .eq(names.iter())
    );
    for options in ["", "verbose", "raw", "csv"] {
        let text = ok(&perfmon, &format!("show perfmon statistics {options}"));
        assert!(
            !text.contains(|c: char| c == '\u{202e}' || c.is_control() && c != '\n'),
            "{text:?}"
        );
        assert!(text.contains(r"two\nlines"), "{text}");
    }
    let csv = ok(&perfmon, "show perfmon statistics csv");
    let lines: Vec<_> = csv.lines().collect();
    assert!(lines[0].starts_with("instance,node,calls,packets,packets_per_call,ns_per_packet,"));
    assert!(lines[1].starts_with(r"'@w\r0,'=cmd|"), "{csv}");
    assert!(lines[2].starts_with(r#"'@w\r0,"a,""b""",2,2,1,"#), "{csv}");
    assert_eq!(lines.len(), 1 + names.len());
}

#[test]
fn bundles_and_sources_are_shown_as_vpp_users_expect() {
    let perfmon = perfmon();
    let list = ok(&perfmon, "show perfmon bundle");
    assert!(
        list.split_whitespace()
            .take(4)
            .eq(["Name", "Type(s)", "Source", "Description"])
    );
    assert!(
        Regex::new(r"(?m)^page-faults +thread,node +linux +per-thread page faults")
            .unwrap()
            .is_match(&list)
    );
    assert!(
        list.contains("power10-cpi"),
        "a bundle that cannot run here is still listed"
    );
    assert!(
        ok(&perfmon, "show perfmon bundle page-faults")
            .contains("event 0: minor-faults (software 0x5)")
    );
    let sources = ok(&perfmon, "show perfmon source");
    assert!(
        sources
            .split_whitespace()
            .take(3)
            .eq(["Name", "NumEvents", "Description"])
    );
    let linux = ok(&perfmon, "show perfmon source linux verbose");
    assert!(linux.contains("description: Linux kernel performance counters"));
}
