/* SPDX-License-Identifier: Apache-2.0
 *
 * perfmon: which graph node of a dataplane is slow, and why.
 *
 *     perfmon_t *perfmon = perfmon_new();
 *     int32_t lookup = perfmon_node_register(perfmon, "ip4-lookup");
 *     perfmon_listen(perfmon, NULL);
 *
 *     // On each worker's thread:
 *     perfmon_worker_t *worker = perfmon_worker_attach(perfmon, "w0");
 *     while (forwarding) {
 *         perfmon_dispatch_begin(worker, lookup);
 *         uint32_t packets = ip4_lookup();
 *         perfmon_dispatch_end(worker, packets);
 *     }
 *     perfmon_worker_detach(worker);
 *
 * The operator then types `perfmon start bundle runtime` and `perfmon show statistics`.
 * Build with `pkg-config --cflags --libs perfmon`.
 *
 * No function prints, raises a signal or unwinds, and each takes a null pointer. One that fails
 * leaves its reason in perfmon_last_error().
 *
 * This file is generated from the library's source. Do not edit it.
 */

#ifndef PERFMON_H
#define PERFMON_H

#include <stdbool.h>
#include <stdint.h>

/** One thread's hook. */
typedef struct perfmon_worker perfmon_worker_t;


/**
 * What a function returns. Any negative number is a failure; later releases may add some.
 */
typedef enum perfmon_status {
  /**
   * It worked.
   */
  PERFMON_STATUS_OK = 0,
  /**
   * A pointer is null, text is not UTF-8, or a command or name is malformed or unknown.
   */
  PERFMON_STATUS_INVALID = -1,
  /**
   * The command does not fit the state, such as `perfmon stop` when nothing runs.
   */
  PERFMON_STATUS_STATE = -2,
  /**
   * This machine cannot count it.
   */
  PERFMON_STATUS_UNSUPPORTED = -3,
  /**
   * The process lacks a privilege.
   */
  PERFMON_STATUS_PERMISSION = -4,
  /**
   * A limit was reached: descriptors, memory, nodes, workers or a length.
   */
  PERFMON_STATUS_LIMIT = -5,
  /**
   * Someone else holds it: the counters, the socket or the host's hook.
   */
  PERFMON_STATUS_BUSY = -6,
  /**
   * A system call failed for another reason.
   */
  PERFMON_STATUS_SYSTEM = -7,
  /**
   * A fault in perfmon itself. The host can go on.
   */
  PERFMON_STATUS_INTERNAL = -8,
} perfmon_status;

/**
 * Where on its way a packet was lost.
 */
typedef enum perfmon_drop_kind {
  /**
   * It was never received.
   */
  PERFMON_DROP_KIND_MISSED = 0,
  /**
   * A send had no room for it.
   */
  PERFMON_DROP_KIND_REFUSED = 1,
  /**
   * A node dropped it.
   */
  PERFMON_DROP_KIND_DROPPED = 2,
} perfmon_drop_kind;

/**
 * Counts the packets that are lost in one place, for one reason. It lasts as long as its instance.
 */
typedef struct perfmon_drop_t perfmon_drop_t;

/**
 * Tells how full a queue or a pool of buffers is. It lasts as long as its instance.
 */
typedef struct perfmon_queue_t perfmon_queue_t;

/**
 * Measures the nodes of one dataplane. Any thread may use it.
 */
typedef struct perfmon_t perfmon_t;

/**
 * Told that a run is about to start (`running` is true) or has stopped. It returns null, or
 * refuses a start by returning the reason, which is copied at once.
 */
typedef const char *(*perfmon_callback_t)(void *context, bool running);

/**
 * A node that takes three pointers and returns its packets, which must fit 32 bits.
 */
typedef uintptr_t (*perfmon_node_function_t)(void *a, void *b, void *c);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * For an adapter that `perfmon attach` loads. Listens on the default socket, or wherever else it can.
 * `on_detach` is called for `perfmon detach`, on a thread of the library's own. Returns 0 or a negative code.
 *
 * Requires: `perfmon` is null or live. The first callback that is given, and its `context`, stay valid until the instance is freed.
 */
