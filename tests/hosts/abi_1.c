/* The C ABI of release 0.1, as a host built then has it compiled in. Never change this file.
 *
 * It has its own copy of the declarations and of the inline path, and does not include perfmon.h.
 */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct slot {
    int64_t countdown;
    uint64_t packed, empty_polls;
};

struct worker {
    intptr_t open;
    uint32_t limit;
    uintptr_t slots, stride;
    struct slot *(*attend)(struct worker *, uint32_t);
    void (*sample)(struct worker *, struct slot *);
    void (*finish)(struct worker *, intptr_t, uint32_t);
};

void *perfmon_new(void);
void perfmon_free(void *);
int32_t perfmon_node_register(void *, const char *);
struct worker *perfmon_worker_attach(void *, const char *);
struct worker *perfmon_worker_attach_at(void *, const char *, uint32_t);
void perfmon_worker_detach(struct worker *);
void perfmon_worker_sync(struct worker *);
void perfmon_dispatch_begin(struct worker *, uint32_t);
void perfmon_dispatch_end(struct worker *, uint32_t);
int32_t perfmon_command(void *, const char *, char **);
void perfmon_string_free(char *);
int32_t perfmon_listen(void *, const char *);
int32_t perfmon_on_start_and_stop(void *, const char *(*)(void *, bool), void *);
const char *perfmon_last_error(void);

static void dispatch_inline(volatile struct worker *hook, uint32_t node, uint32_t packets)
{
    struct worker *worker = (struct worker *)hook;
    struct slot *slot = NULL;
    if (hook->open == 1 && node < hook->limit)
        slot = (struct slot *)(worker->slots + node * worker->stride);
    else if (hook->open != 0)
        slot = worker->attend(worker, node);
    if (slot && --slot->countdown >= 0)
        hook->open = (intptr_t)slot;
    else if (slot)
        worker->sample(worker, slot);

    const intptr_t open = hook->open;
    if (open > 1) {
        ((struct slot *)open)->packed += packets ? packets | (uint64_t)1 << 48 : 0;
        ((struct slot *)open)->empty_polls += packets == 0;
        hook->open = 1;
    } else if (open != 0) {
        worker->finish(worker, open, packets);
    }
}

static const char *count_changes(void *changes, bool running)
{
    *(int *)changes += running ? 10 : 1;
    return NULL;
}

int main(void)
{
    int changes = 0;
    char *text;
    void *perfmon = perfmon_new();
    perfmon_node_register(perfmon, "a");
    perfmon_node_register(perfmon, "b");
    struct worker *first = perfmon_worker_attach(perfmon, "w0");
    struct worker *second = perfmon_worker_attach_at(perfmon, "w1", 7);
    perfmon_on_start_and_stop(perfmon, count_changes, &changes);
    printf("%d ", perfmon_command(perfmon, "perfmon stop", NULL));
    printf("%s ", perfmon_last_error());
    printf("%d\n", perfmon_listen(perfmon, "/"));
    perfmon_command(perfmon, "perfmon start bundle runtime every 10", NULL);
    for (uint32_t round = 0; round < 300000; round++) {
        dispatch_inline(first, 1, round % 3);
        perfmon_dispatch_begin(second, 0);
        perfmon_dispatch_end(second, 2);
    }
    perfmon_command(perfmon, "perfmon stop", NULL);
    perfmon_worker_sync(first);
    perfmon_command(perfmon, "show perfmon statistics json", &text);
    printf("%d\n%s", changes, text);
    perfmon_string_free(text);
    perfmon_worker_detach(first);
    perfmon_worker_detach(second);
    perfmon_free(perfmon);
    return 0;
}
