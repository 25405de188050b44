/* Follows each thread's loop, to tell the library which rounds had work and to give a watch VPP's own times. */
#include "shim.h"

#include <vlib/unix/unix.h>

/* The library hears of a polling thread's busy time this often. */
static const f64 TELLING_SECONDS = 250e-6;

static void begin_round(vlib_main_t *vm, u64 last_end);

void shim_follow_rounds(vlib_main_t *vm)
{
    shim_set_loop_callback(vm, begin_round, true);
}

static bool is_polling(const vlib_main_t *vm)
{
    return vm->node_main.input_node_counts_by_state[VLIB_NODE_STATE_POLLING];
}

/* From 25.06 on a round may poll its files, and sleep, outside any node. This says whether the next
 * round will, and so also whether the last one may have slept there. */
static bool polls_files(__clib_unused const vlib_main_t *vm)
{
#if __has_include(<vlib/file.h>)
    return vm->file_poll_skip_loops == 0;
#else
    return false;
#endif
}

/* Whether VPP's own readings of the clock will time this round's nodes, and nothing else. The main
 * thread also runs processes. */
static bool times_only_nodes(const vlib_main_t *vm)
{
    return !PERFMON_RARELY(polls_files(vm)) && vm->thread_index != 0;
}

static inline void end_round(const vlib_main_t *vm, struct shim_round *round, u64 end)
{
    const bool had_work = round->internal_calls != vm->internal_node_calls;
    round->busy += had_work ? end - round->began : 0;
    round->internal_calls = vm->internal_node_calls;
    round->began = end;
}

/* Tells the library what it wants, and returns whether it wants anything. */
static bool tell(vlib_main_t *vm, struct shim_round *round, u64 last_end)
{
    perfmon_worker_t *worker = shim_tables.workers[vm->thread_index];
    const u64 *clock = times_only_nodes(vm) ? &vm->cpu_time_last_node_dispatch : NULL;
    round->is_watched = perfmon_worker_round(worker, last_end, clock);
    const bool is_timed = perfmon_worker_busy(worker, round->busy);
    round->busy = 0;
    const bool naps = vm->thread_index == 0 && unix_main.poll_sleep_usec;
    round->may_sleep = is_timed && (naps || !is_polling(vm));
    return is_timed || round->is_watched;
}

static __clib_noinline void begin_round_slowly(vlib_main_t *vm, struct shim_round *round, u64 last_end)
{
    /* Nothing tells when its work began, if it was not followed, or may have slept unseen. */
    if (!round->began || round->began > last_end || (round->may_sleep && !round->has_polled && polls_files(vm)))
        round->began = last_end;
    end_round(vm, round, last_end);
    /* The barrier comes between a round's end and this call. */
    round->began = clib_max(last_end, round->left_barrier);
    round->has_polled = false;
    round->deadline = round->watched_deadline = 0;
    if (!tell(vm, round, last_end)) {
        /* In this order, a change that finds the callback still set is seen by the second look. */
        shim_set_loop_callback(vm, begin_round, false);
        shim_leave_slot_if_stopped(vm);
        if (!tell(vm, round, last_end)) {
            round->began = 0;
            return;
        }
        shim_set_loop_callback(vm, begin_round, true);
    }
    /* A thread with nothing to poll sleeps as soon as it can, or goes round its loop with no dispatch. */
    if (!is_polling(vm))
        perfmon_worker_idle(shim_tables.workers[vm->thread_index]);
    const bool is_steady = !round->may_sleep && is_polling(vm);
    if (is_steady)
        *(round->is_watched ? &round->watched_deadline : &round->deadline) =
            last_end + (u64)(TELLING_SECONDS * vm->clib_time.clocks_per_second);
}

static __clib_noinline void begin_other_round(vlib_main_t *vm, struct shim_round *round, u64 last_end)
{
    if (PERFMON_RARELY(last_end >= round->watched_deadline) || PERFMON_RARELY(!times_only_nodes(vm) || !is_polling(vm)) ||
        !perfmon_traced_round(shim_tables.workers[vm->thread_index], last_end))
        return begin_round_slowly(vm, round, last_end);
    end_round(vm, round, last_end);
}

/* It runs at least once after each change, so that a thread lets go of a stopped run's counters and of
 * its wrapper. It stays only for a watch, or a bundle that times the nodes. */
static void begin_round(vlib_main_t *vm, u64 last_end)
{
    struct shim_round *round = &shim_tables.rounds[vm->thread_index];
    if (last_end >= round->deadline)
        return begin_other_round(vm, round, last_end);
    end_round(vm, round, last_end);
}

static void at_barrier(vlib_main_t *vm, __clib_unused u64 time, int is_leaving)
{
    struct shim_round *round = &shim_tables.rounds[vm->thread_index];
    if (is_leaving) {
        round->left_barrier = clib_cpu_time_now();
        round->deadline = round->watched_deadline = 0;
    }
}

void shim_prepare_rounds(vlib_main_t *vm, bool is_on)
{
    if (vm->thread_index != 0)
        SHIM_SET_LISTED(vm->barrier_perf_callbacks, at_barrier, is_on);
    if (is_on)
        return;
    shim_set_loop_callback(vm, begin_round, false);
    shim_leave_slot_if_stopped(vm);
    shim_tables.rounds[vm->thread_index] = (struct shim_round){0};
}
