/* A DPDK program of known work that has never heard of perfmon. Its last argument names a scenario.
 * Port 0 is a null port, which always has packets.
 *
 * With -DVERSION it claims to have another DPDK than it has.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_graph_worker.h>
#include <rte_version.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(EXIT_FAILURE)))

enum { BURST = 32, BATCH = 10, PAGE = 65536 };

#ifdef VERSION
const char *rte_version(void)
{
    return VERSION;
}
#endif

static bool is_stub(const void *function)
{
    Dl_info info;
    return dladdr(function, &info) && strstr(info.dli_fname, "libperfmon_dpdk");
}

/* Counts are exact only from then on. */
#define WAIT_UNTIL(condition) \
    for (int waits = 0; !(condition); usleep(1000)) CHECK(++waits < 60000)

static void start_port(uint16_t queues)
{
    static struct rte_mempool *pool;
    struct rte_eth_conf conf = {0};
    if (!pool)
        pool = rte_pktmbuf_pool_create("pool", 1023, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    CHECK(pool && rte_eth_dev_configure(0, queues, queues, &conf) == 0);
    for (uint16_t queue = 0; queue < queues; queue++) {
        CHECK(rte_eth_rx_queue_setup(0, queue, 128, SOCKET_ID_ANY, NULL, pool) == 0);
        CHECK(rte_eth_tx_queue_setup(0, queue, 128, SOCKET_ID_ANY, NULL) == 0);
    }
    CHECK(rte_eth_dev_start(0) == 0);
}

static bool is_port_wrapped(void)
{
    return is_stub(rte_eth_fp_ops[0].rx_pkt_burst) && is_stub(rte_eth_fp_ops[0].tx_pkt_burst);
}

static void start_wrapped_port(uint16_t queues)
{
    start_port(queues);
    WAIT_UNTIL(is_port_wrapped());
}

/* With `pages`, it touches a fresh one for each packet. */
static void forward(uint16_t queue, int bursts, uint16_t size, volatile char *pages)
{
    struct rte_mbuf *packets[BURST];
    while (bursts--) {
        CHECK(rte_eth_rx_burst(0, queue, packets, size) == size);
        for (int packet = 0; pages && packet < size; packet++, pages += PAGE)
            *pages = 1;
        errno = EDOM;
        CHECK(rte_eth_tx_burst(0, queue, packets, size) == size && errno == EDOM);
    }
}

static int unmeasured(void)
{
    start_port(1);
    usleep(50000);
    forward(0, 100, BURST, NULL);
    CHECK(!is_port_wrapped());
    puts("forwarded");
    return 7;
}

static int queues(void)
{
    struct rte_mbuf *none[1];
    start_wrapped_port(2);
    forward(0, 1000, BURST, NULL);
    forward(1, 500, 8, NULL);
    for (int poll = 0; poll < 70; poll++)
        CHECK(rte_eth_rx_burst(0, 1, none, 0) == 0);
    CHECK(rte_eth_dev_stop(0) == 0);
    start_wrapped_port(3);
    forward(2, 200, 4, NULL);
    forward(0, 1000, BURST, NULL);
    return 0;
}

static int faults(void)
{
    size_t size = (size_t)100 * BURST * PAGE;
    char *pages = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(pages != MAP_FAILED);
    madvise(pages, size, MADV_NOHUGEPAGE);
    start_wrapped_port(1);
    forward(0, 100, BURST, pages);
    return 0;
}

/* A scan after the cleanup would read memory that is gone. */
static int cleanup(void)
{
    start_wrapped_port(1);
    forward(0, 100, BURST, NULL);
    CHECK(rte_eal_cleanup() == 0);
    usleep(50000);
    return 7;
}

static int daemon_late(void)
{
    start_wrapped_port(1);
    forward(0, 5, BURST, NULL);
    CHECK(daemon(0, 1) == 0);
    forward(0, 100, BURST, NULL);
    return 0;
}

static int hundred_bursts(void)
{
    start_wrapped_port(1);
    forward(0, 100, BURST, NULL);
    return 0;
}

static int without_report(void)
{
    hundred_bursts();
    _exit(0);
}

static int drop_root(void)
{
    hundred_bursts();
    CHECK(wait(NULL) == -1 && errno == ECHILD);
    /* Root must not follow this. */
    CHECK(symlink("precious", "report") == 0);
    return setgid(65534) || setuid(65534);
}

/* From here on, any system call of this thread's ends the program, but for those that cost nothing. */
static void forbid_slow_calls(void)
{
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(getpid), ALLOW(gettid), ALLOW(prctl), ALLOW(futex),
        ALLOW(clock_gettime), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){RTE_DIM(steps), steps}) == 0);
}

