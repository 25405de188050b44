/* Joins a VPP that is already running, for `perfmon attach`, and leaves it again. It takes no barrier:
 * each thread changes what is its own, at the start of a loop, and slow steps get a thread of their own.
 *
 *     OUT -> MAKING -> MADE -> JOINING -> IN -> CLOSING -> CLOSED -> LEAVING -> OUT
 *            helper    main    workers          helper     main      workers
 *
 * The instance and its workers stay for a later attach, so no worker ever has to free them. */
#include "shim.h"

#include <stdatomic.h>
#include <vpp/app/version.h>

#define EXPORTED __attribute__((visibility("default")))

enum state { OUT, MAKING, MADE, JOINING, IN, CLOSING, CLOSED, LEAVING };
/* The workers that have yet to join, or to leave; and by thread index, whether each has joined. */
static _Atomic u32 workers_left;
static bool has_joined[SHIM_MAX_THREADS];

/* The `perfmon` program reads these: the state, the VPP that this was built for, and why the last attach failed. */
static _Atomic enum state state;
extern EXPORTED _Atomic enum state perfmon_attach_state __attribute__((alias("state")));
EXPORTED const char perfmon_vpp_version[] = VPP_BUILD_VER;
EXPORTED char perfmon_attach_error[512];

static void step(vlib_main_t *vm, u64 time);

static void fail(const char *what, const char *reason)
{
    char text[sizeof perfmon_attach_error];
    snprintf(text, sizeof text, "%s%s", what, reason);
    /* The first byte comes last, since a reader takes it for the sign. */
    memcpy(perfmon_attach_error + 1, text + 1, sizeof text - 1);
    __atomic_store_n(perfmon_attach_error, text[0], __ATOMIC_RELEASE);
}

static bool start_helper(void *(*work)(void *))
{
    pthread_t thread;
    const int error = shim_start_thread(&thread, work, NULL);
    if (error)
        fail("cannot start a thread: ", strerror(error));
    else
        pthread_detach(thread);
    return !error;
}

static void become_helper(void)
{
    const cpu_set_t cpus = shim_spare_cpus();
    pthread_setname_np(pthread_self(), "perfmon-attach");
    sched_setaffinity(0, sizeof cpus, &cpus);
}

static void *make_instance(__clib_unused void *nothing)
{
    become_helper();
    shim_make_instance();
    /* Each then only has to claim its hook. */
    for (u32 thread = 0; thread < vlib_get_n_threads(); thread++)
        perfmon_thread_add(shim_perfmon, shim_thread_name(thread), (i32)vlib_worker_threads[thread].lwp);
    state = MADE;
    return NULL;
}

static void *close_instance(__clib_unused void *nothing)
{
    become_helper();
    perfmon_close(shim_perfmon);
    state = CLOSED;
    return NULL;
}

bool shim_has_helper(void)
{
    return state == MAKING || state == CLOSING;
}

static void detach(__clib_unused void *context)
{
    enum state expected = IN;
    if (!atomic_compare_exchange_strong(&state, &expected, CLOSING))
        return;
    if (start_helper(close_instance))
        shim_set_loop_callback(vlib_get_first_main(), step, true);
    else
        state = IN;
}

static void join_or_leave(vlib_main_t *vm, __clib_unused u64 time)
{
    const bool joins = state == JOINING;
    shim_set_loop_callback(vm, join_or_leave, false);
    /* A list that changes under a thread may have it call one twice. */
    if ((!joins && state != LEAVING) || has_joined[vm->thread_index] == joins)
        return;
    has_joined[vm->thread_index] = joins;
    if (joins)
        shim_attach(vm);
    shim_hook_thread(vm, joins);
    workers_left--;
}

static void tell_workers(enum state next)
{
    workers_left = vlib_get_n_threads() - 1;
    state = next;
    for (u32 thread = 1; thread < vlib_get_n_threads(); thread++)
        shim_set_loop_callback(vlib_get_main_by_index(thread), join_or_leave, true);
}

static void listen_for_commands(vlib_main_t *vm)
{
    shim_set_loop_callback(vm, step, false);
    state = IN;
    if (perfmon_listen_attached(shim_perfmon, detach, NULL) < 0) {
        fail("", perfmon_last_error());
        detach(NULL);
    } else {
        vlib_log_notice(shim_log, "attached; `perfmon detach` undoes it");
    }
}

/* The main thread's part, at the start of each of its loops. */
static void step(vlib_main_t *vm, __clib_unused u64 time)
{
    if (state == MADE) {
        shim_attach(vm);
        shim_hook_process(vm);
        shim_hook_thread(vm, true);
        tell_workers(JOINING);
    } else if (state == JOINING && !workers_left) {
        listen_for_commands(vm);
    } else if (state == CLOSED) {
        /* A worker copies its nodes' functions from the main thread's, so those go back first. */
        shim_wrap_drop_nodes(vm, false);
        tell_workers(LEAVING);
    } else if (state == LEAVING && !workers_left) {
        shim_hook_thread(vm, false);
        shim_unhook_process(vm);
        shim_set_loop_callback(vm, step, false);
        state = OUT;
    }
}

/* Runs on the main thread, which was borrowed as it waited for its files. */
EXPORTED void perfmon_attach(void)
{
    vlib_main_t *vm = vlib_get_first_main();
    if (state != OUT)
        return;
    const bool is_first = !shim_perfmon;
    if (is_first)
        shim_prepare();
    state = is_first ? MAKING : MADE;
    if (is_first && !start_helper(make_instance)) {
        state = OUT;
        return;
    }
    shim_make_room_for_callbacks(vm);
    shim_set_loop_callback(vm, step, true);
}
