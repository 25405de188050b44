//! What a worker has shown of its ways, whether or not anything runs. By these a watch judges one
//! that has made no dispatch since it began.

use std::sync::atomic::AtomicBool;

#[derive(Default)]
pub(super) struct Habits {
    pub is_attached: AtomicBool,
    /// It tells of each round of its loop, and so is never silent for long.
    pub has_rounds: AtomicBool,
    /// It has said that it waits for work without polling.
    pub waits: AtomicBool,
    pub is_at_barrier: AtomicBool,
}
