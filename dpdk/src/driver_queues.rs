//! The rings that are inside devices' queues, whose threads are known from their bursts.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crate::bindings::Pool;
use crate::queue::{Family, Queue};

/// A driver's queue that is made of a ring has that ring's address within these first bytes.
const QUEUE_HEAD: usize = 256;

/// The ends of a ring. An event device's port has rings for both directions.
pub const PRODUCER: usize = 0;
pub const CONSUMER: usize = 1;
pub const EITHER_SIDE: usize = 2;

/// What the queues of devices point to, each with its side and the thread that uses it.
#[derive(Default)]
pub struct DriverQueues(Mutex<BTreeSet<(usize, usize, i32)>>);

impl DriverQueues {
    /// # Safety
    /// The caller is in a burst on this queue, whose driver has been given `address`.
    pub unsafe fn note(&self, tid: i32, queue: Queue, address: usize) {
        let end = (address + QUEUE_HEAD).min((address + 1).next_multiple_of(4096));
        let words = (address.next_multiple_of(size_of::<usize>())..end).step_by(size_of::<usize>());
        let side = match queue.device.family {
            Family::Event => EITHER_SIDE,
            _ if queue.pool == Pool::Rx => CONSUMER,
            _ => PRODUCER,
        };
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for word in words.filter(|_| address >= 4096) {
            // SAFETY: it is an aligned word in the same page as the queue.
            let word: &AtomicUsize = unsafe { &*std::ptr::with_exposed_provenance(word) };
            let pointer = word.load(Relaxed);
            // A ring begins a cache line.
            if pointer != 0 && pointer.is_multiple_of(64) {
                all.insert((pointer, side, tid));
            }
        }
    }

    pub fn threads(&self, ring: usize, side: usize) -> Vec<i32> {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let users = all.range((ring, side, i32::MIN)..=(ring, side, i32::MAX));
        users.map(|&(_, _, tid)| tid).collect()
    }
}
