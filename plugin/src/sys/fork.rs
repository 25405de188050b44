//! Makes a fork wait while we hold a lock of the whole process, such as the loader's.
//!
//! The child has only the thread that forked, so it would find that lock taken for ever.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::sync::Once;

/// Holders read it, and a fork writes it. The C library lets a reader nest, even past a writer.
struct Gate(UnsafeCell<libc::pthread_rwlock_t>);

// SAFETY: it is a lock, made to be shared.
unsafe impl Sync for Gate {}

static GATE: Gate = Gate(UnsafeCell::new(libc::PTHREAD_RWLOCK_INITIALIZER));

/// No other thread forks while this lives.
pub(crate) struct NoFork(PhantomData<*const ()>);

/// Handlers run in the reverse of the order in which they were registered. So a host's own, whose
/// lock may be held around a call of ours, must be registered after this.
pub(crate) fn register_handlers() {
    extern "C" fn before() {
        // SAFETY: the lock is initialised.
        unsafe { libc::pthread_rwlock_wrlock(GATE.0.get()) };
    }
    extern "C" fn in_parent() {
        // SAFETY: this thread has locked it.
        unsafe { libc::pthread_rwlock_unlock(GATE.0.get()) };
    }
    extern "C" fn in_child() {
        // SAFETY: there is no other thread. The lock names the parent's, so it cannot be unlocked.
        unsafe { GATE.0.get().write(libc::PTHREAD_RWLOCK_INITIALIZER) };
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: the C library forgets the handlers if this library is unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

impl NoFork {
    pub fn new() -> Self {
        // SAFETY: the lock is initialised.
        unsafe { libc::pthread_rwlock_rdlock(GATE.0.get()) };
        Self(PhantomData)
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        // SAFETY: this thread has locked it.
        unsafe { libc::pthread_rwlock_unlock(GATE.0.get()) };
    }
}
