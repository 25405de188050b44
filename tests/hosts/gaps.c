/* Preloaded into a dataplane, this times the gaps between its worker's loops, with no help from perfmon.
 * It stands in for a function that the worker calls in each loop. The file $GAPS gets two numbers:
 * the longest gap in nanoseconds, which the reader may reset, and the number of loops. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* A control thread may make a few such calls too. */
enum { CALLS_OF_A_WORKER = 1000 };

static volatile struct { uint64_t longest, loops; } *shared;
static void (*put_next_frame)(void *, void *, uint32_t, uint32_t);

__attribute__((constructor)) static void map_the_file(void)
{
    int file = open(getenv("GAPS"), O_RDWR);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        abort();
    close(file);
    put_next_frame = dlsym(RTLD_NEXT, "vlib_put_next_frame");
}

static void note_a_loop(void)
{
    static __thread uint64_t last, calls;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    uint64_t now = time.tv_sec * 1000000000ull + time.tv_nsec;
    if (++calls > CALLS_OF_A_WORKER) {
        if (now - last > shared->longest)
            shared->longest = now - last;
        shared->loops++;
    }
    last = now;
}

/* DPDK's pcap port polls with one of these two. Here it never gets a packet. */
const void *pcap_next(void)
{
    note_a_loop();
    return NULL;
}

int pcap_next_ex(void)
{
    note_a_loop();
    return 0;
}

void vlib_put_next_frame(void *main, void *node, uint32_t next, uint32_t left)
{
    note_a_loop();
    put_next_frame(main, node, next, left);
}
