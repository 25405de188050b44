/* An IPv4 router of DPDK's stock nodes. There is nothing of perfmon in this file.
 *
 * Each lcore has a graph, and a queue of each port. 10.0.0.0/8 leaves by the last port, and all
 * else is dropped.
 */
#ifndef DPDK_ROUTER_H
#define DPDK_ROUTER_H

#include <stdio.h>
#include <stdlib.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_graph.h>
#include <rte_ip.h>
#include <rte_node_eth_api.h>
#include <rte_node_ip4_api.h>

enum { DESCRIPTORS = 1024, BUFFERS_A_QUEUE = 8192, BUFFER_CACHE = 256 };

static struct rte_graph *router_graphs[RTE_MAX_LCORE];

static void require(int is_met, const char *step)
{
    if (!is_met)
        rte_exit(EXIT_FAILURE, "cannot %s\n", step);
}

static void start_port(uint16_t port, uint16_t queues, struct rte_mempool *pool)
{
    struct rte_eth_conf defaults = {0};
    require(rte_eth_dev_configure(port, queues, queues, &defaults) == 0, "give a port a queue for each lcore");
    for (uint16_t queue = 0; queue < queues; queue++) {
        require(rte_eth_rx_queue_setup(port, queue, DESCRIPTORS, rte_socket_id(), NULL, pool) == 0,
                "set up a receive queue");
        require(rte_eth_tx_queue_setup(port, queue, DESCRIPTORS, rte_socket_id(), NULL) == 0,
                "set up a transmit queue");
    }
    require(rte_eth_dev_start(port) == 0, "start a port");
}

static struct rte_graph *make_graph(uint16_t queue)
{
    char name[RTE_GRAPH_NAMESIZE], receivers[RTE_NODE_NAMESIZE];
    snprintf(name, sizeof name, "worker_%u", queue);
    snprintf(receivers, sizeof receivers, "ethdev_rx-*-%u", queue);
    const char *patterns[] = {receivers, "ip4_lookup", "ip4_rewrite", "ethdev_tx-*", "pkt_drop"};
    struct rte_graph_param nodes = {
        .socket_id = (int)rte_socket_id(),
        .nb_node_patterns = RTE_DIM(patterns),
        .node_patterns = patterns,
    };
    require(rte_graph_create(name, &nodes) != RTE_GRAPH_ID_INVALID, "make a graph");
    return rte_graph_lookup(name);
}

/* Takes DPDK's own arguments, and returns how many they were. */
static int router_start(int argc, char **argv)
{
    int taken = rte_eal_init(argc, argv);
    require(taken >= 0, "start DPDK");
    uint16_t ports = rte_eth_dev_count_avail(), queues = (uint16_t)rte_lcore_count();
    require(ports > 0, "find a port: give DPDK a NIC or a --vdev");

    static struct rte_mempool *pool;
    pool = rte_pktmbuf_pool_create("buffers", (unsigned)BUFFERS_A_QUEUE * ports * queues, BUFFER_CACHE,
                                   RTE_CACHE_LINE_SIZE, RTE_MBUF_DEFAULT_BUF_SIZE, (int)rte_socket_id());
    require(pool != NULL, "make the buffers");
    struct rte_node_ethdev_config configs[RTE_MAX_ETHPORTS];
    for (uint16_t port = 0; port < ports; port++) {
        start_port(port, queues, pool);
        configs[port] = (struct rte_node_ethdev_config){
            .port_id = port, .num_rx_queues = queues, .num_tx_queues = queues, .mp = &pool, .mp_count = 1};
    }
    require(rte_node_eth_config(configs, ports, queues) == 0, "make the ports' nodes");
    for (uint16_t queue = 0; queue < queues; queue++)
        router_graphs[queue] = make_graph(queue);

    uint8_t addresses[2 * RTE_ETHER_ADDR_LEN] = {2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1};
    require(rte_node_ip4_route_add(RTE_IPV4(10, 0, 0, 0), 8, 0, RTE_NODE_IP4_LOOKUP_NEXT_REWRITE) == 0 &&
                rte_node_ip4_rewrite_add(0, addresses, sizeof addresses, ports - 1) == 0,
            "add the route");
    return taken;
}

/* The calling lcore's graph. */
static struct rte_graph *router_graph(void)
{
    return router_graphs[rte_lcore_index(-1)];
}

#endif
