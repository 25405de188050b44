//! The moments at which the library acts: its loading, EAL's start and cleanup, a fork, the exit.
//!
//! EAL tells its buses when it starts and cleans up, in a static program too. So we are a bus with
//! no devices, and need neither take the place of DPDK's functions nor handle a signal.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::panic::{UnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{MutexGuard, OnceLock};

use crate::bindings::Stubs;
use crate::eal::{self, Eal};
use crate::host::Host;
use crate::output::say_not_measured;
use crate::ports::Ports;
use crate::scanner::{Dpdk, EPOCH, PROCESS_OFFSET, Scanner};
use crate::settings::{self, Settings};
use crate::{lcores, loader, stubs};

static LOADED: OnceLock<(Eal, Settings)> = OnceLock::new();
static DPDK: OnceLock<Option<Dpdk>> = OnceLock::new();

/// `struct rte_bus`, which is the same in every release that we know.
#[repr(C)]
struct Bus {
    links: [usize; 2],
    name: *const c_char,
    scan: extern "C" fn() -> c_int,
    probe: extern "C" fn() -> c_int,
    find_device: extern "C" fn() -> *const c_void,
    from_plug_to_iommu_class: [usize; 8],
    iterate_devices: extern "C" fn() -> *const c_void,
    fault_handlers: [usize; 2],
    cleanup: extern "C" fn() -> c_int,
}

/// A fault of ours must not fail the program's call.
fn guarded(work: impl FnOnce() + UnwindSafe) -> c_int {
    let _ = catch_unwind(work);
    0
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        guarded(|| load().unwrap_or_else(say_not_measured));
    }
    on_load
};

fn load() -> Result<(), String> {
    // SAFETY: the program has not begun, or else it is in EAL's start.
    let is_first = unsafe { settings::claim_first() };
    let Some(version) = eal::version() else {
        let reason = "it has no DPDK, or hides it (link with --export-dynamic). \
                      A DPDK program that it starts will be measured";
        return if is_first { Err(reason.into()) } else { Ok(()) };
    };
    if loader::has_perfmon() {
        return Err("perfmon is already linked into it, so use it through its own socket".into());
    }
    let eal = Eal::find(&version)?;
    let (eal, _) = LOADED.get_or_init(|| (eal, Settings::read()));
    extern "C" fn no_device() -> *const c_void {
        std::ptr::null()
    }
    let bus = Box::new(Bus {
        links: [0; _],
        name: c"perfmon".as_ptr(),
        scan,
        probe,
        find_device: no_device,
        from_plug_to_iommu_class: [0; _],
        iterate_devices: no_device,
        fault_handlers: [0; _],
        cleanup,
    });
    // SAFETY: it is a whole bus, which is never freed.
    unsafe { (eal.register_bus)(Box::into_raw(bus).cast()) };
    Ok(())
}

fn examine(eal: &'static Eal) -> Result<Dpdk, String> {
    settings::withhold_from_children();
    let (ports, has_graph_library) = (
        Ports::find(eal.release)?,
        loader::symbol(c"rte_graph_create").is_some(),
    );
    if ports.is_none() && !has_graph_library {
        return Err("it shows neither DPDK's ports nor its graphs".into());
    }
    // SAFETY: that is the address, and `DPDK` is made once.
    let stubs = unsafe { Stubs::new(stubs::first_address()) };
    Ok(Dpdk {
        eal,
        ports,
        has_graph_library,
        stubs: stubs.map_err(|error| format!("cannot map memory: {error}"))?,
    })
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
    if let Ok(Some(scanner)) = HELD_OVER_FORK.try_with(Cell::take) {
        scanner.wrap_ports_in_child();
    }
}
