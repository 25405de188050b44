/* The plugin's life: its registration, its section of the startup file, its start and its end. */
#include "shim.h"

#include <vlib/unix/plugin.h>
#include <vpp/app/version.h>

/* VPP's structures change between versions, so another VPP must refuse to load this. */
VLIB_PLUGIN_REGISTER() = {
    .version = PLUGIN_VERSION,
    .version_required = VPP_BUILD_VER,
    .description = "Performance counters for each graph node",
};

perfmon_t *shim_perfmon;
vlib_log_class_t shim_log;
clib_mem_heap_t *shim_main_heap;

static u8 *socket_path;

static clib_error_t *perfmon_rs_config(__clib_unused vlib_main_t *vm, unformat_input_t *input)
{
    while (!unformat_is_eof(input)) {
        u8 *path = 0;
        if (!unformat(input, "socket %v", &path) || !vec_len(path))
            return clib_error_return(0, "perfmon: unknown input `%U'; expected `socket PATH'",
                                     format_unformat_error, input);
        if (socket_path)
            return clib_error_return(0, "perfmon: `socket' is given twice; keep one");
        socket_path = path;
        vec_add1(socket_path, 0);
    }
    return 0;
}
VLIB_CONFIG_FUNCTION(perfmon_rs_config, "perfmon");

void shim_prepare(void)
{
    shim_main_heap = clib_mem_get_heap();
    shim_log = vlib_log_register_class("perfmon", 0);
}

void shim_make_instance(void)
{
    perfmon_t *perfmon = perfmon_new();
    perfmon_name_dataplane(perfmon, "VPP", VPP_BUILD_VER);
    perfmon_on_start_and_stop(perfmon, shim_start_or_stop, NULL);
    perfmon_on_change(perfmon, shim_note_change, NULL);
    shim_prepare_threads();
    __atomic_store_n(&shim_perfmon, perfmon, __ATOMIC_RELEASE);
}

void shim_hook_process(vlib_main_t *vm)
{
    for (u32 thread = 0; thread < vlib_get_n_threads(); thread++)
        shim_make_room_for_callbacks(vlib_get_main_by_index(thread));
    shim_watch_nodes(vm, true);
    shim_serve_runs(true);
    shim_serve_looks(true);
    shim_name_barriers(true);
}

void shim_unhook_process(vlib_main_t *vm)
{
    shim_name_barriers(false);
    shim_serve_looks(false);
    shim_serve_runs(false);
    shim_watch_nodes(vm, false);
}

void shim_hook_thread(vlib_main_t *vm, bool is_on)
{
    shim_wait_for_nodes(vm, is_on);
    shim_prepare_rounds(vm, is_on);
    shim_wrap_drop_nodes(vm, is_on);
    shim_follow_barrier(vm, is_on);
}

static clib_error_t *perfmon_rs_init(__clib_unused vlib_main_t *vm)
{
    shim_prepare();
    shim_make_instance();
    return 0;
}
VLIB_INIT_FUNCTION(perfmon_rs_init);

static clib_error_t *perfmon_rs_worker_init(vlib_main_t *vm)
{
    shim_attach(vm);
    return 0;
}
VLIB_WORKER_INIT_FUNCTION(perfmon_rs_worker_init);

/* A failure here is logged, and VPP forwards without it. */
static clib_error_t *perfmon_rs_enter(vlib_main_t *vm)
{
    shim_attach(vm);
    vlib_worker_thread_barrier_sync(vm);
    shim_hook_process(vm);
    for (u32 thread = 0; thread < vlib_get_n_threads(); thread++)
        shim_hook_thread(vlib_get_main_by_index(thread), true);
    vlib_worker_thread_barrier_release(vm);
    if (socket_path && perfmon_listen(shim_perfmon, (char *)socket_path) < 0)
        vlib_log_err(shim_log, "%s", perfmon_last_error());
    return 0;
}
VLIB_MAIN_LOOP_ENTER_FUNCTION(perfmon_rs_enter) = {
    .runs_after = VLIB_INITS("start_workers"),
};

/* Removes the socket. A command that hangs, or a detach that is under way, keeps the instance, and leaves a stale one. */
static clib_error_t *perfmon_rs_exit(__clib_unused vlib_main_t *vm)
{
    if (shim_await_commands() && !shim_has_helper()) {
        perfmon_free(shim_perfmon);
        shim_perfmon = NULL;
    }
    return 0;
}
VLIB_MAIN_LOOP_EXIT_FUNCTION(perfmon_rs_exit);