static volatile bool has_forwarded;

static void *forward_as_an_lcore(void *unused)
{
    CHECK(rte_thread_register() == 0 && pthread_setname_np(pthread_self(), "renamed") == 0);
    forbid_slow_calls();
    forward(0, 100, BURST, NULL);
    for (has_forwarded = true; has_forwarded;)
        ;
    return unused;
}

static int first_bursts(void)
{
    start_wrapped_port(1);
    CHECK(pthread_create(&(pthread_t){0}, NULL, forward_as_an_lcore, NULL) == 0);
    WAIT_UNTIL(has_forwarded);
    return 0;
}

static uint16_t end_thread(__rte_unused void *queue, __rte_unused struct rte_mbuf **packets, __rte_unused uint16_t count)
{
    pthread_exit(NULL);
}

static void *receive(void *unused)
{
    rte_eth_rx_burst(0, 0, NULL, 0);
    return unused;
}

/* A thread ends within a burst, as one does that is cancelled in its driver's system call. */
static int ended_in_a_burst(void)
{
    pthread_t thread;
    start_wrapped_port(1);
    rte_eth_fp_ops[0].rx_pkt_burst = end_thread;
    WAIT_UNTIL(is_port_wrapped());
    CHECK(pthread_create(&thread, NULL, receive, NULL) == 0 && pthread_join(thread, NULL) == 0);
    puts("ready"), fflush(stdout);
    return getchar() != EOF;
}

static int children(void)
{
    start_wrapped_port(1);
    for (int round = 0; round < 10; round++) {
        int status;
        forward(0, 10, BURST, NULL);
        pid_t child = fork();
        if (child == 0)
            exit(3);
        CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 3);
        CHECK(system("true") == 0);
    }
    return 0;
}

static uint16_t source(struct rte_graph *graph, struct rte_node *node, __rte_unused void **objects,
                       __rte_unused uint16_t count)
{
    if (node->ctx[0]++ % 2)
        return 0;
    void *packets[BATCH] = {0};
    rte_node_enqueue(graph, node, 0, packets, BATCH);
    return BATCH;
}

static int odd_turns, even_turns;
static uint16_t even(struct rte_graph *graph, struct rte_node *node, void **objects, uint16_t count);

/* These two take each other's place, and hand nothing on. */
static uint16_t odd(__rte_unused struct rte_graph *graph, struct rte_node *node, __rte_unused void **objects,
                    __rte_unused uint16_t count)
{
    node->process = even;
    odd_turns++;
    return 0;
}

static uint16_t even(__rte_unused struct rte_graph *graph, struct rte_node *node, __rte_unused void **objects,
                     __rte_unused uint16_t count)
{
    node->process = odd;
    even_turns++;
    return 0;
}

static struct rte_node_register source_node = {
    .name = "source", .flags = RTE_NODE_SOURCE_F, .process = source, .nb_edges = 1, .next_nodes = {"flip"}};
static struct rte_node_register flip_node = {.name = "flip", .process = odd};
RTE_NODE_REGISTER(source_node);
RTE_NODE_REGISTER(flip_node);

static struct rte_graph *make_graph(const char *name)
{
    const char *first_node = "source";
    struct rte_graph_param nodes = {.nb_node_patterns = 1, .node_patterns = &first_node};
    CHECK(rte_graph_create(name, &nodes) != RTE_GRAPH_ID_INVALID);
    return rte_graph_lookup(name);
}

