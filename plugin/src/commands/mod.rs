//! The commands, which drive a run from outside the hook.
//!
//! A line such as `perfmon start bundle runtime` or `show perfmon statistics json` parses into a
//! [`Command`]. The manual's page on commands lists them all.

mod command;
pub(crate) mod grammar;
mod parse;
mod session;
mod shell;
mod show;
mod start;
mod version;

pub use crate::sources::counting::{Start, Subject};
pub use command::{Command, MAX_LINE};
pub(crate) use session::Session;
pub(crate) use version::Version;
