//! What a dataplane holds: the [`Perfmon`] and its [`Worker`]s.

mod gauges;
mod perfmon;
mod worker;

pub use perfmon::Perfmon;
pub use worker::{NodeId, Worker};
