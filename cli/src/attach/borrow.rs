//! Has a thread of another process call one function, and then go on as if nothing had happened.
//!
//! The thread is stopped as it comes back from `epoll_wait`, where it holds no lock of the loader's
//! or the allocator's. Its registers go on its stack in the form of a signal's frame, and the function
//! returns to the code that ends a signal's handler. So one write of its registers is the only change
//! that we make, and the way back needs nothing more from us: this program may die at any moment.

use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use perfmon_plugin::internal::thread::FAULTS;

use super::machine::{self, Registers};
use crate::process::Process;
use crate::process::image::Image;
use crate::ptrace::{Stop, Tracee};

const GET_SIGNAL_MASK: u32 = 0x420a;
const SET_SIGNAL_MASK: u32 = 0x420b;
/// The loader takes some kilobytes, and a signal's handler may come on top.
const LEAST_STACK: u64 = 64 << 10;
/// A function may use so many bytes below its stack pointer.
const RED_ZONE: u64 = 128;

pub struct Borrower<'a> {
    process: &'a Process,
    image: &'a Image,
    tid: i32,
    /// The code that returns from a signal's handler.
    sigreturn: u64,
}

/// A function's first argument.
pub enum First<'a> {
    Number(u64),
    Text(&'a str),
}

impl<'a> Borrower<'a> {
    pub fn new(process: &'a Process, image: &'a Image, tid: i32) -> Result<Self> {
        let modules = image
            .modules
            .iter()
            .filter(|module| machine::has_sigreturn(module));
        let mut found = modules.filter_map(|module| image.find_code(module, machine::SIGRETURN));
        let sigreturn = found
            .next()
            .context("its C library is not one that perfmon knows")?;
        Ok(Self {
            process,
            image,
            tid,
            sigreturn,
        })
    }

    /// Returns once the thread is on its way to the function. A call of ours may be under way, even
    /// one from an attach that was cut short, so `is_needed` is asked when that is over.
    pub fn call(
        &self,
        function: u64,
        first: First,
        second: u64,
        is_needed: impl FnOnce() -> bool,
    ) -> Result<()> {
        let mappings = self.process.mappings()?;
        let (tracee, registers) = self.stop_after_wait().map_err(|error| match error.kind() {
            io::ErrorKind::TimedOut => anyhow::anyhow!("its control thread is busy or hung, and does not come to wait for its files: try again"),
            _ => anyhow::anyhow!("cannot stop its control thread: {error}"),
        })?;
        if !is_needed() {
            return Ok(());
        }
        ensure!(
            !machine::has_shadow_stack(&tracee),
            "it has a shadow stack, which allows no such call: start it with perfmon instead"
        );
        let top = registers.stack_pointer() - RED_ZONE;
        let stack = mappings.iter().find(|mapping| mapping.range.contains(&top));
        ensure!(
            stack.is_some_and(
                |stack| stack.name == "[stack]" || top - stack.range.start > LEAST_STACK
            ),
            "its control thread has too little stack left: start it with perfmon instead"
        );
        let mut mask = 0u64;
        // SAFETY: the mask is writable, and has that size.
        unsafe {
            tracee.request(
                GET_SIGNAL_MASK,
                size_of_val(&mask),
                (&raw mut mask).expose_provenance(),
            )
        }?;

        let text = match first {
            First::Text(text) => format!("{text}\0"),
            First::Number(_) => String::new(),
        };
        let text_at = top - text.len() as u64;
        let (frame_at, frame) = machine::frame(&tracee, &registers, mask, text_at, self.sigreturn)?;
        self.image.memory.write_all_at(text.as_bytes(), text_at)?;
        self.image.memory.write_all_at(&frame, frame_at)?;
        let first = if let First::Number(number) = first {
            number
        } else {
            text_at
        };
        registers
            .calling(function, [first, second], frame_at, self.sigreturn)
            .write(&tracee)?;

        // The frame has the thread's own mask, so this needs no undoing either.
        let blocked = FAULTS
            .iter()
            .fold(u64::MAX, |all, signal| all & !(1 << (signal - 1)))
            | mask;
        // SAFETY: the mask has that size.
        unsafe {
            tracee.request(
                SET_SIGNAL_MASK,
                size_of_val(&blocked),
                (&raw const blocked).expose_provenance(),
            )
        }?;
        Ok(())
    }

    fn stop_after_wait(&self) -> io::Result<(Tracee, Registers)> {
        let (tracee, mut stop) = (Tracee::stop(self.tid)?, Stop::Interrupted);
        loop {
            let registers = Registers::read(&tracee)?;
            stop = match (registers.is_at_wait(self.image), stop) {
                (true, Stop::Interrupted) => return Ok((tracee, registers)),
                (true, Stop::Syscall) => tracee.interrupt().map(|()| Stop::Interrupted)?,
                (false, _) => tracee.step()?,
            };
        }
    }
}
