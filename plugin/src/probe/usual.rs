//! What a node usually takes, judged by the worker's latest calls.

use std::cell::Cell;

use arrayvec::ArrayVec;

use super::ring::{RECENT, Ring};
use super::stalls::Timed;

/// The calls that are compared. Under twice the second number of them are not split in halves.
pub(super) const COMPARED: usize = RECENT as usize;
const LEAST_IN_A_HALF: usize = 8;

/// The latest calls that empty polls have pushed out of the ring, or soon will. For the hook's owner only.
pub(super) struct KeptCalls {
    calls: [Cell<Pace>; COMPARED],
    count: Cell<usize>,
    /// The dispatches up to the last that was looked at, and the calls among those.
    until: Cell<u64>,
    calls_until: Cell<u64>,
}

/// It is small, since the hook must fit in a page.
#[derive(Clone, Copy, Default)]
struct Pace {
    ticks: u32,
    packets: u16,
    node: u16,
}

impl Pace {
    fn of(dispatch: Timed) -> Self {
        let ticks = dispatch.ended.saturating_sub(dispatch.began);
        Self {
            ticks: ticks.try_into().unwrap_or(u32::MAX),
            packets: dispatch.outcome.packets().clamp(1, u16::MAX.into()) as u16,
            node: dispatch.node as u16,
        }
    }

    /// A smaller batch may take as long, since a call has a fixed cost.
    fn ticks_for(self, packets: u16) -> u64 {
        u64::from(self.ticks) * u64::from(packets.max(self.packets)) / u64::from(self.packets)
    }
}

impl Default for KeptCalls {
    fn default() -> Self {
        Self {
            calls: std::array::from_fn(|_| Cell::default()),
            count: Cell::new(0),
            until: Cell::new(0),
            calls_until: Cell::new(0),
        }
    }
}

impl KeptCalls {
    pub fn forget(&self) {
        self.count.set(0);
        self.until.set(0);
        self.calls_until.set(0);
    }

    /// Takes the ring's new calls from before this dispatch. The worker had then made `all_calls`.
    pub fn keep(&self, ring: &Ring, number: u64, all_calls: u64) {
        let first = (self.until.replace(number)).max(number.saturating_sub(RECENT - 1));
        let new = (first..number).map(|number| ring.at(number));
        let new = new.filter(|call| !call.outcome.is_empty_poll());
        // Those from before a gap would mostly be earlier stalls and their neighbours.
        if self.calls_until.replace(all_calls) + (new.clone().count() as u64) < all_calls {
            self.count.set(0);
        }
        for call in new {
            self.calls[self.count.get() % COMPARED].set(Pace::of(call));
            self.count.update(|count| count + 1);
        }
    }

    /// Those like this dispatch, with packets or without. The latest come first.
    fn before(&self, ring: &Ring, number: u64) -> ArrayVec<Pace, COMPARED> {
        if ring.at(number).outcome.is_empty_poll() {
            let polls = ring
                .before(number)
                .filter(|poll| poll.outcome.is_empty_poll());
            return polls.map(Pace::of).collect();
        }
        let places = (0..self.count.get()).rev().take(COMPARED);
        places
            .map(|place| self.calls[place % COMPARED].get())
            .collect()
    }

    /// The ticks that this dispatch would take at the slowest pace that its node has had in both
    /// halves of the latest calls. So a short run of stalls does not make them usual. It is 0 if the
    /// node has not run. Those before it have been kept.
    ///
    /// A median would not do: a call of `application` has a long part, and short ones after its sends.
    pub fn usual_length(&self, ring: &Ring, number: u64) -> u64 {
        let (own, earlier) = (Pace::of(ring.at(number)), self.before(ring, number));
        let half = if earlier.len() < 2 * LEAST_IN_A_HALF {
            COMPARED
        } else {
            earlier.len().div_ceil(2)
        };
        let slowest = earlier.chunks(half).filter_map(|half| {
            let of_its_node = half.iter().filter(|pace| pace.node == own.node);
            of_its_node.map(|pace| pace.ticks_for(own.packets)).max()
        });
        slowest.min().unwrap_or(0)
    }
}
