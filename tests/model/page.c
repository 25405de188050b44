/* Each event's user page, and the mappings of it. */
#define _GNU_SOURCE
#include "internal.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct mapping {
    long at;
    size_t pages;
    pid_t process;
    struct event *event;
    struct mapping *next;
};

static struct mapping *mappings;
static struct event *stale;

void touch_page(struct event *event)
{
    if (event->stale)
        return;
    event->stale = true;
    event->next_stale = stale;
    stale = event;
}

static uint32_t page_index(const struct event *event)
{
    if (event->state != RUNNING || !event->user_read)
        return 0;
    if (event->counter >= METRICS)
        return RDPMC_METRICS + 1;
    if (event->counter >= FIXED)
        return RDPMC_FIXED + event->counter - FIXED + 1;
    return event->counter + 1;
}

static void step_locks(void)
{
    for (struct event *event = stale; event; event = event->next_stale)
        __atomic_fetch_add(&event->page->lock, 1, __ATOMIC_SEQ_CST);
}

/* The kernel writes on the measured thread's own CPU, so that thread never sees half of a change.
 * Here another thread may write, so all the pages of a change are locked at once, and rdpmc waits
 * for the end of it: a reader that saw half then finds that the lock has moved. */
void publish_pages(void)
{
    step_locks();
    for (struct event *event = stale; event; event = event->next_stale) {
        struct perf_event_mmap_page *page = event->page;
        uint32_t index = page_index(event);
        page->index = index;
        page->offset = event->count - (index ? event->base : 0);
        page->time_enabled = event->time_enabled;
        page->time_running = event->time_running;
        page->cap_bit0_is_deprecated = 1;
        page->cap_user_rdpmc = event->user_read;
        page->pmc_width = WIDTH;
        event->stale = false;
    }
    step_locks();
    stale = NULL;
}

long map_event(struct event *event, long at, size_t size, int protection, int flags, int fd)
{
    size_t pages = (size + PAGE - 1) / PAGE, data_pages = pages - 1;
    if (!(flags & MAP_SHARED) || !pages || data_pages & (data_pages - 1))
        return -EINVAL;
    if (tallies.pages + pages > machine.page_limit || (event->context && size > LARGEST_MAPPING))
        return -EPERM;
    at = kernel(SYS_mmap, at, size, protection, flags, fd, 0);
    if (at < 0)
        return at;
    kernel(SYS_madvise, at, size, MADV_DONTFORK, 0, 0, 0);
    struct mapping *mapping = malloc(sizeof *mapping);
    *mapping = (struct mapping){at, pages, getpid(), event, mappings};
    mappings = mapping;
    /* A mapping keeps its event alive after the descriptor is closed. */
    event->references++;
    event->ring_size = event->attr.freq ? data_pages * PAGE : 0;
    tallies.mappings++;
    tallies.pages += pages;
    tallies.permits += event->user_read;
    if (event->context) {
        catch_up(event->context);
        touch_page(event);
    }
    return at;
}

void forget_mapping(long at)
{
    for (struct mapping **link = &mappings; *link; link = &(*link)->next) {
        struct mapping *mapping = *link;
        if (mapping->at != at || mapping->process != getpid())
            continue;
        *link = mapping->next;
        tallies.mappings--;
        tallies.pages -= mapping->pages;
        tallies.permits -= mapping->event->user_read;
        release_event(mapping->event);
        free(mapping);
        return;
    }
}
