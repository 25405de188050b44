//! arm64.

use std::io;

use super::{KEEP_SIGNAL_STACK, Registers, bytes_of, read_set};
use crate::process::image::{Image, Module};
use crate::ptrace::Tracee;

pub const AUDIT_ARCH: u32 = 0xc000_00b7;
/// `mov x8, #139; svc #0`
pub const SIGRETURN: &[u8] = b"\x68\x11\x80\xd2\x01\0\0\xd4";

const NT_ARM_GCS: i32 = 0x410;
/// In words: where a frame has its flags for the signal stack, its mask, its registers and its further records, and their room.
const STACK_FLAGS: usize = 19;
const MASK: usize = 21;
const REGISTERS: usize = 39;
const RECORDS: usize = 74;
const RECORDS_ROOM: usize = 512;
/// The kind and the bytes of the record of vector registers.
const VECTOR_RECORD: u64 = 0x4650_8001 | 528 << 32;

pub fn has_sigreturn(module: &Module) -> bool {
    module.path == "[vdso]"
}

pub fn has_shadow_stack(tracee: &Tracee) -> bool {
    let mut features = [0u64; 3];
    read_set(tracee, NT_ARM_GCS, &mut features).is_ok() && features[0] & 1 != 0
}

/// The byte that a function returns, if it begins with `mov w0, #byte`.
pub fn returned_constant(code: &[u8]) -> Option<u8> {
    let mut instructions = code
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| u32::from_le_bytes(bytes));
    instructions
        .find(|instruction| instruction & 0xffff_e01f == 0x5280_0000)
        .map(|instruction| (instruction >> 5) as u8)
}

impl Registers {
    pub fn stack_pointer(&self) -> u64 {
        self.0.sp
    }

    pub fn is_at_wait(&self, image: &Image) -> bool {
        self.0.regs[8] == libc::SYS_epoll_pwait as u64
            && image
                .read(self.0.pc - 4, 4)
                .is_some_and(|code| code == SIGRETURN[4..])
    }

    pub fn calling(
        mut self,
        function: u64,
        arguments: [u64; 2],
        frame: u64,
        sigreturn: u64,
    ) -> Self {
        (self.0.pc, self.0.sp, self.0.regs[30]) = (function, frame, sigreturn);
        self.0.regs[..2].copy_from_slice(&arguments);
        self
    }
}

/// The address and the bytes of a frame that ends below `end`, and gives the thread back all that it has now.
pub fn frame(
    tracee: &Tracee,
    Registers(own): &Registers,
    mask: u64,
    end: u64,
    _sigreturn: u64,
) -> io::Result<(u64, Vec<u8>)> {
    // The kernel gives 32 registers of two words, and then the status and the control register.
    let mut vectors = [0u64; 66];
    read_set(tracee, libc::NT_PRFPREG, &mut vectors)?;
    let mut frame = vec![0; REGISTERS];
    (frame[STACK_FLAGS], frame[MASK]) = (KEEP_SIGNAL_STACK, mask);
    frame.extend(own.regs.into_iter().chain([own.sp, own.pc, own.pstate]));
    frame.resize(RECORDS, 0);
    frame.extend([VECTOR_RECORD, vectors[64]].iter().chain(&vectors[..64]));
    frame.resize(RECORDS + RECORDS_ROOM, 0);
    let frame = bytes_of(&frame);
    Ok(((end - frame.len() as u64) & !15, frame))
}
