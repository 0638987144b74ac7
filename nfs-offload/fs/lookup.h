/* From a name or a descriptor to a handle and attributes. */
#pragma once

#include "nfs-offload/fs/op.h"

struct found {
	struct fs_handle *handle;
	struct fs_attr *attr;
	/* The file's inode is opened, since it is likely to be used next. */
	bool keep_open;
};

/*
 * Describes the file `fd`, which it closes, reached from the call's first target. Returns 0, a
 * negative errno or, unless `may_block`, WOULD_BLOCK.
 */
int describe_file(struct fs_call *call, int fd, bool may_block, const struct found *found);

/* Looks `name` up in the call's first target, with no check of permissions; likewise. */
int describe_entry(struct fs_call *call, const char *name, bool may_block,
		   const struct found *found);

static inline bool target_is_root(const struct target *target)
{
	return handle_names(&target->folder->root, &target->inode->key.handle);
}
