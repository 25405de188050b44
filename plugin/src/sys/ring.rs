//! The ring in which the kernel leaves an event's records.

use std::io;
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page as Layout;

use super::perf::Descriptor;
use super::process;

const WORD: u64 = size_of::<u64>() as u64;

/// One record, where it lies in the ring.
pub(crate) struct Record<'a> {
    ring: &'a Ring,
    place: u64,
    /// The kernel's `type` and `misc`.
    pub kind: u32,
    pub misc: u16,
    /// Its length, with the header.
    pub words: u64,
}

impl Record<'_> {
    /// The header is word 0.
    pub fn word(&self, index: u64) -> u64 {
        self.ring.data(self.place + index * WORD)
    }

    /// So many from that one on.
    pub fn words(&self, first: u64, count: usize) -> impl Iterator<Item = u64> {
        let data = self.ring.all_data();
        let (before, after) =
            data.split_at(((self.place / WORD + first) % data.len() as u64) as usize);
        after
            .iter()
            .chain(before)
            .take(count)
            .map(|word| word.load(Relaxed))
    }

    fn bytes(&self, offset: usize) -> impl Iterator<Item = u8> {
        let words = (offset as u64 / WORD..self.words).map(|index| self.word(index));
        words
            .flat_map(u64::to_ne_bytes)
            .skip(offset % WORD as usize)
    }

    /// The 32 bits at this byte.
    pub fn number(&self, offset: usize) -> u32 {
        let mut bytes = self.bytes(offset);
        u32::from_ne_bytes([(); 4].map(|()| bytes.next().unwrap_or(0)))
    }

    /// The text that starts at this byte.
    pub fn text(&self, offset: usize) -> String {
        let bytes: Vec<_> = self.bytes(offset).take_while(|&byte| byte != 0).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// A control page and the data. Both are only ever read as atomics.
pub(crate) struct Ring {
    mapping: MmapRaw,
    data_start: usize,
}

impl Ring {
    /// For an event that samples or traces. `bytes` is a power of two.
    pub fn map(event: &Descriptor, bytes: usize) -> io::Result<Self> {
        let data_start = process::page_size();
        let length = data_start + bytes.max(data_start);
        let mapping = MmapOptions::new().len(length).map_raw(&event.0)?;
        let ring = Self {
            mapping,
            data_start,
        };
        // The first touch faults, and should not do so on a worker.
        std::hint::black_box(ring.head());
        Ok(ring)
    }

    /// The same, or where locked memory is short a smaller one, down to `least` bytes.
    pub fn map_at_most(event: &Descriptor, bytes: usize, least: usize) -> io::Result<Self> {
        match Self::map(event, bytes) {
            Err(_) if bytes > least => Self::map_at_most(event, bytes / 2, least),
            mapped => mapped,
        }
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset < self.mapping.len());
        // SAFETY: it lies within the mapping, and each caller's offset is a multiple of 8.
        unsafe { &*self.mapping.as_ptr().add(offset).cast() }
    }

    /// The bytes of data that it holds.
    pub fn capacity(&self) -> usize {
        self.mapping.len() - self.data_start
    }

    /// The bytes that the kernel has written so far.
    pub fn head(&self) -> u64 {
        self.head_word().load(Acquire)
    }

    pub fn head_word(&self) -> &AtomicU64 {
        self.word(offset_of!(Layout, data_head))
    }

    fn all_data(&self) -> &[AtomicU64] {
        // SAFETY: the rest of the mapping is data, and starts at a page.
        unsafe {
            std::slice::from_raw_parts(
                self.mapping.as_ptr().add(self.data_start).cast(),
                self.capacity() / WORD as usize,
            )
        }
    }

    fn data(&self, place: u64) -> u64 {
        let data = self.all_data();
        data[(place / WORD) as usize & (data.len() - 1)].load(Relaxed)
    }

    /// Gives each record that has not been read and starts before `end`, and frees its room.
    /// Returns the bytes that were unread just before that. One thread at a time may read.
    pub fn read_until(&self, end: u64, mut take: impl FnMut(&Record)) -> u64 {
        let tail = self.word(offset_of!(Layout, data_tail));
        let first = tail.load(Relaxed);
        let mut place = first;
        while place < end {
            let [a, b, c, d, e, f, g, h] = self.data(place).to_ne_bytes();
            let record = Record {
                ring: self,
                place,
                kind: u32::from_ne_bytes([a, b, c, d]),
                misc: u16::from_ne_bytes([e, f]),
                words: (u64::from(u16::from_ne_bytes([g, h])) / WORD).max(1),
            };
            take(&record);
            place += record.words * WORD;
        }
        let unread = self.head().saturating_sub(first);
        tail.store(place, Release);
        unread
    }
}
