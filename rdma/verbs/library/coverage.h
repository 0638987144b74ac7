/* Counts how many ranges cover each address. Never calls malloc, which may be calling us. */
#pragma once

#include "rdma/verbs/library/base.h"

/* From `start` up to, but without, `end`. */
struct span {
	uintptr_t start, end;
};

static inline size_t span_bytes(struct span span)
{
	return span.end - span.start;
}

static inline bool spans_overlap(struct span a, struct span b)
{
	return a.start < b.end && b.start < a.end;
}

static inline struct span span_intersection(struct span a, struct span b)
{
	return (struct span){ MAX(a.start, b.start), MIN(a.end, b.end) };
}

/* All zeros is empty. */
struct coverage {
	/*
	 * By address. Each holds up to the next one, and lasts while some range begins or ends
	 * there.
	 */
	struct step {
		uintptr_t start;
		uint32_t depth, edges;
	} * steps;
	size_t count, capacity;
};

/* Returns false when memory is out. */
bool coverage_add(struct coverage *coverage, struct span span);
/* `span` must have been added. */
void coverage_remove(struct coverage *coverage, struct span span);
void coverage_clear(struct coverage *coverage);

bool coverage_touches(const struct coverage *coverage, struct span span);
/* Cuts `rest` down to what follows its first uncovered run, and gives that run. */
bool coverage_next_gap(const struct coverage *coverage, struct span *rest, struct span *gap);
