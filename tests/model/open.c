/* perf_event_open: what the kernel accepts, and the error that it gives for the rest. */
#define _GNU_SOURCE
#include "internal.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ANY_THREAD BIT(21)
#define EDGE_ANY_INVERT_CMASK 0xffa40000ull

static bool capable(int capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {0};
    kernel(SYS_capget, (long)&header, (long)sets, 0, 0, 0, 0);
    return sets[capability / 32].effective >> capability % 32 & 1;
}

static bool allowed_up_to(int paranoid)
{
    return machine.paranoid <= paranoid || capable(CAP_PERFMON) || capable(CAP_SYS_ADMIN);
}

static bool excludes_anything(const struct perf_event_attr *attr)
{
    return attr->exclude_user || attr->exclude_kernel || attr->exclude_hv || attr->exclude_idle ||
           attr->exclude_host || attr->exclude_guest;
}

/* On a hybrid CPU a generic event goes to the big cores, unless its upper half names a PMU. */
static const struct pmu *pmu_for(const struct perf_event_attr *attr)
{
    if (attr->type != PERF_TYPE_HARDWARE)
        return find_pmu(attr->type);
    return find_pmu(attr->config >> 32 ? attr->config >> 32 : PERF_TYPE_RAW);
}

static int check_topdown(struct event *event, const struct pmu *pmu)
{
    uint64_t code = event->config & 0xffff;
    bool metric = code >= FIRST_METRIC_CONFIG && !(code & 0xff);
    if (!pmu->metrics || (code != SLOTS_CONFIG && !metric))
        return 0;
    if (event->attr.config1 || event->attr.config2 || event->config & EDGE_ANY_INVERT_CMASK)
        return -EINVAL;
    unsigned byte = (code - FIRST_METRIC_CONFIG) >> 8;
    if (!metric || byte >= pmu->metrics)
        return 0;
    /* Without the register the kernel skips its top-down checks, but keeps its constraints. */
    event->allowed = BIT(METRICS + byte);
    if (pmu->lacks_register)
        return 0;
    if (event->leader->config != SLOTS_CONFIG)
        return -EINVAL;
    event->topdown = true;
    return 0;
}

static int encode(struct event *event, const struct pmu *pmu)
{
    const struct perf_event_attr *attr = &event->attr;
    event->config = attr->config & pmu->config_mask;
    if (attr->type == PERF_TYPE_HARDWARE) {
        const struct rule *generic = find_rule(&pmu->generic, (uint32_t)attr->config);
        if (!generic)
            return -ENOENT;
        event->config = generic->value;
    }
    const struct rule *constraint = find_rule(&pmu->constraints, event->config);
    uint64_t general = BIT(pmu->general) - 1, fixed = (BIT(pmu->fixed) - 1) << FIXED;
    event->allowed = constraint ? constraint->value & (general | fixed) : general;
    const struct rule *filter = find_rule(&pmu->filters, event->config);
    event->filter = filter ? filter->value : 0;
    event->config1 = attr->config1 & event->filter;

    if (!is_core(pmu) && (excludes_anything(attr) || attr->sample_period))
        return -EINVAL;
    if (attr->precise_ip > machine.precision)
        return -EOPNOTSUPP;
    if (pmu->kind == MSR && attr->config >= pmu->general)
        return -EINVAL;
    if (pmu->kind == INTEL && event->config & ANY_THREAD && !allowed_up_to(0))
        return -EACCES;
    return check_topdown(event, pmu);
}

static int find_target(struct event *event, const struct pmu *pmu, pid_t pid, int cpu)
{
    if (pmu->kind == UNCORE && cpu < 0)
        return -EINVAL;
    if (pid == -1) {
        if (is_core(pmu) && !(pmu->cpus & BIT(cpu)))
            return -ENOENT;
        if (!allowed_up_to(0))
            return -EACCES;
        event->context = find_context(pmu, NULL, pmu->kind == UNCORE ? cpu % machine.sockets : cpu);
        return 0;
    }
    if (pmu->kind == UNCORE)
        return -EINVAL;
    if (cpu >= 0 || event->attr.inherit || (event->attr.sample_period && !event->attr.freq))
        die("not modelled", "a thread's event that has a period, is inherited or is tied to a CPU");
    if (pid && kernel(SYS_tgkill, getpid(), pid, 0, 0, 0, 0))
        return -ESRCH;
    event->context = find_context(pmu, pid ? find_thread(pid) : this_thread(), -1);
    return 0;
}

