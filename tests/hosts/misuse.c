/* A careless host. Each case must leave it unharmed. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <perfmon.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "line %d: %s\n%s\n%s\n", __LINE__, #condition, answer,          \
                            perfmon_last_error()),                                                 \
                    _exit(EXIT_FAILURE)))

static perfmon_t *perfmon;
static perfmon_worker_t *worker;
/* The words after `perfmon start bundle`. */
static const char *bundle;
static char answer[1 << 20];

static int32_t ask(perfmon_t *instance, const char *line)
{
    char *text = NULL;
    int32_t status = perfmon_command(instance, line, &text);
    snprintf(answer, sizeof answer, "%s", text);
    perfmon_string_free(text);
    return status;
}

static void start(perfmon_t *instance)
{
    char line[256];
    snprintf(line, sizeof line, "perfmon start bundle %s", bundle);
    CHECK(ask(instance, line) == 0);
}

static int shows(perfmon_t *instance, const char *format, const char *text)
{
    char line[256];
    snprintf(line, sizeof line, "show perfmon statistics %s", format);
    return ask(instance, line) == 0 && strstr(answer, text);
}

static void dispatch(perfmon_worker_t *hook, uint32_t node, uint32_t packets, int times)
{
    while (times--) {
        perfmon_dispatch_begin(hook, node);
        perfmon_dispatch_end(hook, packets);
    }
}

static void on_thread(void *(*work)(void *))
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

/* The descriptors that an exec would keep, or all of them. */
static int descriptors(int only_inherited)
{
    int count = 0;
    for (int fd = 3; fd < 200; fd++) {
        int flags = fcntl(fd, F_GETFD);
        count += flags >= 0 && !(only_inherited && flags & FD_CLOEXEC);
    }
    return count;
}

static void null_pointers(void)
{
    start(perfmon);
    CHECK(perfmon_node_register(NULL, "x") == PERFMON_STATUS_INVALID);
    CHECK(perfmon_node_register(perfmon, NULL) == PERFMON_STATUS_INVALID);
    CHECK(!perfmon_worker_attach(NULL, "x") && !perfmon_worker_attach(perfmon, NULL));
    CHECK(strstr(perfmon_last_error(), "name is null"));
    CHECK(ask(NULL, "perfmon stop") == PERFMON_STATUS_INVALID && strstr(answer, "null"));
    CHECK(ask(perfmon, NULL) == PERFMON_STATUS_INVALID && strstr(answer, "null"));
    CHECK(perfmon_command(perfmon, "show perfmon statistics", NULL) == 0);
    CHECK(perfmon_listen(NULL, "x") == PERFMON_STATUS_INVALID);
    CHECK(perfmon_on_start_and_stop(NULL, NULL, NULL) == PERFMON_STATUS_INVALID);
    perfmon_worker_t *volatile none = NULL;
    dispatch(none, 0, 1, 1);
    (perfmon_dispatch_begin)(NULL, 0);
    (perfmon_dispatch_end)(NULL, 1);
    perfmon_worker_sync(NULL);
    perfmon_worker_t *found;
    CHECK(perfmon_worker_get(NULL, "x", &found) == PERFMON_STATUS_INVALID && !found);
    CHECK(perfmon_worker_get(perfmon, "x", NULL) == PERFMON_STATUS_INVALID);
    perfmon_worker_detach(NULL);
    perfmon_string_free(NULL);
    perfmon_free(NULL);
}

static void invalid_utf8(void)
{
    CHECK(perfmon_node_register(perfmon, "\xff\xfe") == PERFMON_STATUS_INVALID);
    CHECK(!perfmon_worker_attach(perfmon, "w\xc3"));
    CHECK(ask(perfmon, "perfmon start bundle \x80") == PERFMON_STATUS_INVALID && strstr(answer, "UTF-8"));
}

