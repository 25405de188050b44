/* SPDX-License-Identifier: Apache-2.0
 *
 * perfmon for DPDK's rte_graph.
 *
 *     // On the graph's worker:
 *     perfmon_dpdk_attach(perfmon, graph);
 *     while (forwarding)
 *         rte_graph_walk(graph);
 *     perfmon_dpdk_detach(graph);
 *
 * `struct rte_node` differs between DPDK's releases, so the adapter is this header, compiled
 * against the host's own DPDK. Any number of a program's C and C++ files may include it.
 */

#ifndef PERFMON_DPDK_H
#define PERFMON_DPDK_H

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include <rte_eal.h>
#include <rte_graph_worker.h>

#include "perfmon.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Measures every node of a graph. Call it on the thread that walks the graph, between two walks.
 * Returns 0, or with the graph left unmeasured, a negative code:
 *
 *     PERFMON_STATUS_INVALID  a pointer is null, or a node's name is not UTF-8
 *     PERFMON_STATUS_BUSY     another thread has attached the graph, and it must be detached first
 *     PERFMON_STATUS_LIMIT    out of memory, nodes, workers or descriptors
 *
 * The thread becomes one worker, named after its first graph. A node may replace its own
 * `process`. Attach again after other code has replaced one, and after making a graph anew.
 *
 * A source's packets are those that it returns. Any other node's are those that it is given.
 */
static inline int perfmon_dpdk_attach(perfmon_t *perfmon, struct rte_graph *graph);

/**
 * The same, for the thread's worker of this name, which is attached if it is new. That worker stays
 * until the thread ends, so it keeps its row and its counters while its graphs are made anew.
 *
 * A name has 1 to 255 bytes of UTF-8, and is copied. For any other it returns PERFMON_STATUS_INVALID.
 */
static inline int perfmon_dpdk_attach_as(perfmon_t *perfmon, struct rte_graph *graph, const char *name);

/**
 * Gives each node its own function back; the totals stay in the run. Call it on the graph's
 * worker between two walks, or on any thread once that has ended, and before the graph is
 * destroyed. It ignores null, and a graph that is not attached.
 */
static inline void perfmon_dpdk_detach(struct rte_graph *graph);


/* Nothing below is for a host to use. */

struct perfmon_dpdk_node {
    rte_node_process_t process;    /* the node's own */
    rte_node_process_t trampoline; /* what stands in its place; null while nothing does */
    struct rte_node *node;
    struct perfmon_slot *slot; /* during a source's dispatch */
    uint32_t id;
    bool is_source;
};

/* An attached graph. Workers search these with no lock, so one is reused but never freed. */
struct perfmon_dpdk_record {
    struct rte_graph *graph; /* null when the record is free */
    struct perfmon_dpdk_record *next;
    char *nodes; /* each at the offset that its node has in the graph */
    size_t last_offset;
    perfmon_worker_t *worker; /* shared by a thread's graphs, as its counters are */
    bool keeps_worker;
    bool is_parked;
    int thread;
    perfmon_t *perfmon;
};

enum { PERFMON_DPDK_LISTS = 256 };

/* Weak, so that a program has one of each. The number in their names changes with the layout above,
 * since a program may have files that were compiled with an older header. */
#define PERFMON_DPDK_SHARED __attribute__((weak, visibility("default")))
extern struct perfmon_dpdk_record *perfmon_dpdk_lists_2[PERFMON_DPDK_LISTS], perfmon_dpdk_none_2;
extern __thread struct perfmon_dpdk_record *perfmon_dpdk_last_2;
extern pthread_mutex_t perfmon_dpdk_lock;
/* Graph ids only pick a list, since they can repeat. */
PERFMON_DPDK_SHARED struct perfmon_dpdk_record *perfmon_dpdk_lists_2[PERFMON_DPDK_LISTS];
PERFMON_DPDK_SHARED struct perfmon_dpdk_record perfmon_dpdk_none_2;
/* The thread's own record that it used last. No other thread takes it over while this one lives. */
PERFMON_DPDK_SHARED __thread struct perfmon_dpdk_record *perfmon_dpdk_last_2 = &perfmon_dpdk_none_2;
PERFMON_DPDK_SHARED pthread_mutex_t perfmon_dpdk_lock = PTHREAD_MUTEX_INITIALIZER;

/* DPDK's rte_graph_foreach_node does not compile as C++. */
#define PERFMON_DPDK_EACH_NODE(node, graph)                                                      \
    for (uint32_t left = (graph)->nb_nodes, offset = (graph)->nodes_start;                       \
         left > 0 && (node = (struct rte_node *)RTE_PTR_ADD(graph, offset), true);               \
         left--, offset = node->next)

