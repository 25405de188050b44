/* A host whose time and events are at known places. Three nodes and the loop around them share one
 * helper, 10 : 20 : 50 : 20.
 *
 *     profiled SOCKET [call] [faults] [idle] [events] [slower] [plugin=FILE]
 *
 * call     dispatches through perfmon_dispatch_call
 * faults   `acl` also takes one page fault a call
 * idle     `input` also polls in vain, for as long as it works
 * events   `acl` also runs a no-op that an emulated PMU counts as an event, once a packet
 * slower   `acl` also does as much again, in a function of its own
 * plugin   after a SIGUSR1, `output` also calls `plugin_work` of that library
 */
#include <dlfcn.h>
#include <perfmon.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { NODES = 3, BATCH = 32, LINKS = 100, LONGEST_SECONDS = 120 };

static bool has_faults, has_events, is_slower;
static volatile sig_atomic_t may_load;
static void (*plugin_work)(void);
static char *page;

static inline __attribute__((always_inline)) uint64_t hash_probe(uint64_t chain, uint32_t links)
{
    /* One line, so that every sample of the loop has it. */
    for (; links; links--) { chain *= chain; __asm__ volatile("" : "+r"(chain)); } /* HOT */
    return chain;
}

static uint64_t state = 3;

__attribute__((noipa)) static void shared_helper(uint32_t parts)
{
    /* The compiler moves this to a cold part, so the function has two ranges, as most real ones do. */
    if (parts == 0)
        abort();
    state = hash_probe(state, parts * LINKS);
}

__attribute__((noipa)) static void extra_work(void) { state = hash_probe(state | 1, 50 * LINKS); }

__attribute__((noipa)) static void touch_fresh_page(void)
{
    *(volatile char *)page = 1; /* FAULT */
    madvise(page, 1, MADV_DONTNEED);
}

__attribute__((noipa)) static void cause_events(void)
{
#ifdef __x86_64__
    for (int packet = 0; packet < BATCH; packet++)
        __asm__ volatile("nop %ebx");
#endif
}

static uintptr_t input(void *is_empty, void *b, void *c)
{
    (void)b, (void)c;
    shared_helper(10);
    return is_empty ? 0 : BATCH;
}

static uintptr_t output(void *a, void *b, void *c)
{
    (void)a, (void)b, (void)c;
    shared_helper(20);
    if (plugin_work)
        plugin_work();
    return BATCH;
}

static uintptr_t acl(void *a, void *b, void *c)
{
    (void)a, (void)b, (void)c;
    shared_helper(50);
    if (has_faults)
        touch_fresh_page();
    if (has_events)
        cause_events();
    if (is_slower)
        extra_work();
    return BATCH;
}

static const char *option(char **words, const char *start)
{
    for (; *words; words++)
        if (strncmp(*words, start, strlen(start)) == 0)
            return *words + strlen(start);
    return NULL;
}

static void allow_loading(int signal) { may_load = signal; }

int main(int argc, char **argv)
{
    static const char *const names[NODES] = {"input", "output", "acl"};
    static const perfmon_node_function_t functions[NODES] = {input, output, acl};
    if (argc < 2)
        return EXIT_FAILURE;
    char **options = argv + 2;
    const bool calls = option(options, "call"), is_idle = option(options, "idle");
    const char *plugin = option(options, "plugin=");
    has_faults = option(options, "faults"), has_events = option(options, "events");
    is_slower = option(options, "slower");
    page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGUSR1, allow_loading);

    perfmon_t *perfmon = perfmon_new();
    for (int node = 0; node < NODES; node++)
        perfmon_node_register(perfmon, names[node]);
    perfmon_worker_t *worker = perfmon_worker_attach(perfmon, "w0");
    if (perfmon_listen(perfmon, argv[1]) != 0)
        return EXIT_FAILURE;
    alarm(LONGEST_SECONDS);
    for (;;) {
        for (uint32_t turn = 0; turn < NODES + (uint32_t)is_idle; turn++) {
            const uint32_t node = turn % NODES;
            void *is_empty = turn == NODES ? worker : NULL;
            if (calls) {
                perfmon_dispatch_call(is_empty, NULL, NULL, worker, node, functions[node]);
            } else {
                perfmon_dispatch_begin(worker, node);
                const uint32_t packets = (uint32_t)functions[node](is_empty, NULL, NULL);
                perfmon_dispatch_end(worker, packets);
            }
        }
        shared_helper(20);
        if (may_load && plugin && !plugin_work)
            *(void **)&plugin_work = dlsym(dlopen(plugin, RTLD_NOW), "plugin_work");
    }
}
