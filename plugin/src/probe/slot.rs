//! One node's words on one worker: a slot of fixed size, and sums whose layout follows the plan.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, AtomicUsize};

use super::sums::{self, CALLS_SHIFT, MEASURED_HEADER, Measured, Unmeasured};
use crate::plan::MAX_GROUP;
use crate::snapshot::{BATCH_CLASSES, Part, REPLICATES, Resolution};
use crate::sys::cpu::rare_path;
use crate::sys::memory::Recycled;

/// The most events of a plain sample.
pub(super) const FAST_EVENTS: usize = 6;
/// Weighted sums start with the dispatches and the packets that their samples stand for.
pub(super) const WEIGHTS: usize = 2;
/// The weights, a group's events and the clock.
pub(super) const MAX_VALUES: usize = WEIGHTS + MAX_GROUP + 1;

/// The key of a slot whose node has not been dispatched.
pub(super) const NEW: u64 = 0;
/// The key of a slot whose countdown was cut short, and so may or may not end in a sample.
pub(super) const UNDECIDED: u64 = 1;

/// What a dispatch came to: an empty poll, or a call with its packets.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Outcome(pub(super) u64);

impl Outcome {
    /// A call, or an empty poll if there were no packets.
    #[inline(always)]
    pub fn of(packets: u32) -> Self {
        Self::new(packets, false)
    }

    /// One that `is_busy` is a call even if it had no packets.
    #[inline(always)]
    pub fn new(packets: u32, is_busy: bool) -> Self {
        if packets == 0 && !is_busy {
            rare_path();
            return Self(0);
        }
        Self(1 << CALLS_SHIFT | u64::from(packets))
    }

    /// 0 for an empty poll.
    #[inline(always)]
    pub fn packets(self) -> u32 {
        self.0 as u32
    }

    /// Whether it did no work.
    #[inline(always)]
    pub fn is_empty_poll(self) -> bool {
        self.0 == 0
    }
}

/// How a sample is taken. Each kind has its own sums, since the hook's own counts differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum SampleKind {
    /// Every dispatch, unfenced, with only the clock or only one small group.
    #[default]
    Plain,
    /// One of this group, which stands for a number of dispatches.
    Weighted(usize),
}

impl SampleKind {
    pub fn group(self) -> usize {
        match self {
            Self::Plain => 0,
            Self::Weighted(group) => group,
        }
    }
}

/// The first three fields are part of the C ABI.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Slot {
    /// The dispatches to leave unmeasured. The one that takes it below 0 enters the library.
    pub countdown: AtomicI64,
    packed: AtomicU64,
    pub empty_polls: AtomicU64,
    /// [`NEW`], [`UNDECIDED`], or else the countdown ends in a sample. If it is also the meter's
    /// key, the rest of this cache line is up to date, and the sample needs no upkeep.
    pub key: AtomicU64,
    /// The address of the node's words that [`Layout`] describes.
    pub sums: AtomicUsize,
    /// The dispatches that the next sample stands for: the N with which its gap was drawn.
    pub weight: AtomicU64,
    /// The dispatches left until the sampler must see this node again.
    pub allowance: AtomicI64,
    /// The N of the gaps to come, and its form for drawing them, as the bits of a float.
    pub mean: AtomicU32,
    pub gap_scale: AtomicU32,

    /// The sums of plain samples, with packets and without.
    plain: [[AtomicU64; MEASURED_HEADER + FAST_EVENTS]; 2],
    checked_calls: AtomicU64,
    checked_packets: AtomicU64,
    /// One for each `DropReason`.
    pub drops: [AtomicU64; 3],
    /// When the sampler last saw this node, and the allowance that it gave.
    pub last_review: AtomicU64,
    pub granted: AtomicI64,
    /// The node's dispatches a tick, lately, as the bits of a float.
    pub rate: AtomicU64,
}

impl Slot {
    #[inline(always)]
    pub fn address(&self) -> usize {
        std::ptr::from_ref(self).expose_provenance()
    }