static void careless_gauges(void)
{
    CHECK(!perfmon_drop_register(NULL, "p", 0, "r") && !perfmon_drop_register(perfmon, NULL, 0, "r"));
    CHECK(!perfmon_drop_register(perfmon, "p", 0, NULL) && !perfmon_drop_register(perfmon, "\xff", 0, "r"));
    CHECK(!perfmon_drop_register(perfmon, "p", 3, "r") && strstr(perfmon_last_error(), "no perfmon_drop_kind"));
    CHECK(!perfmon_queue_register(perfmon, NULL, 1) && !perfmon_pool_register(NULL, "q", 1));
    CHECK(perfmon_mark_uncounted(perfmon, NULL, 0, "r") == PERFMON_STATUS_INVALID);
    CHECK(perfmon_queue_set_threads(NULL, "a", "b") == PERFMON_STATUS_INVALID);
    CHECK(perfmon_barrier_name(NULL, "x") == PERFMON_STATUS_INVALID);
    CHECK(perfmon_on_look(NULL, NULL, NULL) == PERFMON_STATUS_INVALID);
    perfmon_drop_add(NULL, 1);
    perfmon_drop_add_retried(NULL, 1);
    perfmon_drop_set(NULL, 1);
    perfmon_queue_note(NULL, 1);
    perfmon_queue_add_packets(NULL, 1);
    perfmon_worker_enter_barrier(NULL);
    perfmon_worker_leave_barrier(NULL);

    perfmon_drop_t *full = perfmon_drop_register(perfmon, "eth0", PERFMON_DROP_KIND_REFUSED, "full");
    perfmon_queue_t *ring = perfmon_queue_register(perfmon, "ring", 8);
    CHECK(perfmon_queue_set_threads(ring, NULL, "w0") == 0);
    start(perfmon);
    perfmon_worker_leave_barrier(worker);
    perfmon_drop_add(full, 5);
    perfmon_drop_add_retried(full, 2);
    perfmon_queue_note(ring, 7);
    CHECK(ask(perfmon, "show perfmon drops json") == 0 && strstr(answer, "\"lost\":5,"));
    CHECK(strstr(answer, "\"packets\":7,\"retried\":2") && strstr(answer, "\"highest\":7"));
    perfmon_drop_add(full, UINT64_MAX);
    perfmon_queue_note(ring, UINT64_MAX);
    CHECK(ask(perfmon, "show perfmon drops") == 0);
}

static void unknown_node(void)
{
    start(perfmon);
    dispatch(worker, 2, 9, 3);
    dispatch(worker, UINT32_MAX, 9, 2);
    dispatch(worker, 1, 4, 10);
    CHECK(shows(perfmon, "csv", "w0,b,10,40") && !strstr(answer, "w0,a"));
    CHECK(shows(perfmon, "", "an unknown node id (5 times)") && !strstr(answer, "no begin"));
}

static void end_without_begin(void)
{
    perfmon_dispatch_end(worker, 9);
    start(perfmon);
    for (int i = 0; i < 100; i++) {
        dispatch(worker, 0, 4, 1);
        perfmon_dispatch_end(worker, 9);
    }
    CHECK(shows(perfmon, "csv", "w0,a,100,400"));
    CHECK(shows(perfmon, "", "an end with no begin (100 times)"));
}

static void begin_twice(void)
{
    start(perfmon);
    for (int i = 0; i < 100; i++) {
        perfmon_dispatch_begin(worker, 0);
        dispatch(worker, 1, 4, 1);
    }
    CHECK(shows(perfmon, "csv", "w0,b,100,400") && !strstr(answer, "w0,a"));
    CHECK(shows(perfmon, "", "a nested dispatch (100 times)"));
}

static void nested(void)
{
    start(perfmon);
    for (int i = 0; i < 100; i++) {
        perfmon_dispatch_begin(worker, 0);
        dispatch(worker, 1, 4, 1);
        perfmon_dispatch_end(worker, 9);
    }
    CHECK(shows(perfmon, "csv", "w0,b,100,400"));
    CHECK(shows(perfmon, "json", "\"stray_ends\":100,\"unfinished\":100"));
}

