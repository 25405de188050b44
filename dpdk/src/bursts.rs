//! What a thread does around each burst.
//!
//! While it is working and nothing is measured, a burst goes the quick way, which calls nothing but
//! the driver. Otherwise it goes the careful way, and the first on each queue in an epoch the slow one.
//! Where only drops are wanted of bursts, they go the light way.

use std::mem::transmute;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use perfmon_plugin::internal::Tracing;

use crate::bindings::NO_KEY;
use crate::burst::{Arguments, Batch, Burst, DeviceBurst, VhostBurst};
use crate::host::Host;
use crate::local::{AFTER_A_NODE, CAREFUL, IN_A_CALL, aside, local};
use crate::scanner::{EPOCH, Epoch, IS_LIGHT, PROCESS_OFFSET};
use crate::tallies::{Flow, TallyId};
use crate::worker::Thread;

/// What stands in for vhost-user's functions: to receive, and to send.
pub fn vhost_stubs() -> [usize; 2] {
    unsafe extern "C-unwind" fn stub<const IS_SEND: bool>(
        a: usize,
        b: usize,
        c: usize,
        d: usize,
        e: usize,
    ) -> u16 {
        let arguments = [a, b, c, d, e];
        // SAFETY: the program calls it as it would the function.
        unsafe {
            match TRACING.load(Relaxed) {
                0 => make::<VhostBurst<IS_SEND>>(arguments, TRACINGS[0]),
                1 => make::<VhostBurst<IS_SEND>>(arguments, TRACINGS[1]),
                2 => make::<VhostBurst<IS_SEND>>(arguments, TRACINGS[2]),
                _ => make::<VhostBurst<IS_SEND>>(arguments, TRACINGS[3]),
            }
        }
    }
    [stub::<false> as *const (), stub::<true> as _].map(|stub| stub.expose_provenance())
}

type Handler = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize) -> u16;

/// To receive and to send. Each handler is right whatever runs, and quick for one kind of tracing.
static HANDLERS: [AtomicPtr<()>; 2] = [
    AtomicPtr::new(handler::<false, 0> as *mut ()),
    AtomicPtr::new(handler::<true, 0> as *mut ()),
];
/// The place in [`TRACINGS`] of the kind that they are quick for.
static TRACING: AtomicUsize = AtomicUsize::new(0);
/// None is the light way.
const TRACINGS: [Option<Tracing>; 4] = [
    Some(Tracing::Off),
    Some(Tracing::Spans),
    Some(Tracing::Times),
    None,
];
/// The light bursts of each epoch that look at their queues: more than a round of most threads.
const PROBES: u32 = 32;

fn choose_handlers(tracing: Option<Tracing>) {
    let (place, handlers): (_, [Handler; 2]) = match tracing {
        Some(Tracing::Off) => (0, [handler::<false, 0>, handler::<true, 0>]),
        Some(Tracing::Spans) => (1, [handler::<false, 1>, handler::<true, 1>]),
        Some(Tracing::Times) => (2, [handler::<false, 2>, handler::<true, 2>]),
        None => (3, [handler::<false, 3>, handler::<true, 3>]),
    };
    for (chosen, handler) in HANDLERS.iter().zip(handlers) {
        // Even a store of the same would take the cache line from the other workers.
        if chosen.load(Relaxed) != handler as *mut () {
            chosen.store(handler as *mut (), Relaxed);
            TRACING.store(place, Relaxed);
        }
    }
}

/// Where the stubs of devices jump to.
pub unsafe extern "C-unwind" fn burst<const IS_SEND: bool>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    stub: usize,
) -> u16 {
    let handler = HANDLERS[usize::from(IS_SEND)].load(Relaxed);
    // SAFETY: it is a handler, and the program calls a stub as it would the function.
    unsafe { transmute::<*mut (), Handler>(handler)(a, b, c, d, stub) }
}

unsafe extern "C-unwind" fn handler<const IS_SEND: bool, const PLACE: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    stub: usize,
) -> u16 {
    // SAFETY: as in `burst`.
    unsafe { make::<DeviceBurst<IS_SEND>>([a, b, c, d, stub], TRACINGS[PLACE]) }
}

