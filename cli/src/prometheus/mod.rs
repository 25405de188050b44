//! Turns a host's snapshots into counters that only grow, and those into Prometheus's text.

mod departures;
mod histogram;
pub mod hosts;
mod load;
mod losses;
pub mod page;
mod series;
mod totals;

pub use totals::Totals;
