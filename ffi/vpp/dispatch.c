/* The dispatch wrapper, which is in each thread's one slot only while a bundle runs. */
#include "shim.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <vlib/file.h>

typedef struct {
    perfmon_worker_t *worker;
    /* An eventfd that the thread polls: the one way to reach it from a thread that is not VPP's. */
    int doorbell;
} seat_t;

/* By thread index. */
static seat_t *seats;

/* Held only to change the slots, so the library's threads never wait for VPP's. */
static pthread_mutex_t slots_lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_running;

static uword wrapper(vlib_main_t *vm, vlib_node_runtime_t *node, vlib_frame_t *frame)
{
    perfmon_worker_t *worker = seats[vm->thread_index].worker;
    u32 index = node->node_index;
    perfmon_dispatch_begin(worker, (PREDICT_TRUE(index < SHIM_MAX_NODES) ? shim_node_ids[index] : 0) - 1);
    uword packets = node->function(vm, node, frame);
    perfmon_dispatch_end(worker, packets);
    return packets;
}

/* Returns whether the slot now holds `to`. Another plugin's wrapper is never touched, as it would
 * be by vlib_node_set_dispatch_wrapper. */
static bool swap_slot(u32 thread, vlib_node_function_t *from, vlib_node_function_t *to)
{
    vlib_node_function_t **slot = &vlib_get_main_by_index(thread)->dispatch_wrapper_fn;
    return __atomic_compare_exchange_n(slot, &from, to, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST) ||
           from == to;
}

static bool take_slots(void)
{
    bool has_all = true;
    for (u32 thread = 0; thread < vlib_get_n_threads(); thread++)
        has_all &= swap_slot(thread, NULL, wrapper);
    return has_all;
}

static void leave_slots(void)
{
    for (u32 thread = 0; thread < vlib_get_n_threads(); thread++) {
        swap_slot(thread, wrapper, NULL);
        eventfd_write(__atomic_load_n(&seats[thread].doorbell, __ATOMIC_ACQUIRE), 1);
    }
}

const char *shim_start_or_stop(__clib_unused void *context, bool running)
{
    pthread_mutex_lock(&slots_lock);
    bool is_refused = running && !take_slots();
    is_running = running && !is_refused;
    if (!is_running)
        leave_slots();
    pthread_mutex_unlock(&slots_lock);
    return is_refused ? "another plugin has VPP's dispatch wrapper; free it with "
                        "`set buffer traces off` or `pcap dispatch trace off`"
                      : NULL;
}

/* bufmon clears every slot when it is switched off, and when it fails to take them. */
void shim_keep_wrapper(void)
{
    pthread_mutex_lock(&slots_lock);
    bool is_lost = is_running && !take_slots();
    pthread_mutex_unlock(&slots_lock);
    if (is_lost)
        vlib_log_err(shim_log, "another plugin took the dispatch wrapper, so this run misses dispatches");
}

/* With the wrapper gone, nothing else would make the thread close a stopped run's counters. */
static clib_error_t *answer_doorbell(clib_file_t *file)
{
    eventfd_t rings;
    eventfd_read(file->file_descriptor, &rings);
    perfmon_worker_sync(seats[file->polling_thread_index].worker);
    return 0;
}

void shim_make_seats(void)
{
    vec_validate_init_empty_aligned(seats, vlib_get_thread_main()->n_vlib_mains - 1,
                                    (seat_t){.doorbell = -1}, CLIB_CACHE_LINE_BYTES);
}

void shim_attach(vlib_main_t *vm)
{
    u32 thread = vm->thread_index;
    const char *name = (char *)vlib_worker_threads[thread].name;
    int doorbell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (doorbell < 0) {
        clib_unix_warning("perfmon: thread %u is not measured: eventfd", thread);
        return;
    }
    clib_file_add(&file_main, &(clib_file_t){
                                  .file_descriptor = doorbell,
                                  .polling_thread_index = thread,
                                  .read_function = answer_doorbell,
                                  .description = format(0, "perfmon thread %u", thread),
                              });
    __atomic_store_n(&seats[thread].doorbell, doorbell, __ATOMIC_RELEASE);
    seats[thread].worker = perfmon_worker_attach_at(shim_perfmon, name ? name : "vpp", thread);
    if (!seats[thread].worker)
        clib_warning("perfmon: thread %u is not measured: %s", thread, perfmon_last_error());
}
