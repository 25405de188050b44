/* The machine's description, the faults to inject, and the tallies. One setting a line:
 *
 *   cpus N | sockets N      CPU c is in socket c % sockets
 *   pmu TYPE KIND CPUS GENERAL FIXED METRICS CONFIG_MASK
 *   constraint TYPE LOW HIGH MASK COUNTERS   the first rule that matches holds
 *   filter TYPE LOW HIGH MASK CONFIG1_BITS   the fields of a box's filter that an event uses
 *   generic TYPE LOW HIGH MASK CONFIG        what a PERF_TYPE_HARDWARE event stands for
 *   rate TYPE CPU CONFIG CONFIG1 PER_SECOND
 *   read-cost CONFIG N      what each rdpmc or read adds to the reader's own counters
 *   trap NS                 real time that each rdpmc takes, at least
 *   paranoid N | rdpmc N    as the kernel's settings
 *   held COUNTERS           core counters that somebody else has on every CPU
 *   period N                counts between overflow interrupts
 *   sample-period N         counts between samples; with 0, the PMU never interrupts
 *   precision N             the highest precise_ip
 *   rotation NS             the kernel's multiplexing interval
 *   page-limit N            pages that may be mapped
 *   scale PER_MILLION       the share of core events that the PMU counts
 *   allow CONFIG            a hypervisor's filter: core events that no line allows stay at 0
 *   no-register TYPE        the kernel lists the top-down shares, but the PMU lacks their register
 *   log-takes               prints a line whenever the core PMU gets its first user
 *   fail CALL AFTER TIMES ERRNO
 */
#define _GNU_SOURCE
#include "internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

struct machine machine = {
    .cpus = 1, .sockets = 1, .paranoid = 2, .rdpmc = 1, .period = BIT(WIDTH - 1) - 1,
    .rotation_ns = 1000000, .page_limit = UINT32_MAX, .scale = 1, .sample_period = 1000003,
};
struct tallies tallies;

static const char *const call_names[CALLS] = {"open", "mmap", "ioctl", "read"};
static const char *const kind_names[] = {"intel", "amd", "msr", "uncore"};

void die(const char *what, const char *detail)
{
    fprintf(stderr, "PMU model: %s: %s\n", what, detail);
    abort();
}

struct pmu *find_pmu(uint32_t type)
{
    for (size_t i = 0; i < machine.n_pmus; i++)
        if (machine.pmus[i].type == type)
            return &machine.pmus[i];
    return NULL;
}

const struct pmu *core_pmu_of(int cpu)
{
    for (size_t i = 0; i < machine.n_pmus; i++)
        if (is_core(&machine.pmus[i]) && machine.pmus[i].cpus & BIT(cpu))
            return &machine.pmus[i];
    return NULL;
}

const struct rule *find_rule(const struct rules *rules, uint64_t config)
{
    for (const struct rule *rule = rules->at; rule < rules->at + rules->n; rule++)
        if ((config & rule->mask) >= rule->low && (config & rule->mask) <= rule->high)
            return rule;
    return NULL;
}

int injected_error(enum call call)
{
    struct fault *fault = &machine.faults[call];
    tallies.calls[call]++;
    if (fault->after-- > 0 || fault->times == 0)
        return 0;
    fault->times--;
    tallies.faults++;
    return fault->error;
}

static const char *word(char **rest)
{
    const char *next = strsep(rest, " \n");
    if (!next || !*next)
        die("bad setting", "a word is missing");
    return next;
}

static uint64_t number(char **rest) { return strtoull(word(rest), NULL, 0); }

static size_t choice(char **rest, const char *const *names, size_t n)
{
    const char *name = word(rest);
    for (size_t i = 0; i < n; i++)
        if (!strcmp(name, names[i]))
            return i;
    die("unknown word", name);
}

static size_t next_place(size_t *used, size_t room)
{
    if (*used == room)
        die("bad setting", "a table is full");
    return (*used)++;
}

static void add_pmu(char **rest)
{
    struct pmu *pmu = &machine.pmus[next_place(&machine.n_pmus, MAX_PMUS)];
    pmu->type = number(rest);
    pmu->kind = choice(rest, kind_names, LENGTH(kind_names));
    pmu->cpus = number(rest);
    pmu->general = number(rest);
    pmu->fixed = number(rest);
    pmu->metrics = number(rest);
    pmu->config_mask = number(rest);
}

static struct pmu *named_pmu(char **rest)
{
    struct pmu *pmu = find_pmu(number(rest));
    if (!pmu)
        die("bad setting", "no such PMU");
    return pmu;
}

