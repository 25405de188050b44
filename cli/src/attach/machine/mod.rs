//! A thread's registers and a signal's frame, as each architecture's kernel lays them out.

#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arm.rs")]
mod own;

use std::io;

pub use own::{AUDIT_ARCH, SIGRETURN, frame, has_shadow_stack, has_sigreturn, returned_constant};

use crate::ptrace::Tracee;

/// No such flags exist, so the kernel leaves the thread's stack for signals as it is.
const KEEP_SIGNAL_STACK: u64 = 0x7000;

#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

/// Reads or writes one set of registers. Returns the bytes that it has.
fn transfer<T: ?Sized>(
    tracee: &Tracee,
    request: u32,
    set: i32,
    registers: &mut T,
) -> io::Result<usize> {
    let mut place = libc::iovec {
        iov_len: size_of_val(registers),
        iov_base: std::ptr::from_mut(registers).cast(),
    };
    // SAFETY: the kernel keeps within that length, and each caller's type is only numbers.
    unsafe { tracee.request(request, set as usize, (&raw mut place).expose_provenance()) }?;
    Ok(place.iov_len)
}

fn read_set<T: ?Sized>(tracee: &Tracee, set: i32, registers: &mut T) -> io::Result<usize> {
    transfer(tracee, libc::PTRACE_GETREGSET as _, set, registers)
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

impl Registers {
    pub fn read(tracee: &Tracee) -> io::Result<Self> {
        // SAFETY: it is only numbers.
        let mut registers = unsafe { std::mem::zeroed() };
        read_set(tracee, libc::NT_PRSTATUS, &mut registers)?;
        Ok(Self(registers))
    }

    pub fn write(mut self, tracee: &Tracee) -> io::Result<()> {
        transfer(
            tracee,
            libc::PTRACE_SETREGSET as _,
            libc::NT_PRSTATUS,
            &mut self.0,
        )
        .map(drop)
    }
}
