//! The ways of learning about workers. Each is a folder with a [`Source`](crate::run::Source).
//!
//! | Source | Opens for a worker | Asks of the hook |
//! |---|---|---|
//! | `counting` | A bundle's groups | Samples of those and of the clock |
//! | `drops` | Nothing: the host has the counters | Nothing |
//! | `profile` | An event that notes addresses and stacks | The node of each of its records |
//! | `watch` | Records of faults, switches and interrupts | The long dispatches and gaps |
//!
//! Any of them may use `cores`, which plans events for each kind of core, and `modules`, which
//! finds the file that holds an address.

mod cores;
pub(crate) mod counting;
pub(crate) mod drops;
mod modules;
pub(crate) mod profile;
pub(crate) mod watch;

pub(crate) use cores::RunPlan;
