//! What a user asks a run to be.

use std::time::Duration;

use crate::bundle::Kind;
use crate::snapshot::Sampling;

/// What a run counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// The bundle of this name.
    Bundle(String),
    /// These events, with commas between them.
    Events(String),
    /// Not counts, but the addresses at which this event happens, so many a second.
    #[doc(hidden)]
    Profile(String, u32),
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
    /// For nodes, with no other option.
    pub(crate) fn of(subject: Subject) -> Self {
        Self {
            subject,
            kind: Some(Kind::Node),
            sampling: None,
            duration: None,
            includes_kernel: false,
            keeps_batch_sizes: false,
        }
    }

    pub(crate) fn is_profile(&self) -> bool {
        matches!(self.subject, Subject::Profile(..))
    }

    pub(crate) fn profile_rate(&self) -> u32 {
        match self.subject {
            Subject::Profile(_, rate) => rate,
            _ => 0,
        }
    }
}
