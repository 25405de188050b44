/* Forwards from port 0 to port 1, with a large cost for each burst, as a lock or a doorbell has. It has
 * never heard of perfmon. */
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <stdio.h>
#include <stdlib.h>

enum { BURST = 32, LINKS_A_BURST = 2000, LINKS_A_PACKET = 20 };

static void work(int links)
{
    for (uint64_t chain = 3; links > 0; links--) {
        chain *= chain;
        __asm__ volatile("" : "+r"(chain));
    }
}

int main(int argc, char **argv)
{
    if (rte_eal_init(argc, argv) < 0)
        return EXIT_FAILURE;
    struct rte_mempool *pool = rte_pktmbuf_pool_create("pool", 4095, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    for (uint16_t port = 0; port < 2; port++)
        if (rte_eth_dev_configure(port, 1, 1, &(struct rte_eth_conf){0}) ||
            rte_eth_rx_queue_setup(port, 0, 0, SOCKET_ID_ANY, NULL, pool) ||
            rte_eth_tx_queue_setup(port, 0, 0, SOCKET_ID_ANY, NULL) || rte_eth_dev_start(port))
            return EXIT_FAILURE;
    puts("Forwarding");
    for (struct rte_mbuf *packets[BURST];;) {
        const uint16_t count = rte_eth_rx_burst(0, 0, packets, BURST);
        if (count == 0)
            continue;
        work(LINKS_A_BURST + count * LINKS_A_PACKET);
        const uint16_t sent = rte_eth_tx_burst(1, 0, packets, count);
        rte_pktmbuf_free_bulk(packets + sent, count - sent);
    }
}
