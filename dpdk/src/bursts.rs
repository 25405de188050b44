//! What a thread does around each burst.
//!
//! While it is working and nothing is measured, a burst goes the quick way, which calls nothing but
//! the driver. Otherwise it goes the careful way, and the first on each queue in an epoch the slow one.

use std::ffi::c_int;
use std::mem::transmute;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use perfmon_plugin::internal::Tracing;

use crate::bindings::{NO_KEY, Pool, binding};
use crate::dpdk::Dpdk;
use crate::local::{AFTER_A_NODE, CAREFUL, IN_A_CALL, aside, local};
use crate::queue::{Device, Family, Queue};
use crate::rounds::Request;
use crate::scanner::{EPOCH, PROCESS_OFFSET};
use crate::vhost;
use crate::worker::Thread;

/// As they come in registers. They stay there on the way to the careful path.
type Arguments = [usize; 5];

/// A burst's arguments, and what they mean.
trait Burst: Copy {
    const IS_SEND: bool;
    const POOL: Pool = if Self::IS_SEND { Pool::Tx } else { Pool::Rx };

    fn new(arguments: Arguments) -> Self;
    /// Two numbers that tell its queue and its function from all others.
    fn key(self) -> (u32, usize);
    /// The packets that it is given, if it is a send.
    fn count(self) -> u16;
    /// The program's own function.
    unsafe fn function(self) -> usize;
    unsafe fn call(self, function: usize) -> u16;
    /// For the thread that is making it.
    unsafe fn queue(self, dpdk: &Dpdk) -> Option<Queue>;

    /// Whether it asks its driver to wait for packets.
    unsafe fn may_wait(self, _dpdk: &Dpdk) -> bool {
        false
    }

    #[inline(always)]
    fn request(self) -> Request {
        Request {
            is_send: Self::IS_SEND,
            is_offering: Self::IS_SEND && self.count() != 0,
        }
    }
}

/// One through a table of devices. Each family's has its queue first and its count third.
#[derive(Clone, Copy)]
struct DeviceBurst<const IS_SEND: bool> {
    arguments: [usize; 4],
    stub: u32,
}

// A thread may be cancelled in a driver's system call, and then unwinds through these.
type DeviceFunction = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> u16;
type VhostFunction = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize) -> u16;

/// # Safety
/// The program has called a stub as it would the function that the stub is bound to.
impl<const IS_SEND: bool> Burst for DeviceBurst<IS_SEND> {
    const IS_SEND: bool = IS_SEND;

    #[inline(always)]
    fn new([a, b, c, d, stub]: Arguments) -> Self {
        let (arguments, stub) = ([a, b, c, d], stub as u32);
        Self { arguments, stub }
    }

    #[inline(always)]
    fn key(self) -> (u32, usize) {
        (self.stub, self.arguments[0])
    }

    #[inline(always)]
    fn count(self) -> u16 {
        self.arguments[2] as u16
    }

    unsafe fn function(self) -> usize {
        // SAFETY: passed on from the caller.
        unsafe { binding(self.stub) }.function.load(Relaxed)
    }

    #[inline(always)]
    unsafe fn call(self, function: usize) -> u16 {
        let [a, b, c, d] = self.arguments;
        // SAFETY: passed on from the caller. A function ignores the arguments that it does not have.
        unsafe { transmute::<usize, DeviceFunction>(function)(a, b, c, d) }
    }

    unsafe fn queue(self, dpdk: &Dpdk) -> Option<Queue> {
        // SAFETY: passed on from the caller.
        unsafe {
            let (device, pool) = (
                Device::from_key(binding(self.stub).key.load(Relaxed)),
                Self::POOL,
            );
            let number = dpdk.devices.queue_number(device, pool, self.arguments[0])?;
            Some(Queue {
                device,
                pool,
                number,
            })
        }
    }

    unsafe fn may_wait(self, dpdk: &Dpdk) -> bool {
        // SAFETY: passed on from the caller.
        let device = Device::from_key(unsafe { binding(self.stub) }.key.load(Relaxed));
        if IS_SEND || device.family != Family::Event {
            return false;
        }
        let (offset, stub) = (
            dpdk.eal.release.events.dequeue_burst,
            dpdk.stubs.address_of(self.stub),
        );
        let timeout = if dpdk.devices.has_at(device, offset, stub) {
            3
        } else {
            2
        };
        self.arguments[timeout] != 0
    }
}

/// One of vhost-user's. It has the device, the ring, a pool if it receives, the packets and their count.
#[derive(Clone, Copy)]
struct VhostBurst<const IS_SEND: bool>(Arguments);

/// # Safety
/// The program has called the stub as it would the library's function.
impl<const IS_SEND: bool> Burst for VhostBurst<IS_SEND> {
    const IS_SEND: bool = IS_SEND;

    #[inline(always)]
    fn new(arguments: Arguments) -> Self {
        Self(arguments)
    }

    #[inline(always)]
    fn key(self) -> (u32, usize) {
        let (device, ring) = (self.0[0] as u32 as usize, self.0[1] as u16 as usize);
        // No stub has such a number.
        (u32::MAX - 1 - u32::from(IS_SEND), device << 16 | ring)
    }

