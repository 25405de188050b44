/* What the hook costs a C host, through the header and the shared library. x86-64 only.
 *
 *     hook_cost steps   instructions for a begin and an end, by single-stepping; needs a PMU or the model
 *     hook_cost time    ratios of time, from one interleaved run
 *
 * Each line is a case, a tab and a figure.
 */
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <perfmon.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>
#include <x86intrin.h>

#define OPAQUE __attribute__((noipa))

typedef uint32_t node_function(void);
typedef void loop_function(perfmon_worker_t *, uint32_t node, node_function *, long rounds);

static perfmon_t *perfmon;
static perfmon_worker_t *worker;

static void command(const char *line)
{
    if (perfmon_command(perfmon, line, NULL) != 0) {
        fprintf(stderr, "%s\n", perfmon_last_error());
        exit(EXIT_FAILURE);
    }
}

static OPAQUE uint32_t empty_node(void) { return 4; }

/* A chain of 150 multiplications of three clocks each. */
static OPAQUE uint32_t node_of_450_clocks(void)
{
    static uint64_t chain = 3;
    __asm__ volatile(".rept 150\n\timul %0, %0\n\t.endr" : "+r"(chain));
    return 4;
}

#define LOOP(name, before, after)                                                                  \
    static OPAQUE void name(perfmon_worker_t *hook, uint32_t node, node_function *run, long rounds) \
    {                                                                                              \
        (void)hook, (void)node;                                                                    \
        while (rounds--) {                                                                         \
            before;                                                                                \
            uint32_t packets = run();                                                              \
            (void)packets;                                                                         \
            after;                                                                                 \
        }                                                                                          \
    }

/* Copies an argument to a register, and does no more with it. */
#define LOAD(argument) __asm__ volatile("movl %0, %%r11d" : : "r"(argument) : "r11")

LOOP(bare, , )
LOOP(arguments_only, LOAD(node), LOAD(packets))
LOOP(inline_hook, perfmon_dispatch_begin(hook, node), perfmon_dispatch_end(hook, packets))
LOOP(exported_hook, (perfmon_dispatch_begin)(hook, node), (perfmon_dispatch_end)(hook, packets))

/* The floor for `runtime`: two time stamps and four sums. */
static struct {
    uint64_t ticks, calls, packets, buckets[65];
} timed[4];

static inline void add_time(uint32_t node, uint64_t ticks, uint32_t packets)
{
    timed[node].ticks += ticks;
    timed[node].calls++;
    timed[node].packets += packets;
    timed[node].buckets[__builtin_clzll(ticks | 1)]++;
    __asm__ volatile("" : : "r"(timed) : "memory");
}

LOOP(clock_floor, uint64_t start = __rdtsc(), add_time(node, __rdtsc() - start, packets))

/* The floor for counters, and a wrapper that sums them for each node and checks nothing. */
static struct {
    struct perf_event_mmap_page *pages[2];
    struct {
        uint64_t calls, packets, counts[2];
    } nodes[4];
} plain;

static inline void read_both(uint64_t counts[2])
{
    for (int i = 0; i < 2; i++)
        counts[i] = __rdpmc((int)plain.pages[i]->index - 1);
}

static OPAQUE uint32_t unchecked_wrapper(uint32_t node, node_function *run)
{
    uint64_t before[2], after[2];
    read_both(before);
    uint32_t packets = run();
    read_both(after);
    if (packets) {
        plain.nodes[node].calls++;
        plain.nodes[node].packets += packets;
        for (int i = 0; i < 2; i++)
            plain.nodes[node].counts[i] += after[i] - before[i];
    }
    return packets;
}

static OPAQUE void unchecked(perfmon_worker_t *hook, uint32_t node, node_function *run, long rounds)
{
    (void)hook;
    while (rounds--)
        unchecked_wrapper(node, run);
}

#define BARE_READS                                                                                 \
    __asm__ volatile("movl $0, %%ecx\n\trdpmc\n\tmovl $1, %%ecx\n\trdpmc" ::: "rax", "rcx", "rdx")
LOOP(counter_floor, BARE_READS, BARE_READS)

static void open_plain_counters(void)
{
    int leader = -1;
    for (int i = 0; i < 2; i++) {
        struct perf_event_attr attr = {.size = sizeof attr, .config = (uint64_t)i, .exclude_kernel = 1};
        int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, leader, 0);
        plain.pages[i] = mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0);
        if (plain.pages[i] == MAP_FAILED) {
            perror("cannot open a counter");
            exit(EXIT_FAILURE);
        }
        leader = i == 0 ? fd : leader;
    }
}

static volatile long steps;

