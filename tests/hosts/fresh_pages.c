/* Nodes that touch 0, 1 and 2 fresh pages for each packet, measured without privilege.
 *
 *     fresh_pages WORDS    runs `perfmon start bundle WORDS`, and prints the JSON or the error
 */
#define _GNU_SOURCE
#include <perfmon.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { NOBODY = 65534, ROUNDS = 300, LARGEST_BATCH = 8 };

int main(int argc, char **argv)
{
    /* Changing user makes a process undumpable, and then it may not count its other threads. */
    if (argc != 2 || (geteuid() == 0 && (setuid(NOBODY) != 0 || prctl(PR_SET_DUMPABLE, 1) != 0)))
        return EXIT_FAILURE;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), size = page * 3 * LARGEST_BATCH * ROUNDS;
    volatile char *fresh = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)fresh, size, MADV_NOHUGEPAGE);

    perfmon_t *perfmon = perfmon_new();
    perfmon_node_register(perfmon, "touch-0");
    perfmon_node_register(perfmon, "touch-1");
    perfmon_node_register(perfmon, "touch-2");
    perfmon_worker_t *worker = perfmon_worker_attach(perfmon, "w0");
    char line[256], *text;
    snprintf(line, sizeof line, "perfmon start bundle %s", argv[1]);
    if (perfmon_command(perfmon, line, NULL) != 0) {
        puts(perfmon_last_error());
        return EXIT_SUCCESS;
    }
    for (uint32_t round = 0; round < ROUNDS; round++) {
        for (uint32_t node = 0; node < 3; node++) {
            const uint32_t packets = 1 + round % LARGEST_BATCH;
            perfmon_dispatch_begin(worker, node);
            for (uint32_t i = 0; i < node * packets; i++, fresh += page)
                *fresh = 1;
            perfmon_dispatch_end(worker, packets);
        }
    }
    perfmon_command(perfmon, "show perfmon statistics json", &text);
    fputs(text, stdout);
    perfmon_string_free(text);
    perfmon_free(perfmon);
    return EXIT_SUCCESS;
}
