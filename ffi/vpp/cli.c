/* VPP's command paths. Each hands its line to the library on a thread of its own, while the CLI's
 * process sleeps: so no command takes the barrier, holds up the main thread, which may forward
 * too, or depends on the size of a process's stack. */
#include "shim.h"

#include <ctype.h>
#include <math.h>
#include <signal.h>

enum { STACK_BYTES = 8 << 20, EXIT_MILLISECONDS = 2000 };
static const f64 POLL_SECONDS = 200e-6;
/* The most that VPP holds of an answer at once, and what must stay free besides for a large one. */
enum { COPIES = 6, SPARE_BYTES = 16 << 20 };
static const f64 QUEUE_HALF_LIFE_SECONDS = 10;

typedef struct {
    u8 *line;
    char *text;
    i32 status;
    cpu_set_t cpus;
} job_t;

static u32 jobs_under_way;

bool shim_await_commands(void)
{
    for (int left = EXIT_MILLISECONDS; left > 0; left--) {
        if (!__atomic_load_n(&jobs_under_way, __ATOMIC_ACQUIRE))
            return true;
        usleep(1000);
    }
    return false;
}

cpu_set_t shim_spare_cpus(void)
{
    cpu_set_t cpus;
    vlib_worker_thread_t *thread;
    CPU_ZERO(&cpus);
    sched_getaffinity(getppid(), sizeof cpus, &cpus);
    vec_foreach (thread, vlib_worker_threads)
        if (thread->cpu_id >= 0)
            CPU_CLR(thread->cpu_id, &cpus);
    return cpus;
}

static void *carry_out(void *argument)
{
    job_t *job = argument;
    /* With no CPU to spare this fails, and the thread stays where it is. */
    sched_setaffinity(0, sizeof job->cpus, &job->cpus);
    job->status = perfmon_command(shim_perfmon, (char *)job->line, &job->text);
    __atomic_fetch_sub(&jobs_under_way, 1, __ATOMIC_RELEASE);
    return NULL;
}