/// # Safety
/// The program is making this burst.
#[inline(always)]
unsafe fn make<B: Burst>(arguments: Arguments, tracing: Option<Tracing>) -> u16 {
    let (burst, [a, b, c, d, e]) = (B::new(arguments), arguments);
    let (local, (stub, queue)) = (local(), burst.key());
    // SAFETY: passed on from the caller. In an epoch the thread is set, and with nothing added to
    // the epoch it is quick.
    unsafe {
        let Some(tracing) = tracing else {
            return make_lightly::<B>(arguments);
        };
        if local.state.get() == EPOCH.get()
            && let thread = &*local.thread.get()
            && let Some(entry) = thread.cache.at_home(stub, queue)
            && thread.rounds.try_begin_burst(tracing, entry.get().node)
        {
            local.state.set(IN_A_CALL);
            let (batch, moved) = (burst.batch(), burst.call(entry.get().function));
            let is_refused = B::IS_SEND && moved != batch.offered;
            if is_refused
                || !thread
                    .rounds
                    .try_end_burst(tracing, B::IS_SEND, entry.get().node, moved)
            {
                // A quick thread awaits no refusal, so a receive's packets do not matter.
                let array = if B::IS_SEND { batch.array } else { 0 };
                return end_carefully::<B>(
                    thread,
                    entry.get().node,
                    entry.get().tally,
                    array,
                    batch.offered,
                    moved,
                );
            }
            thread.flow.count(B::IS_SEND, moved);
            local.state.set(thread.epoch.get());
            return moved;
        }
        make_carefully::<B>(a, b, c, d, e)
    }
}

#[inline(never)]
unsafe extern "C-unwind" fn make_carefully<B: Burst>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
) -> u16 {
    let burst = B::new([a, b, c, d, e]);
    let (local, (stub, queue), batch) = (local(), burst.key(), burst.batch());
    // SAFETY: as in `make`.
    unsafe {
        if local.state.get() & !CAREFUL == EPOCH.get()
            && let thread = &*local.thread.get()
            && let Some(entry) = thread.cache.find(stub, queue)
        {
            local.state.set(IN_A_CALL);
            thread
                .rounds
                .end_application(batch.request(), thread.shortest_step(entry.get()));
            thread.hook().begin(entry.get().node);
            let moved = burst.call(entry.get().function);
            return end_carefully::<B>(
                thread,
                entry.get().node,
                entry.get().tally,
                batch.array,
                batch.offered,
                moved,
            );
        }
        make_slowly(burst)
    }
}

/// `array` is 0 if its packets do not matter.
#[inline(never)]
unsafe extern "C-unwind" fn end_carefully<B: Burst>(
    thread: &Thread,
    node: u32,
    tally: TallyId,
    array: usize,
    offered: u16,
    moved: u16,
) -> u16 {
    let batch = Batch {
        is_send: B::IS_SEND,
        array,
        offered,
    };
    // SAFETY: as in `make`. Only the bursts of ports have tallies.
    unsafe {
        batch.count_in(
            thread.flow,
            if array == 0 { TallyId::NONE } else { tally },
            moved,
        )
    };
    thread.rounds.end_burst(batch.request(), node, moved);
    let is_quick = thread.rounds.is_quick() && !thread.flow.is_waiting();
    local()
        .state
        .set(thread.epoch.get() + if is_quick { 0 } else { CAREFUL });
    moved
}

