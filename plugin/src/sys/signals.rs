//! Keeps the host's signals from a thread or a child that we make.

use std::mem::MaybeUninit;

/// Runs `work` with every signal blocked but these. What it starts inherits that.
pub(super) fn with_signals_blocked<T>(except: &[i32], work: impl FnOnce() -> T) -> T {
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `blocked`, and `pthread_sigmask` `before`.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for &signal in except {
            libc::sigdelset(blocked.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let result = work();
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}
