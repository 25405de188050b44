//! x86-64.

use std::arch::x86_64::__cpuid_count;
use std::io;

use super::{KEEP_SIGNAL_STACK, Registers, bytes_of, read_set};
use crate::process::image::{Image, Module};
use crate::ptrace::Tracee;

pub const AUDIT_ARCH: u32 = 0xc000_003e;
/// `mov $15, %rax; syscall`
pub const SIGRETURN: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";

const NT_X86_XSTATE: i32 = 0x202;
const NT_X86_SHSTK: i32 = 0x204;
/// The frame has all of the vector state, and its stack segment is to be restored as it is.
const FRAME_FLAGS: u64 = 7;
/// In the vector state: the bytes that are software's own, the features in use, and the least that it has.
const OWN_BYTES: usize = 464;
const IN_USE: usize = 512;
const LEAST_STATE: usize = 576;
/// They stand at the start of those bytes, and after the whole.
const MAGIC: [u64; 2] = [0x4650_5853, 0x4650_5845];
/// Only a thread that has used the tile registers has room for them.
const TILE_DATA: u64 = 1 << 18;

pub fn has_sigreturn(module: &Module) -> bool {
    module.symbol("gnu_get_libc_version").is_some()
}

pub fn has_shadow_stack(tracee: &Tracee) -> bool {
    read_set(tracee, NT_X86_SHSTK, &mut 0u64).is_ok()
}

/// The byte that a function returns, if it begins with `mov $byte, %eax`.
pub fn returned_constant(code: &[u8]) -> Option<u8> {
    code.windows(5).find_map(|window| match *window {
        [0xb8, constant, 0, 0, 0] => Some(constant),
        _ => None,
    })
}

impl Registers {
    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    pub fn is_at_wait(&self, _: &Image) -> bool {
        [libc::SYS_epoll_wait, libc::SYS_epoll_pwait].contains(&(self.0.orig_rax as i64))
    }

    /// The frame begins with the address to return to.
    pub fn calling(
        mut self,
        function: u64,
        arguments: [u64; 2],
        frame: u64,
        _sigreturn: u64,
    ) -> Self {
        (self.0.rip, self.0.rsp, [self.0.rdi, self.0.rsi]) = (function, frame, arguments);
        // It is in no system call now, so the kernel restarts none.
        (self.0.orig_rax, self.0.rax) = (u64::MAX, 0);
        self
    }
}

/// The address and the bytes of a frame that ends below `end`, and gives the thread back all that it has now.
pub fn frame(
    tracee: &Tracee,
    Registers(own): &Registers,
    mask: u64,
    end: u64,
    sigreturn: u64,
) -> io::Result<(u64, Vec<u8>)> {
    let state = vector_state(tracee)?;
    let state_at = (end - state.len() as u64) & !63;
    #[rustfmt::skip]
    let mut frame = bytes_of(&[
        sigreturn, FRAME_FLAGS, 0, 0, KEEP_SIGNAL_STACK, 0,
        own.r8, own.r9, own.r10, own.r11, own.r12, own.r13, own.r14, own.r15,
        own.rdi, own.rsi, own.rbp, own.rbx, own.rdx, own.rax, own.rcx, own.rsp, own.rip, own.eflags,
        own.cs | own.ss << 48, 0, 0, 0, 0, state_at, 0, 0, 0, 0, 0, 0, 0, 0, mask,
    ]);
    // A function begins with its stack pointer 8 bytes off a multiple of 16.
    frame.resize(frame.len().next_multiple_of(16) + 8, 0);
    let address = state_at - frame.len() as u64;
    Ok((address, [frame, state].concat()))
}

/// As a signal's frame has it.
fn vector_state(tracee: &Tracee) -> io::Result<Vec<u8>> {
    let mut state = vec![0u8; 1 << 16];
    read_set(tracee, NT_X86_XSTATE, &mut state[..])?;
    let word = |place: usize| u64::from_ne_bytes(std::array::from_fn(|byte| state[place + byte]));
    let features = word(OWN_BYTES) & (!TILE_DATA | word(IN_USE));
    let ends = (2..64)
        .filter(|feature| features >> feature & 1 != 0)
        .map(|feature| {
            let place = __cpuid_count(0xd, feature);
            (place.ebx + place.eax) as usize
        });
    let size = ends.fold(LEAST_STATE, usize::max);
    state.truncate(size);
    state[OWN_BYTES..IN_USE].copy_from_slice(&bytes_of(&[
        MAGIC[0] | (size as u64 + 4) << 32,
        features,
        size as u64,
        0,
        0,
        0,
    ]));
    Ok([state, bytes_of(&MAGIC[1..])].concat())
}
