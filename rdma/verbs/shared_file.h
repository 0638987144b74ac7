/* Mapping the files that a program shares with the daemon. */
#pragma once

#include <stdint.h>
#include <sys/mman.h>
#include <sys/param.h>

#include <linux/mman.h>

#include "rdma/verbs/system.h"

/*
 * With thousands of QPs, small pages cost a walk of the page tables for each ring and buffer. So
 * the program asks for huge ones with MADV_COLLAPSE, and does without if there are none.
 */
enum { HUGE_PAGE_BYTES = 2 << 20 };

/* Maps it at a multiple of a huge page, as `offset` must be. Returns NULL on a failure. */
static inline void *shared_file_map(int fd, uint64_t offset, size_t length)
{
	size_t room = length + HUGE_PAGE_BYTES;
	char *reserved = system_mmap(NULL, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (reserved == MAP_FAILED)
		return NULL;

	char *start = reserved + -(uintptr_t)reserved % HUGE_PAGE_BYTES;

	if (system_mmap(start, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
			(off_t)offset) != start) {
		system_munmap(reserved, room);
		return NULL;
	}
	system_munmap(reserved, start - reserved);
	system_munmap(start + length, reserved + room - (start + length));
	system_madvise(start, length, MADV_DONTDUMP);
	return start;
}
