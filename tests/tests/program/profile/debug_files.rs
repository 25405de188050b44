//! Debug information is used in each form and place, or the note says why not.

use std::fs;
use std::process::Command;

use perfmon_tests::c_host::CHost;
use perfmon_tests::product::{assert_has, run};
use serde_json::Value;

use super::support::{line_of, percent};

const BRIEF: &str = "profile --event cpu-clock --rate 1999 --seconds 0.3 --json";
const ID: &str = "-Wl,--build-id=0xabcdef0123456789";
const SPLIT_OFF: &str = "objcopy --only-keep-debug host host.debug && strip host";

/// The host, after a script has run in its folder.
fn host_after(flags: &[&str], script: &str) -> CHost {
    let host = CHost::build("profiled", flags);
    run(Command::new("sh")
        .args(["-ec", script])
        .current_dir(host.path("")));
    host.start(&[])
}

fn profile(host: &CHost, variable: &str) -> Value {
    run(host.perfmon(BRIEF).env(variable, host.path("own")))
        .parse()
        .unwrap()
}

fn has_lines(profile: &Value) -> bool {
    let line = line_of("HOT");
    percent(profile, |row| {
        row["function"] == "hash_probe" && row["symbol"] == "shared_helper" && row["line"] == line
    }) > 80.0
}

#[test]
fn each_form_gives_inlined_functions_and_lines() {
    let linked = format!("{SPLIT_OFF} && objcopy --add-gnu-debuglink=host.debug host");
    for (flags, script) in [
        ("-g", "objcopy --compress-debug-sections=zstd host"),
        ("-g", "objcopy --compress-debug-sections=zlib-gnu host"),
        ("-flto", ""),
        ("-gsplit-dwarf", ""),
        (
            "-gsplit-dwarf -gdwarf-4",
            "dwp -o host.dwp ./*.dwo && rm ./*.dwo",
        ),
        ("-g", "cp host other && dwz -m shared host other"),
        ("-g", "cp host other && dwz -5 -m shared host other"),
        (
            "-Wl,--build-id=none",
            &format!("{linked} && mkdir .debug && mv host.debug .debug"),
        ),
    ] {
        let profile = host_after(&Vec::from_iter(flags.split(' ')), script).json(BRIEF);
        assert!(has_lines(&profile), "{flags} and {script}: {profile}");
    }
}

#[test]
fn each_place_is_searched() {
    let fedora =
        "cp host other && mkdir -p own/.dwz && dwz -m own/.dwz/x -M ../../.dwz/x host other";
    for (variable, before, place) in [
        (
            "PERFMON_DEBUG_DIR",
            fedora,
            "own/.build-id/ab/cdef0123456789.debug",
        ),
        (
            "DEBUGINFOD_CACHE_PATH",
            ":",
            "own/abcdef0123456789/debuginfo",
        ),
        (
            "XDG_CACHE_HOME",
            ":",
            "own/debuginfod_client/abcdef0123456789/debuginfo",
        ),
        (
            "HOME",
            ":",
            "own/.cache/debuginfod_client/abcdef0123456789/debuginfo",
        ),
    ] {
        let script =
            format!("{before} && {SPLIT_OFF} && install -D host.debug {place} && rm host.debug");
        let profile = profile(&host_after(&[ID], &script), variable);
        assert!(has_lines(&profile), "{variable}: {profile}");
    }
}

#[test]
fn mini_debug_info_gives_the_functions() {
    let script = "objcopy --only-keep-debug host mini && objcopy -S -K shared_helper mini && xz mini && \
                  objcopy --strip-all --add-section .gnu_debugdata=mini.xz host";
    let profile = host_after(&[], script).json(BRIEF);
    assert!(
        percent(&profile, |row| row["function"] == "shared_helper") > 80.0,
        "{profile}"
    );
}

#[test]
fn a_file_that_is_not_used_has_its_true_reason() {
    let place = "own/.build-id/ab/cdef0123456789.debug";
    for (flag, script, reason) in [
        (
            ID,
            format!("strip host && install -D /bin/true {place}"),
            "cdef0123456789.debug is of another build",
        ),
        (
            ID,
            format!("{SPLIT_OFF} && truncate -s 100 host.debug && install -D host.debug {place}"),
            "it is damaged",
        ),
        (
            "-g",
            "cp host other && dwz -m shared host other && rm shared".into(),
            "shared, to which dwz moved",
        ),
        (
            "-gsplit-dwarf",
            "rm ./*.dwo".into(),
            ".dwo, which has a part of its debug information, is missing",
        ),
        (
            "-g",
            "echo no >mini && objcopy --strip-all --add-section .gnu_debugdata=mini host".into(),
            "MiniDebugInfo cannot be read",
        ),
    ] {
        let notes =
            profile(&host_after(&[flag], &script), "PERFMON_DEBUG_DIR")["notes"].to_string();
        assert_has(&notes, &[reason]);
        assert!(!notes.contains("with -g"), "{notes}");
    }
}

#[test]
fn code_in_no_file_has_the_names_of_perfs_map() {
    let host = super::support::callers(&["compiled"]);
    let profile = host.json(BRIEF);
    fs::remove_file(format!("/tmp/perf-{}.map", host.pid())).unwrap();
    assert!(
        percent(&profile, |row| row["function"] == "compiled filter") > 80.0,
        "{profile}"
    );
}
