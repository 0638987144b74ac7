/*
 * Objects of one size, for one core. The pool grows from the heap and keeps what comes back, most
 * recent first, so a steady load allocates nothing and stays in the CPU's cache.
 */
#pragma once

#include "dataplane/base.h"

struct pool {
	/* Set by the owner; the rest starts as zeros. */
	size_t object_size;
	size_t taken;
	size_t spare_count;
	void *spare;
};

/* A cache-aligned object with undefined contents, or NULL when memory is out. */
void *pool_take(struct pool *pool);
void pool_give(struct pool *pool, void *object);
/* Frees the spare objects. */
void pool_trim(struct pool *pool);
