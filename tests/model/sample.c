/* The samples of an event that has a frequency. The kernel adjusts the period to reach that
 * frequency; here it is fixed, so that a test knows how many samples to expect. */
#include "internal.h"

#define UNKNOWN_PARTS ((uint64_t)(PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER))

/* Returns whether there was room. The model has no call chain, registers or stack, and says so with zeros. */
static bool append(struct event *event, uint32_t type, uint64_t first, uint64_t second)
{
    struct perf_event_mmap_page *page = event->page;
    const uint64_t unknown = type == PERF_RECORD_SAMPLE ? event->attr.sample_type & UNKNOWN_PARTS : 0;
    const size_t length = 3 + (size_t)__builtin_popcountll(unknown);
    struct perf_event_header header = {type, PERF_RECORD_MISC_USER, (uint16_t)(length * sizeof(uint64_t))};
    uint64_t words[] = {0, first, second, 0, 0, 0}, head = page->data_head;
    if (head + header.size - __atomic_load_n(&page->data_tail, __ATOMIC_ACQUIRE) >= event->ring_size)
        return false;
    __builtin_memcpy(words, &header, sizeof header);
    for (size_t i = 0; i < length; i++, head += sizeof *words)
        *(uint64_t *)((char *)page + PAGE + head % event->ring_size) = words[i];
    __atomic_store_n(&page->data_head, head, __ATOMIC_RELEASE);
    return true;
}

void take_samples(struct event *event, uint64_t amount)
{
    if (!event->ring_size || !machine.sample_period)
        return;
    if ((event->attr.sample_type & ~UNKNOWN_PARTS) != (PERF_SAMPLE_IP | PERF_SAMPLE_PERIOD))
        die("not modelled", "a sample with more than its address, period and stack");
    event->unsampled += amount;
    for (; event->unsampled >= machine.sample_period; event->unsampled -= machine.sample_period) {
        /* The kernel only tells of a loss once it has room again. */
        if (event->lost && append(event, PERF_RECORD_LOST, event->id, event->lost))
            event->lost = 0;
        if (event->lost || !append(event, PERF_RECORD_SAMPLE, event->context->thread->address, machine.sample_period))
            event->lost++;
    }
}