    #[inline(always)]
    fn count(self) -> u16 {
        self.0[3] as u16
    }

    unsafe fn function(self) -> usize {
        vhost::FUNCTIONS[usize::from(IS_SEND)].load(Relaxed)
    }

    #[inline(always)]
    unsafe fn call(self, function: usize) -> u16 {
        let [a, b, c, d, e] = self.0;
        // SAFETY: as for a device.
        unsafe { transmute::<usize, VhostFunction>(function)(a, b, c, d, e) }
    }

    /// A queue has a ring for each direction.
    unsafe fn queue(self, _: &Dpdk) -> Option<Queue> {
        Some(Queue {
            device: Device::new(Family::Vhost, (self.0[0] as c_int).try_into().ok()?),
            pool: Self::POOL,
            number: self.0[1] as u16 / 2,
        })
    }
}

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
                0 => make::<VhostBurst<IS_SEND>>(arguments, Tracing::Off),
                1 => make::<VhostBurst<IS_SEND>>(arguments, Tracing::Spans),
                _ => make::<VhostBurst<IS_SEND>>(arguments, Tracing::Times),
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
const TRACINGS: [Tracing; 3] = [Tracing::Off, Tracing::Spans, Tracing::Times];

fn choose_handlers(tracing: Tracing) {
    let (place, handlers): (_, [Handler; 2]) = match tracing {
        Tracing::Off => (0, [handler::<false, 0>, handler::<true, 0>]),
        Tracing::Spans => (1, [handler::<false, 1>, handler::<true, 1>]),
        Tracing::Times => (2, [handler::<false, 2>, handler::<true, 2>]),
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
unsafe fn make<B: Burst>(arguments: Arguments, tracing: Tracing) -> u16 {
    let (burst, [a, b, c, d, e]) = (B::new(arguments), arguments);
    let (local, (stub, queue)) = (local(), burst.key());
    // SAFETY: passed on from the caller. In an epoch the thread is set, and with nothing added to
    // the epoch it is quick.
    unsafe {
        if local.state.get() == EPOCH.get()
            && let thread = &*local.thread.get()
            && let Some(entry) = thread.cached(stub, queue)
            && thread.rounds.try_begin_burst(tracing, entry.get().node)
        {
            local.state.set(IN_A_CALL);
            let moved = burst.call(entry.get().function);
            if !thread
                .rounds
                .try_end_burst(tracing, B::IS_SEND, entry.get().node, moved)
            {
                return end_carefully::<B>(
                    thread,
                    burst.request().is_offering,
                    entry.get().node,
                    moved,
                );
            }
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
    let (local, (stub, queue), request) = (local(), burst.key(), burst.request());
    // SAFETY: as in `make`.
    unsafe {
        if local.state.get() & !CAREFUL == EPOCH.get()
            && let thread = &*local.thread.get()
            && let Some(entry) = thread.cached(stub, queue)
        {
            local.state.set(IN_A_CALL);
            thread
                .rounds
                .end_application(request, thread.shortest_step(entry.get()));
            thread.hook().begin(entry.get().node);
            let moved = burst.call(entry.get().function);
            return end_carefully::<B>(thread, request.is_offering, entry.get().node, moved);
        }
        make_slowly(burst)
    }
}

#[inline(never)]
extern "C-unwind" fn end_carefully<B: Burst>(
    thread: &Thread,
    is_offering: bool,
    node: u32,
    moved: u16,
) -> u16 {
    let request = Request {
        is_send: B::IS_SEND,
        is_offering,
    };
    thread.rounds.end_burst(request, node, moved);
    let added = if thread.rounds.is_quick() { 0 } else { CAREFUL };
    local().state.set(thread.epoch.get() + added);
    moved
}

#[cold]
#[inline(never)]
unsafe fn make_slowly<B: Burst>(burst: B) -> u16 {
    let (local, epoch, (stub, address)) = (local(), EPOCH.get(), burst.key());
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
            burst.request(),
        );
        // SAFETY: this is that burst.
        let node = unsafe {
            let dpdk = thread.host.dpdk;
            thread
                .waits_in_bursts
                .update(|waits| waits || burst.may_wait(dpdk));
            burst
                .queue(dpdk)
                .and_then(|queue| thread.find_node(queue, address))
        };
        thread.cache(stub, function, address, node.unwrap_or(NO_KEY));
        thread.hook().sync();
        thread.tell();
        Some((thread, node.unwrap_or(NO_KEY)))
    });
    if let Some((thread, node)) = found {
        thread
            .hook()
            .tracing()
            .inspect(|&tracing| choose_handlers(tracing));
        thread.hook().begin(node);
    }
    // SAFETY: as in `make`.
    let moved = unsafe { burst.call(function) };
    match found {
        Some((thread, node)) => {
            return end_carefully::<B>(thread, burst.request().is_offering, node, moved);
        }
        None => local.state.set(0),
    }
    moved
}
