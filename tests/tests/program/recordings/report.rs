//! `perfmon report`: a stored recording, whole, cut and damaged.

use std::fs;
use std::process::Command;

use perfmon_tests::demo::{node_row, refusal};
use perfmon_tests::product::run;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::support::{ODD_NAMES, OddHost, report, report_json, stored};

fn text() -> String {
    fs::read_to_string(stored()).unwrap()
}

fn file_of(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(file.path(), contents).unwrap();
    file
}

fn refusal_of(contents: impl AsRef<[u8]>) -> String {
    refusal(&mut report(file_of(contents).path(), ""))
}

/// The stored recording with one value changed, as another tool would write it.
fn edited(line: usize, pointer: &str, value: Value) -> String {
    let mut lines: Vec<Value> = text().lines().map(|l| l.parse().unwrap()).collect();
    *lines[line].pointer_mut(pointer).unwrap() = value;
    let unsealed = lines.into_iter().map(|mut line| {
        line.as_object_mut().unwrap().remove("crc32");
        format!("{line}\n")
    });
    unsealed.collect()
}

/// The figures were worked out from the file's raw counts, apart from the program.
#[test]
fn the_stored_recording_reports_what_it_always_did() {
    let statistics = report_json(&stored());
    for (node, calls, packets, nanoseconds) in [
        ("ethernet-input", 6_768, 1_732_608, 24.9378),
        ("ip4-lookup", 6_768, 1_692_000, 64.7919),
        ("error-drop", 6_769, 40_614, 5.2369),
    ] {
        let row = node_row(&statistics, "w0", node).unwrap();
        assert_eq!(row["calls"], calls);
        assert_eq!(row["packets"], packets);
        let shown = row["metrics"]["ns_per_packet"].as_f64().unwrap();
        assert!((shown - nanoseconds).abs() < 1e-4, "{node}: {shown}");
    }
    assert_eq!(run(&mut report(&stored(), "")), include_str!("demo-v1.txt"));
}

/// Each text is what the program that made the recording printed. Both have histograms, a profile
/// and stalls.
#[test]
fn recordings_from_before_version_3_report_what_they_did_then() {
    for (name, nodes, expected) in [
        (
            "both-buckets-v1.rec",
            3,
            include_str!("both-buckets-v1.txt"),
        ),
        ("packed-v2.rec", 505, include_str!("packed-v2.txt")),
    ] {
        let file = stored().with_file_name(name);
        assert_eq!(run(&mut report(&file, "top 4 verbose --lines")), expected);
        assert_eq!(report_json(&file)["rows"].as_array().unwrap().len(), nodes);
    }
}

#[test]
fn it_takes_the_options_of_show_statistics() {
    let csv = run(&mut report(
        &stored(),
        "node ip4-* sort ns_per top 1 merged csv",
    ));
    let lines: Vec<_> = csv.lines().collect();
    assert!(
        lines.len() == 2 && lines[1].starts_with("all,ip4-"),
        "{csv}"
    );
    assert!(refusal(&mut report(&stored(), "sort nothing")).contains("ns_per_packet"));
}

#[test]
fn a_cut_recording_opens_up_to_its_last_whole_interval() {
    let text = text();
    let ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let packets_in = |line: &str| {
        let line: Value = line.parse().unwrap();
        line["interval"]["instances"][0]["nodes"][0]["packets"].as_u64()
    };
    let near_ends = ends
        .iter()
        .flat_map(|&end| [end - 1, end, end + 1, end + 9]);
    let cuts = (1..text.len()).step_by(1499).chain(near_ends);
    for cut in cuts.filter(|&cut| cut < text.len() - 1) {
        let whole = ends.iter().filter(|&&end| end <= cut).count();
        if whole < 2 {
            refusal_of(&text[..cut]);
            continue;
        }
        let statistics = report_json(file_of(&text[..cut]).path());
        let packets: u64 = text.lines().take(whole).filter_map(packets_in).sum();
        assert_eq!(statistics["rows"][0]["packets"], packets, "cut at {cut}");
        assert!(statistics["notes"].to_string().contains("cut short"));
    }
    // A crash of the machine may leave zeros, and an editor ends the last line.
    for tail in ["\0\0\0\0", "\n"] {
        let file = file_of(text[..ends[2] + 50].to_owned() + tail);
        assert!(run(&mut report(file.path(), "")).contains("interval, number 2,"));
    }
}

