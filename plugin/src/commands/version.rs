//! The answer of `show perfmon version`, by which a program tells whether it can read a host's others.

use serde::{Deserialize, Serialize};

/// Raise this whenever the `perfmon` program and a library from before a change could misread each
/// other: a command that the program needs, or the form or meaning of an answer that it parses.
const PROTOCOL: u32 = 3;

/// Every release must be able to read every other's, so these fields never change.
#[derive(Serialize, Deserialize)]
pub(crate) struct Version {
    pub protocol: u32,
    /// Only for people.
    pub release: String,
}

impl Version {
    pub fn own() -> Self {
        Self {
            protocol: PROTOCOL,
            release: env!("CARGO_PKG_VERSION").into(),
        }
    }
}
