/* A host with two nodes of known work, and changes that cost it throughput in ways that a node's usual
 * call does not show.
 *
 *     gate SOCKET CHANGE
 *
 * none       It always has a batch of 32.
 * between    The same, with new work between its nodes.
 * phases     The same, and both nodes are twice as slow for 55% of each second.
 * paced      It is offered a steady rate, which is 28% of what it can take.
 * fourfold   The same rate, and one node does four times the work.
 */
#include <perfmon.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { A_CALL = 300, INPUT = 20, LOOKUP = 100, BETWEEN = 92, BATCH = 32, MOST = 256, RING = 1024, LONGEST_SECONDS = 60 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void work(uint32_t links)
{
    for (uint64_t chain = 3; links > 0; links--) {
        chain *= chain;
        __asm__ volatile("" : "+r"(chain));
    }
}

/* The packets a second that it can take unchanged, in its largest batches. */
static double capacity(void)
{
    double shortest = 1;
    for (int turn = 0; turn < 100; turn++) {
        const double began = now();
        work(2 * A_CALL + MOST * (INPUT + LOOKUP));
        const double time = now() - began;
        shortest = time < shortest ? time : shortest;
    }
    return MOST / shortest;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return EXIT_FAILURE;
    const bool has_between = !strcmp(argv[2], "between"), has_phases = !strcmp(argv[2], "phases");
    const bool is_fourfold = !strcmp(argv[2], "fourfold"), is_paced = is_fourfold || !strcmp(argv[2], "paced");
    const double rate = 0.28 * capacity(), began = now();
    perfmon_t *perfmon = perfmon_new();
    const uint32_t input = (uint32_t)perfmon_node_register(perfmon, "input");
    const uint32_t lookup = (uint32_t)perfmon_node_register(perfmon, "lookup");
    perfmon_worker_t *worker = perfmon_worker_attach(perfmon, "w0");
    if (perfmon_listen(perfmon, argv[1]) != 0)
        return EXIT_FAILURE;
    alarm(LONGEST_SECONDS);
    for (uint64_t taken = 0;;) {
        const double time = now() - began;
        const uint64_t due = (uint64_t)(time * rate);
        taken = due > taken + RING ? due - RING : taken;
        const uint32_t packets = !is_paced ? BATCH : due - taken > MOST ? MOST : (uint32_t)(due - taken);
        const uint32_t slowness = has_phases && (uint64_t)(1000 * time) % 1000 < 550 ? 2 : 1;
        taken += is_paced ? packets : 0;

        perfmon_dispatch_begin(worker, input);
        work(slowness * (A_CALL + packets * INPUT));
        perfmon_dispatch_end(worker, packets);
        if (packets == 0)
            continue;
        perfmon_dispatch_begin(worker, lookup);
        work(slowness * (A_CALL + packets * LOOKUP * (is_fourfold ? 4 : 1)));
        perfmon_dispatch_end(worker, packets);
        work(has_between ? packets * BETWEEN : 0);
    }
}
