/* Which groups get counters, and which counters they get. */
#include "internal.h"

/* From family 0x17 on, AMD's FLOP event needs the next counter too. */
static uint64_t footprint(const struct event *event, int counter)
{
    bool pair = event->context->pmu->kind == AMD && (event->config & 0xf000000ff) == 0x003;
    return (pair ? 3ull : 1ull) << counter;
}

/* The kernel takes a fixed counter if it can, and otherwise the lowest free one. After a move the
 * search starts elsewhere, and every second time it shuns the fixed counters. */
static int free_counter(const struct event *event, uint64_t used, unsigned moves)
{
    uint64_t free = event->allowed & ~used;
    unsigned general = event->context->pmu->general;
    int special = free >> FIXED ? FIXED + __builtin_ctzll(free >> FIXED) : -1;
    if (special >= 0 && moves % 2 == 0)
        return special;
    for (unsigned i = 0; i < general; i++) {
        int counter = (i + moves) % general;
        if (free & BIT(counter) && !(used & footprint(event, counter)))
            return counter;
    }
    return special;
}

static bool filters_agree(struct event **events, size_t n)
{
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < i; j++)
            if ((events[i]->config1 ^ events[j]->config1) & events[i]->filter & events[j]->filter)
                return false;
    return true;
}

/* The most constrained events choose first, and no choice is revised. */
bool assign_counters(struct event **events, size_t n, uint64_t held, unsigned moves, int *out)
{
    uint64_t used = held;
    if (events[0]->context->pmu->kind == MSR) {
        for (size_t i = 0; i < n; i++)
            out[i] = 0;
        return true;
    }
    for (int weight = 0; weight <= FIXED; weight++)
        for (size_t i = 0; i < n; i++) {
            if (__builtin_popcountll(events[i]->allowed) != weight)
                continue;
            out[i] = free_counter(events[i], used, moves);
            if (out[i] < 0)
                return moves && assign_counters(events, n, held, 0, out);
            used |= footprint(events[i], out[i]);
        }
    return filters_agree(events, n);
}

static void touch_group(struct event *leader)
{
    if (!is_core(leader->context->pmu))
        return;
    EACH_MEMBER(member, leader)
        touch_page(member);
}

void stop_group(struct event *leader)
{
    if (leader->state != RUNNING)
        return;
    EACH_MEMBER(member, leader)
        collect_counter(member);
    EACH_MEMBER(member, leader)
        if (member->state == RUNNING)
            member->state = WAITING;
    touch_group(leader);
}

/* Pinned groups come first, and then the one that has waited longest. */
static uint64_t rank(const struct event *leader)
{
    return leader->attr.pinned ? leader->turn : leader->turn + BIT(63);
}

static struct event *next_group(struct context *context, uint64_t after)
{
    struct event *best = NULL;
    EACH_EVENT(event, context)
        if (event->leader == event && event->state > OFF && rank(event) > after &&
            (!best || rank(event) < rank(best)))
            best = event;
    return best;
}

static bool can_run(const struct context *context)
{
    const struct thread *thread = context->thread;
    return !thread || (!thread->asleep && context->pmu->cpus & BIT(thread->cpu));
}

void reschedule(struct context *context)
{
    EACH_EVENT(event, context)
        if (event->leader == event)
            stop_group(event);
    context->must_rotate = false;
    if (!can_run(context))
        return;

    const struct thread *thread = context->thread;
    uint64_t held = is_core(context->pmu) ? machine.held | (thread ? thread->held : 0) : 0;
    unsigned moves = thread ? thread->moves : 0;
    struct event *chosen[COUNTERS];
    int counters[COUNTERS];
    size_t n = 0;
    for (struct event *group = next_group(context, 0); group;
         group = next_group(context, rank(group))) {
        size_t with_group = n;
        EACH_MEMBER(member, group)
            if (member->state > OFF && with_group < COUNTERS)
                chosen[with_group++] = member;
        /* Once a flexible group has failed, the kernel tries no more of them. */
        if (!context->must_rotate && assign_counters(chosen, with_group, held, moves, counters))
            n = with_group;
        else if (group->attr.pinned)
            group->state = FAILED;
        else
            context->must_rotate = true;
        touch_group(group);
    }
    if (n)
        assign_counters(chosen, n, held, moves, counters);
    for (size_t i = 0; i < n; i++)
        start_counter(chosen[i], counters[i]);
}

uint64_t last_in_line(void)
{
    static uint64_t turn;
    return ++turn;
}

void rotate(struct context *context)
{
    struct event *first = next_group(context, BIT(63));
    if (first)
        first->turn = last_in_line();
    reschedule(context);
}
