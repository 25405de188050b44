/* The hook's instructions in whole functions, on the x86 model. Each argument is the words after
 * `perfmon start bundle` of a run whose samples to count. Each line is a case, a tab and a figure. */
#define _GNU_SOURCE
#include "single_step.h"

#include <perfmon.h>
#include <stdio.h>
#include <string.h>

/* As much of VPP as its wrapper uses, with the fields about as far apart. */
typedef uintptr_t uword;
typedef struct {
    char before[12];
    uint16_t n_vectors;
} vlib_frame_t;
typedef struct vlib_main vlib_main_t;
typedef struct vlib_node_runtime vlib_node_runtime_t;
typedef uword vlib_node_function_t(vlib_main_t *, vlib_node_runtime_t *, vlib_frame_t *);
struct vlib_main {
    char before[128];
    uint64_t cpu_time_last_node_dispatch;
    char between[1000];
    uint16_t thread_index;
    vlib_node_function_t *dispatch_wrapper_fn;
};
struct vlib_node_runtime {
    vlib_node_function_t *function;
    char between[32];
    uint32_t node_index;
    uint16_t state, n_next_nodes;
};
enum { VLIB_NODE_STATE_POLLING };

static uint64_t clib_cpu_time_now(void)
{
    return 0;
}

#include "../../ffi/vpp/wrapper.h"

#include "../../ffi/vpp/wrapper.c"

enum { NODES = 7 };

static perfmon_t *perfmon;

/* What a host has at hand when it dispatches. */
static struct context {
    perfmon_worker_t *worker;
    uint32_t node;
    uint32_t (*function)(void);
} contexts[NODES];
static vlib_main_t vm;
static vlib_node_runtime_t runtimes[NODES];
static double node_ns;

static OPAQUE uint32_t node(void)
{
    simulated_ns += node_ns;
    return 4;
}

static OPAQUE uword vpp_node(vlib_main_t *main, vlib_node_runtime_t *runtime, vlib_frame_t *given)
{
    (void)main, (void)runtime, (void)given;
    return 4;
}

/* The same frame as the next two have, so that only the hook differs. */
static OPAQUE void no_pair(struct context *context)
{
    context->function();
    __asm__ volatile("" : : "r"(context));
}

static OPAQUE void inline_pair(struct context *context)
{
    perfmon_dispatch_begin(context->worker, context->node);
    uint32_t packets = context->function();
    perfmon_dispatch_end(context->worker, packets);
}

static OPAQUE void exported_pair(struct context *context)
{
    (perfmon_dispatch_begin)(context->worker, context->node);
    uint32_t packets = context->function();
    (perfmon_dispatch_end)(context->worker, packets);
}

/* Three instructions with its return: a check of the counting itself. */
static OPAQUE void known(struct context *context)
{
    (void)context;
    __asm__ volatile("rdtsc\n\tnop" ::: "rax", "rdx");
}

static OPAQUE void nothing(struct context *context) { (void)context; }

static void (*volatile dispatch)(struct context *);
static vlib_frame_t frame = {.n_vectors = 4};

static void walk(long rounds)
{
    while (rounds--)
        for (int i = 0; i < NODES; i++)
            dispatch(&contexts[i]);
}

/* The first node is an input node, which has no frame. */
static void vpp_walk(long rounds)
{
    while (rounds--)
        for (int i = 0; i < NODES; i++)
            __atomic_load_n(&vm.dispatch_wrapper_fn, __ATOMIC_RELAXED)(&vm, &runtimes[i], i ? &frame : NULL);
}

/* Beyond the same function with no hook. */
static double steps_of_pair(void (*pair)(struct context *))
{
    dispatch = no_pair;
    double base = steps_a_round(walk, 10);
    dispatch = pair;
    return (steps_a_round(walk, 10) - base) / NODES;
}

/* From its first instruction to its return, without the node's. */
static double steps_of_wrapper(void)
{
    vm.dispatch_wrapper_fn = vpp_node;
    double base = steps_a_round(vpp_walk, 10);
    vm.dispatch_wrapper_fn = shim_wrappers[0];
    return (steps_a_round(vpp_walk, 10) - base) / NODES;
}

