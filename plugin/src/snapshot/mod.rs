//! The totals of a run at one moment, with all that it takes to evaluate them on another machine.
//!
//! Every figure is a sum, so snapshots of several workers add, and two of one run subtract.
//! Recordings store these types: a new field needs a default, and an old one keeps its meaning.

#[doc(hidden)]
pub mod drops;
mod histogram;
mod instance;
mod interval;
mod merge;
mod node;
mod packed;
mod read_method;
mod rounds;
#[doc(hidden)]
pub mod samples;
mod sign;
#[doc(hidden)]
pub mod stalls;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use histogram::Histogram;
pub(crate) use histogram::{BUCKETS, Resolution};
pub(crate) use instance::TimeShares;
pub use instance::{Instance, Misuse, Place, Reading};
#[doc(hidden)]
pub use interval::Intervals;
pub(crate) use merge::stand_for;
pub use node::{BATCH_CLASSES, Drops, Node, Part, REPLICATES, Tally, batch_class};
#[doc(hidden)]
pub use read_method::ReadMethod;
pub use rounds::{Guess, HiddenInput, QueueUse, Role, Rounds};

use crate::bundle::Kind;
use crate::plan::Plan;

/// Which dispatches are measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Sampling {
    /// One in this many on average, for each node.
    Every(u32),
    /// As many as fit in this percentage of each worker's time.
    Budget(f64),
}

impl Sampling {
    /// The largest N of `every N`.
    pub const MAX_EVERY: u32 = 1_000_000;
}

impl fmt::Display for Sampling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Every(mean) => write!(f, "every {mean}"),
            Self::Budget(percent) => write!(f, "budget {percent}"),
        }
    }
}

/// Names of nodes, each with a name of a device.
pub type Devices = BTreeMap<Arc<str>, Arc<str>>;

/// Names of input nodes, each with the most packets that one of its calls takes.
pub type BatchLimits = BTreeMap<Arc<str>, u32>;

/// The program that is measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dataplane {
    /// As its host gave it, or else the program's own. It may hold any character.
    pub name: String,
    /// Likewise, if the host gave one.
    pub version: Option<String>,
}

impl fmt::Display for Dataplane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.version
            .iter()
            .try_for_each(|version| write!(f, " {version}"))
    }
}

/// What is true of a whole run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Header {
    /// Changes whenever the totals start from zero again, and differs between hosts.
    pub run: u64,
    /// Tells one `start` from another. A `clear` leaves it as it is.
    #[serde(default)]
    pub start: u64,
    /// The bundle's name.
    pub bundle: String,
    /// The table's title.
    pub title: String,
    /// The text under the table.
    pub legend: String,
    /// What the rows stand for.
    pub kind: Kind,
    /// Whether a last row is to sum the system rows.
    pub sums_system_rows: bool,
    /// Whether the totals still grow.
    pub is_running: bool,
    /// The wall time that the totals cover.
    pub seconds: f64,
    /// None if the hook measures nothing.
    pub sampling: Option<Sampling>,
    /// Whether some samples were taken at the rate of another run, which shared the workers.
    #[serde(default)]
    pub has_mixed_sampling: bool,
    /// Whether readings are taken without waiting for the node's last instructions to finish.
    #[serde(default)]
    pub is_unfenced: bool,
    /// Whether the notes give each worker's shares of time. An older recording keeps its text.
    #[serde(default)]
    pub(crate) notes_worker_times: bool,
    /// Whether kernel mode is counted.
    pub includes_kernel: bool,
    /// How the counts were read: `rdpmc`, `mrs`, `read` or `clock`, or several joined by `+`.
    pub read_method: String,
    /// The CPU's id, in perf's form.
    pub cpu_id: String,
    /// Its generation.
    pub cpu_name: String,
    /// Whether the machine is a hypervisor's guest.
    #[serde(default)]
    pub is_guest: bool,
    /// The rate of the clock that times dispatches.
    pub ticks_per_second: f64,
    /// One for each kind of core.
    pub plans: Vec<Arc<Plan>>,
    /// The device behind each node that has one, by the node's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: Arc<Devices>,
    /// The nodes by which packets enter a worker, if the host has said.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub inputs: Arc<BTreeSet<Arc<str>>>,
    /// For those of them of which the host has said it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub batch_limits: Arc<BatchLimits>,
    /// Whether samples have the clock's ticks even if no formula uses them.
    #[serde(default)]
    pub reads_clock: bool,
    /// None in an older recording.
    #[serde(default)]
    pub dataplane: Option<Dataplane>,
    /// What the user should know about the run.
    pub notes: Vec<String>,
}

impl Header {
    /// How the counts were read.
    #[doc(hidden)]
    pub fn method(&self) -> ReadMethod<'_> {
        ReadMethod::from_stored(&self.read_method)
    }
}

/// The totals of a run at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// The run.
    pub header: Header,
    /// The whole host's, in the same time.
    #[serde(default, skip_serializing_if = "drops::Losses::is_empty")]
    pub losses: drops::Losses,
    /// Its CPUs, sockets or boxes, and then its workers.
    pub instances: Vec<Instance>,
}

impl Snapshot {
    /// A snapshot from its parts.
    pub fn new(header: Header, instances: Vec<Instance>) -> Self {
        Self {
            header,
            losses: Default::default(),
            instances,
        }
    }

    /// Those that came into the host: by its inputs, or else by its busiest node. One that is handed
    /// from worker to worker counts once.
    #[doc(hidden)]
    pub fn packets_in(&self) -> u64 {
        self.packets_by_inputs()
            .unwrap_or_else(|| self.packets_by_node().into_values().max().unwrap_or(0))
    }

    /// None if no worker has inputs that bring its packets.
    #[doc(hidden)]
    pub fn packets_by_inputs(&self) -> Option<u64> {
        let workers = self.instances.iter();
        workers
            .filter_map(|worker| worker.packets_by_inputs(&self.header.inputs))
            .reduce(u64::saturating_add)
    }

    /// Over all workers.
    #[doc(hidden)]
    pub fn packets_by_node(&self) -> BTreeMap<&Arc<str>, u64> {
        let mut sums = BTreeMap::<_, u64>::new();
        for node in self.instances.iter().flat_map(|worker| &worker.nodes) {
            let sum = sums.entry(&node.name).or_default();
            *sum = sum.saturating_add(node.packets);
        }
        sums
    }
}

/// What a snapshot does without, to be several times faster to take.
#[derive(Clone, Copy, Default)]
pub(crate) struct Brevity {
    pub sums_replicates: bool,
    pub omits_histograms: bool,
}
