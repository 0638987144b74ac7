/* A set of intervals that may overlap, as a treap in which each node knows its subtree's reach. */
#pragma once

#include "dataplane/base.h"

/* Wide enough for a file's identity above an offset, so that one tree serves every file. */
typedef unsigned __int128 position_t;

struct interval {
	position_t first;
	position_t last;
	position_t reach;
	struct interval *child[2];
	uint64_t priority;
};

/* `first` and `last` must not change while it is in the tree. */
void interval_insert(struct interval **root, struct interval *interval);
void interval_remove(struct interval **root, struct interval *interval);

typedef bool interval_filter(struct interval *interval, const void *context);

/* The lowest interval that overlaps [first, last] and that `wanted` accepts, or NULL. */
struct interval *interval_find(struct interval *root, position_t first, position_t last,
			       interval_filter *wanted, const void *context);
