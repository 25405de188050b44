//! Holds a profile's callers to those of `perf record`, in dataplanes at full load: `bench-profile [PROGRAM...]`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Instant;

use perfmon_tests::product::run;
use perfmon_tests::scenarios::Running;
use perfmon_tests::vpp;
use serde_json::Value;

const SECONDS: u32 = 10;
/// Functions with less of the whole are not compared.
const LEAST_PERCENT: f64 = 2.0;

/// Each function's percentage, with all that it calls.
fn inclusive<'a>(stacks: impl Iterator<Item = (BTreeSet<&'a str>, f64)>) -> BTreeMap<&'a str, f64> {
    let (mut shares, mut all) = (BTreeMap::<_, f64>::new(), 0.0);
    for (functions, samples) in stacks {
        functions
            .into_iter()
            .for_each(|name| *shares.entry(name).or_default() += samples);
        all += samples;
    }
    shares.values_mut().for_each(|share| *share *= 100.0 / all);
    shares
}

/// Like ours, each stack ends below the hook that has called its node. Our own threads are left out.
fn perfs_shares(script: &str) -> BTreeMap<&str, f64> {
    let stacks = script
        .split("\n\n")
        .filter(|stack| !stack.trim().is_empty() && !stack.trim().starts_with("perfmon"))
        .map(|stack| {
            let frames = stack
                .trim()
                .lines()
                .skip(1)
                .take_while(|frame| !frame.contains("perfmon"));
            let names = frames
                .filter_map(|frame| frame.split_whitespace().nth(1)?.split(['.', '@']).next());
            (names.collect(), 1.0)
        });
    inclusive(stacks)
}

fn functions(stack: &Value) -> BTreeSet<&str> {
    let names = stack["functions"].as_array().unwrap().iter();
    names
        .filter_map(|name| name.as_str()?.split('.').next())
        .collect()
}

fn compare(name: &str) {
    let (host, folder) = (Running::start(name), tempfile::tempdir().unwrap());
    host.command("attach PID");
    let file = folder.path().join("perf.data");
    let mut perf = Command::new("perf");
    perf.args("record --quiet --no-buildid-cache -e cpu-clock:u -F 499 -m 32M --call-graph dwarf,65528 -o".split(' '));
    perf.arg(&file).arg("-p").arg(host.pid.to_string());
    let mut perf = perf
        .args(["--", "sleep", &SECONDS.to_string()])
        .spawn()
        .unwrap();
    let profile = host.command(&format!(
        "--pid PID profile --event cpu-clock --rate 997 --seconds {SECONDS} --json"
    ));
    assert!(perf.wait().unwrap().success());
    let began = Instant::now();
    host.command("--pid PID profile --seconds 2");
    let wait = began.elapsed().as_secs_f64() - 2.0;

    let profile: Value = profile.parse().unwrap();
    let stacks = profile["stacks"].as_array().unwrap().iter();
    let samples = |stack: &Value| stack["samples"].as_f64().unwrap();
    let in_nodes = stacks.clone().filter(|stack| !stack["node"].is_null());
    let whole = in_nodes.clone().filter(|stack| stack["is_cut"] == false);
    println!(
        "{name}: {:.2}% of {} stacks reach their node, {} samples are lost, and a profile takes {wait:.2} s more than it samples",
        100.0 * whole.map(samples).sum::<f64>() / in_nodes.clone().map(samples).sum::<f64>(),
        in_nodes.clone().map(samples).sum::<f64>(),
        profile["lost"],
    );
    let script = run(Command::new("perf")
        .args("script --no-inline -F comm,ip,sym,dso -i".split(' '))
        .arg(&file));
    let (perfs, compared) = (
        perfs_shares(&script),
        BTreeSet::from_iter(in_nodes.flat_map(functions)),
    );
    for (function, own) in inclusive(stacks.map(|stack| (functions(stack), samples(stack)))) {
        if let Some(peer) = perfs
            .get(function)
            .filter(|peer| compared.contains(function) && own.max(**peer) >= LEAST_PERCENT)
        {
            println!(
                "  {own:5.1}%, and {peer:5.1}% by perf: {:+4.1}  {function}",
                own - peer
            );
        }
    }
}

fn main() {
    let mut names = Vec::from_iter(std::env::args().skip(1));
    if names.is_empty() {
        names.extend(["ovs", "l3fwd-graph", "vpp"].map(String::from));
    }
    for name in names {
        if name == "vpp" && vpp::prefix().is_none() {
            println!("vpp: skipped, since VPP_PREFIX is not set");
        } else {
            compare(&name);
        }
    }
}
