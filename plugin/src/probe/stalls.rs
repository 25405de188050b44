//! The queue in which a worker leaves the dispatches around each stall, for a thread of ours to read.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam::utils::CachePadded;

use super::slot::Outcome;
use crate::sys::memory::Words;
use crate::sys::ring::Ring;

/// The dispatches that are kept on each side of a stall.
pub(crate) const CONTEXT: usize = 5;
/// A tenth of a second of 10,000 stalls a second, and 320 KiB.
const QUEUE: u64 = 8192;
/// This last part of the queue is only for stalls that are ever longer.
pub(super) const RESERVE: u64 = QUEUE / 4;
const WORDS: usize = 5;
/// These stand for the node of a wait at the barrier, and of several short dispatches that were timed as one.
pub(crate) const BARRIER: u32 = u32::MAX;
pub(crate) const SEVERAL: u32 = u32::MAX - 1;

/// A dispatch, in ticks.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timed {
    pub began: u64,
    pub ended: u64,
    pub outcome: Outcome,
    pub node: u32,
}

bitflags::bitflags! {
    /// What the worker saw of a dispatch.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Marks: u8 {
        /// The gap before it is a stall.
        const LONG_GAP = 1;
        /// It is one itself.
        const LONG = 2;
        /// No dispatch has had packets since this node's last one began.
        const AFTER_AN_EMPTY_ROUND = 4;
        /// Since its last stall without packets, the worker has made as many empty polls in a row
        /// as led up to this one, and did not stop then.
        const POLLS_ON = 8;
        /// It is long, but so are its node's other calls. Only a cause in the kernel makes it a stall.
        const USUAL = 16;
    }
}

/// A dispatch at or near a stall.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Queued {
    /// Its place among all the worker's dispatches in this watch.
    pub number: u64,
    pub dispatch: Timed,
    pub marks: Marks,
}

/// One worker's queue in one watch.
pub(crate) struct StallLog {
    /// Differs from every other log's.
    pub(super) id: u64,
    pub(super) threshold: u64,
    /// Whether a call must also stand out from its node's others.
    pub(super) is_relative: bool,
    /// The kernel's records of the worker, if short dispatches may be timed together.
    pub(super) records: Option<Arc<Ring>>,
    queue: Words,
    written: CachePadded<AtomicU64>,
    read: AtomicU64,
    /// The stalls that found no room: of a worker with packets and without, gaps and dispatches.
    pub(super) unqueued: [[AtomicU64; 2]; 2],
    is_closed: AtomicBool,
}

impl StallLog {
    /// `threshold` is in ticks.
    pub fn new(threshold: u64, is_relative: bool, records: Option<Arc<Ring>>) -> io::Result<Self> {
        static LOGS: AtomicU64 = AtomicU64::new(1);
        Ok(Self {
            id: LOGS.fetch_add(1, Relaxed),
            threshold,
            is_relative,
            records,
            queue: Words::zeroed(QUEUE as usize * WORDS)?,
            written: CachePadded::default(),
            read: AtomicU64::new(0),
            unqueued: Default::default(),
            is_closed: AtomicBool::new(false),
        })
    }

    /// Tells its reader to take what is left, and let go.
    pub fn close(&self) {
        self.is_closed.store(true, Release);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Acquire)
    }

    pub fn unqueued(&self) -> [[u64; 2]; 2] {
        (self.unqueued.each_ref()).map(|counts| counts.each_ref().map(|count| count.load(Relaxed)))
    }

    fn entry(&self, place: u64) -> &[AtomicU64] {
        &self.queue[(place % QUEUE) as usize * WORDS..][..WORDS]
    }

    pub(super) fn room(&self) -> u64 {
        QUEUE - (self.written.load(Relaxed) - self.read.load(Acquire))
    }

    pub(super) fn push(&self, number: u64, dispatch: Timed, marks: Marks) {
        let place = self.written.load(Relaxed);
        let values = [
            number << 8 | u64::from(marks.bits()),
            dispatch.began,
            dispatch.ended,
            dispatch.outcome.0,
            dispatch.node.into(),
        ];
        for (word, value) in self.entry(place).iter().zip(values) {
            word.store(value, Relaxed);
        }
        self.written.store(place + 1, Release);
    }

    /// Gives each new dispatch, and returns how full the queue was. One thread at a time may do so.
    pub fn drain(&self, mut take: impl FnMut(Queued)) -> f64 {
        let unread = self.read.load(Relaxed)..self.written.load(Acquire);
        for place in unread.clone() {
            let [first, began, ended, outcome, node] =
                std::array::from_fn(|word| self.entry(place)[word].load(Relaxed));
            take(Queued {
                number: first >> 8,
                dispatch: Timed {
                    began,
                    ended,
                    outcome: Outcome(outcome),
                    node: node as u32,
                },
                marks: Marks::from_bits_truncate(first as u8),
            });
        }
        self.read.store(unread.end, Release);
        (unread.end - unread.start) as f64 / QUEUE as f64
    }
}
