/* Checks the PMU model against what Linux documents, with a reader that owes nothing to the
 * product. Its argument names the check; the test supplies the machine. */
#define _GNU_SOURCE
#include "../model/model.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define REFUSED(call, error) CHECK((call) == -1 && errno == (error))

typedef volatile struct perf_event_mmap_page page_t;

struct reading {
    uint64_t n, enabled, running, value[12];
};

static struct perf_event_attr describe(uint32_t type, uint64_t config, int group)
{
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr), .type = type, .config = config,
        .disabled = group == -1,
        .read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED |
                       PERF_FORMAT_TOTAL_TIME_RUNNING,
    };
}

static int open_attr(struct perf_event_attr attr, pid_t pid, int cpu, int group)
{
    return syscall(SYS_perf_event_open, &attr, pid, cpu, group, 0);
}

static int open_raw(uint64_t config, int group)
{
    return open_attr(describe(PERF_TYPE_RAW, config, group), 0, -1, group);
}

static uint32_t type_of(const char *pmu)
{
    char path[128];
    uint32_t type;
    snprintf(path, sizeof path, "/sys/bus/event_source/devices/%s/type", pmu);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%u", &type) == 1);
    fclose(file);
    return type;
}

static int open_system(const char *pmu, uint64_t config, uint64_t config1, int cpu, int group)
{
    struct perf_event_attr attr = describe(type_of(pmu), config, group);
    attr.config1 = config1;
    return open_attr(attr, -1, cpu, group);
}

/* A group of n events, with the configs `first`, `first` + 0x100, and so on. */
static int open_group(uint64_t first, int n)
{
    int leader = open_raw(first, -1);
    for (int i = 1; i < n; i++)
        CHECK(open_raw(first + 0x100 * i, leader) >= 0);
    return leader;
}

static page_t *map(int fd)
{
    void *page = mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0);
    CHECK(page != MAP_FAILED);
    return page;
}

static void enable(int fd) { CHECK(ioctl(fd, PERF_EVENT_IOC_ENABLE, 0) == 0); }

static struct reading read_group(int fd)
{
    struct reading reading;
    CHECK(read(fd, &reading, sizeof reading) > 0);
    return reading;
}

static uint64_t rdpmc(uint32_t counter) { return __builtin_ia32_rdpmc(counter); }

static uint64_t user_count(page_t *page)
{
    uint64_t count;
    uint32_t lock;
    do {
        lock = page->lock;
        count = page->offset;
        if (page->index)
            count += (int64_t)(rdpmc(page->index - 1) << 16) >> 16;
    } while (page->lock != lock);
    return count;
}

static void work(uint64_t config, double amount)
{
    model_work(&(struct model_count){config, amount}, 1, 1000);
}

static void pin(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    CHECK(sched_setaffinity(0, sizeof set, &set) == 0);
}

static bool near(double value, double truth) { return value > truth * .99 && value < truth * 1.01; }

static void user_page(void)
{
    int leader = open_raw(0xc0, -1);
    page_t *fixed = map(leader), *general = map(open_raw(0xc4, leader));
    work(0xc4, 5);
    CHECK(general->cap_user_rdpmc && general->pmc_width == 48 && general->index == 0);
    enable(leader);
    CHECK(fixed->index == (1 << 30) + 1 && general->index == 1 && rdpmc(0) >> 47 == 1);
    uint32_t lock = general->lock;
    work(0xc4, 70);
    CHECK(user_count(general) == 70 && read_group(leader).value[1] == 70 && general->lock == lock);

    model_move_counters();
    work(0xc4, 7);
    CHECK(general->lock != lock && general->index != 1 && user_count(general) == 77);
    model_hold_counters(UINT64_MAX);
    work(0xc4, 1000);
    CHECK(general->index == 0 && user_count(general) == 77);
    model_hold_counters(0);
    CHECK(ioctl(leader, PERF_EVENT_IOC_RESET, 0) == 0 && user_count(general) == 77);
    CHECK(ioctl(leader, PERF_EVENT_IOC_RESET, PERF_IOC_FLAG_GROUP) == 0);
    CHECK(user_count(general) == -(1ull << 48));

    CHECK(ioctl(leader, PERF_EVENT_IOC_DISABLE, PERF_IOC_FLAG_GROUP) == 0);
    enable(leader);
    CHECK(fixed->index != 0 && general->index == 0);
}

