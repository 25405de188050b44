/* Sends UDP packets on port 0 at a set rate, and frees all that any port receives. It has never heard of perfmon.
 *
 * Each line of its input is a rate in packets a second, and how many may be due before it sends them.
 * It answers with the packets that the port has taken so far, and those that it has refused.
 */
#include <inttypes.h>
#include <poll.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_ip.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(EXIT_FAILURE)))

enum { BURST = 32, FRAME = 64, FLOWS = 16, NAPPING_RATE = 200000 };

static struct rte_mempool *pool;
static uint64_t sent, refused;

/* Each buffer keeps its packet, so sending one costs little. l3fwd-power routes 2.1.1.0/24 to its port 1. */
static void fill(__rte_unused struct rte_mempool *own, __rte_unused void *context, void *object, unsigned index)
{
    const uint8_t frame[FRAME] = {2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 8, 0, 0x45, 0, 0, 50, 0, 0, 0, 0, 64, 17, 0, 0,
                                  192, 0, 2, 1, 2, 1, 1, (uint8_t)(index % FLOWS), 0, 9, 0, 9, 0, 30};
    uint8_t *packet = memcpy(rte_pktmbuf_mtod((struct rte_mbuf *)object, void *), frame, FRAME);
    struct rte_ipv4_hdr *header = (struct rte_ipv4_hdr *)(packet + RTE_ETHER_HDR_LEN);
    header->hdr_checksum = rte_ipv4_cksum(header);
}

static void start_ports(void)
{
    struct rte_mempool *received = rte_pktmbuf_pool_create("received", 4095, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    pool = rte_pktmbuf_pool_create("sent", 4095, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    CHECK(pool && received && rte_eth_dev_count_avail() > 0);
    rte_mempool_obj_iter(pool, fill, NULL);
    for (uint16_t port = 0; port < rte_eth_dev_count_avail(); port++) {
        struct rte_eth_link link = {0};
        CHECK(rte_eth_dev_configure(port, 1, 1, &(struct rte_eth_conf){0}) == 0);
        CHECK(rte_eth_rx_queue_setup(port, 0, 0, SOCKET_ID_ANY, NULL, received) == 0);
        CHECK(rte_eth_tx_queue_setup(port, 0, 0, SOCKET_ID_ANY, NULL) == 0);
        CHECK(rte_eth_dev_start(port) == 0);
        for (int waits = 0; !link.link_status; usleep(1000))
            CHECK(rte_eth_link_get_nowait(port, &link) == 0 && ++waits < 60000);
    }
}

static void send_packets(uint16_t count)
{
    struct rte_mbuf *packets[BURST];
    CHECK(rte_pktmbuf_alloc_bulk(pool, packets, count) == 0);
    for (int index = 0; index < count; index++)
        packets[index]->pkt_len = packets[index]->data_len = FRAME;
    const uint16_t taken = rte_eth_tx_burst(0, 0, packets, count);
    rte_pktmbuf_free_bulk(packets + taken, count - taken);
    sent += taken;
    refused += count - taken;
}

static void drain(void)
{
    struct rte_mbuf *packets[BURST];
    for (uint16_t port = 0; port < rte_eth_dev_count_avail(); port++)
        rte_pktmbuf_free_bulk(packets, rte_eth_rx_burst(port, 0, packets, BURST));
}

/* Until there is input. What it could not send in time for want of a CPU, it leaves out. */
static void send_at(double rate, double least)
{
    const double each = rte_get_tsc_hz() / rate;
    double next = rte_rdtsc();
    while (!poll(&(struct pollfd){.events = POLLIN}, 1, rate > 0 ? 0 : 1)) {
        /* At a low rate it leaves its CPU to others. */
        const bool naps = rate <= NAPPING_RATE;
        for (int round = 0; round < (naps ? 4 : 1000); round++) {
            const double now = rte_rdtsc();
            if (rate > 0 && now >= next + least * each) {
                const uint16_t due = (uint16_t)RTE_MIN((now - next) / each + 1e-3, (double)BURST);
                send_packets(due);
                next = RTE_MAX(next + due * each, now - 4 * BURST * each);
            }
            drain();
        }
        if (naps)
            usleep(200);
    }
}

int main(int argc, char **argv)
{
    rte_openlog_stream(stderr);
    CHECK(rte_eal_init(argc, argv) >= 0);
    start_ports();
    setvbuf(stdin, NULL, _IONBF, 0);
    for (char line[64] = "0 1";; CHECK(fgets(line, sizeof line, stdin))) {
        printf("%" PRIu64 " %" PRIu64 "\n", sent, refused);
        fflush(stdout);
        double rate, least;
        CHECK(sscanf(line, "%lf %lf", &rate, &least) == 2);
        send_at(rate, least);
    }
}
