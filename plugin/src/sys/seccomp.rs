//! Which of our system calls the host's seccomp filter would end it for.
//!
//! A filter cannot be read from inside, so a child makes the calls and shows by its death. That is
//! only safe under the filters of a launcher, such as a container's, which were made for any program;
//! and only as an instance is made, since a fork stalls busy workers. Under a filter that the host
//! has installed itself, none of these calls is made until someone vouches for it.

use std::io;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use perf_event_open_sys::{bindings, ioctls};

use super::signals::with_signals_blocked;
use super::{attached, checked};

/// `allows` or `forbids`: the operator's word on the filter, in place of the trial.
const VARIABLE: &str = "PERFMON_SECCOMP";

bitflags::bitflags! {
    /// The calls that we make and a dataplane may not.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Calls: u32 {
        /// `perf_event_open`, and the `ioctl`s on what it returns.
        const PERF_EVENTS = 1;
        const SET_AFFINITY = 2;
        const SET_SCHEDULER = 4;
        const UNLOCK_MEMORY = 8;
    }
}

/// Why `perf_event_open` was not called.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Forbidden {
    #[error(
        "a seccomp filter would kill the host for perf_event_open: allow that call in the \
         container's profile, or add `SystemCallFilter=perf_event_open` to the systemd unit"
    )]
    ByTheFilter,
    #[error(
        "the host has a seccomp filter that may kill it for perf_event_open, and that it cannot \
         try safely: run `perfmon` as root, which reads the filter; or, if that allows the call, \
         start the host with {VARIABLE}=allows"
    )]
    Untried,
}

/// The number of filters that were tried, above the [`Calls`] that survived them.
static TRIED: AtomicU64 = AtomicU64::new(0);
/// Stands for that number if the operator has spoken.
const ANY_FILTERS: u32 = u32::MAX;

/// The number of filters that there were when this library was loaded.
static INHERITED: AtomicU32 = AtomicU32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn count_inherited() {
        // A process that was running may have installed them itself.
        if !attached::is_attached() {
            INHERITED.store(filters().unwrap_or(0), Relaxed);
        }
    }
    count_inherited
};

/// The number of this thread's filters. Linux before 5.9 only says whether there are any.
fn filters() -> io::Result<u32> {
    let status = std::fs::read("/proc/thread-self/status");
    // SAFETY: it takes no pointer. It fails where the kernel has no seccomp.
    if status.is_err() && unsafe { libc::prctl(libc::PR_GET_SECCOMP) } <= 0 {
        return Ok(0);
    }
    let status = String::from_utf8_lossy(&status?).into_owned();
    let field = |name| {
        let value = status.lines().find_map(|line| line.strip_prefix(name))?;
        value.trim().parse().ok()
    };
    Ok(field("Seccomp_filters:").or(field("Seccomp:")).unwrap_or(0))
}

/// Tries the launcher's seccomp filters, if it has left any and they are the only ones.
pub fn try_filters() {
    // A static library's initialiser is only linked if something uses it.
    std::hint::black_box([&ON_LOAD, &attached::ON_LOAD]);
    let inherited = INHERITED.load(Relaxed);
    match std::env::var(VARIABLE).as_deref() {
        Ok("allows") => vouch(ANY_FILTERS, Calls::all().bits()),
        Ok("forbids") => vouch(ANY_FILTERS, 0),
        _ if inherited > tried().0 && filters().is_ok_and(|count| count == inherited) => {
            if let Ok(calls) = surviving(None) {
                vouch(inherited, calls.bits());
            }
        }
        _ => {}
    }
}

/// Another process's filters, tried in children of this one. Returns a bit for each kind of call.
pub fn calls_that_survive(filters: &[Vec<libc::sock_filter>]) -> io::Result<u32> {
    // One at a time, since one may forbid installing the next.
    let mut calls = Calls::all();
    for filter in filters {
        calls &= surviving(Some(filter))?;
    }
    Ok(calls.bits())
}

