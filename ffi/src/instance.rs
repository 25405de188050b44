//! The instance, its nodes and its commands.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;

use perfmon_plugin::{Perfmon, socket};

use crate::boundary::{self, guarded, required, status, to_c};

/// Measures the nodes of one dataplane. Any thread may use it.
pub struct Instance(pub(crate) Perfmon);

/// Makes an instance with the built-in bundles. It starts no thread and opens no counter.
/// Returns null only if the library itself is faulty.
#[unsafe(no_mangle)]
pub extern "C" fn perfmon_new() -> *mut Instance {
    let made = guarded(|| {
        Ok(Box::new(Instance(Perfmon::new(
            perfmon_bundles::registry()?
        ))))
    });
    made.map_or(std::ptr::null_mut(), Box::into_raw)
}

/// Ends the run, closes the sockets and frees the instance. Its workers may still call the hook,
/// which does nothing, and may detach later.
///
/// # Safety
/// `perfmon` is null or from `perfmon_new`. No other call may use it now or later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_free(perfmon: *mut Instance) {
    if !perfmon.is_null() {
        // SAFETY: the caller hands over what `perfmon_new` boxed.
        let instance = unsafe { Box::from_raw(perfmon) };
        let _ = guarded(|| {
            drop(instance);
            Ok(())
        });
    }
}

/// Returns the id of the node of this name, or a negative code. A new name gets the next id, from
/// 0, even while a bundle runs. A name has 1 to 255 bytes of UTF-8, and there may be 65,536.
///
/// # Safety
/// `perfmon` is null or live. `name` is null or ends with NUL; it is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_node_register(perfmon: *mut Instance, name: *const c_char) -> i32 {
    let result = guarded(|| {
        // SAFETY: the caller vouches for both.
        let (perfmon, name) = unsafe { (perfmon.as_ref(), boundary::text(name, "node's name")?) };
        required(perfmon, "instance")?.0.register_node(name)
    });
    result.map_or_else(|error| error.code() as i32, |node| u32::from(node) as i32)
}

/// Says that packets enter a worker by this node. Its packets a second are then those of such
/// nodes, and not those of its busiest, which a packet may pass twice. Returns 0 or a negative code.
///
/// # Safety
/// `perfmon` is null or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_node_mark_input(perfmon: *mut Instance, node: u32) -> i32 {
    // SAFETY: the caller vouches for it.
    let perfmon = unsafe { perfmon.as_ref() };
    status(&guarded(|| {
        required(perfmon, "instance")?.0.mark_input(node.into())
    }))
}

/// The same, and that one of its calls takes up to `packets` when they are waiting. Capacity is then
/// for batches of that size, and not for the largest that happened to be seen.
///
/// # Safety
/// `perfmon` is null or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_node_set_batch_limit(
    perfmon: *mut Instance,
    node: u32,
    packets: u32,
) -> i32 {
    // SAFETY: the caller vouches for it.
    let perfmon = unsafe { perfmon.as_ref() };
    status(&guarded(|| {
        required(perfmon, "instance")?
            .0
            .set_batch_limit(node.into(), packets)
    }))
}

/// Says what the dataplane is, for recordings. Without this it has its program's name, and no
/// version. Returns 0 or a negative code.
///
/// # Safety
/// `perfmon` is null or live. Each text is null or ends with NUL; they are copied. `version` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_name_dataplane(
    perfmon: *mut Instance,
    name: *const c_char,
    version: *const c_char,
) -> i32 {
    status(&guarded(|| {
        // SAFETY: the caller vouches for all three.
        let (perfmon, name, version) = unsafe {
            let version = (!version.is_null()).then(|| boundary::text(version, "version"));
            (
                perfmon.as_ref(),
                boundary::text(name, "dataplane's name")?,
                version.transpose()?,
            )
        };
        required(perfmon, "instance")?
            .0
            .name_dataplane(name, version)
    }))
}

/// Makes another thread of this process a worker, by the id that `gettid` gives it. Returns 0 or a
/// negative code. The thread gets a row, thread bundles and profiles, and need do nothing for that.
/// If it attaches later, it finds its events open and its table mapped.
///
/// # Safety
/// `perfmon` is null or live. `name` is null or ends with NUL; it is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_thread_add(
    perfmon: *mut Instance,
    name: *const c_char,
    thread: i32,
) -> i32 {
    status(&guarded(|| {
        // SAFETY: the caller vouches for both.
        let (perfmon, name) = unsafe { (perfmon.as_ref(), boundary::text(name, "worker's name")?) };
        required(perfmon, "instance")?.0.add_thread(name, thread)
    }))
}

/// Takes away a thread that was added and has not attached; its totals stay in the run. It ignores
/// any other. One that has ended is taken away by the next command.
///
/// # Safety
/// `perfmon` is null or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_thread_remove(perfmon: *mut Instance, thread: i32) {
    let _ = guarded(|| {
        // SAFETY: the caller vouches for it.
        required(unsafe { perfmon.as_ref() }, "instance")?
            .0
            .remove_thread(thread);
        Ok(())
    });
}