#define PERFMON_DPDK_EACH_RECORD(record)                                                         \
    for (int list = 0; list < PERFMON_DPDK_LISTS; list++)                                        \
        for (struct perfmon_dpdk_record *record = perfmon_dpdk_lists_2[list]; record; record = record->next)

/* A node's offset, unlike its id, is in the cache line that the walk has just read. */
static __rte_always_inline struct perfmon_dpdk_node *perfmon_dpdk_own(const struct perfmon_dpdk_record *record,
                                                                      const struct rte_node *node)
{
    return (struct perfmon_dpdk_node *)(void *)(record->nodes + node->off);
}

/* The node sees its own function in place, and may leave another there. */
static __rte_always_inline uint16_t perfmon_dpdk_run(struct rte_graph *graph, struct rte_node *node, void **objects,
                                                     uint16_t count, struct perfmon_dpdk_node *own)
{
    node->process = own->process;
    count = node->process(graph, node, objects, count);
    /* Loading it again is cheaper than saving a second register. */
    node = own->node;
    own->process = node->process;
    node->process = own->trampoline;
    return count;
}

static inline void perfmon_dpdk_set_parked(struct perfmon_dpdk_record *record, bool is_parked);

/* The trampoline for any dispatch. The others are shorter ways for the usual ones. */
static __attribute__((noinline, unused)) uint16_t perfmon_dpdk_dispatch(struct rte_graph *graph, struct rte_node *node,
                                                                        void **objects, uint16_t count)
{
    struct perfmon_dpdk_record *record = perfmon_dpdk_last_2;
    if (__atomic_load_n(&record->graph, __ATOMIC_RELAXED) != graph) {
        record = __atomic_load_n(&perfmon_dpdk_lists_2[graph->id % PERFMON_DPDK_LISTS], __ATOMIC_ACQUIRE);
        while (__atomic_load_n(&record->graph, __ATOMIC_RELAXED) != graph)
            record = record->next;
        /* On another thread the counters would be the wrong ones, so the node only runs. */
        if (record->thread != rte_gettid())
            return perfmon_dpdk_run(graph, node, objects, count, perfmon_dpdk_own(record, node));
        perfmon_dpdk_last_2 = record;
    }
    struct perfmon_dpdk_node *own = perfmon_dpdk_own(record, node);
    perfmon_worker_t *worker = record->worker;
#ifdef PERFMON_INLINE
    if (own->is_source && perfmon_is_idle(worker) != record->is_parked)
        perfmon_dpdk_set_parked(record, !record->is_parked);
#endif
    node->process = own->process;
    perfmon_dispatch_begin(worker, own->id);
    uint16_t returned = node->process(graph, node, objects, count);
    perfmon_dispatch_end(worker, own->is_source ? returned : count);
    own->process = node->process;
    node->process = own->trampoline;
    return returned;
}

#ifdef PERFMON_INLINE

/* Whether the dispatch is only to be counted. If so, it finds the node's entry and slot. */
PERFMON_INLINE bool perfmon_dpdk_skips(struct rte_graph *graph, struct rte_node *node, struct perfmon_dpdk_node **own,
                                       struct perfmon_slot **slot)
{
    struct perfmon_dpdk_record *record = perfmon_dpdk_last_2;
    if (PERFMON_RARELY(record->graph != graph))
        return false;
    perfmon_worker_t *worker = record->worker;
    *own = perfmon_dpdk_own(record, node);
    uint32_t id = (*own)->id;
    if (!perfmon_has_slot(worker, id))
        return false;
    *slot = perfmon_slot_of(worker, id);
    /* A countdown that has run out stays so for the begin that follows. */
    return !perfmon_runs_out(*slot);
}

static inline uint16_t perfmon_dpdk_source(struct rte_graph *graph, struct rte_node *node, void **objects,
                                           uint16_t count)
{
    struct perfmon_dpdk_node *own;
    struct perfmon_slot *slot;
    if (!perfmon_dpdk_skips(graph, node, &own, &slot))
        return perfmon_dpdk_dispatch(graph, node, objects, count);
    own->slot = slot;
    count = perfmon_dpdk_run(graph, node, objects, count, own);
    perfmon_count(own->slot, count);
    return count;
}

static inline uint16_t perfmon_dpdk_internal(struct rte_graph *graph, struct rte_node *node, void **objects,
                                             uint16_t count)
{
    struct perfmon_dpdk_node *own;
    struct perfmon_slot *slot;
    if (!perfmon_dpdk_skips(graph, node, &own, &slot))
        return perfmon_dpdk_dispatch(graph, node, objects, count);
    perfmon_count(slot, count);
    return perfmon_dpdk_run(graph, node, objects, count, own);
}

