/* The ways in which VPP calls us: its threads' lists of callbacks, and events for its main thread. */
#include "shim.h"

#include <sys/eventfd.h>
#include <vlib/unix/unix.h>

/* The most loop callbacks that we add to one thread. */
enum { OWN_CALLBACKS = 4 };

static void *copy_with_room(void **list)
{
    void **copy = NULL;
    vec_alloc(copy, vec_len(list) + 2 * OWN_CALLBACKS);
    vec_append(copy, list);
    return copy;
}

void shim_make_room_for_callbacks(vlib_main_t *vm)
{
    clib_spinlock_lock_if_init(&vm->worker_thread_main_loop_callback_lock);
    void **list = (void **)vm->worker_thread_main_loop_callbacks, **spare = (void **)vm->worker_thread_main_loop_callback_tmp;
    /* The thread may be reading either of the old ones, so they are not freed. */
    if (clib_min(vec_max_len(list), vec_max_len(spare)) < vec_len(list) + OWN_CALLBACKS) {
        vm->worker_thread_main_loop_callback_tmp = copy_with_room(list);
        __atomic_store_n(&vm->worker_thread_main_loop_callbacks, copy_with_room(list), __ATOMIC_RELEASE);
    }
    clib_spinlock_unlock_if_init(&vm->worker_thread_main_loop_callback_lock);
}

void shim_set_loop_callback(vlib_main_t *vm, void (*callback)(vlib_main_t *, u64), bool is_on)
{
    /* VPP's own lock is only there if another plugin has made it, and covers no look beforehand. */
    static bool is_locked;
    while (__atomic_test_and_set(&is_locked, __ATOMIC_ACQUIRE))
        CLIB_PAUSE();
    if (is_on != (bool)clib_callback_is_set(vm->worker_thread_main_loop_callbacks,
                                            vm->worker_thread_main_loop_callback_lock, callback))
        clib_callback_enable_disable(vm->worker_thread_main_loop_callbacks, vm->worker_thread_main_loop_callback_tmp,
                                     vm->worker_thread_main_loop_callback_lock, callback, is_on);
    __atomic_clear(&is_locked, __ATOMIC_RELEASE);
}

bool shim_open_event(struct shim_event *event, clib_file_function_t *handler, const char *description)
{
    event->descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (event->descriptor < 0) {
        vlib_log_err(shim_log, "%s will not work: eventfd: %s", description, strerror(errno));
        return false;
    }
    event->file = clib_file_add(&file_main, &(clib_file_t){
                                                .file_descriptor = event->descriptor,
                                                .read_function = handler,
                                                .description = format(0, "%s", description),
                                            });
    return true;
}

void shim_close_event(struct shim_event *event)
{
    if (event->descriptor >= 0)
        clib_file_del_by_index(&file_main, event->file);
    event->descriptor = -1;
}
