#include "dataplane/pool.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>

/* Beyond this, what comes back goes to the heap, so that a burst does not cost memory for good. */
#define SPARE_BYTES_MAX (16 * MIB)

void *pool_take(struct pool *pool)
{
	void **object = pool->spare;

	if (likely(object)) {
		ASAN_UNPOISON_MEMORY_REGION(object, pool->object_size);
		pool->spare = *object;
		pool->spare_count--;
	} else {
		object = aligned_alloc(RTE_CACHE_LINE_SIZE,
				       RTE_CACHE_LINE_ROUNDUP(pool->object_size));
		if (!object)
			return NULL;
	}
	pool->taken++;
	return object;
}

void pool_give(struct pool *pool, void *object)
{
	void **link = object;

	pool->taken--;
	if (unlikely(pool->spare_count * pool->object_size >= SPARE_BYTES_MAX)) {
		free(object);
		return;
	}
	*link = pool->spare;
	pool->spare = object;
	pool->spare_count++;
	ASAN_POISON_MEMORY_REGION(link + 1, pool->object_size - sizeof(*link));
}

void pool_trim(struct pool *pool)
{
	for (; pool->spare; pool->spare_count--) {
		void **object = pool->spare;

		pool->spare = *object;
		free(object);
	}
}
