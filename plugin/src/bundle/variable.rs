//! The names that every formula may use without binding them.

/// A figure that comes from the hook or the clock, not from a counter. Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Variable {
    /// `calls`: dispatches that returned packets.
    Calls,
    /// `packets`: the sum of what they returned.
    Packets,
    /// `empty_polls`: dispatches that returned none.
    EmptyPolls,
    /// `duration_time`: the run's wall time.
    DurationTime,
    /// `worker_time`: how long the row's workers were attached during the run, summed.
    WorkerTime,
    /// `busy_time`: the time in dispatches that returned packets.
    BusyTime,
    /// `busy_share`: the share of its worker's time that the row was busy, from 0 to 1.
    BusyShare,
    /// `call_time_p50`: the median time of such a dispatch.
    CallTimeP50,
    /// `call_time_p99`: its 99th percentile.
    CallTimeP99,
    /// `call_time_max`: the longest that was measured.
    CallTimeMax,
    /// `units`: the CPUs or uncore boxes that a system row sums.
    Units,
}

impl Variable {
    /// The variable that formulas call `name`.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "calls" => Self::Calls,
            "packets" => Self::Packets,
            "empty_polls" => Self::EmptyPolls,
            "duration_time" => Self::DurationTime,
            "worker_time" => Self::WorkerTime,
            "busy_time" => Self::BusyTime,
            "busy_share" => Self::BusyShare,
            "call_time_p50" => Self::CallTimeP50,
            "call_time_p99" => Self::CallTimeP99,
            "call_time_max" => Self::CallTimeMax,
            "units" => Self::Units,
            _ => return None,
        })
    }

    /// Whether the hook must keep a histogram of each node's times for it.
    pub(crate) fn needs_histogram(self) -> bool {
        matches!(
            self,
            Self::CallTimeP50 | Self::CallTimeP99 | Self::CallTimeMax
        )
    }

    /// Whether the hook must time dispatches for it.
    pub(crate) fn needs_clock(self) -> bool {
        matches!(self, Self::BusyTime | Self::BusyShare) || self.needs_histogram()
    }
}
