/* A host that stalls at known times and places. Its loop is `rx`, `nat`, an empty poll of `timers`,
 * and a gap.
 *
 *     stalling SOCKET pair|call|ring|napping WHAT [COUNT]
 *
 * After a SIGUSR1 it does WHAT, and then prints `done`. If SOCKET is `-`, it watches itself and starts
 * at once; it then prints the watch's JSON in place of `done`, and ends.
 *
 * With `ring`, a million packets a second come into a ring of 1,024, and it counts those that find no
 * room. Its stalls then take 20 ms. `napping` is the same, but it naps for 50 µs after each empty round.
 *
 * faults, sleep, preempt, spin, barrier
 *          COUNT stalls of about 300 µs in each of `nat`, `timers` and the gap, in turn. For each it
 *          prints the place, the time in µs since 1970, its length, that of the rounds around it, and its loss.
 *          One that the kernel says was also preempted has two causes, so another takes its place.
 *          With `barrier` a second worker spins at the same moments.
 * held     the same with waits at the barrier, all in the gap
 * grind    the same with spins of 2 ms in its own code
 * hang, deadlock
 *          it spins or blocks in `nat` for good
 * file     the same with faults in a mapping of the program's own file
 * wipe     the same with faults in the C library
 * storm    COUNT calls of `nat` of 1.5 µs each, but one of 200 ms in their midst
 * idle     COUNT sleeps in the gap and as many in `timers`, each once `rx` has polled in vain
 * poller   COUNT sleeps in the gap and as many in `timers`, while most of its rounds are empty
 * restless one idle sleep, and then COUNT empty polls of 1.5 µs each
 * woken    COUNT sleeps of 2 ms in the gap, one after each round, as if it waited for interrupts
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <perfmon.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { RX, NAT, TIMERS, GAP, BATCH = 32, PAGES = 200, PAGE = 4096, RING = 1024 };

static perfmon_t *perfmon;
static perfmon_worker_t *worker;
static bool calls;
static volatile sig_atomic_t may_start;
static void (*stall)(void);
static sem_t rival_wake;
static atomic_bool rival_runs;
static _Atomic uint64_t barrier_end;
static int own_file;
static uint64_t length_ns = 300000;
/* Null unless it has a ring. The rest count packets, and so microseconds. */
static perfmon_drop_t *missed;
static uint64_t next_packet, lost;
static bool naps;

static struct planted {
    int place;
    uint64_t began, ended, around, lost;
} planted[3000];
static size_t n_planted;

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void spin_until(uint64_t end)
{
    while (now() < end) {}
}

static void spin(void) { spin_until(now() + length_ns); }
static void nap(void) { usleep(length_ns / 1000); __asm__ volatile(""); }
static void doze(void) { usleep(2000); }
static void blink(void) { spin_until(now() + 1500); }
static void freeze(void) { spin_until(now() + 200000000); }

__attribute__((noipa)) static void touch(volatile char *pages, size_t count)
{
    for (size_t page = 0; page < count; page++)
        pages[page * PAGE] = 1; /* TOUCH */
}

static void fault(void)
{
    const uint64_t end = now() + length_ns;
    do {
        char *pages = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        touch(pages, PAGES);
        munmap(pages, PAGES * PAGE);
    } while (missed && now() < end);
}

__attribute__((noipa)) static void wipe(void)
{
    char *pages = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    volatile size_t bytes = PAGES * PAGE;
    memset(pages, 1, bytes); /* WIPE */
    munmap(pages, bytes);
}

__attribute__((noipa)) static void grind_for(uint64_t ns)
{
    for (const uint64_t end = now() + ns; now() < end;)
        for (volatile int step = 0; step < 50000; step++) {} /* GRIND */
}

static void grind(void) { grind_for(2000000); }
static void hang(void) { grind_for(UINT64_MAX / 2); }

static void deadlock(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    for (;;)
        pthread_mutex_lock(&lock);
}

static void held(void)
{
    perfmon_barrier_name(perfmon, "show sessions");
    perfmon_worker_enter_barrier(worker);
    spin();
    perfmon_worker_leave_barrier(worker);
}

