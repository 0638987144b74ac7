#include "dataplane/counter.h"

#include <assert.h>
#include <stdatomic.h>
#include <string.h>

enum { COUNTERS_MAX = 512, COPIES_MAX = 384 };

static _Alignas(RTE_CACHE_LINE_SIZE) uint64_t copies[COPIES_MAX][COUNTERS_MAX];
static atomic_uint threads_joined;
static struct counter *first;
static unsigned int slots_used;

__thread uint64_t *counter_values = copies[0];

void counter_register(struct counter *counter)
{
	struct counter **link = &first;

	while (*link && strcmp((*link)->name, counter->name) < 0)
		link = &(*link)->next;
	if (*link && strcmp((*link)->name, counter->name) == 0) {
		/* Several files count the same thing. */
		counter->slot = (*link)->slot;
		return;
	}
	assert(slots_used < COUNTERS_MAX);
	counter->slot = slots_used++;
	counter->next = *link;
	*link = counter;
}

void counters_join(void)
{
	counter_values = copies[1 + atomic_fetch_add(&threads_joined, 1) % (COPIES_MAX - 1)];
}

const struct counter *counters_first(void)
{
	return first;
}

uint64_t counter_total(const struct counter *counter)
{
	unsigned int used = MIN(atomic_load(&threads_joined) + 1, COPIES_MAX);
	uint64_t total = 0;

	for (unsigned int i = 0; i < used; i++)
		total += __atomic_load_n(&copies[i][counter->slot], __ATOMIC_RELAXED);
	return total;
}

uint64_t counter_total_of(const char *name)
{
	const struct counter *counter = first;

	while (counter && strcmp(counter->name, name) != 0)
		counter = counter->next;
	assert(counter);
	return counter_total(counter);
}
