/* Reading what the kernel shows under /sys. */
#pragma once

#include <glob.h>
#include <limits.h>

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

/* Empty for what is missing. */
struct sysfs_text {
	char text[NAME_MAX + 1];
};

/* Each takes a path in the manner of printf. */

/* A file's first line. */
PRINTF_LIKE(1) struct sysfs_text sysfs_line(const char *path, ...);
/* -1 for what is missing. */
PRINTF_LIKE(1) long sysfs_number(const char *path, ...);
/* The last part of the name of the first match of a pattern, after following links. */
PRINTF_LIKE(1) struct sysfs_text sysfs_name(const char *pattern, ...);
/* Free it with `globfree`. */
PRINTF_LIKE(1) glob_t sysfs_matches(const char *pattern, ...);
