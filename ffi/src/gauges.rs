//! Lost packets, queues, and the barrier.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use perfmon_plugin::{Code, DropCounter, DropKind, Error, Perfmon, QueueGauge};

use crate::Instance;
use crate::boundary::{guarded, required, status, text};

/// Where on its way a packet was lost.
#[repr(C)]
pub enum Kind {
    /// It was never received.
    Missed = 0,
    /// A send had no room for it.
    Refused = 1,
    /// A node dropped it.
    Dropped = 2,
}

/// Counts the packets that are lost in one place, for one reason. It lasts as long as its instance.
pub struct Counter;

/// Tells how full a queue or a pool of buffers is. It lasts as long as its instance.
pub struct Gauge;

/// # Safety
/// `perfmon` is null, or lives as long as the result.
unsafe fn instance<'a>(perfmon: *mut Instance) -> Result<&'a Perfmon, Error> {
    // SAFETY: the caller vouches for it.
    Ok(&required(unsafe { perfmon.as_ref() }, "instance")?.0)
}

fn kind_of(number: u32) -> Result<DropKind, Error> {
    let unknown = || Error::new(Code::Invalid, format!("{number} is no perfmon_drop_kind"));
    DropKind::ALL
        .get(number as usize)
        .copied()
        .ok_or_else(unknown)
}

/// The instance keeps a reference of its own, and the handle is only ever cast back.
fn handle<T, H>(made: Result<Arc<T>, Error>) -> *mut H {
    made.map_or(std::ptr::null_mut(), |made| {
        Arc::as_ptr(&made).cast_mut().cast()
    })
}

/// Returns the counter for this place and reason, which is made if it is new, or null if that fails.
/// `kind` is a `perfmon_drop_kind`. Each text has 1 to 255 bytes of UTF-8, and there may be 16,384 counters.
///
/// # Safety
/// `perfmon` is null or live. Each text is null or ends with NUL; it is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_drop_register(
    perfmon: *mut Instance,
    place: *const c_char,
    kind: u32,
    reason: *const c_char,
) -> *mut Counter {
    handle(guarded(|| {
        let kind = kind_of(kind)?;
        // SAFETY: the caller vouches for all three.
        unsafe {
            instance(perfmon)?.register_drop(text(place, "place")?, kind, text(reason, "reason")?)
        }
    }))
}

/// Adds packets that were lost. Any thread may call this and the next two, which never block or allocate.
///
/// # Safety
/// `counter` is null, or of a live instance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_drop_add(counter: *mut Counter, packets: u64) {
    // SAFETY: the caller vouches for it.
    unsafe { counter.cast::<DropCounter>().as_ref() }.inspect(|counter| counter.add(packets));
}

/// Adds packets that met the same trouble, but are tried again and so are not lost.
///
/// # Safety
/// `counter` is null, or of a live instance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_drop_add_retried(counter: *mut Counter, packets: u64) {
    // SAFETY: the caller vouches for it.
    unsafe { counter.cast::<DropCounter>().as_ref() }
        .inspect(|counter| counter.add_retried(packets));
}

/// Follows a total that the host keeps: adds what that has gained since the last call. One that has
/// fallen is taken to have been zeroed.
///
/// # Safety
/// `counter` is null, or of a live instance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_drop_set(counter: *mut Counter, total: u64) {
    // SAFETY: the caller vouches for it.
    unsafe { counter.cast::<DropCounter>().as_ref() }.inspect(|counter| counter.set(total));
}

/// Says why packets can be lost in this place with no count, so that no view claims that none were.
/// A null reason takes that back. Returns 0 or a negative code.
///
/// # Safety
/// As for `perfmon_drop_register`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_mark_uncounted(
    perfmon: *mut Instance,
    place: *const c_char,
    kind: u32,
    reason: *const c_char,
) -> i32 {
    // SAFETY: the caller vouches for all three.
    status(&guarded(|| unsafe {
        let reason = (!reason.is_null()).then(|| text(reason, "reason"));
        instance(perfmon)?.mark_uncounted(
            text(place, "place")?,
            kind_of(kind)?,
            reason.transpose()?,
        )
    }))
}

