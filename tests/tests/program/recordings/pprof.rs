//! Profiles in pprof's format, as Go's own tool reads them.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use perfmon_tests::c_host::CHost;
use perfmon_tests::demo::{refusal, wait_for};
use perfmon_tests::product::{self, assert_has, run};
use serde_json::Value;

use super::export::{Exporter, ask, get};
use super::support::{report, stored};

const PATH: &str = "/debug/pprof/profile";

fn pprof(host: &CHost, words: &str) -> String {
    let mut go = Command::new("go");
    go.current_dir(host.path(""))
        .env("HOME", host.path(""))
        .env("PPROF_TMPDIR", host.path(""));
    run(go.args(["tool", "pprof"]).args(words.split(' ')))
}

/// Each function's samples, with those of all that it calls.
fn cumulative(host: &CHost, words: &str) -> BTreeMap<String, u64> {
    let text = pprof(
        host,
        &format!("-top -nodefraction=0 -sample_index=samples {words}"),
    );
    let rows = text
        .lines()
        .skip_while(|line| !line.contains("flat%"))
        .skip(1);
    let rows = rows.map(|row| Vec::from_iter(row.split_whitespace()));
    rows.map(|row| (row[5].into(), row[3].parse().unwrap()))
        .collect()
}

#[test]
fn go_reads_the_same_totals_and_labels_from_a_recording() {
    let host = CHost::build("profiled", &[]).start(&[]);
    host.command("record --bundle runtime --seconds 1.5 --profile=cpu-clock --output file");
    host.command("report file --pprof out");
    host.command("report file --pprof out");
    let profile = host.json("report file json")["profile"].take();
    let sum = |field: &str, node: &str| -> f64 {
        let stacks = profile["stacks"].as_array().unwrap().iter();
        let has_it = |stack: &&Value| {
            stack["node"] == node && stack["functions"].to_string().contains("shared_helper")
        };
        stacks
            .filter(has_it)
            .filter_map(|stack| stack[field].as_f64())
            .sum()
    };
    for node in ["acl", "input"] {
        let found = cumulative(&host, &format!("-tagfocus=node=^{node}$ out"));
        assert_eq!(found["shared_helper"] as f64, sum("samples", node));
        assert!(found[node] >= found["shared_helper"] && found["hash_probe"] > 0);
    }
    assert_has(
        &pprof(&host, "-top -sample_index=samples out"),
        &[&format!(" of {} total", profile["samples"])],
    );
    let text = pprof(
        &host,
        "-top -unit=ns -tagfocus=node=^acl$ -focus=shared_helper out",
    );
    let nanoseconds: f64 = text
        .split("accounting for ")
        .nth(1)
        .unwrap()
        .split("ns")
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let truth = sum("per_packet", "acl") * profile["packets"]["acl"].as_f64().unwrap();
    assert!((nanoseconds / truth - 1.0).abs() < 0.01, "{truth}: {text}");
    assert_has(
        &pprof(&host, "-tags out"),
        &["worker", "w0", "(between nodes)"],
    );

    run(Command::new("gzip").arg(host.path("file")));
    assert_has(
        &refusal(&mut host.perfmon("report file.gz --pprof file.gz")),
        &["--force"],
    );
    assert_has(
        &refusal(&mut host.perfmon("report file.gz --trace trace")),
        &["record --stalls"],
    );
    assert_has(
        &refusal(&mut report(&stored(), "--folded")),
        &["record --profile"],
    );
    host.command("profile --seconds 0.3 --rate 999 --pprof live");
    assert!(cumulative(&host, "live")["shared_helper"] > 20);
}

#[test]
fn a_profile_that_was_recorded_before_callers_has_its_functions_as_stacks() {
    let file = stored().with_file_name("packed-v2.rec");
    assert_has(&run(&mut report(&file, "--folded")), &["lookup;lookup "]);
    let host = CHost::build("profiled", &[]);
    run(report(&file, "--pprof").arg(host.path("out")));
    let profile: Value = run(&mut report(&file, "json")).parse().unwrap();
    let total = format!(" of {} total", profile["profile"]["samples"]);
    assert_has(
        &pprof(&host, "-top -sample_index=samples out"),
        &[&total, "lookup"],
    );
}

#[test]
fn the_exporter_takes_profiles_only_if_told_to_and_within_bounds() {
    let host = CHost::build("callers", &[]).start(&[]);
    let plain = Exporter::start(host.perfmon(""), &[]);
    assert_has(&get(&plain.address, PATH), &["--profiles"]);
    let exporter = Exporter::start(host.perfmon(""), &["--profiles", "--bundle", "runtime"]);
    let address = &exporter.address;
    let found = cumulative(
        &host,
        &format!("-tagfocus=worker=w0 http://{address}{PATH}?seconds=2"),
    );
    assert!(
        found["classify"] > 2 * found["rewrite"] && found["rewrite"] > 0,
        "{found:?}"
    );

    for seconds in ["0", "61", "-1", "1e9", "x"] {
        assert_has(
            &ask(
                address,
                &format!("GET {PATH}?seconds={seconds} HTTP/1.0\r\n\r\n"),
            ),
            &[" 400 ", "1 to 60"],
        );
    }
    let long = [(); 2].map(|()| {
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "GET {PATH}?seconds=60 HTTP/1.0\r\n\r\n").unwrap();
        stream
    });
    wait_for("two profiles", || {
        (host.perf_descriptors() == 2).then_some(())
    });
    assert_has(
        &ask(address, &format!("GET {PATH}?seconds=1 HTTP/1.0\r\n\r\n")),
        &[" 429 "],
    );
    assert_has(&get(address, "/metrics"), &["perfmon_up 1"]);
    let began = std::time::Instant::now();
    drop(long);
    wait_for("their end", || (host.perf_descriptors() == 0).then_some(()));
    assert!(began.elapsed().as_secs() < 50, "they ran to their end");

    let mut alone = product::perfmon();
    alone.env("PERFMON_SOCKET", host.path("none"));
    let alone = Exporter::start(alone, &["--profiles"]);
    assert_has(
        &ask(&alone.address, &format!("GET {PATH} HTTP/1.0\r\n\r\n")),
        &[" 503 ", "no host"],
    );
}