static void fault_in_file(void)
{
    static char *pages;
    pages = pages ? pages : mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, own_file, 0);
    for (int round = 0; round < PAGES / 4; round++) {
        touch(pages, 4);
        madvise(pages, 4 * PAGE, MADV_DONTNEED);
    }
}

static void *rival(void *unused)
{
    pthread_setname_np(pthread_self(), "stats-thread");
    /* Where this is allowed, no other task can take the CPU first. */
    pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
    for (;; rival_runs = false) {
        while (sem_wait(&rival_wake)) {}
        spin();
    }
    return unused;
}

static void preempt(void)
{
    rival_runs = true;
    sem_post(&rival_wake);
    while (rival_runs)
        sched_yield();
}

static void barrier(void) { spin_until(barrier_end = now() + length_ns); }

static void *second_worker(void *unused)
{
    perfmon_worker_t *own = perfmon_worker_attach(perfmon, "w1");
    for (;; spin_until(barrier_end)) {
        perfmon_dispatch_begin(own, RX);
        perfmon_dispatch_end(own, BATCH);
    }
    return unused;
}

static long preemptions(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

static void stall_and_note(void)
{
    planted[n_planted].began = now();
    stall();
    planted[n_planted].ended = now();
}

static uintptr_t node(void *work, void *packets, void *unused)
{
    (void)unused;
    if (work)
        ((void (*)(void))work)();
    return (uintptr_t)packets;
}

static void dispatch(uint32_t id, uintptr_t packets, void (*work)(void))
{
    if (calls) {
        perfmon_dispatch_call((void *)work, (void *)packets, NULL, worker, id, node);
    } else {
        perfmon_dispatch_begin(worker, id);
        perfmon_dispatch_end(worker, (uint32_t)node((void *)work, (void *)packets, NULL));
    }
}

static void go_round(bool has_packets, int place, void (*work)(void))
{
    dispatch(RX, has_packets ? BATCH : 0, NULL);
    if (has_packets)
        dispatch(NAT, BATCH, place == NAT ? work : NULL);
    dispatch(TIMERS, 0, place == TIMERS ? work : NULL);
    if (place == GAP)
        work();
}

/* Returns whether a whole batch was waiting. */
static bool take_from_ring(void)
{
    const uint64_t waiting = now() / 1000 - next_packet, over = waiting > RING ? waiting - RING : 0;
    perfmon_drop_add(missed, over);
    lost += over;
    next_packet += over + (waiting >= BATCH ? BATCH : 0);
    return waiting >= BATCH;
}

static void forward_for(uint64_t ns)
{
    for (const uint64_t end = now() + ns; now() < end;) {
        const bool has_packets = !missed || take_from_ring();
        go_round(has_packets, RX, NULL);
        if (naps && !has_packets)
            usleep(50);
    }
}

/* After a round with packets come from 0 to 49 without, and the last of them has the work. */
static void poll_and(int place, void (*work)(void))
{
    for (int burst = 0; burst <= 100; burst++) {
        go_round(true, RX, NULL);
        for (int empty = burst < 100 ? burst % 50 : rand() % 40; empty > 0; empty--)
            go_round(false, RX, NULL);
    }
    go_round(false, place, work);
    forward_for(2000000);
}

static void plant(long count)
{
    while (n_planted < 3 * (size_t)count) {
        struct planted *next = &planted[n_planted];
        next->place = stall == held ? GAP : NAT + n_planted % 3;
        const long expected = preemptions() + (stall == preempt);
        const uint64_t before = now();
        go_round(true, RX, NULL);
        go_round(!naps || next->place == NAT, next->place, stall_and_note);
        go_round(true, RX, NULL);
        next->around = now() - before;
        next->lost = lost;
        if (missed)
            take_from_ring();
        next->lost = lost - next->lost;
        /* So long a stall is nearly always preempted for a moment. */
        if (preemptions() == expected || missed)
            n_planted++;
        forward_for(missed ? 50000000 : 3000000);
    }
}

static void pin_to(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    sched_setaffinity(0, sizeof set, &set);
}

static const char *command(const char *line)
{
    char *answer;
    if (perfmon_command(perfmon, line, &answer) != 0) {
        fprintf(stderr, "%s: %s\n", line, answer);
        exit(EXIT_FAILURE);
    }
    return answer;
}

static void allow_start(int signal) { may_start = signal; }

int main(int argc, char **argv)
{
    static const char *const names[] = {"rx", "nat", "timers", "gap"};
    static const struct {
        const char *name;
        void (*stall)(void);
    } stalls[] = {{"faults", fault}, {"file", fault_in_file}, {"sleep", nap}, {"wipe", wipe},
                  {"preempt", preempt}, {"spin", spin}, {"barrier", barrier},
                  {"held", held}, {"grind", grind}, {"hang", hang}, {"deadlock", deadlock}};
    if (argc < 4)
        return EXIT_FAILURE;
    const char *what = argv[3];
    const long count = argc > 4 ? atol(argv[4]) : 100;
    for (size_t i = 0; i < sizeof stalls / sizeof *stalls; i++)
        stall = strcmp(what, stalls[i].name) ? stall : stalls[i].stall;
    calls = !strcmp(argv[2], "call");
    own_file = open(argv[0], O_RDONLY);
    memset(planted, 0, sizeof planted);
    signal(SIGUSR1, allow_start);
    alarm(600);

    perfmon = perfmon_new();
    for (int id = RX; id < GAP; id++)
        perfmon_node_register(perfmon, names[id]);
    worker = perfmon_worker_attach(perfmon, "w0");
    naps = !strcmp(argv[2], "napping");
    if (naps || !strcmp(argv[2], "ring")) {
        missed = perfmon_drop_register(perfmon, "rx", PERFMON_DROP_KIND_MISSED, "ring full");
        length_ns = 20000000;
        next_packet = now() / 1000;
    }
    pthread_t other;
    sem_init(&rival_wake, 0, 0);
    if (stall != barrier)
        pin_to(sched_getcpu());
    pthread_create(&other, NULL, stall == barrier ? second_worker : rival, NULL);
    const bool watches_itself = !strcmp(argv[1], "-");
    if (watches_itself) {
        command("perfmon watch stalls");
        forward_for(3000000);
        may_start = true;
    } else if (perfmon_listen(perfmon, argv[1]) != 0) {
        return EXIT_FAILURE;
    }

    const bool is_woken = !strcmp(what, "woken");
    while (!may_start)
        go_round(true, is_woken ? GAP : RX, doze);
    next_packet = now() / 1000;
    if (missed)
        forward_for(50000000);
    if (stall)
        plant(count);
    for (long number = 0; number < count && !stall; number++) {
        if (!strcmp(what, "storm")) {
            dispatch(NAT, BATCH, number == count / 2 ? freeze : blink);
        } else if (!strcmp(what, "poller")) {
            poll_and(GAP, nap);
            poll_and(TIMERS, nap);
        } else if (!strcmp(what, "restless")) {
            if (number == 0) {
                go_round(false, GAP, doze);
                forward_for(100000000);
            }
            dispatch(TIMERS, 0, blink);
        } else if (is_woken) {
            go_round(true, GAP, doze);
        } else {
            forward_for(1000000);
            go_round(false, GAP, nap);
            forward_for(1000000);
            go_round(false, TIMERS, nap);
        }
    }
    go_round(true, RX, NULL);
    perfmon_worker_detach(worker);
    for (const struct planted *it = planted; it < planted + n_planted; it++)
        printf("%s %.0f %.1f %.1f %.0f\n", names[it->place], it->began / 1e3, (it->ended - it->began) / 1e3,
               it->around / 1e3, (double)it->lost);
    if (watches_itself) {
        puts(command("show perfmon stalls json"));
        return EXIT_SUCCESS;
    }
    puts("done");
    fflush(stdout);
    for (;;)
        pause();
}
