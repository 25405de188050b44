//! A system call that failed, and the message that names its true cause.

use std::io;

use super::permissions::{self, Permissions, Privilege};
use crate::bundle::Event;
use crate::error::{Code, Error};
use crate::machine::Machine;
use crate::sys::perf::{Attributes, Target};
use crate::sys::process;

/// The most descriptors that a start leaves free for the host.
const HEADROOM: u64 = 64;
/// Of a ring of samples, where a page has 4 KiB.
const RING_PAGES: usize = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Open,
    /// An open for sampling, of an event that can be counted.
    Sample,
    Map,
    MapRing,
    Enable,
    Read,
}

#[derive(Debug)]
pub(crate) struct Failure {
    call: Call,
    error: io::Error,
    pub(super) event: Option<Box<Event>>,
    pub(super) privilege: Privilege,
}

impl Failure {
    pub(super) fn new(
        call: Call,
        error: io::Error,
        event: &Event,
        what: &Attributes,
        target: Target,
    ) -> Self {
        let privilege = match target {
            Target::Cpu(_) => Privilege::Cpus,
            Target::Thread(_) if what.exclude_kernel => Privilege::User,
            Target::Thread(_) => Privilege::Kernel,
        };
        Self {
            event: Some(Box::new(event.clone())),
            privilege,
            ..Self::of_group(call, error)
        }
    }

    pub(super) fn of_group(call: Call, error: io::Error) -> Self {
        Self {
            call,
            error,
            event: None,
            privilege: Privilege::User,
        }
    }

    pub(super) fn of_trace(call: Call, error: io::Error) -> Self {
        Self {
            event: Some(Event::software("the kernel's events", 0).into()),
            ..Self::of_group(call, error)
        }
    }

    /// Whether the PMU lacks the event, or has no room for it in its group.
    pub(super) fn is_rejection(&self) -> bool {
        use libc::{EINVAL, ENODEV, ENOENT, ENOSPC, ENXIO, EOPNOTSUPP};
        self.call == Call::Open
            && matches!(
                self.error.raw_os_error(),
                Some(EINVAL | ENOENT | ENOSPC | EOPNOTSUPP | ENODEV | ENXIO)
            )
    }

    pub(super) fn is_refusal(&self) -> bool {
        self.call == Call::Open && permissions::is_refusal(&self.error)
    }

    /// `needed` is the number of descriptors that the whole start takes.
    pub fn explain(&self, needed: usize, machine: &Machine) -> Error {
        let error = &self.error;
        let (code, cause) = match (self.call, error.raw_os_error()) {
            _ if self.is_refusal() => {
                let cause = Permissions::read().explain(self.privilege, error);
                (Code::Permission, cause)
            }
            _ if self.is_rejection() => (
                Code::Unsupported,
                match machine.hypervisor {
                    Some(hypervisor) => format!(
                        "this guest does not have it ({error}). If the CPU does, the hypervisor hides it: {}",
                        hypervisor.remedy()
                    ),
                    None => format!("this CPU or kernel does not offer it ({error})"),
                },
            ),
            (Call::Sample, Some(libc::EINVAL | libc::EOPNOTSUPP)) => (
                Code::Unsupported,
                format!(
                    "it can be counted here, but not sampled ({error}): use `start events`, or profile another event"
                ),
            ),
            (_, Some(libc::EMFILE)) => (Code::Limit, format!("{error}: {}", shortage(needed))),
            (_, Some(libc::ENFILE)) => (Code::Limit, format!("{error}: raise fs.file-max")),
            (Call::Map, Some(libc::EPERM | libc::EAGAIN)) => (Code::Limit, locked(error, needed)),
            (Call::MapRing, Some(libc::EPERM | libc::EAGAIN)) => {
                (Code::Limit, locked(error, RING_PAGES * needed))
            }
            (_, Some(libc::ENOMEM)) => (
                Code::Limit,
                format!("{error}: free some memory, or raise `ulimit -v` or vm.max_map_count"),
            ),
            (_, Some(libc::EBUSY)) => (
                Code::Busy,
                format!("{error}: another program has the PMU to itself; end it"),
            ),
            (_, Some(libc::ESRCH)) => (
                Code::System,
                format!("{error}: a worker's thread has ended without detaching"),
            ),
            _ => (Code::System, error.to_string()),
        };
        let event = (self.event.as_ref()).map_or("a group of counters".into(), |e| e.to_string());
        let action = match self.call {
            Call::Open => "open",
            Call::Sample => "sample",
            Call::Map => "map the page of",
            Call::MapRing => "map the samples of",
            Call::Enable => "enable",
            Call::Read => "read",
        };
        Error::new(code, format!("cannot {action} {event}: {cause}"))
    }
}

fn shortage(needed: usize) -> String {
    let limit = process::descriptor_limit().map_or("none".into(), |limit| limit.to_string());
    format!(
        "the bundle needs {needed} descriptors, and the host's limit is {limit}: \
         raise `ulimit -n` (RLIMIT_NOFILE)"
    )
}

fn locked(error: &io::Error, pages: usize) -> String {
    let permissions = Permissions::read();
    let kib = |value: Option<u64>| value.map_or("unlimited".into(), |kib| format!("{kib} KiB"));
    format!(
        "{error}: the bundle needs {pages} pages of locked memory. Raise \
         kernel.perf_event_mlock_kb ({} a CPU, shared by all of this user's programs) or \
         `ulimit -l` (RLIMIT_MEMLOCK, {})",
        kib(permissions.perf_event_mlock_kb),
        kib(permissions.locked_memory_limit.map(|bytes| bytes / 1024)),
    )
}

/// How many more may be opened before the host's own opens would soon fail.
pub(crate) fn descriptors_to_spare() -> usize {
    let Some(limit) = process::descriptor_limit() else {
        return usize::MAX;
    };
    let open = permissions::descriptors_open().unwrap_or(0);
    limit.saturating_sub(open + headroom(limit)) as usize
}

fn headroom(limit: u64) -> u64 {
    HEADROOM.min(limit / 16)
}

/// Refuses to take more than that.
pub(crate) fn reserve_descriptors(needed: usize) -> Result<(), Error> {
    let Some(limit) = process::descriptor_limit().filter(|_| needed > 0) else {
        return Ok(());
    };
    let open = permissions::descriptors_open().unwrap_or(0);
    let headroom = headroom(limit);
    if open + needed as u64 + headroom <= limit {
        return Ok(());
    }
    let message = format!(
        "too many open files: {open} are in use, {headroom} are kept free for the host, {}",
        shortage(needed)
    );
    Err(Error::new(Code::Limit, message))
}
