#include "dataplane/prefetch.h"

enum { MAPPINGS_AT_ONCE = 8 };

static __thread struct {
	unsigned int head, tail;
	struct prefetch_range {
		uintptr_t next, end;
	} ranges[PREFETCH_RANGES];
} queue;

static struct prefetch_range lines_of(const void *bytes, size_t length)
{
	uintptr_t start = (uintptr_t)bytes;

	return (struct prefetch_range){ RTE_ALIGN_FLOOR(start, RTE_CACHE_LINE_SIZE),
					start + length };
}

/* Returns how much of the budget of lines is left. */
static size_t start_lines(struct prefetch_range *range, size_t budget)
{
	uintptr_t line = range->next;

	for (; line < range->end && budget > 0; line += RTE_CACHE_LINE_SIZE, budget--)
		__builtin_prefetch((const void *)line);
	range->next = line;
	return budget;
}

void prefetch_now(const void *bytes, size_t length)
{
	struct prefetch_range range = lines_of(bytes, length);

	start_lines(&range, SIZE_MAX);
}

void prefetch_mapping(const void *byte)
{
	static __thread const void *waiting[MAPPINGS_AT_ONCE];
	static __thread unsigned int given;

	waiting[given++ % MAPPINGS_AT_ONCE] = byte;
	if (given % MAPPINGS_AT_ONCE == 0)
		for (unsigned int i = 0; i < MAPPINGS_AT_ONCE; i++)
			__builtin_prefetch(waiting[i]);
}

void prefetch_soon(const void *bytes, size_t length)
{
	prefetch_mapping(bytes);
	queue.head += queue.tail - queue.head == PREFETCH_RANGES;
	queue.ranges[queue.tail++ % PREFETCH_RANGES] = lines_of(bytes, length);
}

static __rte_noinline void start_next_lines(void)
{
	for (size_t budget = PREFETCH_STEP_LINES; budget > 0 && queue.head != queue.tail;) {
		struct prefetch_range *range = &queue.ranges[queue.head % PREFETCH_RANGES];

		budget = start_lines(range, budget);
		queue.head += range->next >= range->end;
	}
}

bool prefetch_step(void)
{
	if (queue.head == queue.tail)
		return false;
	start_next_lines();
	return true;
}
