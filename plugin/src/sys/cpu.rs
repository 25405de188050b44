//! The instructions that read clocks and counters.

#[cfg(any(
    target_arch = "x86_64",
    target_arch = "aarch64",
    target_arch = "powerpc64"
))]
use std::arch::asm;
use std::cell::Cell;

/// Whether this architecture lets user space read a counter.
pub(crate) const HAS_USER_READ: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// The name of the instruction that does it.
pub(crate) const USER_READ: &str = if cfg!(target_arch = "aarch64") {
    "mrs"
} else {
    "rdpmc"
};

/// The time-stamp counter, or what the architecture has in its place.
#[inline(always)]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    {
        let (low, high): (u64, u64);
        // SAFETY: `rdtsc` only writes the two registers.
        unsafe {
            asm!("rdtsc", out("rax") low, out("rdx") high, options(nostack, preserves_flags))
        };
        high << 32 | low
    }
    #[cfg(target_arch = "aarch64")]
    {
        let value;
        // SAFETY: Linux lets user space read the virtual counter.
        unsafe { asm!("mrs {}, cntvct_el0", out(reg) value, options(nostack, preserves_flags)) };
        value
    }
    #[cfg(target_arch = "powerpc64")]
    {
        let value;
        // SAFETY: the time base, register 268, is readable in user mode.
        unsafe { asm!("mfspr {}, 268", out(reg) value, options(nostack, preserves_flags)) };
        value
    }
    #[cfg(not(any(
        target_arch = "x86_64",
        target_arch = "aarch64",
        target_arch = "powerpc64"
    )))]
    {
        static START: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();
        let start = START.get_or_init(std::time::Instant::now);
        start.elapsed().as_nanos() as u64
    }
}

/// The raw value of the hardware counter `number`, which is a page's index less one.
///
/// # Safety
/// A mapped page of this thread's own event must allow user reads and name that counter.
#[inline(always)]
pub(crate) unsafe fn read_counter(number: u32) -> u64 {
    #[cfg(target_arch = "x86_64")]
    {
        let value;
        // SAFETY: the caller vouches that the kernel allows it. Without `nomem`, the compiler
        // keeps it between the reads of the page's lock.
        unsafe {
            asm!(
                "rdpmc",
                "shl rdx, 32",
                "lea {value}, [rax + rdx]",
                value = lateout(reg) value,
                in("ecx") number,
                out("rax") _,
                out("rdx") _,
                options(nostack),
            );
        }
        value
    }
    #[cfg(target_arch = "aarch64")]
    {
        let value;
        // The register is part of the instruction, so jump into a table of 32 two-instruction
        // entries. The last is the cycle counter.
        // SAFETY: the caller vouches that the kernel allows it, and the mask bounds the jump.
        unsafe {
            asm!(
                "adr {value}, 2f",
                "add {value}, {value}, {number:w}, uxtw #3",
                "br {value}",
                "2:",
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
                "mrs {value}, pmevcntr\\n\\()_el0",
                "b 3f",
                ".endr",
                "mrs {value}, pmccntr_el0",
                "b 3f",
                "3:",
                number = in(reg) number & 31,
                value = out(reg) value,
                options(nostack, preserves_flags),
            );
        }
        value
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        let _ = number;
        0
    }
}

/// [`read_counter`] into memory, which on x86 saves joining the value's halves.
///
/// # Safety
/// As for [`read_counter`].
#[inline(always)]
pub(crate) unsafe fn read_counter_into(number: u32, place: &Cell<u64>) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller vouches for the counter, and the halves are those of `place`.
    unsafe {
        let (low, high): (u32, u32);
        asm!("rdpmc", in("ecx") number, out("eax") low, out("edx") high, options(nostack, preserves_flags));
        let halves = place.as_ptr().cast::<u32>();
        halves.write_volatile(low);
        halves.add(1).write_volatile(high);
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: passed on from the caller.
    place.set(unsafe { read_counter(number) });
}

/// `value`, worked out here and hidden from the optimiser. That would otherwise put it off and hold
/// its parts in registers, or fold it into a longer sum that cannot be one addition to memory.
#[inline(always)]
pub(crate) fn opaque(#[allow(unused_mut)] mut value: u64) -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: there is no instruction.
    unsafe {
        asm!("/* {} */", inout(reg) value, options(nomem, nostack, preserves_flags));
    }
    value
}

/// Marks a path that is seldom taken, and keeps it a branch. The optimiser would otherwise select
/// between the two paths' values, which makes the usual one longer.
#[inline(always)]
pub(crate) fn rare_path() {
    std::hint::cold_path();
    std::hint::black_box(());
}

/// Waits for the instructions before it to finish, so that a reading after it includes their work.
#[inline(always)]
pub(crate) fn drain() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it only waits.
    unsafe {
        asm!("lfence", options(nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it only waits.
    unsafe {
        asm!("isb", options(nostack, preserves_flags));
    }
    #[cfg(target_arch = "powerpc64")]
    // SAFETY: it only waits.
    unsafe {
        asm!("isync", options(nostack, preserves_flags));
    }
}

/// A number that tells live threads apart. It is never 0, and takes one instruction to find.
#[inline(always)]
pub(crate) fn thread_pointer() -> u64 {
    #[cfg(target_arch = "x86_64")]
    {
        let pointer;
        // SAFETY: by the ABI, the first word of the thread's segment is its own address.
        unsafe {
            asm!("mov {}, fs:[0]", out(reg) pointer, options(readonly, nostack, preserves_flags))
        };
        pointer
    }
    #[cfg(target_arch = "aarch64")]
    {
        let pointer;
        // SAFETY: the register is readable in user mode.
        unsafe {
            asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nomem, nostack, preserves_flags))
        };
        pointer
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        super::thread::token() as u64
    }
}
