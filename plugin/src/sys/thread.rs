//! Threads: who they are, where they may run, and starting one that leaves the host's signals alone.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::thread::JoinHandleExt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::checked;
use super::limits::Placeholder;
use super::seccomp::{self, Calls};
use super::signals::with_signals_blocked;
use crate::error::{Code, Error};

pub(crate) type Cpus = BTreeSet<u32>;

/// Room for the kernel's 8,192 CPUs. `cpu_set_t` holds only 1,024.
type Mask = [u64; 128];

/// Several times what the deepest formula takes. A host that locks its memory pays for all of it.
const STACK_BYTES: usize = if cfg!(debug_assertions) {
    4 << 20
} else {
    512 << 10
};

/// What a thread maps beside its stack before it can refuse anything: a signal stack and its first blocks.
const START_BYTES: usize = 256 << 10;

/// These signals come from a thread's own faults, and kill the process if they are blocked.
pub const FAULTS: [i32; 5] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGSYS,
];

/// A panic under a lock has become an error for its command, and must not spread to the next.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The calling thread's id in the kernel.
pub fn id() -> i32 {
    // SAFETY: it takes no pointer.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

/// Whether this process has a thread of this id.
pub(crate) fn exists(tid: i32) -> bool {
    // SAFETY: it takes no pointer, and signal 0 is never sent.
    tid > 0 && unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), tid, 0) } == 0
}

/// How long a thread of this process has had a CPU. Unlike `/proc`, it does not wait for a tick.
pub fn cpu_time(tid: i32) -> Option<Duration> {
    // As `pthread_getcpuclockid` makes it: the scheduler's clock, of one thread.
    let clock = !tid << 3 | 6;
    // SAFETY: all zeros is a valid time, and the kernel writes one.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        checked(libc::clock_gettime(clock, &mut time)).ok()?;
        time
    };
    Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Tells live threads apart without a system call.
pub(crate) fn token() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { libc::pthread_self() as usize }
}

/// The CPUs that a thread may run on; 0 is the calling one.
pub(crate) fn affinity(tid: i32) -> io::Result<Cpus> {
    let mut mask: Mask = [0; _];
    // SAFETY: the mask is valid for its size.
    checked(unsafe { libc::sched_getaffinity(tid, size_of::<Mask>(), mask.as_mut_ptr().cast()) })?;
    let words = (0u32..).zip(mask).filter(|&(_, word)| word != 0);
    let cpus = words.flat_map(|(index, word)| {
        (0..64).filter_map(move |bit| (word >> bit & 1 == 1).then_some(index * 64 + bit))
    });
    Ok(cpus.collect())
}

/// The proof that no seccomp filter forbids moving a thread.
pub(crate) struct Mover(());

impl Mover {
    pub fn new() -> Option<Self> {
        seccomp::check(Calls::SET_AFFINITY).ok().map(Self)
    }

    /// Moves a thread that has not ended to `cpus`, if the process may use any of them.
    pub fn confine<T>(&self, thread: &JoinHandle<T>, cpus: &Cpus) -> bool {
        confine(thread.as_pthread_t() as _, cpus)
    }

    /// The same for the calling thread.
    pub fn confine_self(&self, cpus: &Cpus) -> bool {
        confine(token() as _, cpus)
    }
}

fn confine(thread: libc::pthread_t, cpus: &Cpus) -> bool {
    let mut mask: Mask = [0; _];
    for &cpu in cpus {
        if let Some(word) = mask.get_mut(cpu as usize / 64) {
            *word |= 1 << (cpu % 64);
        }
    }
    // SAFETY: both callers pass a thread that is not yet joined, and the mask is valid for its size.
    unsafe { libc::pthread_setaffinity_np(thread, size_of::<Mask>(), mask.as_ptr().cast()) == 0 }
}

/// Starts a thread that never takes one of the host's signals, nor inherits a real-time priority.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Error> {
    let builder = std::thread::Builder::new().name(name.into());
    // The standard library aborts if there is room for the stack, but not for what comes next.
    let room = Placeholder::new(STACK_BYTES + START_BYTES).map(drop);
    let room = room.map_err(|error| match error.raw_os_error() {
        Some(libc::EAGAIN) => {
            "the host locks its memory, and has no room for a stack: raise `ulimit -l`".into()
        }
        _ => format!("no memory for its stack ({error}): free some, or raise `ulimit -v`"),
    });
    let thread = room.and_then(|()| {
        let may_set_scheduler = seccomp::check(Calls::SET_SCHEDULER).is_ok();
        let start = move || {
            if may_set_scheduler {
                // SAFETY: all zeros is a valid `sched_param`, and is the one for this policy.
                unsafe { libc::sched_setscheduler(0, libc::SCHED_OTHER, &std::mem::zeroed()) };
            }
            work()
        };
        let spawned =
            with_signals_blocked(&FAULTS, || builder.stack_size(STACK_BYTES).spawn(start));
        // The C library gives the same error for a stack that cannot be made writable.
        spawned.map_err(|error| match super::limits::data() {
            None => format!("{error}: raise `ulimit -u`, or the cgroup's pids.max"),
            Some(_) => format!("{error}: raise `ulimit -d` or `ulimit -u`"),
        })
    });
    thread.map_err(|cause| Error::new(Code::Limit, format!("cannot start a thread: {cause}")))
}