static inline uint16_t perfmon_dpdk_parked_source(struct rte_graph *graph, struct rte_node *node, void **objects,
                                                  uint16_t count)
{
    struct perfmon_dpdk_record *record = perfmon_dpdk_last_2;
    if (PERFMON_RARELY(record->graph != graph || !perfmon_is_idle(record->worker)))
        return perfmon_dpdk_dispatch(graph, node, objects, count);
    return perfmon_dpdk_run(graph, node, objects, count, perfmon_dpdk_own(record, node));
}

#endif

/* While no bundle runs, the graph is parked: its nodes have their own functions back, and cost
 * nothing. Only the sources, which every walk begins with, keep a trampoline to notice a start. */
static inline void perfmon_dpdk_set_parked(struct perfmon_dpdk_record *record, bool is_parked)
{
    struct rte_node *node;
    record->is_parked = is_parked;
    PERFMON_DPDK_EACH_NODE(node, record->graph) {
        struct perfmon_dpdk_node *own = perfmon_dpdk_own(record, node);
        if (!own->trampoline)
            own->process = node->process;
        else if (node->process != own->trampoline)
            continue; /* Other code has replaced it, and may call ours from its own. */
#ifdef PERFMON_INLINE
        if (own->is_source)
            own->trampoline = is_parked ? perfmon_dpdk_parked_source : perfmon_dpdk_source;
        else
            own->trampoline = is_parked ? NULL : perfmon_dpdk_internal;
#else
        own->trampoline = perfmon_dpdk_dispatch;
#endif
        node->process = own->trampoline ? own->trampoline : own->process;
    }
}

/* The offsets of the source nodes stand just before the circular buffer. */
static inline bool perfmon_dpdk_is_source(const struct rte_graph *graph, const struct rte_node *node)
{
    for (int32_t place = (int32_t)graph->head; place < 0; place++)
        if (RTE_PTR_ADD(graph, graph->cir_start[place]) == (const void *)node)
            return true;
    return false;
}

/* The functions from here on need the lock. */

static inline struct perfmon_dpdk_record *perfmon_dpdk_find(const struct rte_graph *graph)
{
    PERFMON_DPDK_EACH_RECORD(record)
        if (record->graph == graph)
            return record;
    return NULL;
}

/* The record may be that of a destroyed graph, whose address this node's graph has. */
static inline bool perfmon_dpdk_has_trampoline(const struct perfmon_dpdk_record *record, const struct rte_node *node)
{
    return node->off <= record->last_offset && node->process &&
           node->process == perfmon_dpdk_own(record, node)->trampoline;
}

static inline bool perfmon_dpdk_is_wrapped(const struct perfmon_dpdk_record *record)
{
    struct rte_node *node;
    PERFMON_DPDK_EACH_NODE(node, record->graph)
        if (perfmon_dpdk_has_trampoline(record, node))
            return true;
    return false;
}

/* A graph that this thread has attached to the instance: with this worker, unless that is null. */
static inline struct perfmon_dpdk_record *perfmon_dpdk_own_record(const perfmon_t *perfmon,
                                                                  const perfmon_worker_t *worker)
{
    PERFMON_DPDK_EACH_RECORD(record)
        if (record->graph && record->perfmon == perfmon && record->thread == rte_gettid() &&
            (!worker || record->worker == worker))
            return record;
    return NULL;
}

static inline void perfmon_dpdk_release(struct perfmon_dpdk_record *record)
{
    struct rte_node *node;
    PERFMON_DPDK_EACH_NODE(node, record->graph)
        if (perfmon_dpdk_has_trampoline(record, node))
            node->process = perfmon_dpdk_own(record, node)->process;
    __atomic_store_n(&record->graph, (struct rte_graph *)NULL, __ATOMIC_RELAXED);
    free(record->nodes);
    if (!record->keeps_worker && !perfmon_dpdk_own_record(record->perfmon, record->worker))
        perfmon_worker_detach(record->worker);
}

static inline struct perfmon_dpdk_record *perfmon_dpdk_free_record(const struct rte_graph *graph)
{
    struct perfmon_dpdk_record **list = &perfmon_dpdk_lists_2[graph->id % PERFMON_DPDK_LISTS], *record;
    /* Asking for its scheduler fails once a thread has ended. */
    for (record = *list; record; record = record->next)
        if (!record->graph && (record->thread == rte_gettid() || sched_getscheduler(record->thread) < 0))
            return record;
    record = (struct perfmon_dpdk_record *)calloc(1, sizeof *record);
    if (record) {
        record->next = *list;
        __atomic_store_n(list, record, __ATOMIC_RELEASE);
    }
    return record;
}

