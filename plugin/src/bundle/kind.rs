//! The types of run: by node, by thread, or for the system.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a bundle's rows stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A row for each node of each worker. The hook reads the counters.
    Node,
    /// A row for each worker. The kernel counts for the whole thread.
    Thread,
    /// Rows for CPUs, sockets or uncore boxes, whatever runs on them.
    System,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Node => "node",
            Self::Thread => "thread",
            Self::System => "system",
        })
    }
}

bitflags::bitflags! {
    /// A set of [`Kind`]s.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Kinds: u8 {
        /// [`Kind::Node`].
        const NODE = 1 << Kind::Node as u8;
        /// [`Kind::Thread`].
        const THREAD = 1 << Kind::Thread as u8;
        /// [`Kind::System`].
        const SYSTEM = 1 << Kind::System as u8;
    }
}

impl Default for Kinds {
    fn default() -> Self {
        Self::all()
    }
}

impl From<Kind> for Kinds {
    fn from(kind: Kind) -> Self {
        Self::from_bits_truncate(1 << kind as u8)
    }
}