static void add_rule(struct rules *rules, char **rest)
{
    struct rule *rule = &rules->at[next_place(&rules->n, MAX_RULES)];
    rule->low = number(rest);
    rule->high = number(rest);
    rule->mask = number(rest);
    rule->value = number(rest);
}

static void add_rate(char **rest)
{
    struct rate *rate = &machine.rates[next_place(&machine.n_rates, MAX_RATES)];
    rate->type = named_pmu(rest)->type;
    rate->cpu = (int)number(rest);
    rate->config = number(rest);
    rate->config1 = number(rest);
    rate->per_second = number(rest);
}

static void add_read_cost(char **rest)
{
    struct model_count *cost = &machine.read_cost[next_place(&machine.n_read_costs, MAX_RULES)];
    cost->config = number(rest);
    cost->amount = number(rest);
}

static void set_fault(char **rest)
{
    struct fault *fault = &machine.faults[choice(rest, call_names, CALLS)];
    fault->after = number(rest);
    fault->times = number(rest);
    fault->error = number(rest);
}

static void set_held(uint64_t counters)
{
    machine.held = counters;
    for (struct context *context = contexts; context; context = context->next)
        reschedule(context);
}

static void apply(char *rest)
{
    const char *key = word(&rest);
    if (!strcmp(key, "cpus")) machine.cpus = number(&rest);
    else if (!strcmp(key, "sockets")) machine.sockets = number(&rest);
    else if (!strcmp(key, "pmu")) add_pmu(&rest);
    else if (!strcmp(key, "constraint")) add_rule(&named_pmu(&rest)->constraints, &rest);
    else if (!strcmp(key, "filter")) add_rule(&named_pmu(&rest)->filters, &rest);
    else if (!strcmp(key, "generic")) add_rule(&named_pmu(&rest)->generic, &rest);
    else if (!strcmp(key, "rate")) add_rate(&rest);
    else if (!strcmp(key, "read-cost")) add_read_cost(&rest);
    else if (!strcmp(key, "trap")) machine.trap_ns = number(&rest);
    else if (!strcmp(key, "paranoid")) machine.paranoid = (int)number(&rest);
    else if (!strcmp(key, "rdpmc")) machine.rdpmc = number(&rest);
    else if (!strcmp(key, "held")) set_held(number(&rest));
    else if (!strcmp(key, "period")) machine.period = number(&rest);
    else if (!strcmp(key, "sample-period")) machine.sample_period = number(&rest);
    else if (!strcmp(key, "precision")) machine.precision = (int)number(&rest);
    else if (!strcmp(key, "rotation")) machine.rotation_ns = number(&rest);
    else if (!strcmp(key, "page-limit")) machine.page_limit = number(&rest);
    else if (!strcmp(key, "scale")) machine.scale = number(&rest) / 1e6;
    else if (!strcmp(key, "allow")) machine.allowed[next_place(&machine.n_allowed, MAX_RULES)] = number(&rest);
    else if (!strcmp(key, "no-register")) named_pmu(&rest)->lacks_register = true;
    else if (!strcmp(key, "log-takes")) machine.logs_takes = true;
    else if (!strcmp(key, "fail")) set_fault(&rest);
    else die("unknown setting", key);
}

void model_set(const char *line)
{
    char *copy = strdup(line);
    enter();
    for (struct context *context = contexts; context; context = context->next)
        catch_up(context);
    apply(copy);
    leave();
    free(copy);
}

static const int64_t *find_tally(const char *name)
{
    for (int call = 0; call < CALLS; call++)
        if (!strcmp(name, call_names[call]))
            return &tallies.calls[call];
    if (!strcmp(name, "faults")) return &tallies.faults;
    if (!strcmp(name, "descriptors")) return &tallies.descriptors;
    if (!strcmp(name, "mappings")) return &tallies.mappings;
    if (!strcmp(name, "pages")) return &tallies.pages;
    if (!strcmp(name, "worker-closes")) return &tallies.worker_closes;
    if (!strcmp(name, "pmu-takes")) return &tallies.pmu_takes;
    if (!strcmp(name, "rdpmc")) return &tallies.rdpmcs;
    if (!strcmp(name, "stray-rdpmc")) return &tallies.stray_rdpmcs;
    die("unknown tally", name);
}

int64_t model_tally(const char *name)
{
    enter();
    int64_t value = *find_tally(name);
    leave();
    return value;
}

__attribute__((constructor)) static void load_machine(void)
{
    const char *path = getenv("PERFMON_MODEL");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        die("cannot read the machine", "set PERFMON_MODEL to its file");
    for (char line[256]; fgets(line, sizeof line, file);)
        model_set(line);
    fclose(file);
}