/* Tries the group on an empty PMU. Like the kernel, it overlooks siblings that are disabled. */
static int check_group(struct event *event)
{
    struct event *leader = event->leader, *members[COUNTERS + 1];
    int counters[COUNTERS + 1];
    size_t n = 0;
    if (leader != event) {
        if (leader->context != event->context || leader->leader != leader)
            return -EINVAL;
        if (event->attr.pinned || event->attr.exclusive)
            return -EINVAL;
        EACH_MEMBER(member, leader)
            if (n < COUNTERS && (member == leader || member->state > OFF))
                members[n++] = member;
    }
    members[n++] = event;
    return assign_counters(members, n, 0, 0, counters) ? 0 : -EINVAL;
}

static long create_page(struct event *event, long flags)
{
    long fd = kernel(SYS_memfd_create, (long)"perf_event",
                     flags & PERF_FLAG_FD_CLOEXEC ? MFD_CLOEXEC : 0, 0, 0, 0, 0);
    if (fd < 0)
        return fd;
    long page = kernel(SYS_ftruncate, fd, LARGEST_MAPPING, 0, 0, 0, 0);
    if (page == 0)
        page = kernel(SYS_mmap, 0, LARGEST_MAPPING, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page < 0)
        die("cannot open an event", "no memory for its page");
    event->page = (void *)page;
    return fd;
}

static void install(struct event *event)
{
    struct context *context = event->context;
    if (is_core(context->pmu) && tallies.pmu_users++ == 0) {
        tallies.pmu_takes++;
        if (machine.logs_takes)
            fputs("PMU model: the PMU is taken\n", stderr);
    }
    catch_up(context);
    event->id = event->turn = last_in_line();
    event->state = event->attr.disabled ? OFF : WAITING;
    event->left = machine.period;
    event->user_read = is_core(context->pmu) && machine.rdpmc;
    stop_group(event->leader);
    event->leader->topdown |= event->topdown;
    struct event **end = &context->events;
    while (*end)
        end = &(*end)->next;
    *end = event;
    if (event->leader->state > OFF)
        reschedule(context);
}

static long open_modelled(struct event *event, pid_t pid, int cpu, long flags)
{
    const struct pmu *pmu = pmu_for(&event->attr);
    if (!pmu)
        return -ENOENT;
    if (event->leader != event && !event->leader->context)
        die("not modelled", "a hardware event in a software event's group");
    int error = encode(event, pmu);
    if (!error)
        error = find_target(event, pmu, pid, cpu);
    if (!error)
        error = check_group(event);
    if (error)
        return error;
    long fd = create_page(event, flags);
    if (fd >= 0)
        install(event);
    return fd;
}

long open_event(const struct perf_event_attr *attr, pid_t pid, int cpu, int group, long flags)
{
    int error = injected_error(OPEN);
    if (error)
        return -error;
    /* Level 3 is Debian's, and CAP_PERFMON does not pass it. */
    if (machine.paranoid > 2 && !capable(CAP_SYS_ADMIN))
        return -EACCES;
    if (!attr->exclude_kernel && !allowed_up_to(1))
        return -EACCES;
    if (cpu < -1 || cpu >= machine.cpus || (pid == -1 && cpu == -1))
        return -EINVAL;
    if (group != -1 && (group < 0 || group >= MAX_DESCRIPTORS || !descriptors[group]))
        return -EBADF;

    struct event *event = calloc(1, sizeof *event);
    /* Every caller's attr reaches this far, whatever its kernel headers. */
    __builtin_memcpy(&event->attr, attr, PERF_ATTR_SIZE_VER1);
    event->leader = group == -1 ? event : descriptors[group];
    event->references = 1;
    long fd;
    if (attr->type != PERF_TYPE_SOFTWARE)
        fd = open_modelled(event, pid, cpu, flags);
    else if (event->leader->context)
        die("not modelled", "a software event in a hardware event's group");
    else
        fd = kernel(SYS_perf_event_open, (long)attr, pid, cpu, group, flags, 0);
    if (fd < 0) {
        free(event);
        return fd;
    }
    if (fd >= MAX_DESCRIPTORS)
        die("cannot open an event", "too many descriptors");
    descriptors[fd] = event;
    tallies.descriptors++;
    return fd;
}
