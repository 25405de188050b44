/* A dataplane whose nodes do known work on the PMU model. It takes one order a line, and answers
 * each with "CODE LENGTH\n" and that many bytes.
 *
 *   node NAME SPIN_NS PERIOD N BATCH.. N WEIGHT.. N (CONFIG PER_PACKET PER_CALL)..
 *   worker NAME CPUS SCALE      CPUS is a mask; SCALE multiplies every count
 *   pin WORKER CPUS
 *   run ROUNDS                  every worker dispatches every node so many times
 *   go | pause                  dispatch until `finish`; or stop halfway through a dispatch
 *   finish                      ends either of those at the end of the round
 *   disturb MOVE PREEMPT PERIOD TAKEN
 *   lose WORKER ONE_IN          see `lose_one_in`
 *   truth WORKER NODE | forget
 *   command LINE | listen PATH | set LINE | tally NAME | descriptor-limit N
 */
#define _GNU_SOURCE
#include "../model/model.h"

#include <perfmon.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { MAX_NODES = 32, MAX_WORKERS = 32, MAX_EVENTS = 64 };

/* The time that the model is told a dispatch takes, beyond its spin. */
enum { NS_PER_CALL = 200, NS_PER_PACKET = 10 };

struct pattern {
    uint64_t *values;
    size_t n;
};

struct node {
    uint32_t id;
    uint64_t spin_ns, period;
    struct pattern batches, weights;
    struct {
        uint64_t config;
        double per_packet, per_call;
    } events[MAX_EVENTS];
    size_t n_events;
};

/* Empty polls are in `empty_polls` alone. */
struct truth {
    uint64_t calls, packets, weighted_calls, weighted_packets, empty_polls;
};

struct worker {
    char *name;
    uint64_t cpus, scale, random, round, dispatches;
    /* A dispatch loses its counters for a moment with the chance of its weight in this. */
    uint64_t lose_one_in;
    bool counters_taken;
    pthread_t thread;
    sem_t wake;
    uint64_t visits[MAX_NODES];
    struct truth truth[MAX_NODES];
};

/* In mid-dispatch, the counters move once in `move` dispatches and the worker is switched out once
 * in `preempt`. For `taken` dispatches of every `period`, somebody else has all the counters. */
static struct {
    uint64_t move, preempt, period, taken;
} disturbance;

static perfmon_t *perfmon;
static struct node nodes[MAX_NODES];
static struct worker workers[MAX_WORKERS];
static size_t n_nodes, n_workers;
static _Atomic uint64_t rounds;
static atomic_bool pausing, quitting;
static sem_t done;

static _Noreturn void fail(const char *why)
{
    fprintf(stderr, "model host: %s\n", why);
    exit(2);
}

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore)) {}
}

static void pin(pthread_t thread, uint64_t cpus)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int cpu = 0; cpu < 64; cpu++)
        if (cpus >> cpu & 1)
            CPU_SET(cpu, &set);
    if (cpus && pthread_setaffinity_np(thread, sizeof set, &set))
        fail("cannot pin a worker: the model needs CPUs 0 and 1");
}

static bool times_in(struct worker *worker, uint64_t times, uint64_t n)
{
    worker->random = worker->random * 6364136223846793005u + 1442695040888963407u;
    return n && (worker->random >> 33) % n < times;
}

static bool once_in(struct worker *worker, uint64_t n) { return times_in(worker, 1, n); }

static void disturb(struct worker *worker)
{
    if (once_in(worker, disturbance.move))
        model_move_counters();
    if (once_in(worker, disturbance.preempt)) {
        model_sleep(true);
        model_sleep(false);
    }
    uint64_t period = disturbance.period;
    bool taken = period && worker->dispatches++ % period >= period - disturbance.taken;
    if (taken != worker->counters_taken)
        model_hold_counters(taken ? UINT64_MAX : 0);
    worker->counters_taken = taken;
}

