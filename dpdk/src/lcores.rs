//! Makes each lcore a worker before it forwards. Its first call of a stub then finds its events
//! open and its table mapped, and only claims them.

use std::ffi::{c_int, c_uint, c_void};
use std::panic::catch_unwind;
use std::sync::{Arc, PoisonError};

use perfmon_plugin::Perfmon;
use perfmon_plugin::internal::thread;

use crate::eal::Eal;
use crate::host::Host;
use crate::worker::{Thread, own_name};

/// For the main lcore, at EAL's start.
pub fn add_all(eal: &Eal) {
    extern "C" fn job(lcore: *mut c_void) -> c_int {
        let lcore = (lcore.addr() as u32).checked_sub(1);
        let _ = catch_unwind(|| add_self(lcore));
        0
    }
    extern "C" fn begins(_: c_uint, nothing: *mut c_void) -> c_int {
        job(nothing)
    }
    extern "C" fn ends(_: c_uint, _: *mut c_void) {
        let _ = catch_unwind(|| instance().inspect(|perfmon| perfmon.remove_thread(thread::id())));
    }
    eal.on_each_lcore(job);
    eal.follow_lcores(begins, ends);
}

fn instance() -> Option<Arc<Perfmon>> {
    Host::current()?.perfmon.upgrade()
}

fn add_self(launched: Option<u32>) {
    if let (Some(host), Some(lcore)) = (Host::current(), launched) {
        host.lcores
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push((lcore, thread::id()));
    }
    if let Some(perfmon) = instance() {
        // It may be a worker already. After any other failure, its first call tries again and says why.
        let _ = perfmon.add_thread(&own_name(), thread::id());
        // A thread's first blocks cost it an arena and fresh pages.
        drop(std::hint::black_box(vec![1u8; 4 * size_of::<Thread>()]));
    }
}
