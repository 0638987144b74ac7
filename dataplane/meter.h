/* Counts a protocol's operations exactly, and times a sample of them. */
#pragma once

#include <stdatomic.h>

#include "dataplane/core.h"

enum {
	METER_OPERATIONS_MAX = 80,
	/* Four to each power of two, which reaches past a minute. */
	METER_BUCKETS = 144,
	/* A prime, so that it keeps no step with bursts. */
	METER_SAMPLE_PERIOD = 61,
};

/* On a quiet core every operation is timed. */
#define METER_QUIET_TIME (200 * MICROSECOND)

struct meter_times {
	_Atomic uint64_t nanoseconds, buckets[METER_BUCKETS];
};

struct meter {
	_Alignas(RTE_CACHE_LINE_SIZE) uint64_t counts[CORES_MAX][METER_OPERATIONS_MAX];
	struct meter_times times[METER_OPERATIONS_MAX];
	const char *name;
	/* By number; NULL for a number that is not in use. */
	const char *const *operations;
	unsigned int operation_count;
	struct meter *next;
};

/* Defines a meter for this file. `names` is an array of lower-case operation names. */
#define METER(id, protocol, names)                                                                 \
	static struct meter id;                                                                    \
	_Static_assert(RTE_DIM(names) <= METER_OPERATIONS_MAX, "too many operations");             \
	__attribute__((constructor)) static void register_##id(void)                               \
	{                                                                                          \
		meter_register(&(id), protocol, names, RTE_DIM(names));                            \
	}

/* Kept with an operation while it runs. */
struct meter_stamp {
	uint64_t started;
	/* How many operations its time stands for; 0 if it is not timed. */
	uint32_t weight;
};

extern __thread struct meter_stamp meter_last_sample;

static inline struct meter_stamp meter_start(void)
{
	struct meter_stamp *last = &meter_last_sample, stamp = { core_now(), ++last->weight };

	if (likely(stamp.weight < METER_SAMPLE_PERIOD &&
		   stamp.started - last->started < METER_QUIET_TIME))
		return (struct meter_stamp){ 0 };
	*last = (struct meter_stamp){ .started = stamp.started };
	return stamp;
}

void meter_record(struct meter_times *times, uint64_t nanoseconds, uint32_t weight);

/* `operation` must be below the number of names. */
static inline void meter_finish(struct meter *meter, unsigned int operation,
				struct meter_stamp stamp)
{
	uint64_t *done = &meter->counts[core_self_index()][operation];

	__atomic_store_n(done, *done + 1, __ATOMIC_RELAXED);
	if (unlikely(stamp.weight))
		meter_record(&meter->times[operation], clock_now() - stamp.started, stamp.weight);
}

void meter_register(struct meter *meter, const char *name, const char *const *operations,
		    unsigned int count);
/* The list of all meters, sorted by name. */
const struct meter *meters_first(void);
uint64_t meter_total(const struct meter *meter, unsigned int operation);
/* Every time in this bucket is below this many nanoseconds, but for the last bucket. */
uint64_t meter_bucket_end(unsigned int bucket);
