/*
 * The files that a kernel driver would provide, as far as programs read them. UCX passes over a
 * device without a character device, and takes a GID without a type in sysfs for RoCEv1.
 */

/* With it, the headers would rename the functions below. */
#undef _FILE_OFFSET_BITS

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rdma/verbs/library/base.h"

#define SYSFS_DEVICES "/sys/class/infiniband/"

/* Programs do pass NULL, whatever the headers promise the compiler. */
static bool starts_with(const char *volatile path, const char *prefix)
{
	return path && strncmp(path, prefix, strlen(prefix)) == 0;
}

static const char *redirect(const char *path)
{
	return starts_with(path, "/dev/infiniband/rnic") ? "/dev/null" : path;
}

EXPORT int stat(const char *restrict path, struct stat *restrict status)
{
	return fstatat(AT_FDCWD, redirect(path), status, 0);
}

EXPORT int access(const char *path, int mode)
{
	return (int)syscall(SYS_faccessat, (long)AT_FDCWD, redirect(path), (long)mode);
}

static int file_with_line(const char *text, size_t length, int flags)
{
	int fd = memfd_create("rnic-sysfs", flags & O_CLOEXEC ? MFD_CLOEXEC : 0);

	if (fd >= 0) {
		dprintf(fd, "%.*s\n", (int)length, text);
		lseek(fd, 0, SEEK_SET);
	}
	return fd;
}

EXPORT int open(const char *path, int flags, ...)
{
	va_list arguments;

	if (starts_with(path, SYSFS_DEVICES "rnic")) {
		const char *device = path + strlen(SYSFS_DEVICES), *file = strchrnul(device, '/');

		if (starts_with(file, "/ports/1/gid_attrs/types/"))
			return file_with_line("RoCE v2", strlen("RoCE v2"), flags);
		if (starts_with(file, "/ports/1/gid_attrs/ndevs/"))
			return file_with_line(device, file - device, flags);
	}
	va_start(arguments, flags);

	bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
	mode_t mode = creates ? va_arg(arguments, mode_t) : 0;

	va_end(arguments);
	return openat(AT_FDCWD, path, flags, mode);
}
