//! What we know of the program's DPDK, once that has started.

use std::ffi::{CStr, c_char, c_int, c_uint};

use crate::bindings::Stubs;
use crate::control::Guards;
use crate::devices::Devices;
use crate::eal::Eal;
use crate::loader;
use crate::queue::{Device, Family};
use crate::vhost::Vhost;

/// `RTE_ETH_NAME_MAX_LEN`.
const PORT_NAME_SIZE: usize = 64;

pub struct Dpdk {
    pub eal: &'static Eal,
    pub devices: Devices,
    pub vhost: Option<Vhost>,
    pub has_graph_library: bool,
    pub stubs: Stubs,
    pub find_ring: Option<unsafe extern "C" fn(*const c_char) -> usize>,
    pub count_free: Option<unsafe extern "C" fn(pool: usize) -> c_uint>,
    pub guards: Option<Guards>,
    port_name: Option<unsafe extern "C" fn(u16, *mut c_char) -> c_int>,
    crypto_name: Option<extern "C" fn(u8) -> *const c_char>,
}

impl Dpdk {
    /// For a time when EAL has loaded its drivers. It changes nothing.
    ///
    /// # Safety
    /// Those are the addresses of the first stub and of vhost-user's two, and this is called once.
    pub unsafe fn examine(
        eal: &'static Eal,
        first_stub: usize,
        vhost_stubs: [usize; 2],
    ) -> Result<Self, String> {
        // SAFETY: passed on from the caller, and those are the functions' types.
        let dpdk = unsafe {
            Self {
                eal,
                devices: Devices::find(eal)?,
                vhost: Vhost::find(vhost_stubs),
                has_graph_library: loader::symbol(c"rte_graph_create").is_some(),
                stubs: Stubs::new(first_stub)
                    .map_err(|error| format!("cannot map memory: {error}"))?,
                find_ring: loader::function(c"rte_ring_lookup"),
                count_free: loader::function(c"rte_mempool_avail_count"),
                guards: Guards::find(),
                port_name: loader::function(c"rte_eth_dev_get_name_by_port"),
                crypto_name: loader::function(c"rte_cryptodev_name_get"),
            }
        };
        if dpdk.devices.is_empty() && !dpdk.has_graph_library && dpdk.find_ring.is_none() {
            return Err("it shows none of DPDK's ports, graphs and rings".into());
        }
        Ok(dpdk)
    }

    /// What operators call a device: its PCI address, say.
    ///
    /// # Safety
    /// The caller is in a burst on this device, so that it exists.
    pub unsafe fn name_of(&self, device: Device) -> Option<String> {
        let mut buffer = [0; PORT_NAME_SIZE];
        // SAFETY: passed on from the caller. Each name ends with NUL, and a port's fits the buffer.
        unsafe {
            let name = match device.family {
                Family::Port => match self.port_name?(device.number, buffer.as_mut_ptr()) {
                    0 => buffer.as_ptr(),
                    _ => return None,
                },
                Family::Crypto => self.crypto_name?(device.number as u8),
                Family::Vhost => return self.vhost.as_ref()?.name_of(device.number),
                Family::Event => return None,
            };
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }
}