/* Fills the record's nodes, which the caller frees even if this fails. */
static inline int perfmon_dpdk_register(struct perfmon_dpdk_record *record, struct rte_graph *graph)
{
    struct rte_node *node;
    record->last_offset = 0;
    PERFMON_DPDK_EACH_NODE(node, graph)
        record->last_offset = node->off;
    /* The worker writes to these, so they share no cache line with another's. */
    size_t size = RTE_ALIGN_CEIL(record->last_offset + sizeof(struct perfmon_dpdk_node), RTE_CACHE_LINE_SIZE);
    record->nodes = (char *)aligned_alloc(RTE_CACHE_LINE_SIZE, size);
    if (!record->nodes)
        return PERFMON_STATUS_LIMIT;
    memset(record->nodes, 0, size);
    PERFMON_DPDK_EACH_NODE(node, graph) {
        int32_t id = perfmon_node_register(record->perfmon, node->name);
        if (id < 0)
            return id;
        struct perfmon_dpdk_node *own = perfmon_dpdk_own(record, node);
        own->node = node;
        own->id = (uint32_t)id;
        own->is_source = perfmon_dpdk_is_source(graph, node);
    }
    return 0;
}

/* With no name, the graph joins the thread's other graphs, or has a worker of its own name. */
static inline int perfmon_dpdk_choose_worker(struct perfmon_dpdk_record *record, const struct rte_graph *graph,
                                             const char *name)
{
    if (name) {
        int status = perfmon_worker_get(record->perfmon, name, &record->worker);
        record->keeps_worker = true;
        /* It may be one that a graph of the same name has brought. */
        PERFMON_DPDK_EACH_RECORD(other)
            if (other->graph && other->worker == record->worker)
                other->keeps_worker = true;
        return status;
    }
    const struct perfmon_dpdk_record *other = perfmon_dpdk_own_record(record->perfmon, NULL);
    record->worker = other ? other->worker : perfmon_worker_attach(record->perfmon, graph->name);
    record->keeps_worker = other && other->keeps_worker;
    return record->worker ? PERFMON_STATUS_OK : PERFMON_STATUS_LIMIT;
}

static inline int perfmon_dpdk_wrap(perfmon_t *perfmon, struct rte_graph *graph, const char *name)
{
    struct perfmon_dpdk_record *record = perfmon_dpdk_find(graph);
    if (record && record->thread != rte_gettid() && perfmon_dpdk_is_wrapped(record))
        return PERFMON_STATUS_BUSY;
    if (record)
        perfmon_dpdk_release(record);

    record = perfmon_dpdk_free_record(graph);
    if (!record)
        return PERFMON_STATUS_LIMIT;
    record->perfmon = perfmon;
    record->thread = rte_gettid();
    int status = perfmon_dpdk_register(record, graph);
    if (status == 0)
        status = perfmon_dpdk_choose_worker(record, graph, name);
    if (status < 0) {
        free(record->nodes);
        return status;
    }
    __atomic_store_n(&record->graph, graph, __ATOMIC_RELAXED);
    perfmon_dpdk_set_parked(record, false);
    return 0;
}

static inline int perfmon_dpdk_lock_and_wrap(perfmon_t *perfmon, struct rte_graph *graph, const char *name)
{
    if (!perfmon || !graph)
        return PERFMON_STATUS_INVALID;
    pthread_mutex_lock(&perfmon_dpdk_lock);
    int status = perfmon_dpdk_wrap(perfmon, graph, name);
    pthread_mutex_unlock(&perfmon_dpdk_lock);
    return status;
}

static inline int perfmon_dpdk_attach(perfmon_t *perfmon, struct rte_graph *graph)
{
    return perfmon_dpdk_lock_and_wrap(perfmon, graph, NULL);
}

static inline int perfmon_dpdk_attach_as(perfmon_t *perfmon, struct rte_graph *graph, const char *name)
{
    return name ? perfmon_dpdk_lock_and_wrap(perfmon, graph, name) : (int)PERFMON_STATUS_INVALID;
}

static inline void perfmon_dpdk_detach(struct rte_graph *graph)
{
    pthread_mutex_lock(&perfmon_dpdk_lock);
    struct perfmon_dpdk_record *record = graph ? perfmon_dpdk_find(graph) : NULL;
    if (record)
        perfmon_dpdk_release(record);
    pthread_mutex_unlock(&perfmon_dpdk_lock);
}

#undef PERFMON_DPDK_SHARED
#undef PERFMON_DPDK_EACH_NODE
#undef PERFMON_DPDK_EACH_RECORD

#ifdef __cplusplus
}
#endif

#endif /* PERFMON_DPDK_H */
