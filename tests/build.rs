//! Finds what this machine offers the tests, so that one that cannot run here is ignored, not passed.

use std::process::{Command, Stdio};
use std::{env, fs};

const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;

fn main() {
    println!("cargo::rerun-if-env-changed=VPP_PREFIX");
    // Cargo cannot watch the user, the CPUs or a sysctl, so `tests/run` puts them in this variable.
    println!("cargo::rerun-if-env-changed=PERFMON_TEST_MACHINE");

    let has_vpp = env::var_os("VPP_PREFIX").is_some_and(|prefix| !prefix.is_empty());
    let is_root = status("Uid").split_whitespace().nth(1) == Some("0");
    let capabilities = u64::from_str_radix(&status("CapEff"), 16).unwrap_or(0);
    let may_count_all = capabilities & (CAP_SYS_ADMIN | CAP_PERFMON) != 0;
    let paranoid = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    let paranoid = paranoid.trim().parse().unwrap_or(i32::MAX);
    let has_checkpoints = fs::exists("/proc/sys/kernel/ns_last_pid").unwrap_or(false);
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    let allowed_cpus = status("Cpus_allowed_list");

    for (name, is_true) in [
        ("vpp", has_vpp),
        ("root", is_root),
        (
            "reads_filters",
            capabilities & CAP_SYS_ADMIN != 0 && status("Seccomp") == "0" && has_checkpoints,
        ),
        ("counts_kernel", may_count_all || paranoid <= 1),
        ("paranoid_2", paranoid == 2),
        ("paranoid_above_2", paranoid > 2),
        ("irq_tracepoints", has_tracepoints("irq")),
        ("syscall_tracepoints", has_tracepoints("syscalls")),
        ("time_namespaces", may_unshare("--time")),
        ("net_namespaces", may_unshare("--net")),
        ("pmu", has_pmu()),
        ("one_cpu", cpus == 1),
        ("many_cpus", cpus > 8),
        ("cpus_0_and_1", allowed_cpus.starts_with("0-")),
    ] {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if is_true {
            println!("cargo::rustc-cfg={name}");
        }
    }
}

/// A field of `/proc/self/status`.
fn status(field: &str) -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mut lines = status.lines();
    let value = lines.find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap_or_default().trim().into()
}

/// Whether this user can have tracefs in a private mount namespace, and finds this group in it.
fn has_tracepoints(group: &str) -> bool {
    let script = format!(
        "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
         test -d /sys/kernel/tracing/events/{group}"
    );
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "sh", "-c", &script]);
    let ended = unshare.stderr(Stdio::null()).status();
    ended.is_ok_and(|status| status.success())
}

fn may_unshare(kind: &str) -> bool {
    let ended = Command::new("unshare")
        .args([kind, "true"])
        .stderr(Stdio::null())
        .status();
    ended.is_ok_and(|status| status.success())
}

fn has_pmu() -> bool {
    let Ok(devices) = fs::read_dir("/sys/bus/event_source/devices") else {
        return false;
    };
    devices.flatten().any(|device| {
        let name = device.file_name().to_string_lossy().into_owned();
        name.starts_with("cpu") || name.starts_with("armv")
    })
}
