//! One worker's totals in one run.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crossbeam::utils::CachePadded;

use super::calibration::Calibration;
use super::round_log::RoundLog;
use super::slot::{Layout, MAX_VALUES, SampleKind, Slot, Slots, WEIGHTS};
use super::sums::{Measured, Seen};
use crate::snapshot::Part;
use crate::sys::memory::Words;

/// What a worker notes about itself.
#[derive(Debug, Default)]
pub(super) struct Log {
    pub unknown_nodes: AtomicU64,
    pub unfinished: AtomicU64,
    pub stray_ends: AtomicU64,
    /// Not zero if the hook ran on a thread other than the one that attached.
    pub wrong_thread: AtomicU64,
    /// Not zero if the hook met a fault of its own, and stopped.
    pub faults: AtomicU64,
    /// Not zero if there may be weighted samples.
    pub weighted: AtomicU64,
    /// Not zero if the host has the library call its nodes.
    pub calls_nodes: AtomicU64,
    /// The time of the weighted samples and of all upkeep.
    pub spent_ticks: AtomicU64,
    /// The part of that which only kept calls and packets exact, and so is outside the budget.
    pub checkpoint_ticks: AtomicU64,
    /// 0, or one more than the node whose calls come in parts. Those are counted as they begin, so
    /// their samples are no further calls.
    pub node_in_parts: AtomicU64,
    pub rounds: RoundLog,
}

#[derive(Debug)]
pub(crate) struct NodeStatsTable {
    pub layout: Layout,
    pub(super) calibration: Arc<Calibration>,
    pub(super) log: CachePadded<Log>,
    /// The number of nodes that it has room for. One more slot follows theirs: the scratch slot,
    /// for calibration and for unknown ids.
    pub capacity: u32,
    words: Words,
    slots: Slots,
}

impl NodeStatsTable {
    /// What each node's slot takes, whatever is measured.
    pub const SLOT_BYTES: usize = size_of::<Slot>();

    /// `calibration` is that of an earlier table, if it still holds.
    pub(super) fn new(
        layout: Layout,
        calibration: Option<Arc<Calibration>>,
        capacity: u32,
    ) -> io::Result<Self> {
        let slots = capacity as usize + 1;
        Ok(Self {
            words: Words::zeroed((slots * layout.words).max(1))?,
            slots: Slots::new(slots)?,
            calibration: calibration.unwrap_or_else(|| Calibration::new(&layout).into()),
            layout,
            log: CachePadded::default(),
            capacity,
        })
    }

    pub(super) fn slot(&self, node: u32) -> &Slot {
        &self.slots[node as usize]
    }

    /// Whose slot it is, unless it is the scratch slot or another table's.
    pub(super) fn node_of(&self, slot: &Slot) -> Option<u32> {
        let place = slot.address().wrapping_sub(self.slots.as_ptr().addr()) / size_of::<Slot>();
        (place < self.capacity as usize).then_some(place as u32)
    }

    /// The node's words that the layout describes.
    pub(super) fn words(&self, node: u32) -> &[AtomicU64] {
        &self.words[node as usize * self.layout.words..][..self.layout.words]
    }

    /// A part's sums in the order of weighted ones: the weights, the events, the clock.
    #[inline]
    pub(super) fn read(
        &self,
        node: u32,
        kind: SampleKind,
        part: Part,
    ) -> Option<(Seen, [u64; MAX_VALUES])> {
        let (sums, first) = match kind {
            SampleKind::Plain => (self.slot(node).plain(part), WEIGHTS),
            SampleKind::Weighted(group) => {
                let words = &self.words(node)[self.layout.part(group, part)];
                (Measured(words), 0)
            }
        };
        if sums.is_empty() {
            return None;
        }
        let mut values = [0; MAX_VALUES];
        let seen = sums.read(&mut values[first..]);
        if kind == SampleKind::Plain {
            values[..WEIGHTS].copy_from_slice(&[seen.samples, seen.packets]);
        }
        Some((seen, values))
    }
}
