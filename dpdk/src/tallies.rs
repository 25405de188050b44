//! What the program's threads count for the drops: each queue's refusals, and each thread's packets.
//!
//! Both lists have a fixed size, so that a thread neither locks nor allocates for them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize};

use perfmon_plugin::internal::thread;

use crate::queue::Queue;

const MOST_QUEUES: usize = 4096;
const MOST_THREADS: usize = 1024;
/// The refusals that a thread waits to see tried again, and the bursts for which it does.
const MOST_OPEN: usize = 4;
const PATIENCE: u32 = 256;

// SAFETY: all zeros is a valid atomic, and an unused entry.
static QUEUES: [QueueTally; MOST_QUEUES] = unsafe { std::mem::zeroed() };
static QUEUES_USED: AtomicUsize = AtomicUsize::new(0);
// SAFETY: as above. The last is shared by all threads that find no room.
static FLOWS: [Flow; MOST_THREADS + 1] = unsafe { std::mem::zeroed() };
static FLOWS_USED: AtomicUsize = AtomicUsize::new(0);

/// One direction of a port's queue.
#[repr(align(64))]
pub struct QueueTally {
    key: AtomicU64,
    /// What its sends did not take; the parts of that which were given up, and which were tried again.
    refused: AtomicU64,
    given_up: AtomicU64,
    retried: AtomicU64,
    was_retried_last: AtomicBool,
    /// One more than what it held at its thread's latest look, or 0 once that has been read.
    pub depth: AtomicU32,
    pub size: AtomicU32,
}

/// A place in the list of queues.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct TallyId(u16);

impl TallyId {
    pub const NONE: Self = Self(u16::MAX);

    pub fn of(queue: Queue) -> Self {
        if !queue.is_of_a_port() {
            return Self::NONE;
        }
        for (place, tally) in QUEUES.iter().enumerate() {
            if tally.key.load(Relaxed) == 0
                && (tally.key.compare_exchange(0, queue.key(), Release, Relaxed)).is_ok()
            {
                QUEUES_USED.fetch_max(place + 1, Release);
            }
            if tally.key.load(Relaxed) == queue.key() {
                return Self(place as u16);
            }
        }
        Self::NONE
    }

    pub fn get(self) -> Option<&'static QueueTally> {
        QUEUES.get(usize::from(self.0))
    }
}

impl QueueTally {
    /// Each keeps its place.
    pub fn all() -> impl Iterator<Item = (Queue, &'static Self)> {
        let used = QUEUES[..QUEUES_USED.load(Acquire)].iter();
        used.map(|tally| (Queue::from_key(tally.key.load(Acquire)), tally))
    }

    pub fn is_list_full() -> bool {
        QUEUES_USED.load(Relaxed) == MOST_QUEUES
    }

    /// The packets that were lost, and those that were tried again. An open refusal is taken to go
    /// the way of the last, so either may fall back a little.
    pub fn refusals(&self) -> [u64; 2] {
        let [given_up, retried] = [&self.given_up, &self.retried].map(|count| count.load(Acquire));
        let open = self
            .refused
            .load(Relaxed)
            .saturating_sub(given_up + retried);
        match self.was_retried_last.load(Relaxed) || self.retried.load(Relaxed) != retried {
            true => [given_up, retried + open],
            false => [given_up + open, retried],
        }
    }
}

/// Packets that a send did not take, and that may come again. Only their thread uses it.
struct Refusal {
    /// 0 if there are none.
    count: AtomicU32,
    tally: AtomicU32,
    first: AtomicUsize,
    bursts_left: AtomicU32,
}

/// One thread's. Only that thread writes it.
#[repr(align(128))]
pub struct Flow {
    /// 0 while it is free.
    tid: AtomicI32,
    /// The packets that it has received, less those that it has sent or given up.
    balance: AtomicU64,
    open: AtomicU32,
    refusals: [Refusal; MOST_OPEN],
}

