//! What each thread of the program has of ours, found without a call.

use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null;
use std::sync::OnceLock;

use crate::host::Host;
use crate::tallies::Flow;
use crate::worker::Thread;

// Rust's own thread-local variables cost a call in a shared library.
global_asm!(
    ".pushsection .tbss, \"awT\", %nobits",
    ".balign 16",
    ".globl perfmon_local",
    ".hidden perfmon_local",
    ".type perfmon_local, %tls_object",
    "perfmon_local: .zero {size}",
    ".popsection",
    size = const size_of::<Local>(),
);

/// The state of a thread in a stub. A bond's bursts on its members count as the bond's.
pub const IN_A_CALL: u64 = u64::MAX;
/// It is added to the epoch after a node.
pub const AFTER_A_NODE: u64 = 1;
/// It is added after a burst, if the next cannot go the quick way.
pub const CAREFUL: u64 = 2;

/// Each thread's, and all zeros at first.
pub struct Local {
    /// The epoch of its last call, and then `thread` is set; or else 0 or [`IN_A_CALL`].
    pub state: Cell<u64>,
    pub thread: Cell<*const Thread>,
    /// The same two for bursts that are only followed for the drops.
    pub light_state: Cell<u64>,
    pub flow: Cell<Option<&'static Flow>>,
    /// The epoch of the last of those, and how many more are to look at their queues in it.
    pub light_epoch: Cell<u64>,
    pub probes: Cell<u32>,
}

#[inline(always)]
pub fn local<'a>() -> &'a Local {
    let address: *const Local;
    // SAFETY: this is the ABI's way to find a variable in the thread's static block.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + perfmon_local@GOTTPOFF]",
            out(reg) address,
            options(pure, nomem, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {1}, :gottprel:perfmon_local",
            "ldr {1}, [{1}, :gottprel_lo12:perfmon_local]",
            "mrs {0}, tpidr_el0",
            "add {0}, {0}, {1}",
            out(reg) address,
            out(reg) _,
            options(pure, nomem, nostack),
        );
        &*address
    }
}

/// A key whose destructor detaches a thread as that ends, even if it was cancelled in a call. Unlike
/// Rust's destructors it does not run at `exit`, which a signal's handler may call within the hook.
fn detaching_key() -> Option<libc::pthread_key_t> {
    extern "C" fn detach(_: *mut c_void) {
        local().state.set(IN_A_CALL);
        let _ = catch_unwind(|| local().replace_thread(None));
    }
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    *KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: the result is writable, and the destructor is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(detach)) } == 0).then_some(key)
    })
}

impl Local {
    fn replace_thread(&self, new: Option<Box<Thread>>) {
        let old = self
            .thread
            .replace(new.map_or(null(), |new| Box::into_raw(new)));
        if !old.is_null() {
            // SAFETY: it came from a box, and no call is under way that could use it.
            drop(unsafe { Box::from_raw(old.cast_mut()) });
        }
    }

    /// The thread's state, which is made if it has none or has its parent's from before a fork.
    pub fn attached(&self, last_state: u64, epoch: u64) -> Option<&Thread> {
        // SAFETY: it is null or this thread's box.
        let thread = || unsafe { self.thread.get().as_ref() };
        // A fork restarts the epoch.
        if last_state >> 32 != epoch >> 32 {
            let host = Host::current_or_new()?;
            if thread().is_none_or(|thread| !std::ptr::eq(thread.host, host)) {
                // SAFETY: the key exists, and any value but null has its destructor run.
                unsafe {
                    libc::pthread_setspecific(detaching_key()?, std::ptr::from_ref(self).cast())
                };
                self.replace_thread(Thread::attach(host));
            }
        }
        thread()
    }
}

/// Runs code that may allocate or ask the kernel, leaving `errno` as the program had it.
pub fn aside<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    // SAFETY: it is this thread's own variable.
    unsafe {
        let errno = *libc::__errno_location();
        let result = catch_unwind(AssertUnwindSafe(work));
        *libc::__errno_location() = errno;
        result.ok()?
    }
}
