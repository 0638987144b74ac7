/* Ordered sets, on tsearch(3), of heap nodes that begin with their key. NULL is an empty set. */
#pragma once

#include <search.h>
#include <stdlib.h>
#include <string.h>

static inline void *tree_find(void *const *tree, comparison_fn_t compare, const void *key)
{
	void **found = tfind(key, tree, compare);

	return found ? *found : NULL;
}

/* A new node is zeros after its key. NULL when memory is out. */
static inline void *tree_find_or_add(void **tree, comparison_fn_t compare, const void *key,
				     size_t key_size, size_t node_size)
{
	void *node = tree_find(tree, compare, key);

	if (node)
		return node;
	node = calloc(1, node_size);
	if (node && tsearch(memcpy(node, key, key_size), tree, compare))
		return node;
	free(node);
	return NULL;
}

static inline void tree_free(void **tree, comparison_fn_t compare, void *node)
{
	tdelete(node, tree, compare);
	free(node);
}