impl Flow {
    /// The calling thread's.
    pub fn own() -> &'static Self {
        let (tid, flows) = (thread::id(), &FLOWS[..MOST_THREADS]);
        let used = &flows[..FLOWS_USED.load(Acquire)];
        let claim = || {
            let is_free = |flow: &Self| flow.tid.compare_exchange(0, tid, Acquire, Relaxed).is_ok();
            let place = flows
                .iter()
                .position(|flow| flow.tid.load(Relaxed) == 0 && is_free(flow))?;
            FLOWS_USED.fetch_max(place + 1, Release);
            Some(&flows[place])
        };
        let own = used.iter().find(|flow| flow.tid.load(Relaxed) == tid);
        own.or_else(claim).unwrap_or(&FLOWS[MOST_THREADS])
    }

    /// Each thread's id, and its balance.
    pub fn balances() -> impl Iterator<Item = (i32, u64)> {
        let used = FLOWS[..FLOWS_USED.load(Acquire)].iter();
        used.map(|flow| (flow.tid.load(Relaxed), flow.balance.load(Relaxed)))
    }

    pub fn free_those_of_ended_threads() {
        for flow in &FLOWS[..FLOWS_USED.load(Acquire)] {
            let tid = flow.tid.load(Relaxed);
            if tid != 0 && thread::cpu_time(tid).is_none() {
                flow.refusals
                    .iter()
                    .for_each(|refusal| flow.settle(refusal, false));
                flow.balance.store(0, Relaxed);
                flow.tid.store(0, Release);
            }
        }
    }

    /// Spares the first threads their page faults.
    pub fn touch_first_pages() {
        QUEUES[..128]
            .iter()
            .for_each(|tally| _ = tally.depth.fetch_add(0, Relaxed));
        FLOWS[..64]
            .iter()
            .for_each(|flow| _ = flow.open.fetch_add(0, Relaxed));
    }

    #[inline(always)]
    pub fn count(&self, is_send: bool, packets: u16) {
        let change = if is_send {
            -i64::from(packets)
        } else {
            packets.into()
        };
        (self.balance).store(
            self.balance.load(Relaxed).wrapping_add_signed(change),
            Relaxed,
        );
    }

    /// Whether it must [follow](Self::follow) every burst, and not only sends that refuse.
    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        self.open.load(Relaxed) != 0
    }

    /// Refused packets are tried again if they lead their queue's next send. One that is received
    /// meanwhile had been freed. `packets` are those that a send was offered, or a receive has got.
    pub fn follow(&self, is_send: bool, id: TallyId, packets: &[usize], moved: u16) {
        for refusal in self
            .refusals
            .iter()
            .filter(|refusal| refusal.count.load(Relaxed) != 0)
        {
            let first = refusal.first.load(Relaxed);
            let bursts_left = refusal.bursts_left.load(Relaxed).saturating_sub(1);
            refusal.bursts_left.store(bursts_left, Relaxed);
            if is_send && !packets.is_empty() && refusal.tally.load(Relaxed) == u32::from(id.0) {
                self.settle(refusal, packets[0] == first);
            } else if bursts_left == 0 || !is_send && packets.contains(&first) {
                self.settle(refusal, false);
            }
        }
        if let (true, Some(tally), Some(refused @ [first, ..])) =
            (is_send, id.get(), packets.get(moved.into()..))
        {
            let is_soonest = |refusal: &&Refusal| {
                (
                    refusal.count.load(Relaxed) != 0,
                    refusal.bursts_left.load(Relaxed),
                )
            };
            let Some(refusal) = self.refusals.iter().min_by_key(is_soonest) else {
                return;
            };
            self.settle(refusal, false);
            tally.refused.fetch_add(refused.len() as u64, Relaxed);
            refusal.count.store(refused.len() as u32, Relaxed);
            refusal.tally.store(id.0.into(), Relaxed);
            refusal.first.store(*first, Relaxed);
            refusal.bursts_left.store(PATIENCE, Relaxed);
            self.open.store(self.open.load(Relaxed) + 1, Relaxed);
        }
    }

    fn settle(&self, refusal: &Refusal, is_retried: bool) {
        let count = refusal.count.load(Relaxed);
        let Some(tally) = TallyId(refusal.tally.load(Relaxed) as u16)
            .get()
            .filter(|_| count != 0)
        else {
            return;
        };
        refusal.count.store(0, Relaxed);
        self.open
            .store(self.open.load(Relaxed).saturating_sub(1), Relaxed);
        tally.was_retried_last.store(is_retried, Relaxed);
        if is_retried {
            tally.retried.fetch_add(count.into(), Release);
        } else {
            tally.given_up.fetch_add(count.into(), Release);
            self.count(true, count as u16);
        }
    }
}
