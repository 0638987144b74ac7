#include "dataplane/meter.h"

#include <string.h>

enum { STEPS = 4, STEP_BITS = 2 };

__thread struct meter_stamp meter_last_sample;

static struct meter *first;

static unsigned int bucket_of(uint64_t nanoseconds)
{
	unsigned int shift = rte_fls_u64(nanoseconds | STEPS) - 1 - STEP_BITS;

	return MIN((uint64_t)STEPS * shift + (nanoseconds >> shift), METER_BUCKETS - 1);
}

uint64_t meter_bucket_end(unsigned int bucket)
{
	if (bucket < STEPS)
		return bucket + 1;
	return (uint64_t)(STEPS + bucket % STEPS + 1) << (bucket / STEPS - 1);
}

void meter_record(struct meter_times *times, uint64_t nanoseconds, uint32_t weight)
{
	atomic_fetch_add_explicit(&times->buckets[bucket_of(nanoseconds)], weight,
				  memory_order_relaxed);
	atomic_fetch_add_explicit(&times->nanoseconds, nanoseconds * weight, memory_order_relaxed);
}

void meter_register(struct meter *meter, const char *name, const char *const *operations,
		    unsigned int count)
{
	struct meter **link = &first;

	while (*link && strcmp((*link)->name, name) < 0)
		link = &(*link)->next;
	meter->name = name;
	meter->operations = operations;
	meter->operation_count = count;
	meter->next = *link;
	*link = meter;
}

const struct meter *meters_first(void)
{
	return first;
}

uint64_t meter_total(const struct meter *meter, unsigned int operation)
{
	uint64_t total = 0;

	for (unsigned int core = 0; core < CORES_MAX; core++)
		total += __atomic_load_n(&meter->counts[core][operation], __ATOMIC_RELAXED);
	return total;
}
