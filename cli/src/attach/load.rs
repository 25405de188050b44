//! Gets the library into a process, and starts it. Each step finds what an attach that was cut short has left.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use perfmon_plugin::internal::attach::{ERROR, ERROR_BYTES, PATH_PREFIX, START, STATE};
use perfmon_plugin::internal::text::printable;
use rustix::fs::{SealFlags, fcntl_add_seals, fcntl_get_seals};

use super::borrow::{Borrower, First};
use super::checks::{self, Plan};
use super::library::COPY_FLAGS;
use crate::installed::COPY;
use crate::process::Process;
use crate::process::image::{Image, Module};

/// For one step. A worker that is hung, or a command that holds VPP's main thread, can take longer.
const PATIENCE: Duration = Duration::from_secs(5);
const POLLING: Duration = Duration::from_micros(500);

/// Until `look` gives something, or the process has ended.
pub fn wait_for<T>(
    process: &Process,
    what: &str,
    mut look: impl FnMut() -> Option<T>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        if process
            .path("exe")
            .read_link()
            .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        {
            bail!("it has exited");
        }
        if began.elapsed() > PATIENCE {
            bail!(
                "{what} has not come about in {} s: one of its threads may be hung",
                PATIENCE.as_secs()
            );
        }
        std::thread::sleep(POLLING);
    }
}

/// The library as it is mapped in a process.
pub struct Loaded<'a> {
    image: &'a Image,
    module: &'a Module,
}

impl<'a> Loaded<'a> {
    pub fn find(image: &'a Image) -> Option<Self> {
        let module = image
            .modules
            .iter()
            .find(|module| module.path.contains(COPY))?;
        Some(Self { image, module })
    }

    /// Whether it is neither attached, nor on its way in or out.
    pub fn is_idle(&self) -> bool {
        (self
            .module
            .symbol(STATE)
            .and_then(|state| self.image.read(state, 4)))
        .is_some_and(|state| state == [0; 4])
    }

    fn failure(&self) -> Option<String> {
        self.image
            .text(self.module.symbol(ERROR)?, ERROR_BYTES)
            .filter(|reason| !reason.is_empty())
    }
}

pub fn attach(process: &Process, plan: &Plan) -> Result<()> {
    let borrower = Borrower::new(process, &plan.image, plan.thread)?;
    if copy_in(process, plan).is_some() || !checks::has_library(&plan.image, &plan.library)? {
        load(process, plan, &borrower)?;
    }
    let image = checks::image_of(process)?;
    let loaded = Loaded::find(&image).context("the library is not mapped")?;
    let is_listening = || Process::open(process.pid).is_ok_and(|now| now.can_be_asked());
    wait_for(process, "the end of an earlier attach or detach", || {
        (loaded.is_idle() || is_listening()).then_some(())
    })?;
    if loaded.is_idle() {
        let [start, error] = [START, ERROR].map(|name| {
            loaded
                .module
                .symbol(name)
                .context("the library lacks a symbol")
        });
        image.memory.write_all_at(&[0], error?)?;
        borrower.call(start?, First::Number(0), 0, || true)?;
    }
    let outcome = || {
        loaded
            .failure()
            .map(Err)
            .or(is_listening().then_some(Ok(())))
    };
    wait_for(process, "the library's start", outcome)?
        .map_err(|reason| anyhow::anyhow!("{}", printable(&reason)))
}

/// Whether an attach has loaded the library into it.
pub fn is_mapped(process: &Process) -> bool {
    process
        .mappings()
        .is_ok_and(|all| all.iter().any(|mapping| mapping.name.contains(COPY)))
}

/// The process's descriptor of the library's copy. The library closes that as it is loaded.
fn copy_in(process: &Process, plan: &Plan) -> Option<i32> {
    let name = format!("/memfd:{} (deleted)", plan.library.name());
    process
        .descriptors()
        .ok()?
        .find(|(_, target)| target.as_os_str() == &*name)
        .map(|(number, _)| number)
}

/// The process gets a copy in its own memory, so it needs none of our files, nor the right to read them.
fn load(process: &Process, plan: &Plan, borrower: &Borrower) -> Result<()> {
    let has_none = || copy_in(process, plan).is_none() && !is_mapped(process);
    borrower.call(
        plan.functions.memfd_create,
        First::Text(&plan.library.name()),
        COPY_FLAGS.into(),
        has_none,
    )?;
    let copy = || {
        copy_in(process, plan)
            .map(Some)
            .or_else(|| is_mapped(process).then_some(None))
    };
    let Some(number) = wait_for(process, "a file for the library", copy)? else {
        return Ok(());
    };
    let is_open = || copy_in(process, plan) == Some(number);
    let loaded = fill(process, plan, number).and_then(|()| {
        borrower.call(
            plan.functions.dlopen,
            First::Text(&format!("{PATH_PREFIX}{number}")),
            libc::RTLD_NOW as u64,
            is_open,
        )?;
        wait_for(process, "the loading", || (!is_open()).then_some(()))
            .context("its loader has not taken the library, perhaps for a policy such as SELinux's")
    });
    if loaded.is_err() && is_open() {
        borrower.call(
            plan.functions.close,
            First::Number(number as u64),
            0,
            is_open,
        )?;
    }
    loaded
}

fn fill(process: &Process, plan: &Plan, number: i32) -> Result<()> {
    let copy = File::options()
        .read(true)
        .write(true)
        .open(process.path(&format!("fd/{number}")))?;
    // Once it is sealed it may be mapped, and must not be written again.
    if !fcntl_get_seals(&copy)?.contains(SealFlags::WRITE) {
        copy.write_all_at(&plan.library.bytes, 0)
            .context("cannot copy the library")?;
        fcntl_add_seals(
            &copy,
            SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW,
        )?;
    }
    Ok(())
}
