//! The inline path's decisions. On x86-64 they are assembly, as in `perfmon.h`, since the compiler
//! makes neither three branches of one comparison, nor one instruction of a change to an atomic.

/// What the inline path does next.
pub(crate) enum Way {
    /// The hook is idle.
    Nothing,
    Inline,
    /// Call into the library.
    Call,
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::hint::cold_path;
    use std::mem::offset_of;
    use std::sync::atomic::AtomicU64;

    use super::Way;
    use crate::probe::mailbox::{READY, Signals};
    use crate::probe::sums::CALLS_SHIFT;

    #[inline(always)]
    pub fn at_begin(signals: &Signals, node: u32) -> Way {
        // SAFETY: it only loads the two aligned words, as relaxed atomic loads would.
        unsafe {
            asm!(
                "cmp qword ptr [{signals}], {ready}",
                "jb {idle}",
                "jne {call}",
                "cmp {node:e}, [{signals} + {limit}]",
                "jae {call}",
                signals = in(reg) signals,
                node = in(reg) node,
                ready = const READY,
                limit = const offset_of!(Signals, limit),
                idle = label { return Way::Nothing },
                call = label {
                    cold_path();
                    return Way::Call;
                },
                options(nostack),
            );
        }
        Way::Inline
    }

    #[inline(always)]
    pub fn runs_out(countdown: &AtomicU64) -> bool {
        // SAFETY: it changes the aligned word, as a relaxed load and store would.
        unsafe {
            asm!(
                "sub qword ptr [{countdown}], 1",
                "js {out}",
                countdown = in(reg) countdown,
                out = label {
                    cold_path();
                    return true;
                },
                options(nostack),
            );
        }
        false
    }

    #[inline(always)]
    pub fn at_end(open: isize) -> Way {
        // SAFETY: it only branches.
        unsafe {
            asm!(
                "cmp {open}, {ready}",
                "jb {idle}",
                "jle {call}",
                open = in(reg) open,
                ready = const READY,
                idle = label { return Way::Nothing },
                call = label {
                    cold_path();
                    return Way::Call;
                },
                options(nomem, nostack),
            );
        }
        Way::Inline
    }

    #[inline(always)]
    pub fn one_call_of(packets: u32) -> u64 {
        let mut call = u64::from(packets);
        // SAFETY: it only sets a bit in the register.
        unsafe {
            asm!("bts {}, {}", inout(reg) call, const CALLS_SHIFT, options(pure, nomem, nostack))
        };
        call
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod portable {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use super::Way;
    use crate::probe::mailbox::{IDLE, READY, Signals};
    use crate::probe::sums::CALLS_SHIFT;

    #[inline(always)]
    pub fn at_begin(signals: &Signals, node: u32) -> Way {
        match signals.open.load(Relaxed) {
            IDLE => Way::Nothing,
            READY if node < signals.limit.load(Relaxed) => Way::Inline,
            _ => Way::Call,
        }
    }

    #[inline(always)]
    pub fn runs_out(countdown: &AtomicU64) -> bool {
        let left = countdown.load(Relaxed).wrapping_sub(1);
        countdown.store(left, Relaxed);
        (left as i64) < 0
    }

    #[inline(always)]
    pub fn at_end(open: isize) -> Way {
        match open {
            IDLE => Way::Nothing,
            ..=READY => Way::Call,
            _ => Way::Inline,
        }
    }

    #[inline(always)]
    pub fn one_call_of(packets: u32) -> u64 {
        1 << CALLS_SHIFT | u64::from(packets)
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) use portable::*;
#[cfg(target_arch = "x86_64")]
pub(super) use x86::*;
