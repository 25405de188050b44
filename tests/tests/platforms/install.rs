//! `make install`, hosts built against its files alone, and the crates' packages.

use std::fs;
use std::path::Path;
use std::process::Command;

use perfmon_tests::product::{self, run};
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn install(variables: &[(&str, &Path)]) {
    let variables = variables.iter();
    run(Command::new("make")
        .current_dir(product::root())
        .env("CARGO", env!("CARGO"))
        .arg("install")
        .args(variables.map(|(name, path)| format!("{name}={}", path.display()))));
}

/// Runs a line in `folder`, with `pkg-config` set to find what is under `prefix`.
fn shell(folder: &Path, prefix: &Path, line: &str) -> String {
    run(Command::new("bash")
        .current_dir(folder)
        .env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"))
        .env("LD_LIBRARY_PATH", prefix.join("lib"))
        .args(["-ec", line]))
}

#[test]
fn c_and_cpp_hosts_build_against_the_installed_files_shared_and_static() {
    let scratch = TempDir::new().unwrap();
    let (folder, prefix) = (scratch.path(), &scratch.path().join("my prefix"));
    install(&[("PREFIX", prefix)]);
    let verify = "systemd-analyze verify --man=no */lib/systemd/system/perfmon-export.service 2>&1";
    assert!(!shell(folder, prefix, verify).contains("perfmon"));
    for name in ["host.c", "dpdk.c", "dpdk_router.h"] {
        fs::copy(
            product::root().join("ffi/examples").join(name),
            folder.join(name),
        )
        .unwrap();
    }
    let shared = "$(pkg-config --cflags --libs perfmon)";
    let all_static = "-static $(pkg-config --static --cflags --libs perfmon)";
    let ours_static = "$(pkg-config --cflags perfmon) -Wl,-Bstatic \
        $(pkg-config --libs perfmon) -Wl,-Bdynamic -lm -ldl -pthread";
    for (compiler, flags) in [
        ("cc", shared),
        ("cc", all_static),
        ("c++ -x c++", shared),
        ("c++ -x c++", ours_static),
    ] {
        // As in a makefile, `eval` undoes pkg-config's escape of the space.
        let warnings = product::C_FLAGS.join(" ");
        let line = format!("eval \"{compiler} {warnings} host.c {flags} -o host\"; ./host");
        let table = shell(folder, prefix, &line);
        let row = table.lines().find(|line| line.contains(" lookup "));
        assert!(row.unwrap().contains(" 2560000 "), "{table}");
        let needs = shell(folder, prefix, "readelf -d host");
        assert_eq!(
            needs.contains("[libperfmon.so.0]"),
            flags == shared,
            "{needs}"
        );
    }
    let dpdk = "$(pkg-config --cflags --libs perfmon libdpdk)";
    shell(
        folder,
        prefix,
        &format!("eval \"cc -DALLOW_EXPERIMENTAL_API dpdk.c {dpdk}\""),
    );

    let exports = |library: &Path| {
        run(Command::new("nm")
            .args(["-Dj", "--defined-only"])
            .arg(library))
    };
    assert_eq!(
        exports(&prefix.join("lib/libperfmon.so")),
        exports(&product::release().join("libperfmon.so"))
    );
    let demo = shell(folder, prefix, "'my prefix/bin/perfmon' demo --loops 1");
    assert!(demo.contains("ip4-lookup"), "{demo}");
}

