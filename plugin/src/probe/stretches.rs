//! Times very short dispatches several at once, since reading the clock would cost a tenth of each.
//!
//! A stall in such a stretch has its node if the kernel wrote a record in it, since the worker looks
//! for one at each switch. Every cause leaves a record, and so does a spin of 2 ms.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::recent::Recent;
use super::stalls::{SEVERAL, StallLog};

const DISPATCHES: u32 = 8;
/// A stretch follows so many dispatches that took under this part of the threshold.
const SHORT_PART: u64 = 32;

/// For the hook's owner only.
#[derive(Default)]
pub(super) struct Stretches {
    /// The switches that will not read the clock, and the node that runs meanwhile.
    skips: Cell<u32>,
    node: Cell<u32>,
    /// That of the kernel's ring, which the meter's config keeps mapped. It is set unless `short` is 0.
    head: Cell<Option<NonNull<AtomicU64>>>,
    seen: Cell<u64>,
    short: Cell<u64>,
}

impl Stretches {
    pub fn load(&self, log: Option<&StallLog>) {
        let ring = log.and_then(|log| log.records.as_ref());
        self.head
            .set(ring.map(|ring| NonNull::from(ring.head_word())));
        self.short.set(
            log.filter(|_| ring.is_some())
                .map_or(0, |log| log.threshold / SHORT_PART),
        );
        self.skips.set(0);
    }

    /// # Safety
    /// `short` is not 0.
    #[inline(always)]
    unsafe fn head(&self) -> u64 {
        // SAFETY: it is then set.
        unsafe { self.head.get().unwrap_unchecked().as_ref() }.load(Relaxed)
    }

    #[inline(always)]
    pub fn is_under_way(&self) -> bool {
        self.skips.get() != 0
    }

    /// Goes on to the next node of a stretch that is under way, if there is no new record and `may_go_on` agrees.
    #[inline(always)]
    pub fn try_skip(&self, node: u32, may_go_on: impl Fn() -> bool) -> bool {
        // SAFETY: only `begin` starts a stretch, and only if `short` is not 0.
        if unsafe { self.head() } != self.seen.get() || !may_go_on() {
            return false;
        }
        self.skips.update(|skips| skips - 1);
        self.node.set(node);
        true
    }

    /// Begins a dispatch at a switch, or a stretch with it.
    #[inline(always)]
    pub fn begin(&self, recent: &Recent, node: u32, now: u64) {
        let latest = recent.latest.get();
        let first = match recent.ring.entry(latest).node.load(Relaxed) {
            SEVERAL => latest,
            _ => latest.wrapping_sub(u64::from(DISPATCHES) - 1),
        };
        if now.wrapping_sub(recent.ring.entry(first).began.get()) >= self.short.get() {
            return recent.begin(node, now);
        }
        self.skips.set(DISPATCHES - 1);
        self.node.set(node);
        recent.begin(SEVERAL, now);
    }

    /// For an end that has read the clock, and found no stall.
    #[inline(always)]
    pub fn end_in_time(&self) {
        self.skips.set(0);
    }

    /// For any other end that reads the clock.
    #[inline(always)]
    pub fn end(&self, recent: &Recent) {
        let (node, skips) = (
            &recent.ring.entry(recent.latest.get()).node,
            self.skips.take(),
        );
        if node.load(Relaxed) != SEVERAL || self.short.get() == 0 {
            return;
        }
        // SAFETY: `short` is not 0.
        let head = unsafe { self.head() };
        if self.seen.replace(head) != head || skips == DISPATCHES - 1 {
            node.store(self.node.get(), Relaxed);
        }
    }
}
