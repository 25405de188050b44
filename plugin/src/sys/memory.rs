//! Zeroed memory straight from the kernel, which leaves the host's heap alone.
//!
//! Code that is compiled into a host writes to some of it, and cannot be told to stop. Those
//! addresses are never unmapped: only the memory behind them is given back.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};

use crossbeam::queue::SegQueue;
use memmap2::{Advice, MmapOptions, MmapRaw};

use super::fork::NoFork;
use super::seccomp::{self, Calls};
use super::{checked, process};

/// Up to this size, pages are touched at once, so that no worker has to fault them in.
pub(crate) const POPULATED_BYTES: usize = 2 << 20;

/// An array of words that one thread writes and others read.
#[derive(Debug)]
pub(crate) struct Words(MmapRaw);

impl Words {
    pub fn zeroed(count: usize) -> io::Result<Self> {
        let bytes = count.saturating_mul(size_of::<AtomicU64>());
        let mut options = MmapOptions::new();
        if bytes <= POPULATED_BYTES {
            options.populate();
        }
        let mapping = options.len(bytes).map_anon()?;
        // Zeroing a huge page would stall the worker that touches it. This fails if there are none.
        let _ = mapping.advise(Advice::NoHugePage);
        Ok(Self(mapping.into()))
    }
}

impl std::ops::Deref for Words {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        let count = self.0.len() / size_of::<AtomicU64>();
        // SAFETY: the mapping is aligned, writable and ours, and is only used as atomics.
        unsafe { std::slice::from_raw_parts(self.0.as_mut_ptr().cast(), count) }
    }
}

/// Maps zeros at `address`, or anywhere if that is 0.
///
/// # Safety
/// `address` is 0, or starts `bytes` of an earlier mapping whose contents nobody needs.
unsafe fn map(address: usize, bytes: usize, mut flags: i32) -> io::Result<usize> {
    flags |= libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    flags |= if address == 0 { 0 } else { libc::MAP_FIXED };
    let wanted = std::ptr::with_exposed_provenance_mut(address);
    // SAFETY: the caller vouches for what it replaces.
    let start = unsafe {
        libc::mmap(
            wanted,
            bytes,
            libc::PROT_READ | libc::PROT_WRITE,
            flags,
            -1,
            0,
        )
    };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it changes no contents. See `Words::zeroed` for why.
    unsafe { libc::madvise(start, bytes, libc::MADV_NOHUGEPAGE) };
    Ok(start.expose_provenance())
}

/// Gives the memory back, even if the host locks all of its own. The range then reads as zeros.
///
/// # Safety
/// The range is from [`map`], and nobody needs its contents.
unsafe fn release(address: usize, bytes: usize) {
    let start = std::ptr::with_exposed_provenance_mut(address);
    // SAFETY: the caller vouches for it. If these fail, the memory only stays resident.
    unsafe {
        let drop_pages = || libc::madvise(start, bytes, libc::MADV_DONTNEED) == 0;
        if !drop_pages() && seccomp::check(Calls::UNLOCK_MEMORY).is_ok() {
            libc::munlock(start, bytes);
            drop_pages();
        }
    }
}

/// Zeroed memory whose addresses stay writable after it is dropped. A later one reuses them.
#[derive(Debug)]
pub(crate) struct Recycled {
    address: usize,
    /// A power of two.
    bytes: usize,
}

/// The addresses of those that were dropped, by the logarithm of their size.
static UNUSED: [SegQueue<usize>; usize::BITS as usize] = [const { SegQueue::new() }; _];

impl Recycled {
    fn size_for(wanted: usize) -> usize {
        wanted.max(process::page_size()).next_power_of_two()
    }

    /// The address space that so many would take for good, beyond what is there to reuse.
    pub fn fresh_bytes(wanted: usize, count: usize) -> usize {
        let bytes = Self::size_for(wanted);
        bytes * count.saturating_sub(UNUSED[bytes.ilog2() as usize].len())
    }

    pub fn zeroed(wanted: usize) -> io::Result<Self> {
        let bytes = Self::size_for(wanted);
        let _no_fork = NoFork::new();
        let unused = UNUSED[bytes.ilog2() as usize].pop();
        // SAFETY: its last owner is gone, and it has this size.
        let address = unsafe { map(unused.unwrap_or(0), bytes, 0) }?;
        let recycled = Self { address, bytes };
        if (1..=POPULATED_BYTES).contains(&wanted) {
            // SAFETY: that is the start of the new mapping.
            unsafe { map(address, wanted, libc::MAP_POPULATE) }?;
        }
        Ok(recycled)
    }

