//! The file that `record` writes and that `report` and `diff` read; see `docs/recordings.md`.
//!
//! It is JSON Lines: a start, the intervals, an end. Every version of the program reads every
//! earlier version of the format, so a new field needs a default and an old one keeps its meaning.

mod check;
pub mod cost;
mod read;
mod write;

use perfmon_plugin::snapshot::{Header, Instance};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use read::{Reader, Recording};
pub use write::{Destination, Writer};

const VERSION: u64 = 1;
const MAX_START_BYTES: u64 = 2 << 20;
const MAX_LINE_BYTES: u64 = 64 << 20;
const MAX_FILE_BYTES: u64 = 16 << 30;
const MAX_INTERVALS: u64 = 1_000_000;

/// One line, which has exactly one of `start`, `interval` and `end`.
#[derive(Default, Serialize, Deserialize)]
struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    perfmon_recording: Option<u64>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    start: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    interval: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    end: Option<&'a RawValue>,
    /// Of that member's text. A changed digit would otherwise be a plausible wrong number.
    crc32: Option<u32>,
}

/// When and where a recording was made. The CPU is in the run's header.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// In RFC 3339's form, in UTC.
    pub time: String,
    pub hostname: String,
    pub kernel: String,
    /// The version of the program that recorded.
    pub program: String,
}

#[derive(Serialize, Deserialize)]
struct Start {
    origin: Origin,
    run: Header,
}

#[derive(Serialize, Deserialize)]
struct Interval {
    /// From 1.
    number: u64,
    seconds: f64,
    instances: Vec<Instance>,
}

#[derive(Serialize, Deserialize)]
struct End {
    intervals: u64,
}

fn checksum(member: &RawValue) -> u32 {
    crc32fast::hash(member.get().as_bytes())
}
