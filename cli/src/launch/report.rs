//! The file of `--json`, which is this run's or is not there.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, absolute};
use std::process::Command;

use anyhow::{Result, ensure};
use perfmon_plugin::internal::preload::{JSON, KEEPER, STREAMS};
use rustix::fs::Access;

use super::keeper;

pub fn check_writable(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "it is a folder");
    let path = absolute(path)?;
    let existing = path.parent().filter(|_| !path.exists()).unwrap_or(&path);
    Ok(rustix::fs::access(existing, Access::WRITE_OK)?)
}

/// Takes an earlier run's figures away, and tells the program where to put its own.
pub fn prepare(path: &Path, command: &mut Command) -> io::Result<()> {
    let earlier = path.metadata().ok();
    if let Some(stream) = earlier.as_ref().and_then(stream_that_is) {
        command.env(JSON, stream);
        return Ok(());
    }
    let path = path.canonicalize().or_else(|_| absolute(path))?;
    command.env(JSON, &path);
    match &earlier {
        Some(device) if !device.is_file() => return Ok(()),
        // It is mounted there, or its folder is not ours.
        Some(_) if fs::remove_file(&path).is_err() => return File::create(&path).map(drop),
        _ => {}
    }
    command.env(KEEPER, keeper::start(&path, earlier)?);
    Ok(())
}

/// A standard stream may be a log that has other lines, and that the program could not open again.
fn stream_that_is(file: &Metadata) -> Option<&'static str> {
    let is_it = |stream: Metadata| (stream.dev(), stream.ino()) == (file.dev(), file.ino());
    STREAMS
        .into_iter()
        .find(|stream| fs::metadata(stream).is_ok_and(is_it))
}
