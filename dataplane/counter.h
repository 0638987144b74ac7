/* Counters that `rnic stats` shows. Each thread adds to its own copy, so counting is one add. */
#pragma once

#include "dataplane/base.h"

struct counter {
	const char *name;
	const char *help;
	unsigned int slot;
	struct counter *next;
};

/* Defines a counter for this file. Names begin with their layer: `roce_`, `nfs_` and so on. */
#define COUNTER(id, text)                                                                          \
	static struct counter id = { .name = #id, .help = (text) };                                \
	__attribute__((constructor)) static void register_##id(void)                               \
	{                                                                                          \
		counter_register(&(id));                                                           \
	}

extern __thread uint64_t *counter_values;

static inline void counter_add(const struct counter *counter, uint64_t amount)
{
	uint64_t *value = &counter_values[counter->slot];

	__atomic_store_n(value, *value + amount, __ATOMIC_RELAXED);
}

static inline void count(const struct counter *counter)
{
	counter_add(counter, 1);
}

void counter_register(struct counter *counter);
/* Gives the calling thread its own copy. Every thread but the main one calls it first. */
void counters_join(void);
/* The list of all counters, sorted by name. */
const struct counter *counters_first(void);
/* The sum over all threads. */
uint64_t counter_total(const struct counter *counter);
/* The same by name, which must exist. */
uint64_t counter_total_of(const char *name);
