//! What a sample needs, worked out ahead of it, and the two ways to read a group.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

use arrayvec::ArrayVec;

use super::config::{HeldConfig, WorkerConfig};
use super::gaps;
use super::rotation::Rotation;
use super::slot::{SampleKind, Slot};
use crate::counters::{DropReason, Group, Pair};
use crate::plan::MAX_GROUP;
use crate::snapshot::{Part, REPLICATES, Resolution};
use crate::sys::cpu;
use crate::sys::page::Origin;

/// The most events whose counters are cached: all that an x86 core has.
const CACHED_EVENTS: usize = 12;

pub(super) type Counts = ArrayVec<u64, MAX_GROUP>;

/// Owns a config, and every raw pointer into it. Other threads only ask whether it is theirs.
#[derive(Default)]
pub(super) struct Meter {
    /// The thread that attached, or 0.
    owner: AtomicU64,
    /// Added to the thread's pointer, it makes the key. So a change sends every node to upkeep.
    generation: AtomicU64,
    /// The first sample from this tick on goes to upkeep.
    pub deadline: Cell<u64>,
    /// The weighted samples since upkeep last charged for them.
    pub samples: Cell<u64>,
    random: Cell<u64>,
    /// The open sample's slot and first tick.
    pub slot: Cell<usize>,
    pub began: Cell<u64>,
    /// Why the last reading failed, unless it was only that a lock had changed.
    pub failure: Cell<Option<DropReason>>,
    pub kind: Cell<SampleKind>,
    pub is_fenced: Cell<bool>,
    /// With no buckets if there is no histogram.
    pub histogram: Cell<Resolution>,
    pub has_batch_sizes: Cell<bool>,
    /// Where the group's sums start among a node's words.
    pub group_start: Cell<usize>,
    /// And where a replicate's do, for each value of three random bits.
    replicates: [Cell<usize>; REPLICATES],
    /// The sum of the pages' locks when the counters were cached, to check t0 and t1 against.
    /// Locks only grow, so their sum changes when any of them does.
    locks: [Cell<u32>; 2],
    counters: [CachedCounter; CACHED_EVENTS],
    /// How many of those are in use, if it is armed.
    armed: Cell<Option<usize>>,
    uncached: RefCell<Option<Box<Pair>>>,
    config: RefCell<HeldConfig>,
}

/// What an event's page said while it had this lock.
#[derive(Default)]
struct CachedCounter {
    start: Cell<u64>,
    mask: Cell<u64>,
    lock_word: Cell<*const u32>,
    lock: Cell<u32>,
    number: Cell<u32>,
    origin: Cell<Origin>,
}

impl Meter {
    /// Gives it what the owner should not have to allocate. Returns the address of that block.
    pub fn equip(&self) -> usize {
        self.random.set(gaps::next_random(cpu::ticks() | 1));
        let pair = Box::<Pair>::default();
        let address = (&raw const *pair).addr();
        self.uncached.replace(Some(pair));
        address
    }

    /// Makes it the calling thread's.
    pub fn claim(&self) {
        self.owner.store(cpu::thread_pointer(), Relaxed);
    }

    /// Makes it nobody's.
    pub fn disown(&self) {
        self.owner.store(0, Relaxed);
        self.uncached.take();
    }

    #[inline(always)]
    pub fn is_own(&self) -> bool {
        cpu::thread_pointer() == self.owner.load(Relaxed)
    }

    /// Differs between threads and between configs. So a slot that has this key is in the table
    /// of the loaded config, and the caller is the owner.
    #[inline(always)]
    pub fn key(&self) -> u64 {
        cpu::thread_pointer().wrapping_add(self.generation.load(Relaxed))
    }

    #[inline(always)]
    pub fn has_key(&self, slot: &Slot) -> bool {
        self.key() == slot.key.load(Relaxed)
    }

    /// The generation grows above bit 48, where a thread's address has only zeros. So no two
    /// threads have the same key, whatever their generations.
    pub fn change_key(&self) {
        super::sums::add(&self.generation, 1 << 48);
    }

    #[inline(always)]
    pub fn random(&self) -> u64 {
        self.random.update(gaps::next_random);
        self.random.get()
    }

    /// It takes other bits of `random` than a gap does.
    #[inline(always)]
    pub fn replicate_start(&self, random: u64) -> usize {
        self.replicates[(random >> 37) as usize % REPLICATES].get()
    }

    pub fn holds(&self, config: &HeldConfig) -> bool {
        self.config.borrow().as_ref().map(Arc::as_ptr) == config.as_ref().map(Arc::as_ptr)
    }

