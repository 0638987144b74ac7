/* What the kernel knows of this process's memory. Never calls malloc. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "rdma/verbs/library/coverage.h"

struct mapping {
	/* Cut down to the span that is being read. */
	struct span span;
	/* Of `span.start` in the file. */
	uint64_t offset;
	dev_t device;
	/* 0 for private memory with no file behind it. */
	uint64_t inode;
	int protection;
	bool shared;
	/* Valid until the next one is read. */
	const char *name;
};

struct mappings {
	int fd;
	struct span rest;
	/* Linux 6.11 looks an address up. Before it, the whole list has to be read as text. */
	bool as_text;
	size_t line_start, text_end;
	char text[2 * PATH_MAX];
};

/* Returns false if /proc cannot be read. */
bool mappings_open(struct mappings *mappings, struct span span);
/* In ascending order. The caller may change those that it has been given. */
bool mappings_next(struct mappings *mappings, struct mapping *mapping);
void mappings_close(struct mappings *mappings);

/* Who else may be using the process's pages. */
struct company {
	/* Other threads may store to any page at any time. */
	bool threads;
	/* The kernel may hold pages themselves: locked, pinned or under asynchronous I/O. */
	bool kernel;
};

/* `own_bytes` is the running total of shared mappings that the library has made. */
struct company company_look(int64_t own_bytes);
