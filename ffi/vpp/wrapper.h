/* What the dispatch wrappers share with the rest of the plugin. Include it after vlib/vlib.h. */
#ifndef WRAPPER_H
#define WRAPPER_H

#include "traced.h"

enum { SHIM_MAX_NODES = 1 << 17, SHIM_MAX_THREADS = 1 << 16 };
#define SHIM_NO_ID UINT32_MAX

/* A thread's present round of its loop, while a run needs to know. Times are VPP's clocks. */
struct shim_round {
    uint64_t began;
    /* In the earlier rounds that had work, since the library was last told. */
    uint64_t busy;
    /* The first round that ends after this tells it. The second is for a watch, which has work in every round. */
    uint64_t deadline, watched_deadline;
    uint64_t left_barrier;
    /* VPP's count of calls with frames, when it began. If that differs at its end, it had work. */
    uint64_t internal_calls;
    /* The thread may yet sleep in it, so `began` moves on until a node has found work. */
    bool may_sleep;
    bool has_polled;
    bool is_watched;
} __attribute__((aligned(64)));

/* It never moves, and changes only while no worker dispatches, so they read it unlocked. Being one
 * object, it takes one register. Only the pages in use become resident. */
extern struct shim_tables {
    uint32_t node_count;
    /* By VPP's node index: perfmon's id. */
    uint32_t node_ids[SHIM_MAX_NODES];
    /* Likewise: whether it is an input node, and not a pre-input one. */
    bool is_input[SHIM_MAX_NODES];
    /* By thread index. None is null: a thread that is not measured has an idle one. */
    perfmon_worker_t *workers[SHIM_MAX_THREADS];
    /* Likewise. Each is its thread's own. */
    struct shim_round rounds[SHIM_MAX_THREADS];
} shim_tables;

/* The first serves at a start. A thread then changes its own to the one that suits what runs. */
extern vlib_node_function_t *const shim_wrappers[4];

static inline bool shim_is_wrapper(vlib_node_function_t *function)
{
    for (int place = 0; place < 4; place++)
        if (function == shim_wrappers[place])
            return true;
    return false;
}

#endif
