//! What this process may count, and the smallest change that would allow more.

use std::io;

use serde::{Deserialize, Serialize};

use crate::bundle::{Event, Kind, Mode, Pmu};
use crate::machine::read;
use crate::sys::perf::{self, Attributes, Descriptor, Target};
use crate::sys::process;
use crate::sys::seccomp::{self, Forbidden};

const CAP_IPC_LOCK: u32 = 14;
const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;
const DUMMY_EVENT: u64 = 9;

/// How much a count can reveal, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Privilege {
    /// The user mode of the process's own threads.
    User,
    /// Their time in the kernel too.
    Kernel,
    /// Whole CPUs.
    Cpus,
}

impl Privilege {
    /// What an event needs in a run of this kind, without the word `kernel`.
    pub fn for_event(event: &Event, kind: Kind) -> Self {
        match (kind, &event.pmu, event.mode) {
            (Kind::System, ..) => Self::Cpus,
            (_, Pmu::Named(_), _) | (_, _, Mode::Kernel | Mode::Both) => Self::Kernel,
            _ => Self::User,
        }
    }

    fn highest_paranoia(self) -> i32 {
        2 - self as i32
    }

    fn what(self) -> &'static str {
        match self {
            Self::User => "counting",
            Self::Kernel => "counting in the kernel",
            Self::Cpus => "counting whole CPUs",
        }
    }

    /// Asks the kernel, with an event that counts nothing. The error is the cause and its remedy.
    pub fn check(self) -> Result<(), String> {
        let what = Attributes {
            type_id: perf::TYPE_SOFTWARE,
            config: [DUMMY_EVENT, 0, 0],
            exclude_kernel: self == Self::User,
            ..Attributes::default()
        };
        let target = match self {
            Self::Cpus => Target::Cpu(0),
            _ => Target::Thread(0),
        };
        match Descriptor::open(&what, target, None) {
            Err(error) if is_refusal(&error) => Err(Permissions::read().explain(self, &error)),
            _ => Ok(()),
        }
    }
}

pub(super) fn is_refusal(error: &io::Error) -> bool {
    is_forbidden(error)
        || matches!(
            error.raw_os_error(),
            Some(libc::EACCES | libc::EPERM | libc::ENOSYS)
        )
}

fn is_forbidden(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Forbidden>())
}

/// The settings that decide what this process may count. What cannot be read is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Permissions {
    /// The process.
    pub pid: u32,
    /// Its effective user.
    pub uid: u32,
    /// `kernel.perf_event_paranoid`.
    pub perf_event_paranoid: Option<i32>,
    /// Whether it has `CAP_PERFMON` in the first user namespace, the only one that counts.
    pub cap_perfmon: bool,
    /// Likewise `CAP_SYS_ADMIN`.
    pub cap_sys_admin: bool,
    /// Whether a seccomp filter is in force.
    pub seccomp: bool,
    /// Whether it does not know what that filter allows.
    #[serde(default)]
    pub seccomp_is_untried: bool,
    /// `kernel.nmi_watchdog`.
    pub nmi_watchdog: Option<bool>,
    /// The soft limit on descriptors; `None` if unlimited.
    pub descriptor_limit: Option<u64>,
    /// Descriptors in use.
    pub descriptors_open: Option<u64>,
    /// The soft limit on locked memory, in bytes; `None` if unlimited.
    pub locked_memory_limit: Option<u64>,
    /// `kernel.perf_event_mlock_kb`.
    pub perf_event_mlock_kb: Option<u64>,
}

/// What the kernel tells of the calling thread.
struct Status(String);

impl Status {
    fn read() -> Self {
        Self(read("/proc/thread-self/status").unwrap_or_default())
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .map(str::trim)
    }

    fn has(&self, capability: u32) -> bool {
        let is_first_namespace = read("/proc/self/uid_map")
            .is_none_or(|map| map.split_whitespace().eq(["0", "0", "4294967295"]));
        let all = self
            .field("CapEff:")
            .and_then(|hex| u64::from_str_radix(hex, 16).ok());
        is_first_namespace && all.unwrap_or(0) >> capability & 1 == 1
    }
}

/// The bytes that one run's rings may lock: half of what the host's limit has left, and `most` at most.
pub(crate) fn locked_memory_to_spare(most: usize) -> usize {
    let status = Status::read();
    let Some(limit) = process::locked_memory_limit().filter(|_| !status.has(CAP_IPC_LOCK)) else {
        return most;
    };
    let pinned = status
        .field("VmPin:")
        .and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    most.min((limit.saturating_sub(pinned.unwrap_or(0) << 10) / 2) as usize)
}