int32_t perfmon_listen_attached(struct perfmon_t *perfmon,
                                void (*on_detach)(void *context),
                                void *context);

/**
 * Closes the sockets, ends every run, and waits for the library's threads to end. The workers must go
 * on meanwhile, so none of them may call it. The instance can listen again.
 *
 * Requires: `perfmon` is null or live.
 */
void perfmon_close(struct perfmon_t *perfmon);

/**
 * Returns the counter for this place and reason, which is made if it is new, or null if that fails.
 * `kind` is a `perfmon_drop_kind`. Each text has 1 to 255 bytes of UTF-8, and there may be 16,384 counters.
 *
 * Requires: `perfmon` is null or live. Each text is null or ends with NUL; it is copied.
 */
struct perfmon_drop_t *perfmon_drop_register(struct perfmon_t *perfmon,
                                             const char *place,
                                             uint32_t kind,
                                             const char *reason);

/**
 * Adds packets that were lost. Any thread may call this and the next two, which never block or allocate.
 *
 * Requires: `counter` is null, or of a live instance.
 */
void perfmon_drop_add(struct perfmon_drop_t *counter,
                      uint64_t packets);

/**
 * Adds packets that met the same trouble, but are tried again and so are not lost.
 *
 * Requires: `counter` is null, or of a live instance.
 */
void perfmon_drop_add_retried(struct perfmon_drop_t *counter, uint64_t packets);

/**
 * Follows a total that the host keeps: adds what that has gained since the last call. One that has
 * fallen is taken to have been zeroed.
 *
 * Requires: `counter` is null, or of a live instance.
 */
void perfmon_drop_set(struct perfmon_drop_t *counter, uint64_t total);

/**
 * Says why packets can be lost in this place with no count, so that no view claims that none were.
 * A null reason takes that back. Returns 0 or a negative code.
 *
 * Requires: As for `perfmon_drop_register`.
 */
int32_t perfmon_mark_uncounted(struct perfmon_t *perfmon,
                               const char *place,
                               uint32_t kind,
                               const char *reason);

/**
 * Returns the gauge of the queue of this name, which is made if it is new, or null if that fails.
 * `size` is the most that it holds, or 0 if that is not known. There may be 4,096 queues and pools.
 *
 * Requires: As for `perfmon_drop_register`.
 */
struct perfmon_queue_t *perfmon_queue_register(struct perfmon_t *perfmon,
                                               const char *name,
                                               uint64_t size);

/**
 * The same for a pool of so many buffers.
 *
 * Requires: As for `perfmon_drop_register`.
 */
struct perfmon_queue_t *perfmon_pool_register(struct perfmon_t *perfmon,
                                              const char *name,
                                              uint64_t size);

/**
 * Notes what a queue holds now, or how many of a pool's buffers are in use. The share of time for
 * which it is full is that of these calls, so make them at even intervals. It never blocks or allocates.
 *
 * Requires: `gauge` is null, or of a live instance.
 */
void perfmon_queue_note(struct perfmon_queue_t *gauge,
                        uint64_t used);

/**
 * Adds packets that have passed through a queue, likewise.
 *
 * Requires: `gauge` is null, or of a live instance.
 */
void perfmon_queue_add_packets(struct perfmon_queue_t *gauge, uint64_t packets);

/**
 * Names the worker that feeds a queue, and the one that drains it. Either may be null. Returns 0 or a negative code.
 *
 * Requires: `gauge` is null, or of a live instance. Each name is null or ends with NUL; it is copied.
 */
int32_t perfmon_queue_set_threads(struct perfmon_queue_t *gauge,
                                  const char *producer,
                                  const char *consumer);

/**
 * For a host that reads its counters and queues only when asked. Returns 0 or a negative code; it
 * fails while anything runs.
 *
 * While a run wants them, a thread of the library's calls `callback` every few milliseconds, and it
 * returns whether it could bring them up to date. In a last call, `is_wanted` is false.
 *
 * Requires: `perfmon` is null or live. The callback and `context` stay valid until the instance is freed.
 */
