//! Which function each stub stands for.
//!
//! A driver's function is not told its port, so each port and function has a stub of its own. A
//! stub stays bound for ever, since a thread may have loaded its address long before it calls it.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

pub const STUB_SIZE: usize = 16;
pub const STUBS_A_POOL: u32 = 4096;
const POOLS: usize = 3;

/// The stubs that call one handler. They are numbered through the pools, in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pool {
    Rx,
    Tx,
    Node,
}

#[repr(C)]
pub struct Binding {
    /// 0 until the key is there too.
    pub function: AtomicUsize,
    /// A device's key, or a node's id.
    pub key: AtomicU32,
}

/// The key of a node that another instance registered.
pub const NO_KEY: u32 = u32::MAX;

/// It is shared with the children of forks, as graphs are, and so has no lock.
#[repr(C)]
struct Table {
    bindings: [Binding; POOLS * STUBS_A_POOL as usize],
    used: [AtomicU32; POOLS],
}

static TABLE: AtomicPtr<Table> = AtomicPtr::new(std::ptr::null_mut());

/// The stubs, and the proof that their table is mapped.
#[derive(Clone, Copy)]
pub struct Stubs {
    first: usize,
}

/// # Safety
/// The stub of this number has been bound.
#[inline(always)]
pub unsafe fn binding(stub: u32) -> &'static Binding {
    // SAFETY: then the table is mapped, and has that many.
    unsafe { (*TABLE.load(Relaxed)).bindings.get_unchecked(stub as usize) }
}

impl Stubs {
    /// # Safety
    /// `first` is the address of the first stub, and this is called once.
    pub unsafe fn new(first: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        // SAFETY: it maps new memory, and all zeros is an empty table.
        match unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                size_of::<Table>(),
                access,
                kind,
                -1,
                0,
            )
        } {
            libc::MAP_FAILED => return Err(io::Error::last_os_error()),
            table => TABLE.store(table.cast(), Release),
        }
        Ok(Self { first })
    }

    fn table(self) -> &'static Table {
        // SAFETY: `new` mapped it, and nothing unmaps it.
        unsafe { &*TABLE.load(Acquire) }
    }

    fn bound(self, pool: Pool) -> impl Iterator<Item = (usize, &'static Binding)> {
        let used = self.table().used[pool as usize].load(Relaxed) as usize;
        let all = self.table().bindings.iter().enumerate();
        all.skip(pool as usize * STUBS_A_POOL as usize).take(used)
    }

    /// The binding of the stub at this address, if one is there.
    pub fn at(self, address: usize) -> Option<&'static Binding> {
        (self.table().bindings).get(address.checked_sub(self.first)? / STUB_SIZE)
    }

    #[inline(always)]
    pub fn address_of(self, stub: u32) -> usize {
        self.first + stub as usize * STUB_SIZE
    }

    /// The program's own function, whether this is its address or a stub's.
    pub fn behind(self, address: usize) -> usize {
        self.at(address)
            .map_or(address, |it| it.function.load(Acquire))
    }

    /// The address of a stub for this function and key, unless the pool has run out.
    pub fn bind(self, pool: Pool, key: u32, function: usize) -> Option<usize> {
        let is_it =
            |it: &Binding| it.function.load(Acquire) == function && it.key.load(Relaxed) == key;
        let found = self.bound(pool).find(|(_, binding)| is_it(binding));
        let stub = found.map(|(stub, _)| stub).or_else(|| {
            let take = |used| (used < STUBS_A_POOL).then_some(used + 1);
            let place = self.table().used[pool as usize].try_update(Relaxed, Relaxed, take);
            let (stub, binding) = self.bound(pool).nth(place.ok()? as usize)?;
            binding.key.store(key, Relaxed);
            binding.function.store(function, Release);
            Some(stub)
        })?;
        Some(self.address_of(stub as u32))
    }

    /// For a new instance, in which the nodes will have other ids.
    pub fn forget_nodes(self) {
        (self.bound(Pool::Node)).for_each(|(_, binding)| binding.key.store(NO_KEY, Relaxed));
    }
}

/// Replaces one of DPDK's pointers, unless the program has just changed it.
pub fn replace(pointer: &AtomicUsize, old: usize, new: usize) {
    // Even an exchange of like for like would take the cache line from a worker.
    if old != new {
        let _ = pointer.compare_exchange(old, new, Release, Relaxed);
    }
}
