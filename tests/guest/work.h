/* Work of known length, in assembly so that no compiler has a say in it. */
#pragma once

/* A lap is LAP instructions. Most are no-ops, which the emulator counts but need not run. */
#define LAP 100

#define TEXT_(token) #token
#define TEXT(token) TEXT_(token)

/* Assembly that runs as many laps as the register `laps` says (1 or more), and zeroes it. */
#if defined(__aarch64__)
#define RUN_LAPS(laps) \
    "1: .rept " TEXT(LAP) " - 2\n nop\n .endr\n subs " laps ", " laps ", #1\n b.ne 1b\n"
#define LAPS_CLOBBER "cc"
#elif defined(__powerpc64__)
#define RUN_LAPS(laps) \
    "1: .rept " TEXT(LAP) " - 2\n nop\n .endr\n addic. " laps ", " laps ", -1\n bne 1b\n"
#define LAPS_CLOBBER "cr0", "xer"
#else
#error "the guests are arm64 and POWER"
#endif

static inline __attribute__((always_inline)) void run_laps(unsigned long laps)
{
    __asm__ volatile(RUN_LAPS("%0") : "+r"(laps) : : LAPS_CLOBBER, "memory");
}