static int graphs(void)
{
    for (int round = 0; round < 6; round++) {
        const char *name = round % 2 ? "one" : "other";
        struct rte_graph *graph = make_graph(name);
        WAIT_UNTIL(is_stub(rte_graph_node_get_by_name(name, "source")->process) &&
                   is_stub(rte_graph_node_get_by_name(name, "flip")->process));
        for (int walk = 0; walk < 200; walk++)
            rte_graph_walk(graph);
        CHECK(rte_graph_destroy(graph->id) == 0);
    }
    CHECK(odd_turns == 300 && even_turns == 300);
    return 0;
}

/* The graph is for an lcore that has no source node, and walks only what others hand it. */
static int sourceless(void)
{
    void *packets[BATCH] = {0};
#if RTE_VERSION >= RTE_VERSION_NUM(23, 7, 0, 0)
    CHECK(rte_graph_model_mcore_dispatch_node_lcore_affinity_set("source", 1) == 0);
    struct rte_graph *graph = make_graph("graph");
    CHECK(rte_graph_worker_model_set(RTE_GRAPH_MODEL_MCORE_DISPATCH) == 0);
    CHECK(rte_graph_model_mcore_dispatch_core_bind(graph->id, 0) == 0 && graph->head == 0);
#else
    /* This is all that the mcore model of later releases changes. */
    struct rte_graph *graph = make_graph("graph");
    graph->head = 0;
#endif
    struct rte_node *first = rte_graph_node_get_by_name("graph", "source");
    WAIT_UNTIL(is_stub(rte_graph_node_get_by_name("graph", "flip")->process));
    for (int walk = 0; walk < 100; walk++) {
        rte_node_enqueue(graph, first, 0, packets, BATCH);
        rte_graph_walk(graph);
    }
    return 0;
}

/* Graphs come and go as fast as they can, under the scans. */
static int churn(void)
{
    for (int round = 0; round < 3000; round++) {
        struct rte_graph *graph = make_graph("graph");
        for (int walk = 0; walk < 200; walk++)
            rte_graph_walk(graph);
        CHECK(rte_graph_destroy(graph->id) == 0);
    }
    CHECK(odd_turns == 150000 && even_turns == 150000);
    return 0;
}

/* For each line of its input, it waits until its source has a stub (`+`) or has none. */
static int on_demand(void)
{
    struct rte_graph *graph = make_graph("graph");
    struct rte_node *node = rte_graph_node_get_by_name("graph", "source");
    for (char line[8]; puts("ready"), fflush(stdout), fgets(line, sizeof line, stdin);) {
        WAIT_UNTIL(line[0] == '+' ? is_stub(node->process) : node->process == source);
        for (int walk = 0; walk < 200; walk++)
            rte_graph_walk(graph);
    }
    return 0;
}

int main(int argc, char **argv)
{
    const struct {
        const char *name;
        int (*run)(void);
    } scenarios[] = {
        {"unmeasured", unmeasured}, {"queues", queues},           {"faults", faults},
        {"cleanup", cleanup},       {"daemon-late", daemon_late}, {"daemon-early", hundred_bursts},
        {"children", children},     {"graphs", graphs},           {"churn", churn},
        {"on-demand", on_demand},   {"bursts", hundred_bursts},   {"no-report", without_report},
        {"drop-root", drop_root},   {"first", first_bursts},      {"ended", ended_in_a_burst},
        {"sourceless", sourceless},
    };
    const char *name = argv[argc - 1];
    CHECK(strcmp(name, "daemon-early") != 0 || daemon(0, 1) == 0);
    /* As a daemon would. */
    if (strcmp(name, "drop-root") == 0)
        closefrom(STDERR_FILENO + 1);
    rte_openlog_stream(stderr);
    CHECK(rte_eal_init(argc - 1, argv) >= 0);
    for (size_t index = 0; index < RTE_DIM(scenarios); index++)
        if (!strcmp(name, scenarios[index].name))
            return scenarios[index].run();
    return EXIT_FAILURE;
}
