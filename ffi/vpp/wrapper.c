/* What runs for each dispatch. It uses few of VPP's fields, so that a test can count its instructions
 * with no VPP.
 *
 * A node that has a frame has handled the packets in it, whatever it returns. So it is counted
 * first, and the wrapper can then jump to it. */
#ifndef WRAPPER_H
#include "shim.h"
#endif

struct shim_tables shim_tables;

PERFMON_INLINE perfmon_worker_t *worker_of(const vlib_main_t *vm)
{
    return shim_tables.workers[vm->thread_index];
}

PERFMON_INLINE bool has_id(const vlib_node_runtime_t *node)
{
    return !PERFMON_RARELY(node->node_index >= shim_tables.node_count);
}

PERFMON_INLINE uint32_t id_of(const vlib_node_runtime_t *node)
{
    return shim_tables.node_ids[node->node_index];
}

PERFMON_INLINE void note_given(perfmon_worker_t *worker, const vlib_frame_t *frame)
{
    perfmon_tracer_of(worker)->given = frame ? frame->n_vectors : 0;
}

static vlib_node_function_t *wrapper_for(perfmon_worker_t *worker, vlib_node_function_t *held)
{
    const uint32_t mode = perfmon_tracer_of(worker)->mode;
    if (perfmon_has_slot(worker, 0))
        return shim_wrappers[0];
    /* With neither limit, the library has work to do first. */
    if (!perfmon_is_below(0, &worker->traced_limit))
        return held;
    return shim_wrappers[((uint16_t)mode != 0) + 2 * (mode >= PERFMON_SPANS)];
}

/* Right for any dispatch. */
static __attribute__((noinline)) uword dispatch_slowly(vlib_main_t *vm, vlib_node_runtime_t *node, vlib_frame_t *frame)
{
    perfmon_worker_t *worker = worker_of(vm);
    note_given(worker, frame);
    const uword returned = (perfmon_dispatch_call)(vm, node, frame, worker, has_id(node) ? id_of(node) : SHIM_NO_ID,
                                                   (perfmon_node_function_t)node->function);
    vlib_node_function_t *held = __atomic_load_n(&vm->dispatch_wrapper_fn, __ATOMIC_RELAXED);
    vlib_node_function_t *fitting = wrapper_for(worker, held);
    /* A command in this node may have taken the wrapper away. */
    if (fitting != held && shim_is_wrapper(held))
        __atomic_compare_exchange_n(&vm->dispatch_wrapper_fn, &held, fitting, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    return returned;
}

/* A node that has no next node returns 0 whatever it did. If it does not poll, it was woken for a
 * job: session-input, and the cleaners of the ACL and NAT64 plugins. Pre-input nodes that poll are
 * VPP's own chores. */
PERFMON_INLINE bool is_silent(const vlib_node_runtime_t *node)
{
    return PERFMON_RARELY(node->n_next_nodes == 0) &&
           (node->state != VLIB_NODE_STATE_POLLING || (has_id(node) && shim_tables.is_input[node->node_index]));
}

PERFMON_INLINE bool is_plain_poll(const vlib_main_t *vm, const vlib_node_runtime_t *node)
{
    return !PERFMON_RARELY(shim_tables.rounds[vm->thread_index].may_sleep) && !is_silent(node);
}

/* For any other dispatch without a frame. */
static __attribute__((noinline)) uword dispatch_woken(vlib_main_t *vm, vlib_node_runtime_t *node)
{
    struct shim_round *round = &shim_tables.rounds[vm->thread_index];
    struct perfmon_tracer *tracer = perfmon_tracer_of(worker_of(vm));
    const bool is_busy = is_silent(node) && node->state != VLIB_NODE_STATE_POLLING;
    tracer->has_silent_poll |= is_silent(node) && !is_busy;
    const uint64_t began = clib_cpu_time_now();
    tracer->is_busy = is_busy;
    const uword returned = dispatch_slowly(vm, node, NULL);
    tracer->is_busy = false;
    round->internal_calls -= is_busy;
    round->has_polled = true;
    if (round->may_sleep) {
        round->may_sleep = !returned && !is_busy;
        /* Up to VPP 25.02 the sleep is in such a node. */
        round->began = round->may_sleep ? clib_cpu_time_now() : began;
    }
    return returned;
}

PERFMON_INLINE uword count(vlib_main_t *vm, vlib_node_runtime_t *node, vlib_frame_t *frame)
{
    perfmon_worker_t *worker = worker_of(vm);
    uint32_t id;
    if (!has_id(node) || !perfmon_has_slot(worker, id = id_of(node)))
        return dispatch_slowly(vm, node, frame);
    struct perfmon_slot *slot = (struct perfmon_slot *)(worker->slots + (uintptr_t)id * PERFMON_STRIDE);
    if (perfmon_runs_out(slot)) {
        note_given(worker, frame);
        return worker->call(vm, node, frame, worker, slot, (perfmon_node_function_t)node->function);
    }
    if (frame) {
        perfmon_count(slot, frame->n_vectors);
        return node->function(vm, node, frame);
    }
    const uword packets = node->function(vm, node, NULL);
    perfmon_count(slot, (uint32_t)packets);
    return packets;
}

PERFMON_INLINE uword trace(vlib_main_t *vm, vlib_node_runtime_t *node, vlib_frame_t *frame, uint32_t mode)
{
    perfmon_worker_t *worker = worker_of(vm);
    struct perfmon_slot *slot;
    if (!has_id(node) || !(slot = perfmon_traced_begin(worker, id_of(node), mode, vm->cpu_time_last_node_dispatch)))
        return dispatch_slowly(vm, node, frame);
    if (!frame)
        return perfmon_traced_end(worker, slot, mode, node->function(vm, node, NULL));
    perfmon_traced_count(worker, slot, mode, perfmon_outcome(frame->n_vectors));
    return perfmon_traced_leave(worker, mode, node->function(vm, node, frame));
}

/* A poll is apart, so that a node with a frame saves no register for it. */
#define WRAPPER(name, dispatch)                                                                    \
    static __attribute__((noinline)) uword name##_poll(vlib_main_t *vm, vlib_node_runtime_t *node) \
    {                                                                                              \
        vlib_frame_t *const frame = NULL;                                                          \
        return is_plain_poll(vm, node) ? dispatch : dispatch_woken(vm, node);                      \
    }                                                                                              \
    static uword name(vlib_main_t *vm, vlib_node_runtime_t *node, vlib_frame_t *frame)             \
    {                                                                                              \
        return PERFMON_RARELY(!frame) ? name##_poll(vm, node) : dispatch;                          \
    }

WRAPPER(shim_count, count(vm, node, frame))
WRAPPER(shim_watch, trace(vm, node, frame, PERFMON_TIMES))
WRAPPER(shim_profile, trace(vm, node, frame, PERFMON_SPANS))
WRAPPER(shim_watch_and_profile, trace(vm, node, frame, PERFMON_TIMES | PERFMON_SPANS))

vlib_node_function_t *const shim_wrappers[4] = {shim_count, shim_watch, shim_profile, shim_watch_and_profile};
