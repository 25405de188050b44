/* The packets that VPP's nodes lose, by the names of their error counters.
 *
 * A counter's severity does not tell whether it counts a loss: "L2 input packets" is an error too.
 * What does is that the packet reaches the node `drop`, which is told the counter, or `punt` while
 * nothing takes its packets. Only sends and handoffs free packets by themselves. */
#include "shim.h"

#include <vnet/vnet.h>

enum { ERRORS = 1 << 16 };
_Static_assert(sizeof(vlib_error_t) == 2, "a thread has a count for each error");

/* By thread index. Each is its thread's to write. Only the pages in use become resident. */
static struct drop_counts {
    u64 all;
    u64 by_error[ERRORS];
} __attribute__((aligned(64))) **threads;
static bool is_following;

enum { DROP, PUNT };
static struct {
    u32 index;
    vlib_node_function_t *function;
} last_nodes[2];

static void count_frame(vlib_main_t *vm, vlib_frame_t *frame)
{
    if (!__atomic_load_n(&is_following, __ATOMIC_RELAXED))
        return;
    struct drop_counts *own = threads[vm->thread_index];
    const u32 *buffers = vlib_frame_vector_args(frame), count = frame->n_vectors;
    for (u32 first = 0, next; first < count; first = next) {
        const vlib_error_t error = vlib_get_buffer(vm, buffers[first])->error;
        for (next = first + 1; next < count && vlib_get_buffer(vm, buffers[next])->error == error; next++) {}
        __atomic_store_n(&own->by_error[error], own->by_error[error] + next - first, __ATOMIC_RELAXED);
    }
    __atomic_store_n(&own->all, own->all + count, __ATOMIC_RELEASE);
}

static uword count_and_drop(vlib_main_t *vm, vlib_node_runtime_t *node, vlib_frame_t *frame)
{
    count_frame(vm, frame);
    return last_nodes[DROP].function(vm, node, frame);
}

static uword count_and_punt(vlib_main_t *vm, vlib_node_runtime_t *node, vlib_frame_t *frame)
{
    if (!vm->os_punt_frame)
        count_frame(vm, frame);
    return last_nodes[PUNT].function(vm, node, frame);
}

static const struct {
    const char *name;
    vlib_node_function_t *function;
} WRAPPERS[] = {[DROP] = {"drop", count_and_drop}, [PUNT] = {"punt", count_and_punt}};

