//! The stubs, and the handlers that they jump to with their own number as a fifth argument.

use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::ffi::c_void;
use std::mem::transmute;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use perfmon_plugin::internal::{Outcome, Tracing};

use crate::bindings::{NO_KEY, Pool, STUB_SIZE, STUBS_A_POOL, binding, replace};
use crate::host::Host;
use crate::scanner::{EPOCH, PROCESS_OFFSET};
use crate::worker::{Cached, Thread};

// A thread may be cancelled in a driver's system call, and then unwinds through these.
type BurstFunction = unsafe extern "C-unwind" fn(usize, usize, u16) -> u16;
type NodeFunction = unsafe extern "C-unwind" fn(usize, usize, usize, u16) -> u16;

macro_rules! stubs {
    ($($instruction:literal,)*) => {
        global_asm!(
            ".pushsection .text.perfmon_stubs, \"ax\"",
            ".balign {size}",
            ".globl perfmon_stubs",
            ".hidden perfmon_stubs",
            "perfmon_stubs:",
            ".set .Lnumber, 0",
            ".irp handler, {rx}, {tx}, {node}",
            ".rept {count}",
            $($instruction,)*
            ".balign {size}",
            ".set .Lnumber, .Lnumber + 1",
            ".endr",
            ".endr",
            ".type perfmon_stubs, %function",
            ".size perfmon_stubs, . - perfmon_stubs",
            ".popsection",
            // Rust's own thread-local variables cost a call in a shared library.
            ".pushsection .tbss, \"awT\", %nobits",
            ".balign 16",
            ".globl perfmon_local",
            ".hidden perfmon_local",
            ".type perfmon_local, %tls_object",
            "perfmon_local: .zero {local}",
            ".popsection",
            size = const STUB_SIZE,
            count = const STUBS_A_POOL,
            local = const size_of::<Local>(),
            rx = sym burst::<false>,
            tx = sym burst::<true>,
            node = sym node,
        );
    };
}

#[cfg(target_arch = "x86_64")]
stubs!("endbr64", "mov r8d, offset .Lnumber", r"jmp \handler",);
// The first is `bti c`.
#[cfg(target_arch = "aarch64")]
stubs!("hint 34", "mov w4, .Lnumber", r"b \handler",);

unsafe extern "C" {
    fn perfmon_stubs();
}

#[inline(always)]
pub fn first_address() -> usize {
    (perfmon_stubs as *const ()).expose_provenance()
}

/// The state of a thread in a stub. A bond's bursts on its members count as the bond's.
const IN_A_CALL: u64 = u64::MAX;
/// It is added to the epoch after a node. After a burst `application` is open, and nothing is added.
const AFTER_A_NODE: u64 = 1;

/// Each thread's, and all zeros at first.
struct Local {
    /// The epoch of its last call, and then `thread` is set; or else 0 or [`IN_A_CALL`].
    state: Cell<u64>,
    thread: Cell<*const Thread>,
}