/// Carries out one command, such as "perfmon start bundle runtime" or "show perfmon statistics".
/// Returns 0 or a negative code. Unless `text` is null, `*text` becomes the answer or the error,
/// to be freed with `perfmon_string_free`.
///
/// Any thread may call it, and a worker may between two dispatches. It never waits for a worker.
///
/// # Safety
/// `perfmon` is null or live. `line` is null or ends with NUL. `text` is null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_command(
    perfmon: *mut Instance,
    line: *const c_char,
    text: *mut *mut c_char,
) -> i32 {
    let result = guarded(|| {
        // SAFETY: the caller vouches for both.
        let (perfmon, line) = unsafe { (perfmon.as_ref(), boundary::text(line, "command")?) };
        required(perfmon, "instance")?.0.command(line)
    });
    let code = status(&result);
    if !text.is_null() {
        let answer = to_c(result.unwrap_or_else(|error| error.to_string()));
        // SAFETY: the caller vouches that it is writable.
        unsafe { text.write(answer.into_raw()) };
    }
    code
}

/// Frees the text of a command.
///
/// # Safety
/// `text` is null, or unchanged from `perfmon_command` and not yet freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_string_free(text: *mut c_char) {
    if !text.is_null() {
        // SAFETY: the caller hands back what `perfmon_command` made.
        drop(unsafe { CString::from_raw(text) });
    }
}

/// Serves the commands on a Unix socket of mode 0600, for the `perfmon` program, until the
/// instance is freed. A null path is the program's default, or if another host has that, one beside it.
/// Returns 0 or a negative code.
///
/// It replaces a stale socket, but never a live one or another kind of file. Its threads take no
/// signals, and keep off the workers' cores.
///
/// # Safety
/// `perfmon` is null or live. `socket_path` is null or ends with NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_listen(perfmon: *mut Instance, socket_path: *const c_char) -> i32 {
    status(&guarded(|| {
        // SAFETY: the caller vouches for it.
        let Instance(perfmon) = required(unsafe { perfmon.as_ref() }, "instance")?;
        if socket_path.is_null() {
            return perfmon
                .listen_at_or_beside(&socket::default_path())
                .map(drop);
        }
        // SAFETY: the caller vouches for it.
        perfmon
            .listen(OsStr::from_bytes(unsafe { CStr::from_ptr(socket_path) }.to_bytes()).as_ref())
    }))
}

/// Told that a run is about to start (`running` is true) or has stopped. It returns null, or
/// refuses a start by returning the reason, which is copied at once.
pub type Callback =
    Option<unsafe extern "C" fn(context: *mut c_void, running: bool) -> *const c_char>;

/// For a host that wraps its nodes only while a bundle runs. Returns 0 or a negative code; it
/// fails while one runs. A null callback removes the last.
///
/// The callback runs on the thread that gave the command, or on one of the library's own, never on
/// two at once. It may register nodes, but not give a command. A start that fails after all is
/// followed by a stop. After a stop, let each worker call `perfmon_worker_sync`.
///
/// # Safety
/// `perfmon` is null or live. The callback and `context` stay valid until the instance is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_on_start_and_stop(
    perfmon: *mut Instance,
    callback: Callback,
    context: *mut c_void,
) -> i32 {
    let context = context.expose_provenance();
    let notify = move |running| {
        let Some(callback) = callback else {
            return Ok(());
        };
        // SAFETY: the host vouches for its callback, on any thread, and for the string it returns.
        unsafe {
            match callback(std::ptr::with_exposed_provenance_mut(context), running) {
                reason if reason.is_null() => Ok(()),
                reason => Err(CStr::from_ptr(reason).to_string_lossy().into_owned()),
            }
        }
    };
    // SAFETY: the caller vouches for it.
    let perfmon = unsafe { perfmon.as_ref() };
    status(&guarded(|| {
        required(perfmon, "instance")?.0.on_start_and_stop(notify)
    }))
}

/// Has `callback` called whenever the workers may have been told something new, under the same
/// rules as that of `perfmon_on_start_and_stop`. Returns 0 or a negative code.
///
/// # Safety
/// As for `perfmon_on_start_and_stop`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_on_change(
    perfmon: *mut Instance,
    callback: Option<unsafe extern "C" fn(context: *mut c_void)>,
    context: *mut c_void,
) -> i32 {
    let context = context.expose_provenance();
    let notify = move || {
        if let Some(callback) = callback {
            // SAFETY: the host vouches for its callback, on any thread.
            unsafe { callback(std::ptr::with_exposed_provenance_mut(context)) };
        }
    };
    // SAFETY: the caller vouches for it.
    let perfmon = unsafe { perfmon.as_ref() };
    status(&guarded(|| {
        required(perfmon, "instance")?.0.on_change(notify)
    }))
}

/// Why the last call on this thread that failed did so. It is valid until another one fails.
#[unsafe(no_mangle)]
pub extern "C" fn perfmon_last_error() -> *const c_char {
    boundary::last_error()
}
