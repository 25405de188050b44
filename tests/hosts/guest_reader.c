/* A counter reader that shares nothing with perfmon: the check of the guests themselves, and the
 * second opinion on perfmon's figures.
 *
 *   guest_reader read|mrs|mrs64 LAPS...
 *
 * For each LAPS it prints a JSON line with the cycles and instructions of that many laps, plus
 * the reader's own. `mrs` and `mrs64` read arm64's counters in user space, at 32 and 64 bits. */
#include <err.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../guest/work.h"

#if defined(__aarch64__)
enum { CYCLES = 0x11, INSTRUCTIONS = 0x08 };
#else
enum { CYCLES = 0x600f4, INSTRUCTIONS = 0x500fa };
#endif
enum { WANT_64_BITS = 1, WANT_USER_READ = 2 };

struct counts {
    uint64_t events, cycles, instructions;
};

static int leader = -1;
static volatile struct perf_event_mmap_page *cycles_page, *instructions_page;

static volatile struct perf_event_mmap_page *open_event(uint64_t code, uint64_t wants)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_RAW,
        .size = sizeof attr,
        .config = code,
        .config1 = wants,
        .read_format = PERF_FORMAT_GROUP,
        .disabled = leader < 0,
        .exclude_kernel = 1,
        .exclude_hv = 1,
    };
    int fd = syscall(SYS_perf_event_open, &attr, 0, -1, leader, 0);
    if (fd < 0)
        err(1, "perf_event_open");
    if (leader < 0)
        leader = fd;
    void *page = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        err(1, "mmap");
    return page;
}

static uint64_t read_register(volatile struct perf_event_mmap_page *page)
{
    uint32_t lock;
    uint64_t count;
    do {
        lock = page->lock;
        uint64_t index = page->index, raw = 0;
        if (!page->cap_user_rdpmc || index == 0)
            errx(1, "no user access");
#if defined(__aarch64__)
        if (index == 32)
            __asm__ volatile("mrs %0, pmccntr_el0" : "=r"(raw));
        else
            __asm__ volatile("msr pmselr_el0, %1\n isb\n mrs %0, pmxevcntr_el0"
                             : "=r"(raw)
                             : "r"(index - 1));
#endif
        int unused = 64 - page->pmc_width;
        count = page->offset + ((int64_t)(raw << unused) >> unused);
    } while (page->lock != lock);
    return count;
}

static __attribute__((noinline)) struct counts read_counts(uint64_t wants)
{
    struct counts now = {0};
    if (wants & WANT_USER_READ) {
        now.cycles = read_register(cycles_page);
        now.instructions = read_register(instructions_page);
    } else if (read(leader, &now, sizeof now) != sizeof now) {
        err(1, "read");
    }
    return now;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(2, "usage: guest_reader read|mrs|mrs64 LAPS...");
    uint64_t wants = strcmp(argv[1], "mrs") == 0     ? WANT_USER_READ
                     : strcmp(argv[1], "mrs64") == 0 ? WANT_USER_READ | WANT_64_BITS
                                                     : 0;
    cycles_page = open_event(CYCLES, wants);
    instructions_page = open_event(INSTRUCTIONS, wants);
    if (ioctl(leader, PERF_EVENT_IOC_ENABLE, 0) != 0)
        err(1, "enable");

    for (int i = 2; i < argc; i++) {
        unsigned long laps = strtoul(argv[i], NULL, 10);
        struct counts before = read_counts(wants);
        run_laps(laps);
        struct counts after = read_counts(wants);
        printf("{\"cycles\": %lu, \"instructions\": %lu}\n", after.cycles - before.cycles,
               after.instructions - before.instructions);
    }
    return 0;
}
