//! What `perfmon run` passes in the environment. The programs that this one starts inherit that.

use std::ffi::OsString;
use std::path::{PathBuf, absolute};

use perfmon_plugin::internal::preload::{BUNDLE, JSON, KEEPER, LOADED};

use crate::report::Report;

pub struct Settings {
    /// A bundle's name, and any options of `start`.
    pub bundle: Option<String>,
    pub json: Option<Report>,
    pub socket: PathBuf,
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

impl Settings {
    /// For a process that was not started by `perfmon run`.
    pub fn none() -> Self {
        Self {
            bundle: None,
            json: None,
            socket: PathBuf::new(),
        }
    }

    /// Paths are made absolute, since a daemon changes its folder.
    pub fn read() -> Self {
        let (socket, json) = (perfmon_plugin::socket::default_path(), variable(JSON));
        let keeper = std::env::var(KEEPER).ok();
        Self {
            bundle: variable(BUNDLE).map(|words| words.to_string_lossy().into_owned()),
            json: json.map(|path| Report::new(absolute(&path).unwrap_or(path.into()), keeper)),
            socket: absolute(&socket).unwrap_or(socket),
        }
    }
}

/// Whether this is the first process to load the library. Its children find that they are not.
///
/// # Safety
/// No other thread uses the environment.
pub unsafe fn claim_first() -> bool {
    let is_first = variable(LOADED).is_none();
    if is_first {
        // SAFETY: passed on from the caller.
        unsafe { std::env::set_var(LOADED, "1") };
    }
    is_first
}

/// Keeps the programs that this one starts from writing a report of their own over ours.
pub fn withhold_from_children() {
    for name in [BUNDLE, JSON, KEEPER]
        .into_iter()
        .filter(|name| variable(name).is_some())
    {
        // SAFETY: the C library frees nothing for this, so a thread that reads meanwhile is safe.
        unsafe { std::env::remove_var(name) };
    }
}
