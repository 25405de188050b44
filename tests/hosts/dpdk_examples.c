/* Linked with --wrap, these fit DPDK's examples to a test. l3fwd asks its ports to check checksums,
 * which no virtual port does without privilege, and distributor would change the CPUs' governors. */
#include <rte_ethdev.h>

int __real_rte_eth_dev_configure(uint16_t, uint16_t, uint16_t, const struct rte_eth_conf *);

int __wrap_rte_eth_dev_configure(uint16_t port, uint16_t rx_queues, uint16_t tx_queues, const struct rte_eth_conf *asked)
{
    struct rte_eth_conf conf = *asked;
    conf.rxmode.offloads = 0;
    return __real_rte_eth_dev_configure(port, rx_queues, tx_queues, &conf);
}

int __real_rte_eth_rx_queue_setup(uint16_t, uint16_t, uint16_t, unsigned, const struct rte_eth_rxconf *,
                                  struct rte_mempool *);

int __wrap_rte_eth_rx_queue_setup(uint16_t port, uint16_t queue, uint16_t size, unsigned socket,
                                  __rte_unused const struct rte_eth_rxconf *asked, struct rte_mempool *pool)
{
    return __real_rte_eth_rx_queue_setup(port, queue, size, socket, NULL, pool);
}

int __wrap_rte_power_init(__rte_unused unsigned lcore)
{
    return -1;
}
