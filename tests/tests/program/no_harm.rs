//! Looking harms neither the host nor what the user had.

use std::fs;
use std::process::Command;

use perfmon_tests::c_host::CHost;
use perfmon_tests::demo::{refusal, wait_for};
use perfmon_tests::product::assert_has;
use serde_json::{Value, json};

use crate::recordings::export::{Exporter, get};

fn host(options: &[&str]) -> CHost {
    CHost::build("guarded", &[]).start(options)
}

/// Through a shell, after these commands.
fn host_after(commands: &str, options: &[&str]) -> CHost {
    let (host, mut shell) = (CHost::build("guarded", &[]), Command::new("sh"));
    shell
        .args(["-c", &format!("{commands} && exec \"$@\""), "sh"])
        .arg(host.path("host"));
    host.start_as(shell, options)
}

fn finish(host: &CHost) {
    host.signal(libc::SIGUSR1);
    wait_for("its end", || {
        assert_eq!(fs::read_to_string(host.path("stderr")).unwrap(), "");
        (host.output() == "done\n").then_some(())
    });
}

fn wait_for_stalls(host: &CHost, more_than: u64) -> Value {
    wait_for("stalls", || {
        Some(host.json("show stalls json"))
            .filter(|stalls| stalls["total"].as_u64() > Some(more_than))
    })
}

fn assert_counts_faults(host: &CHost) {
    host.command("start bundle page-faults type node every 1");
    let row = wait_for("a call", || {
        host.json("show statistics json")["rows"].get(0).cloned()
    });
    let faults = row["metrics"]["minor_faults_per_packet"].as_f64();
    assert!(
        faults.is_some_and(|faults| (faults - 1.0).abs() < 0.05),
        "{row}"
    );
}

#[test]
fn under_a_filter_that_kills_or_traps_the_host_lives_and_the_clock_works() {
    for (filter, remedy) in [
        (
            &["filter=kill", "launcher"][..],
            "SystemCallFilter=perf_event_open",
        ),
        (
            &["filter=trap", "launcher"],
            "SystemCallFilter=perf_event_open",
        ),
        (&["filter=tight"], "PERFMON_SECCOMP=allows"),
    ] {
        let host = host(filter);
        for command in ["profile --seconds 0.1", "start bundle page-faults"] {
            assert_has(&refusal(&mut host.perfmon(command)), &[remedy]);
        }
        host.perfmon("doctor").output().unwrap();
        host.command("show bundle verbose");
        host.command("record --seconds 0.2 -o file");
        assert_has(&host.command("diagnose --seconds 0.5"), &["n0"]);
        host.command("watch stalls over 10");
        assert_has(&wait_for_stalls(&host, 0)["notes"].to_string(), &[remedy]);
        // It would have printed any signal.
        finish(&host);
    }
}

#[test]
fn under_a_launchers_filter_that_allows_perf_events_they_are_counted() {
    for filter in ["filter=other", "filter=resources"] {
        let host = host(&[filter, "launcher"]);
        assert_counts_faults(&host);
        host.command("stalls --seconds 0.1");
        host.command("reset");
        finish(&host);
    }
}

#[test]
#[cfg_attr(
    not(reads_filters),
    ignore = "it needs root with no filter, and a kernel that shows filters"
)]
fn root_reads_a_filter_that_the_host_has_installed_itself() {
    let start = |host: &CHost| {
        let mut program = perfmon_tests::product::perfmon();
        program.env("PERFMON_SOCKET", host.path("socket"));
        program.args(["start", "bundle", "page-faults"]);
        program
    };
    for filter in ["filter=tight", "filter=trap"] {
        let host = host(&[filter]);
        assert_has(
            &refusal(&mut start(&host)),
            &["SystemCallFilter=perf_event_open"],
        );
        finish(&host);
    }
    let host = host(&["filter=resources"]);
    perfmon_tests::product::run(&mut start(&host));
    host.command("reset");
    assert_counts_faults(&host);
    finish(&host);
}

#[test]
fn the_operators_word_on_a_filter_is_taken() {
    let host = host_after("export PERFMON_SECCOMP=forbids", &["filter=other"]);
    assert_has(
        &refusal(&mut host.perfmon("start bundle page-faults")),
        &["seccomp"],
    );
    assert_counts_faults(&host_after(
        "export PERFMON_SECCOMP=allows",
        &["filter=other"],
    ));
}

