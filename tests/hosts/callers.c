/* A host whose stacks are known. Its node `acl` calls one helper from two places, 3 : 1.
 *
 *     callers SOCKET [MODE [NUMBER [COMMAND...]]]
 *
 * With a command, it runs that and then ends.
 *
 * call      dispatches through perfmon_dispatch_call
 * deep      the node has NUMBER KiB of its own on the stack
 * sparse    the same, but it uses only their first byte
 * aligned   it aligns its stack for vectors, and is reached through a signal's handler
 * varied    it takes another way to the helper each time
 * blind     it is called through assembly that has no unwind table
 * two       a cheap node, `output`, follows it
 * copy      the same, and it spends its time in the C library
 * brief     each worker lives for NUMBER calls
 * chroot    the host changes its root to an empty folder
 * swap      nodes `first` and `second` each load their own library, for NUMBER calls
 * compiled  the node runs code that is in no file, and names it as perf asks
 */
#include <alloca.h>
#include <dlfcn.h>
#include <perfmon.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))
/* So that the call before it is no jump. */
#define RETURN_HERE __asm__ volatile("")

enum { BATCH = 32, LINKS = 2000, LONGEST_SECONDS = 120 };

static perfmon_t *perfmon;
static const char *mode = "", *folder;
static long number;
static bool is_sparse;
static uint64_t state = 3;

APART static void helper(uint32_t parts)
{
    uint64_t chain = state | 1;
    for (uint32_t links = parts * LINKS; links; links--) {
        chain *= chain;
        __asm__ volatile("" : "+r"(chain));
    }
    state += chain;
}

APART static void classify(void)
{
    helper(3); /* CLASSIFY */
    RETURN_HERE;
}

APART static void rewrite(void)
{
    helper(number < 0 ? 8 : 1);
    RETURN_HERE;
}

APART static uintptr_t acl_node(void *a, void *b, void *c)
{
    (void)a, (void)b, (void)c;
    classify();
    rewrite();
    return BATCH;
}

APART static uintptr_t deep_node(void *a, void *b, void *c)
{
    volatile char *own = alloca((size_t)number << 10);
    for (long place = 0; place < number << 10; place += is_sparse ? 1 << 20 : 1024)
        own[place] = 1;
    return acl_node(a, b, c) + (uintptr_t)own[0] - 1;
}

APART static void on_signal(int signal)
{
    __attribute__((aligned(64))) volatile char vector[64];
    volatile char *more = alloca((size_t)signal);
    vector[0] = more[0] = 0;
    for (int turn = 0; turn < 20; turn++)
        state += acl_node(NULL, NULL, NULL) + (uint64_t)vector[0];
}

APART static uintptr_t aligned_node(void *a, void *b, void *c)
{
    (void)a, (void)b, (void)c;
    raise(SIGUSR1);
    return BATCH;
}

APART static void branch(uint32_t way)
{
    if (way <= 1)
        helper(2);
    else if (way & 1) {
        branch(way >> 1);
        __asm__ volatile("nop");
    } else {
        branch(way >> 1);
        RETURN_HERE;
    }
}

APART static uintptr_t varied_node(void *a, void *b, void *c)
{
    (void)a, (void)b, (void)c;
    branch((uint32_t)random() | 1u << 31);
    return BATCH;
}

APART static uintptr_t copy_node(void *a, void *b, void *c)
{
    static char packets[2][1 << 16];
    (void)a, (void)b, (void)c;
    memcpy(packets[0], packets[1], sizeof *packets - (size_t)number); /* COPY */
    __asm__ volatile("" : : "r"(packets) : "memory");
    return 1;
}

uintptr_t without_a_table(void (*function)(void));
__asm__(".text\n.globl without_a_table\nwithout_a_table:\n"
#ifdef __x86_64__
        "push %rbx\ncall *%rdi\npop %rbx\nret"
#else
        "stp x29, x30, [sp, -16]!\nblr x0\nldp x29, x30, [sp], 16\nret"
#endif
);

