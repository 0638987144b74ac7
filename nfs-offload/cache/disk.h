/* Every call that moves file data or makes it durable. Tests put a faulty disk in its place. */
#pragma once

#include <sys/uio.h>

#include "dataplane/base.h"

struct disk_transfer {
	uint64_t offset;
	struct iovec *pieces;
	unsigned int piece_count;
	/* The number of bytes moved, which may be short, or a negative errno. */
	ssize_t result;
};

/* They block. */
struct disk {
	void (*read)(int fd, struct disk_transfer *transfer);
	/* Side by side. */
	void (*write)(int fd, struct disk_transfer *transfers, size_t count);
	/* Returns 0 or a negative errno. */
	int (*sync)(int fd);
};

extern const struct disk real_disk;
extern const struct disk *disk;

/* Frees what the real disk keeps between calls. */
void disk_trim(void);
