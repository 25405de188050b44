/* What the files of the VPP plugin share. */
#ifndef SHIM_H
#define SHIM_H

#include <perfmon.h>
#include <vlib/vlib.h>
#if __has_include(<vlib/file.h>)
#include <vlib/file.h>
#endif

#pragma GCC visibility push(hidden)

#include "wrapper.h"

/* plugin.c */

extern perfmon_t *shim_perfmon;
extern vlib_log_class_t shim_log;
extern clib_mem_heap_t *shim_main_heap;

/* nodes.c */

/* Registers the nodes, and from then on each that is new or renamed. For the main thread, at the barrier. */
void shim_watch_nodes(vlib_main_t *vm);

/* dispatch.c */

/* Before any thread attaches. */
void shim_prepare_threads(void);
/* Makes the calling VPP thread a worker. */
void shim_attach(vlib_main_t *vm);
/* Before any run. For the main thread, at the barrier. */
void shim_prepare_runs(void);
/* The library's start and stop callback. Any thread may call it, VPP's or not. */
const char *shim_start_or_stop(void *context, bool running);
/* Its callback for any change. */
void shim_note_change(void *context);
/* For the slot's own thread, or under the barrier: a debug build of VPP tests the pointer, and then
 * loads it again to call it. */
void shim_leave_slot_if_stopped(vlib_main_t *vm);

/* rounds.c */

/* Before any run. For the main thread, at the barrier. */
void shim_prepare_rounds(void);
/* Has a thread look at what runs, and follow its loop if that needs it. Any thread may call it for any other. */
void shim_follow_rounds(vlib_main_t *vm);
/* Adds or removes a call at the start of each of a thread's loops, which is outside any dispatch. */
void shim_set_loop_callback(vlib_main_t *vm, void (*callback)(vlib_main_t *, u64), bool is_on);

/* barrier.c */

/* For the main thread, at the barrier. */
void shim_follow_barrier(void);

/* looks.c */

/* Before any run. For the main thread, at the barrier. */
void shim_prepare_looks(void);

/* errors.c, interfaces.c and queues.c are for the main thread. The first look after a pause only
 * finds where the counters stand. */

/* At the barrier. */
void shim_wrap_drop_node(void);
void shim_follow_drop_node(bool is_on);
void shim_note_new_graph(void);
void shim_read_errors(bool is_first);
void shim_read_interfaces(bool is_first);
void shim_read_queues(void);

/* cli.c */

/* Waits a little for the commands under way, and returns whether all have ended. For the main thread. */
bool shim_await_commands(void);

#pragma GCC visibility pop

#endif
