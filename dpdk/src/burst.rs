//! The kinds of burst, and what their arguments mean.

use std::ffi::c_int;
use std::mem::transmute;
use std::sync::atomic::Ordering::Relaxed;

use crate::bindings::{Pool, binding};
use crate::dpdk::Dpdk;
use crate::queue::{Device, Family, Queue};
use crate::rounds::Request;
use crate::tallies::{Flow, TallyId};
use crate::vhost;

/// As they come in registers. They stay there on the way to the careful path.
pub type Arguments = [usize; 5];

/// The packets of a burst.
#[derive(Clone, Copy)]
pub struct Batch {
    pub is_send: bool,
    pub array: usize,
    /// 0 unless it is a send.
    pub offered: u16,
}

impl Batch {
    pub fn request(self) -> Request {
        Request {
            is_send: self.is_send,
            is_offering: self.offered != 0,
        }
    }

    /// Counts it for the drops.
    ///
    /// # Safety
    /// The burst has just returned `moved`. It had an array of pointers, if it has a tally.
    #[inline(always)]
    pub unsafe fn count_in(self, flow: &Flow, tally: TallyId, moved: u16) {
        flow.count(self.is_send, moved);
        if moved < self.offered || flow.is_waiting() {
            let count = if self.is_send { self.offered } else { moved };
            let packets = match tally.get().is_some() && count > 0 {
                // SAFETY: passed on from the caller.
                true => unsafe {
                    std::slice::from_raw_parts(
                        std::ptr::with_exposed_provenance(self.array),
                        count.into(),
                    )
                },
                false => &[],
            };
            flow.follow(self.is_send, tally, packets, moved);
        }
    }
}

/// A burst's arguments, and what they mean.
pub trait Burst: Copy {
    const IS_SEND: bool;
    const POOL: Pool = if Self::IS_SEND { Pool::Tx } else { Pool::Rx };

    fn new(arguments: Arguments) -> Self;
    /// Two numbers that tell its queue and its function from all others.
    fn key(self) -> (u32, usize);
    /// The packets that it is given if it is a send, and else the most that it may return.
    fn count(self) -> u16;
    /// The address of its array of packets.
    fn array(self) -> usize;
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
    fn batch(self) -> Batch {
        Batch {
            is_send: Self::IS_SEND,
            array: self.array(),
            offered: if Self::IS_SEND { self.count() } else { 0 },
        }
    }

    /// Finds its queue's tally, and leaves there how full a receive queue is.
    unsafe fn look_at_queue(self, dpdk: &Dpdk, queue: Queue) -> TallyId {
        let id = TallyId::of(queue);
        if let (false, Some(tally)) = (Self::IS_SEND, id.get())
            && tally.depth.load(Relaxed) == 0
            // SAFETY: the caller is about to make this burst.
            && let Some(depth) = unsafe { dpdk.devices.queue_depth(queue.device, self.key().1) }
        {
            tally.depth.store(depth.saturating_add(1), Relaxed);
        }
        id
    }
}

/// One through a table of devices. Each family's has its queue first and its count third.
#[derive(Clone, Copy)]
pub struct DeviceBurst<const IS_SEND: bool> {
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

    #[inline(always)]
    fn array(self) -> usize {
        self.arguments[1]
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
pub struct VhostBurst<const IS_SEND: bool>(Arguments);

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
        self.0[if IS_SEND { 3 } else { 4 }] as u16
    }

    #[inline(always)]
    fn array(self) -> usize {
        self.0[if IS_SEND { 2 } else { 3 }]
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