int32_t perfmon_on_look(struct perfmon_t *perfmon,
                        bool (*callback)(void *context, bool is_wanted),
                        void *context);

/**
 * Names the command or message for which workers wait at the barrier, from now until the next call.
 * It is for the thread that takes the barrier. Returns 0 or a negative code.
 *
 * Requires: `perfmon` is null or live. `by` is null or ends with NUL; it is copied.
 */
int32_t perfmon_barrier_name(struct perfmon_t *perfmon, const char *by);

/**
 * Makes an instance with the built-in bundles. It starts no thread and opens no counter.
 * Returns null only if the library itself is faulty.
 */
struct perfmon_t *perfmon_new(void);

/**
 * Ends the run, closes the sockets and frees the instance. Its workers may still call the hook,
 * which does nothing, and may detach later.
 *
 * Requires: `perfmon` is null or from `perfmon_new`. No other call may use it now or later.
 */
void perfmon_free(struct perfmon_t *perfmon);

/**
 * Returns the id of the node of this name, or a negative code. A new name gets the next id, from
 * 0, even while a bundle runs. A name has 1 to 255 bytes of UTF-8, and there may be 65,536.
 *
 * Requires: `perfmon` is null or live. `name` is null or ends with NUL; it is copied.
 */
int32_t perfmon_node_register(struct perfmon_t *perfmon, const char *name);

/**
 * Says that packets enter a worker by this node. Its packets a second are then those of such
 * nodes, and not those of its busiest, which a packet may pass twice. Returns 0 or a negative code.
 *
 * Requires: `perfmon` is null or live.
 */
int32_t perfmon_node_mark_input(struct perfmon_t *perfmon, uint32_t node);

/**
 * The same, and that one of its calls takes up to `packets` when they are waiting. Capacity is then
 * for batches of that size, and not for the largest that happened to be seen.
 *
 * Requires: `perfmon` is null or live.
 */
int32_t perfmon_node_set_batch_limit(struct perfmon_t *perfmon, uint32_t node, uint32_t packets);

/**
 * Says what the dataplane is, for recordings. Without this it has its program's name, and no
 * version. Returns 0 or a negative code.
 *
 * Requires: `perfmon` is null or live. Each text is null or ends with NUL; they are copied. `version` may be null.
 */
int32_t perfmon_name_dataplane(struct perfmon_t *perfmon,
                               const char *name,
                               const char *version);

/**
 * Makes another thread of this process a worker, by the id that `gettid` gives it. Returns 0 or a
 * negative code. The thread gets a row, thread bundles and profiles, and need do nothing for that.
 * If it attaches later, it finds its events open and its table mapped.
 *
 * Requires: `perfmon` is null or live. `name` is null or ends with NUL; it is copied.
 */
int32_t perfmon_thread_add(struct perfmon_t *perfmon, const char *name, int32_t thread);

/**
 * Takes away a thread that was added and has not attached; its totals stay in the run. It ignores
 * any other. One that has ended is taken away by the next command.
 *
 * Requires: `perfmon` is null or live.
 */
void perfmon_thread_remove(struct perfmon_t *perfmon, int32_t thread);

/**
 * Carries out one command, such as "perfmon start bundle runtime" or "show perfmon statistics".
 * Returns 0 or a negative code. Unless `text` is null, `*text` becomes the answer or the error,
 * to be freed with `perfmon_string_free`.
 *
 * Any thread may call it, and a worker may between two dispatches. It never waits for a worker.
 *
 * Requires: `perfmon` is null or live. `line` is null or ends with NUL. `text` is null or writable.
 */
int32_t perfmon_command(struct perfmon_t *perfmon, const char *line, char **text);

/**
 * Frees the text of a command.
 *
 * Requires: `text` is null, or unchanged from `perfmon_command` and not yet freed.
 */
void perfmon_string_free(char *text);

