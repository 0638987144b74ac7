#include "dataplane/prefetch.h"

__thread struct prefetch_queue prefetch_queue;

void prefetch_next_lines(void)
{
	struct prefetch_queue *queue = &prefetch_queue;
	size_t budget = (size_t)PREFETCH_STEP_LINES * RTE_CACHE_LINE_SIZE;

	while (budget > 0 && queue->head != queue->tail) {
		struct prefetch_range *range = &queue->ranges[queue->head % PREFETCH_RANGES];
		size_t bytes =
			MIN(RTE_ALIGN_CEIL(range->end - range->next, RTE_CACHE_LINE_SIZE), budget);

		prefetch_now((const void *)range->next, bytes);
		budget -= bytes;
		range->next += bytes;
		queue->head += range->next >= range->end;
	}
}
