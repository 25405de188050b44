//! The moments at which the library acts: its loading, EAL's start and cleanup, a fork, the exit.
//!
//! EAL tells its buses when it starts and cleans up, in a static program too. So we are a bus with
//! no devices, and need handle no signal. Only for a DPDK that a plugin brings do we stand in
//! front of `rte_eal_init`, since nothing else tells when that has been loaded.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::panic::{UnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{MutexGuard, Once, OnceLock};

use crate::dpdk::Dpdk;
use crate::eal::{self, Eal};
use crate::host::Host;
use crate::output::{say_not_measured, say_of_program};
use crate::scanner::{EPOCH, PROCESS_OFFSET, Scanner};
use crate::settings::{self, Settings};
use crate::{bursts, control, lcores, loader, stubs};

static LOADED: OnceLock<(Eal, Settings)> = OnceLock::new();
static DPDK: OnceLock<Option<Dpdk>> = OnceLock::new();

/// A fault of ours must not fail the program's call.
fn guarded(work: impl FnOnce() + UnwindSafe) -> c_int {
    let _ = catch_unwind(work);
    0
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        guarded(|| {
            // SAFETY: the program has not begun, or else it is in EAL's start.
            let is_first = unsafe { settings::claim_first() };
            if !join_dpdk() && is_first {
                say_of_program(
                    "has no DPDK so far, or hides it (link with --export-dynamic). \
                     A DPDK that it loads or starts will be measured",
                );
            }
        });
    }
    on_load
};

/// Joins a DPDK that has been loaded since this library was, and then starts it.
///
/// # Safety
/// As for DPDK's own.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rte_eal_init(count: c_int, arguments: *mut *mut c_char) -> c_int {
    type Init = unsafe extern "C-unwind" fn(c_int, *mut *mut c_char) -> c_int;
    let Ok(Some(init)) = catch_unwind(|| loader::function_behind_ours(c"rte_eal_init")) else {
        return -1;
    };
    guarded(|| _ = join_dpdk());
    // SAFETY: that is its type, and the caller vouches for the arguments.
    unsafe { std::mem::transmute::<*mut c_void, Init>(init.as_ptr())(count, arguments) }
}

/// Returns whether the process has a DPDK. The first time that it has, we become one of its buses.
fn join_dpdk() -> bool {
    static JOINED: Once = Once::new();
    let Some(version) = eal::version() else {
        return false;
    };
    JOINED.call_once(|| register_bus(&version).unwrap_or_else(say_not_measured));
    true
}

fn register_bus(version: &str) -> Result<(), String> {
    if loader::has_perfmon() {
        return Err("perfmon is already linked into it, so use it through its own socket".into());
    }
    let eal = Eal::find(version)?;
    let (eal, _) = LOADED.get_or_init(|| (eal, Settings::read()));
    extern "C" fn no_device() -> *const c_void {
        std::ptr::null()
    }
    let layout = eal.release.bus;
    let bus = vec![std::ptr::null::<()>(); layout.words].leak();
    bus[layout.name] = c"perfmon".as_ptr().cast();
    bus[layout.scan] = scan as _;
    bus[layout.probe] = probe as _;
    bus[layout.find_device] = no_device as _;
    bus[layout.iterate_devices] = no_device as _;
    bus[layout.cleanup] = cleanup as _;
    // SAFETY: it is a whole bus, which is never freed.
    unsafe { (eal.register_bus)(bus.as_mut_ptr().cast()) };
    Ok(())
}

fn examine(eal: &'static Eal) -> Result<Dpdk, String> {
    settings::withhold_from_children();
    // SAFETY: those are the stubs, and `DPDK` is made once.
    unsafe { Dpdk::examine(eal, stubs::first_address(), bursts::vhost_stubs()) }
}

/// EAL has loaded its drivers, and has no ports yet. The program may call this again.
extern "C" fn scan() -> c_int {
    guarded(|| {
        DPDK.get_or_init(|| examine(&LOADED.get()?.0).map_err(say_not_measured).ok());
    })
}

/// EAL has its memory and its lcores. The program may call this again too.
extern "C" fn probe() -> c_int {
    static STARTED: OnceLock<()> = OnceLock::new();
    guarded(|| {
        if let (Some(Some(dpdk)), Some((_, settings))) = (DPDK.get(), LOADED.get()) {
            STARTED.get_or_init(|| {
                loader::touch_own_pages();
                Host::start(dpdk, settings);
                lcores::add_all(dpdk.eal);
                // SAFETY: the handlers are never unloaded.
                unsafe {
                    libc::atexit(at_exit);
                    // After the instance's own, whose lock a scan may take.
                    libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
                }
            });
        }
    })
}

extern "C" fn cleanup() -> c_int {
    guarded(|| Host::current().into_iter().for_each(Host::end))
}

extern "C" fn at_exit() {
    cleanup();
}

thread_local! {
    /// A child would find DPDK's lock taken for ever, if it were made in the middle of a scan.
    static HELD_OVER_FORK: Cell<Option<MutexGuard<'static, Scanner>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    let _ = HELD_OVER_FORK.try_with(|held| held.set(Host::current().map(Host::scanner)));
}

extern "C" fn in_parent() {
    if let Ok(Some(mut scanner)) = HELD_OVER_FORK.try_with(Cell::take) {
        scanner.note_fork();
    }
}

/// The child has none of our threads. With stubs in its ports, its first burst makes it a host.
extern "C" fn in_child() {
    EPOCH.restart();
    PROCESS_OFFSET.store(0, Relaxed);
    control::forget_calls_in_child();
    if let Ok(Some(scanner)) = HELD_OVER_FORK.try_with(Cell::take) {
        scanner.wrap_bursts_in_child();
    }
}