#[cold]
#[inline(never)]
unsafe fn make_slowly<B: Burst>(burst: B) -> u16 {
    if IS_LIGHT.load(Relaxed) {
        choose_handlers(None);
        // SAFETY: as in `make`.
        return unsafe { make_lightly_with_care(burst) };
    }
    let (local, epoch, (stub, address), batch) = (local(), EPOCH.get(), burst.key(), burst.batch());
    // SAFETY: as in `make`.
    let function = unsafe { burst.function() };
    let last_state = local.state.replace(IN_A_CALL);
    if last_state == IN_A_CALL {
        // SAFETY: as in `make`.
        return unsafe { burst.call(function) };
    }
    let found = aside(|| {
        let thread = local.attached(last_state, epoch)?;
        if PROCESS_OFFSET.load(Relaxed) != 0 {
            thread.rounds.restart();
            return None;
        }
        thread.begin_slow_burst(
            epoch,
            last_state != 0 && last_state & AFTER_A_NODE == 0,
            batch.request(),
        );
        // SAFETY: this is that burst.
        let (node, tally) = unsafe {
            let (dpdk, queue) = (thread.host.dpdk, burst.queue(thread.host.dpdk));
            thread
                .waits_in_bursts
                .update(|waits| waits || burst.may_wait(dpdk));
            let node = queue.and_then(|queue| thread.find_node(queue, address, burst.count()));
            let tally = queue.map(|queue| burst.look_at_queue(dpdk, queue));
            (node.unwrap_or(NO_KEY), tally.unwrap_or(TallyId::NONE))
        };
        thread.remember(stub, function, address, node, tally);
        thread.hook().sync();
        thread.tell();
        Some((thread, node, tally))
    });
    let Some((thread, node, tally)) = found else {
        // SAFETY: as in `make`.
        let moved = unsafe { burst.call(function) };
        local.state.set(0);
        return moved;
    };
    if let Some(tracing) = thread.hook().tracing() {
        choose_handlers(Some(tracing));
    }
    thread.hook().begin(node);
    // SAFETY: as in `make`.
    unsafe {
        end_carefully::<B>(
            thread,
            node,
            tally,
            batch.array,
            batch.offered,
            burst.call(function),
        )
    }
}

/// # Safety
/// As for `make`.
#[inline(always)]
unsafe fn make_lightly<B: Burst>(arguments: Arguments) -> u16 {
    #[cold]
    #[inline(never)]
    unsafe extern "C-unwind" fn with_care<B: Burst>(
        a: usize,
        b: usize,
        c: usize,
        d: usize,
        e: usize,
    ) -> u16 {
        let burst = B::new([a, b, c, d, e]);
        // SAFETY: as in `make`.
        unsafe {
            if IS_LIGHT.load(Relaxed) {
                return make_lightly_with_care(burst);
            }
            choose_handlers(Some(Tracing::Off));
            make_slowly(burst)
        }
    }
    let (local, burst, [a, b, c, d, e]) = (local(), B::new(arguments), arguments);
    // SAFETY: passed on from the caller. In an epoch the flow is set.
    unsafe {
        if local.light_state.get() != EPOCH.get() {
            return with_care::<B>(a, b, c, d, e);
        }
        local.light_state.set(IN_A_CALL);
        let moved = burst.call(burst.function());
        if B::IS_SEND && moved != burst.count() {
            return end_lightly(burst, moved);
        }
        local.flow.get().unwrap_unchecked().count(B::IS_SEND, moved);
        local.light_state.set(local.light_epoch.get());
        moved
    }
}

#[cold]
#[inline(never)]
unsafe fn make_lightly_with_care<B: Burst>(burst: B) -> u16 {
    let (local, epoch) = (local(), EPOCH.get());
    // SAFETY: as in `make`.
    unsafe {
        if local.light_state.replace(IN_A_CALL) == IN_A_CALL {
            return burst.call(burst.function());
        }
        let last_epoch = local.light_epoch.replace(epoch);
        if Epoch::has_restarted(last_epoch, epoch) {
            local.flow.set(Some(Flow::own()));
        }
        local.probes.update(|probes| {
            if last_epoch == epoch {
                probes.saturating_sub(1)
            } else {
                PROBES
            }
        });
        if !B::IS_SEND
            && local.probes.get() > 0
            && let Some(host) = Host::latest()
        {
            burst
                .queue(host.dpdk)
                .map(|queue| burst.look_at_queue(host.dpdk, queue));
        }
        end_lightly(burst, burst.call(burst.function()))
    }
}

#[cold]
#[inline(never)]
unsafe fn end_lightly<B: Burst>(burst: B, moved: u16) -> u16 {
    let local = local();
    // SAFETY: as in `make_lightly`. Only the bursts of ports have tallies.
    unsafe {
        let flow = local.flow.get().unwrap_unchecked();
        let queue = Host::latest().and_then(|host| burst.queue(host.dpdk));
        burst
            .batch()
            .count_in(flow, queue.map_or(TallyId::NONE, TallyId::of), moved);
        let is_quick = local.probes.get() == 0 && !flow.is_waiting();
        local
            .light_state
            .set(if is_quick { local.light_epoch.get() } else { 0 });
    }
    moved
}
