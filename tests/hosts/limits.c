/* Goes up to the limits on nodes and workers, and past them, under a cap on memory. */
#define _DEFAULT_SOURCE
#include <perfmon.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #condition, perfmon_last_error()), \
                    exit(EXIT_FAILURE)))

enum { NODES = 65536, WORKERS = 1024 };

static size_t lines_of(perfmon_t *perfmon, const char *command)
{
    char *text;
    size_t lines = 0;
    CHECK(perfmon_command(perfmon, command, &text) == 0);
    for (const char *c = text; *c; c++)
        lines += *c == '\n';
    perfmon_string_free(text);
    return lines;
}

static void dispatch(perfmon_worker_t *worker, uint32_t node)
{
    perfmon_dispatch_begin(worker, node);
    perfmon_dispatch_end(worker, 1);
}

static void most_nodes(void)
{
    perfmon_t *perfmon = perfmon_new();
    perfmon_worker_t *worker = perfmon_worker_attach(perfmon, "w0");
    CHECK(perfmon_command(perfmon, "perfmon start bundle runtime", NULL) == 0);
    for (int node = 0; node < NODES; node++) {
        char name[256];
        snprintf(name, sizeof name, "%0255d", node);
        CHECK(perfmon_node_register(perfmon, name) == node);
        dispatch(worker, (uint32_t)node);
    }
    CHECK(perfmon_node_register(perfmon, "one more") == PERFMON_STATUS_LIMIT);
    CHECK(lines_of(perfmon, "show perfmon statistics csv") == 1 + NODES);

    /* More workers' totals than the cap allows: the start fails, and the next one works. */
    CHECK(perfmon_command(perfmon, "perfmon reset", NULL) == 0);
    perfmon_worker_t *crowd[16];
    for (int i = 0; i < 16; i++)
        crowd[i] = perfmon_worker_attach(perfmon, "crowd");
    CHECK(perfmon_command(perfmon, "perfmon start bundle runtime", NULL) == PERFMON_STATUS_LIMIT);
    CHECK(strstr(perfmon_last_error(), "cannot map the totals"));
    for (int i = 0; i < 16; i++)
        perfmon_worker_detach(crowd[i]);
    CHECK(perfmon_command(perfmon, "perfmon start bundle runtime", NULL) == 0);
    perfmon_worker_detach(worker);
    perfmon_free(perfmon);
}

static void most_workers(void)
{
    static perfmon_worker_t *workers[WORKERS];
    perfmon_t *perfmon = perfmon_new();
    perfmon_node_register(perfmon, "node");
    CHECK(perfmon_command(perfmon, "perfmon start bundle runtime", NULL) == 0);
    for (int generation = 0; generation < 4; generation++) {
        for (int i = 0; i < WORKERS; i++) {
            char name[32];
            snprintf(name, sizeof name, "w%d-%d", generation, i);
            CHECK((workers[i] = perfmon_worker_attach(perfmon, name)) != NULL);
            dispatch(workers[i], 0);
        }
        CHECK(!perfmon_worker_attach(perfmon, "one more") && strstr(perfmon_last_error(), "1024"));
        for (int i = 0; i < WORKERS; i++)
            perfmon_worker_detach(workers[i]);
    }
    /* Workers that have left come to share a row, and none of their packets is lost. */
    char *text;
    CHECK(lines_of(perfmon, "show perfmon statistics csv") <= 1 + 2 * WORKERS);
    CHECK(perfmon_command(perfmon, "show perfmon statistics merged csv", &text) == 0);
    CHECK(strstr(text, "all,node,4096,4096"));
    perfmon_string_free(text);
    perfmon_free(perfmon);
}

/* A host that locks its memory, under a limit that leaves no room for a thread's stack. */
static void locked_memory(void)
{
    perfmon_t *perfmon = perfmon_new();
    char path[64];
    snprintf(path, sizeof path, "/tmp/perfmon-limits-%d.sock", (int)getpid());
    const struct rlimit locked = {1 << 16, 1 << 16};
    CHECK(setrlimit(RLIMIT_MEMLOCK, &locked) == 0);
    /* The limit does not hold for root. */
    CHECK(geteuid() != 0 || seteuid(65534) == 0);
    CHECK(mlockall(MCL_FUTURE) == 0);
    CHECK(perfmon_listen(perfmon, path) == PERFMON_STATUS_LIMIT);
    CHECK(strstr(perfmon_last_error(), "ulimit -l") && !strstr(perfmon_last_error(), "ulimit -u"));
    CHECK(munlockall() == 0 && perfmon_listen(perfmon, path) == 0);
    perfmon_free(perfmon);
}

int main(void)
{
    const struct rlimit memory = {1 << 30, 1 << 30}, seconds = {60, 60};
    CHECK(setrlimit(RLIMIT_AS, &memory) == 0 && setrlimit(RLIMIT_CPU, &seconds) == 0);
    most_nodes();
    most_workers();
    locked_memory();
    puts("within the limits");
    return EXIT_SUCCESS;
}
