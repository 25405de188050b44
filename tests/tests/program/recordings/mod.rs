//! `perfmon record`, `report`, `diff` and `export`, as a user runs them.

mod alerts;
mod capacity;
mod diff;
mod diff_path;
mod diff_throughput;
mod drops;
pub mod export;
mod made_up;
mod page;
mod pprof;
mod prometheus;
mod record;
mod report;
mod support;
