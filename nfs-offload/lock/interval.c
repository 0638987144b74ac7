#include "nfs-offload/lock/interval.h"

#include <rte_random.h>

enum { LEFT, RIGHT };

/* NOLINTBEGIN(misc-no-recursion): the depth is logarithmic, and no peer can steer it. */

static int side_of(const struct interval *interval, const struct interval *node)
{
	if (interval->first != node->first)
		return interval->first > node->first;
	return (uintptr_t)interval > (uintptr_t)node;
}

static struct interval *refresh(struct interval *node)
{
	node->reach = node->last;
	for (int side = LEFT; side <= RIGHT; side++)
		if (node->child[side])
			node->reach = MAX(node->reach, node->child[side]->reach);
	return node;
}

static struct interval *with(struct interval *node, struct interval *interval)
{
	if (!node)
		return refresh(interval);

	int side = side_of(interval, node);
	struct interval *child = with(node->child[side], interval);

	if (child->priority <= node->priority) {
		node->child[side] = child;
		return refresh(node);
	}
	node->child[side] = child->child[!side];
	child->child[!side] = refresh(node);
	return refresh(child);
}

static struct interval *join(struct interval *left, struct interval *right)
{
	if (!left || !right)
		return left ? left : right;
	if (left->priority > right->priority) {
		left->child[RIGHT] = join(left->child[RIGHT], right);
		return refresh(left);
	}
	right->child[LEFT] = join(left, right->child[LEFT]);
	return refresh(right);
}

static struct interval *without(struct interval *node, struct interval *interval)
{
	if (node == interval)
		return join(node->child[LEFT], node->child[RIGHT]);

	int side = side_of(interval, node);

	node->child[side] = without(node->child[side], interval);
	return refresh(node);
}

struct interval *interval_find(struct interval *root, uint64_t first, uint64_t last,
			       interval_filter *wanted, const void *context)
{
	for (struct interval *node = root; node && node->reach >= first;
	     node = node->child[RIGHT]) {
		struct interval *found =
			interval_find(node->child[LEFT], first, last, wanted, context);

		if (found || node->first > last)
			return found;
		if (node->last >= first && wanted(node, context))
			return node;
	}
	return NULL;
}

/* NOLINTEND(misc-no-recursion) */

void interval_insert(struct interval **root, struct interval *interval)
{
	interval->child[LEFT] = interval->child[RIGHT] = NULL;
	interval->priority = rte_rand();
	*root = with(*root, interval);
}

void interval_remove(struct interval **root, struct interval *interval)
{
	*root = without(*root, interval);
}
