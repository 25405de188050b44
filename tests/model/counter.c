/* The counter registers, and the kernel's bookkeeping of them. */
#include "internal.h"

#include <string.h>

static void zero_topdown(struct context *context)
{
    context->registers[SLOTS_COUNTER] = 0;
    memset(context->categories, 0, sizeof context->categories);
}

/* A counter starts at minus what is left of its period, so that it overflows at the end of it. */
static void load_period(struct event *event)
{
    if (event->left <= 0)
        event->left = machine.period;
    event->base = -event->left;
    event->context->registers[event->counter] = event->base & WIDTH_MASK;
}

void start_counter(struct event *event, int counter)
{
    event->state = RUNNING;
    event->counter = counter;
    if (event->topdown)
        zero_topdown(event->context);
    else if (is_core(event->context->pmu))
        load_period(event);
}

uint64_t packed_metrics(const struct context *context)
{
    uint64_t slots = context->registers[SLOTS_COUNTER], packed = 0;
    for (unsigned i = 0; slots && i < context->pmu->metrics; i++) {
        uint64_t share = 255 * context->categories[i] / slots + 0.5;
        packed |= (share > 255 ? 255 : share) << 8 * i;
    }
    return packed;
}

static void collect_topdown(struct event *leader)
{
    struct context *context = leader->context;
    uint64_t slots = context->registers[SLOTS_COUNTER], packed = packed_metrics(context);
    EACH_MEMBER(member, leader) {
        if (member == leader)
            member->count += slots;
        else if (member->topdown && member->state == RUNNING)
            member->count += slots * (packed >> 8 * (member->counter - METRICS) & 0xff) / 255;
    }
    zero_topdown(context);
}

/* Adds the register's progress to the count. The page is left alone. The new base is not
 * sign-extended, so a page written before the next load_period is wrong by 2^48, as Linux's is. */
void collect_counter(struct event *event)
{
    if (event->state != RUNNING || !is_core(event->context->pmu))
        return;
    if (event->topdown) {
        collect_topdown(event->leader);
        return;
    }
    uint64_t raw = event->context->registers[event->counter];
    uint64_t progress = (raw - event->base) & WIDTH_MASK;
    event->base = raw;
    event->count += progress;
    event->left -= progress;
}

static void add_to_register(struct event *event, uint64_t amount)
{
    uint64_t *raw = &event->context->registers[event->counter];
    bool overflows = *raw + amount > WIDTH_MASK;
    *raw = (*raw + amount) & WIDTH_MASK;
    if (overflows && !event->topdown) {
        collect_counter(event);
        load_period(event);
        touch_page(event);
    }
}

static bool is_filtered(uint64_t config)
{
    for (size_t i = 0; i < machine.n_allowed; i++)
        if (machine.allowed[i] == config)
            return false;
    return machine.n_allowed;
}

/* Without the register, the kernel gives a share the slots counter to read. */
static uint64_t counted_config(const struct event *event)
{
    return event->counter >= METRICS && !event->topdown ? SLOTS_CONFIG : event->config;
}

void count(struct context *context, uint64_t config, uint64_t config1, double amount)
{
    bool core = is_core(context->pmu);
    double given = amount;
    if (core)
        amount *= is_filtered(config) ? 0 : machine.scale;
    /* A general counter can count the same slots. */
    if (config == SLOTS_CONFIG && context->pmu->kind == INTEL)
        count(context, GENERAL_SLOTS_CONFIG, config1, given);
    uint64_t byte = (config - FIRST_METRIC_CONFIG) >> 8;
    if (byte < context->pmu->metrics && !(config & 0xff)) {
        context->categories[byte] += amount;
        return;
    }
    EACH_EVENT(event, context) {
        if (event->state != RUNNING || counted_config(event) != config || event->config1 != config1 ||
            event->attr.exclude_user)
            continue;
        uint64_t whole = event->fraction += amount;
        event->fraction -= whole;
        take_samples(event, whole);
        if (core)
            add_to_register(event, whole);
        else
            event->count += whole;
    }
}

void count_read_cost(struct context *context)
{
    for (size_t i = 0; is_core(context->pmu) && i < machine.n_read_costs; i++)
        count(context, machine.read_cost[i].config, 0, machine.read_cost[i].amount);
}
