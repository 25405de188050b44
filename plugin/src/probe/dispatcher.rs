//! Notes which of the host's functions ends a dispatch, so that a profile can tell a node's callers
//! from its dispatcher's. Only assembly can read a return address.

use super::hook::Hook;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! note_and_end {
    ($($instruction:literal,)*) => {
        /// Stands in `end` during a profile.
        #[unsafe(naked)]
        pub(super) unsafe extern "C" fn note_and_end(_: &Hook, _state: isize, _packets: u32) {
            std::arch::naked_asm!(
                ".cfi_startproc",
                $($instruction,)*
                ".cfi_endproc",
                dispatcher = const std::mem::offset_of!(Hook, tracer.dispatcher),
                end = sym Hook::end_traced,
            )
        }
    };
}

#[cfg(target_arch = "x86_64")]
note_and_end!(
    "mov rax, [rsp]",
    "mov [rdi + {dispatcher}], rax",
    "jmp {end}",
);
#[cfg(target_arch = "aarch64")]
note_and_end!("str x30, [x0, {dispatcher}]", "b {end}",);

/// Samples have no stacks here.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) unsafe extern "C" fn note_and_end(hook: &Hook, state: isize, packets: u32) {
    // SAFETY: passed on from the caller.
    unsafe { hook.end_traced(state, packets) }
}
