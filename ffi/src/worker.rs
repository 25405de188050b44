//! Workers and the hook.

use std::cell::RefCell;
use std::ffi::{c_char, c_void};
use std::ptr::NonNull;

use perfmon_plugin::internal::Hook;
use perfmon_plugin::{Code, Error, Worker};

use crate::Instance;
use crate::boundary::{self, guarded, required, status};

thread_local! {
    /// A thread that ends without detaching drops its workers with this.
    static WORKERS: RefCell<Vec<(String, Worker)>> = const { RefCell::new(Vec::new()) };
}

/// Gives the worker to the thread.
fn keep(name: &str, worker: Worker) -> Result<*mut Hook, Error> {
    let hook = std::ptr::from_ref(worker.hook()).cast_mut();
    let kept = WORKERS.try_with(|workers| workers.borrow_mut().push((name.into(), worker)));
    kept.map(|()| hook)
        .map_err(|_| Error::new(Code::State, "this thread is ending"))
}

/// # Safety
/// As for `perfmon_worker_attach`.
unsafe fn attach(perfmon: *mut Instance, name: *const c_char, index: Option<u32>) -> *mut Hook {
    let attached = guarded(|| {
        // SAFETY: the caller vouches for both.
        let (perfmon, name) = unsafe { (perfmon.as_ref(), boundary::text(name, "worker's name")?) };
        let Instance(perfmon) = required(perfmon, "instance")?;
        let worker = match index {
            Some(index) => perfmon.attach_worker_at(name, index),
            None => perfmon.attach_worker(name),
        }?;
        keep(name, worker)
    });
    attached.unwrap_or(std::ptr::null_mut())
}

/// Makes the calling thread a worker. If anything runs, it waits while a thread of the library's
/// opens its events, and then takes part at once; `perfmon_thread_add` spares it that wait.
/// Only this thread may use the result. Returns null if it fails, and the hook does nothing with null.
///
/// A name has 1 to 255 bytes of UTF-8, and there may be 1,024 workers at a time.
///
/// # Safety
/// `perfmon` is null or live. `name` is null or ends with NUL; it is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_worker_attach(
    perfmon: *mut Instance,
    name: *const c_char,
) -> *mut Hook {
    // SAFETY: passed on from the caller.
    unsafe { attach(perfmon, name, None) }
}

/// The same, with the number that tables show after its name. No other worker may have it.
///
/// # Safety
/// As for `perfmon_worker_attach`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_worker_attach_at(
    perfmon: *mut Instance,
    name: *const c_char,
    index: u32,
) -> *mut Hook {
    // SAFETY: passed on from the caller.
    unsafe { attach(perfmon, name, Some(index)) }
}

/// Sets `*worker` to the calling thread's worker of this name, which is attached if it is new.
/// Returns 0, or a negative code with `*worker` null.
///
/// # Safety
/// As for `perfmon_worker_attach`. `worker` is null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_worker_get(
    perfmon: *mut Instance,
    name: *const c_char,
    worker: *mut *mut Hook,
) -> i32 {
    status(&guarded(|| {
        // SAFETY: the caller vouches for it.
        let worker = required(unsafe { worker.as_mut() }, "place for the worker")?;
        *worker = std::ptr::null_mut();
        // SAFETY: the caller vouches for both.
        let (perfmon, name) = unsafe { (perfmon.as_ref(), boundary::text(name, "worker's name")?) };
        let Instance(perfmon) = required(perfmon, "instance")?;
        let found = WORKERS.try_with(|workers| {
            let workers = workers.borrow();
            let mut named = workers.iter().filter(|(own, _)| own == name);
            named.find_map(|(_, own)| perfmon.has_worker(own).then(|| own.hook()))
        });
        *worker = match found {
            Ok(Some(hook)) => std::ptr::from_ref(hook).cast_mut(),
            _ => keep(name, perfmon.attach_worker(name)?)?,
        };
        Ok(())
    }))
}

/// Detaches a worker of the calling thread; its totals stay in the run. It ignores null, and any
/// other thread's worker. A thread that ends detaches its workers by itself.
#[unsafe(no_mangle)]
pub extern "C" fn perfmon_worker_detach(worker: *mut Hook) {
    let _ = guarded(|| {
        let _ = WORKERS.try_with(|workers| {
            (workers.borrow_mut()).retain(|(_, own)| !std::ptr::eq(own.hook(), worker));
        });
        Ok(())
    });
}

/// Does now what the worker's next dispatch would: takes up a start, or lets go of a stopped run's
/// counters, so that the next command can close them. Only a worker that stops calling the hook needs it.
///
/// # Safety
/// `worker` is null, or was attached by this thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_worker_sync(worker: *mut Hook) {
    // SAFETY: a hook is never unmapped, and keeps a thread that is not its owner to its atomics.
    unsafe { worker.as_ref() }.inspect(|hook| hook.sync());
}

