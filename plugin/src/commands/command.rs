//! What a line of text asks for.

use std::path::PathBuf;

use crate::report::Query;
use crate::sources::counting::Start;

/// The longest command, in bytes.
pub const MAX_LINE: usize = 8192;

/// A parsed command.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Command {
    /// Drops the old totals and runs.
    Start(Start),
    /// Ends the run and keeps its totals.
    Stop,
    /// Zeroes the totals.
    Clear,
    /// Ends the run and drops it.
    Reset,
    /// Adds bundles from perf's JSON files.
    #[non_exhaustive]
    Load {
        /// A file or a folder.
        path: PathBuf,
    },
    /// Gives this connection a run of its own and the counters, until it gives them back or closes.
    #[non_exhaustive]
    Borrow {
        /// Who others are told has them.
        holder: String,
    },
    /// Ends this connection's own run, and its loan of the counters.
    GiveBack,
    /// The table.
    ShowStatistics(Query),
    /// The bundles, or one in full.
    #[non_exhaustive]
    ShowBundle {
        /// Which.
        name: Option<String>,
        /// Everything about them.
        verbose: bool,
        /// For programs.
        json: bool,
    },
    /// The sources of events, or one in full.
    #[non_exhaustive]
    ShowSource {
        /// Which.
        name: Option<String>,
        /// With their events.
        verbose: bool,
    },
    /// The selected bundle and its state.
    ShowActiveBundle,
    /// The raw totals, as the JSON of a [`Snapshot`](crate::snapshot::Snapshot).
    #[non_exhaustive]
    ShowSnapshot {
        /// Each worker's nodes are packed.
        is_packed: bool,
        /// Each node has one replicate.
        sums_replicates: bool,
        /// No node has its calls' times.
        omits_histograms: bool,
    },
    /// What the host may count, as the JSON of [`Permissions`](crate::internal::Permissions).
    ShowPermissions,
    /// The library's release and the number of its protocol, as JSON.
    ShowVersion,
    /// Ends and drops every run, those of clients too.
    ResetForce,
    /// Gives this connection a run of its own, which borrows the counters if it needs them.
    #[non_exhaustive]
    Observe {
        /// What others are told.
        name: String,
    },
    /// Gives this connection a run of its own, which gives way to any other that needs the counters.
    #[non_exhaustive]
    Monitor {
        /// What others are told.
        name: String,
    },
    /// The causes of this connection's last error, as JSON.
    ShowLastError,
    /// Makes this connection's run a profile of the workers' addresses.
    #[non_exhaustive]
    Sample {
        /// By default cycles where they count, and else the clock.
        event: Option<String>,
        /// Samples a second. By default as many as are cheap.
        rate: Option<u32>,
        /// The KiB of its stack that each sample copies.
        stack: Option<u32>,
    },
    /// Says which of the library's system calls the host's seccomp filters allow.
    #[non_exhaustive]
    Vouch {
        /// How many there were.
        filters: u32,
        /// A bit for each kind of call.
        calls: u32,
    },
    /// That profile's samples since the last time.
    ShowSamples,
    /// Makes this connection's run count only drops.
    CountDrops,
    /// Has a library that was attached take itself out.
    Leave,
    /// The run's drops and queues.
    #[non_exhaustive]
    ShowDrops {
        /// For programs.
        json: bool,
    },
    /// Each worker's capacity, from the run so far.
    #[non_exhaustive]
    ShowCapacity {
        /// For programs.
        json: bool,
    },
    /// Starts a watch for stalls, or joins the one that is on.
    #[non_exhaustive]
    Watch {
        /// The threshold in microseconds.
        over: Option<u32>,
        /// Without tracepoints.
        is_light: bool,
    },
    /// Ends it, unless others want it.
    WatchOff,
    /// What it has kept.
    #[non_exhaustive]
    ShowStalls {
        /// List only so many of the latest.
        last: Option<usize>,
        /// List only those with a higher number.
        after: u64,
        /// For programs.
        json: bool,
    },
}

impl Command {
    /// Whether it means anything only on a connection that stays open.
    #[doc(hidden)]
    pub fn needs_a_connection(&self) -> bool {
        use Command::*;
        match self {
            Borrow { .. } | Observe { .. } | Monitor { .. } | GiveBack | ShowLastError => true,
            Sample { .. } | ShowSamples | CountDrops | Leave | Vouch { .. } => true,
            Start(_) | Stop | Clear | Reset | ResetForce | Load { .. } => false,
            Watch { .. } | WatchOff | ShowStalls { .. } | ShowStatistics(_) => false,
            ShowBundle { .. } | ShowSource { .. } | ShowActiveBundle | ShowDrops { .. } => false,
            ShowCapacity { .. } | ShowSnapshot { .. } | ShowPermissions | ShowVersion => false,
        }
    }
}
