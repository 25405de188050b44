//! The shipped files, built once for a test run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// The warnings that every C file of the project must pass.
pub const C_FLAGS: [&str; 5] = ["-O2", "-g", "-Wall", "-Wextra", "-Werror"];

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("tests/ has a parent")
}

/// Cargo's output folder.
pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// The folder with `perfmon`, `libperfmon.so` and `libperfmon.a`, freshly built.
pub fn release() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        run(Command::new(env!("CARGO"))
            .args(["build", "--release", "--quiet"])
            .current_dir(root()));
        target().join("release")
    })
}

/// The shipped program.
pub fn perfmon() -> Command {
    Command::new(release().join("perfmon"))
}

/// A compiler set up to build `source`, a path from the root, against the shipped shared library.
pub fn c_compiler(source: &str, output: &Path) -> Command {
    let mut cc = Command::new("cc");
    cc.args(C_FLAGS)
        .arg("-pthread")
        .arg(root().join(source))
        .arg("-I")
        .arg(root().join("ffi/include"))
        .arg("-L")
        .arg(release())
        .arg(format!("-Wl,-rpath,{}", release().display()))
        // Otherwise cargo's LD_LIBRARY_PATH comes first, and may have a debug build.
        .arg("-Wl,--disable-new-dtags")
        .args(["-lperfmon", "-o"])
        .arg(output);
    cc
}

/// Runs a command that must succeed, and gives its standard output.
pub fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?} ended with {}\n{stdout}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}

/// Says that a test cannot run here, past the test harness's capture of its output.
pub fn skip(test: &str, reason: &str) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("\nSKIPPED {test}: {reason}\n").as_bytes());
}

/// The CPUs that this process may use.
pub fn cpus() -> Vec<usize> {
    let cores = core_affinity::get_core_ids().expect("the affinity is readable");
    cores.iter().map(|core| core.id).collect()
}

/// Whether this process is root's.
pub fn is_root() -> bool {
    // SAFETY: `geteuid` takes nothing and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// Asserts that a text has each of these parts.
#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no '{part}' in: {text}");
    }
}