/// Returns the gauge of the queue of this name, which is made if it is new, or null if that fails.
/// `size` is the most that it holds, or 0 if that is not known. There may be 4,096 queues and pools.
///
/// # Safety
/// As for `perfmon_drop_register`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_queue_register(
    perfmon: *mut Instance,
    name: *const c_char,
    size: u64,
) -> *mut Gauge {
    // SAFETY: the caller vouches for both.
    handle(guarded(|| unsafe {
        instance(perfmon)?.register_queue(text(name, "queue's name")?, size)
    }))
}

/// The same for a pool of so many buffers.
///
/// # Safety
/// As for `perfmon_drop_register`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_pool_register(
    perfmon: *mut Instance,
    name: *const c_char,
    size: u64,
) -> *mut Gauge {
    // SAFETY: the caller vouches for both.
    handle(guarded(|| unsafe {
        instance(perfmon)?.register_pool(text(name, "pool's name")?, size)
    }))
}

/// Notes what a queue holds now, or how many of a pool's buffers are in use. The share of time for
/// which it is full is that of these calls, so make them at even intervals. It never blocks or allocates.
///
/// # Safety
/// `gauge` is null, or of a live instance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_queue_note(gauge: *mut Gauge, used: u64) {
    // SAFETY: the caller vouches for it.
    unsafe { gauge.cast::<QueueGauge>().as_ref() }.inspect(|gauge| gauge.note(used));
}

/// Adds packets that have passed through a queue, likewise.
///
/// # Safety
/// `gauge` is null, or of a live instance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_queue_add_packets(gauge: *mut Gauge, packets: u64) {
    // SAFETY: the caller vouches for it.
    unsafe { gauge.cast::<QueueGauge>().as_ref() }.inspect(|gauge| gauge.add_packets(packets));
}

/// Names the worker that feeds a queue, and the one that drains it. Either may be null. Returns 0 or a negative code.
///
/// # Safety
/// `gauge` is null, or of a live instance. Each name is null or ends with NUL; it is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_queue_set_threads(
    gauge: *mut Gauge,
    producer: *const c_char,
    consumer: *const c_char,
) -> i32 {
    // SAFETY: the caller vouches for all three.
    status(&guarded(|| unsafe {
        let name = |name: *const c_char| {
            (!name.is_null())
                .then(|| text(name, "worker's name"))
                .transpose()
        };
        let gauge = required(gauge.cast::<QueueGauge>().as_ref(), "gauge")?;
        gauge.set_threads(name(producer)?.as_slice(), name(consumer)?.as_slice());
        Ok(())
    }))
}

/// For a host that reads its counters and queues only when asked. Returns 0 or a negative code; it
/// fails while anything runs.
///
/// While a run wants them, a thread of the library's calls `callback` every few milliseconds, and it
/// returns whether it could bring them up to date. In a last call, `is_wanted` is false.
///
/// # Safety
/// `perfmon` is null or live. The callback and `context` stay valid until the instance is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_on_look(
    perfmon: *mut Instance,
    callback: Option<unsafe extern "C" fn(context: *mut c_void, is_wanted: bool) -> bool>,
    context: *mut c_void,
) -> i32 {
    let context = context.expose_provenance();
    let look = move |is_wanted| {
        let context = std::ptr::with_exposed_provenance_mut(context);
        // SAFETY: the host vouches for its callback, on any thread.
        callback.is_none_or(|callback| unsafe { callback(context, is_wanted) })
    };
    // SAFETY: the caller vouches for it.
    status(&guarded(|| unsafe { instance(perfmon) }?.on_look(look)))
}

/// Names the command or message for which workers wait at the barrier, from now until the next call.
/// It is for the thread that takes the barrier. Returns 0 or a negative code.
///
/// # Safety
/// `perfmon` is null or live. `by` is null or ends with NUL; it is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_barrier_name(perfmon: *mut Instance, by: *const c_char) -> i32 {
    // SAFETY: the caller vouches for both.
    status(&guarded(|| unsafe {
        instance(perfmon)?.name_barrier(text(by, "name")?);
        Ok(())
    }))
}
