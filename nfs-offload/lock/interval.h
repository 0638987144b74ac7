/* A set of intervals that may overlap, as a treap in which each node knows its subtree's reach. */
#pragma once

#include "dataplane/base.h"

struct interval {
	uint64_t first;
	uint64_t last;
	uint64_t reach;
	struct interval *child[2];
	uint64_t priority;
};

/* `first` and `last` must not change while it is in the tree. */
void interval_insert(struct interval **root, struct interval *interval);
void interval_remove(struct interval **root, struct interval *interval);

typedef bool interval_filter(struct interval *interval, const void *context);

/* The lowest interval that overlaps [first, last] and that `wanted` accepts, or NULL. */
struct interval *interval_find(struct interval *root, uint64_t first, uint64_t last,
			       interval_filter *wanted, const void *context);