static void dispatch(struct worker *worker, perfmon_worker_t *hook, size_t index, bool pause)
{
    const struct node *node = &nodes[index];
    uint64_t visit = worker->visits[index]++;
    uint64_t packets = node->batches.values[visit % node->batches.n];
    uint64_t weight = node->weights.values[visit % node->weights.n] * worker->scale;
    uint64_t ns = node->spin_ns + (NS_PER_CALL + NS_PER_PACKET * packets) * weight;
    struct model_count half[MAX_EVENTS];
    for (size_t i = 0; i < node->n_events; i++) {
        double whole = (node->events[i].per_packet * packets + node->events[i].per_call) * weight;
        half[i] = (struct model_count){node->events[i].config, whole / 2};
    }

    perfmon_dispatch_begin(hook, node->id);
    model_work(half, node->n_events, ns / 2);
    disturb(worker);
    if (worker->lose_one_in && times_in(worker, weight, worker->lose_one_in)) {
        model_hold_counters(UINT64_MAX);
        model_work(NULL, 0, NS_PER_CALL);
        model_hold_counters(0);
    }
    if (pause) {
        sem_post(&done);
        await(&worker->wake);
    }
    model_spin(node->spin_ns);
    model_work(half, node->n_events, ns / 2);
    perfmon_dispatch_end(hook, packets);

    struct truth *truth = &worker->truth[index];
    if (!packets) {
        truth->empty_polls++;
        return;
    }
    truth->calls++;
    truth->packets += packets;
    truth->weighted_calls += weight;
    truth->weighted_packets += weight * packets;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    pin(pthread_self(), worker->cpus);
    model_become_worker();
    perfmon_worker_t *hook = perfmon_worker_attach(perfmon, worker->name);
    if (!hook)
        fail("cannot attach a worker");
    for (;;) {
        model_sleep(true);
        sem_post(&done);
        await(&worker->wake);
        model_sleep(false);
        if (quitting)
            break;
        bool pause = pausing;
        for (uint64_t round = 0; round < rounds; round++, worker->round++)
            for (size_t i = 0; i < n_nodes; i++)
                if (worker->round % nodes[i].period == 0) {
                    dispatch(worker, hook, i, pause);
                    pause = false;
                }
    }
    perfmon_worker_detach(hook);
    return NULL;
}

static void wake_workers(void)
{
    for (size_t i = 0; i < n_workers; i++)
        sem_post(&workers[i].wake);
}

static void await_workers(void)
{
    for (size_t i = 0; i < n_workers; i++)
        await(&done);
}

static char *word(char **rest)
{
    char *next = strsep(rest, " ");
    if (!next)
        fail("an order is too short");
    return next;
}

static uint64_t number(char **rest) { return strtoull(word(rest), NULL, 0); }

static size_t number_below(char **rest, size_t limit)
{
    uint64_t value = number(rest);
    if (value >= limit)
        fail("a number is too large");
    return value;
}

static struct pattern read_pattern(char **rest)
{
    struct pattern pattern = {.n = number(rest)};
    pattern.values = calloc(pattern.n, sizeof *pattern.values);
    for (size_t i = 0; i < pattern.n; i++)
        pattern.values[i] = number(rest);
    return pattern;
}

static void add_node(char **rest)
{
    int32_t id = perfmon_node_register(perfmon, word(rest));
    if (id < 0 || n_nodes == MAX_NODES)
        fail("cannot register a node");
    struct node *node = &nodes[n_nodes++];
    node->id = id;
    node->spin_ns = number(rest);
    node->period = number(rest);
    node->batches = read_pattern(rest);
    node->weights = read_pattern(rest);
    node->n_events = number_below(rest, MAX_EVENTS + 1);
    for (size_t i = 0; i < node->n_events; i++) {
        node->events[i].config = number(rest);
        node->events[i].per_packet = strtod(word(rest), NULL);
        node->events[i].per_call = strtod(word(rest), NULL);
    }
}

