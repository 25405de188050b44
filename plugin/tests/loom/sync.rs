//! Loom's stand-ins for what `src/probe/sync.rs` names.

pub use std::convert::identity as opaque;
pub use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::Ordering::AcqRel;

use loom::sync::atomic::AtomicUsize;
pub use loom::sync::atomic::{AtomicIsize, AtomicU32, AtomicU64, fence};
pub use loom::thread::yield_now;

pub const PATIENCE: u32 = 1;

/// Crossbeam's cell, for a pointer, is one acquiring and releasing swap. Here the word that is
/// swapped is a ticket for the value, and loom does not see the list of values.
pub struct AtomicCell<T> {
    ticket: AtomicUsize,
    values: Mutex<Vec<Option<T>>>,
}

impl<T> AtomicCell<T> {
    pub fn new(value: T) -> Self {
        Self {
            ticket: AtomicUsize::new(0),
            values: Mutex::new(vec![Some(value)]),
        }
    }

    pub fn swap(&self, value: T) -> T {
        let mut values = self.values.lock().unwrap();
        values.push(Some(value));
        let new = values.len() - 1;
        drop(values);
        let old = self.ticket.swap(new, AcqRel);
        self.values.lock().unwrap()[old].take().unwrap()
    }
}
