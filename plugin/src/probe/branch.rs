//! The inline path's decisions. On x86-64 they are assembly, as in `perfmon.h`, since the compiler
//! makes neither three branches of one comparison, nor one instruction of a change to an atomic.

use std::sync::atomic::AtomicI64;
#[cfg(not(target_arch = "x86_64"))]
use std::sync::atomic::Ordering::Relaxed;
#[cfg(target_arch = "x86_64")]
use std::{arch::asm, hint::cold_path};

use super::mailbox::{Signals, State};

#[cfg(not(target_arch = "x86_64"))]
const IDLE: isize = State::Idle.word();
const READY: isize = State::Ready.word();

/// What the inline path does next.
pub(super) enum Next {
    /// The hook is idle.
    Nothing,
    Inline,
    /// Call into the library.
    Call,
}

#[inline(always)]
pub(super) fn at_begin(signals: &Signals, node: u32) -> Next {
    #[cfg(target_arch = "x86_64")]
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
            limit = const std::mem::offset_of!(Signals, limit),
            idle = label { return Next::Nothing },
            call = label {
                cold_path();
                return Next::Call;
            },
            options(nostack),
        );
        Next::Inline
    }
    #[cfg(not(target_arch = "x86_64"))]
    match signals.state.load(Relaxed) {
        IDLE => Next::Nothing,
        READY if node < signals.limit.load(Relaxed) => Next::Inline,
        _ => Next::Call,
    }
}

#[inline(always)]
pub(super) fn runs_out(countdown: &AtomicI64) -> bool {
    #[cfg(target_arch = "x86_64")]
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
        false
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        let left = countdown.load(Relaxed).wrapping_sub(1);
        countdown.store(left, Relaxed);
        left < 0
    }
}

#[inline(always)]
pub(super) fn at_end(state: isize) -> Next {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it only branches.
    unsafe {
        asm!(
            "cmp {state}, {ready}",
            "jb {idle}",
            "jle {call}",
            state = in(reg) state,
            ready = const READY,
            idle = label { return Next::Nothing },
            call = label {
                cold_path();
                return Next::Call;
            },
            options(nomem, nostack),
        );
        Next::Inline
    }
    #[cfg(not(target_arch = "x86_64"))]
    match state {
        IDLE => Next::Nothing,
        ..=READY => Next::Call,
        _ => Next::Inline,
    }
}
