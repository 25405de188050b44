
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
    void (*attend)(perfmon_worker_t *, uint32_t node);
    void (*sample)(perfmon_worker_t *, struct perfmon_slot *);
    void (*finish)(perfmon_worker_t *, intptr_t open, uint32_t packets);
};

static inline __attribute__((always_inline)) void perfmon_inline_begin(perfmon_worker_t *worker, uint32_t node)
{
    if (__builtin_expect(!worker, 0))
        return;
#if defined(__x86_64__)
    /* One comparison makes three branches, which compilers do not find by themselves. */
    __asm__ goto("cmpq $1, %0\n\tjb %l[done]\n\tjne %l[attend]\n\tcmpl %1, %2\n\tjbe %l[attend]"
                 : : "m"(worker->open), "ri"(node), "m"(worker->limit) : "cc", "memory" : done, attend);
#else
    {
        intptr_t open = __atomic_load_n(&worker->open, __ATOMIC_RELAXED);
        if (open == 0)
            goto done;
        if (__builtin_expect(open != 1 || node >= __atomic_load_n(&worker->limit, __ATOMIC_RELAXED), 0))
            goto attend;
    }
#endif
    {
        struct perfmon_slot *slot = (struct perfmon_slot *)(worker->slots + node * worker->stride);
#if defined(__x86_64__)
        __asm__ goto("subq $1, %0\n\tjns %l[skip]" : : "m"(slot->countdown) : "cc", "memory" : skip);
#else
        if (--slot->countdown >= 0)
            goto skip;
#endif
        worker->sample(worker, slot);
        goto done;
    skip:
        worker->open = (intptr_t)slot;
        goto done;
    }
attend:
    worker->attend(worker, node);
done:
    __asm__ volatile("" ::: "memory");
}

static inline __attribute__((always_inline)) void perfmon_inline_end(perfmon_worker_t *worker, uint32_t packets)
{
    intptr_t open;
    __asm__ volatile("" ::: "memory");
    if (__builtin_expect(!worker, 0))
        return;
    open = __atomic_load_n(&worker->open, __ATOMIC_RELAXED);
#if defined(__x86_64__)
    __asm__ goto("cmpq $1, %0\n\tjb %l[done]\n\tjle %l[finish]" : : "r"(open) : "cc" : done, finish);
#else
    if (open == 0)
        goto done;
    if (open <= 1)
        goto finish;
#endif
    if (__builtin_expect(packets != 0, 1))
        ((struct perfmon_slot *)open)->packed += packets | (uint64_t)1 << 48;
    else
        ((struct perfmon_slot *)open)->empty_polls++;
    worker->open = 1;
    goto done;
finish:
    worker->finish(worker, open, packets);
done:;
}

#define perfmon_dispatch_begin(worker, node) perfmon_inline_begin(worker, node)
#define perfmon_dispatch_end(worker, packets) perfmon_inline_end(worker, packets)

#endif

#endif /* PERFMON_H */
