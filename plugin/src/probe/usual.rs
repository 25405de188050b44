//! What a node usually takes, judged by the worker's latest calls.

use std::cell::Cell;

use super::ring::{RECENT, Ring};
use super::stalls::Timed;

const KEPT: usize = 8;

/// A call that took longer than the threshold.
#[derive(Clone, Copy)]
struct LongCall {
    /// Its place among the worker's dispatches, and among those that were no empty polls.
    number: u64,
    place: u64,
    call: Timed,
}

/// The latest long calls. Empty polls soon push them out of the ring. For the hook's owner only.
#[derive(Default)]
pub(super) struct LongCalls {
    calls: [Cell<Option<LongCall>>; KEPT],
    next: Cell<usize>,
}

impl LongCalls {
    pub fn forget(&self) {
        self.calls.iter().for_each(|call| call.set(None));
    }

    pub fn keep(&self, number: u64, place: u64, call: Timed) {
        self.calls[self.next.get()].set(Some(LongCall {
            number,
            place,
            call,
        }));
        self.next.update(|next| (next + 1) % KEPT);
    }

    /// The ticks that this dispatch would take at a pace that its node has lately had twice, or the
    /// only time that it ran. It is 0 if the node has not run.
    ///
    /// A median would not do: a call of `application` has a long part, and short ones after its sends.
    pub fn usual_length(&self, ring: &Ring, number: u64, place: u64) -> u64 {
        let call = ring.at(number);
        let kept = self.calls.iter().filter_map(Cell::get);
        let kept = kept.filter(|kept| {
            number - kept.number >= RECENT && place.wrapping_sub(kept.place) < RECENT
        });
        let is_alike = |other: &Timed| {
            other.node == call.node && other.outcome.is_empty_poll() == call.outcome.is_empty_poll()
        };
        let (mut longest, mut second) = (None, None);
        for other in ring
            .before(number)
            .chain(kept.map(|kept| kept.call))
            .filter(is_alike)
        {
            let packets = u64::from(other.outcome.packets().max(1));
            let length = other.ended.saturating_sub(other.began);
            let stretched =
                Some(length.saturating_mul(packets.max(call.outcome.packets().into())) / packets);
            (longest, second) = (longest.max(stretched), second.max(longest.min(stretched)));
        }
        second.or(longest).unwrap_or(0)
    }
}
