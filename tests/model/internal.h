/* What the model's files share. All of it is guarded by one lock: see enter() and leave(). */
#ifndef MODEL_INTERNAL_H
#define MODEL_INTERNAL_H

#include "model.h"

#include <linux/perf_event.h>
#include <sys/types.h>

#pragma GCC visibility push(hidden)

enum { MAX_PMUS = 32, MAX_RULES = 32, MAX_RATES = 512, MAX_DESCRIPTORS = 16384, PAGE = 4096 };
enum { LARGEST_MAPPING = 129 * PAGE };

/* Counters are numbered as the kernel numbers them. */
enum { FIXED = 32, SLOTS_COUNTER = FIXED + 3, METRICS = 48, COUNTERS = 56 };
enum { SLOTS_CONFIG = 0x400, GENERAL_SLOTS_CONFIG = 0x1a4, FIRST_METRIC_CONFIG = 0x8000 };
enum { RDPMC_FIXED = 1 << 30, RDPMC_METRICS = 1 << 29, WIDTH = 48 };

#define BIT(n) (1ull << (n))
#define WIDTH_MASK (BIT(WIDTH) - 1)

/* Gives `value` to the configs whose bits under `mask` lie from `low` to `high`. */
struct rule {
    uint64_t low, high, mask, value;
};

struct rules {
    struct rule at[MAX_RULES];
    size_t n;
};

enum kind { INTEL, AMD, MSR, UNCORE };

struct pmu {
    uint32_t type;
    enum kind kind;
    uint64_t cpus;
    /* For msr, `general` is the number of events. */
    unsigned general, fixed, metrics;
    /* The kernel offers `metrics` shares, but the register is not there. */
    bool lacks_register;
    uint64_t config_mask;
    struct rules constraints, filters, generic;
};

/* `cpu` is -1 for every CPU. */
struct rate {
    uint32_t type;
    int cpu;
    uint64_t config, config1;
    double per_second;
};

enum call { OPEN, MMAP, IOCTL, READ, CALLS };

/* Lets `after` calls pass and then fails `times` of them. */
struct fault {
    int64_t after, times;
    int error;
};

struct machine {
    int cpus, sockets, paranoid, rdpmc, precision;
    uint64_t held, period, sample_period, rotation_ns, trap_ns, page_limit;
    double scale;
    bool logs_takes;
    struct pmu pmus[MAX_PMUS];
    size_t n_pmus;
    struct rate rates[MAX_RATES];
    size_t n_rates;
    struct model_count read_cost[MAX_RULES];
    size_t n_read_costs;
    /* If there are any, a hypervisor lets only these core events count. */
    uint64_t allowed[MAX_RULES];
    size_t n_allowed;
    struct fault faults[CALLS];
};

struct tallies {
    int64_t calls[CALLS], faults, descriptors, mappings, pages, rdpmcs, stray_rdpmcs;
    /* Mappings that carry permission for rdpmc. */
    int64_t permits;
    /* Live events of a core PMU, and how often their number has left 0. */
    int64_t pmu_users, pmu_takes;
    /* Calls of munmap, and of close on an event, that workers made. */
    int64_t worker_closes;
};

struct thread {
    pid_t tid;
    int cpu;
    bool worker, asleep;
    uint64_t held;
    /* Where it last declared its work. */
    uint64_t address;
    unsigned moves;
    struct thread *next;
};

/* The events of one PMU for one thread or, where `thread` is null, for one CPU. */
struct context {
    const struct pmu *pmu;
    struct thread *thread;
    int cpu;
    struct event *events;
    uint64_t registers[COUNTERS];
    /* Slots in each top-down category since SLOTS was last zeroed. */
    double categories[8];
    uint64_t clock, since_rotation;
    bool must_rotate;
    struct context *next;
};

enum state { FAILED = -2, OFF, WAITING, RUNNING };

struct event {
    struct perf_event_attr attr;
    /* Null for an event of the real kernel. */
    struct context *context;
    struct event *leader, *next, *next_stale;
    enum state state;
    uint64_t id, turn, config, config1, filter, allowed;
    int counter, references;
    uint64_t count, time_enabled, time_running;
    /* The kernel's prev_count and period_left. */
    int64_t base, left;
    double fraction;
    uint64_t ring_size, unsampled, lost;
    bool user_read, topdown, stale;
    struct perf_event_mmap_page *page;
};

#define EACH_EVENT(e, context) for (struct event *e = (context)->events; e; e = e->next)
#define EACH_MEMBER(e, group) EACH_EVENT(e, (group)->context) if (e->leader == (group))

static inline bool is_core(const struct pmu *pmu) { return pmu->kind <= AMD; }

/* settings.c */
extern struct machine machine;
extern struct tallies tallies;
_Noreturn void die(const char *what, const char *detail);
struct pmu *find_pmu(uint32_t type);
const struct pmu *core_pmu_of(int cpu);
const struct rule *find_rule(const struct rules *rules, uint64_t config);
int injected_error(enum call call);

/* libc.c: system calls give a negative errno. */
long kernel(long number, long a, long b, long c, long d, long e, long f);
void enter(void);
void leave(void);

/* open.c */
long open_event(const struct perf_event_attr *attr, pid_t pid, int cpu, int group, long flags);

/* descriptor.c */
extern struct event *descriptors[MAX_DESCRIPTORS];
long read_event(struct event *event, void *buffer, size_t size);
long control_event(struct event *event, unsigned long request, unsigned long argument);
void release_event(struct event *event);

/* page.c */
void touch_page(struct event *event);
void publish_pages(void);
long map_event(struct event *event, long at, size_t size, int protection, int flags, int fd);
void forget_mapping(long at);

/* schedule.c */
bool assign_counters(struct event **events, size_t n, uint64_t held, unsigned moves, int *out);
void stop_group(struct event *leader);
void reschedule(struct context *context);
uint64_t last_in_line(void);
void rotate(struct context *context);

/* counter.c */
void start_counter(struct event *event, int counter);
void collect_counter(struct event *event);
uint64_t packed_metrics(const struct context *context);
void count(struct context *context, uint64_t config, uint64_t config1, double amount);
void count_read_cost(struct context *context);

/* sample.c */
void take_samples(struct event *event, uint64_t amount);

/* context.c */
extern struct context *contexts;
struct thread *find_thread(pid_t tid);
struct thread *this_thread(void);
struct context *find_context(const struct pmu *pmu, struct thread *thread, int cpu);
void catch_up(struct context *context);

#pragma GCC visibility pop

#endif