static void free_before_detach(void)
{
    int before = descriptors(0);
    start(perfmon);
    dispatch(worker, 0, 1, 100);
    perfmon_dispatch_begin(worker, 0);
    perfmon_free(perfmon);
    perfmon = NULL;
    perfmon_dispatch_end(worker, 1);
    dispatch(worker, 0, 1, 100);
    perfmon_worker_detach(worker);
    CHECK(descriptors(0) == before);
}

static void use_after_detach(void)
{
    start(perfmon);
    dispatch(worker, 0, 1, 10);
    perfmon_dispatch_begin(worker, 0);
    perfmon_worker_detach(worker);
    perfmon_dispatch_end(worker, 1);
    dispatch(worker, 0, 1, 10);
    CHECK(shows(perfmon, "csv", "w0,a,10,10"));
}

static void stale_handle(void)
{
    start(perfmon);
    perfmon_worker_t *stale = worker;
    for (int i = 0; i < 400; i++) {
        perfmon_worker_detach(worker);
        CHECK((worker = perfmon_worker_attach(perfmon, "next")) != NULL);
        dispatch(stale, 0, 1, 2);
        perfmon_worker_sync(stale);
        perfmon_worker_detach(stale);
        dispatch(worker, 1, 4, 1);
    }
    CHECK(shows(perfmon, "csv", "next,b,400,1600") && !strstr(answer, ",a,"));
}

static perfmon_worker_t *orphan;

static void *exit_attached(void *unused)
{
    orphan = perfmon_worker_attach(perfmon, "gone");
    dispatch(orphan, 0, 2, 10);
    return unused;
}

static void exit_without_detach(void)
{
    start(perfmon);
    int before = descriptors(0);
    for (int i = 0; i < 3; i++)
        on_thread(exit_attached);
    perfmon_worker_detach(orphan);
    CHECK(descriptors(0) == before && shows(perfmon, "csv", "gone,a,30,60"));
    CHECK(ask(perfmon, "perfmon stop") == 0);
    start(perfmon);
}

static void *use_anothers_worker(void *unused)
{
    dispatch(worker, 0, 2, 50);
    perfmon_worker_detach(worker);
    return unused;
}

static void wrong_thread(void)
{
    start(perfmon);
    on_thread(use_anothers_worker);
    CHECK(shows(perfmon, "csv", "w0,a,50,100"));
    if (strncmp(bundle, "runtime", 7) != 0)
        CHECK(shows(perfmon, "json", "\"measured\":0") && strstr(answer, "other than the one that attached"));
}

static void change_of_thread(void)
{
    start(perfmon);
    dispatch(worker, 1, 2, 100);
    on_thread(use_anothers_worker);
    CHECK(shows(perfmon, "csv", "w0,a,50,100"));
    if (strncmp(bundle, "runtime", 7) != 0)
        CHECK(shows(perfmon, "node a json", "\"measured\":0") && strstr(answer, "other than the one that attached"));
}

static uintptr_t four_packets(void *a, void *b, void *c)
{
    CHECK(a == &perfmon && b == &worker && c == answer);
    return 4;
}

static uintptr_t call(perfmon_worker_t *hook, uint32_t node, perfmon_node_function_t function)
{
    return perfmon_dispatch_call(&perfmon, &worker, answer, hook, node, function);
}

static uintptr_t calls_another(void *a, void *b, void *c)
{
    return 1 + (perfmon_dispatch_call)(a, b, c, worker, 1, four_packets);
}

static uintptr_t resets_and_detaches(void *a, void *b, void *c)
{
    CHECK(ask(perfmon, "perfmon reset") == 0);
    perfmon_worker_detach(worker);
    CHECK(ask(perfmon, "perfmon reset") == 0);
    return four_packets(a, b, c);
}