#[test]
fn a_child_that_is_forked_during_a_watch_can_load_a_library() {
    let host = host(&["forks=5"]);
    host.command("watch stalls over 10");
    finish(&host);
}

#[test]
fn a_watchs_memory_follows_the_nodes_in_use_and_comes_back() {
    let host = host(&["nodes=65536", "workers=16"]);
    let mebibytes = || {
        let status = fs::read_to_string(format!("/proc/{}/status", host.pid())).unwrap();
        perfmon_tests::preloaded::first_count(&status, "VmRSS:") / 1024
    };
    let before = mebibytes();
    host.command("watch stalls over 10");
    wait_for_stalls(&host, 100);
    // A slot for each node and worker would be 256, and the manual allows 56.
    assert!(mebibytes() < before + 56);
    host.command("watch off");
    wait_for("the memory", || (mebibytes() <= before + 8).then_some(()));
}

#[test]
fn a_watch_that_is_short_of_descriptors_sees_fewer_causes_and_says_which() {
    let host = host_after("ulimit -n 100", &["workers=64"]);
    host.command("watch stalls over 10");
    let stalls = wait_for_stalls(&host, 0);
    assert_eq!(stalls["workers"].as_array().unwrap().len(), 64);
    assert_has(
        &stalls["notes"].to_string(),
        &["short of descriptors", "page faults"],
    );
    assert_has(&stalls["hidden_causes"].to_string(), &["page_faults"]);
    assert!(host.perf_descriptors() <= 50);
}

#[test]
fn looking_erases_no_stall() {
    let host = host(&[]);
    host.command("watch stalls over 10");
    wait_for_stalls(&host, 3);
    host.command("watch off");
    let kept = || {
        let stalls = host.json("show stalls json");
        json!([stalls["total"], stalls["over"], stalls["stalls"]])
    };
    let before = kept();
    for look in [
        "stalls --seconds 0.1",
        "stalls --seconds 0.1 --over 1",
        "diagnose --seconds 0.3",
    ] {
        host.command(look);
        assert_eq!(kept(), before, "{look}");
    }

    // The exporter comes while someone is looking.
    let mut look = host.perfmon("stalls --seconds 600 --over 10");
    let mut look = look.stdout(std::process::Stdio::null()).spawn().unwrap();
    wait_for("the look", || {
        host.command("show active-bundle")
            .contains("perfmon stalls")
            .then_some(())
    });
    let exporter = Exporter::start(host.perfmon(""), &["--stalls=10"]);
    look.kill().unwrap();
    look.wait().unwrap();
    wait_for("the kept stalls", || {
        (kept()[2][0] == before[2][0]).then_some(())
    });
    drop(exporter);

    let mut total = before[0].as_u64().unwrap();
    for threshold in ["--stalls=10", "--stalls=10", "--stalls=20"] {
        let exporter = Exporter::start(host.perfmon(""), &[threshold]);
        let stalls = wait_for_stalls(&host, total);
        assert_eq!(stalls["stalls"][0], before[2][0]);
        total = stalls["total"].as_u64().unwrap();
        drop(exporter);
        wait_for("the watch's end", || {
            (host.json("show stalls json")["is_on"] == false).then_some(())
        });
    }
    assert_has(
        &host.command("show stalls"),
        &["stalls over 10 µs", "the later with 20"],
    );
}

#[test]
fn the_series_of_workers_that_have_left_expire() {
    let host = host(&["passing=1000"]);
    let exporter = Exporter::start(host.perfmon(""), &["--bundle", "runtime", "--stalls=10"]);
    finish(&host);
    let names = || {
        let page = get(&exporter.address, "/metrics");
        let names = page
            .split("worker=\"")
            .skip(1)
            .map(|rest| rest.split('"').next().unwrap().to_owned());
        std::collections::BTreeSet::from_iter(names)
    };
    // The first look may bring them, and the next finds that they are gone.
    let [.., last] = [names(), names(), names()];
    assert_eq!(
        last.iter()
            .filter(|name| name.starts_with("passing"))
            .count(),
        256
    );
    assert_eq!(last.iter().filter(|name| name.starts_with('w')).count(), 1);
}
