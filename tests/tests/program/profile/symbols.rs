//! An address gets its own build's names, or none.

use std::fs;
use std::process::Command;

use perfmon_tests::c_host::CHost;
use perfmon_tests::demo::wait_for;
use perfmon_tests::product::{C_FLAGS, assert_has, root, run};
use serde_json::Value;

use super::support::{SHORT, line_of, percent, short_profile, stack_percent};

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
fn a_stripped_program_has_a_row_for_each_function_until_its_debug_file_is_installed() {
    let host = CHost::build("profiled", &["-Wl,--build-id=0xabcdef0123456789"]);
    let (program, debug) = (host.path("host"), host.path("host.debug"));
    let symbols = run(Command::new("nm").arg("-S").arg(&program));
    let helper = symbols.lines().find(|it| it.ends_with(" shared_helper"));
    let mut numbers = (helper.unwrap().split(' ')).map(|it| u64::from_str_radix(it, 16).unwrap());
    let start = numbers.next().unwrap();
    run(Command::new("objcopy")
        .arg("--only-keep-debug")
        .args([&program, &debug]));
    run(Command::new("strip").arg(&program));
    let host = host.start(&[]);

    let bare = short_profile(&host);
    let is_in_helper = |row: &Value| row["function"].is_null() && row["offset"] == start;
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

/// The profile of a host whose node `output` runs `namesakes.cc`, built with these flags.
fn namesakes(flags: &[&str]) -> Value {
    let host = CHost::build("profiled", &[]);
    fs::copy(
        root().join("tests/hosts/namesakes.cc"),
        host.path("first.cc"),
    )
    .unwrap();
    fs::write(
        host.path("second.cc"),
        format!(
            "#define SECOND\n{}",
            fs::read_to_string(host.path("first.cc")).unwrap()
        ),
    )
    .unwrap();
    let mut compiler = Command::new("c++");
    compiler
        .current_dir(host.path(""))
        .args(C_FLAGS)
        .args(flags);
    run(compiler.args("-shared -fPIC first.cc second.cc -o plugin.so".split(' ')));
    let option = format!("plugin={}", host.path("plugin.so").display());
    let host = host.start(&[&option]);
    host.signal(libc::SIGUSR1);
    host.json("profile --event cpu-clock --rate 3999 --seconds 1 --json")
}

#[test]
fn different_functions_have_different_names_and_a_stub_has_its_own() {
    let process = ["::Nat::process(long)", "::Acl::process(long)"];
    let (check, lookup) = (
        ["::Nat::check", "::Acl::check"],
        ["lookup (first.cc)", "lookup (second.cc)"],
    );
    for (flags, pairs) in [
        (&["-DMOVE"][..], &[process, check, lookup][..]),
        (
            &["-fcf-protection=none", "-flto"],
            &[process, check, lookup],
        ),
        (&["-g0", "-Wl,-z,now"], &[process]),
    ] {
        let profile = namesakes(flags);
        let share = |name: &str| {
            stack_percent(&profile, |stack| {
                stack.starts_with("output;output;plugin_work;") && stack.ends_with(name)
            })
        };
        for pair in pairs {
            assert!(
                (2.0..4.5).contains(&(share(pair[0]) / share(pair[1]))),
                "{pair:?} with {flags:?}: {profile}"
            );
        }
        assert!(share("tiny@plt") > 0.0, "{flags:?}: {profile}");
    }
}

#[test]
fn libraries_that_take_turns_at_one_address_keep_their_own_samples() {
    for calls in ["4000", "100"] {
        let host = CHost::build("callers", &[]);
        for name in ["first", "second"] {
            build_plugin(&host, &[&format!("-Dsearch={name}_search")]);
            fs::rename(host.path("plugin.so"), host.path(&format!("{name}.so"))).unwrap();
        }
        let profile = short_profile(&host.start(&["swap", calls]));
        let share = |node: &str, file: &str| {
            percent(&profile, |row| {
                row["node"] == node
                    && row["symbol"]
                        .as_str()
                        .is_some_and(|name| name.contains(file))
            })
        };
        assert_eq!(
            share("first", "second_search") + share("second", "first_search"),
            0.0,
            "{profile}"
        );
        assert!(
            share("first", "first_search") + share("second", "second_search") > 60.0,
            "{profile}"
        );
    }
}

#[test]
#[cfg_attr(not(root), ignore = "it needs root")]
fn a_host_that_has_changed_its_root_is_named() {
    let host = CHost::build("callers", &[]);
    let command = Command::new(host.path("host"));
    let host = host.start_as(command, &["chroot"]);
    let mut program = perfmon_tests::product::perfmon();
    program.env("PERFMON_SOCKET", host.path("socket"));
    assert_has(
        &run(program.args(SHORT.split(' ')).arg("--folded")),
        &["acl;acl_node;classify;helper"],
    );
}
