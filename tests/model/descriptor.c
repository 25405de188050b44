/* read, ioctl and close on a modelled event. */
#define _GNU_SOURCE
#include "internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

/* PERF_FORMAT_LOST, which older headers lack. */
#define FORMAT_LOST BIT(4)

struct event *descriptors[MAX_DESCRIPTORS];

static uint64_t *put_times(uint64_t *out, const struct event *event, uint64_t format)
{
    if (format & PERF_FORMAT_TOTAL_TIME_ENABLED)
        *out++ = event->time_enabled;
    if (format & PERF_FORMAT_TOTAL_TIME_RUNNING)
        *out++ = event->time_running;
    return out;
}

static uint64_t *put_identity(uint64_t *out, const struct event *event, uint64_t format)
{
    if (format & PERF_FORMAT_ID)
        *out++ = event->id;
    if (format & FORMAT_LOST)
        *out++ = 0;
    return out;
}

long read_event(struct event *event, void *buffer, size_t size)
{
    uint64_t format = event->attr.read_format, words[3 + 3 * COUNTERS] = {0}, *out = words + 1;
    struct thread *caller = this_thread();
    catch_up(event->context);
    if (event->state == FAILED)
        return 0;
    if (format & PERF_FORMAT_GROUP) {
        out = put_times(out, event->leader, format);
        EACH_MEMBER(member, event->leader) {
            if (++words[0] > COUNTERS)
                die("not modelled", "so large a group");
            collect_counter(member);
            *out++ = member->count;
            out = put_identity(out, member, format);
        }
    } else {
        collect_counter(event);
        words[0] = event->count;
        out = put_identity(put_times(out, event, format), event, format);
    }
    size_t length = (out - words) * sizeof *words;
    if (size < length)
        return -ENOSPC;
    memcpy(buffer, words, length);
    if (event->context->thread == caller)
        count_read_cost(event->context);
    return length;
}

static void enable(struct event *event)
{
    if (event->state > OFF)
        return;
    event->state = WAITING;
    if (event->leader == event || event->leader->state == RUNNING)
        reschedule(event->context);
}

/* Groups that were waiting for these counters get them only at the next rotation. */
static void disable(struct event *event)
{
    if (event->state <= OFF)
        return;
    if (event->leader == event)
        stop_group(event);
    collect_counter(event);
    if (event->state == RUNNING && is_core(event->context->pmu))
        touch_page(event);
    event->state = OFF;
}

/* Neither time is reset. */
static void reset(struct event *event)
{
    collect_counter(event);
    event->count = 0;
    touch_page(event);
}

long control_event(struct event *event, unsigned long request, unsigned long argument)
{
    void (*act)(struct event *);
    switch (request) {
    case PERF_EVENT_IOC_ENABLE: act = enable; break;
    case PERF_EVENT_IOC_DISABLE: act = disable; break;
    case PERF_EVENT_IOC_RESET: act = reset; break;
    case PERF_EVENT_IOC_ID: *(uint64_t *)argument = event->id; return 0;
    default: return -ENOTTY;
    }
    this_thread();
    catch_up(event->context);
    if (argument & PERF_IOC_FLAG_GROUP) {
        EACH_MEMBER(member, event->leader)
            act(member);
    } else {
        act(event);
    }
    return 0;
}

/* Siblings outlive their leader as groups of one, but a top-down metric cannot stand alone. */
static void remove_from_context(struct event *event)
{
    struct context *context = event->context;
    catch_up(context);
    disable(event);
    struct event **link = &context->events;
    while (*link != event)
        link = &(*link)->next;
    *link = event->next;
    EACH_MEMBER(orphan, event) {
        orphan->leader = orphan;
        if (orphan->topdown)
            orphan->state = FAILED;
        context->must_rotate = true;
    }
}

void release_event(struct event *event)
{
    if (--event->references)
        return;
    if (event->context) {
        tallies.pmu_users -= is_core(event->context->pmu);
        remove_from_context(event);
        publish_pages();
        kernel(SYS_munmap, (long)event->page, LARGEST_MAPPING, 0, 0, 0, 0);
    }
    free(event);
}
