//! What the parts of a call have counted so far, while its sample waits for the rest.

use std::cell::Cell;

use super::slot::SampleKind;
use crate::plan::MAX_GROUP;

/// For the meter's owner only.
#[derive(Default)]
pub(super) struct SuspendedSample {
    /// The call's slot, or 0 if there is no such sample.
    pub slot: Cell<usize>,
    /// Whether a part has been counted.
    pub has_part: Cell<bool>,
    pub kind: Cell<SampleKind>,
    pub packets: Cell<u64>,
    pub time: Cell<u64>,
    pub events: Cell<usize>,
    pub counts: [Cell<u64>; MAX_GROUP],
}
