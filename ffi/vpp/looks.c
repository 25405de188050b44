/* Has the main thread read VPP's counters whenever the library asks. No other thread may: the main
 * one moves them as interfaces come and go. */
#include "shim.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <vlib/unix/unix.h>

/* The main thread may be in a long command. The library then asks again. */
enum { PATIENCE_NS = 50000000, SECOND_NS = 1000000000 };

static struct shim_event look_event = {.descriptor = -1};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t answered;
/* The numbers of the last request and of the last that was met; and of the first since a pause, or 0 in one. */
static struct {
    u64 asked, met, first;
} requests;

/* A step of the wall clock must not lengthen a wait. */
static __attribute__((constructor)) void choose_the_clock(void)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&answered, &attributes);
}

/* For the library's thread. */
static bool ask(__clib_unused void *context, bool is_wanted)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += (deadline.tv_nsec + PATIENCE_NS) / SECOND_NS;
    deadline.tv_nsec = (deadline.tv_nsec + PATIENCE_NS) % SECOND_NS;

    pthread_mutex_lock(&lock);
    const u64 own = ++requests.asked;
    requests.first = !is_wanted ? 0 : requests.first ? requests.first : own;
    pthread_mutex_unlock(&lock);
    eventfd_write(look_event.descriptor, 1);

    pthread_mutex_lock(&lock);
    while (is_wanted && requests.met < own && !pthread_cond_timedwait(&answered, &lock, &deadline)) {}
    const bool is_met = requests.met >= own;
    pthread_mutex_unlock(&lock);
    return is_met;
}

static clib_error_t *look(__clib_unused clib_file_t *file)
{
    static u64 last_first;
    eventfd_t count;
    eventfd_read(look_event.descriptor, &count);
    pthread_mutex_lock(&lock);
    const u64 asked = requests.asked, first = requests.first;
    pthread_mutex_unlock(&lock);

    shim_follow_drop_node(first != 0);
    if (first && shim_perfmon) {
        shim_read_errors(first != last_first);
        shim_read_interfaces(first != last_first);
        shim_read_queues();
    }
    last_first = first;

    pthread_mutex_lock(&lock);
    requests.met = asked;
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&answered);
    return 0;
}

void shim_serve_looks(bool is_on)
{
    if (!is_on) {
        shim_follow_drop_node(false);
        shim_close_event(&look_event);
    } else if (shim_open_event(&look_event, look, "perfmon drops")) {
        shim_find_drop_nodes();
        perfmon_on_look(shim_perfmon, ask, NULL);
    }
}
