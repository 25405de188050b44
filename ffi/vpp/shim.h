/* What the files of the VPP plugin share. */
#ifndef SHIM_H
#define SHIM_H

#include <perfmon.h>
#include <pthread.h>
#include <vlib/vlib.h>
#include <vppinfra/file.h>
#if __has_include(<vlib/file.h>)
#include <vlib/file.h>
#endif

#pragma GCC visibility push(hidden)

#include "wrapper.h"

/* plugin.c */

extern perfmon_t *shim_perfmon;
extern vlib_log_class_t shim_log;
extern clib_mem_heap_t *shim_main_heap;

/* For the main thread, before all else. */
void shim_prepare(void);
/* For any thread, once. */
void shim_make_instance(void);
/* For the main thread: before any thread is hooked, and after the last has been unhooked. */
void shim_hook_process(vlib_main_t *vm);
void shim_unhook_process(vlib_main_t *vm);
/* For the thread itself between two loops, or under the barrier. Nothing runs meanwhile. */
void shim_hook_thread(vlib_main_t *vm, bool is_on);

/* attach.c */

/* Whether a thread of an attach or a detach is using the instance. */
bool shim_has_helper(void);

/* callbacks.c */

/* Adds a function to one of VPP's plain lists of callbacks, or takes it out. */
#define SHIM_SET_LISTED(list, function, is_on)          \
    do {                                                \
        const u32 place = vec_search(list, function);   \
        if ((is_on) && place == ~0u)                    \
            vec_add1(list, function);                   \
        else if (!(is_on) && place != ~0u)              \
            vec_delete(list, 1, place);                 \
    } while (0)

/* For the main thread. After it, neither of a thread's lists of loop callbacks moves under that thread. */
void shim_make_room_for_callbacks(vlib_main_t *vm);
/* Adds or removes a call at the start of each of a thread's loops, which is outside any dispatch. Any
 * thread may call it for any other. */
void shim_set_loop_callback(vlib_main_t *vm, void (*callback)(vlib_main_t *, u64), bool is_on);

/* An eventfd that the main thread polls. Its descriptor is -1 while it is closed. */
struct shim_event {
    int descriptor;
    uword file;
};
/* For the main thread. A failure is logged. */
bool shim_open_event(struct shim_event *event, clib_file_function_t *handler, const char *description);
void shim_close_event(struct shim_event *event);

/* nodes.c */

/* Registers the nodes, and from then on each that is new or renamed. */
void shim_watch_nodes(vlib_main_t *vm, bool is_on);
/* Has a worker with a new copy of the graph wait until that has been done. */
void shim_wait_for_nodes(vlib_main_t *vm, bool is_on);

/* dispatch.c */

/* Before any thread attaches. */
void shim_prepare_threads(void);
const char *shim_thread_name(u32 thread);
/* Makes the calling VPP thread a worker, unless it is one. */
void shim_attach(vlib_main_t *vm);
void shim_serve_runs(bool is_on);
/* The library's start and stop callback. Any thread may call it, VPP's or not. */
const char *shim_start_or_stop(void *context, bool running);
/* Its callback for any change. */
void shim_note_change(void *context);
/* For the slot's own thread, or under the barrier: a debug build of VPP tests the pointer, and then
 * loads it again to call it. */
void shim_leave_slot_if_stopped(vlib_main_t *vm);

/* rounds.c */

void shim_prepare_rounds(vlib_main_t *vm, bool is_on);
/* Has a thread look at what runs, and follow its loop if that needs it. Any thread may call it for any other. */
void shim_follow_rounds(vlib_main_t *vm);

/* barrier.c */

void shim_name_barriers(bool is_on);
void shim_follow_barrier(vlib_main_t *vm, bool is_on);

/* looks.c */

void shim_serve_looks(bool is_on);

/* errors.c, interfaces.c and queues.c are for the main thread. The first look after a pause only
 * finds where the counters stand. */

void shim_find_drop_nodes(void);
/* This one is as `shim_hook_thread`. */
void shim_wrap_drop_nodes(vlib_main_t *vm, bool is_on);
void shim_follow_drop_node(bool is_on);
void shim_note_new_graph(void);
void shim_read_errors(bool is_first);
void shim_read_interfaces(bool is_first);
void shim_read_queues(void);

/* cli.c */

/* Waits a little for the commands under way, and returns whether all have ended. For the main thread. */
bool shim_await_commands(void);
/* The CPUs that VPP's parent may use, less VPP's own. A new thread would share the main one's. */
cpu_set_t shim_spare_cpus(void);
/* The thread takes neither VPP's signals nor its real-time priority. Returns an errno. */
int shim_start_thread(pthread_t *thread, void *(*work)(void *), void *argument);

#pragma GCC visibility pop

#endif
