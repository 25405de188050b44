//! The CPUs that the kernel keeps quiet, for this program or for another.

use super::files::{cpu_list, read};
use super::topology::CPUS;
use crate::sys::thread::{self, Cpus};

fn listed(file: &str) -> Cpus {
    Cpus::from_iter(cpu_list(
        &read(format!("{CPUS}/{file}")).unwrap_or_default(),
    ))
}

/// Those on which the tick stops.
pub(crate) fn tickless_cpus() -> Cpus {
    listed("nohz_full")
}

/// Those that are no housekeeping CPUs. tuned and systemd isolate them without `isolcpus`.
pub fn isolated_cpus() -> Cpus {
    &listed("isolated") | &tickless_cpus()
}

/// Those that this process has pinned a thread to, and that are thus no other program's.
pub(crate) fn own_cpus() -> Cpus {
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten();
    let affinities = threads.flatten().filter_map(|thread| {
        let tid = thread.file_name().to_str()?.parse().ok()?;
        thread::affinity(tid).ok()
    });
    affinities
        .filter(|cpus| cpus.len() == 1)
        .flatten()
        .collect()
}
