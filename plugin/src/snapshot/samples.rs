//! What a host has sampled since it was last asked: addresses, each with its file and its node.
//!
//! Only the program's own version reads this, so it is no stable interface.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Samples a second. At more, a worker's ring would fill between two requests.
pub const HIGHEST_RATE: u32 = 5000;

/// The answer to `show perfmon samples`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Samples {
    /// The event's name.
    pub event: String,
    /// Whether it counts nanoseconds.
    pub is_clock: bool,
    /// What the user should know.
    pub notes: Vec<String>,
    /// The files that these samples name.
    pub modules: Vec<Module>,
    /// Every worker that has taken part.
    pub workers: Vec<WorkerSamples>,
}

/// A program or a library.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    /// As the host sees it.
    pub path: String,
    /// In hexadecimal.
    pub build_id: Option<String>,
    /// Tells a file without a build id from one that has replaced it.
    pub inode: u64,
    /// The mapping's name in `/proc/PID/map_files`.
    pub mapping: String,
}

/// One worker's samples, and its totals since the start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkerSamples {
    /// As the host gave it.
    pub name: String,
    /// Its number.
    pub index: Option<u32>,
    /// Why it is not sampled.
    pub problem: Option<String>,
    /// Each node's packets.
    pub packets: Vec<(Arc<str>, u64)>,
    /// What the kernel says of its event.
    pub totals: SampleTotals,
    /// The new samples.
    pub samples: Vec<Sample>,
}

/// What the kernel says of a sampled event.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SampleTotals {
    /// All the events, sampled or not.
    pub count: u64,
    /// How long it wanted to count.
    pub enabled_ns: u64,
    /// How long it did.
    pub running_ns: u64,
    /// Samples that found no room.
    pub lost: u64,
    /// How often the kernel paused it.
    pub throttled: u64,
    /// Samples a second.
    pub frequency: u64,
    /// perf's `precise_ip`, from 0 to 3.
    pub precision: u8,
}

/// The samples of one address in one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// None between nodes.
    pub node: Option<Arc<str>>,
    /// Whether the dispatch, or between nodes the one before, returned no packet.
    pub is_empty_poll: bool,
    /// An index of [`Samples::modules`].
    pub module: Option<usize>,
    /// In that file's own addresses, or else the process's. 0 if it is not known.
    pub address: u64,
    /// How many.
    pub count: u64,
    /// The events that they stand for.
    pub weight: u64,
}
