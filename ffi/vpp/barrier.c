/* Tells a watch when each thread waits at the barrier, and for which command or message. With no
 * workers there is no barrier, but a command holds the only thread just the same. */
#include "shim.h"

#include <vlibapi/api.h>

/* The rest is the main thread's. This is the outermost command or message that is under way. */
static struct {
    char name[256];
    const void *id;
    /* Another process may take the barrier while this one is suspended. */
    u32 process;
} job;
/* Whether the barrier is held, and has the name of a command or a message. */
static bool is_named;

static perfmon_worker_t *worker_of(const vlib_main_t *vm)
{
    return shim_tables.workers[vm->thread_index];
}

static bool is_in_job(const vlib_main_t *vm)
{
    return job.id && job.process == vm->node_main.current_process_index;
}

static void before_job(const void *id, const char *name, uword length)
{
    vlib_main_t *vm = vlib_get_first_main();
    const bool is_alone = vlib_get_n_threads() == 1;
    if (is_in_job(vm))
        return;
    snprintf(job.name, sizeof job.name, "%.*s", (int)length, name);
    job.id = id;
    job.process = vm->node_main.current_process_index;
    if (is_alone || (!is_named && vlib_worker_threads[0].recursion_level)) {
        perfmon_barrier_name(shim_perfmon, job.name);
        is_named = true;
    }
    if (is_alone)
        perfmon_worker_enter_barrier(worker_of(vm));
}

static void after_job(const void *id)
{
    if (job.id != id)
        return;
    job.id = NULL;
    if (vlib_get_n_threads() == 1)
        perfmon_worker_leave_barrier(worker_of(vlib_get_first_main()));
}

static void around_command(vlib_cli_main_t *cli, u32 id, int is_after)
{
    const char *path = cli->commands[id].path;
    if (is_after)
        after_job(path);
    else
        before_job(path, path, vec_len(path));
}

static void around_message(api_main_t *api, u32 id, int is_after)
{
    const char *name = api->msg_data[id].name ? api->msg_data[id].name : "an API message";
    /* These only carry a command, which tells more. */
    if (!strcmp(name, "cli_inband") || !strcmp(name, "cli"))
        return;
    if (is_after)
        after_job(name);
    else
        before_job(name, name, strlen(name));
}

/* A command or message that is not marked as safe takes the barrier before it is announced. */
static void name_holder(const vlib_main_t *vm)
{
    const char *caller = vlib_worker_threads[0].barrier_caller;
    is_named = is_in_job(vm);
    perfmon_barrier_name(shim_perfmon, is_named ? job.name : caller ? caller : "VPP");
}

static void at_barrier(vlib_main_t *vm, __clib_unused u64 time, int is_leaving)
{
    const bool is_main = vm->thread_index == 0;
    if (is_main && !is_leaving)
        name_holder(vm);
    if (is_leaving)
        perfmon_worker_leave_barrier(worker_of(vm));
    /* A main thread that polls nothing is not kept from anything. */
    else if (!is_main || vm->node_main.input_node_counts_by_state[VLIB_NODE_STATE_POLLING])
        perfmon_worker_enter_barrier(worker_of(vm));
}

void shim_name_barriers(bool is_on)
{
    job.id = NULL;
    SHIM_SET_LISTED(vlib_get_global_main()->cli_main.perf_counter_cbs, around_command, is_on);
    SHIM_SET_LISTED(vlibapi_get_main()->perf_counter_cbs, around_message, is_on);
}

void shim_follow_barrier(vlib_main_t *vm, bool is_on)
{
    SHIM_SET_LISTED(vm->barrier_perf_callbacks, at_barrier, is_on);
}