static char *command(const char *line)
{
    static char *text;
    perfmon_string_free(text);
    if (perfmon_command(perfmon, line, &text) != 0) {
        fprintf(stderr, "%s\n", text);
        exit(EXIT_FAILURE);
    }
    return text;
}

static void start(const char *bundle)
{
    char line[256];
    command("perfmon reset");
    snprintf(line, sizeof line, "perfmon start bundle %s", bundle);
    if (*bundle)
        command(line);
}

static long samples_so_far(void)
{
    static const char field[] = "\"measured\":";
    long samples = 0;
    for (char *text = command("show perfmon statistics json"); (text = strstr(text, field));)
        samples += strtol(text += strlen(field), NULL, 10);
    return samples;
}

/* All that the hook runs in a stretch of time, less its dispatches that were not measured, for each
 * sample. So upkeep is included. The stretch is some 20 ms under a budget, and shorter otherwise. */
static void count_a_sample(const char *bundle, double unmeasured)
{
    const long rounds = strstr(bundle, "budget") ? 600 : 300;
    start(bundle);
    node_ns = strstr(bundle, "budget") ? 5000 : 1000;
    dispatch = no_pair;
    double base = steps_a_round(walk, 10) * (double)rounds;
    dispatch = inline_pair;
    steps_of(walk, rounds / 2);
    long samples = -samples_so_far();
    double all = (double)steps_of(walk, rounds) - base;
    samples += samples_so_far();
    all -= (double)(rounds * NODES - samples) * unmeasured;
    printf("sample, %s\t%.1f\n", bundle, all / (double)samples);
    node_ns = 0;
}

int main(int argc, char **argv)
{
    perfmon = perfmon_new();
    perfmon_worker_t *worker = perfmon_worker_attach(perfmon, "w0");
    shim_tables.workers[0] = worker;
    shim_tables.node_count = NODES;
    for (uint32_t i = 0; i < NODES; i++) {
        const char name[] = {(char)('a' + i), 0};
        shim_tables.node_ids[i] = (uint32_t)perfmon_node_register(perfmon, name);
        contexts[i] = (struct context){worker, shim_tables.node_ids[i], node};
        runtimes[i] = (vlib_node_runtime_t){.function = vpp_node, .node_index = i, .n_next_nodes = 1};
    }
    printf("three instructions\t%.1f\n", steps_of_pair(known) - steps_of_pair(nothing) + 1);

    static const char *const cases[][2] = {
        {"stopped", ""},
        {"not measured", "page-faults type thread"},
        {"runtime", "runtime every 1"},
        {"two counters", "inst-and-clock every 1"},
    };
    double unmeasured = 0;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        start(cases[i][1]);
        double pair = steps_of_pair(inline_pair);
        unmeasured = i == 1 ? pair : unmeasured;
        printf("pair, %s\t%.1f\n", cases[i][0], pair);
        printf("exported pair, %s\t%.1f\n", cases[i][0], steps_of_pair(exported_pair));
        printf("VPP wrapper, %s\t%.1f\n", cases[i][0], steps_of_wrapper());
    }
    for (int i = 1; i < argc; i++)
        count_a_sample(argv[i], unmeasured);
    start("");
    command("perfmon watch stalls over 60000000");
    printf("pair, watch\t%.1f\n", steps_of_pair(inline_pair));
    vm.cpu_time_last_node_dispatch = __builtin_ia32_rdtsc();
    perfmon_worker_round(worker, vm.cpu_time_last_node_dispatch, &vm.cpu_time_last_node_dispatch);
    printf("VPP wrapper, watch\t%.1f\n", steps_of_wrapper());
    perfmon_worker_round(worker, vm.cpu_time_last_node_dispatch, NULL);
    perfmon_worker_detach(worker);
    perfmon_free(perfmon);
    return EXIT_SUCCESS;
}
