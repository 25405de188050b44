//! Stops one thread of another process for a moment. If this program dies, the kernel lets it go on.

use std::io;
use std::time::{Duration, Instant};

const GET_FILTER: u32 = 0x420c;
/// The kernel's limit on one filter.
const MOST_STEPS: usize = 4096;
const EVENT_STOP: i32 = libc::PTRACE_EVENT_STOP << 8;
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
const PATIENCE: Duration = Duration::from_secs(2);
const POLLING: Duration = Duration::from_micros(20);

/// A thread that is stopped. Dropping this lets it go on.
pub struct Tracee {
    pub tid: i32,
    deadline: Instant,
    /// Ctrl-Z must not leave the thread stopped, so our signals wait meanwhile.
    own_signals: libc::sigset_t,
}

/// Why it is stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// It was asked to, and is on its way back to its own code.
    Interrupted,
    /// At the start or the end of a system call.
    Syscall,
}

impl Tracee {
    pub fn stop(tid: i32) -> io::Result<Self> {
        // SAFETY: both sets are valid, and all zeros is an empty one.
        let own_signals = unsafe {
            let (mut all, mut own) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut own);
            own
        };
        let tracee = Self {
            tid,
            deadline: Instant::now() + PATIENCE,
            own_signals,
        };
        tracee.tell(
            libc::PTRACE_SEIZE as _,
            libc::PTRACE_O_TRACESYSGOOD as usize,
        )?;
        tracee.interrupt()?;
        Ok(tracee)
    }

    /// # Safety
    /// `address` and `data` are what the request takes.
    pub unsafe fn request(&self, request: u32, address: usize, data: usize) -> io::Result<usize> {
        // SAFETY: passed on from the caller.
        let result = unsafe { libc::ptrace(request as _, self.tid, address, data) };
        usize::try_from(result).map_err(|_| io::Error::last_os_error())
    }

    fn tell(&self, request: u32, number: usize) -> io::Result<()> {
        // SAFETY: each of this type's callers gives a request that takes no pointer.
        unsafe { self.request(request, 0, number) }.map(drop)
    }

    /// Has it stop on its way back to its own code. A wait that it is in ends as for a signal.
    pub fn interrupt(&self) -> io::Result<()> {
        self.tell(libc::PTRACE_INTERRUPT as _, 0)?;
        if self.last_stop()? == Some(SYSCALL_STOP) {
            self.tell(libc::PTRACE_CONT as _, 0)?;
        }
        self.wait(libc::PTRACE_CONT as _).map(drop)
    }

    /// Lets it run to the start or the end of its next system call.
    pub fn step(&self) -> io::Result<Stop> {
        self.tell(libc::PTRACE_SYSCALL as _, 0)?;
        self.wait(libc::PTRACE_SYSCALL as _)
    }

    /// It leaves the stop's signal with the kernel, which delivers that if this program dies.
    fn last_stop(&self) -> io::Result<Option<i32>> {
        let options = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        // SAFETY: all zeros is a valid result, which is writable. A child's fields are set if there is one.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            if libc::waitid(libc::P_PID, self.tid as _, &mut info, options) != 0 {
                return Err(io::Error::last_os_error());
            }
            match (info.si_pid(), info.si_code) {
                (0, _) => Ok(None),
                (_, libc::CLD_TRAPPED | libc::CLD_STOPPED) => Ok(Some(info.si_status())),
                _ => Err(io::Error::other("it has exited")),
            }
        }
    }

    /// A signal that comes first is passed on, with the request `resume`.
    fn wait(&self, resume: u32) -> io::Result<Stop> {
        while Instant::now() < self.deadline {
            match self.last_stop()? {
                None => std::thread::sleep(POLLING),
                Some(SYSCALL_STOP) => return Ok(Stop::Syscall),
                Some(status) if status == libc::SIGTRAP | EVENT_STOP => {
                    return Ok(Stop::Interrupted);
                }
                Some(status) if status & EVENT_STOP != 0 => {
                    return Err(io::Error::other("it is stopped by a signal"));
                }
                Some(signal) => {
                    // Any stop takes the place of the one that was asked for.
                    self.tell(libc::PTRACE_INTERRUPT as _, 0)?;
                    self.tell(resume, signal as usize)?;
                }
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    /// Its seccomp filters, which the kernel only shows to root.
    pub fn filters(&self) -> io::Result<Vec<Vec<libc::sock_filter>>> {
        let mut filters = Vec::new();
        loop {
            let mut steps = vec![
                libc::sock_filter {
                    code: 0,
                    jt: 0,
                    jf: 0,
                    k: 0
                };
                MOST_STEPS
            ];
            // SAFETY: there is room for the longest filter.
            match unsafe {
                self.request(
                    GET_FILTER,
                    filters.len(),
                    steps.as_mut_ptr().expose_provenance(),
                )
            } {
                Ok(length) => filters.push(steps[..length].to_vec()),
                Err(error) if error.raw_os_error() == Some(libc::ENOENT) => return Ok(filters),
                Err(error) => return Err(error),
            }
        }
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        // One that is running must be stopped to be let go.
        if self.tell(libc::PTRACE_DETACH as _, 0).is_err() {
            self.deadline = Instant::now() + PATIENCE;
            let _ = self
                .interrupt()
                .and_then(|()| self.tell(libc::PTRACE_DETACH as _, 0));
        }
        // SAFETY: the set is valid.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.own_signals, std::ptr::null_mut())
        };
    }
}
