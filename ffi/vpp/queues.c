/* How full VPP's pools of buffers and its handoff queues are. */
#include "shim.h"

static void read_pools(vlib_main_t *vm)
{
    static perfmon_queue_t **gauges;
    vlib_buffer_pool_t *pool;
    vlib_buffer_pool_thread_t *thread;
    vec_foreach (pool, vm->buffer_main->buffer_pools) {
        vec_validate(gauges, pool->index);
        if (!gauges[pool->index] && pool->n_buffers) {
            char name[256];
            snprintf(name, sizeof name, "%.*s", (int)vec_len(pool->name), pool->name);
            gauges[pool->index] = perfmon_pool_register(shim_perfmon, name, pool->n_buffers);
        }
        /* The pool's lock would make a worker wait. Without it, a batch may be counted twice or not at all. */
        u64 free = __atomic_load_n(&pool->n_avail, __ATOMIC_RELAXED);
        vec_foreach (thread, pool->threads)
            free += __atomic_load_n(&thread->n_cached, __ATOMIC_RELAXED);
        perfmon_queue_note(gauges[pool->index], pool->n_buffers - clib_min(free, pool->n_buffers));
    }
}

/* Its size is in frames, of which one stays free. */
static perfmon_queue_t *register_handoff(vlib_main_t *vm, const vlib_frame_queue_main_t *handoff, u32 thread)
{
    const vlib_node_t *node = vlib_get_node(vm, handoff->node_index);
    const char *consumer = (char *)vlib_worker_threads[thread].name;
    char name[256];
    snprintf(name, sizeof name, "frames for %.*s on thread %u", (int)vec_len(node->name), node->name, thread);
    perfmon_queue_t *gauge = perfmon_queue_register(shim_perfmon, name, handoff->vlib_frame_queues[thread]->nelts - 1);
    perfmon_queue_set_threads(gauge, NULL, consumer);
    return gauge;
}

/* Plugins make dozens that are never used, and those are left out. */
static void read_handoffs(vlib_main_t *vm)
{
    static perfmon_queue_t **gauges;
    vlib_frame_queue_main_t *handoff, *all = vlib_get_thread_main()->frame_queue_mains;
    const u32 threads = vlib_get_n_threads();
    vec_foreach (handoff, all) {
        for (u32 thread = 0; thread < clib_min(threads, vec_len(handoff->vlib_frame_queues)); thread++) {
            const vlib_frame_queue_t *queue = handoff->vlib_frame_queues[thread];
            /* In this order, a look that is interrupted finds too few. */
            const u64 tail = queue->tail, head = queue->head;
            if (!tail || handoff->node_index == ~0u)
                continue;
            const uword place = (handoff - all) * threads + thread;
            vec_validate(gauges, place);
            if (!gauges[place])
                gauges[place] = register_handoff(vm, handoff, thread);
            perfmon_queue_note(gauges[place], tail - clib_min(head, tail));
        }
    }
}

void shim_read_queues(void)
{
    read_pools(vlib_get_first_main());
    read_handoffs(vlib_get_first_main());
}
