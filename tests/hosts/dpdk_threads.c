/* Loops of known work that are hard to read from bursts. It has never heard of perfmon.
 *
 * Its last argument names a scenario, which runs until a line of input or the input's end. It then prints
 * its own counts as JSON, and waits for that end. Port 0 always has packets, and port 1 never.
 *
 * With -DPLUGIN it is a library, whose `start` is its `main`.
 */
#define _GNU_SOURCE
#include <inttypes.h>
#include <pthread.h>
#include <rte_cryptodev.h>
#include <rte_eal.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>
#include <rte_eventdev.h>
#include <rte_service.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(EXIT_FAILURE)))

enum { BURST = 32, BUSY = 0, QUIET = 1, SMALL = 2 };

static struct rte_mempool *pool;
static struct rte_ring *ring;
static struct rte_mbuf *packets[2 * BURST];
static volatile bool is_done;
static uint64_t received, passed, consumed, work_ticks;

static void start_port(uint16_t port, uint16_t queues)
{
    CHECK(rte_eth_dev_configure(port, queues, 1, &(struct rte_eth_conf){0}) == 0);
    for (uint16_t queue = 0; queue < queues; queue++)
        CHECK(rte_eth_rx_queue_setup(port, queue, 128, SOCKET_ID_ANY, NULL, pool) == 0);
    CHECK(rte_eth_tx_queue_setup(port, 0, 128, SOCKET_ID_ANY, NULL) == 0);
    CHECK(rte_eth_dev_start(port) == 0);
}

static uint64_t ticks(double microseconds)
{
    return microseconds * rte_get_tsc_hz() / 1e6;
}

static __attribute__((noinline)) void inspect(uint64_t time)
{
    for (const uint64_t end = rte_rdtsc() + time; rte_rdtsc() < end;)
        ;
}

/* Time for the stubs to come. Counts are exact only from then on. */
static void settle(void)
{
    usleep(300000);
    puts("ready");
    fflush(stdout);
}

static uint16_t receive(uint16_t port, uint16_t most)
{
    const uint16_t count = rte_eth_rx_burst(port, 0, packets, most);
    received += count;
    return count;
}

/* Polls both ports, and only then works for a microsecond on each packet. */
static void gather(void)
{
    settle();
    while (!is_done) {
        const uint16_t count = receive(BUSY, BURST);
        CHECK(rte_eth_rx_burst(QUIET, 0, packets + count, BURST) == 0);
        inspect(ticks(count));
        rte_pktmbuf_free_bulk(packets, count);
    }
}

/* Polls until its port is empty, and only then works for a microsecond on each packet. */
static void drain(void)
{
    settle();
    while (!is_done) {
        const uint16_t count = receive(BUSY, BURST);
        CHECK(rte_eth_rx_burst(BUSY, 0, packets + count, 0) == 0);
        inspect(ticks(count));
        CHECK(rte_eth_tx_burst(QUIET, 0, packets, count) == count);
    }
}

/* Works for 300 ns on one of its packets after each poll, and frees it. */
static void backlog(void)
{
    settle();
    for (uint16_t left = 0; !is_done; rte_pktmbuf_free(packets[--left])) {
        left += receive(BUSY, left ? 0 : BURST);
        inspect(ticks(0.3));
    }
}

/* Has a burst every 200 µs, works on it for 60 µs, and times that. A poll for no packets is empty. */
static void paced(void)
{
    settle();
    for (uint64_t next = 0; !is_done;) {
        const uint64_t began = rte_rdtsc();
        const uint16_t count = receive(BUSY, began >= next ? BURST : 0);
        if (count) {
            inspect(ticks(60));
            CHECK(rte_eth_tx_burst(QUIET, 0, packets, count) == count);
            work_ticks += rte_rdtsc() - began;
            next = rte_rdtsc() + ticks(140);
        }
    }
}

/* Has a packet every 2 µs, and polls 64 quiet queues for each. */
static void sparse(void)
{
    CHECK(rte_eth_dev_stop(QUIET) == 0);
    start_port(QUIET, 64);
    settle();
    for (uint64_t next = 0; !is_done;) {
        const uint16_t count = receive(BUSY, rte_rdtsc() >= next);
        for (uint16_t queue = 0; queue < 64; queue++)
            rte_eth_rx_burst(QUIET, queue, packets + count, BURST);
        if (count) {
            CHECK(rte_eth_tx_burst(QUIET, 0, packets, count) == count);
            next = rte_rdtsc() + ticks(2);
        }
    }
}

/* Sleeps for a millisecond after each round, though that had packets. */
static void napping(void)
{
    settle();
    for (; !is_done; usleep(1000))
        CHECK(rte_eth_tx_burst(QUIET, 0, packets, receive(BUSY, BURST)) == BURST);
}

