//! Keeps our reads of a port's counters apart from the program's own control calls.
//!
//! DPDK has no lock for those. A driver may clear a register as it reads it, talk to its firmware,
//! or walk queues that another call is freeing. So each such call of the program's goes through a
//! guard of ours, and we read only while none is under way.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crate::bindings::Pool;
use crate::imports::Import;
use crate::loader;
use crate::queue::{Device, Family, Queue};
use crate::tallies::TallyId;

/// A driver may call the program back with a lock that our read is waiting for.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> usize;

macro_rules! guarded {
    ($($place:literal $name:literal,)*) => {
        const GUARDED: &[(&CStr, Function)] = &[$(($name, guard::<$place>),)*];
    };
}

const RX_QUEUE_SETUP: usize = 0;
guarded! {
    0 c"rte_eth_rx_queue_setup",
    1 c"rte_eth_tx_queue_setup",
    2 c"rte_eth_dev_start",
    3 c"rte_eth_dev_stop",
    4 c"rte_eth_dev_close",
    5 c"rte_eth_dev_reset",
    6 c"rte_eth_dev_rx_queue_start",
    7 c"rte_eth_dev_rx_queue_stop",
    8 c"rte_eth_dev_tx_queue_start",
    9 c"rte_eth_dev_tx_queue_stop",
    10 c"rte_eth_dev_set_mtu",
    11 c"rte_eth_dev_set_link_up",
    12 c"rte_eth_dev_set_link_down",
    13 c"rte_eth_link_get",
    14 c"rte_eth_link_get_nowait",
    15 c"rte_eth_stats_get",
    16 c"rte_eth_stats_reset",
    17 c"rte_eth_xstats_get",
    18 c"rte_eth_xstats_get_by_id",
    19 c"rte_eth_xstats_reset",
    20 c"rte_dev_remove",
    21 c"rte_eal_hotplug_remove",
}

static FUNCTIONS: [AtomicUsize; GUARDED.len()] = [const { AtomicUsize::new(0) }; _];
/// The program's calls that are under way, and the thread that is reading, or 0.
static CALLS: AtomicUsize = AtomicUsize::new(0);
static READER: AtomicUsize = AtomicUsize::new(0);

fn own_thread() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { libc::pthread_self() as usize }
}

unsafe extern "C-unwind" fn guard<const PLACE: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    CALLS.fetch_add(1, SeqCst);
    wait_for_the_reader();
    if PLACE == RX_QUEUE_SETUP {
        note_size(a as u16, b as u16, c as u16);
    }
    // SAFETY: the program calls it as it would the function, which ignores arguments that it does not have.
    let result = unsafe {
        std::mem::transmute::<usize, Function>(FUNCTIONS[PLACE].load(Relaxed))(a, b, c, d, e, f)
    };
    CALLS.fetch_sub(1, SeqCst);
    result
}

/// A bond reads its members' counters within ours.
fn wait_for_the_reader() {
    let mut began = None;
    while ![0, own_thread()].contains(&READER.load(SeqCst))
        && began.get_or_insert_with(Instant::now).elapsed() < LONGEST_WAIT
    {
        std::thread::yield_now();
    }
}

fn note_size(port: u16, number: u16, descriptors: u16) {
    let (device, pool) = (Device::new(Family::Port, port), Pool::Rx);
    if let Some(tally) = TallyId::of(Queue {
        device,
        pool,
        number,
    })
    .get()
    {
        tally.size.store(descriptors.into(), Relaxed);
    }
}

/// The program's pointers to those functions, each with what it had and its guard.
pub struct Guards {
    imports: Vec<(Import, usize, usize)>,
    are_in: AtomicBool,
}

impl Guards {
    /// None if DPDK is linked into the program, which then calls it directly.
    pub fn find() -> Option<Self> {
        let stats = loader::symbol(c"rte_eth_stats_get")?.as_ptr().addr();
        if !loader::is_dpdks(&loader::path_of(stats)?) {
            return None;
        }
        let mut imports = Vec::new();
        for ((name, guard), function) in GUARDED.iter().zip(&FUNCTIONS) {
            let Some(address) = loader::symbol(name) else {
                continue;
            };
            function.store(address.as_ptr().expose_provenance(), Relaxed);
            for import in Import::find(name, |_| true) {
                let own = import.get();
                imports.push((import, own, (*guard as *const ()).expose_provenance()));
            }
        }
        Some(Self {
            imports,
            are_in: false.into(),
        })
    }

    pub fn put_in(&self) {
        let has_all = self
            .imports
            .iter()
            .all(|(import, _, guard)| import.set(*guard));
        self.are_in.store(has_all, SeqCst);
    }

    pub fn take_out(&self) {
        self.are_in.store(false, SeqCst);
        for (import, own, _) in self
            .imports
            .iter()
            .filter(|(import, _, guard)| import.get() == *guard)
        {
            import.set(*own);
        }
    }

    /// The loader binds a pointer at its first call, and may so have overwritten a guard as that went in.
    pub fn are_in(&self) -> bool {
        self.are_in.load(SeqCst)
            && self
                .imports
                .iter()
                .all(|(import, _, guard)| import.get() == *guard)
    }

    /// Runs `read`, unless the program is in a control call. One thread at a time may do so.
    pub fn alone<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        READER.store(own_thread(), SeqCst);
        let result = (CALLS.load(SeqCst) == 0).then(read);
        READER.store(0, SeqCst);
        result
    }
}

/// The threads that were in calls are the parent's.
pub fn forget_calls_in_child() {
    CALLS.store(0, SeqCst);
}
