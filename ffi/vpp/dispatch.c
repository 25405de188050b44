/* Keeps a dispatch wrapper in each thread's one slot while anything runs. */
#include "shim.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <vlib/unix/unix.h>
#include <vlibapi/api.h>

/* An eventfd that the main thread polls: the one way to reach VPP from a thread that is not its own.
 * Workers get none. Up to VPP 25.02 an idle worker that has a descriptor to poll sleeps for 10 ms at
 * a time, and neither the barrier nor an interrupt wakes it. */
static struct shim_event change_event = {.descriptor = -1};

/* Held only to change the slots, so the library's threads never wait for VPP's. */
static pthread_mutex_t slots_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool is_running;

/* The worker of a thread that is not measured. All zeros is an idle one, and none is larger than a page. */
static union {
    struct perfmon_worker worker;
    char page[4096];
} __attribute__((aligned(64))) unmeasured;

/* Another plugin's wrapper is never touched, as it would be by vlib_node_set_dispatch_wrapper.
 * Even an exchange that fails would take the cache line from the thread, so each looks first. */

static bool take_slot(vlib_main_t *vm)
{
    vlib_node_function_t *held = __atomic_load_n(&vm->dispatch_wrapper_fn, __ATOMIC_SEQ_CST);
    if (!held && __atomic_compare_exchange_n(&vm->dispatch_wrapper_fn, &held, shim_wrappers[0], false,
                                             __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        return true;
    return shim_is_wrapper(held);
}

static bool take_slots(void)
{
    bool has_all = true;
    for (u32 thread = 0; thread < vlib_get_n_threads(); thread++)
        has_all &= take_slot(vlib_get_main_by_index(thread));
    return has_all;
}

void shim_leave_slot_if_stopped(vlib_main_t *vm)
{
    vlib_node_function_t *held = __atomic_load_n(&vm->dispatch_wrapper_fn, __ATOMIC_SEQ_CST);
    if (is_running || !shim_is_wrapper(held))
        return;
    __atomic_compare_exchange_n(&vm->dispatch_wrapper_fn, &held, NULL, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    /* A start may have found the wrapper still there. */
    if (is_running)
        take_slot(vm);
}

const char *shim_start_or_stop(__clib_unused void *context, bool running)
{
    pthread_mutex_lock(&slots_lock);
    is_running = running;
    bool is_refused = running && !take_slots();
    if (is_refused)
        is_running = false;
    pthread_mutex_unlock(&slots_lock);
    return is_refused ? "another plugin has VPP's dispatch wrapper; free it with "
                        "`set buffer traces off` or `pcap dispatch trace off`"
                      : NULL;
}

void shim_note_change(__clib_unused void *context)
{
    eventfd_write(change_event.descriptor, 1);
}

/* bufmon clears every slot when it is switched off, and when it fails to take them. */
static void keep_wrapper(void)
{
    pthread_mutex_lock(&slots_lock);
    bool is_lost = is_running && !take_slots();
    pthread_mutex_unlock(&slots_lock);
    if (is_lost)
        vlib_log_err(shim_log, "another plugin took the dispatch wrapper, so this run misses dispatches");
}

/* A command may want the slot of a thread that has slept since the stop. */
static void make_way(void)
{
    if (!vlib_worker_thread_barrier_held())
        return;
    for (u32 thread = 0; thread < vlib_get_n_threads(); thread++)
        shim_leave_slot_if_stopped(vlib_get_main_by_index(thread));
}

/* VPP calls these before and after each command and each API message, within any barrier. */

static void around_command(__clib_unused vlib_cli_main_t *cli, __clib_unused u32 id, int is_after)
{
    if (is_after)
        keep_wrapper();
    else
        make_way();
}

static void around_message(__clib_unused api_main_t *api, __clib_unused u32 id, int is_after)
{
    if (is_after)
        keep_wrapper();
    else
        make_way();
}

/* Up to VPP 25.02 this runs within a node's dispatch, where not even the main thread may sync. */
static clib_error_t *after_change(__clib_unused clib_file_t *file)
{
    eventfd_t changes;
    eventfd_read(change_event.descriptor, &changes);
    for (u32 thread = 0; thread < vlib_get_n_threads(); thread++)
        shim_follow_rounds(vlib_get_main_by_index(thread));
    return 0;
}

void shim_serve_runs(bool is_on)
{
    SHIM_SET_LISTED(vlib_get_global_main()->cli_main.perf_counter_cbs, around_command, is_on);
    SHIM_SET_LISTED(vlibapi_get_main()->perf_counter_cbs, around_message, is_on);
    if (is_on)
        shim_open_event(&change_event, after_change, "perfmon");
    else
        shim_close_event(&change_event);
}

void shim_prepare_threads(void)
{
    u32 threads = vlib_get_thread_main()->n_vlib_mains;
    for (u32 thread = 0; thread < threads; thread++)
        shim_tables.workers[thread] = &unmeasured.worker;
}

const char *shim_thread_name(u32 thread)
{
    const char *name = (char *)vlib_worker_threads[thread].name;
    return name ? name : "vpp";
}

void shim_attach(vlib_main_t *vm)
{
    u32 thread = vm->thread_index;
    if (shim_tables.workers[thread] != &unmeasured.worker)
        return;
    perfmon_worker_t *worker = perfmon_worker_attach_at(shim_perfmon, shim_thread_name(thread), thread);
    /* From now on a watch knows that its loop is never silent for long. */
    perfmon_worker_round(worker, 0, NULL);
    if (worker)
        shim_tables.workers[thread] = worker;
    else
        clib_warning("perfmon: thread %u is not measured: %s", thread, perfmon_last_error());
}