    /// # Safety
    /// `address` is that of a slot. It may be of a table that is gone: see [`Slots`].
    #[inline(always)]
    pub unsafe fn at<'a>(address: usize) -> &'a Self {
        // SAFETY: a table's slots are never unmapped.
        unsafe { &*std::ptr::with_exposed_provenance(address) }
    }

    /// Counts a dispatch that has no sample.
    #[inline(always)]
    pub fn count(&self, outcome: Outcome) {
        if outcome.is_empty_poll() {
            sums::add(&self.empty_polls, 1);
            rare_path();
        } else {
            sums::add(&self.packed, outcome.0);
        }
    }

    pub fn unmeasured(&self) -> Unmeasured<'_> {
        Unmeasured {
            packed: &self.packed,
            calls: &self.checked_calls,
            packets: &self.checked_packets,
        }
    }

    #[inline(always)]
    pub fn plain(&self, part: Part) -> Measured<'_> {
        Measured(&self.plain[usize::from(part == Part::Empty)])
    }

    pub fn is_unused(&self) -> bool {
        self.countdown.load(Relaxed) == 0 && self.key.load(Relaxed) == NEW
    }
}

/// A table's slots. A host's inline code may write to one at any time, if it wrongly uses a handle
/// on two threads. So slots stay mapped when their table is gone, and all have the same size.
#[derive(Debug)]
pub(super) struct Slots(Recycled, usize);

impl Slots {
    pub fn new(count: usize) -> io::Result<Self> {
        Ok(Self(Recycled::zeroed(count * size_of::<Slot>())?, count))
    }
}

impl std::ops::Deref for Slots {
    type Target = [Slot];

    fn deref(&self) -> &[Slot] {
        let start = std::ptr::with_exposed_provenance(self.0.address());
        // SAFETY: the memory is aligned and large enough, and a slot is only atomics.
        unsafe { std::slice::from_raw_parts(start, self.1) }
    }
}

/// The places of a histogram's words.
pub(super) const LONGEST_CALL: usize = 0;
pub(super) const LONGEST_POLL: usize = 1;
pub(super) const FIRST_BUCKET: usize = 2;

/// A node's further words: the histogram if there is one, and then each group's weighted sums.
#[derive(Debug)]
pub(crate) struct Layout {
    /// For each group, its events and the clock. Empty if the hook only counts calls and packets.
    pub widths: Vec<usize>,
    pub has_clock: bool,
    pub histogram: Option<Resolution>,
    pub has_batch_sizes: bool,
    /// Where each group's sums start.
    starts: Vec<usize>,
    pub(super) words: usize,
}

/// The words of one part's weighted sums. There is always room for the clock.
pub(super) const fn part_words(events: usize) -> usize {
    MEASURED_HEADER + WEIGHTS + events + 1
}

/// Where a part is among its group's.
#[inline(always)]
pub(super) fn place_of(part: Part) -> usize {
    match part {
        Part::Empty => 0,
        Part::Replicate(number) => 1 + usize::from(number),
        Part::Batch(class) => 1 + REPLICATES + usize::from(class),
    }
}

impl Layout {
    pub fn new(
        mut events: Vec<usize>,
        clock: bool,
        histogram: Option<Resolution>,
        batch_sizes: bool,
    ) -> Self {
        events.resize(events.len().max(clock.into()), 0);
        let parts = 1 + REPLICATES + if batch_sizes { BATCH_CLASSES } else { 0 };
        let mut words = histogram.map_or(0, |resolution| FIRST_BUCKET + resolution.buckets);
        let mut starts = Vec::new();
        for &events in &events {
            starts.push(words);
            words += parts * part_words(events);
        }
        Self {
            widths: events.iter().map(|n| n + usize::from(clock)).collect(),
            has_clock: clock,
            histogram,
            has_batch_sizes: batch_sizes,
            starts,
            words,
        }
    }

    /// The words of one part of a group's sums.
    pub(super) fn part(&self, group: usize, part: Part) -> std::ops::Range<usize> {
        let size = part_words(self.widths[group] - usize::from(self.has_clock));
        let start = self.starts[group] + place_of(part) * size;
        start..start + size
    }
}
