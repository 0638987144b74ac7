/*
 * Finds a file's pages by number: a radix tree that is only as tall as they need.
 *
 * The state of a page lies in its leaf's bit masks, so that using a page touches no list, and
 * eviction and write-back look at 64 pages at a time. Every call needs the index's lock.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "dataplane/base.h"

enum { INDEX_BITS = 6, INDEX_SLOTS = 1 << INDEX_BITS };

struct index {
	pthread_mutex_t lock;
	struct index_node *root;
};

/* What a lookup needs, other than the slot, lies in its first cache line. */
struct index_node {
	/* The number of the first page below it. */
	uint64_t first;
	/* Each slot spans 1 << shift pages; 0 in a leaf. */
	unsigned int shift;
	/* One bit per slot. Above the leaves, `dirty` means that something below is. */
	uint64_t present, dirty;
	/* Leaves: only the bytes that clients wrote are valid. Such a page is dirty. */
	uint64_t partial;
	/* Leaves: used since the eviction clock last came by. */
	uint64_t used;
	struct index_node *parent;
	struct index *index;
	union {
		struct index_node *children[INDEX_SLOTS];
		struct cached_page *pages[INDEX_SLOTS];
	};
	TAILQ_ENTRY(index_node) clock_link;
} __rte_cache_aligned;

static inline unsigned int index_slot(uint64_t number)
{
	return number % INDEX_SLOTS;
}

static inline uint64_t index_bit(uint64_t number)
{
	return UINT64_C(1) << index_slot(number);
}

/* The slots of `leaf` that lie within pages [first, end), which must overlap it. */
static inline uint64_t index_mask(const struct index_node *leaf, uint64_t first, uint64_t end)
{
	uint64_t from = first > leaf->first ? first - leaf->first : 0;
	uint64_t to = MIN(end - leaf->first, (uint64_t)INDEX_SLOTS);

	return UINT64_MAX >> (INDEX_SLOTS - (to - from)) << from;
}

static inline bool index_covers(const struct index_node *node, uint64_t number)
{
	return (number - node->first) >> node->shift < INDEX_SLOTS;
}

/* The leaf for page `number`, or NULL. */
static inline struct index_node *index_find(const struct index *index, uint64_t number)
{
	struct index_node *node = index->root;

	if (!node || !index_covers(node, number))
		return NULL;
	for (unsigned int shift = node->shift; shift && node; shift -= INDEX_BITS)
		node = node->children[index_slot(number >> shift)];
	return node;
}

/* The same, but makes it. NULL when memory is out. */
struct index_node *index_make(struct index *index, uint64_t number);
/* Call after changing a leaf's `present` or `dirty`. An empty leaf is freed. */
void index_update(struct index_node *leaf);

/* The first leaf with a page, or a dirty page, at or after `number`; or NULL. */
struct index_node *index_next(const struct index *index, uint64_t number, bool dirty);
struct index_node *index_last_dirty(const struct index *index);

/* These two concern the leaves of all files, and need no lock. */

size_t index_leaf_count(void);
/*
 * Advances the eviction clock by one leaf. Returns it with its index locked; NULL if that is busy.
 */
struct index_node *index_clock_advance(void);
