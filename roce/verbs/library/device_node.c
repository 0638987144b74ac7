/* UCX passes over any device without a character device, so ours appear to be /dev/null. */

/* With it, the headers would rename `stat`. */
#undef _FILE_OFFSET_BITS

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "roce/verbs/library/base.h"

static const char *redirect(const char *path)
{
	static const char prefix[] = "/dev/infiniband/rnic";

	return path && strncmp(path, prefix, sizeof(prefix) - 1) == 0 ? "/dev/null" : path;
}

EXPORT int stat(const char *restrict path, struct stat *restrict status)
{
	return fstatat(AT_FDCWD, redirect(path), status, 0);
}

EXPORT int access(const char *path, int mode)
{
	return (int)syscall(SYS_faccessat, (long)AT_FDCWD, redirect(path), (long)mode);
}
