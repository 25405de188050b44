//! The answer of `show perfmon bundle json`, as the library writes it and the program reads it.

use serde::{Deserialize, Serialize};

use crate::bundle::Kind;
use crate::error::Cause;

/// A host's bundles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BundleList {
    /// In the registry's order.
    pub bundles: Vec<BundleInfo>,
    /// The version of this format.
    pub format: u32,
}

/// One of a host's bundles, and whether it can run there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BundleInfo {
    /// The parts of `unavailable`, the most basic first.
    pub causes: Vec<Cause>,
    /// The names of its default type's columns.
    pub metrics: Vec<String>,
    /// What `perfmon start bundle` takes.
    pub name: String,
    /// Where its events come from.
    pub source: String,
    /// One line about it.
    pub title: String,
    /// The first is the default.
    pub types: Vec<Kind>,
    /// Why it cannot run, and what would fix that.
    pub unavailable: Option<String>,
}