    /// No [`Reader`] may be used from now until [`Self::arm`] has succeeded.
    pub fn load(&self, config: HeldConfig) {
        self.change_key();
        self.deadline.set(0);
        self.samples.set(0);
        self.failure.set(None);
        self.armed.set(None);
        self.kind.take();
        self.config.replace(config);
    }

    #[inline(always)]
    pub fn with_config<T>(&self, work: impl FnOnce(&WorkerConfig) -> T) -> Option<T> {
        WorkerConfig::of(&*self.config.try_borrow().ok()?).map(work)
    }

    /// The group that was armed.
    #[inline(always)]
    fn group<'a>(&self, config: &'a WorkerConfig) -> Option<&'a Group> {
        Some(config.rotation()?.group(self.kind.get().group()))
    }

    /// The number of a group's events, if it is for a [`Cached`] reader.
    pub fn cached_events(group: &Group) -> Option<usize> {
        Some(group.pages().len()).filter(|n| (1..=CACHED_EVENTS).contains(n) && !group.has_shares())
    }

    /// Prepares for samples of this kind. It fails if their counters are off the PMU.
    pub fn arm(&self, kind: SampleKind) -> Option<()> {
        self.kind.set(kind);
        self.armed.set(None);
        self.with_config(|config| {
            let layout = &config.table.layout;
            self.is_fenced.set(!config.needs.is_unfenced());
            self.histogram.set(layout.histogram.unwrap_or_default());
            self.has_batch_sizes.set(layout.has_batch_sizes);
            let start_of = |part| layout.part(kind.group(), part).start;
            self.group_start.set(start_of(Part::Empty));
            let round = config.rotation().and_then(Rotation::replicate);
            for (number, replicate) in (0..).zip(&self.replicates) {
                replicate.set(start_of(Part::Replicate(round.unwrap_or(number))));
            }
            let group = self.group(config);
            let group = group.filter(|group| Self::cached_events(group).is_some());
            let (pages, mut locks) = (group.map_or(&[][..], Group::pages), 0u32);
            for (page, cached) in pages.iter().zip(&self.counters) {
                let counter = page.counter()?;
                locks = locks.wrapping_add(counter.lock);
                cached.lock_word.set(page.lock_word().as_ptr());
                cached.lock.set(counter.lock);
                cached.number.set(counter.number);
                cached.mask.set(counter.mask);
                cached.origin.set(page.origin());
            }
            self.locks.iter().for_each(|sum| sum.set(locks));
            self.armed.set(Some(pages.len()));
            Some(())
        })?
    }

    /// Whether it is armed, and the kernel has left the cached counters alone since.
    pub fn is_armed(&self) -> bool {
        // SAFETY: these were cached from the config that it holds.
        let is_same = |counter: &CachedCounter| unsafe { counter.lock_now() } == counter.lock.get();
        (self.armed.get()).is_some_and(|events| self.counters[..events].iter().all(is_same))
    }

    /// Until it is armed again, has each sample carried as if it were preempted. Returns false if
    /// its reader carries none.
    pub fn feign_preemption(&self) -> bool {
        self.locks[1].update(|sum| !sum);
        self.armed.get() > Some(0)
    }

    /// Takes t1 again after the pages' locks have changed, and counts from t0 by their offsets.
    /// Never inlined, so that it always adds the same to the counts.
    #[inline(never)]
    pub fn carry(&self, config: &WorkerConfig) -> Result<Counts, DropReason> {
        let pages = self.group(config).map_or(&[][..], Group::pages);
        let mut counts = Counts::new();
        for (page, cached) in pages.iter().zip(&self.counters) {
            let counter = page.counter().ok_or(DropReason::OffPmu)?;
            let (earlier, origin) = (cached.origin.get(), page.origin());
            let raw = counter.read().filter(|_| page.lock() == counter.lock);
            let later = (origin, raw.ok_or(DropReason::Moved)?);
            if origin.time_off_pmu != earlier.time_off_pmu {
                return Err(DropReason::OffPmu);
            }
            let count = earlier.count_until(cached.start.get(), later, counter.mask);
            counts.push(count.ok_or(DropReason::Moved)?);
        }
        Ok(counts)
    }

    /// Passes a reader's result on, and keeps its reason if it failed.
    #[inline(always)]
    fn noting<T>(&self, result: Result<T, DropReason>) -> Option<T> {
        (result.inspect_err(|&reason| self.failure.set(Some(reason)))).ok()
    }
}

