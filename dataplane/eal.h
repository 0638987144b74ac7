/* Starting DPDK's environment, and its memory. */
#pragma once

#include "dataplane/base.h"

/* Keeps the EAL's chatter off the terminal unless asked for. Returns 0, or -1 with an error. */
int eal_start(int count, char **arguments);
void eal_stop(void);
/* The first and the last error that DPDK logged, for a message of ours; empty if none. */
const char *eal_first_complaint(void);
const char *eal_last_complaint(void);
/* Calls `hook` for every line of this log type, debug lines too, on the thread that logs it. */
void eal_on_log(const char *type, void (*hook)(void));

/* What the EAL holds free on `numa_node` (-1: all), plus half the hugepages that it could add. */
size_t eal_memory_available(int numa_node);
/* Says that no device and no other process reads the EAL's memory. */
void eal_memory_is_unshared(void);
/*
 * Under --no-huge, faults this range in, on transparent huge pages if it can. The EAL has already
 * touched real hugepages, so that a shortage cannot show as SIGBUS under load.
 */
void eal_memory_settle(void *start, size_t bytes);
/* The same, and much sooner, for whole pages whose contents do not matter. */
void eal_memory_settle_pages(void *start, size_t bytes);
