/* What a phase did, and how it is reported. */
#pragma once

#include <stdatomic.h>

#include "dataplane/base.h"

/* Each power of two is split into 32 buckets, so a percentile is within 3%. */
enum { LATENCY_STEP_BITS = 5, LATENCY_BUCKETS = 64 << LATENCY_STEP_BITS };

struct tally {
	/* Read by the control core for progress. */
	_Atomic uint64_t operations, bytes;
	uint64_t latencies[LATENCY_BUCKETS];
};

static inline void tally_count(_Atomic uint64_t *counter, uint64_t amount)
{
	/* There is one writer. */
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

static inline void tally_latency(struct tally *tally, uint64_t latency)
{
	unsigned int shift = 63 - __builtin_clzll(latency >> LATENCY_STEP_BITS | 1);

	tally->latencies[(shift << LATENCY_STEP_BITS) + (latency >> shift)]++;
}

void tally_add(struct tally *sum, const struct tally *part);
/* Prints one line on standard output. `server_cpu` counts only with --server-pid. */
void tally_report(const struct tally *tally, const char *phase, uint64_t elapsed,
		  uint64_t server_cpu);
