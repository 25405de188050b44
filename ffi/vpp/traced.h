/* The inline path of a dispatch during a profile or a watch, where there is nothing to tell.
 *
 * It is no part of the C ABI: it knows the layout in plugin/src/probe, and so needs the library
 * that is linked with it. The caller owns the worker, and no node forks or detaches it. */
#ifndef TRACED_H
#define TRACED_H

#include <perfmon.h>
#include <stddef.h>

/* It follows `struct perfmon_worker`, and only the worker's owner uses it. */
struct perfmon_tracer {
    uint32_t given; /* to the next call, or 0 if its packets are those that it returns */
    bool is_busy;   /* the next call works even if it returns none */
    bool has_silent_poll; /* of a node that never says what it did */
    uintptr_t (*end_call)(perfmon_worker_t *, struct perfmon_slot *, uintptr_t packets);
    const uint64_t *head; /* differs from `seen` when the kernel has written a record */
    uint64_t seen;
    uint32_t span;   /* the node that runs, or PERFMON_GAP */
    uint32_t mode;   /* PERFMON_TIMES, PERFMON_SPANS or both; any other is the library's affair */
    const uint64_t *clock;
    uint64_t latest, latest_began, trigger;
    struct {
        uint64_t began, ended, outcome;
        uint32_t node;
    } recent[64];
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "`mode` is two halves");
enum { PERFMON_TIMES = 1, PERFMON_SPANS = 1 << 16 };
enum { PERFMON_GAP = 1 << 30, PERFMON_STRIDE = 256 };

PERFMON_INLINE struct perfmon_tracer *perfmon_tracer_of(perfmon_worker_t *worker)
{
    return (struct perfmon_tracer *)(worker + 1);
}

PERFMON_INLINE bool perfmon_has_records(const struct perfmon_tracer *tracer)
{
    return PERFMON_RARELY(*(const volatile uint64_t *)tracer->head != tracer->seen);
}

PERFMON_INLINE bool perfmon_is_late(const struct perfmon_tracer *tracer, uint64_t now)
{
    return PERFMON_RARELY(now - tracer->latest_began >= tracer->trigger);
}

/* `mode` is a constant, and `now` the clock of perfmon_worker_round. If it returns null it has noted
 * nothing, and the dispatch is for perfmon_dispatch_call. */
PERFMON_INLINE struct perfmon_slot *perfmon_traced_begin(perfmon_worker_t *worker, uint32_t node, uint32_t mode, uint64_t now)
{
    struct perfmon_tracer *tracer = perfmon_tracer_of(worker);
    if (!perfmon_is_below(node, &worker->traced_limit) || PERFMON_RARELY(tracer->mode != mode) ||
        (mode & PERFMON_SPANS && perfmon_has_records(tracer)) || (mode & PERFMON_TIMES && perfmon_is_late(tracer, now)))
        return NULL;
    struct perfmon_slot *slot = (struct perfmon_slot *)(worker->slots + (uintptr_t)node * PERFMON_STRIDE);
    if (!slot)
        __builtin_unreachable();
    /* A countdown that has run out stays so for the library. */
    if (perfmon_runs_out(slot))
        return NULL;
    if (mode & PERFMON_TIMES) {
        const uint64_t latest = tracer->latest + 1;
        /* Keeps the compiler from making one slow vector of this store and the next. */
        __asm__("" : "+r"(now));
        __atomic_store_n(&tracer->latest, latest, __ATOMIC_RELAXED);
        tracer->recent[latest % 64].node = node;
        tracer->recent[latest % 64].began = tracer->latest_began = now;
    }
    if (mode & PERFMON_SPANS)
        __atomic_store_n(&tracer->span, node, __ATOMIC_RELEASE);
    return slot;
}

/* For a call with packets. It may come before the call, if those are known. */
PERFMON_INLINE void perfmon_traced_count(perfmon_worker_t *worker, struct perfmon_slot *slot, uint32_t mode, uint64_t outcome)
{
    struct perfmon_tracer *tracer = perfmon_tracer_of(worker);
    if (mode & PERFMON_TIMES)
        tracer->recent[tracer->latest % 64].outcome = outcome;
    perfmon_add(slot, outcome);
}

/* Ends the span of a call that has been counted, and passes on what that has returned. */
PERFMON_INLINE uintptr_t perfmon_traced_leave(perfmon_worker_t *worker, uint32_t mode, uintptr_t returned)
{
    struct perfmon_tracer *tracer = perfmon_tracer_of(worker);
    if (mode & PERFMON_SPANS) {
        if (perfmon_has_records(tracer))
            return tracer->end_call(worker, NULL, returned);
        __atomic_store_n(&tracer->span, PERFMON_GAP, __ATOMIC_RELEASE);
    }
    return returned;
}

/* Both, for a call whose packets are those that it has returned. */
PERFMON_INLINE uintptr_t perfmon_traced_end(perfmon_worker_t *worker, struct perfmon_slot *slot, uint32_t mode, uintptr_t returned)
{
    const uint64_t outcome = perfmon_outcome((uint32_t)returned);
    if (PERFMON_RARELY(!outcome)) {
        perfmon_tracer_of(worker)->given = 0;
        return perfmon_tracer_of(worker)->end_call(worker, slot, returned);
    }
    perfmon_traced_count(worker, slot, mode, outcome);
    return perfmon_traced_leave(worker, mode, returned);
}

/* perfmon_worker_round with the last round's clock, if there is nothing to tell. */
PERFMON_INLINE bool perfmon_traced_round(perfmon_worker_t *worker, uint64_t last_end)
{
    struct perfmon_tracer *tracer = perfmon_tracer_of(worker);
    if (!perfmon_is_below(0, &worker->traced_limit) || PERFMON_RARELY((uint16_t)tracer->mode != PERFMON_TIMES) ||
        perfmon_is_late(tracer, last_end))
        return false;
    if (!PERFMON_RARELY(tracer->recent[tracer->latest % 64].ended >= tracer->latest_began))
        tracer->recent[tracer->latest % 64].ended = last_end;
    return true;
}

#endif