static void careless_calls(void)
{
    CHECK(call(NULL, 0, four_packets) == 4 && call(worker, 0, four_packets) == 4);
    start(perfmon);
    for (int i = 0; i < 100; i++)
        CHECK(call(worker, 0, calls_another) == 5 && call(worker, 7, four_packets) == 4);
    CHECK(shows(perfmon, "csv", "w0,a,100,500") && strstr(answer, "w0,b,100,400"));
    CHECK(shows(perfmon, "", "an unknown node id (100 times)"));
    CHECK(call(worker, 0, resets_and_detaches) == 4 && call(worker, 0, four_packets) == 4);
}

static atomic_long sharers_rounds;
static atomic_bool is_shared, takes_turns;

/* It yields in mid-dispatch, where it holds a slot that the other thread then leaves behind. */
static uintptr_t yields(void *a, void *b, void *c)
{
    sched_yield();
    return four_packets(a, b, c);
}

static void *share_the_worker(void *unused)
{
    while (is_shared) {
        dispatch(worker, 0, 1, 100);
        call(worker, 1, takes_turns ? yields : four_packets);
        sharers_rounds++;
    }
    return unused;
}

static void two_threads_on_one_handle(void)
{
    pthread_t thread;
    start(perfmon);
    is_shared = true;
    CHECK(pthread_create(&thread, NULL, share_the_worker, NULL) == 0);
    for (int i = 0; i < (RUNNING_ON_VALGRIND ? 100 : 1000); i++) {
        /* Mostly the two just race. Now and then this makes sure that the other has run. */
        takes_turns = i % 100 == 0;
        for (long seen = sharers_rounds; takes_turns && sharers_rounds < seen + 2; call(worker, 1, yields))
            dispatch(worker, 0, 1, 20);
        CHECK(ask(perfmon, "perfmon clear") == 0);
        dispatch(worker, 0, 1, 20);
        CHECK(ask(perfmon, i % 40 ? "perfmon clear" : "perfmon reset") == 0);
        if (i % 40 == 0)
            start(perfmon);
    }
    is_shared = false;
    CHECK(pthread_join(thread, NULL) == 0);
    /* Once the handle is used rightly again, so are the figures right. */
    CHECK(ask(perfmon, "perfmon clear") == 0);
    dispatch(worker, 0, 3, 100);
    CHECK(shows(perfmon, "csv", "w0,a,100,300"));
}

/* A profile lasts as long as the connection that has asked for it. */
static FILE *start_a_profile(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "profile-%d.sock", getpid());
    CHECK(perfmon_listen(perfmon, address.sun_path) == 0);
    FILE *connection = fdopen(socket(AF_UNIX, SOCK_STREAM, 0), "r");
    CHECK(connection && connect(fileno(connection), (struct sockaddr *)&address, sizeof address) == 0);
    static const char *const lines[] = {"perfmon observe a host", "perfmon sample rate 2000 cpu-clock"};
    for (int i = 0; i < 2; i++) {
        size_t length;
        CHECK(dprintf(fileno(connection), "%s\n", lines[i]) > 0 && fgets(answer, 256, connection));
        CHECK(sscanf(answer, "0 %zu", &length) == 1 && fread(answer, 1, length, connection) == length);
    }
    return connection;
}

static void two_threads_on_one_traced_handle(void)
{
    FILE *connection = start_a_profile();
    CHECK(ask(perfmon, "perfmon watch stalls over 5") == 0);
    two_threads_on_one_handle();
    /* The owner's stalls are still found, and in the right node. */
    perfmon_dispatch_begin(worker, 1);
    usleep(300000);
    perfmon_dispatch_end(worker, 77);
    dispatch(worker, 0, 1, 100);
    CHECK(ask(perfmon, "perfmon watch off") == 0 && ask(perfmon, "show perfmon stalls last 300 json") == 0);
    CHECK(strstr(answer, "\"node\":\"b\",\"packets\":77"));
    fclose(connection);
}