static void overflow(void)
{
    model_set("period 100");
    int fd = open_raw(0xc4, -1);
    page_t *page = map(fd);
    enable(fd);
    uint32_t lock = page->lock;
    work(0xc4, 99);
    CHECK(page->lock == lock);
    work(0xc4, 30);
    CHECK(page->lock != lock && user_count(page) == 129);
}

static void scale_and_cost(void)
{
    int fd = open_raw(0xc0, -1);
    page_t *page = map(fd);
    enable(fd);
    work(0xc0, 5e6);
    CHECK(user_count(page) == 5 && page->index != 0);
    model_set("scale 1000000");
    model_set("read-cost 0xc0 20");
    CHECK(user_count(page) == 5 && read_group(fd).value[0] == 25 && user_count(page) == 45);
}

static void constraints(void)
{
    int low = open_group(0x01d1, 4);
    REFUSED(open_raw(0x20d1, low), EINVAL);
    CHECK(open_raw(0x08a4, open_group(0x01c4, 7)) >= 0);
    REFUSED(open_raw(0x04a4, open_raw(0x08a4, -1)), EINVAL);
    int full = open_group(0x01c4, 8);
    CHECK(open_raw(0x3c, full) >= 0 && open_raw(0xc0, full) >= 0);
    REFUSED(open_raw(0xc5, full), EINVAL);
}

static void watchdog(void)
{
    int six = open_group(0x0159, 6), five = open_group(0x0159, 5);
    REFUSED(open_raw(0xc0, six), EINVAL);
    enable(six);
    work(0x0159, 10);
    struct reading never = read_group(six);
    CHECK(map(six)->index == 0 && never.enabled > 0 && never.running == 0 && !never.value[0]);
    CHECK(ioctl(six, PERF_EVENT_IOC_DISABLE, 0) == 0);
    enable(five);
    CHECK(map(five)->index != 0);

    struct perf_event_attr attr = describe(PERF_TYPE_RAW, 0xc0, -1);
    attr.pinned = 1;
    int pinned = open_attr(attr, 0, -1, -1);
    enable(pinned);
    CHECK(map(five)->index == 0);
    model_hold_counters(UINT64_MAX);
    model_hold_counters(0);
    CHECK(read(pinned, &never, sizeof never) == 0);
}

static void multiplexing(void)
{
    int groups[] = {open_group(0x0159, 4), open_group(0x0159, 4), open_group(0x0159, 4)};
    for (int i = 0; i < 3; i++)
        enable(groups[i]);
    for (int i = 0; i < 30000; i++)
        work(0x0259, 10);
    for (int i = 0; i < 3; i++) {
        struct reading reading = read_group(groups[i]);
        CHECK(reading.n == 4 && near(reading.running * 3., reading.enabled));
        CHECK(near(reading.value[1], 100000));
    }
}

static void topdown(void)
{
    REFUSED(open_raw(0x8000, -1), EINVAL);
    REFUSED(open_raw(0x1000400, -1), EINVAL);
    int slots = open_raw(0x400, -1);
    page_t *leader = map(slots), *retiring = map(open_raw(0x8000, slots));
    CHECK(open_raw(0x8700, slots) >= 0);
    enable(slots);
    CHECK(leader->index == (1 << 30) + 4 && retiring->index == (1 << 29) + 1);
    model_work((struct model_count[]){{0x400, 2550}, {0x8000, 512}, {0x8700, 1020}}, 3, 1000);
    CHECK(rdpmc((1 << 30) + 3) == 2550 && rdpmc(1 << 29) == (102ull << 56 | 51));
    uint32_t lock = leader->lock;
    struct reading reading = read_group(slots);
    CHECK(reading.value[0] == 2550 && reading.value[1] == 510 && reading.value[2] == 1020);
    CHECK(rdpmc((1 << 30) + 3) == 0 && leader->lock == lock);
    work(0x400, 9);
    CHECK(ioctl(slots, PERF_EVENT_IOC_RESET, 0) == 0);
    CHECK(rdpmc((1 << 30) + 3) == 0 && leader->lock != lock);
}

static void *open_for_main_thread(void *fd)
{
    *(int *)fd = open_attr(describe(PERF_TYPE_RAW, 0xc4, -1), getpid(), -1, -1);
    page_t *page = map(*(int *)fd);
    enable(*(int *)fd);
    CHECK(user_count(page) != 0 && model_tally("stray-rdpmc") == 1);
    return NULL;
}

