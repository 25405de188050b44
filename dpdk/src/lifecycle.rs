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

use perfmon_plugin::internal::attach::is_attached;

use crate::control::Guards;
use crate::dpdk::Dpdk;
use crate::eal::{self, Eal};
use crate::host::Host;
use crate::output::{say_not_measured, say_of_program};
use crate::scanner::{EPOCH, PROCESS_OFFSET, Scanner};
use crate::settings::{self, Settings};
use crate::{bursts, control, lcores, loader, stubs};

static LOADED: OnceLock<(Eal, Settings)> = OnceLock::new();
static DPDK: OnceLock<Result<Dpdk, String>> = OnceLock::new();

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
            if is_attached() {
                return;
            }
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
    // SAFETY: it is new.
    unsafe { eal.set_listed(&eal.make_bus([scan, probe, cleanup]), true) };
    Ok(())
}

/// The first call that gets this far decides.
pub fn examine(eal: &'static Eal) -> Result<&'static Dpdk, String> {
    // SAFETY: those are the stubs, and `DPDK` is made once.
    let examine = || unsafe { Dpdk::examine(eal, stubs::first_address(), bursts::vhost_stubs()) };
    DPDK.get_or_init(examine).as_ref().map_err(String::clone)
}

/// EAL has loaded its drivers, and has no ports yet. The program may call this again.
extern "C" fn scan() -> c_int {
    guarded(|| {
        if let (None, Some((eal, _))) = (DPDK.get(), LOADED.get()) {
            settings::withhold_from_children();
            match examine(eal) {
                Ok(dpdk) => dpdk.guards.iter().for_each(Guards::put_in),
                Err(reason) => say_not_measured(reason),
            }
        }
    })
}

/// EAL has its memory and its lcores. The program may call this again too.
extern "C" fn probe() -> c_int {
    static STARTED: OnceLock<()> = OnceLock::new();
    guarded(|| {
        if let (Some(Ok(dpdk)), Some((_, settings))) = (DPDK.get(), LOADED.get()) {
            STARTED.get_or_init(|| {
                loader::touch_own_pages();
                Host::start(dpdk, settings);
                lcores::add_all(dpdk.eal);
                follow_forks_and_exit();
            });
        }
    })
}

/// For once, after an instance has been made.
pub fn follow_forks_and_exit() {
    // SAFETY: the handlers are never unloaded.
    unsafe {
        libc::atexit(at_exit);
        // After the instance's own, whose lock a scan may take.
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    }
}

pub extern "C" fn cleanup() -> c_int {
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
/// Nobody has asked to measure the child of a process that was attached.
extern "C" fn in_child() {
    EPOCH.restart();
    PROCESS_OFFSET.store(0, Relaxed);
    control::forget_calls_in_child();
    if let Ok(Some(scanner)) = HELD_OVER_FORK.try_with(Cell::take) {
        match Host::latest().is_some_and(|host| host.is_attached) {
            true => scanner.unwrap_bursts(),
            false => scanner.wrap_bursts_in_child(),
        }
    }
}
