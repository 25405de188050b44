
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
