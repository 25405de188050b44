/* The example's router, driven by lines on standard input. Each answer ends with a NUL.
 *
 *     attach | detach   on every lcore
 *     walk N            on every lcore; answers the packets sent and the seconds taken
 *     counts            DPDK's own, as JSON
 *     anything else     a perfmon command
 */
#include <inttypes.h>
#include <perfmon_dpdk.h>
#include <string.h>

#include "../../ffi/examples/dpdk_router.h"

static int attach(void *perfmon)
{
    require(perfmon_dpdk_attach(perfmon, router_graph()) == 0, "attach");
    return 0;
}

static int detach(__rte_unused void *nothing)
{
    perfmon_dpdk_detach(router_graph());
    return 0;
}

static int walk(void *walks)
{
    struct rte_graph *graph = router_graph();
    for (long left = *(long *)walks; left > 0; left--)
        rte_graph_walk(graph);
    return 0;
}

static void on_every_lcore(lcore_function_t *work, void *argument)
{
    rte_eal_mp_remote_launch(work, argument, CALL_MAIN);
    rte_eal_mp_wait_lcore();
}

/* By the port's own counter. */
static uint64_t packets_sent(void)
{
    struct rte_eth_stats stats;
    require(rte_eth_stats_get(rte_eth_dev_count_avail() - 1, &stats) == 0, "read a port's counters");
    return stats.opackets;
}

static void print_counts(void)
{
    const char *comma = "[";
    for (unsigned lcore = 0; lcore < rte_lcore_count(); lcore++) {
        struct rte_graph *graph = router_graphs[lcore];
        struct rte_node *node;
        rte_graph_off_t offset;
        rte_node_t count;
        rte_graph_foreach_node(count, offset, graph, node) {
            printf("%s{\"instance\": \"%s\", \"node\": \"%s\", \"packets\": %" PRIu64 ", \"calls\": %" PRIu64
                   ", \"process\": %" PRIu64 "}",
                   comma, graph->name, node->name, node->total_objs, node->total_calls, node->process_u64);
            comma = ",";
        }
    }
    printf("]");
}

int main(int argc, char **argv)
{
    rte_openlog_stream(stderr);
    router_start(argc, argv);
    perfmon_t *perfmon = perfmon_new();
    char line[256], *text;
    long walks;
    while (fgets(line, sizeof line, stdin)) {
        if (!strcmp(line, "attach\n")) {
            on_every_lcore(attach, perfmon);
        } else if (!strcmp(line, "detach\n")) {
            on_every_lcore(detach, NULL);
        } else if (!strcmp(line, "counts\n")) {
            print_counts();
        } else if (sscanf(line, "walk %ld", &walks) == 1) {
            uint64_t sent = packets_sent(), start = rte_get_timer_cycles();
            on_every_lcore(walk, &walks);
            double seconds = (double)(rte_get_timer_cycles() - start) / (double)rte_get_timer_hz();
            printf("[%" PRIu64 ", %.9f]", packets_sent() - sent, seconds);
        } else {
            if (perfmon_command(perfmon, line, &text) < 0)
                rte_exit(EXIT_FAILURE, "%s\n", text);
            fputs(text, stdout);
            perfmon_string_free(text);
        }
        putchar(0);
        fflush(stdout);
    }
    perfmon_free(perfmon);
    return EXIT_SUCCESS;
}
