//! Tells which graph node of a dataplane is slow, and why.
//!
//! A worker calls a hook before and after each dispatch of a node. The hook reads the worker's
//! counters and adds the difference to that node. A *bundle* names the events to count and the
//! columns to derive from them; the crate `perfmon-bundles` has the built-in ones.
//!
//! ```
//! use perfmon_plugin::Perfmon;
//! use perfmon_plugin::bundle::{Column, Kind, Registry};
//!
//! perfmon_plugin::bundle! {
//!     fn time() {
//!         name: "time",
//!         title: "time for each packet",
//!         types: [Kind::Node],
//!         columns: [Column::new("ns_per_packet", "ns/Packet", "1e9 * busy_time / packets")],
//!     }
//! }
//!
//! let mut registry = Registry::default();
//! registry.add(time())?;
//! let perfmon = Perfmon::new(registry);
//! let lookup = perfmon.register_node("ip4-lookup")?;
//! let mut worker = perfmon.attach_worker("w0")?;
//!
//! perfmon.command("perfmon start bundle time")?;
//! worker.begin(lookup);
//! // The node handles its packets here.
//! worker.end(256);
//! assert!(perfmon.command("show perfmon statistics")?.contains("ip4-lookup"));
//! # Ok::<(), perfmon_plugin::Error>(())
//! ```
//!
//! Data moves one way, and [`commands`] drive it from outside:
//!
//! | Step | Here | In the kernel |
//! |---|---|---|
//! | [`bundle`](mod@bundle) | An [`Event`](bundle::Event), and formulas in [`expr`] | A `perf_event_attr` |
//! | [`plan`] | The events in groups, for this [`machine`] | What fits the PMU at once |
//! | counters | Each group, open on a worker's thread | Descriptors, and a mapped page for each |
//! | probe | The hook of a [`Worker`] | `rdpmc` or `mrs`, or else `read` |
//! | [`snapshot`] | Each worker's sums at one moment | |
//! | [`metrics`] | The formulas' values, with coverage and error bounds | |
//! | [`report`] | A table, JSON or CSV | |
#![deny(unsafe_code)]

pub mod bundle;
pub mod catalog;
pub mod clock;
pub mod commands;
mod controller;
mod counters;
mod error;
pub mod expr;
mod host;
pub mod machine;
mod memory;
pub mod metrics;
pub mod plan;
mod probe;
pub mod report;
mod run;
pub mod snapshot;
pub mod socket;
mod sources;
#[allow(unsafe_code)]
mod sys;
pub mod text;
mod workers;

pub use counters::{Permissions, Privilege};
pub use error::{Code, Error};
pub use host::{NodeId, Perfmon, Worker};
#[doc(hidden)]
pub use probe::Hook;
pub use workers::{MAX_NAME, MAX_NODES, MAX_WORKERS};

/// What the `perfmon` program shares with the library. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::commands::grammar::{Audience, COMMANDS, Syntax};
    pub use crate::counters::{PmuHold, find_faults};
    pub use crate::error::{Cause, Reason};
    pub use crate::probe::Outcome;
    pub use crate::report::bundle_info::{BundleInfo, BundleList};

    /// The variables of the environment by which `perfmon run` tells the library that it preloads.
    pub mod preload {
        pub const BUNDLE: &str = "PERFMON_BUNDLE";
        pub const JSON: &str = "PERFMON_JSON";
        /// The library sets it, so that a program's children need not say that they have no DPDK.
        pub const LOADED: &str = "PERFMON_LOADED";
    }
}