static void fork_in_a_dispatch(void)
{
    char socket_path[64];
    snprintf(socket_path, sizeof socket_path, "fork-%d.sock", getpid());
    int inherited = descriptors(1);
    CHECK(perfmon_listen(perfmon, socket_path) == 0);
    start(perfmon);
    CHECK(descriptors(1) == inherited);
    dispatch(worker, 0, 1, 99);
    perfmon_dispatch_begin(worker, 0);
    pid_t child = fork();
    perfmon_dispatch_end(worker, 1);
    if (child == 0) {
        dispatch(worker, 0, 1, 1000);
        CHECK(ask(perfmon, "perfmon stop") == PERFMON_STATUS_STATE && strstr(answer, "fork"));
        CHECK(!perfmon_worker_attach(perfmon, "child"));
        perfmon_worker_detach(worker);
        perfmon_free(perfmon);
        execl("/bin/true", "true", (char *)NULL);
        _exit(EXIT_FAILURE);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    dispatch(worker, 0, 1, 100);
    CHECK(shows(perfmon, "csv", "w0,a,200,200") && access(socket_path, F_OK) == 0);
}

static void nodes_during_a_run(void)
{
    start(perfmon);
    for (int i = 0; i < 5000; i++) {
        char name[16];
        snprintf(name, sizeof name, "n%d", i);
        perfmon_dispatch_begin(worker, 0);
        CHECK(perfmon_node_register(perfmon, name) == i + 2);
        perfmon_dispatch_end(worker, 1);
        dispatch(worker, (uint32_t)i + 2, 3, 1);
    }
    CHECK(shows(perfmon, "node a csv", "w0,a,5000,5000") && shows(perfmon, "node n4999 csv", "w0,n4999,1,3"));
}

static void two_instances(void)
{
    perfmon_t *other = perfmon_new();
    perfmon_worker_t *other_worker = perfmon_worker_attach(other, "other");
    CHECK(perfmon_node_register(other, "c") == 0);
    start(perfmon);
    start(other);
    for (int i = 0; i < 100; i++) {
        dispatch(worker, 0, 1, 1);
        dispatch(other_worker, 0, 5, 1);
    }
    CHECK(shows(other, "csv", "other,c,100,500") && !strstr(answer, "w0"));
    perfmon_worker_detach(other_worker);
    perfmon_free(other);
    dispatch(worker, 0, 1, 100);
    CHECK(shows(perfmon, "csv", "w0,a,200,200"));
}

#define CASE(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(null_pointers),      CASE(invalid_utf8),       CASE(unknown_node),
    CASE(end_without_begin),  CASE(begin_twice),        CASE(nested),
    CASE(free_before_detach), CASE(use_after_detach),   CASE(exit_without_detach),
    CASE(wrong_thread),       CASE(fork_in_a_dispatch), CASE(nodes_during_a_run),
    CASE(two_instances),      CASE(change_of_thread),   CASE(stale_handle),
    CASE(careless_calls),     CASE(two_threads_on_one_handle), CASE(two_threads_on_one_traced_handle),
    CASE(careless_gauges),
};

/* Runs every case under each bundle that is given. */
int main(int argc, char **argv)
{
    for (int argument = 1; argument < argc; argument++) {
        bundle = argv[argument];
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
            printf("%s: %s\n", bundle, cases[i].name);
            fflush(stdout);
            perfmon = perfmon_new();
            CHECK(perfmon_node_register(perfmon, "a") == 0 && perfmon_node_register(perfmon, "b") == 1);
            CHECK((worker = perfmon_worker_attach(perfmon, "w0")) != NULL);
            cases[i].run();
            perfmon_worker_detach(worker);
            perfmon_free(perfmon);
        }
    }
    puts("unharmed");
    return EXIT_SUCCESS;
}
