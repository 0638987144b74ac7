/*
 * Fetches payloads from memory behind other work.
 *
 * A CPU drops prefetches beyond the two dozen or so that it can have in flight, and a page is 64
 * lines. So ranges wait in a queue, and the steps of the data path each start a few of their lines.
 */
#pragma once

#include "dataplane/base.h"

enum { PREFETCH_RANGES = 128, PREFETCH_STEP_LINES = 16, PREFETCH_WALKS = 8 };

extern __thread struct prefetch_queue {
	unsigned int head, tail, walk_count;
	const void *walks[PREFETCH_WALKS];
	struct prefetch_range {
		uintptr_t next, end;
	} ranges[PREFETCH_RANGES];
} prefetch_queue;

static inline void prefetch_now(const void *bytes, size_t length)
{
	uintptr_t start = (uintptr_t)bytes;

	for (uintptr_t line = RTE_ALIGN_FLOOR(start, RTE_CACHE_LINE_SIZE); line < start + length;
	     line += RTE_CACHE_LINE_SIZE)
		__builtin_prefetch((const void *)line);
}

/*
 * Finding a page in the page tables holds the CPU up, above all in a virtual machine. Several at
 * once take no longer than one, so this waits until it has been given a few.
 */
static inline void prefetch_mapping(const void *byte)
{
	struct prefetch_queue *queue = &prefetch_queue;

	queue->walks[queue->walk_count++ % PREFETCH_WALKS] = byte;
	if (queue->walk_count % PREFETCH_WALKS == 0)
		for (unsigned int i = 0; i < PREFETCH_WALKS; i++)
			__builtin_prefetch(queue->walks[i]);
}

/* The bytes need not last, since a prefetch cannot fault. A full queue forgets its oldest range. */
static inline void prefetch_soon(const void *bytes, size_t length)
{
	struct prefetch_queue *queue = &prefetch_queue;
	uintptr_t start = (uintptr_t)bytes;

	prefetch_mapping(bytes);
	queue->head += queue->tail - queue->head == PREFETCH_RANGES;
	queue->ranges[queue->tail++ % PREFETCH_RANGES] =
		(struct prefetch_range){ RTE_ALIGN_FLOOR(start, RTE_CACHE_LINE_SIZE),
					 start + length };
}

void prefetch_next_lines(void);

/* Best called about every 50 ns. */
static inline void prefetch_step(void)
{
	if (prefetch_queue.head != prefetch_queue.tail)
		prefetch_next_lines();
}