/**
 * Serves the commands on a Unix socket of mode 0600, for the `perfmon` program, until the
 * instance is freed. A null path is the program's default, or if another host has that, one beside it.
 * Returns 0 or a negative code.
 *
 * It replaces a stale socket, but never a live one or another kind of file. Its threads take no
 * signals, and keep off the workers' cores.
 *
 * Requires: `perfmon` is null or live. `socket_path` is null or ends with NUL.
 */
int32_t perfmon_listen(struct perfmon_t *perfmon,
                       const char *socket_path);

/**
 * For a host that wraps its nodes only while a bundle runs. Returns 0 or a negative code; it
 * fails while one runs. A null callback removes the last.
 *
 * The callback runs on the thread that gave the command, or on one of the library's own, never on
 * two at once. It may register nodes, but not give a command. A start that fails after all is
 * followed by a stop. After a stop, let each worker call `perfmon_worker_sync`.
 *
 * Requires: `perfmon` is null or live. The callback and `context` stay valid until the instance is freed.
 */
int32_t perfmon_on_start_and_stop(struct perfmon_t *perfmon,
                                  perfmon_callback_t callback,
                                  void *context);

/**
 * Has `callback` called whenever the workers may have been told something new, under the same
 * rules as that of `perfmon_on_start_and_stop`. Returns 0 or a negative code.
 *
 * Requires: As for `perfmon_on_start_and_stop`.
 */
int32_t perfmon_on_change(struct perfmon_t *perfmon,
                          void (*callback)(void *context),
                          void *context);

/**
 * Why the last call on this thread that failed did so. It is valid until another one fails.
 */
const char *perfmon_last_error(void);

/**
 * Makes the calling thread a worker. If anything runs, it waits while a thread of the library's
 * opens its events, and then takes part at once; `perfmon_thread_add` spares it that wait.
 * Only this thread may use the result. Returns null if it fails, and the hook does nothing with null.
 *
 * A name has 1 to 255 bytes of UTF-8, and there may be 1,024 workers at a time.
 *
 * Requires: `perfmon` is null or live. `name` is null or ends with NUL; it is copied.
 */
perfmon_worker_t *perfmon_worker_attach(struct perfmon_t *perfmon,
                                        const char *name);

/**
 * The same, with the number that tables show after its name. No other worker may have it.
 *
 * Requires: As for `perfmon_worker_attach`.
 */
perfmon_worker_t *perfmon_worker_attach_at(struct perfmon_t *perfmon,
                                           const char *name,
                                           uint32_t index);

/**
 * Sets `*worker` to the calling thread's worker of this name, which is attached if it is new.
 * Returns 0, or a negative code with `*worker` null.
 *
 * Requires: As for `perfmon_worker_attach`. `worker` is null or writable.
 */
int32_t perfmon_worker_get(struct perfmon_t *perfmon, const char *name, perfmon_worker_t **worker);

/**
 * Detaches a worker of the calling thread; its totals stay in the run. It ignores null, and any
 * other thread's worker. A thread that ends detaches its workers by itself.
 */
void perfmon_worker_detach(perfmon_worker_t *worker);

/**
 * Does now what the worker's next dispatch would: takes up a start, or lets go of a stopped run's
 * counters, so that the next command can close them. Only a worker that stops calling the hook needs it.
 *
 * Requires: `worker` is null, or was attached by this thread.
 */
void perfmon_worker_sync(perfmon_worker_t *worker);

/**
 * Says that the worker has no work until its next dispatch, so that a watch takes this gap for no
 * stall. Only a loop that waits or spins without making empty polls needs it.
 *
 * Requires: `worker` is null, or was attached by this thread.
 */
void perfmon_worker_idle(perfmon_worker_t *worker);

/**
 * Says that the worker begins to wait at the host's barrier, or for anything else with which a
 * control thread holds it. A watch gives a long wait the cause `barrier`, and the name that
 * `perfmon_barrier_name` has given.
 *
 * Requires: `worker` is null, or was attached by this thread.
 */
void perfmon_worker_enter_barrier(perfmon_worker_t *worker);