impl Permissions {
    /// Those of the calling process, now.
    pub fn read() -> Self {
        let status = Status::read();
        Self {
            pid: std::process::id(),
            uid: process::user(),
            perf_event_paranoid: sysctl("perf_event_paranoid"),
            cap_perfmon: status.has(CAP_PERFMON),
            cap_sys_admin: status.has(CAP_SYS_ADMIN),
            seccomp: status.field("Seccomp:").is_some_and(|mode| mode != "0"),
            seccomp_is_untried: seccomp::is_untried(),
            nmi_watchdog: sysctl::<u8>("nmi_watchdog").map(|on| on != 0),
            descriptor_limit: process::descriptor_limit(),
            descriptors_open: descriptors_open(),
            locked_memory_limit: process::locked_memory_limit(),
            perf_event_mlock_kb: sysctl("perf_event_mlock_kb"),
        }
    }

    /// Why the kernel refused, and the smallest fix.
    pub(super) fn explain(&self, needed: Privilege, error: &io::Error) -> String {
        if is_forbidden(error) {
            return error.to_string();
        }
        let (what, highest) = (needed.what(), needed.highest_paranoia());
        let errno = error.raw_os_error();
        let paranoia = self.perf_event_paranoid.unwrap_or(2);
        // Debian's and Ubuntu's levels above 2 do not yield to CAP_PERFMON.
        let (capability, is_capable) = match paranoia {
            3.. => ("CAP_SYS_ADMIN", self.cap_sys_admin),
            _ => ("CAP_PERFMON", self.cap_perfmon || self.cap_sys_admin),
        };
        let is_too_paranoid = paranoia > highest && !is_capable;
        // The kernel's own checks give EACCES. Filters give EPERM or ENOSYS.
        if self.seccomp && (errno != Some(libc::EACCES) || !is_too_paranoid) {
            format!(
                "a seccomp filter seems to block perf_event_open ({error}): \
                 allow that call in the container's or the service's profile"
            )
        } else if errno == Some(libc::ENOSYS) {
            format!("this kernel has no perf_event_open ({error}): it needs CONFIG_PERF_EVENTS")
        } else if is_too_paranoid {
            format!(
                "kernel.perf_event_paranoid is {paranoia}, and {what} needs {highest} or less: run \
                 `sysctl kernel.perf_event_paranoid={highest}`, or give the host {capability}"
            )
        } else if !is_capable && paranoia > 0 {
            format!(
                "the kernel refused ({error}) at kernel.perf_event_paranoid {paranoia}. An event \
                 that sees both threads of a core needs 0, or {capability}; otherwise look for a \
                 denial by SELinux or AppArmor"
            )
        } else {
            format!(
                "the kernel refused ({error}), though kernel.perf_event_paranoid and the \
                 capabilities allow {what}: look for a denial by SELinux or AppArmor"
            )
        }
    }
}

fn sysctl<T: std::str::FromStr>(name: &str) -> Option<T> {
    read(format!("/proc/sys/kernel/{name}"))?.parse().ok()
}

pub(crate) fn descriptors_open() -> Option<u64> {
    match std::fs::read_dir("/proc/self/fd") {
        // The listing itself takes one.
        Ok(entries) => Some(entries.count().saturating_sub(1) as u64),
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => process::descriptor_limit(),
        Err(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explain(paranoia: i32, cap: bool, seccomp: bool, needed: Privilege, errno: i32) -> String {
        let permissions = Permissions {
            perf_event_paranoid: Some(paranoia),
            cap_perfmon: cap,
            cap_sys_admin: false,
            seccomp,
            ..Permissions::read()
        };
        permissions.explain(needed, &io::Error::from_raw_os_error(errno))
    }

    #[test]
    fn tells_sysctl_capability_and_seccomp_apart() {
        let kernel = explain(2, false, true, Privilege::Kernel, libc::EACCES);
        assert!(
            kernel.contains("is 2") && kernel.contains("paranoid=1"),
            "{kernel}"
        );
        let cpus = explain(1, false, false, Privilege::Cpus, libc::EACCES);
        assert!(
            cpus.contains("paranoid=0") && cpus.contains("CAP_PERFMON"),
            "{cpus}"
        );
        let debian = explain(3, true, false, Privilege::User, libc::EACCES);
        assert!(
            debian.contains("is 3") && debian.contains("paranoid=2"),
            "{debian}"
        );
        assert!(debian.contains("CAP_SYS_ADMIN"), "{debian}");
        for errno in [libc::EPERM, libc::ENOSYS] {
            assert!(explain(2, true, true, Privilege::User, errno).contains("seccomp"));
        }
        assert!(explain(2, true, false, Privilege::User, libc::EACCES).contains("SELinux"));
    }
}