static void other_thread(void)
{
    pthread_t thread;
    int fd;
    CHECK(!pthread_create(&thread, NULL, open_for_main_thread, &fd) && !pthread_join(thread, NULL));
    work(0xc4, 12);
    CHECK(user_count(map(fd)) == 12);
}

static void system_wide(void)
{
    REFUSED(open_system("uncore_cha_0", 0, 0, -1, -1), EINVAL);
    int local = open_system("uncore_cha_0", 0x2136, 1ull << 33, 3, -1);
    REFUSED(open_system("uncore_cha_0", 0x2136, 1ull << 33, 1, local), EINVAL);
    REFUSED(open_system("uncore_cha_0", 0x2135, 1ull << 32, 1, local), EINVAL);
    REFUSED(open_system("uncore_cha_1", 0, 0, 1, local), EINVAL);
    int remote = open_system("uncore_cha_0", 0x2136, 1ull << 32, 1, -1);
    int tsc = open_system("msr", 0, 0, 2, -1);
    CHECK(open_system("msr", 2, 0, 2, tsc) >= 0);
    enable(local);
    enable(remote);
    enable(tsc);
    usleep(20000);
    struct reading box = read_group(local), msr = read_group(tsc);
    CHECK(box.running < box.enabled && near(box.value[0], box.running * 3.));
    CHECK(read_group(remote).value[0] == 0 && near(msr.value[1], msr.value[0] / 4.));

    struct perf_event_attr attr = describe(type_of("msr"), 0, -1);
    attr.exclude_kernel = 1;
    REFUSED(open_attr(attr, -1, 0, -1), EINVAL);
}

static void faults(void)
{
    model_set("fail open 1 1 24");
    int fd = open_raw(0xc0, -1);
    REFUSED(open_raw(0xc0, -1), EMFILE);
    CHECK(close(open_raw(0xc0, -1)) == 0);
    page_t *page = map(fd);
    enable(fd);
    CHECK(close(fd) == 0 && model_tally("descriptors") == 0 && model_tally("mappings") == 1);
    work(0xc0, 3);
    CHECK(user_count(page) == 3);
    CHECK(munmap((void *)page, 4096) == 0 && model_tally("mappings") == 0);
}

static void unprivileged(void)
{
    REFUSED(open_raw(0xc0, -1), EACCES);
    struct perf_event_attr attr = describe(PERF_TYPE_RAW, 0xc0, -1);
    attr.exclude_kernel = 1;
    REFUSED(open_attr(attr, -1, 0, -1), EACCES);
    page_t *page = map(open_attr(attr, 0, -1, -1));
    CHECK(!page->cap_user_rdpmc);
}

/* The last two checks print "alive" just before the rdpmc that must kill them. */
static void last_rdpmc(uint32_t counter)
{
    CHECK(write(1, "alive", 5) == 5);
    printf("%lu", rdpmc(counter));
}

static void unmapped(void)
{
    munmap((void *)map(open_raw(0xc4, -1)), 4096);
    last_rdpmc(0);
}

static void hybrid(void)
{
    pin(0);
    int slots = open_raw(0x400, -1);
    page_t *page = map(open_raw(0x8000, slots));
    REFUSED(open_attr(describe(type_of("cpu_atom"), 0xc0, slots), 0, -1, slots), EINVAL);
    REFUSED(open_system("cpu_atom", 0xc0, 0, 0, -1), ENOENT);
    enable(slots);
    CHECK(page->index != 0 && rdpmc(1 << 29) == 0);
    pin(1);
    work(0x400, 10);
    CHECK(page->index == 0 && read_group(slots).value[0] == 0);
    last_rdpmc(1 << 29);
}

int main(int argc, char **argv)
{
#define NAMED(check) {#check, check}
    static const struct {
        const char *name;
        void (*run)(void);
    } checks[] = {
        NAMED(user_page), NAMED(overflow), NAMED(constraints), NAMED(watchdog),
        NAMED(multiplexing), NAMED(topdown), NAMED(other_thread), NAMED(system_wide),
        NAMED(faults), NAMED(unprivileged), NAMED(unmapped), NAMED(hybrid),
        NAMED(scale_and_cost),
    };
    model_become_worker();
    for (size_t i = 0; argc == 2 && i < sizeof checks / sizeof *checks; i++)
        if (!strcmp(argv[1], checks[i].name)) {
            checks[i].run();
            return 0;
        }
    return 2;
}