#[test]
fn a_staged_install_is_whole_and_names_its_final_place() {
    let scratch = TempDir::new().unwrap();
    let (stage, prefix) = (scratch.path().join("stage"), scratch.path().join("usr"));
    let variables = [
        ("DESTDIR", &*stage),
        ("PREFIX", &prefix),
        ("LIBDIR", Path::new("lib64")),
    ];
    install(&variables);
    install(&variables);
    assert!(!prefix.exists());

    let staged = stage.join(prefix.strip_prefix("/").unwrap());
    let read = |path: &str| fs::read(staged.join(path)).unwrap();
    let library = format!("lib64/libperfmon.so.{VERSION}");
    assert!(read("lib64/libperfmon.so") == read(&library));
    let preloaded = run(Command::new(staged.join("bin/perfmon"))
        .env_remove("LD_PRELOAD")
        .args(["run", "--", "printenv", "LD_PRELOAD"]));
    assert_eq!(
        Path::new(preloaded.trim()),
        staged
            .canonicalize()
            .unwrap()
            .join("lib64/libperfmon_dpdk.so")
    );
    for (path, part) in [
        ("share/man/man1/perfmon.1", ".TH"),
        ("share/bash-completion/completions/perfmon", "complete -F"),
        (
            "share/fish/vendor_completions.d/perfmon.fish",
            "complete -c perfmon",
        ),
        ("share/zsh/site-functions/_perfmon", "#compdef perfmon"),
    ] {
        assert!(
            String::from_utf8(read(path)).unwrap().contains(part),
            "{path}"
        );
    }
    let ask = |option: &str| {
        let file = staged.join("lib64/pkgconfig/perfmon.pc");
        run(Command::new("pkg-config").arg(option).arg(file))
    };
    assert_eq!(ask("--modversion").trim(), VERSION);
    assert_eq!(
        ask("--libs").trim(),
        format!("-L{}/lib64 -lperfmon", prefix.display())
    );
}

#[test]
fn the_deb_and_the_rpm_have_the_same_stripped_files() {
    run(Command::new("make")
        .current_dir(product::root())
        .env("CARGO", env!("CARGO"))
        .args(["packages", "CC=cc"]));
    let (scratch, packages) = (TempDir::new().unwrap(), product::target().join("packages"));
    let shell = |line: &str| {
        let mut bash = Command::new("bash");
        bash.current_dir(&scratch).env("PACKAGES", &packages);
        run(bash.args(["-eo", "pipefail", "-c", line]))
    };
    shell(&format!(
        "dpkg-deb -x \"$PACKAGES\"/perfmon_{VERSION}_*.deb deb"
    ));
    shell(&format!(
        "rpm2cpio \"$PACKAGES\"/perfmon-{VERSION}-*.rpm | (mkdir rpm && cpio -idD rpm)"
    ));
    let [deb, rpm] = ["deb", "rpm"].map(|root| {
        assert!(!shell(&format!("readelf -S {root}/usr/bin/perfmon")).contains(".symtab"));
        let preloaded = shell(&format!(
            "{root}/usr/bin/perfmon run -- printenv LD_PRELOAD"
        ));
        assert!(
            preloaded.contains(&format!("{root}/usr/lib")),
            "{preloaded}"
        );
        shell(&format!("find {root} ! -type d -printf '%f\\n' | sort"))
    });
    assert_eq!(deb, rpm);
    let names = [
        "libperfmon.so.0",
        "perfmon.h",
        "perfmon.1.gz",
        "attach.md",
        "_perfmon",
        "perfmon-export.service",
    ];
    product::assert_has(&deb, &names);
}

/// Compiling the packages would take minutes. This checks that they can be made, and that each
/// holds every file that the compiler read for the release build.
#[test]
fn the_packages_hold_all_that_the_program_and_the_library_are_built_from() {
    let scratch = TempDir::new().unwrap();
    run(Command::new(env!("CARGO"))
        .current_dir(product::root())
        .args("package --quiet --offline --no-verify --allow-dirty --target-dir".split(' '))
        .arg(scratch.path()));
    let mut packaged = Vec::new();
    for folder in ["plugin", "bundles", "ffi", "dpdk", "cli"] {
        let name = format!("perfmon-{folder}-{VERSION}");
        let package = scratch.path().join(format!("package/{name}.crate"));
        let files = run(Command::new("tar").arg("-tf").arg(package));
        packaged.extend(files.lines().map(|file| file.replacen(&name, folder, 1)));
        assert!(packaged.contains(&format!("{folder}/LICENSE")), "{name}");
    }
    assert!(packaged.contains(&"ffi/include/perfmon_dpdk.h".into()));

    let root = format!("{}/", product::root().display()).replace(' ', "\\ ");
    for rule in ["perfmon.d", "libperfmon.d", "libperfmon_dpdk.d"] {
        let rule = fs::read_to_string(product::release().join(rule)).unwrap();
        let (_, sources) = rule.split_once(": ").unwrap();
        assert!(sources.contains("plugin/src/lib.rs"));
        for source in sources.replace(&root, "").split_whitespace() {
            assert!(
                packaged.contains(&source.into()),
                "{source} is in no package"
            );
        }
    }
}
