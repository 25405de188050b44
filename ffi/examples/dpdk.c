/* A DPDK forwarder that the `perfmon` program can measure. It runs until Ctrl-C.
 *
 *     cc -O2 -DALLOW_EXPERIMENTAL_API dpdk.c $(pkg-config --cflags --libs perfmon libdpdk) -o forwarder
 *     ./forwarder DPDK_OPTIONS [-- SOCKET]
 */
#include <perfmon_dpdk.h>
#include <signal.h>

#include "dpdk_router.h"

static int is_stopping;

static void stop(__rte_unused int signal)
{
    __atomic_store_n(&is_stopping, 1, __ATOMIC_RELAXED);
}

static int forward(void *perfmon)
{
    struct rte_graph *graph = router_graph();
    int status = perfmon_dpdk_attach(perfmon, graph);
    if (status < 0)
        fprintf(stderr, "%s is not measured: code %d\n", graph->name, status);

    while (!__atomic_load_n(&is_stopping, __ATOMIC_RELAXED))
        rte_graph_walk(graph);

    perfmon_dpdk_detach(graph);
    return 0;
}

int main(int argc, char **argv)
{
    const char *socket = argv[router_start(argc, argv) + 1];
    signal(SIGINT, stop);
    signal(SIGTERM, stop);

    perfmon_t *perfmon = perfmon_new();
    if (perfmon_listen(perfmon, socket) < 0)
        rte_exit(EXIT_FAILURE, "%s\n", perfmon_last_error());

    rte_eal_mp_remote_launch(forward, perfmon, CALL_MAIN);
    rte_eal_mp_wait_lcore();
    perfmon_free(perfmon);
    return EXIT_SUCCESS;
}
