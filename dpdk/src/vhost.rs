//! vhost-user's bursts, which a program such as Open vSwitch calls as ordinary functions.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::imports::Import;
use crate::loader::{self, is_dpdks};

/// To receive and to send.
const NAMES: [&CStr; 2] = [c"rte_vhost_dequeue_burst", c"rte_vhost_enqueue_burst"];
/// What DPDK has called the thread that serves vhost-user's sockets.
pub const THREAD_NAMES: [&str; 2] = ["vhost-events", "dpdk-vhost-evt"];

/// The library's own functions, once it has been found.
pub static FUNCTIONS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

pub struct Vhost {
    /// What stands in for the functions.
    stubs: [usize; 2],
    imports: [Vec<Import>; 2],
    /// Whether the functions are linked into the program, which then calls them directly.
    pub is_static: bool,
    socket_path: unsafe extern "C" fn(c_int, *mut c_char, usize) -> c_int,
}

impl Vhost {
    /// None if the program lacks the library.
    pub fn find(stubs: [usize; 2]) -> Option<Self> {
        let [receive, send] = NAMES.map(loader::symbol);
        let functions = [receive?, send?].map(|function| function.as_ptr().expose_provenance());
        for (known, function) in FUNCTIONS.iter().zip(functions) {
            known.store(function, Relaxed);
        }
        Some(Self {
            stubs,
            // DPDK's own drivers call vhost-user within bursts that are wrapped already.
            imports: NAMES.map(|name| Import::find(name, |path| !is_dpdks(path))),
            is_static: !loader::path_of(functions[0]).is_some_and(|path| is_dpdks(&path)),
            // SAFETY: that is its type.
            socket_path: unsafe { loader::function(c"rte_vhost_get_ifname") }?,
        })
    }

    fn each(&self) -> impl Iterator<Item = (&Import, usize)> {
        (0..2).flat_map(|direction| {
            self.imports[direction]
                .iter()
                .map(move |import| (import, direction))
        })
    }

    /// Returns false if a pointer could not be written.
    pub fn wrap(&self) -> bool {
        self.each()
            .all(|(import, direction)| import.set(self.stubs[direction]))
    }

    pub fn unwrap(&self) {
        for (import, direction) in self.each() {
            if import.get() == self.stubs[direction] {
                import.set(FUNCTIONS[direction].load(Relaxed));
            }
        }
    }

    /// The last part of its socket's path, which in Open vSwitch is the port's name.
    ///
    /// # Safety
    /// The caller is in a burst on this device, so that it exists.
    pub unsafe fn name_of(&self, device: u16) -> Option<String> {
        let mut path = [0u8; 256];
        // SAFETY: the buffer has that size.
        if unsafe { (self.socket_path)(device.into(), path.as_mut_ptr().cast(), path.len()) } != 0 {
            return None;
        }
        let path = CStr::from_bytes_until_nul(&path).ok()?.to_string_lossy();
        path.rsplit('/').next().map(String::from)
    }
}