void shim_find_drop_nodes(void)
{
    vlib_main_t *vm = vlib_get_first_main();
    while (vec_len(threads) < vlib_get_n_threads()) {
        void *counts = mmap(NULL, sizeof **threads, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (counts == MAP_FAILED)
            return;
        vec_add1(threads, counts);
    }
    for (int last = DROP; last <= PUNT; last++) {
        const vlib_node_t *node = vlib_get_node_by_name(vm, (u8 *)WRAPPERS[last].name);
        if (!node)
            continue;
        last_nodes[last].index = node->index;
        last_nodes[last].function = vlib_node_get_runtime(vm, node->index)->function;
    }
}

void shim_wrap_drop_nodes(vlib_main_t *vm, bool is_on)
{
    for (int last = DROP; last <= PUNT; last++) {
        if (!last_nodes[last].function)
            continue;
        vlib_node_function_t *const functions[] = {last_nodes[last].function, WRAPPERS[last].function};
        vlib_node_runtime_t *runtime = vlib_node_get_runtime(vm, last_nodes[last].index);
        if (runtime->function == functions[!is_on])
            runtime->function = functions[is_on];
    }
}

void shim_follow_drop_node(bool is_on)
{
    if (is_following != is_on)
        __atomic_store_n(&is_following, is_on, __ATOMIC_RELAXED);
}

static const char *reason_of(const vlib_error_desc_t *error)
{
    return error->desc && *error->desc ? error->desc : "no reason";
}

static perfmon_drop_t *counter_for(const vlib_node_t *node, u32 kind, const char *reason)
{
    char place[256];
    snprintf(place, sizeof place, "%.*s", (int)vec_len(node->name), node->name);
    return perfmon_drop_register(shim_perfmon, place, kind, reason);
}

static bool has_any(const char *text, const char *const words[])
{
    for (; *words; words++)
        if (strcasestr(text, *words))
            return true;
    return false;
}

/* A packet that has been answered or learnt from is freed by `drop` too, with a counter that only
 * informs. But one that waits for a neighbour is lost, though its counter tells of the request. */
static bool only_informs(const vlib_node_t *node, const vlib_error_desc_t *error)
{
    static const char *const resolvers[] = {"ip4-arp", "ip4-glean", "ip6-discover-neighbor", "ip6-glean"};
    for (uword place = 0; place < ARRAY_LEN(resolvers); place++)
        if (vec_len(node->name) == strlen(resolvers[place]) && !memcmp(node->name, resolvers[place], vec_len(node->name)))
            return false;
    return error->severity == VL_COUNTER_SEVERITY_INFO;
}

static void pass_on_dropped(vlib_main_t *vm, u32 error, u64 packets)
{
    /* A node may pass a packet on with a counter of its success, which a later one that drops it leaves there. */
    static const char *const successes[] = {"permit", "no error", "good ", NULL};
    const u32 drop_node = last_nodes[DROP].index;
    const u32 index = error < vec_len(vm->node_main.node_by_error) ? vm->node_main.node_by_error[error] : drop_node;
    const vlib_node_t *node = vlib_get_node(vm, index);
    if (error - node->error_heap_index >= node->n_errors) {
        perfmon_drop_add(counter_for(vlib_get_node(vm, drop_node), PERFMON_DROP_KIND_DROPPED, "no reason"), packets);
        return;
    }
    const vlib_error_desc_t *described = &vm->error_main.counters_heap[error];
    if (only_informs(node, described))
        return;
    if (has_any(reason_of(described), successes)) {
        char reason[256];
        snprintf(reason, sizeof reason, "no reason: some node after %.*s", (int)clib_min(vec_len(node->name), 200u), node->name);
        perfmon_drop_add(counter_for(vlib_get_node(vm, drop_node), PERFMON_DROP_KIND_DROPPED, reason), packets);
    } else {
        perfmon_drop_add(counter_for(node, PERFMON_DROP_KIND_DROPPED, reason_of(described)), packets);
    }
}

static void read_drop_node(vlib_main_t *vm, bool is_first)
{
    /* By thread, and then by error: what has been passed on. The totals come apart. */
    static u64 **given, *given_all;
    for (int last = DROP; last <= PUNT; last++) {
        const bool is_wrapped =
            last_nodes[last].function && vlib_node_get_runtime(vm, last_nodes[last].index)->function == WRAPPERS[last].function;
        perfmon_mark_uncounted(shim_perfmon, WRAPPERS[last].name, PERFMON_DROP_KIND_DROPPED,
                               is_wrapped ? NULL : "the node has been given another function");
    }
    if (!vec_len(threads))
        return;
    const u32 errors = clib_clamp(vec_len(vm->node_main.node_by_error), 1, (u32)ERRORS);
    vec_validate(given, vec_len(threads) - 1);
    vec_validate(given_all, vec_len(threads) - 1);
    for (u32 thread = 0; thread < vec_len(threads); thread++) {
        const u64 all = __atomic_load_n(&threads[thread]->all, __ATOMIC_ACQUIRE);
        if (all == given_all[thread])
            continue;
        given_all[thread] = all;
        vec_validate(given[thread], errors - 1);
        for (u32 error = 0; error < errors; error++) {
            const u64 now = __atomic_load_n(&threads[thread]->by_error[error], __ATOMIC_RELAXED);
            if (now != given[thread][error] && !is_first)
                pass_on_dropped(vm, error, now - given[thread][error]);
            given[thread][error] = now;
        }
    }
}

/* A counter of packets that its node frees itself, or of buffers that it could not get. */
struct freeing {
    u32 node, error;
    enum { OF_A_SEND, OF_A_HANDOFF, OF_AN_INPUT } kind;
    u64 last;
};

static int kind_of(const vlib_node_t *node, const vlib_error_desc_t *error)
{
    /* These count calls that failed, or packets that are sent after all. */
    static const char *const no_packets[] = {"no error", "sendto", "syscall", "pending", "out-of-order", "no enough space", NULL};
    static const char *const no_buffers[] = {"alloc", "no available buffer", "no buffer", NULL};
    if (strcasestr(reason_of(error), "congestion"))
        return OF_A_HANDOFF;
    if (error->severity == VL_COUNTER_SEVERITY_INFO)
        return -1;
    if (node->type == VLIB_NODE_TYPE_INPUT)
        return has_any(reason_of(error), no_buffers) ? OF_AN_INPUT : -1;
    const bool sends = vec_len(node->name) > 3 && !memcmp(vec_end(node->name) - 3, "-tx", 3);
    return sends && node->flags & VLIB_NODE_FLAG_IS_OUTPUT && !has_any(reason_of(error), no_packets) ? OF_A_SEND : -1;
}

static u64 total_of(u32 error)
{
    u64 total = 0;
    for (u32 thread = 0; thread < vlib_get_n_threads(); thread++) {
        u64 *counters = vlib_get_main_by_index(thread)->error_main.counters;
        total += error < vec_len(counters) ? __atomic_load_n(&counters[error], __ATOMIC_RELAXED) : 0;
    }
    return total;
}

static struct freeing *freeings;
static bool has_graph_changed = true;

void shim_note_new_graph(void)
{
    has_graph_changed = true;
}

/* A counter that stays keeps its place in the list's order, and its last total. */
static void list_freeings(vlib_main_t *vm)
{
    struct freeing *old = freeings;
    uword place = 0;
    freeings = NULL;
    for (u32 index = 0; index < vec_len(vm->node_main.nodes); index++) {
        const vlib_node_t *node = vlib_get_node(vm, index);
        while (place < vec_len(old) && old[place].node < index)
            place++;
        for (u32 error = node->error_heap_index; error < node->error_heap_index + node->n_errors; error++) {
            const int kind = kind_of(node, &vm->error_main.counters_heap[error]);
            if (kind < 0)
                continue;
            const bool is_known = place < vec_len(old) && old[place].node == index && old[place].error == error;
            const u64 last = is_known ? old[place++].last : total_of(error);
            vec_add1(freeings, ((struct freeing){.node = index, .error = error, .kind = kind, .last = last}));
        }
    }
    vec_free(old);
}

static void read_freeings(vlib_main_t *vm, bool is_first)
{
    struct freeing *freeing;
    if (has_graph_changed || is_first)
        list_freeings(vm);
    has_graph_changed = false;
    vec_foreach (freeing, freeings) {
        const u64 total = total_of(freeing->error), last = freeing->last;
        const vlib_node_t *node = vlib_get_node(vm, freeing->node);
        freeing->last = total;
        if (is_first || total <= last || freeing->error - node->error_heap_index >= node->n_errors)
            continue;
        const char *reason = reason_of(&vm->error_main.counters_heap[freeing->error]);
        if (freeing->kind == OF_AN_INPUT)
            perfmon_drop_add_retried(counter_for(node, PERFMON_DROP_KIND_MISSED, reason), total - last);
        else
            perfmon_drop_add(counter_for(node, PERFMON_DROP_KIND_REFUSED, reason), total - last);
    }
}

void shim_read_errors(bool is_first)
{
    vlib_main_t *vm = vlib_get_first_main();
    /* The other counters come with their first packet, and this one shows that there are any. */
    if (is_first)
        perfmon_drop_register(shim_perfmon, "handoff", PERFMON_DROP_KIND_REFUSED, "congestion drop");
    read_drop_node(vm, is_first);
    read_freeings(vm, is_first);
}
