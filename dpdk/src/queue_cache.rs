//! One thread's queues, by the stub that was called and the address that it was given.

use std::cell::Cell;
use std::hint::cold_path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use crate::bindings::NO_KEY;
use crate::tallies::TallyId;

const BITS: u32 = 9;
const ENTRIES: usize = 1 << BITS;
/// Free entries keep a search short. A thread's further queues go the slow way at each burst.
const MOST_USED: usize = ENTRIES * 3 / 4;

/// What is known of the queue that a stub was called for.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub struct Cached {
    pub queue: usize,
    pub stub: u32,
    pub node: u32,
    pub function: usize,
    /// Its place in the thread's `shortest_steps`.
    pub place: u8,
    pub tally: TallyId,
}

impl Cached {
    const NONE: Self = Self {
        queue: 0,
        stub: u32::MAX,
        node: NO_KEY,
        function: 0,
        place: 0,
        tally: TallyId::NONE,
    };

    fn is_free(self) -> bool {
        self.stub == Self::NONE.stub
    }
}

/// A hash table, in which a queue whose own entry is taken has the next free one.
#[repr(C)]
pub struct QueueCache {
    entries: [Cell<Cached>; ENTRIES],
    /// The places of those in use, so that emptying it need not touch the rest.
    used: [Cell<u16>; MOST_USED],
    count: Cell<usize>,
}

impl QueueCache {
    pub fn new() -> Self {
        Self {
            entries: [const { Cell::new(Cached::NONE) }; _],
            used: [const { Cell::new(0) }; _],
            count: Cell::new(0),
        }
    }

    #[inline(always)]
    fn home(stub: u32, queue: usize) -> usize {
        let hash = (queue as u32).wrapping_add(stub).wrapping_mul(0x9e37_79b9);
        (hash >> (u32::BITS - BITS)) as usize
    }

    /// For the quick way: it looks only at the queue's own entry.
    #[inline(always)]
    pub fn at_home(&self, stub: u32, queue: usize) -> Option<&Cell<Cached>> {
        let entry = &self.entries[Self::home(stub, queue)];
        if entry.get().queue != queue {
            cold_path();
            return None;
        }
        // Two branches take fewer instructions than the one that the compiler would make of them.
        compiler_fence(SeqCst);
        (entry.get().stub == stub).then_some(entry)
    }

    /// The place of its entry, or else of a free one.
    fn search(&self, stub: u32, queue: usize) -> usize {
        let mut place = Self::home(stub, queue);
        loop {
            let entry = self.entries[place].get();
            if (entry.stub, entry.queue) == (stub, queue) || entry.is_free() {
                return place;
            }
            place = (place + 1) % ENTRIES;
        }
    }

    pub fn find(&self, stub: u32, queue: usize) -> Option<&Cell<Cached>> {
        let entry = &self.entries[self.search(stub, queue)];
        (!entry.get().is_free()).then_some(entry)
    }

    pub fn insert(&self, cached: Cached) {
        let place = self.search(cached.stub, cached.queue);
        if self.entries[place].get().is_free() {
            let Some(used) = self.used.get(self.count.get()) else {
                return;
            };
            used.set(place as u16);
            self.count.update(|count| count + 1);
        }
        self.entries[place].set(cached);
    }

    pub fn clear(&self) {
        for place in &self.used[..self.count.take()] {
            self.entries[usize::from(place.get())].set(Cached::NONE);
        }
    }
}