#[test]
fn a_copy_through_windows_reads_the_same() {
    let file = file_of(format!("\u{feff}{}", text().replace('\n', "\r\n\r\n")));
    assert_eq!(report_json(file.path()), report_json(&stored()));
}

#[test]
fn a_gzipped_recording_opens_whole_cut_or_damaged_as_a_plain_one_does() {
    let gzip = Command::new("gzip").arg("-c").arg(stored()).output();
    let mut packed = gzip.unwrap().stdout;
    assert_eq!(report_json(file_of(&packed).path()), report_json(&stored()));
    let cut = file_of(&packed[..packed.len() * 9 / 10]);
    assert!(run(&mut report(cut.path(), "")).contains("interval, number 2,"));
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    assert!(refusal_of(packed).contains("damaged"));
}

#[test]
fn damage_is_named_with_its_line() {
    let text = text();
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let with_third = |third: &str| [&lines[..2], &[third], &lines[3..]].concat().concat();
    let node = "/interval/instances/0/nodes/0";
    for (contents, expected) in [
        (String::new(), "it is empty"),
        ("node,calls\n".into(), "not a recording"),
        ("{\"format\":1,\"rows\":[]}".into(), "not a recording"),
        (
            "{\"perfmon_recording\":4,\"start\":7}".into(),
            "newer perfmon",
        ),
        (
            with_third(&format!("{}\n", &lines[2][..500])),
            "line 3 is damaged",
        ),
        (
            with_third(&lines[2].replacen("\"calls\":", "\"calls\":1", 1)),
            "checksum",
        ),
        (with_third(""), "interval 3 where 2 is due"),
        (with_third(&lines[2].repeat(2)), "line 4 is damaged"),
        (with_third(&"[".repeat(65 << 20)), "limit of 64 MiB"),
        (text.repeat(2), "follows the recording's end"),
        (" ".repeat(3 << 20), "limit of 2 MiB"),
        (edited(0, "/start/run/ticks_per_second", 0.into()), "clock"),
        (edited(1, "/interval/instances/0/plan", 9.into()), "plan"),
        (
            edited(1, &format!("{node}/calls"), u64::MAX.into()),
            "impossibly",
        ),
        (
            edited(1, &format!("{node}/tallies/0/weight"), 1e300.into()),
            "impossible",
        ),
        (
            edited(1, &format!("{node}/calls"), "\x1b[2J".into()),
            "line 2 is damaged",
        ),
    ] {
        let message = refusal_of(contents);
        assert!(message.contains(expected), "{expected}: {message}");
        assert!(!message.contains('\x1b'));
    }
}

#[test]
fn odd_names_stay_text() {
    let mut host = OddHost::new();
    let file = host.record();
    let statistics = report_json(&file);
    for name in ODD_NAMES {
        assert!(node_row(&statistics, "<w\"0>", name).is_some(), "{name:?}");
    }
    let mut diff: Command = host.program();
    diff.arg("diff").args([&file, &file]);
    // So short a recording may be too little to compare, which is status 2.
    let diff = String::from_utf8(diff.output().unwrap().stdout).unwrap();
    let [table, csv] = ["", "csv"].map(|format| run(&mut report(&file, format)));
    for text in [table, csv, diff] {
        assert!(
            text.contains(r"two\nlines") && !text.contains('\x1b'),
            "{text}"
        );
        assert!(!text.contains(",=1+1") && text.contains("=1+1"), "{text}");
    }
}
