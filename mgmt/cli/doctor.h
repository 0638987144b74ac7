/* Shared by the checks of `rnic doctor`. */
#pragma once

#include <jansson.h>

#include "mgmt/cli/sysfs.h"

#define PCI_DEVICE "/sys/bus/pci/devices/%s"

/* Not --setup, which first takes away every size of page on every node. */
#define RESERVE_HUGEPAGES "dpdk-hugepages.py -p 2M --reserve 2G --mount"

/* Fits the largest path MTU, over IPv6 too. */
enum { FULL_MTU = 4200 };

enum verdict { FINE, WARNING, FAULT };

PRINTF_LIKE(3) void report(enum verdict verdict, const char *check, const char *finding, ...);
/* For the last report. */
PRINTF_LIKE(1) void advise(const char *fix, ...);

/* In MiB, on this NUMA node or with -1 on all. `kind` is "nr" or "free". */
long hugepage_mib(int node, const char *kind);

/* `status` is the daemon's and `port` its port on this device; either may be NULL. */
void check_device(const char *address, const json_t *status, const json_t *port);
