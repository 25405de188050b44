/* Prints where the installed DPDK keeps what `perfmon run` reads and replaces, as a JSON object.
 * With -DCACHE_LINE it is as if DPDK were built for another size of cache line. */
#include <rte_config.h>
#ifdef CACHE_LINE
#undef RTE_CACHE_LINE_SIZE
#define RTE_CACHE_LINE_SIZE CACHE_LINE
#endif

#include <rte_cryptodev.h>
#include <rte_ethdev.h>
#include <rte_eventdev.h>
#include <rte_graph_worker.h>
#include <rte_memzone.h>
#include <rte_version.h>
#include <stdio.h>

#define SHOW(name, value) printf("\"%s\": %zu,\n", name, (size_t)(value))
#define FIELD(type, field) SHOW(#type "." #field, offsetof(struct rte_##type, field))

int main(void)
{
    puts("{");
    SHOW("eth_fp_ops", sizeof(struct rte_eth_fp_ops));
    FIELD(eth_fp_ops, rx_pkt_burst);
    FIELD(eth_fp_ops, tx_pkt_burst);
    FIELD(eth_fp_ops, rx_queue_count);
    FIELD(eth_stats, imissed);
    FIELD(eth_stats, ierrors);
    FIELD(eth_stats, oerrors);
    FIELD(eth_stats, rx_nombuf);
    FIELD(eth_dev_info, driver_name);
    FIELD(mempool, pool_data);
    FIELD(mempool, size);
    FIELD(mempool, populated_size);
    FIELD(eth_fp_ops, rxq.data);
    FIELD(eth_fp_ops, rxq.clbk);
    FIELD(eth_fp_ops, txq.data);
    SHOW("event_fp_ops", sizeof(struct rte_event_fp_ops));
    FIELD(event_fp_ops, data);
    FIELD(event_fp_ops, dequeue_burst);
#define EVENT(field) offsetof(struct rte_event_fp_ops, field)
    printf("\"enqueues\": [%zu, %zu, %zu, %zu, %zu, %zu],\n", EVENT(enqueue_burst), EVENT(enqueue_new_burst),
           EVENT(enqueue_forward_burst), EVENT(txa_enqueue), EVENT(txa_enqueue_same_dest), EVENT(ca_enqueue));
    SHOW("crypto_fp_ops", sizeof(struct rte_crypto_fp_ops));
    FIELD(crypto_fp_ops, enqueue_burst);
    FIELD(crypto_fp_ops, dequeue_burst);
    FIELD(crypto_fp_ops, qp.data);
    SHOW("ring", sizeof(struct rte_ring));
    FIELD(ring, capacity);
    FIELD(ring, prod.tail);
    FIELD(ring, cons.tail);
    SHOW("zone's name", RTE_MEMZONE_NAMESIZE);
    FIELD(memzone, addr);
    FIELD(memzone, len);
    FIELD(graph, head);
    FIELD(graph, nb_nodes);
    FIELD(graph, cir_start);
    FIELD(graph, nodes_start);
    FIELD(graph, fence);
    FIELD(node, fence);
    FIELD(node, next);
    FIELD(node, name);
    FIELD(node, off);
    FIELD(node, total_calls);
    FIELD(node, total_objs);
    FIELD(node, process);
    SHOW("name", RTE_NODE_NAMESIZE);
    SHOW("fence", RTE_GRAPH_FENCE);
    printf("\"version\": \"DPDK %d.%02d.%d\"}\n", RTE_VER_YEAR, RTE_VER_MONTH, RTE_VER_MINOR);
    return 0;
}