/// Reads a group at both ends of a dispatch.
///
/// # Safety
/// Only the meter's owner may call these, and only with the meter armed for this reader.
pub(super) trait Reader {
    type Counts: AsRef<[u64]>;
    /// False if there is only the clock.
    const HAS_EVENTS: bool = true;
    /// Takes t0.
    unsafe fn start(meter: &Meter) -> Option<()>;
    /// Takes t1, and gives the differences.
    unsafe fn stop(meter: &Meter) -> Option<Self::Counts>;
}

/// Reads `N` counters by their cached numbers. Locks that are unchanged afterwards prove a reading.
///
/// An x86 core lets any of its counters be read while a page is mapped, so a stale number only
/// yields a value that is thrown away. On Arm, or on another kind of core, the read could fault.
/// There the page is checked before it.
pub(super) struct Cached<const N: usize, const MAY_CHANGE_KIND: bool>;

impl CachedCounter {
    /// # Safety
    /// It was cached from the config that the meter holds.
    #[inline(always)]
    unsafe fn lock_now(&self) -> u32 {
        compiler_fence(SeqCst);
        // SAFETY: that config keeps the page mapped. Only the kernel writes the word, and only
        // while this thread is interrupted.
        unsafe { self.lock_word.get().read_volatile() }
    }
}

impl<const N: usize, const MAY_CHANGE_KIND: bool> Cached<N, MAY_CHANGE_KIND> {
    const CHECKS_FIRST: bool = MAY_CHANGE_KIND || !cfg!(target_arch = "x86_64");

    /// # Safety
    /// As for [`Reader`].
    #[inline(always)]
    unsafe fn has_locks(meter: &Meter, end: usize) -> bool {
        // SAFETY: the first `N` counters are cached.
        let locks = meter.counters[..N].iter().map(|c| unsafe { c.lock_now() });
        N == 0 || locks.fold(0, u32::wrapping_add) == meter.locks[end].get()
    }
}

impl<const N: usize, const MAY_CHANGE_KIND: bool> Reader for Cached<N, MAY_CHANGE_KIND> {
    type Counts = [u64; N];
    const HAS_EVENTS: bool = N > 0;

    #[inline(always)]
    unsafe fn start(meter: &Meter) -> Option<()> {
        // SAFETY: each page is mapped and named its counter, and still does where that matters.
        unsafe {
            for counter in &meter.counters[..N] {
                if Self::CHECKS_FIRST && counter.lock_now() != counter.lock.get() {
                    return None;
                }
                cpu::read_counter_into(counter.number.get(), &counter.start);
            }
            Self::has_locks(meter, 0).then_some(())
        }
    }

    #[inline(always)]
    unsafe fn stop(meter: &Meter) -> Option<[u64; N]> {
        let mut counts = [0; N];
        // SAFETY: as in `start`.
        unsafe {
            if Self::CHECKS_FIRST && !Self::has_locks(meter, 1) {
                return None;
            }
            for (count, counter) in counts.iter_mut().zip(&meter.counters) {
                if Self::CHECKS_FIRST && counter.lock_now() != counter.lock.get() {
                    return meter.noting(Err(DropReason::Moved));
                }
                let now = cpu::read_counter(counter.number.get());
                *count = cpu::opaque(now.wrapping_sub(counter.start.get()) & counter.mask.get());
            }
            match Self::has_locks(meter, 1) {
                true => Some(counts),
                // Calibration knows the cost of carrying only from the first check that fails.
                false if Self::CHECKS_FIRST => meter.noting(Err(DropReason::Moved)),
                false => None,
            }
        }
    }
}

/// Reads by system call, or with top-down shares, or more counters than are cached.
pub(super) struct Uncached;

impl Uncached {
    #[inline(always)]
    fn with<T>(
        meter: &Meter,
        work: impl FnOnce(&mut Pair, &Group, &WorkerConfig) -> Result<T, DropReason>,
    ) -> Option<T> {
        let result = meter.with_config(|config| {
            let mut pair = meter.uncached.try_borrow_mut().ok()?;
            Some(work(pair.as_mut()?, meter.group(config)?, config))
        });
        meter.noting(result.flatten().unwrap_or(Err(DropReason::Unreadable)))
    }
}

impl Reader for Uncached {
    type Counts = Counts;

    #[inline(always)]
    unsafe fn start(meter: &Meter) -> Option<()> {
        Self::with(meter, |pair, group, _| pair.begin(group))
    }

    #[inline(always)]
    unsafe fn stop(meter: &Meter) -> Option<Counts> {
        Self::with(meter, |pair, group, config| {
            let mut counts = Counts::new();
            pair.end(group)?;
            pair.differences(group, &mut counts)?;
            // A stop in mid-dispatch cuts the counts short, and `read` does not show that.
            if config.is_halted() {
                return Err(DropReason::OffPmu);
            }
            Ok(counts)
        })
    }
}
