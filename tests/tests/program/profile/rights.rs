//! The files that a host names are read with its rights, and only if they are regular.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use perfmon_tests::c_host::CHost;
use perfmon_tests::product::{self, assert_has, root, run};

use super::support::{SHORT, percent, short_profile};

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
#[cfg_attr(not(root), ignore = "it needs root")]
fn root_shows_no_source_that_the_host_may_not_read_unless_it_names_the_folder() {
    let tree = tempfile::tempdir().unwrap();
    let source = tree.path().join("profiled.c");
    fs::copy(root().join("tests/hosts/profiled.c"), &source).unwrap();
    set_mode(tree.path(), 0o755);
    let map = format!(
        "-fdebug-prefix-map={}={}",
        root().join("tests/hosts").display(),
        tree.path().display()
    );

    // Another user, and root with no capability, as in a container.
    for (user, owner) in [("61001", 0), ("0", 61001)] {
        let host = CHost::build("profiled", &[&map]);
        fs::copy(
            product::release().join("libperfmon.so"),
            host.path("libperfmon.so"),
        )
        .unwrap();
        set_mode(&host.path(""), 0o777);
        let mut command = Command::new("setpriv");
        command.args([
            "--reuid",
            user,
            "--regid",
            user,
            "--clear-groups",
            "--bounding-set=-all",
        ]);
        command
            .env("LD_LIBRARY_PATH", host.path(""))
            .arg(host.path("host"));
        let host = host.start_as(command, &[]);
        let annotated = |more: &[&Path]| {
            let mut program = product::perfmon();
            program
                .env("PERFMON_SOCKET", host.path("socket"))
                .args(SHORT.split(' '));
            run(program.args(["--annotate", "hash_probe"]).args(more))
        };
        std::os::unix::fs::chown(&source, Some(owner), Some(owner)).unwrap();
        set_mode(&source, 0o644);
        assert_has(&annotated(&[]), &["/* HOT */"]);
        set_mode(&source, 0o600);
        let text = annotated(&[]);
        assert!(!text.contains("HOT") && text.contains("--source"), "{text}");
        assert_has(
            &annotated(&[Path::new("--source"), tree.path()]),
            &["/* HOT */"],
        );
    }
}

#[test]
fn a_pipe_or_a_device_in_a_debug_files_place_is_passed_over() {
    let host = CHost::build("profiled", &[]);
    let objcopy = |words: &str| {
        run(Command::new("objcopy")
            .current_dir(host.path(""))
            .args(words.split(' ')))
    };
    objcopy("--only-keep-debug host host.debug");
    objcopy("--strip-debug --add-gnu-debuglink=host.debug host");
    fs::rename(host.path("host.debug"), host.path("true.debug")).unwrap();
    run(Command::new("mkfifo").args([host.path("host.debug"), host.path("host.dwp")]));
    fs::create_dir(host.path(".debug")).unwrap();
    symlink("/dev/zero", host.path(".debug/host.debug")).unwrap();
    let host = host.start(&[]);
    let share = |field: &str, name: &str| percent(&short_profile(&host), |row| row[field] == name);
    assert!(share("function", "shared_helper") > 90.0);
    fs::rename(host.path("true.debug"), host.path(".debug/host.debug")).unwrap();
    assert!(share("function", "hash_probe") > 90.0);
}