/**
 * Says that the wait is over.
 *
 * Requires: `worker` is null, or was attached by this thread.
 */
void perfmon_worker_leave_barrier(perfmon_worker_t *worker);

/**
 * For a host that reads the CPU's time-stamp counter around its nodes anyway, so that a watch need
 * not. Call it between two dispatches, at the start of each round of the worker's loop. It also
 * does what `perfmon_worker_sync` does.
 *
 * `last_end` is the counter as it was when the last round's dispatches were over. Until the next
 * round, `*clock` holds at each begin the counter as it was just then, and a dispatch is taken to
 * last until the next begins. Give a null `clock` for a round that may wait or do other work
 * between its readings and its dispatches.
 *
 * Returns whether a watch is on. If not, the calls can stop until `perfmon_on_change` next tells.
 *
 * Requires: `worker` is null, or was attached by this thread. `clock` is null, or stays readable until the
 * next call or the detach.
 */
bool perfmon_worker_round(perfmon_worker_t *worker, uint64_t last_end, const uint64_t *clock);

/**
 * For a host that knows which rounds of its loop had packets. Adds the ticks of the CPU's
 * time-stamp counter that went on such rounds since the last call, and so makes the worker's busy
 * share exact. Call it between two dispatches, about every millisecond and before each sleep,
 * with 0 if there were none.
 *
 * Returns whether any run wants to know. If not, the calls can stop until `perfmon_on_change` next tells.
 *
 * Requires: `worker` is null, or was attached by this thread.
 */
bool perfmon_worker_busy(perfmon_worker_t *worker,
                         uint64_t ticks);

/**
 * Call it just before a node's dispatch. It never blocks or allocates.
 *
 * Dispatches do not nest. An unknown id, a second begin and an end with no begin are harmless:
 * they are counted, and shown under the table. In the child of a fork the hook does nothing.
 *
 * Requires: `worker` is null, or was attached by this thread.
 */
void perfmon_dispatch_begin(perfmon_worker_t *worker, uint32_t node);

/**
 * Call it just after, with the packets that the node handled. 0 is an empty poll.
 *
 * Requires: `worker` is null, or was attached by this thread.
 */
void perfmon_dispatch_end(perfmon_worker_t *worker, uint32_t packets);

/**
 * A whole dispatch, for a wrapper that stands between a host and its nodes: calls
 * `function(a, b, c)` and returns its packets. It costs less than a begin and an end. The hook's
 * own counts are found for the form that a worker uses, so keep to one of the two.
 *
 * With a null worker it only makes the call.
 *
 * Requires: `worker` is null, or was attached by this thread. `function` is not null, and neither syncs nor
 * detaches the worker.
 */
uintptr_t perfmon_dispatch_call(void *a,
                                void *b,
                                void *c,
                                perfmon_worker_t *worker,
                                uint32_t node,
                                perfmon_node_function_t function);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus


/* The rest is the hook's inline path, for GCC and Clang. Nothing in it is for a host to use.
 * Define PERFMON_NO_INLINE to call the exported functions instead. */
#if defined(__GNUC__) && !defined(PERFMON_NO_INLINE)

struct perfmon_slot {
    int64_t countdown;    /* dispatches to leave unmeasured */
    uint64_t packed;      /* calls in the top 16 bits, packets below */
    uint64_t empty_polls;
};

struct perfmon_worker {
    intptr_t open;  /* 0: idle; 1: between dispatches; above: an unmeasured one's slot; below: other */
    uint32_t limit; /* node ids below this have a slot; 0 when idle, or when the library wants a call */
    uint32_t traced_limit; /* the library's own */
    uintptr_t slots, stride;
    struct perfmon_slot *(*find_slot)(perfmon_worker_t *, uint32_t node);
    void (*begin)(perfmon_worker_t *, struct perfmon_slot *);
    void (*end)(perfmon_worker_t *, intptr_t open, uint32_t packets);
    uintptr_t (*call)(void *, void *, void *, perfmon_worker_t *, struct perfmon_slot *,
                      perfmon_node_function_t);
};

