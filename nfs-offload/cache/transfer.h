/* Moves pages between the cache and a file. These calls block, and need no lock. */
#pragma once

#include "nfs-offload/cache/file.h"

/* How many pages `transfer_out` takes at once. */
enum { TRANSFER_PAGES_MAX = 4096 };

struct backing_file {
	int buffered;
	/* The same file with O_DIRECT, or -1. */
	int direct;
};

/* Reads a fill's missing pages; past the end of the file they are zeros. Returns 0 or -errno. */
int transfer_in(const struct backing_file *file, const struct fill *fill);

/*
 * Stores pages that are in order, merged into long writes. Marks those that failed, and returns 0
 * or the first negative errno.
 */
int transfer_out(const struct backing_file *file, struct outgoing_page *pages, size_t count);
