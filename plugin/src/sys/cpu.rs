//! The instructions that read clocks and counters.

#[cfg(any(
    target_arch = "x86_64",
    target_arch = "aarch64",
    target_arch = "powerpc64"
))]
use std::arch::asm;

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
        let (low, high): (u64, u64);
        // SAFETY: the caller vouches that the kernel allows it. Without `nomem`, the compiler
        // keeps it between the reads of the page's lock.
        unsafe {
            asm!("rdpmc", in("ecx") number, out("rax") low, out("rdx") high, options(nostack, preserves_flags));
        }
        high << 32 | low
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