static void on_step(int signal, siginfo_t *info, void *context)
{
    (void)signal, (void)info;
    const uint8_t *next = (const uint8_t *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    /* The model answers rdpmc from a fault, and a faulting instruction takes no step. */
    int is_emulated = getenv("LD_PRELOAD") && next[0] == 0x0f && next[1] == 0x33;
    steps += 1 + is_emulated;
}

static OPAQUE long steps_of(loop_function *loop, long rounds)
{
    steps = 0;
    __writeeflags(__readeflags() | 0x100);
    loop(worker, 0, empty_node, rounds);
    __writeeflags(__readeflags() & ~0x100ull);
    return steps;
}

/* The least of a few tries, since one may meet a sample or a preemption. */
static long steps_a_round(loop_function *loop)
{
    long least = -1;
    for (int attempt = 0; attempt < 5; attempt++) {
        /* Lets calibration finish, and the fast lane return if a preemption closed it. */
        loop(worker, 0, empty_node, 2000);
        long each = (steps_of(loop, 12) - steps_of(loop, 4)) / 8;
        if (each > 0 && (least < 0 || each < least))
            least = each;
    }
    return least;
}

static void count_steps(void)
{
    struct sigaction action = {.sa_sigaction = on_step, .sa_flags = SA_SIGINFO};
    sigaction(SIGTRAP, &action, NULL);
    const long nothing = steps_a_round(bare), base = steps_a_round(arguments_only);
    static const char *const cases[][2] = {
        {"idle", "perfmon reset"},
        {"skipped", "perfmon start bundle runtime every 1000000"},
        {"runtime", "perfmon start bundle runtime"},
        {"two counters", "perfmon start bundle inst-and-clock"},
        {"two counters, general lane", "perfmon start bundle inst-and-clock sizes"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        command(cases[i][1]);
        /* An idle hook does not load its arguments. */
        printf("inline, %s\t%ld\n", cases[i][0], steps_a_round(inline_hook) - (i ? base : nothing));
        /* Each call has the worker to load too. */
        printf("exported, %s\t%ld\n", cases[i][0], steps_a_round(exported_hook) - base - 2);
        command("perfmon reset");
        perfmon_worker_sync(worker);
    }
    printf("floor, runtime\t%ld\n", steps_a_round(clock_floor) - nothing);
    open_plain_counters();
    printf("floor, two counters\t%ld\n", steps_a_round(counter_floor) - nothing);
    printf("unchecked wrapper, two counters\t%ld\n", steps_a_round(unchecked) - base);
}

static int by_value(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* The median, over windows that take turns, of one loop's time over another's. */
static double time_ratio(loop_function *loop, loop_function *base, node_function *run, long rounds)
{
    enum { WINDOWS = 301 };
    double ratios[WINDOWS];
    for (int window = 0; window < WINDOWS; window++) {
        double ticks[2];
        for (int turn = 0; turn < 2; turn++) {
            int side = (window + turn) % 2;
            uint64_t start = __rdtsc();
            (side ? loop : base)(worker, 0, run, rounds);
            ticks[side] = (double)(__rdtsc() - start);
        }
        ratios[window] = ticks[1] / ticks[0];
    }
    qsort(ratios, WINDOWS, sizeof *ratios, by_value);
    return ratios[WINDOWS / 2];
}

static void compare_times(int count, char **bundles)
{
    command("perfmon start bundle runtime");
    printf("runtime over its floor\t%.3f\n", time_ratio(inline_hook, clock_floor, empty_node, 50000));
    command("perfmon reset");
    double lost = 100 - 100 / time_ratio(inline_hook, bare, node_of_450_clocks, 30000);
    printf("%% lost on a node of 450 clocks, stopped\t%.2f\n", lost);
    for (int i = 0; i < count; i++) {
        char line[256];
        snprintf(line, sizeof line, "perfmon start bundle %s budget 1", bundles[i]);
        command(line);
        lost = 100 - 100 / time_ratio(inline_hook, bare, node_of_450_clocks, 30000);
        printf("%% lost on a node of 450 clocks, %s budget 1\t%.2f\n", bundles[i], lost);
        command("perfmon reset");
    }
}

int main(int argc, char **argv)
{
    perfmon = perfmon_new();
    perfmon_node_register(perfmon, "node");
    worker = perfmon_worker_attach(perfmon, "w0");
    if (argc > 1 && strcmp(argv[1], "steps") == 0)
        count_steps();
    else if (argc > 1 && strcmp(argv[1], "time") == 0)
        compare_times(argc - 2, argv + 2);
    else
        return EXIT_FAILURE;
    perfmon_worker_detach(worker);
    perfmon_free(perfmon);
    return EXIT_SUCCESS;
}
