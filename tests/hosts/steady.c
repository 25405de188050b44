/* A host whose nodes are chains of multiplications, so that their time hardly depends on what else
 * the machine does. A call is a fixed part and a part for each packet.
 *
 *     steady SOCKET BATCH [SLOWER...]    each SLOWER is a node that then does 10% more
 */
#include <perfmon.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NODES = 3, LONGEST_SECONDS = 60 };

/* A loop that crosses a cache line waits for its instructions, and so for the core's other thread. */
__attribute__((noipa, aligned(64))) static uint64_t multiply(uint64_t chain, uint32_t links)
{
    for (; links; links--) {
        chain *= chain;
        __asm__ volatile("" : "+r"(chain));
    }
    return chain;
}

int main(int argc, char **argv)
{
    static const char *const names[NODES] = {"input", "lookup", "output"};
    static const uint32_t each_packet[NODES] = {12, 30, 6};
    if (argc < 3)
        return EXIT_FAILURE;
    const uint32_t batch = (uint32_t)atoi(argv[2]);
    perfmon_t *perfmon = perfmon_new();
    uint32_t links[NODES];
    for (int node = 0; node < NODES; node++) {
        int is_slower = 0;
        for (int word = 3; word < argc; word++)
            is_slower |= strcmp(argv[word], names[node]) == 0;
        links[node] = (200 + each_packet[node] * batch) * (is_slower ? 110 : 100) / 100;
        perfmon_node_register(perfmon, names[node]);
    }
    perfmon_worker_t *worker = perfmon_worker_attach(perfmon, "w0");
    if (perfmon_listen(perfmon, argv[1]) != 0)
        return EXIT_FAILURE;
    alarm(LONGEST_SECONDS);
    for (uint64_t chain = 3;;) {
        for (uint32_t node = 0; node < NODES; node++) {
            perfmon_dispatch_begin(worker, node);
            chain = multiply(chain, links[node]);
            perfmon_dispatch_end(worker, batch);
        }
    }
}
