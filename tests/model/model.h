/* A model of Linux's x86 perf events, preloaded into a test's process.
 *
 * It answers perf_event_open, read, ioctl, mmap and rdpmc for core, msr and uncore PMUs. Software
 * events go to the real kernel. It counts nothing by itself: a test says how much happens, so the
 * truth is known. The machine comes from the file named by PERFMON_MODEL; see settings.c.
 *
 * Left out: throttling, inheritance, groups that mix software and hardware events, and the contest
 * for counters between a thread's events and a CPU's (model_hold_counters stands in for that).
 */
#ifndef MODEL_H
#define MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* So many occurrences of the core event with this config. */
struct model_count {
    uint64_t config;
    double amount;
};

/* Applies one line of settings. A bad line ends the process. */
void model_set(const char *line);

/* One of the tallies named in settings.c. */
int64_t model_tally(const char *name);

/* Makes the calling thread a worker: from now on its counts and its time are only those that it
 * declares, so that a busy machine cannot disturb them. Other threads count at the set rates. */
void model_become_worker(void);

/* The calling worker ran for `ns`, and these events happened. */
void model_work(const struct model_count *counts, size_t n, uint64_t ns);

/* Burns real time, and counts nothing. */
void model_spin(uint64_t ns);

/* The calling thread leaves its CPU, or comes back to it. */
void model_sleep(bool asleep);

/* The calling thread's events move to other counters. */
void model_move_counters(void);

/* Somebody else holds these of the calling thread's counters: general from bit 0, fixed from 32. */
void model_hold_counters(uint64_t counters);

#endif