/// Takes it that these bits of [`Calls`] survive under so many filters.
pub(crate) fn vouch(filters: u32, calls: u32) {
    TRIED.store(u64::from(filters) << 32 | u64::from(calls), Relaxed);
}

pub(crate) fn is_untried() -> bool {
    let is_known = |count| [0, tried().0].contains(&count);
    tried().0 != ANY_FILTERS && !filters().is_ok_and(is_known)
}

fn tried() -> (u32, Calls) {
    let word = TRIED.load(Relaxed);
    ((word >> 32) as u32, Calls::from_bits_truncate(word as u32))
}

/// Fails unless this thread can make these calls and live.
pub(super) fn check(calls: Calls) -> io::Result<()> {
    let (tried_filters, allowed) = tried();
    let is_tried = match filters() {
        Ok(0) => return Ok(()),
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => return Err(error),
        count => tried_filters == ANY_FILTERS || count.is_ok_and(|count| count == tried_filters),
    };
    match (is_tried, allowed.contains(calls)) {
        (true, true) => Ok(()),
        (true, false) => Err(io::Error::other(Forbidden::ByTheFilter)),
        (false, _) => Err(io::Error::other(Forbidden::Untried)),
    }
}

fn surviving(filter: Option<&[libc::sock_filter]>) -> io::Result<Calls> {
    if child_survives(filter, Calls::all())? {
        return Ok(Calls::all());
    }
    let mut allowed = Calls::empty();
    for call in Calls::all() {
        allowed.set(call, child_survives(filter, call)?);
    }
    Ok(allowed)
}

/// The child raises no SIGCHLD, runs none of the host's fork handlers, and is hidden from its `wait`.
fn child_survives(filter: Option<&[libc::sock_filter]>, calls: Calls) -> io::Result<bool> {
    let program = filter.map(|steps| libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_ptr().cast_mut(),
    });
    // With SIGSYS blocked, a trap ends the child and does not run the host's handler.
    with_signals_blocked(&[], || {
        // SAFETY: the child has its own copy of the memory, and only makes system calls.
        unsafe {
            let child = checked(libc::syscall(
                libc::SYS_clone,
                0usize,
                0usize,
                0usize,
                0usize,
                0usize,
            ))?;
            if child == 0 {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                if let Some(program) = &program {
                    libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize);
                    if libc::prctl(
                        libc::PR_SET_SECCOMP,
                        libc::SECCOMP_MODE_FILTER as usize,
                        program,
                    ) != 0
                    {
                        libc::_exit(1);
                    }
                }
                make_in_vain(calls);
                libc::_exit(0);
            }
            let mut status = 0;
            checked(libc::waitpid(child as i32, &mut status, libc::__WALL))?;
            Ok(status == 0)
        }
    })
}

/// Each call has the arguments that a filter may look at, and others that make it fail.
fn make_in_vain(calls: Calls) {
    // SAFETY: each pointer is null and each descriptor -1, which the kernel refuses.
    unsafe {
        if calls.contains(Calls::PERF_EVENTS) {
            let (flags, attr) = (bindings::PERF_FLAG_FD_CLOEXEC as usize, 0usize);
            libc::syscall(
                libc::SYS_perf_event_open,
                attr,
                0isize,
                -1isize,
                -1isize,
                flags,
            );
            ioctls::ENABLE(-1, 0);
            ioctls::DISABLE(-1, 0);
            ioctls::RESET(-1, 0);
            ioctls::REFRESH(-1, 1);
            ioctls::ID(-1, null_mut());
            ioctls::SET_OUTPUT(-1, 0);
            ioctls::PERIOD(-1, 0);
        }
        if calls.contains(Calls::SET_AFFINITY) {
            libc::syscall(libc::SYS_sched_setaffinity, -1isize, 0usize, 0usize);
        }
        if calls.contains(Calls::SET_SCHEDULER) {
            libc::syscall(
                libc::SYS_sched_setscheduler,
                0usize,
                libc::SCHED_OTHER as usize,
                0usize,
            );
        }
        if calls.contains(Calls::UNLOCK_MEMORY) {
            libc::munlock(null_mut(), 0);
        }
    }
}
