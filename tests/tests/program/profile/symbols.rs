//! An address gets its own build's names, or none.

use std::fs;
use std::process::Command;

use perfmon_tests::c_host::CHost;
use perfmon_tests::demo::wait_for;
use perfmon_tests::product::{C_FLAGS, assert_has, root, run};
use serde_json::Value;

use super::support::{SHORT, line_of, percent, short_profile};

#[track_caller]
fn assert_named(profile: &Value) {
    let line = line_of("HOT");
    let is_hot = |row: &Value| row["function"] == "hash_probe" && row["line"] == line;
    assert!(percent(profile, is_hot) > 90.0, "{profile}");
}

fn with_plugin(flags: &[&str]) -> CHost {
    let host = CHost::build("profiled", &[]);
    build_plugin(&host, flags);
    let option = format!("plugin={}", host.path("plugin.so").display());
    host.start(&[&option])
}

fn build_plugin(host: &CHost, flags: &[&str]) {
    let mut compiler = Command::new("c++");
    compiler
        .args(C_FLAGS)
        .args(["-shared", "-fPIC"])
        .args(flags);
    compiler.arg(root().join("tests/hosts/profiled_plugin.cc"));
    run(compiler.arg("-o").arg(host.path("new.so")));
    fs::rename(host.path("new.so"), host.path("plugin.so")).unwrap();
}

#[test]
fn a_cpp_plugin_that_is_loaded_during_the_profile_is_named() {
    let host = with_plugin(&[]);
    let profile = std::thread::scope(|scope| {
        let profile = scope.spawn(|| host.json("profile --event cpu-clock --seconds 3 --json"));
        wait_for("the profile", || {
            (host.perf_descriptors() > 0).then_some(())
        });
        host.signal(libc::SIGUSR1);
        profile.join().unwrap()
    });
    let is_there = |row: &Value| {
        let name = row["symbol"].as_str().unwrap_or_default();
        name.starts_with("flows::Table<unsigned long>::search")
            && (row["node"] == "output" && row["file"] == "profiled_plugin.cc")
    };
    assert!(percent(&profile, is_there) > 15.0, "{profile}");
}

#[test]
fn a_program_at_a_fixed_address_and_one_without_a_build_id_are_named() {
    for flag in ["-no-pie", "-Wl,--build-id=none", "-gz", "-gdwarf-4"] {
        assert_named(&short_profile(
            &CHost::build("profiled", &[flag]).start(&[]),
        ));
    }
}

#[test]
fn a_stripped_program_gives_offsets_until_its_debug_file_is_installed() {
    let host = CHost::build("profiled", &["-Wl,--build-id=0xabcdef0123456789"]);
    let (program, debug) = (host.path("host"), host.path("host.debug"));
    let symbols = run(Command::new("nm").arg("-S").arg(&program));
    let helper = symbols.lines().find(|it| it.ends_with(" shared_helper"));
    let mut numbers = (helper.unwrap().split(' ')).map(|it| u64::from_str_radix(it, 16).unwrap());
    let (start, size) = (numbers.next().unwrap(), numbers.next().unwrap());
    run(Command::new("objcopy")
        .arg("--only-keep-debug")
        .args([&program, &debug]));
    run(Command::new("strip").arg(&program));
    let host = host.start(&[]);

    let bare = short_profile(&host);
    let is_in_helper = |row: &Value| {
        let offset = row["offset"].as_u64().unwrap_or(0);
        row["function"].is_null() && (start..start + size).contains(&offset)
    };
    assert!(percent(&bare, is_in_helper) > 90.0, "{bare}");
    let advice = ["host+0x", "has no symbols", "build id abcdef0123456789"];
    assert_has(&host.command(SHORT), &advice);

    fs::create_dir_all(host.path(".build-id/ab")).unwrap();
    fs::rename(debug, host.path(".build-id/ab/cdef0123456789.debug")).unwrap();
    let mut profile = host.perfmon(&format!("{SHORT} --json"));
    let profile = run(profile.env("PERFMON_DEBUG_DIR", host.path("")));
    assert_named(&profile.parse().unwrap());
}

#[test]
fn a_file_that_was_replaced_never_gives_the_new_builds_names() {
    for id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let host = with_plugin(&[id]);
        host.signal(libc::SIGUSR1);
        wait_for("the plugin", || {
            let maps = fs::read_to_string(format!("/proc/{}/maps", host.pid())).unwrap();
            maps.contains("plugin.so").then_some(())
        });
        build_plugin(&host, &[id, "-Dsearch=impostor"]);
        let other = CHost::build("profiled", &[id, "-Dhash_probe=impostor"]);
        fs::rename(other.path("host"), host.path("host")).unwrap();

        let profile = short_profile(&host);
        assert!(!profile.to_string().contains("impostor"), "{profile}");
        // The program itself can still be read through /proc.
        assert!(percent(&profile, |row| row["function"] == "hash_probe") > 50.0);
        let notes = profile["notes"].to_string();
        assert_has(&notes, &["plugin.so is not the file that the host loaded"]);
    }
}

#[test]
#[cfg_attr(not(root), ignore = "it needs root")]
fn a_host_in_another_mount_namespace_is_named() {
    let host = CHost::build("profiled", &[]);
    fs::create_dir(host.path("own")).unwrap();
    build_plugin(&host, &[]);
    let script = "mount -t tmpfs none own && mv host plugin.so own && exec own/host \"$@\"";
    let mut command = Command::new("unshare");
    command.current_dir(host.path(""));
    command.args(["--mount", "sh", "-c", script, "sh"]);
    let host = host.start_as(command, &["plugin=own/plugin.so"]);
    host.signal(libc::SIGUSR1);
    let mut program = perfmon_tests::product::perfmon();
    program.env("PERFMON_SOCKET", host.path("socket"));
    let text = run(program.args(SHORT.split(' ')));
    assert_has(
        &text,
        &["hash_probe", "flows::Table<unsigned long>::search"],
    );
}
