/* The kernel's own memory calls. This library, UCX and libfabric all replace those of libc. */
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline void *system_mmap(void *address, size_t length, long protection, long flags, long fd,
				off_t offset)
{
	return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

static inline void *system_mremap(void *address, size_t length, size_t new_length, long flags,
				  void *new_address)
{
	return (void *)syscall(SYS_mremap, address, length, new_length, flags, new_address);
}

static inline int system_munmap(void *address, size_t length)
{
	return (int)syscall(SYS_munmap, address, length);
}

static inline int system_madvise(void *address, size_t length, long advice)
{
	return (int)syscall(SYS_madvise, address, length, advice);
}