int shim_start_thread(pthread_t *thread, void *(*work)(void *), void *argument)
{
    pthread_attr_t attributes;
    sigset_t blocked, before;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setinheritsched(&attributes, PTHREAD_EXPLICIT_SCHED);
    pthread_attr_setschedpolicy(&attributes, SCHED_OTHER);
    sigfillset(&blocked);
    /* A fault must still reach VPP's handler. */
    foreach_int (fault, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS)
        sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int error = pthread_create(thread, &attributes, work, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

/* VPP skips the white space after a command's path, even the end of its line. What follows is
 * then the next command of a script. */
static bool has_line_ended(const unformat_input_t *input)
{
    uword index = clib_min(input->index, vec_len(input->buffer));
    while (index > 0 && isspace(input->buffer[index - 1]))
        if (input->buffer[--index] == '\n')
            return true;
    return false;
}

/* VPP formats a copy of the text, may keep one for its pager, and queues what the client has not
 * read in a vector that moves as it grows by half. Any of those would panic on a full heap. */
static clib_error_t *output(vlib_main_t *vm, const char *text)
{
    /* Nothing tells what the queue still holds of earlier answers, for a client that reads none. */
    static f64 recent_bytes, last_time;
    f64 now = vlib_time_now(vm);
    recent_bytes *= exp2((last_time - now) / QUEUE_HALF_LIFE_SECONDS);
    last_time = now;

    uword bytes = strlen(text);
    uword needed = COPIES * bytes + 2 * (uword)recent_bytes;
    needed += clib_min(16 * needed, SPARE_BYTES);
    void *trial = clib_mem_alloc_or_null(needed);
    if (!trial)
        return clib_error_return(0,
                                 "not enough memory: passing on this answer of %U takes up to %U of VPP's main "
                                 "heap; use the `perfmon` program and its socket, raise main-heap-size, or ask "
                                 "for less with `node`, `worker` or `top`",
                                 format_memory_size, bytes, format_memory_size, needed);
    clib_mem_free(trial);
    recent_bytes += bytes;
    vlib_cli_output(vm, "%s", text);
    return 0;
}

static clib_error_t *run_command(vlib_main_t *vm, unformat_input_t *input, vlib_cli_command_t *command)
{
    u8 *rest = 0;
    if (!has_line_ended(input))
        unformat_user(input, unformat_line, &rest);
    job_t job = {.line = format(0, "%v %v%c", command->path, rest, 0), .cpus = shim_spare_cpus()};
    clib_error_t *error = 0;
    pthread_t thread;
    int failure = shim_start_thread(&thread, carry_out, &job);
    if (failure) {
        error = clib_error_return(0, "cannot start a thread: %s; raise `ulimit -u`", strerror(failure));
    } else {
        __atomic_fetch_add(&jobs_under_way, 1, __ATOMIC_RELAXED);
        while (pthread_tryjoin_np(thread, NULL) == EBUSY)
            vlib_process_suspend(vm, POLL_SECONDS);
        if (job.status < 0)
            error = clib_error_return(0, "%s", job.text);
        else if (*job.text)
            error = output(vm, job.text);
    }
    perfmon_string_free(job.text);
    vec_free(job.line);
    vec_free(rest);
    return error;
}

#define COMMAND(name, words, usage)              \
    VLIB_CLI_COMMAND(name##_command, static) = { \
        .path = words,                           \
        .short_help = usage,                     \
        .function = run_command,                 \
        .is_mp_safe = 1,                         \
    }

/* Generated from the library's grammar. */
COMMAND(perfmon_clear, "perfmon clear", "perfmon clear");
COMMAND(perfmon_load_metrics, "perfmon load metrics", "perfmon load metrics PATH");
COMMAND(perfmon_reset, "perfmon reset", "perfmon reset [force]");
COMMAND(perfmon_start, "perfmon start", "perfmon start bundle NAME [type node|thread|system] [every N | budget PERCENT] [for SECONDS] [kernel] [sizes]; or perfmon start events NAME[,NAME...] [type node|thread|system] [every N | budget PERCENT] [for SECONDS] [kernel] [sizes]");
COMMAND(perfmon_stop, "perfmon stop", "perfmon stop");
COMMAND(perfmon_watch_off, "perfmon watch off", "perfmon watch off");
COMMAND(perfmon_watch_stalls, "perfmon watch stalls", "perfmon watch stalls [over MICROSECONDS] [light]");
COMMAND(show_perfmon_active_bundle, "show perfmon active-bundle", "show perfmon active-bundle");
COMMAND(show_perfmon_bundle, "show perfmon bundle", "show perfmon bundle [NAME] [verbose] [json]");
COMMAND(show_perfmon_capacity, "show perfmon capacity", "show perfmon capacity [json]");
COMMAND(show_perfmon_drops, "show perfmon drops", "show perfmon drops [json]");
COMMAND(show_perfmon_permissions, "show perfmon permissions", "show perfmon permissions");
COMMAND(show_perfmon_snapshot, "show perfmon snapshot", "show perfmon snapshot [packed] [summed] [untimed]");
COMMAND(show_perfmon_source, "show perfmon source", "show perfmon source [NAME] [verbose]");
COMMAND(show_perfmon_stalls, "show perfmon stalls", "show perfmon stalls [last N] [after NUMBER] [json]");
COMMAND(show_perfmon_statistics, "show perfmon statistics", "show perfmon statistics [node GLOB] [worker GLOB] [merged] [sort METRIC] [top N] [verbose] [raw] [json|csv]");
COMMAND(show_perfmon_version, "show perfmon version", "show perfmon version");
/* End of generated code. */

/* To VPP these would be ambiguous, since `stalls` begins with them too. */
COMMAND(show_perfmon_st, "show perfmon st", "short for show perfmon statistics");
COMMAND(show_perfmon_sta, "show perfmon sta", "short for show perfmon statistics");
