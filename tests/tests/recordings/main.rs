//! `perfmon record`, `report`, `diff` and `export`, as a user runs them.

mod diff;
mod export;
mod page;
mod prometheus;
mod record;
mod report;
mod support;
