/* A second file of dpdk_graphs.c's program, compiled as C++. */
#include <perfmon_dpdk.h>

extern "C" int attach_elsewhere(perfmon_t *perfmon, struct rte_graph *graph)
{
    return perfmon_dpdk_attach(perfmon, graph);
}

extern "C" void detach_elsewhere(struct rte_graph *graph)
{
    perfmon_dpdk_detach(graph);
}