/* Waits a millisecond for each burst that it sends, and receives none. */
static void sending(void)
{
    settle();
    for (; !is_done; inspect(ticks(1000))) {
        CHECK(rte_pktmbuf_alloc_bulk(pool, packets, BURST) == 0);
        passed += rte_eth_tx_burst(QUIET, 0, packets, BURST);
    }
}

/* Polls the quiet port, and in between works on what perfmon cannot see. */
static void hidden(void)
{
    settle();
    for (; !is_done; inspect(ticks(20)))
        receive(QUIET, BURST);
}

static void *consume(void *unused)
{
    CHECK(pthread_setname_np(pthread_self(), "consumer") == 0);
    for (void *packet; !is_done || !rte_ring_empty(ring);) {
        if (rte_ring_dequeue(ring, &packet) == 0) {
            inspect(ticks(10));
            rte_pktmbuf_free(packet);
            consumed++;
        }
    }
    return unused;
}

/* Hands its packets to a slow thread that is no lcore, and drops those that find no room. */
static void pipeline(void)
{
    pthread_t consumer;
    CHECK((ring = rte_ring_create("to_consumer", 4096, SOCKET_ID_ANY, RING_F_SP_ENQ | RING_F_SC_DEQ)));
    CHECK(pthread_create(&consumer, NULL, consume, NULL) == 0);
    settle();
    while (!is_done) {
        const uint16_t count = receive(BUSY, BURST);
        const unsigned taken = rte_ring_enqueue_burst(ring, (void **)packets, count, NULL);
        rte_pktmbuf_free_bulk(packets + taken, count - taken);
        passed += taken;
    }
    CHECK(pthread_join(consumer, NULL) == 0);
}

/* Passes on one empty entry for each burst, and waits for room. The consumer is too slow only after a second. */
static void filtering(void)
{
    pthread_t consumer;
    CHECK((ring = rte_ring_create("to_consumer", 4096, SOCKET_ID_ANY, RING_F_SP_ENQ | RING_F_SC_DEQ)));
    CHECK(pthread_create(&consumer, NULL, consume, NULL) == 0);
    settle();
    for (const uint64_t rush = rte_rdtsc() + ticks(1e6); !is_done; passed++) {
        CHECK(receive(BUSY, BURST) == BURST);
        while (rte_ring_enqueue(ring, NULL) != 0) {}
        rte_pktmbuf_free_bulk(packets, BURST);
        inspect(rte_rdtsc() < rush ? ticks(100) : 0);
    }
    CHECK(pthread_join(consumer, NULL) == 0);
}

/* Makes port 2, which sends into `ring`. */
static void start_small_port(void)
{
    struct rte_ring *in = rte_ring_create("in", 64, SOCKET_ID_ANY, 0);
    ring = rte_ring_create("out", 64, SOCKET_ID_ANY, 0);
    CHECK(rte_eth_from_rings("full", &in, 1, &ring, 1, 0) == SMALL);
    start_port(SMALL, 1);
}

/* Sends on a port whose ring is soon full for good. */
static void refused_of(uint16_t burst)
{
    start_small_port();
    settle();
    while (!is_done) {
        const uint16_t count = receive(BUSY, burst), taken = rte_eth_tx_burst(SMALL, 0, packets, count);
        rte_pktmbuf_free_bulk(packets + taken, count - taken);
        passed += taken;
    }
}

static void refused(void) { refused_of(BURST); }
/* It then gets the same buffer again and again. */
static void refused_singly(void) { refused_of(1); }

/* Sends on a port that takes eight packets between two tries, until all have gone. */
static void retrying(void)
{
    struct rte_mbuf *gone[8];
    start_small_port();
    settle();
    while (!is_done) {
        for (uint16_t count = receive(BUSY, BURST), taken = 0; taken < count; consumed += count - taken) {
            rte_pktmbuf_free_bulk(gone, rte_ring_dequeue_burst(ring, (void **)gone, RTE_DIM(gone), NULL));
            taken += rte_eth_tx_burst(SMALL, 0, packets + taken, count - taken);
        }
    }
}