#[inline(always)]
fn local<'a>() -> &'a Local {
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
    fn attached(&self, last_state: u64, epoch: u64) -> Option<&Thread> {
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
fn aside<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    // SAFETY: it is this thread's own variable.
    unsafe {
        let errno = *libc::__errno_location();
        let result = catch_unwind(AssertUnwindSafe(work));
        *libc::__errno_location() = errno;
        result.ok()?
    }
}

/// # Safety
/// The stub has been bound to a function of this type.
#[inline(always)]
unsafe fn function_of<F>(stub: u32) -> F {
    // SAFETY: passed on from the caller.
    unsafe { std::mem::transmute_copy(&binding(stub).function.load(Relaxed)) }
}

#[inline(always)]
const fn pool_of(is_tx: bool) -> Pool {
    if is_tx { Pool::Tx } else { Pool::Rx }
}

type Handler = unsafe extern "C-unwind" fn(usize, usize, u16, usize, u32) -> u16;

/// To receive and to send. Each handler is right whatever runs, and quick for one kind of tracing.
static HANDLERS: [AtomicPtr<()>; 2] = [
    AtomicPtr::new(burst_for::<false, 0> as *mut ()),
    AtomicPtr::new(burst_for::<true, 0> as *mut ()),
];
const TRACINGS: [Tracing; 3] = [Tracing::Off, Tracing::Spans, Tracing::Times];

fn choose_handler<const IS_TX: bool>(tracing: Tracing) {
    let handler: Handler = match tracing {
        Tracing::Off => burst_for::<IS_TX, 0>,
        Tracing::Spans => burst_for::<IS_TX, 1>,
        Tracing::Times => burst_for::<IS_TX, 2>,
    };
    let (chosen, handler) = (&HANDLERS[usize::from(IS_TX)], handler as *mut ());
    // Even a store of the same would take the cache line from the other workers.
    if chosen.load(Relaxed) != handler {
        chosen.store(handler, Relaxed);
    }
}

unsafe extern "C-unwind" fn burst<const IS_TX: bool>(
    queue: usize,
    packets: usize,
    count: u16,
    unused: usize,
    stub: u32,
) -> u16 {
    let handler = HANDLERS[usize::from(IS_TX)].load(Relaxed);
    // SAFETY: it is a handler, and the program calls a stub as it would the function.
    unsafe { transmute::<*mut (), Handler>(handler)(queue, packets, count, unused, stub) }
}

/// `TRACING` is a place in [`TRACINGS`].
unsafe extern "C-unwind" fn burst_for<const IS_TX: bool, const TRACING: usize>(
    queue: usize,
    packets: usize,
    count: u16,
    _: usize,
    stub: u32,
) -> u16 {
    let (local, tracing) = (local(), TRACINGS[TRACING]);
    // SAFETY: as in `burst`. In an epoch the thread is set, and the hook is its own.
    unsafe {
        if local.state.get() == EPOCH.get()
            && let thread = &*local.thread.get()
            && let Some(entry) = thread.cached(stub, queue)
        {
            local.state.set(IN_A_CALL);
            let application = thread.application_outcome(IS_TX && count != 0);
            if !thread
                .hook
                .try_switch(tracing, application, entry.get().node)
            {
                return burst_through_hook::<IS_TX>(queue, packets, count, thread, entry);
            }
            let moved =
                transmute::<usize, BurstFunction>(entry.get().function)(queue, packets, count);
            if !thread
                .hook
                .try_switch(tracing, Outcome::of(moved.into()), thread.application)
            {
                return after_burst::<IS_TX>(thread, moved);
            }
            return leave_burst::<IS_TX>(thread, moved);
        }
        burst_slowly::<IS_TX>(queue, packets, count, stub)
    }
}

/// For a burst that is measured, that follows a sample of `application`, or that has something to
/// tell a profile or a watch.
#[inline(never)]
unsafe extern "C-unwind" fn burst_through_hook<const IS_TX: bool>(
    queue: usize,
    packets: usize,
    count: u16,
    thread: &Thread,
    entry: &Cell<Cached>,
) -> u16 {
    let application = thread.application_outcome(IS_TX && count != 0);
    thread.hook.switch(application, entry.get().node);
    // SAFETY: as in `burst`.
    let moved =
        unsafe { transmute::<usize, BurstFunction>(entry.get().function)(queue, packets, count) };
    after_burst::<IS_TX>(thread, moved)
}

#[inline(never)]
extern "C" fn after_burst<const IS_TX: bool>(thread: &Thread, moved: u16) -> u16 {
    thread.hook.end(moved.into());
    // Between the two, so that it is in no sample.
    thread.take_packets(pool_of(IS_TX), moved);
    thread.hook.begin(thread.application);
    local().state.set(thread.epoch.get());
    moved
}

#[inline(always)]
fn leave_burst<const IS_TX: bool>(thread: &Thread, moved: u16) -> u16 {
    thread.take_packets(pool_of(IS_TX), moved);
    local().state.set(thread.epoch.get());
    moved
}

#[cold]
#[inline(never)]
unsafe extern "C-unwind" fn burst_slowly<const IS_TX: bool>(
    queue: usize,
    packets: usize,
    count: u16,
    stub: u32,
) -> u16 {
    let (local, epoch) = (local(), EPOCH.get());
    // SAFETY: as in `burst`.
    let (port, function) = unsafe {
        (
            binding(stub).key.load(Relaxed),
            function_of::<BurstFunction>(stub),
        )
    };
    let last_state = local.state.replace(IN_A_CALL);
    if last_state == IN_A_CALL {
        // SAFETY: as in `burst`.
        return unsafe { function(queue, packets, count) };
    }
    let found = aside(|| {
        let thread = local.attached(last_state, epoch)?;
        if PROCESS_OFFSET.load(Relaxed) != 0 {
            thread.restart();
            return None;
        }
        let is_open = last_state != 0 && last_state & AFTER_A_NODE == 0;
        thread.enter_epoch(is_open, IS_TX && count != 0, epoch);
        // SAFETY: this is that burst.
        let node = unsafe { thread.find_node(port, pool_of(IS_TX), queue) }.unwrap_or(NO_KEY);
        thread.cache(stub, function as usize, queue, node);
        Some((thread, node))
    });
    if let Some((thread, node)) = found {
        thread.hook.begin(node);
        if let Some(tracing) = thread.hook.tracing() {
            choose_handler::<IS_TX>(tracing);
        }
    }
    // SAFETY: as in `burst`.
    let moved = unsafe { function(queue, packets, count) };
    match found {
        Some((thread, _)) => return after_burst::<IS_TX>(thread, moved),
        None => local.state.set(0),
    }
    moved
}

unsafe extern "C-unwind" fn node(
    graph: usize,
    node: usize,
    objects: usize,
    count: u16,
    stub: u32,
) -> u16 {
    let (local, state) = (local(), EPOCH.get() + AFTER_A_NODE);
    // SAFETY: as in `burst`.
    unsafe {
        if local.state.get() != state {
            return node_slowly(graph, node, objects, count, stub);
        }
        local.state.set(IN_A_CALL);
        let returned = measure_node(&*local.thread.get(), graph, node, objects, count, stub);
        local.state.set(state);
        returned
    }
}

#[inline(always)]
unsafe fn measure_node(
    thread: &Thread,
    graph: usize,
    node: usize,
    objects: usize,
    count: u16,
    stub: u32,
) -> u16 {
    // SAFETY: passed on from the caller, whose own hook it is. The scanner found `process` there.
    unsafe {
        let (id, function) = (
            binding(stub).key.load(Relaxed),
            function_of::<NodeFunction>(stub),
        );
        thread.hook.begin(id);
        let returned = function(graph, node, objects, count);
        // Only a source is given nothing. Any other node has handled what it was given.
        thread
            .hook
            .end(if count == 0 { returned } else { count }.into());
        let process: &AtomicUsize =
            &*std::ptr::with_exposed_provenance(node + PROCESS_OFFSET.load(Relaxed));
        if process.load(Relaxed) != first_address() + stub as usize * STUB_SIZE {
            wrap_again(thread, process, id);
        }
        returned
    }
}

/// A node may replace its own function, and the scanner would not notice in time for its next call.
#[cold]
#[inline(never)]
fn wrap_again(thread: &Thread, process: &AtomicUsize, id: u32) {
    let (stubs, function) = (thread.host.dpdk.stubs, process.load(Relaxed));
    // An idle hook means that it was the scanner, taking the stubs out.
    if function != 0 && stubs.at(function).is_none() && !thread.hook.is_idle() {
        replace(
            process,
            function,
            stubs.bind(Pool::Node, id, function).unwrap_or(function),
        );
    }
}

#[cold]
#[inline(never)]
unsafe extern "C-unwind" fn node_slowly(
    graph: usize,
    node: usize,
    objects: usize,
    count: u16,
    stub: u32,
) -> u16 {
    let (local, epoch) = (local(), EPOCH.get());
    // SAFETY: as in `burst`.
    let run_bare = || unsafe { function_of::<NodeFunction>(stub)(graph, node, objects, count) };
    let last_state = local.state.replace(IN_A_CALL);
    if last_state == IN_A_CALL {
        return run_bare();
    }
    // The stubs in a graph that a parent wrapped have that parent's ids.
    let thread = aside(|| {
        local
            .attached(last_state, epoch)
            .filter(|_| PROCESS_OFFSET.load(Relaxed) != 0)
    });
    let (returned, state) = match thread {
        Some(thread) => {
            thread.restart();
            // SAFETY: as in `burst`.
            (
                unsafe { measure_node(thread, graph, node, objects, count, stub) },
                epoch + AFTER_A_NODE,
            )
        }
        None => (run_bare(), 0),
    };
    local.state.set(state);
    returned
}