#define PERFMON_INLINE static inline __attribute__((__always_inline__))
#define PERFMON_RARELY(condition) __builtin_expect(!!(condition), 0)
#if defined(__clang__)
#define PERFMON_ASIDE
#else
#define PERFMON_ASIDE __attribute__((cold))
#endif

PERFMON_INLINE struct perfmon_slot *perfmon_slot_of(const perfmon_worker_t *worker, uint32_t node)
{
    return (struct perfmon_slot *)(worker->slots + node * worker->stride);
}

#if defined(__x86_64__) && (!defined(__clang__) || __clang_major__ >= 9)

/* Assembly, since compilers neither make three branches of one comparison, nor compare with a word
 * that another thread may change without loading it first. */

PERFMON_INLINE bool perfmon_is_idle(const perfmon_worker_t *worker)
{
    __asm__ goto("cmpq $0, %0\n\tjne %l[no]" : : "m"(worker->open) : "cc" : no);
    return true;
no:
    return false;
}

PERFMON_INLINE bool perfmon_is_below(uint32_t node, const uint32_t *limit)
{
    __asm__ goto("cmpl %0, %1\n\tjbe %l[no]" : : "ri"(node), "m"(*limit) : "cc" : no);
    return true;
no: PERFMON_ASIDE;
    return false;
}

PERFMON_INLINE bool perfmon_runs_out(struct perfmon_slot *slot)
{
    __asm__ goto("subq $1, %0\n\tjs %l[yes]" : : "m"(slot->countdown) : "cc", "memory" : yes);
    return false;
yes: PERFMON_ASIDE;
    return true;
}

/* What a dispatch adds to `packed`, or 0 for an empty poll. */
PERFMON_INLINE uint64_t perfmon_outcome(uint32_t packets)
{
    uint64_t call;
    bool is_empty;
    /* The `and` both tests the packets and clears the register's upper half. */
    __asm__("andl %k0, %k0" : "=r"(call), "=@ccz"(is_empty) : "0"(packets));
    if (PERFMON_RARELY(is_empty))
        return 0;
    __asm__("btsq $48, %0" : "+r"(call) : : "cc");
    if (!call)
        __builtin_unreachable();
    return call;
}

#else

PERFMON_INLINE bool perfmon_is_idle(const perfmon_worker_t *worker)
{
    return __atomic_load_n(&worker->open, __ATOMIC_RELAXED) == 0;
}

PERFMON_INLINE bool perfmon_is_below(uint32_t node, const uint32_t *limit)
{
    return !PERFMON_RARELY(node >= __atomic_load_n(limit, __ATOMIC_RELAXED));
}

PERFMON_INLINE bool perfmon_runs_out(struct perfmon_slot *slot)
{
    return PERFMON_RARELY(--slot->countdown < 0);
}

PERFMON_INLINE uint64_t perfmon_outcome(uint32_t packets)
{
    return PERFMON_RARELY(packets == 0) ? 0 : packets | (uint64_t)1 << 48;
}

#endif

PERFMON_INLINE bool perfmon_has_slot(const perfmon_worker_t *worker, uint32_t node)
{
    return perfmon_is_below(node, &worker->limit);
}

PERFMON_INLINE void perfmon_add(struct perfmon_slot *slot, uint64_t outcome)
{
    if (PERFMON_RARELY(!outcome))
        slot->empty_polls++;
    else
        slot->packed += outcome;
}

PERFMON_INLINE void perfmon_count(struct perfmon_slot *slot, uint32_t packets)
{
    perfmon_add(slot, perfmon_outcome(packets));
}

#if defined(__x86_64__) && (!defined(__clang__) || __clang_major__ >= 9)

