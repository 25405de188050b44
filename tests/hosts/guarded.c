/* A host that perfmon could harm. Its first argument is its socket, and the others are options:
 *
 *   filter=kill|trap   a seccomp filter does that for perf_event_open
 *   filter=other       it kills for a call that nobody makes
 *   filter=resources   it kills for the calls that change a thread's CPUs or priority, or unlock memory
 *   filter=tight       it kills for perf_event_open, for any ioctl, and for making a process
 *   launcher           the filter is there before the program starts, as a container's is
 *   workers=N nodes=N  so many of each; only the first node is called, and takes page faults
 *   passing=N          after SIGUSR1, so many more workers come and go, each under a new name
 *   forks=N            after SIGUSR1, it forks so often while another thread has the loader's lock
 *
 * It prints "done" after those. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "perfmon.h"

enum { PAGES = 100, LONGEST_SECONDS = 600 };

static perfmon_t *perfmon;
static char **options;
static atomic_int workers_attached, slows_loader, is_in_loader;

static const char *option(const char *name, const char *otherwise)
{
    for (char **word = options; *word; word++)
        if (strncmp(*word, name, strlen(name)) == 0)
            return *word + strlen(name);
    return otherwise;
}

static void forbid(int call, unsigned action)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1),
        BPF_STMT(BPF_RET, action),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &(struct sock_fprog){4, steps}))
        err(1, "seccomp");
}

static void never_expected(int number)
{
    dprintf(STDOUT_FILENO, "signal %d\n", number);
}

typedef int visitor_fn(struct dl_phdr_info *, size_t, void *);

static int linger(struct dl_phdr_info *file, size_t size, void *context)
{
    (void)file, (void)size, (void)context;
    is_in_loader = 1;
    usleep(10000);
    is_in_loader = 0;
    return 1;
}

/* Stands in for the C library's, and holds its lock for longer. */
int dl_iterate_phdr(visitor_fn *visit, void *context)
{
    int (*own)(visitor_fn *, void *);
    *(void **)&own = dlsym(RTLD_NEXT, "dl_iterate_phdr");
    if (slows_loader)
        own(linger, NULL);
    return own(visit, context);
}

static void take_faults(perfmon_worker_t *worker)
{
    const size_t page = getpagesize();
    volatile char *fresh = mmap(NULL, PAGES * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    perfmon_dispatch_begin(worker, 0);
    for (size_t offset = 0; offset < PAGES * page; offset += page)
        fresh[offset] = 1;
    perfmon_dispatch_end(worker, PAGES);
    munmap((void *)fresh, PAGES * page);
}

static void *work(void *pause)
{
    char name[16];
    snprintf(name, sizeof name, "w%d", gettid());
    perfmon_worker_t *worker = perfmon_worker_attach(perfmon, name);
    for (workers_attached++;; usleep((uintptr_t)pause)) {
        take_faults(worker);
        perfmon_worker_idle(worker);
    }
    return NULL;
}

static void pass_by(int number)
{
    char name[24];
    snprintf(name, sizeof name, "passing%d", number);
    perfmon_worker_t *worker = perfmon_worker_attach(perfmon, name);
    take_faults(worker);
    perfmon_worker_detach(worker);
}

static void fork_under_the_loaders_lock(void)
{
    for (slows_loader = 1; !is_in_loader;)
        usleep(500);
    pid_t child = fork();
    if (child == 0) {
        alarm(10);
        _exit(!dlopen("libresolv.so.2", RTLD_NOW));
    }
    int status;
    if (waitpid(child, &status, 0) != child || status != 0)
        errx(1, "a child could not load a library");
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return EXIT_FAILURE;
    options = argv + 2;
    const char *filter = option("filter=", "");
    const int workers = atoi(option("workers=", "1")), forks = atoi(option("forks=", "0"));
    sigset_t go;
    sigemptyset(&go), sigaddset(&go, SIGUSR1), sigprocmask(SIG_BLOCK, &go, NULL);
    signal(SIGSYS, never_expected);
    if (!forks)
        signal(SIGCHLD, never_expected);
    if (!strcmp(filter, "kill") || !strcmp(filter, "trap"))
        forbid(SYS_perf_event_open, *filter == 'k' ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_TRAP);
    if (!strcmp(filter, "other"))
        forbid(SYS_swapon, SECCOMP_RET_KILL_PROCESS);
    if (!strcmp(filter, "resources")) {
        forbid(SYS_sched_setaffinity, SECCOMP_RET_KILL_PROCESS);
        forbid(SYS_sched_setscheduler, SECCOMP_RET_KILL_PROCESS);
        forbid(SYS_munlock, SECCOMP_RET_KILL_PROCESS);
    }
    if (!strcmp(filter, "tight")) {
        forbid(SYS_perf_event_open, SECCOMP_RET_KILL_PROCESS);
        forbid(SYS_ioctl, SECCOMP_RET_KILL_PROCESS);
        /* The C library makes threads with clone3. */
        forbid(SYS_clone, SECCOMP_RET_KILL_PROCESS);
    }
    if (option("launcher", NULL))
        return execl(argv[0], argv[0], argv[1], NULL);
    perfmon = perfmon_new();

    for (int node = 0, nodes = atoi(option("nodes=", "1")); node < nodes; node++) {
        char name[16];
        snprintf(name, sizeof name, "n%d", node);
        perfmon_node_register(perfmon, name);
    }
    for (int worker = 0; worker < workers; worker++)
        if (pthread_create(&(pthread_t){0}, NULL, work, (void *)((uintptr_t)workers * 3000)))
            errx(1, "cannot start a thread");
    while (workers_attached < workers)
        usleep(1000);
    if (perfmon_listen(perfmon, argv[1]) != 0)
        return EXIT_FAILURE;
    alarm(LONGEST_SECONDS);

    sigwait(&go, &(int){0});
    for (int number = 0, passing = atoi(option("passing=", "0")); number < passing; number++)
        pass_by(number);
    for (int number = 0; number < forks; number++)
        fork_under_the_loaders_lock();
    dprintf(STDOUT_FILENO, "done\n");
    for (;;)
        pause();
}
