//! The file that `record` writes and that `report` and `diff` read; see `docs/recording-format.md`.
//!
//! It is JSON Lines: a start, the intervals, an end. Every version of the program reads every
//! earlier version of the format, so a new field needs a default and an old one keeps its meaning.

mod check;
pub mod cost;
mod format;
pub mod profile;
mod read;
mod write;

pub use format::{Origin, RecordedStalls};
pub use read::{Reader, Recording};
pub use write::{Destination, Writer};