/* Passes each packet through event device 0, from its port 0 to its port 1. */
static void events(void)
{
    struct rte_event_dev_info info;
    uint32_t scheduler;
    CHECK(rte_event_dev_info_get(0, &info) == 0);
    const struct rte_event_dev_config config = {
        .nb_event_queues = 1, .nb_event_ports = 2, .nb_events_limit = info.max_num_events, .nb_event_queue_flows = 64,
        .nb_event_port_dequeue_depth = BURST, .nb_event_port_enqueue_depth = BURST};
    CHECK(rte_event_dev_configure(0, &config) == 0 && rte_event_queue_setup(0, 0, NULL) == 0);
    CHECK(rte_event_port_setup(0, 0, NULL) == 0 && rte_event_port_setup(0, 1, NULL) == 0);
    CHECK(rte_event_port_link(0, 1, NULL, NULL, 0) == 1 && rte_event_dev_service_id_get(0, &scheduler) == 0);
    CHECK(rte_service_runstate_set(scheduler, 1) == 0 && rte_service_set_runstate_mapped_check(scheduler, 0) == 0);
    CHECK(rte_event_dev_start(0) == 0);
    settle();
    while (!is_done) {
        struct rte_event batch[BURST];
        for (int index = 0; index < 8; index++)
            batch[index] = (struct rte_event){.op = RTE_EVENT_OP_NEW, .sched_type = RTE_SCHED_TYPE_ATOMIC};
        passed += rte_event_enqueue_burst(0, 0, batch, 8);
        rte_service_run_iter_on_app_lcore(scheduler, 1);
        consumed += rte_event_dequeue_burst(0, 1, batch, BURST, 0);
    }
}

/* Passes operations that need no session through crypto device 0. */
static void crypto(void)
{
    struct rte_mempool *sessions = rte_cryptodev_sym_session_pool_create("sessions", 63, 256, 0, 0, SOCKET_ID_ANY);
    struct rte_mempool *operations = rte_crypto_op_pool_create("operations", RTE_CRYPTO_OP_TYPE_SYMMETRIC, 255, 0, 0, SOCKET_ID_ANY);
    struct rte_crypto_sym_xform nothing = {.type = RTE_CRYPTO_SYM_XFORM_CIPHER, .cipher.algo = RTE_CRYPTO_CIPHER_NULL};
    struct rte_crypto_op *batch[8];
    CHECK(rte_cryptodev_configure(0, &(struct rte_cryptodev_config){.socket_id = SOCKET_ID_ANY, .nb_queue_pairs = 2}) == 0);
    for (uint16_t queue = 0; queue < 2; queue++)
        CHECK(rte_cryptodev_queue_pair_setup(0, queue, &(struct rte_cryptodev_qp_conf){.nb_descriptors = 64, .mp_session = sessions}, SOCKET_ID_ANY) == 0);
    CHECK(rte_cryptodev_start(0) == 0);
    void *session = rte_cryptodev_sym_session_create(0, &nothing, sessions);
    CHECK(session && rte_crypto_op_bulk_alloc(operations, RTE_CRYPTO_OP_TYPE_SYMMETRIC, batch, 8) == 8);
    for (int index = 0; index < 8; index++)
        rte_crypto_op_attach_sym_session(batch[index], session);
    settle();
    while (!is_done) {
        passed += rte_cryptodev_enqueue_burst(0, 1, batch, 8);
        consumed += rte_cryptodev_dequeue_burst(0, 1, batch, 8);
    }
}

static void *await_end(void *unused)
{
    while (getchar() != EOF)
        is_done = true;
    is_done = true;
    return unused;
}

#ifdef PLUGIN
int start(int argc, char **argv)
#else
int main(int argc, char **argv)
#endif
{
    const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"gather", gather},     {"paced", paced},     {"napping", napping}, {"sending", sending}, {"hidden", hidden},
        {"pipeline", pipeline}, {"refused", refused}, {"events", events},   {"crypto", crypto},   {"drain", drain},
        {"backlog", backlog},   {"refused_singly", refused_singly},         {"retrying", retrying},
        {"sparse", sparse},     {"filtering", filtering},
    };
    const char *name = argv[argc - 1];
    rte_openlog_stream(stderr);
    CHECK(rte_eal_init(argc - 1, argv) >= 0);
    CHECK((pool = rte_pktmbuf_pool_create("pool", 8191, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY)));
    start_port(BUSY, 1);
    start_port(QUIET, 1);
    pthread_t reader;
    CHECK(pthread_create(&reader, NULL, await_end, NULL) == 0);
    for (size_t index = 0; index < RTE_DIM(scenarios); index++) {
        if (strcmp(name, scenarios[index].name) != 0)
            continue;
        scenarios[index].run();
        printf("{\"received\": %" PRIu64 ", \"passed\": %" PRIu64 ", \"consumed\": %" PRIu64 ", \"work_seconds\": %f}\n",
               received, passed, consumed, (double)work_ticks / rte_get_tsc_hz());
        fflush(stdout);
        return pthread_join(reader, NULL);
    }
    return EXIT_FAILURE;
}
