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
//! A host needs [`Perfmon`] and [`Worker`], and a new bundle needs [`bundle`](mod@bundle) and
//! [`machine`]. Results are read as text, CSV or JSON, through [`Perfmon::command`].
#![deny(unsafe_code)]

pub mod bundle;
mod catalog;
mod clock;
mod commands;
mod controller;
mod counters;
mod error;
mod expr;
mod host;
#[doc(hidden)]
pub mod internal;
pub mod machine;
mod memory;
mod metrics;
mod plan;
mod probe;
mod report;
mod run;
mod snapshot;
pub mod socket;
mod sources;
#[allow(unsafe_code)]
mod sys;
mod text;
mod workers;

pub use error::{Code, Error};
pub use host::{NodeId, Perfmon, Worker};
pub use snapshot::drops::DropKind;
pub use workers::{DropCounter, MAX_NAME, MAX_NODES, MAX_WORKERS, QueueGauge};
