//! The stubs, each of which jumps to its handler with its own number as a fifth argument.

use std::arch::global_asm;

use crate::bindings::{STUB_SIZE, STUBS_A_POOL};
use crate::{bursts, nodes};

macro_rules! stubs {
    ($($instruction:literal,)*) => {
        global_asm!(
            ".pushsection .text.perfmon_stubs, \"ax\"",
            ".balign {size}",
            ".globl perfmon_stubs",
            ".hidden perfmon_stubs",
            "perfmon_stubs:",
            ".cfi_startproc",
            ".set .Lnumber, 0",
            ".irp handler, {rx}, {tx}, {node}",
            ".rept {count}",
            $($instruction,)*
            ".balign {size}",
            ".set .Lnumber, .Lnumber + 1",
            ".endr",
            ".endr",
            ".cfi_endproc",
            ".type perfmon_stubs, %function",
            ".size perfmon_stubs, . - perfmon_stubs",
            ".popsection",
            size = const STUB_SIZE,
            count = const STUBS_A_POOL,
            rx = sym bursts::burst::<false>,
            tx = sym bursts::burst::<true>,
            node = sym nodes::node,
        );
    };
}

#[cfg(target_arch = "x86_64")]
stubs!("endbr64", "mov r8d, offset .Lnumber", r"jmp \handler",);
// The first is `bti c`.
#[cfg(target_arch = "aarch64")]
stubs!("hint 34", "mov w4, .Lnumber", r"b \handler",);

unsafe extern "C" {
    fn perfmon_stubs();
}

pub fn first_address() -> usize {
    (perfmon_stubs as *const ()).expose_provenance()
}
