#include "nfs-offload/cache/index.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Taken after an index's lock, or before merely trying one. */
static pthread_mutex_t clock_lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static TAILQ_HEAD(, index_node) clock_leaves = TAILQ_HEAD_INITIALIZER(clock_leaves);
static atomic_size_t leaf_count;

static struct index_node *node_create(struct index *index, uint64_t number, unsigned int shift)
{
	struct index_node *node = aligned_alloc(_Alignof(struct index_node), sizeof(*node));

	if (!node)
		return NULL;
	*node = (struct index_node){ .first = number >> shift >> INDEX_BITS << INDEX_BITS << shift,
				     .shift = shift,
				     .index = index };
	if (shift == 0) {
		pthread_mutex_lock(&clock_lock);
		TAILQ_INSERT_TAIL(&clock_leaves, node, clock_link);
		leaf_count++;
		pthread_mutex_unlock(&clock_lock);
	}
	return node;
}

static void node_free(struct index_node *node)
{
	if (node->shift == 0) {
		pthread_mutex_lock(&clock_lock);
		TAILQ_REMOVE(&clock_leaves, node, clock_link);
		leaf_count--;
		pthread_mutex_unlock(&clock_lock);
	}
	free(node);
}

static void adopt(struct index_node *parent, struct index_node *child)
{
	uint64_t position = child->first >> parent->shift;

	child->parent = parent;
	parent->children[index_slot(position)] = child;
	parent->present |= index_bit(position);
	if (child->dirty)
		parent->dirty |= index_bit(position);
}

static bool grow_to_cover(struct index *index, uint64_t number)
{
	if (!index->root)
		index->root = node_create(index, number, 0);
	while (index->root && !index_covers(index->root, number)) {
		struct index_node *old = index->root;
		struct index_node *top = node_create(index, old->first, old->shift + INDEX_BITS);

		if (!top)
			return false;
		adopt(top, old);
		index->root = top;
	}
	return index->root;
}

struct index_node *index_make(struct index *index, uint64_t number)
{
	struct index_node *node = index_find(index, number);

	if (likely(node) || !grow_to_cover(index, number))
		return node;
	for (node = index->root; node->shift;) {
		struct index_node *child = node->children[index_slot(number >> node->shift)];

		if (!child) {
			child = node_create(index, number, node->shift - INDEX_BITS);
			if (!child) {
				index_update(node);
				return NULL;
			}
			adopt(node, child);
		}
		node = child;
	}
	return node;
}

void index_update(struct index_node *leaf)
{
	struct index_node *node = leaf;

	for (struct index_node *parent; (parent = node->parent); node = parent) {
		uint64_t position = node->first >> parent->shift;
		uint64_t bit = index_bit(position);
		uint64_t dirty = node->dirty ? parent->dirty | bit : parent->dirty & ~bit;

		if (node->present && dirty == parent->dirty)
			return;
		parent->dirty = dirty;
		if (!node->present) {
			parent->present &= ~bit;
			parent->children[index_slot(position)] = NULL;
			node_free(node);
		}
	}
	if (!node->present) {
		node->index->root = NULL;
		node_free(node);
	}
}

struct index_node *index_next(const struct index *index, uint64_t number, bool dirty)
{
	struct index_node *node = index->root;

	while (node) {
		uint64_t skipped = number > node->first ? (number - node->first) >> node->shift : 0;
		uint64_t candidates = dirty ? node->dirty : node->present;

		candidates = skipped < INDEX_SLOTS ? candidates & UINT64_MAX << skipped : 0;
		if (!candidates) {
			number = MAX(number, node->first + ((uint64_t)INDEX_SLOTS << node->shift));
			node = node->parent;
		} else if (node->shift) {
			node = node->children[__builtin_ctzll(candidates)];
		} else {
			break;
		}
	}
	return node;
}

struct index_node *index_last_dirty(const struct index *index)
{
	struct index_node *node = index->root;

	if (!node || !node->dirty)
		return NULL;
	while (node->shift)
		node = node->children[INDEX_SLOTS - 1 - __builtin_clzll(node->dirty)];
	return node;
}

size_t index_leaf_count(void)
{
	return leaf_count;
}

struct index_node *index_clock_advance(void)
{
	pthread_mutex_lock(&clock_lock);
	struct index_node *leaf = TAILQ_FIRST(&clock_leaves);

	if (leaf) {
		TAILQ_REMOVE(&clock_leaves, leaf, clock_link);
		TAILQ_INSERT_TAIL(&clock_leaves, leaf, clock_link);
		if (pthread_mutex_trylock(&leaf->index->lock))
			leaf = NULL;
	}
	pthread_mutex_unlock(&clock_lock);
	return leaf;
}
