//! The registers and the top of the stack, as the kernel copies them into a record.

use crate::snapshot::samples::{Address, Stack};
use crate::sys::perf::StackCopy;
use crate::sys::ring::Record;

/// The farthest above the stack pointer that a word is taken to point into the stack.
const STACK_REACH: u64 = 1 << 20;

#[derive(Clone, Copy)]
enum Register {
    Code,
    Pointer,
    /// By its number in DWARF.
    Other(u16),
}

#[cfg(target_arch = "x86_64")]
mod machine {
    use super::Register::{self, Code, Other, Pointer};

    pub const ALL: u64 = 0xff01ff;
    /// bp, sp and ip.
    pub const FEW: u64 = 0x1c0;
    pub const ADDRESS_MASK: u64 = u64::MAX;

    pub fn register(bit: u16) -> Register {
        match bit {
            7 => Pointer,
            8 => Code,
            0..7 => Other([0, 3, 2, 1, 4, 5, 6][usize::from(bit)]),
            _ => Other(bit - 8),
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod machine {
    use super::Register::{self, Code, Other, Pointer};

    pub const ALL: u64 = (1 << 33) - 1;
    /// x29, the link register, sp and pc.
    pub const FEW: u64 = 0xf << 29;
    /// A return address may have a signature above these bits.
    pub const ADDRESS_MASK: u64 = (1 << 48) - 1;

    pub fn register(bit: u16) -> Register {
        match bit {
            31 => Pointer,
            32 => Code,
            _ => Other(bit),
        }
    }
}

/// For a profile, whose stacks may pass through any code. None where they cannot be unwound.
pub(super) fn with_all_registers(bytes: u32) -> Option<StackCopy> {
    copy(machine::ALL, bytes)
}

/// For a few frames of the C library.
pub(super) fn with_few_registers(bytes: u32) -> Option<StackCopy> {
    copy(machine::FEW, bytes)
}

fn copy(registers: u64, bytes: u32) -> Option<StackCopy> {
    let is_known = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
    (is_known && bytes > 0).then_some(StackCopy { registers, bytes })
}

/// A [`Stack`] that has the process's own addresses.
#[derive(Clone, Default)]
pub(crate) struct CopiedStack(Stack);

impl CopiedStack {
    /// From this word of a record on. It keeps the words that point into the stack or may be code.
    pub(super) fn read(
        record: &Record,
        first: u64,
        copy: StackCopy,
        may_be_code: impl Fn(u64) -> bool,
    ) -> Option<Self> {
        // The kind of registers comes first, then they, the room for the stack, it, and its length.
        let room = first + 1 + u64::from(copy.registers.count_ones());
        if room + 1 >= record.words || record.word(first) == 0 {
            return None;
        }
        let (mut stack, mut others) = (Stack::default(), Vec::new());
        let bits = (0..64).filter(|bit| copy.registers >> bit & 1 == 1);
        for (bit, place) in bits.zip(first + 1..) {
            match machine::register(bit) {
                Register::Code => stack.code = Address(record.word(place)),
                Register::Pointer => stack.pointer = record.word(place),
                Register::Other(number) => others.push((number, record.word(place))),
            }
        }
        let pointer = stack.pointer;
        let useful = |(key, value): (u16, u64)| {
            let value = value & machine::ADDRESS_MASK;
            (is_in_stack(value, pointer) || may_be_code(value)).then_some((key, value))
        };
        stack.bytes = record.word(record.words - 1).min(record.word(room)) as u32;
        let words = record.words(room + 1, stack.bytes as usize / 8).enumerate();
        words.for_each(|(place, word)| stack.words.extend(useful((place as u16, word))));
        stack.registers = others.into_iter().filter_map(useful).collect();
        Some(Self(stack))
    }

    /// For a precise sample, whose registers have the event's instruction and not the interrupt's.
    pub(super) fn set_code(&mut self, address: u64) {
        self.0.code = Address(address);
    }

    /// `find` gives the file of an address. A word that has none is left out.
    pub fn with_files(self, find: impl Fn(u64) -> Option<Address>) -> Stack {
        let Self(mut stack) = self;
        let pointer = stack.pointer;
        let keep = |(_, value): &mut (u16, u64)| match find(*value) {
            Some(address) => {
                *value = address.0;
                true
            }
            None => is_in_stack(*value, pointer),
        };
        stack.words.retain_mut(keep);
        stack.registers.retain_mut(keep);
        stack.words.shrink_to_fit();
        stack.code = find(stack.code.0).unwrap_or(Address::new(None, stack.code.0));
        stack
    }
}

fn is_in_stack(value: u64, pointer: u64) -> bool {
    value.wrapping_sub(pointer) < STACK_REACH
}