    /// Aligned to a page.
    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Recycled {
    fn drop(&mut self) {
        // SAFETY: this was its only owner.
        unsafe { release(self.address, self.bytes) };
        let _no_fork = NoFork::new();
        UNUSED[self.bytes.ilog2() as usize].push(self.address);
    }
}

/// Zeroed memory at an address that is given out only once. It reads as zeros again in the child of
/// a fork, and at some time after its last clone is dropped.
#[derive(Clone)]
pub(crate) struct Unique {
    address: usize,
    _page: Arc<Page>,
}

/// A page that several [`Unique`]s share.
struct Page(usize);

struct Arena {
    /// The page that is being given out, and its next free address.
    current: Option<(Arc<Page>, usize)>,
    fresh_pages: Range<usize>,
    mapped_bytes: usize,
}

static ARENA: Mutex<Arena> = Mutex::new(Arena {
    current: None,
    fresh_pages: 0..0,
    mapped_bytes: 0,
});

impl Unique {
    /// `bytes` is at most a page. The address is aligned as far as every caller's `bytes` is.
    pub fn zeroed(bytes: usize) -> io::Result<Self> {
        let _no_fork = NoFork::new();
        let mut arena = ARENA.lock().unwrap_or_else(PoisonError::into_inner);
        let (page, address) = match arena.current.take() {
            Some((page, free)) if free + bytes <= page.0 + process::page_size() => (page, free),
            _ => {
                let address = arena.fresh_page()?;
                (Arc::new(Page(address)), address)
            }
        };
        arena.current = Some((page.clone(), address + bytes));
        Ok(Self {
            address,
            _page: page,
        })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    /// # Safety
    /// The four aligned bytes at `offset` lie in this memory, and are only used as an atomic.
    pub unsafe fn word_at(&self, offset: usize) -> SharedWord {
        SharedWord(Self {
            address: self.address + offset,
            ..self.clone()
        })
    }
}

/// One word of a [`Unique`], for any thread.
#[derive(Clone)]
pub(crate) struct SharedWord(Unique);

impl std::ops::Deref for SharedWord {
    type Target = AtomicU32;

    fn deref(&self) -> &AtomicU32 {
        // SAFETY: its maker vouched for the word, whose address is never unmapped.
        unsafe { &*std::ptr::with_exposed_provenance(self.0.address) }
    }
}

impl Arena {
    fn fresh_page(&mut self) -> io::Result<usize> {
        let page_size = process::page_size();
        if self.fresh_pages.is_empty() {
            // The mappings grow, so that there are few, but not past what a host may lock.
            let bytes = (self.mapped_bytes / 4)
                .clamp(1, 1 << 20)
                .next_multiple_of(page_size);
            // SAFETY: it replaces nothing, and the advice is for that new range.
            let start = unsafe {
                let start = map(0, bytes, 0)?;
                let pointer = std::ptr::with_exposed_provenance_mut(start);
                checked(libc::madvise(pointer, bytes, libc::MADV_WIPEONFORK))?;
                start
            };
            self.fresh_pages = start..start + bytes;
            self.mapped_bytes += bytes;
        }
        self.fresh_pages.start += page_size;
        Ok(self.fresh_pages.start - page_size)
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        /// The latest pages keep their contents, for a thread that is halfway through reading them.
        const KEPT: usize = 64;
        static DROPPED: SegQueue<usize> = SegQueue::new();
        let _no_fork = NoFork::new();
        DROPPED.push(self.0);
        if DROPPED.len() > KEPT
            && let Some(oldest) = DROPPED.pop()
        {
            // SAFETY: all of its owners are gone.
            unsafe { release(oldest, process::page_size()) };
        }
    }
}

/// Gives these addresses their pages, and changes no byte. Linux before 5.14 does nothing.
pub(crate) fn populate(range: std::ops::Range<u64>) {
    let start = std::ptr::without_provenance_mut(range.start as usize);
    // SAFETY: it only does what a first write would have, and fails where that would fault.
    unsafe {
        libc::madvise(
            start,
            (range.end - range.start) as usize,
            libc::MADV_POPULATE_WRITE,
        )
    };
}
