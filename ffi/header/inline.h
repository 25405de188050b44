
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
    uint32_t limit; /* node ids below this have a slot */
    uintptr_t slots, stride;
    struct perfmon_slot *(*attend)(perfmon_worker_t *, uint32_t node);
    void (*sample)(perfmon_worker_t *, struct perfmon_slot *);
    void (*finish)(perfmon_worker_t *, intptr_t open, uint32_t packets);
};

#define PERFMON_INLINE static inline __attribute__((always_inline))
#if defined(__clang__)
#define PERFMON_ASIDE
#else
#define PERFMON_ASIDE __attribute__((cold))
#endif

#if defined(__x86_64__) && (!defined(__clang__) || __clang_major__ >= 9)

/* Assembly, since compilers do not make three branches of one comparison. */

/* An idle hook stands in for null, so that the test for it can leave the host's loop. */
PERFMON_INLINE perfmon_worker_t *perfmon_or_idle(perfmon_worker_t *worker)
{
    static struct perfmon_worker idle;
    return worker ? worker : &idle;
}

PERFMON_INLINE void perfmon_inline_begin(perfmon_worker_t *maybe_worker, uint32_t node)
{
    perfmon_worker_t *worker = perfmon_or_idle(maybe_worker);
    struct perfmon_slot *slot;
    __asm__ goto("cmpq $1, %0\n\tjb %l[done]\n\tjne %l[attend]\n\tcmpl %1, %2\n\tjbe %l[attend]"
                 : : "m"(worker->open), "r"(node), "m"(worker->limit) : "cc", "memory" : done, attend);
    slot = (struct perfmon_slot *)(worker->slots + node * worker->stride);
count:
    __asm__ goto("subq $1, %0\n\tjs %l[sample]" : : "m"(slot->countdown) : "cc", "memory" : sample);
    worker->open = (intptr_t)slot;
done:
    __asm__ volatile("" ::: "memory");
    return;
sample: PERFMON_ASIDE;
    worker->sample(worker, slot);
    goto done;
attend: PERFMON_ASIDE;
    if ((slot = worker->attend(worker, node)))
        goto count;
    goto done;
}

PERFMON_INLINE void perfmon_inline_end(perfmon_worker_t *maybe_worker, uint32_t packets)
{
    perfmon_worker_t *worker = perfmon_or_idle(maybe_worker);
    intptr_t open;
    __asm__ volatile("" ::: "memory");
    open = __atomic_load_n(&worker->open, __ATOMIC_RELAXED);
    __asm__ goto("cmpq $1, %0\n\tjb %l[done]\n\tjle %l[finish]" : : "r"(open) : "cc" : done, finish);
    if (__builtin_expect(packets != 0, 1)) {
        uint64_t call = packets;
        __asm__("btsq $48, %0" : "+r"(call) : : "cc");
        ((struct perfmon_slot *)open)->packed += call;
    } else {
        ((struct perfmon_slot *)open)->empty_polls++;
    }
    worker->open = 1;
done:
    return;
finish: PERFMON_ASIDE;
    worker->finish(worker, open, packets);
    goto done;
}

#else

PERFMON_INLINE void perfmon_inline_begin(perfmon_worker_t *worker, uint32_t node)
{
    intptr_t open = worker ? __atomic_load_n(&worker->open, __ATOMIC_RELAXED) : 0;
    if (open != 0) {
        struct perfmon_slot *slot;
        if (__builtin_expect(open == 1 && node < __atomic_load_n(&worker->limit, __ATOMIC_RELAXED), 1))
            slot = (struct perfmon_slot *)(worker->slots + node * worker->stride);
        else if (!(slot = worker->attend(worker, node)))
            return;
        if (__builtin_expect(--slot->countdown >= 0, 1))
            worker->open = (intptr_t)slot;
        else
            worker->sample(worker, slot);
    }
    __asm__ volatile("" ::: "memory");
}

PERFMON_INLINE void perfmon_inline_end(perfmon_worker_t *worker, uint32_t packets)
{
    intptr_t open;
    __asm__ volatile("" ::: "memory");
    open = worker ? __atomic_load_n(&worker->open, __ATOMIC_RELAXED) : 0;
    if (open > 1) {
        if (__builtin_expect(packets != 0, 1))
            ((struct perfmon_slot *)open)->packed += packets | (uint64_t)1 << 48;
        else
            ((struct perfmon_slot *)open)->empty_polls++;
        worker->open = 1;
    } else if (__builtin_expect(open != 0, 0)) {
        worker->finish(worker, open, packets);
    }
}

#endif

#define perfmon_dispatch_begin(worker, node) perfmon_inline_begin(worker, node)
#define perfmon_dispatch_end(worker, packets) perfmon_inline_end(worker, packets)

#endif

#endif /* PERFMON_H */
