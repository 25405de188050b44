//! The logical CPUs, by the kernel's own numbers.
//!
//! A container may renumber `/proc/cpuinfo` and the `online` list from 0, as LXCFS does, while
//! `perf_event_open` and each CPU's folder in sysfs keep the true numbers.

use super::files::{cpu_list, number, read};
use crate::sys::thread;

pub(super) const CPUS: &str = "/sys/devices/system/cpu";

/// One logical CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Processor {
    /// The kernel's number for it.
    pub number: u32,
    /// Its package.
    pub socket: u32,
    /// Its core within the package.
    pub core: u32,
}

/// The CPUs that are online, in order. Without sysfs, those that this thread may use.
pub(super) fn processors() -> Vec<Processor> {
    let folders = std::fs::read_dir(CPUS).into_iter().flatten().flatten();
    let numbers = folders.filter_map(|folder| {
        let name = folder.file_name();
        name.to_str()?.strip_prefix("cpu")?.parse().ok()
    });
    // The first CPU often has no such file, since it cannot be switched off.
    let is_online = |&cpu: &u32| file(cpu, "online").is_none_or(|state| state != "0");
    let mut online: thread::Cpus = numbers.filter(is_online).collect();
    if online.is_empty() {
        online = thread::affinity(0).unwrap_or_default();
    }
    online.into_iter().map(processor).collect()
}

fn processor(cpu: u32) -> Processor {
    let id = |name: &str| file(cpu, &format!("topology/{name}"))?.parse().ok();
    let first_thread = || {
        cpu_list(&file(cpu, "topology/thread_siblings_list")?)
            .first()
            .copied()
    };
    // `core_id` repeats between Arm's clusters; a core's first thread does not.
    let core = match cfg!(target_arch = "x86_64") {
        true => id("core_id"),
        false => first_thread(),
    };
    Processor {
        number: cpu,
        socket: id("physical_package_id").unwrap_or(0),
        core: core.unwrap_or(cpu),
    }
}

/// An Arm CPU's main ID register.
pub(super) fn midr(cpu: u32) -> Option<u32> {
    let register = number(&file(cpu, "regs/identification/midr_el1")?)?;
    register.try_into().ok()
}

fn file(cpu: u32, relative: &str) -> Option<String> {
    read(format!("{CPUS}/cpu{cpu}/{relative}"))
}
