/* SPDX-License-Identifier: Apache-2.0
 *
 * perfmon: which graph node of a dataplane is slow, and why.
 *
 *     perfmon_t *perfmon = perfmon_new();
 *     int32_t lookup = perfmon_node_register(perfmon, "ip4-lookup");
 *     perfmon_listen(perfmon, NULL);
 *
 *     // On each worker's thread:
 *     perfmon_worker_t *worker = perfmon_worker_attach(perfmon, "w0");
 *     while (forwarding) {
 *         perfmon_dispatch_begin(worker, lookup);
 *         uint32_t packets = ip4_lookup();
 *         perfmon_dispatch_end(worker, packets);
 *     }
 *     perfmon_worker_detach(worker);
 *
 * The operator then types `perfmon start bundle runtime` and `perfmon show statistics`.
 * Build with `pkg-config --cflags --libs perfmon`.
 *
 * No function prints, raises a signal or unwinds, and each takes a null pointer. One that fails
 * leaves its reason in perfmon_last_error().
 *
 * This file is generated from the library's source. Do not edit it.
 */

#ifndef PERFMON_H
#define PERFMON_H

#include <stdbool.h>
#include <stdint.h>

/** One thread's hook. */
typedef struct perfmon_worker perfmon_worker_t;
