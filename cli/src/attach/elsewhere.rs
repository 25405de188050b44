//! What stands in for `attach` on an architecture for which it has not been written.

use std::path::Path;

use anyhow::{Result, bail};

use crate::process::Process;

const REASON: &str = "`perfmon attach` works only on x86-64 and arm64; here, link perfmon in";

pub fn attach(_pid: i32, _plugin: Option<&Path>, _is_forced: bool) -> Result<()> {
    bail!(REASON)
}

pub fn detach(_pid: i32) -> Result<()> {
    bail!(REASON)
}

pub fn is_detached(_: &Process) -> bool {
    false
}

pub fn is_attached(_: &Process) -> bool {
    false
}

pub fn could_attach(_: &Process) -> Result<Option<&'static str>> {
    bail!(REASON)
}
