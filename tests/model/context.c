/* Threads and contexts, the passing of their time, and what workers tell the model. */
#define _GNU_SOURCE
#include "internal.h"

#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A worker's clock stands still between its declarations, but two looks at it must differ. */
enum { NS_PER_LOOK = 1 };

struct context *contexts;
static struct thread *threads;

#define EACH_CONTEXT_OF(c, owner) \
    for (struct context *c = contexts; c; c = c->next) if (c->thread == (owner))

static int first_allowed_cpu(pid_t tid)
{
    cpu_set_t allowed;
    if (sched_getaffinity(tid, sizeof allowed, &allowed) == 0)
        for (int cpu = 0; cpu < machine.cpus; cpu++)
            if (CPU_ISSET(cpu, &allowed))
                return cpu;
    return 0;
}

struct thread *find_thread(pid_t tid)
{
    for (struct thread *thread = threads; thread; thread = thread->next)
        if (thread->tid == tid)
            return thread;
    struct thread *thread = malloc(sizeof *thread);
    *thread = (struct thread){.tid = tid, .cpu = first_allowed_cpu(tid), .next = threads};
    return threads = thread;
}

static void reschedule_thread(struct thread *thread)
{
    EACH_CONTEXT_OF(context, thread)
        reschedule(context);
}

/* Also notices that the thread has moved to a core of another kind. */
struct thread *this_thread(void)
{
    static __thread struct thread *self __attribute__((tls_model("initial-exec")));
    if (!self)
        self = find_thread(gettid());
    int before = self->cpu;
    self->cpu = sched_getcpu() % machine.cpus;
    if (core_pmu_of(self->cpu) != core_pmu_of(before))
        reschedule_thread(self);
    return self;
}

static uint64_t time_on(clockid_t clock, uint64_t if_gone)
{
    struct timespec now;
    return clock_gettime(clock, &now) ? if_gone : now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* Wall time for a CPU, and time on a CPU for a thread. It stops when the thread is gone. */
static uint64_t read_clock(const struct context *context)
{
    /* This is how the kernel numbers the clock of a thread's CPU time. */
    clockid_t clock = context->thread ? (clockid_t)(~(unsigned)context->thread->tid << 3 | 6)
                                      : CLOCK_MONOTONIC;
    return time_on(clock, context->clock);
}

struct context *find_context(const struct pmu *pmu, struct thread *thread, int cpu)
{
    EACH_CONTEXT_OF(context, thread)
        if (context->pmu == pmu && context->cpu == cpu)
            return context;
    struct context *context = malloc(sizeof *context);
    *context = (struct context){.pmu = pmu, .thread = thread, .cpu = cpu, .next = contexts};
    context->clock = read_clock(context);
    return contexts = context;
}

static void count_at_rates(struct context *context, uint64_t ns)
{
    const struct thread *thread = context->thread;
    if (is_core(context->pmu) && (!thread || thread->worker))
        return;
    int cpu = thread ? thread->cpu : context->cpu;
    for (const struct rate *rate = machine.rates; rate < machine.rates + machine.n_rates; rate++)
        if (rate->type == context->pmu->type && (rate->cpu == -1 || rate->cpu == cpu))
            count(context, rate->config, rate->config1, rate->per_second * ns / 1e9);
}

static void advance(struct context *context, uint64_t ns)
{
    while (ns) {
        uint64_t step = ns;
        if (context->must_rotate && context->since_rotation + step > machine.rotation_ns)
            step = machine.rotation_ns - context->since_rotation;
        ns -= step;
        count_at_rates(context, step);
        EACH_EVENT(event, context) {
            if (event->state > OFF && event->leader->state > OFF)
                event->time_enabled += step;
            if (event->state == RUNNING)
                event->time_running += step;
        }
        if (context->must_rotate && (context->since_rotation += step) >= machine.rotation_ns) {
            context->since_rotation = 0;
            rotate(context);
        }
    }
}

void catch_up(struct context *context)
{
    if (context->thread && context->thread->worker) {
        advance(context, context->thread->asleep ? 0 : NS_PER_LOOK);
        return;
    }
    uint64_t before = context->clock;
    context->clock = read_clock(context);
    advance(context, context->clock - before);
}

void model_become_worker(void)
{
    enter();
    this_thread()->worker = true;
    leave();
}

void model_work(const struct model_count *counts, size_t n, uint64_t ns)
{
    enter();
    struct thread *thread = this_thread();
    thread->address = (uintptr_t)__builtin_return_address(0);
    for (struct context *context = contexts; context; context = context->next) {
        bool own = context->thread == thread;
        if (is_core(context->pmu) && (own || context->cpu == thread->cpu)) {
            if (!own)
                catch_up(context);
            for (size_t i = 0; context->events && i < n; i++)
                count(context, counts[i].config, 0, counts[i].amount);
        }
        if (own)
            advance(context, ns);
    }
    leave();
}

void model_spin(uint64_t ns)
{
    if (ns)
        for (uint64_t end = time_on(CLOCK_MONOTONIC, 0) + ns; time_on(CLOCK_MONOTONIC, end) < end;) {}
}

void model_sleep(bool asleep)
{
    enter();
    struct thread *thread = this_thread();
    thread->asleep = asleep;
    reschedule_thread(thread);
    leave();
}

void model_move_counters(void)
{
    enter();
    struct thread *thread = this_thread();
    thread->moves++;
    reschedule_thread(thread);
    leave();
}

void model_hold_counters(uint64_t counters)
{
    enter();
    struct thread *thread = this_thread();
    thread->held = counters;
    reschedule_thread(thread);
    leave();
}
