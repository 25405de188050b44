//! What a user asks a run to be.

use std::time::Duration;

use crate::bundle::{Bundle, Kind};
use crate::snapshot::Sampling;

/// What a run counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// The bundle of this name.
    Bundle(String),
    /// These events, with commas between them.
    Events(String),
}

/// The options of `perfmon start`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Start {
    /// `bundle` or `events`.
    pub subject: Subject,
    /// `type`.
    pub kind: Option<Kind>,
    /// `every` or `budget`.
    pub sampling: Option<Sampling>,
    /// `for`.
    pub duration: Option<Duration>,
    /// `kernel`.
    pub includes_kernel: bool,
    /// `sizes`.
    pub keeps_batch_sizes: bool,
}

impl Start {
    pub(crate) fn kind_for(&self, bundle: &Bundle) -> Kind {
        self.kind.unwrap_or(bundle.types[0])
    }
}
