#include "rdma/verbs/library/coverage.h"

#include <string.h>

#include "rdma/verbs/system.h"

enum { FIRST_CAPACITY = 256 };

/* How many steps start at or below `address`. */
static size_t steps_up_to(const struct coverage *coverage, uintptr_t address)
{
	size_t low = 0, high = coverage->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (coverage->steps[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static uint32_t depth_before(const struct coverage *coverage, size_t index)
{
	return index > 0 ? coverage->steps[index - 1].depth : 0;
}

static bool grow(struct coverage *coverage)
{
	size_t bytes = coverage->capacity * sizeof(struct step);
	size_t capacity = MAX(2 * coverage->capacity, FIRST_CAPACITY);
	void *steps =
		bytes ? system_mremap(coverage->steps, bytes, 2 * bytes, MREMAP_MAYMOVE, NULL)
		      : system_mmap(NULL, capacity * sizeof(struct step), PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (steps == MAP_FAILED)
		return false;
	coverage->steps = steps;
	coverage->capacity = capacity;
	return true;
}

static size_t add_edge(struct coverage *coverage, uintptr_t address)
{
	size_t index = steps_up_to(coverage, address);
	struct step *step = &coverage->steps[index];

	if (index > 0 && step[-1].start == address) {
		step[-1].edges++;
		return index - 1;
	}
	memmove(step + 1, step, (coverage->count++ - index) * sizeof(*step));
	*step = (struct step){ address, depth_before(coverage, index), 1 };
	return index;
}

static void remove_edge(struct coverage *coverage, size_t index)
{
	struct step *step = &coverage->steps[index];

	if (--step->edges == 0)
		memmove(step, step + 1, (--coverage->count - index) * sizeof(*step));
}

bool coverage_add(struct coverage *coverage, struct span span)
{
	if (coverage->count + 2 > coverage->capacity && !grow(coverage))
		return false;

	size_t first = add_edge(coverage, span.start), last = add_edge(coverage, span.end);

	for (size_t i = first; i < last; i++)
		coverage->steps[i].depth++;
	return true;
}

void coverage_remove(struct coverage *coverage, struct span span)
{
	size_t first = steps_up_to(coverage, span.start) - 1;
	size_t last = steps_up_to(coverage, span.end) - 1;

	for (size_t i = first; i < last; i++)
		coverage->steps[i].depth--;
	remove_edge(coverage, last);
	remove_edge(coverage, first);
}

void coverage_clear(struct coverage *coverage)
{
	coverage->count = 0;
}

/* The first address in `span` that is covered, or not covered; else the span's end. */
static uintptr_t first_with(const struct coverage *coverage, struct span span, bool covered)
{
	size_t index = steps_up_to(coverage, span.start);

	if ((depth_before(coverage, index) > 0) == covered)
		return span.start;
	for (; index < coverage->count && coverage->steps[index].start < span.end; index++)
		if ((coverage->steps[index].depth > 0) == covered)
			return coverage->steps[index].start;
	return span.end;
}

bool coverage_touches(const struct coverage *coverage, struct span span)
{
	return first_with(coverage, span, true) < span.end;
}

bool coverage_next_gap(const struct coverage *coverage, struct span *rest, struct span *gap)
{
	gap->start = rest->start = first_with(coverage, *rest, false);
	gap->end = rest->start = first_with(coverage, *rest, true);
	return gap->start < gap->end;
}
