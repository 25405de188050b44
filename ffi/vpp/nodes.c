/* Keeps perfmon's ids in step with VPP's nodes. A deleted interface's nodes are renamed and given
 * to the next one, so an id follows the name, not the index. */
#include "shim.h"

/* By node index, the name that its id stands for. */
static u8 **names;

static void follow(const vlib_node_t *node)
{
    u8 **name = &names[node->index];
    shim_tables.is_input[node->index] = node->type == VLIB_NODE_TYPE_INPUT;
    if (node->type == VLIB_NODE_TYPE_PROCESS || vec_is_equal(*name, node->name))
        return;
    vec_reset_length(*name);
    vec_append(*name, node->name);
    vec_terminate_c_string(*name);
    i32 id = perfmon_node_register(shim_perfmon, (char *)*name);
    /* The dispatches of a node with no id are reported under the table. */
    shim_tables.node_ids[node->index] = id < 0 ? SHIM_NO_ID : (u32)id;
    if (id < 0)
        vlib_log_warn(shim_log, "node %v is not measured: %s", node->name, perfmon_last_error());
    /* Each stream of the packet generator has a limit of its own. */
    else if (node->type == VLIB_NODE_TYPE_INPUT && strcmp((char *)*name, "pg-input"))
        perfmon_node_set_batch_limit(shim_perfmon, (u32)id, VLIB_FRAME_SIZE);
    else if (node->type == VLIB_NODE_TYPE_INPUT)
        perfmon_node_mark_input(shim_perfmon, (u32)id);
}

/* For the main thread, while no worker is in one of our wrappers. */
static void follow_all(vlib_main_t *vm)
{
    if (!shim_perfmon)
        return;
    /* VPP's malloc serves from the selected heap, and the caller may have selected another. */
    clib_mem_heap_t *selected = clib_mem_set_heap(shim_main_heap);
    u32 count = clib_min(vec_len(vm->node_main.nodes), (u32)SHIM_MAX_NODES);
    vec_validate(names, count - 1);
    for (u32 index = shim_tables.node_count; index < count; index++)
        shim_tables.node_ids[index] = SHIM_NO_ID;
    for (u32 index = 0; index < count; index++)
        follow(vlib_get_node(vm, index));
    shim_tables.node_count = count;
    shim_note_new_graph();
    clib_mem_set_heap(selected);
}

/* With workers, nodes change at the barrier, and each worker then copies the graph to a new address.
 * VPP calls every thread back as it leaves the barrier, in no order. So a worker with a new copy
 * waits here until the main thread has followed the change:
 *
 *     main:    changes nodes, opens the barrier | awaits the copies | follows, accepts them
 *     worker:  parked                           | copies the graph  | waits                 | dispatches
 */

/* By thread index, the copy of the graph that the ids are right for. */
static vlib_node_t ***accepted_graphs;

static vlib_node_t **graph_of(u32 thread)
{
    return vlib_get_main_by_index(thread)->node_main.nodes;
}

static void accept_graphs(void)
{
    for (u32 thread = 1; thread < vlib_get_n_threads(); thread++)
        __atomic_store_n(&accepted_graphs[thread], graph_of(thread), __ATOMIC_RELEASE);
}

static void main_at_barrier(vlib_main_t *vm, __clib_unused u64 time, int is_leaving)
{
    /* The workers all copy the graph, or none does. */
    if (is_leaving && graph_of(1) != accepted_graphs[1]) {
        follow_all(vm);
        accept_graphs();
    }
}

static void worker_at_barrier(vlib_main_t *vm, __clib_unused u64 time, int is_leaving)
{
    vlib_node_t ***accepted = &accepted_graphs[vm->thread_index];
    while (is_leaving && __atomic_load_n(accepted, __ATOMIC_ACQUIRE) != vm->node_main.nodes)
        CLIB_PAUSE();
}

/* `set interface name` takes no barrier, which would leave the old name in use until the next one. */
static void pass_on_rename(__clib_unused vlib_cli_main_t *cli, __clib_unused u32 id, int is_after)
{
    if (is_after && vlib_get_global_main()->need_vlib_worker_thread_node_runtime_update) {
        vlib_worker_thread_barrier_sync(vlib_get_first_main());
        vlib_worker_thread_barrier_release(vlib_get_first_main());
    }
}

/* With no workers there is no barrier. Commands and other processes run at the end of a loop, so
 * the start of the next is soon enough. */
static void before_loop(vlib_main_t *vm, __clib_unused u64 time)
{
    /* A rename asks for the workers' copies. With none, VPP neither reads nor withdraws that request. */
    int *is_asked = &vlib_get_global_main()->need_vlib_worker_thread_node_runtime_update;
    static u32 nodes_seen;
    if (PREDICT_FALSE(*is_asked || _vec_len(vm->node_main.nodes) != nodes_seen)) {
        *is_asked = 0;
        nodes_seen = vec_len(vm->node_main.nodes);
        follow_all(vm);
    }
}

void shim_watch_nodes(vlib_main_t *vm, bool is_on)
{
    u32 threads = vlib_get_n_threads();
    if (is_on)
        follow_all(vm);
    if (threads == 1)
        return shim_set_loop_callback(vm, before_loop, is_on);
    vec_validate(accepted_graphs, threads - 1);
    accept_graphs();
    SHIM_SET_LISTED(vlib_get_global_main()->cli_main.perf_counter_cbs, pass_on_rename, is_on);
    SHIM_SET_LISTED(vm->barrier_perf_callbacks, main_at_barrier, is_on);
}

void shim_wait_for_nodes(vlib_main_t *vm, bool is_on)
{
    if (vm->thread_index != 0)
        SHIM_SET_LISTED(vm->barrier_perf_callbacks, worker_at_barrier, is_on);
}