/// Says that the worker has no work until its next dispatch, so that a watch takes this gap for no
/// stall. Only a loop that waits or spins without making empty polls needs it.
///
/// # Safety
/// `worker` is null, or was attached by this thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_worker_idle(worker: *mut Hook) {
    // SAFETY: as in `perfmon_worker_sync`.
    unsafe { worker.as_ref() }.inspect(|hook| hook.excuse_gap());
}

/// Says that the worker begins to wait at the host's barrier, or for anything else with which a
/// control thread holds it. A watch gives a long wait the cause `barrier`, and the name that
/// `perfmon_barrier_name` has given.
///
/// # Safety
/// `worker` is null, or was attached by this thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_worker_enter_barrier(worker: *mut Hook) {
    // SAFETY: as in `perfmon_worker_sync`.
    unsafe { worker.as_ref() }.inspect(|hook| hook.enter_barrier());
}

/// Says that the wait is over.
///
/// # Safety
/// `worker` is null, or was attached by this thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_worker_leave_barrier(worker: *mut Hook) {
    // SAFETY: as in `perfmon_worker_sync`.
    unsafe { worker.as_ref() }.inspect(|hook| hook.leave_barrier());
}

/// For a host that reads the CPU's time-stamp counter around its nodes anyway, so that a watch need
/// not. Call it between two dispatches, at the start of each round of the worker's loop. It also
/// does what `perfmon_worker_sync` does.
///
/// `last_end` is the counter as it was when the last round's dispatches were over. Until the next
/// round, `*clock` holds at each begin the counter as it was just then, and a dispatch is taken to
/// last until the next begins. Give a null `clock` for a round that may wait or do other work
/// between its readings and its dispatches.
///
/// Returns whether a watch is on. If not, the calls can stop until `perfmon_on_change` next tells.
///
/// # Safety
/// `worker` is null, or was attached by this thread. `clock` is null, or stays readable until the
/// next call or the detach.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_worker_round(
    worker: *mut Hook,
    last_end: u64,
    clock: *const u64,
) -> bool {
    let clock = NonNull::new(clock.cast_mut());
    // SAFETY: as in `perfmon_worker_sync`, and the caller vouches for the clock.
    unsafe { (worker.as_ref()).is_some_and(|hook| hook.begin_round(last_end, clock)) }
}

/// For a host that knows which rounds of its loop had packets. Adds the ticks of the CPU's
/// time-stamp counter that went on such rounds since the last call, and so makes the worker's busy
/// share exact. Call it between two dispatches, about every millisecond and before each sleep,
/// with 0 if there were none.
///
/// Returns whether any run wants to know. If not, the calls can stop until `perfmon_on_change` next tells.
///
/// # Safety
/// `worker` is null, or was attached by this thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_worker_busy(worker: *mut Hook, ticks: u64) -> bool {
    // SAFETY: as in `perfmon_worker_sync`.
    unsafe { worker.as_ref() }.is_some_and(|hook| hook.add_busy(ticks))
}

/// Call it just before a node's dispatch. It never blocks or allocates.
///
/// Dispatches do not nest. An unknown id, a second begin and an end with no begin are harmless:
/// they are counted, and shown under the table. In the child of a fork the hook does nothing.
///
/// # Safety
/// `worker` is null, or was attached by this thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_dispatch_begin(worker: *mut Hook, node: u32) {
    // SAFETY: as in `perfmon_worker_sync`.
    unsafe { worker.as_ref() }.inspect(|hook| hook.begin(node));
}

/// Call it just after, with the packets that the node handled. 0 is an empty poll.
///
/// # Safety
/// `worker` is null, or was attached by this thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_dispatch_end(worker: *mut Hook, packets: u32) {
    // SAFETY: as in `perfmon_worker_sync`.
    Hook::end_unless_null(unsafe { worker.as_ref() }, packets);
}

/// A node that takes three pointers and returns its packets, which must fit 32 bits.
pub type NodeFunction =
    Option<unsafe extern "C-unwind" fn(a: *mut c_void, b: *mut c_void, c: *mut c_void) -> usize>;

/// A whole dispatch, for a wrapper that stands between a host and its nodes: calls
/// `function(a, b, c)` and returns its packets. It costs less than a begin and an end. The hook's
/// own counts are found for the form that a worker uses, so keep to one of the two.
///
/// With a null worker it only makes the call.
///
/// # Safety
/// `worker` is null, or was attached by this thread. `function` is not null, and neither syncs nor
/// detaches the worker.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn perfmon_dispatch_call(
    a: *mut c_void,
    b: *mut c_void,
    c: *mut c_void,
    worker: *mut Hook,
    node: u32,
    function: NodeFunction,
) -> usize {
    // SAFETY: as in `perfmon_worker_sync`, and the caller vouches for its node.
    unsafe {
        match (worker.as_ref(), function) {
            (Some(hook), Some(function)) => hook.call(node, function, [a, b, c]),
            (None, Some(function)) => function(a, b, c),
            (_, None) => 0,
        }
    }
}