static void add_worker(char **rest)
{
    if (n_workers == MAX_WORKERS)
        fail("too many workers");
    struct worker *worker = &workers[n_workers++];
    worker->name = strdup(word(rest));
    worker->cpus = number(rest);
    worker->scale = number(rest);
    worker->random = n_workers;
    sem_init(&worker->wake, 0, 0);
    if (pthread_create(&worker->thread, NULL, work, worker))
        fail("cannot start a worker");
    await(&done);
}

static void set_off(uint64_t n, bool pause)
{
    rounds = n;
    pausing = pause;
    wake_workers();
}

static void finish(void)
{
    rounds = 0;
    if (pausing)
        set_off(0, false);
    await_workers();
}

static void limit_descriptors(uint64_t n)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = n;
    if (setrlimit(RLIMIT_NOFILE, &limit))
        fail("cannot limit descriptors");
}

static void reply(long code, const char *text)
{
    printf("%ld %zu\n%s", code, strlen(text), text);
    fflush(stdout);
}

static void reply_with_truth(char **rest)
{
    const struct worker *worker = &workers[number_below(rest, n_workers)];
    const struct truth *truth = &worker->truth[number_below(rest, n_nodes)];
    char text[128];
    snprintf(text, sizeof text, "%lu %lu %lu %lu %lu", truth->calls, truth->packets,
             truth->weighted_calls, truth->weighted_packets, truth->empty_polls);
    reply(0, text);
}

static void reply_to_command(const char *line)
{
    char *text = NULL;
    int32_t code = perfmon_command(perfmon, line, &text);
    reply(code, text ? text : "");
    perfmon_string_free(text);
}

static void carry_out(const char *order, char *rest)
{
    if (!strcmp(order, "node")) {
        add_node(&rest);
    } else if (!strcmp(order, "worker")) {
        add_worker(&rest);
    } else if (!strcmp(order, "pin")) {
        pthread_t thread = workers[number_below(&rest, n_workers)].thread;
        pin(thread, number(&rest));
    } else if (!strcmp(order, "run")) {
        set_off(number(&rest), false);
        await_workers();
    } else if (!strcmp(order, "go")) {
        set_off(UINT64_MAX, false);
    } else if (!strcmp(order, "pause")) {
        set_off(1, true);
        await_workers();
    } else if (!strcmp(order, "finish")) {
        finish();
    } else if (!strcmp(order, "disturb")) {
        disturbance.move = number(&rest);
        disturbance.preempt = number(&rest);
        disturbance.period = number(&rest);
        disturbance.taken = number(&rest);
    } else if (!strcmp(order, "lose")) {
        struct worker *worker = &workers[number_below(&rest, n_workers)];
        worker->lose_one_in = number(&rest);
    } else if (!strcmp(order, "forget")) {
        for (size_t i = 0; i < n_workers; i++)
            memset(workers[i].truth, 0, sizeof workers[i].truth);
    } else if (!strcmp(order, "set")) {
        model_set(rest);
    } else if (!strcmp(order, "descriptor-limit")) {
        limit_descriptors(number(&rest));
    } else {
        fail("unknown order");
    }
}

static void obey(char *rest)
{
    const char *order = word(&rest);
    if (!strcmp(order, "command")) {
        reply_to_command(rest);
    } else if (!strcmp(order, "truth")) {
        reply_with_truth(&rest);
    } else if (!strcmp(order, "listen")) {
        reply(perfmon_listen(perfmon, rest), "");
    } else if (!strcmp(order, "tally")) {
        reply(model_tally(rest), "");
    } else {
        carry_out(order, rest);
        reply(0, "");
    }
}

int main(void)
{
    sem_init(&done, 0, 0);
    perfmon = perfmon_new();
    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, stdin) > 0) {
        line[strcspn(line, "\n")] = 0;
        obey(line);
    }
    quitting = true;
    set_off(0, false);
    /* A paused worker needs one more call. */
    wake_workers();
    for (size_t i = 0; i < n_workers; i++)
        pthread_join(workers[i].thread, NULL);
    perfmon_free(perfmon);
    return 0;
}
