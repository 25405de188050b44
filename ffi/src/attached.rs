//! What an adapter needs once `perfmon attach` has loaded it into a process that was already running.

use std::ffi::c_void;

use crate::boundary::{guarded, required, status};
use crate::instance::Instance;

/// For an adapter that `perfmon attach` loads. Listens on the default socket, or wherever else it can.
/// `on_detach` is called for `perfmon detach`, on a thread of the library's own. Returns 0 or a negative code.
///
/// # Safety
/// `perfmon` is null or live. The first callback that is given, and its `context`, stay valid until the instance is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_listen_attached(
    perfmon: *mut Instance,
    on_detach: Option<unsafe extern "C" fn(context: *mut c_void)>,
    context: *mut c_void,
) -> i32 {
    let context = context.expose_provenance();
    status(&guarded(|| {
        // SAFETY: the caller vouches for it.
        let Instance(perfmon) = required(unsafe { perfmon.as_ref() }, "instance")?;
        let on_detach = required(on_detach, "callback")?;
        // SAFETY: the host vouches for its callback, on any thread.
        perfmon.on_detach(move || unsafe {
            on_detach(std::ptr::with_exposed_provenance_mut(context))
        });
        perfmon.listen_anywhere().map(drop)
    }))
}

/// Closes the sockets, ends every run, and waits for the library's threads to end. The workers must go
/// on meanwhile, so none of them may call it. The instance can listen again.
///
/// # Safety
/// `perfmon` is null or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_close(perfmon: *mut Instance) {
    let _ = guarded(|| {
        // SAFETY: the caller vouches for it.
        let Instance(perfmon) = required(unsafe { perfmon.as_ref() }, "instance")?;
        // A command that was under way may have started a run after the first time.
        for _ in 0..2 {
            perfmon.stop_listening();
            perfmon.join_threads();
        }
        Ok(())
    });
}
