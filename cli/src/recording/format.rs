//! The lines of a recording, and its limits.

use std::collections::BTreeSet;
use std::sync::Arc;

use perfmon_plugin::internal::snapshot::drops::Losses;
use perfmon_plugin::internal::snapshot::stalls::Stalls;
use perfmon_plugin::internal::snapshot::{BatchLimits, Devices, Header, Instance};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::profile::Profile;

/// The one that is written. All from 1 on are read.
pub(super) const VERSION: u64 = 3;
pub(super) const MAX_START_BYTES: u64 = 2 << 20;
pub(super) const MAX_LINE_BYTES: u64 = 64 << 20;
pub(super) const MAX_FILE_BYTES: u64 = 16 << 30;
/// Workers, CPUs, sockets and boxes.
pub(super) const MAX_INSTANCES: usize = 8192;
pub(super) const MAX_INTERVALS: u64 = 1_000_000;

/// One line, which has exactly one of `start`, `interval` and `end`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub perfmon_recording: Option<u64>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub start: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub interval: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub end: Option<&'a RawValue>,
    /// Of that member's text. A changed digit would otherwise be a plausible wrong number.
    pub crc32: Option<u32>,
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
pub(super) struct Start {
    pub origin: Origin,
    pub run: Header,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Interval {
    /// From 1.
    pub number: u64,
    pub seconds: f64,
    #[serde(default, skip_serializing_if = "Losses::is_empty")]
    pub losses: Losses,
    pub instances: Vec<Instance>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct End {
    pub intervals: u64,
    /// What the run's header came to say after the first interval.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_mixed_sampling: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devices: Option<Arc<Devices>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Arc<BTreeSet<Arc<str>>>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch_limits: Option<Arc<BatchLimits>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stalls: Option<RecordedStalls>,
}

/// What a watch saw during a recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedStalls {
    /// When the first interval began, in microseconds since 1970.
    pub began: u64,
    pub watch: Stalls,
}

impl End {
    /// Leaves out the lesser half of its longer list. Returns false if nothing more can go.
    pub fn shrink(&mut self) -> bool {
        let sites = self.profile.as_ref().map_or(0, |it| it.sites.len());
        match (&mut self.profile, &mut self.stalls) {
            (_, Some(RecordedStalls { watch, .. })) if watch.stalls.len() > sites / 4 => {
                (watch.stalls).sort_by_key(|stall| std::cmp::Reverse(stall.cost()));
                watch.stalls.truncate(watch.stalls.len() / 2);
                watch.stalls.sort_by_key(|it| it.unix_microseconds);
            }
            (Some(profile), _) if sites > 0 => profile.drop_rarer_half(),
            _ => return self.profile.take().is_some() || self.stalls.take().is_some(),
        }
        true
    }
}

pub(super) fn checksum(member: &RawValue) -> u32 {
    crc32fast::hash(member.get().as_bytes())
}
