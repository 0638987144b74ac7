/* File handles: opaque to clients, signed, and valid across restarts and renames. */
#pragma once

#include <string.h>

#include "dataplane/base.h"

/* The limit of NFSv3, which version 4 shares here. */
enum { FS_HANDLE_MAX = 64 };

/*
 * A plain value that refers to nothing in memory. One file has one handle per export. The first
 * byte is the format's version, from 1 to 127; the layers above may make handles of their own that
 * begin with any other byte.
 */
struct fs_handle {
	uint32_t length;
	uint8_t bytes[FS_HANDLE_MAX];
};

/* Copies a client's bytes, which every operation then verifies. False if they are too many. */
static inline bool fs_handle_set(struct fs_handle *handle, const void *bytes, size_t length)
{
	if (length > FS_HANDLE_MAX)
		return false;
	handle->length = length;
	memcpy(handle->bytes, bytes, length);
	return true;
}

static inline bool fs_handle_equal(const struct fs_handle *a, const struct fs_handle *b)
{
	return a->length == b->length && memcmp(a->bytes, b->bytes, a->length) == 0;
}

/* The `id` of the export that the handle claims to belong to; 0 if it is malformed. */
uint64_t fs_handle_export(const struct fs_handle *handle);
