/* The numbers that `rnic`, DPDK's telemetry and Prometheus all show. Any thread. */
#pragma once

#include "dataplane/meter.h"

struct figure {
	const char *name, *help;
	uint64_t value;
	/* It can fall too. The others are counters. */
	bool is_level;
};

void figures_visit(void (*visit)(const struct figure *figure, void *context), void *context);
/* Before the services stop. From then on, only the plain counters are visited. */
void figures_stop(void);

/* One NFS operation since the start. The times are a weighted sample. */
struct operation_figures {
	const char *protocol, *name;
	uint64_t count;
	uint64_t nanoseconds, buckets[METER_BUCKETS];
};

/* Those that have been used, always in the same order. */
void operations_visit(void (*visit)(const struct operation_figures *operation, void *context),
		      void *context);
/* The time within which this many of 1000 ended, up to a quarter too high; 0 without samples. */
uint64_t operation_percentile(const struct operation_figures *operation, unsigned int per_mille);
