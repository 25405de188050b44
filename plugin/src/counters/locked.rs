//! The locked memory that one run's rings share, whichever workers come and go.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The bytes that are left.
#[derive(Default)]
pub(crate) struct LockedMemory(Arc<AtomicUsize>);

/// Some of them, until it is dropped.
pub(crate) struct Lease {
    spare: Arc<AtomicUsize>,
    bytes: usize,
}

impl LockedMemory {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(bytes.into()))
    }

    /// None if so many are not left.
    pub fn take(&self, bytes: usize) -> Option<Lease> {
        let spare = self.0.clone();
        let taken = spare.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(bytes));
        taken.ok().map(|_| Lease { spare, bytes })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.spare.fetch_add(self.bytes, Relaxed);
    }
}
