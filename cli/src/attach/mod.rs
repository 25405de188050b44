//! `perfmon attach` and `detach`: load the library into a dataplane that is running, and take it out.
//!
//! [`checks`] looks from outside, [`load`] takes the steps, and [`borrow`] has the process make a call for each.

mod borrow;
mod checks;
mod library;
mod load;
mod machine;
mod placement;
mod seccomp;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use perfmon_plugin::Code;

use crate::client::Host;
use crate::output;
use crate::process::Process;
use load::Loaded;

/// How long the borrowed thread is kept from its own work in all, at most, on a machine of today.
const PAUSE_MILLISECONDS: u32 = 10;

/// Only one attach or detach works on a process at a time.
fn take_turn(pid: i32) -> Result<(Process, File)> {
    let process = Process::open(pid).ok().with_context(|| {
        format!("there is no process {pid}: `perfmon hosts` lists the dataplanes")
    })?;
    let turn = File::open(process.path(""))?;
    turn.try_lock().ok().with_context(|| {
        format!("another perfmon is attaching or detaching {process}: try again")
    })?;
    Ok((process, turn))
}

pub fn attach(pid: i32, plugin: Option<&Path>, is_forced: bool) -> Result<()> {
    let (process, _turn) = take_turn(pid)?;
    let host = Host::of_process(process.pid);
    if process.is_listening() && host.connect().is_ok() {
        return output::print(&format!("{process} has perfmon already, and can be asked."));
    }
    let attach = || {
        let plan = checks::plan(&process, plugin)?;
        ensure!(
            is_forced || !plan.forwards,
            "its only thread forwards packets, and would pause for up to {PAUSE_MILLISECONDS} ms in all: give --force if it may"
        );
        checks::check_filters(&process, plan.thread)?;
        let _moved = placement::keep_clear(&process, plan.thread);
        load::attach(&process, &plan)?;
        host.connect()?;
        Ok(plan.release)
    };
    let release = attach().with_context(|| format!("cannot attach to {process}"))?;
    let pid = process.pid;
    output::print(&format!(
        "Attached to {process}, with {release}. Try `perfmon --pid {pid} diagnose`; `perfmon detach {pid}` undoes this."
    ))
}

pub fn detach(pid: i32) -> Result<()> {
    let (process, _turn) = take_turn(pid)?;
    let detach = || {
        ensure!(
            process.is_listening() || is_attached(&process),
            "it is not attached"
        );
        // The host may close the connection before it has answered.
        match Host::of_process(process.pid)
            .dial()
            .and_then(|mut client| client.command("perfmon leave"))
        {
            Err(error) if error.code() != Code::System => return Err(error.into()),
            _ => {}
        }
        let image = checks::image_of(&process).ok();
        let loaded = image.as_ref().and_then(Loaded::find);
        let has_no_thread = || Process::open(process.pid).is_ok_and(|now| !has_our_thread(&now));
        load::wait_for(&process, "the library's end", || {
            (loaded.as_ref().is_none_or(Loaded::is_idle) && has_no_thread()).then_some(())
        })
    };
    detach().with_context(|| format!("cannot detach from {process}"))?;
    output::print(&format!("Detached from {process}."))
}

/// Whether an attach has loaded the library into it, and that has a thread.
pub fn is_attached(process: &Process) -> bool {
    has_our_thread(process) && load::is_mapped(process)
}

fn has_our_thread(process: &Process) -> bool {
    process
        .thread(|name| name.starts_with("perfmon-"))
        .is_some()
}

/// Whether an attach has been undone. One that is only ending has closed its socket too.
pub fn is_detached(process: &Process) -> bool {
    checks::image_of(process)
        .is_ok_and(|image| Loaded::find(&image).is_some_and(|loaded| loaded.is_idle()))
}

/// What it takes, such as `--force`, or why it cannot be done. Its seccomp filter is not read.
pub fn could_attach(process: &Process) -> Result<Option<&'static str>> {
    Ok(checks::plan(process, None)?
        .forwards
        .then_some("it needs --force, since its only thread forwards packets"))
}