APART static uintptr_t blind_node(void *a, void *b, void *c)
{
    (void)a, (void)b, (void)c;
    without_a_table(classify);
    return BATCH;
}

static perfmon_node_function_t compile(void)
{
    /* It counts down from 16,384, and returns 32. */
#ifdef __x86_64__
    static const unsigned char code[] = {0xb8, 0, 0x40, 0, 0, 0xff, 0xc8, 0x75, 0xfc, 0xb0, BATCH, 0xc3};
#else
    static const uint32_t code[] = {0x52880000, 0x71000400, 0x54ffffe1, 0x52800400, 0xd65f03c0};
#endif
    char *page = mmap(NULL, sizeof code, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
    __builtin___clear_cache(memcpy(page, code, sizeof code), page + sizeof code);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx compiled filter\n", (unsigned long)page, sizeof code);
    fclose(map);
    return (perfmon_node_function_t)page;
}

static bool is(const char *name) { return strcmp(mode, name) == 0; }

APART static void *work(void *unused)
{
    perfmon_worker_t *worker = perfmon_worker_attach(perfmon, "w0");
    const perfmon_node_function_t node = is("deep")       ? deep_node
                                         : is_sparse      ? deep_node
                                         : is("aligned")  ? aligned_node
                                         : is("varied")   ? varied_node
                                         : is("blind")    ? blind_node
                                         : is("copy")     ? copy_node
                                         : is("compiled") ? compile()
                                                          : acl_node;
    const bool calls = is("call"), is_brief = is("brief"), has_output = is("two") || is("copy");
    for (long call = 0; !is_brief || call < number; call++) {
        if (calls) {
            perfmon_dispatch_call(NULL, NULL, NULL, worker, 0, node);
        } else {
            perfmon_dispatch_begin(worker, 0);
            perfmon_dispatch_end(worker, (uint32_t)node(NULL, NULL, NULL));
        }
        if (has_output) {
            perfmon_dispatch_begin(worker, 1);
            for (volatile int step = 0; step < 100; step++) {}
            perfmon_dispatch_end(worker, BATCH);
        }
    }
    perfmon_worker_detach(worker);
    return unused;
}

static void swap(void)
{
    static const char *const names[] = {"first", "second"};
    const int nodes[] = {perfmon_node_register(perfmon, names[0]), perfmon_node_register(perfmon, names[1])};
    perfmon_worker_t *worker = perfmon_worker_attach(perfmon, "w0");
    for (int turn = 0;; turn ^= 1) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%s.so", folder, names[turn]);
        void *library = dlopen(path, RTLD_NOW);
        void (*plugin_work)(void) = (void (*)(void))dlsym(library, "plugin_work");
        for (long call = 0; call < number; call++) {
            perfmon_dispatch_begin(worker, (uint32_t)nodes[turn]);
            plugin_work();
            perfmon_dispatch_end(worker, BATCH);
        }
        dlclose(library);
    }
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return EXIT_FAILURE;
    char *own = strdup(argv[1]);
    *strrchr(own, '/') = 0;
    folder = own, mode = argc > 2 ? argv[2] : "", number = argc > 3 ? atol(argv[3]) : 0;
    is_sparse = is("sparse");
    signal(SIGUSR1, on_signal);
    alarm(LONGEST_SECONDS);
    perfmon = perfmon_new();
    perfmon_node_register(perfmon, "acl");
    perfmon_node_register(perfmon, "output");
    if (is("chroot") && (chroot(folder) || chdir("/")))
        return EXIT_FAILURE;
    if (perfmon_listen(perfmon, is("chroot") ? strrchr(argv[1], '/') : argv[1]) != 0)
        return EXIT_FAILURE;
    if (is("swap"))
        swap();
    for (;;) {
        pthread_t thread;
        int child, status;
        if (pthread_create(&thread, NULL, work, NULL))
            return EXIT_FAILURE;
        if (argc > 4)
            return posix_spawnp(&child, argv[4], NULL, NULL, argv + 4, NULL) || waitpid(child, &status, 0) < 0 || status;
        pthread_join(thread, NULL);
    }
}
