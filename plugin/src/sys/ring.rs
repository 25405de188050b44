//! The ring in which the kernel leaves an event's samples.

use std::io;
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self, perf_event_mmap_page as Layout};

use super::perf::Descriptor;
use super::process;

/// Over a second of samples, and an eighth of the locked memory that perf allows a user for a CPU.
const BYTES: usize = 64 << 10;
const WORD: u64 = size_of::<u64>() as u64;

/// What a record tells.
pub(crate) enum Record {
    /// The thread's place in user mode, if it is known, and the events since the last sample.
    Sample {
        address: Option<u64>,
        period: u64,
    },
    /// So many samples found the ring full.
    Lost(u64),
    /// The kernel paused the event, since it interrupted too often.
    Throttled,
    Other,
}

/// A control page and the data. Both are only ever read as atomics.
pub(crate) struct Ring {
    mapping: MmapRaw,
    data_start: usize,
}

impl Ring {
    /// For an event that was opened with a [`super::perf::Sampling`].
    pub fn map(event: &Descriptor) -> io::Result<Self> {
        let data_start = process::page_size();
        let length = data_start + BYTES.max(data_start);
        let mapping = MmapOptions::new().len(length).map_raw(&event.0)?;
        let ring = Self {
            mapping,
            data_start,
        };
        // The first touch faults, and should not do so on a worker.
        std::hint::black_box(ring.head());
        Ok(ring)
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
    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.word(offset_of!(Layout, data_head)).load(Acquire)
    }

    /// Gives each record that has not been read and starts before `end`, and frees its room.
    /// One thread at a time may read.
    pub fn read_until(&self, end: u64, mut take: impl FnMut(Record)) {
        let tail = self.word(offset_of!(Layout, data_tail));
        let mut place = tail.load(Relaxed);
        while place < end {
            let word = |index: u64| {
                let offset = ((place + index * WORD) % self.capacity() as u64) & !(WORD - 1);
                self.word(self.data_start + offset as usize).load(Relaxed)
            };
            let [a, b, c, d, e, f, g, h] = word(0).to_ne_bytes();
            let (kind, misc) = (u32::from_ne_bytes([a, b, c, d]), u16::from_ne_bytes([e, f]));
            let words = (u64::from(u16::from_ne_bytes([g, h])) / WORD).max(1);
            let mode = u32::from(misc) & bindings::PERF_RECORD_MISC_CPUMODE_MASK;
            take(match kind {
                bindings::PERF_RECORD_SAMPLE => Record::Sample {
                    // In the kernel, the user's address ends a call chain: its length, a marker, it.
                    address: match mode {
                        bindings::PERF_RECORD_MISC_USER => Some(word(1)),
                        _ => (words >= 6).then(|| word(words - 1)),
                    },
                    period: word(2),
                },
                bindings::PERF_RECORD_LOST => Record::Lost(word(2)),
                bindings::PERF_RECORD_LOST_SAMPLES => Record::Lost(word(1)),
                bindings::PERF_RECORD_THROTTLE => Record::Throttled,
                _ => Record::Other,
            });
            place += words * WORD;
        }
        tail.store(place, Release);
    }
}
