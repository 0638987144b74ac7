/* Moves pages between the cache and a file. These calls block, and need no lock. */
#pragma once

#include "nfs-offload/cache/file.h"

struct backing_file {
	int buffered;
	/* The same file with O_DIRECT, or -1. */
	int direct;
};

/* Reads a fill's missing pages; past the end of the file they are zeros. Returns 0 or -errno. */
int transfer_in(const struct backing_file *file, const struct fill *fill);

/* All the memory that storing takes, so that no shortage of it can lose pages half-way. */
struct batch {
	/* In order. */
	struct outgoing_page *pages;
	size_t count, room;
	struct plan {
		struct disk_transfer *transfers;
		/* Of each transfer. */
		struct outgoing_page **first_pages;
		struct iovec *pieces;
		size_t count, piece_count;
		uint64_t end;
	} direct, buffered;
};

/* Returns false when memory is out. Destroy it either way. */
bool batch_create(struct batch *batch, size_t room);
void batch_destroy(struct batch *batch);

/*
 * Stores the batch's pages, merged into long writes. Marks those that failed, and returns 0 or the
 * first negative errno.
 */
int transfer_out(const struct backing_file *file, struct batch *batch);
