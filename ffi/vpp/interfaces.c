/* The packets that VPP's interfaces have missed. */
#include "shim.h"

#include <linux/if_packet.h>
#include <sys/socket.h>
#include <vlib/unix/unix.h>
#include <vnet/interface/rx_queue_funcs.h>
#include <vnet/vnet.h>

static const char ONLY_THE_SENDER[] = "VPP does not count what finds its receive queue full; the sender may";
static const char SELDOM[] = "VPP's DPDK plugin updates its misses only every 10 s, so the latest may be lacking";

static const struct {
    u32 index;
    const char *reason;
} COUNTERS[] = {
    {VNET_INTERFACE_COUNTER_RX_MISS, "receive queue full"},
    {VNET_INTERFACE_COUNTER_RX_ERROR, "receive errors"},
    {VNET_INTERFACE_COUNTER_RX_NO_BUF, "no buffers"},
};

/* By the index of the hardware interface. */
static struct interface {
    /* Empty unless it could receive at the last look. */
    char name[256];
    u64 last[ARRAY_LEN(COUNTERS)];
    u64 seen_at;
} *interfaces;
static u64 looks;

static const char *class_of(vnet_main_t *vnm, const vnet_hw_interface_t *hardware)
{
    return vnet_get_device_class(vnm, hardware->dev_class_index)->name;
}

static void add_missed(const char *place, u32 index, const char *reason, u64 packets)
{
    perfmon_drop_t *counter = perfmon_drop_register(shim_perfmon, place, PERFMON_DROP_KIND_MISSED, reason);
    /* A driver counts each try. The packet waits, and is missed if the queue then overflows. */
    (index == VNET_INTERFACE_COUNTER_RX_NO_BUF ? perfmon_drop_add_retried : perfmon_drop_add)(counter, packets);
}

/* The kernel counts for a packet socket, and VPP never asks it. Asking zeroes the count. */
static u64 take_kernels_drops(const vnet_hw_if_rx_queue_t *queue)
{
    struct tpacket_stats_v3 counts = {0};
    socklen_t size = sizeof counts;
    const clib_file_t *file = queue->file_index == ~0u ? NULL : clib_file_get(&file_main, queue->file_index);
    return file && !getsockopt(file->file_descriptor, SOL_PACKET, PACKET_STATISTICS, &counts, &size) ? counts.tp_drops : 0;
}

static void read_counters(vnet_main_t *vnm, const vnet_hw_interface_t *hardware, struct interface *own, bool is_new)
{
    for (uword place = 0; place < ARRAY_LEN(COUNTERS); place++) {
        vlib_simple_counter_main_t *counters = &vnm->interface_main.sw_if_counters[COUNTERS[place].index];
        const u64 total = vlib_get_simple_counter(counters, hardware->sw_if_index), last = own->last[place];
        own->last[place] = total;
        /* `clear interfaces` zeroes them. */
        if (!is_new && total != last && total)
            add_missed(own->name, COUNTERS[place].index, COUNTERS[place].reason, total > last ? total - last : total);
    }
}

static void forget(struct interface *own)
{
    if (*own->name)
        perfmon_mark_uncounted(shim_perfmon, own->name, PERFMON_DROP_KIND_MISSED, NULL);
    *own->name = 0;
}

/* Returns whether it is new, or has another name. */
static bool follow(vnet_main_t *vnm, const vnet_hw_interface_t *hardware, struct interface *own)
{
    char name[sizeof own->name];
    snprintf(name, sizeof name, "%.*s", (int)vec_len(hardware->name), hardware->name);
    if (!strcmp(name, own->name))
        return false;
    forget(own);
    strcpy(own->name, name);
    const char *class = class_of(vnm, hardware);
    if (strcmp(class, "af-packet") && strcmp(class, "pg"))
        perfmon_mark_uncounted(shim_perfmon, name, PERFMON_DROP_KIND_MISSED, strcmp(class, "dpdk") ? ONLY_THE_SENDER : SELDOM);
    return true;
}

void shim_read_interfaces(bool is_first)
{
    vnet_main_t *vnm = vnet_get_main();
    vnet_hw_if_rx_queue_t *queue;
    struct interface *own;
    looks++;
    pool_foreach (queue, vnm->interface_main.hw_if_rx_queues) {
        const vnet_hw_interface_t *hardware = vnet_get_hw_interface(vnm, queue->hw_if_index);
        vec_validate(interfaces, queue->hw_if_index);
        own = &interfaces[queue->hw_if_index];
        if (own->seen_at != looks)
            read_counters(vnm, hardware, own, follow(vnm, hardware, own) || is_first);
        own->seen_at = looks;
        const u64 packets = strcmp(class_of(vnm, hardware), "af-packet") ? 0 : take_kernels_drops(queue);
        if (packets && !is_first)
            add_missed(own->name, COUNTERS[0].index, COUNTERS[0].reason, packets);
    }
    vec_foreach (own, interfaces)
        if (own->seen_at != looks)
            forget(own);
}
