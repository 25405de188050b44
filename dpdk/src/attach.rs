//! Joins a program that is already running, for `perfmon attach`, and leaves it again.
//!
//! The instance and its workers stay for a later attach, so no worker ever has to free them.

use std::error::Error;
use std::ffi::c_int;
use std::panic::catch_unwind;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use perfmon_plugin::Perfmon;
use perfmon_plugin::internal::attach::ERROR_BYTES;
use perfmon_plugin::internal::thread;

use crate::control::Guards;
use crate::eal::{self, Bus, Eal};
use crate::host::Host;
use crate::pollers::Pollers;
use crate::settings::Settings;
use crate::{lifecycle, loader, output};

/// The threads that run for much of this time are made workers at once, so that their first call is quick.
const FINDING_POLLERS: Duration = Duration::from_millis(20);

struct Attached {
    host: &'static Host,
    perfmon: Arc<Perfmon>,
    /// By it EAL tells us to stop reading its memory.
    bus: Bus,
}

static ATTACHED: OnceLock<Attached> = OnceLock::new();
/// 1 from the start of an attach to the end of its detach. The `perfmon` program reads it.
#[unsafe(export_name = "perfmon_attach_state")]
static STATE: AtomicU32 = AtomicU32::new(0);

/// Why the last attach failed. The `perfmon` program empties it, and reads it.
#[unsafe(export_name = "perfmon_attach_error")]
static ERROR: [AtomicU8; ERROR_BYTES] = [const { AtomicU8::new(0) }; _];

/// Runs on a thread that was borrowed, so it leaves the work to a new one.
#[unsafe(no_mangle)]
extern "C" fn perfmon_attach() {
    let _ = catch_unwind(|| {
        if Host::latest().is_some() && Host::current().is_none() {
            return fail("it is the child of a process that was attached, and cannot be measured");
        }
        if STATE.swap(1, SeqCst) != 0 {
            return;
        }
        let work = || match catch_unwind(attach) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => fail(&error.to_string()),
            Err(_) => fail("perfmon met a fault of its own"),
        };
        if let Err(error) = thread::spawn("perfmon-attach", work) {
            fail(&error.to_string());
        }
    });
}

fn fail(reason: &str) {
    let bytes = &reason.as_bytes()[..reason.floor_char_boundary(ERROR_BYTES - 1)];
    // The first byte comes last, since a reader takes it for the sign.
    for (place, byte) in ERROR[..=bytes.len()].iter().enumerate().rev() {
        byte.store(bytes.get(place).copied().unwrap_or(0), SeqCst);
    }
    // A scanner that has started does this as it ends.
    if !Host::current().is_some_and(Host::is_scanning) {
        STATE.store(0, SeqCst);
    }
}

fn attach() -> Result<(), Box<dyn Error>> {
    let Attached { host, perfmon, bus } = match ATTACHED.get() {
        Some(attached) => attached,
        None => {
            let first = first_attach()?;
            ATTACHED.get_or_init(|| first)
        }
    };
    let mut pollers = Pollers::new(host.dpdk);
    pollers.add_now(perfmon);
    std::thread::sleep(FINDING_POLLERS);
    pollers.add_now(perfmon);

    host.start_scanner(perfmon, after_the_scanner)?;
    // SAFETY: it was taken out when the last scanner ended, and this one cannot end for a detach yet.
    unsafe { host.dpdk.eal.set_listed(bus, true) };
    host.dpdk.guards.iter().for_each(Guards::put_in);
    let socket = perfmon.listen_anywhere().inspect_err(|_| host.detach())?;
    output::log(format_args!(
        "attached, and listening on {}; `perfmon detach` undoes it",
        socket.display()
    ));
    Ok(())
}

fn first_attach() -> Result<Attached, Box<dyn Error>> {
    extern "C" fn nothing() -> c_int {
        0
    }
    static FOUND: OnceLock<(Eal, Settings)> = OnceLock::new();
    let eal = Eal::find(&eal::version().ok_or("it shows no DPDK")?)?;
    let (eal, settings) = FOUND.get_or_init(|| (eal, Settings::none()));
    let (host, perfmon) = Host::new(lifecycle::examine(eal)?, settings)?;
    perfmon.on_detach(|| host.detach());
    loader::touch_own_pages();
    lifecycle::follow_forks_and_exit();
    Ok(Attached {
        host,
        perfmon,
        bus: eal.make_bus([nothing, nothing, lifecycle::cleanup]),
    })
}

/// If the program is ending instead, EAL may be walking its buses.
fn after_the_scanner(is_detached: bool) {
    if let Some(Attached { host, bus, .. }) = ATTACHED.get().filter(|_| is_detached) {
        host.dpdk.guards.iter().for_each(Guards::take_out);
        // SAFETY: a detach can only come after the attach has listed it.
        unsafe { host.dpdk.eal.set_listed(bus, false) };
        STATE.store(0, SeqCst);
    }
}
