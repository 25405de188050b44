/* A C host: two nodes, one worker, and the commands given from code.
 *
 *     cc host.c $(pkg-config --cflags --libs perfmon) -o host
 *     ./host [BUNDLE]
 */
#include <perfmon.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 256, ROUNDS = 10000, ROUTES = 1 << 22 };

static uint32_t addresses[BATCH];
static uint16_t next_hops[ROUTES];
static volatile uint32_t last_hop;

static uint32_t input(void)
{
    static uint32_t random = 1;
    for (int i = 0; i < BATCH; i++)
        addresses[i] = random = random * 1664525 + 1013904223;
    return BATCH;
}

static uint32_t lookup(uint32_t packets)
{
    for (uint32_t i = 0; i < packets; i++)
        last_hop = next_hops[addresses[i] >> 10];
    return packets;
}

static void command(perfmon_t *perfmon, const char *line)
{
    char *text;
    int32_t status = perfmon_command(perfmon, line, &text);
    if (status < 0) {
        fprintf(stderr, "%s\n", text);
        exit(EXIT_FAILURE);
    }
    fputs(text, stdout);
    perfmon_string_free(text);
}

int main(int argc, char **argv)
{
    perfmon_t *perfmon = perfmon_new();
    int32_t input_node = perfmon_node_register(perfmon, "input");
    int32_t lookup_node = perfmon_node_register(perfmon, "lookup");
    perfmon_worker_t *worker = perfmon_worker_attach(perfmon, "w0");
    if (input_node < 0 || lookup_node < 0 || !worker) {
        fprintf(stderr, "%s\n", perfmon_last_error());
        return EXIT_FAILURE;
    }
    for (int i = 0; i < ROUTES; i++)
        next_hops[i] = (uint16_t)i;

    /* With perfmon_listen(perfmon, NULL), an operator would type these in a shell. */
    char start[256];
    snprintf(start, sizeof start, "perfmon start bundle %s", argc > 1 ? argv[1] : "runtime");
    command(perfmon, start);

    for (int round = 0; round < ROUNDS; round++) {
        perfmon_dispatch_begin(worker, (uint32_t)input_node);
        uint32_t packets = input();
        perfmon_dispatch_end(worker, packets);

        perfmon_dispatch_begin(worker, (uint32_t)lookup_node);
        packets = lookup(packets);
        perfmon_dispatch_end(worker, packets);
    }

    command(perfmon, "perfmon stop");
    command(perfmon, "show perfmon statistics");
    perfmon_worker_detach(worker);
    perfmon_free(perfmon);
    return EXIT_SUCCESS;
}
