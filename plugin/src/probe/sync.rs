//! What the two lock-free protocols are built from. Their model check puts loom's in its place.

pub(crate) use std::sync::Arc;
pub(crate) use std::sync::atomic::{AtomicIsize, AtomicU32, AtomicU64, fence};
pub(crate) use std::thread::yield_now;

pub(crate) use crossbeam::atomic::AtomicCell;

pub(crate) use crate::sys::cpu::opaque;

/// How often a reader tries again for a record that is half written.
pub(crate) const PATIENCE: u32 = 128;

const _: () = assert!(AtomicCell::<Option<Arc<()>>>::is_lock_free());