PERFMON_INLINE void perfmon_inline_begin(perfmon_worker_t *worker, uint32_t node)
{
    struct perfmon_slot *slot;
    if (PERFMON_RARELY(!worker))
        goto done;
    __asm__ goto("cmpq $1, %0\n\tjb %l[done]\n\tjne %l[find]" : : "m"(worker->open) : "cc" : done, find);
    if (!perfmon_has_slot(worker, node))
        goto find;
    slot = perfmon_slot_of(worker, node);
    if (perfmon_runs_out(slot))
        worker->begin(worker, slot);
    else
        worker->open = (intptr_t)slot;
done:
    __asm__ volatile("" ::: "memory");
    return;
find: PERFMON_ASIDE;
    /* With nothing left to do after this call, the host has no register to keep for it. */
    perfmon_dispatch_begin(worker, node);
    goto done;
}

PERFMON_INLINE void perfmon_inline_end(perfmon_worker_t *worker, uint32_t packets)
{
    intptr_t open;
    __asm__ volatile("" ::: "memory");
    if (PERFMON_RARELY(!worker))
        return;
    open = __atomic_load_n(&worker->open, __ATOMIC_RELAXED);
    __asm__ goto("cmpq $1, %0\n\tjb %l[done]\n\tjle %l[measured]" : : "r"(open) : "cc" : done, measured);
    perfmon_count((struct perfmon_slot *)open, packets);
    worker->open = 1;
done:
    return;
measured: PERFMON_ASIDE;
    worker->end(worker, open, packets);
}

#else

PERFMON_INLINE void perfmon_inline_begin(perfmon_worker_t *worker, uint32_t node)
{
    intptr_t open = worker ? __atomic_load_n(&worker->open, __ATOMIC_RELAXED) : 0;
    if (open != 0) {
        struct perfmon_slot *slot;
        if (__builtin_expect(open == 1 && perfmon_has_slot(worker, node), 1))
            slot = perfmon_slot_of(worker, node);
        else if (!(slot = worker->find_slot(worker, node)))
            return;
        if (perfmon_runs_out(slot))
            worker->begin(worker, slot);
        else
            worker->open = (intptr_t)slot;
    }
    __asm__ volatile("" ::: "memory");
}

PERFMON_INLINE void perfmon_inline_end(perfmon_worker_t *worker, uint32_t packets)
{
    intptr_t open;
    __asm__ volatile("" ::: "memory");
    open = worker ? __atomic_load_n(&worker->open, __ATOMIC_RELAXED) : 0;
    if (open > 1) {
        perfmon_count((struct perfmon_slot *)open, packets);
        worker->open = 1;
    } else if (PERFMON_RARELY(open != 0)) {
        worker->end(worker, open, packets);
    }
}

#endif

/* The arguments are in the registers where the node wants them, so the calls into the library can
 * be jumps. */
PERFMON_INLINE uintptr_t perfmon_call_in(void *a, void *b, void *c, perfmon_worker_t *worker,
                                         struct perfmon_slot *slot, perfmon_node_function_t function)
{
    uintptr_t packets;
    if (perfmon_runs_out(slot))
        return worker->call(a, b, c, worker, slot, function);
#if defined(__x86_64__)
    /* A copy that the compiler cannot make early, so that only this path saves a register. */
    __asm__ volatile("movq %1, %0" : "=&r"(slot) : "r"(slot));
#endif
    packets = function(a, b, c);
    perfmon_count(slot, (uint32_t)packets);
    return packets;
}

PERFMON_INLINE uintptr_t perfmon_inline_call(void *a, void *b, void *c, perfmon_worker_t *worker,
                                             uint32_t node, perfmon_node_function_t function)
{
    if (PERFMON_RARELY(!worker))
        return function(a, b, c);
    if (!perfmon_has_slot(worker, node))
        return perfmon_is_idle(worker) ? function(a, b, c)
                                       : perfmon_dispatch_call(a, b, c, worker, node, function);
    return perfmon_call_in(a, b, c, worker, perfmon_slot_of(worker, node), function);
}

#define perfmon_dispatch_begin(worker, node) perfmon_inline_begin(worker, node)
#define perfmon_dispatch_end(worker, packets) perfmon_inline_end(worker, packets)
#define perfmon_dispatch_call(a, b, c, worker, node, function) \
    perfmon_inline_call(a, b, c, worker, node, function)

#endif

#endif /* PERFMON_H */
