/* A host on CPU 0, beside another program that spins on the tickless CPU 1.
 *
 * Each argument is an event to profile for a while, and gets a line of JSON: the neighbour's ticks
 * meanwhile, and how many of perfmon's threads could have run on its CPU. Then comes the profile.
 * The argument "frequency" opens such an event without perfmon, to show that it brings the tick back. */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "perfmon.h"

static const struct sockaddr_un ADDRESS = {AF_UNIX, "socket"};
static perfmon_t *perfmon;

static void run_on(int first, int last)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(first, &cpus);
    CPU_SET(last, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus))
        err(1, "sched_setaffinity");
}

static void *work(void *unused)
{
    perfmon_worker_t *worker = perfmon_worker_attach(perfmon, "w0");
    for (volatile char *page = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);;) {
        perfmon_dispatch_begin(worker, 0);
        *page = 1;
        madvise((void *)page, 1, MADV_DONTNEED);
        for (volatile int lap = 0; lap < 20000; lap++)
            ;
        perfmon_dispatch_end(worker, 1);
    }
    return unused;
}

static long neighbours_ticks(void)
{
    FILE *table = fopen("/proc/interrupts", "r");
    long ticks = -1;
    for (char line[256]; table && fgets(line, sizeof line, table);)
        if (strstr(line, "arch_timer"))
            sscanf(line, "%*s %*d %ld", &ticks);
    if (ticks < 0)
        errx(1, "there is no timer in /proc/interrupts");
    fclose(table);
    return ticks;
}

static int intruders(void)
{
    int count = 0;
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *thread; (thread = readdir(threads));) {
        cpu_set_t cpus;
        int tid = atoi(thread->d_name);
        count += tid && sched_getaffinity(tid, sizeof cpus, &cpus) == 0 && CPU_ISSET(1, &cpus);
    }
    closedir(threads);
    return count;
}

static const char *ask(FILE *connection, const char *line, const char *word)
{
    static char answer[1 << 20];
    int code;
    size_t length;
    if (dprintf(fileno(connection), "%s %s\n", line, word) < 0 || !fgets(answer, 64, connection) ||
        sscanf(answer, "%d %zu", &code, &length) != 2 || length >= sizeof answer)
        errx(1, "no answer to %s", line);
    answer[fread(answer, 1, length, connection)] = '\0';
    if (code != 0)
        errx(1, "%s: %s", line, answer);
    return answer;
}

static void observe(FILE *connection)
{
    long before = neighbours_ticks();
    for (int look = 0; look < 8; look++) {
        if (connection)
            ask(connection, "show perfmon samples", "");
        usleep(250000);
    }
    printf("{\"ticks\": %ld, \"intruders\": %d}\n", neighbours_ticks() - before, intruders());
}

int main(int argc, char **argv)
{
    pid_t neighbour = fork();
    if (neighbour == 0)
        for (run_on(1, 1);;)
            ;
    /* As a program is started where nothing but nohz_full keeps it from CPU 1. */
    run_on(0, 1);
    perfmon = perfmon_new();
    run_on(0, 0);
    perfmon_node_register(perfmon, "node");
    pthread_create(&(pthread_t){0}, NULL, work, NULL);
    sleep(1);
    FILE *connection = fdopen(socket(AF_UNIX, SOCK_STREAM, 0), "r");
    if (perfmon_listen(perfmon, ADDRESS.sun_path) || connect(fileno(connection), &ADDRESS, sizeof ADDRESS))
        errx(1, "cannot connect");
    ask(connection, "perfmon observe", "test");

    for (char **event = argv + 1; event < argv + argc; event++) {
        if (strcmp(*event, "frequency") == 0) {
            struct perf_event_attr attr = {.size = sizeof attr, .freq = 1, .sample_freq = 100, .exclude_kernel = 1};
            int descriptor = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
            observe(NULL);
            close(descriptor);
            continue;
        }
        ask(connection, "perfmon sample rate 200", *event);
        observe(connection);
        puts(ask(connection, "show perfmon samples", ""));
        ask(connection, "perfmon reset", "");
    }
    kill(neighbour, SIGKILL);
    return 0;
}
