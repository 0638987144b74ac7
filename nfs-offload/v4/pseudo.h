/*
 * The pseudo file system (RFC 5661, 7.3): read-only folders that lead from the root to the exports
 * that a client may see. It is a view of the export table and has no state of its own.
 */
#pragma once

#include "nfs-offload/fs/fs.h"

enum { PSEUDO_HANDLE_FORMAT = 0x80 };

static inline bool is_pseudo(const struct fs_handle *handle)
{
	return handle->bytes[0] == PSEUDO_HANDLE_FORMAT;
}

/* A handle that these give is a pseudo folder's or an export's root. Errors are as in `fs.h`. */

struct fs_handle nfs4_root(const struct in6_addr *client);
int nfs4_pseudo_getattr(const struct in6_addr *client, const struct fs_handle *folder,
			struct fs_attr *attr);
int nfs4_pseudo_lookup(const struct in6_addr *client, const struct fs_handle *folder,
		       struct fs_name name, struct fs_handle *found);
/* The entry after `cookie`, which it advances. `name` lasts for this turn. -ENOENT at the end. */
int nfs4_pseudo_next(const struct in6_addr *client, const struct fs_handle *folder,
		     uint64_t *cookie, struct fs_name *name);
/*
 * What lies above a pseudo folder or an export's root: -ENOENT at the root. If that is within
 * another export, it sets `path`, which lasts for this turn, and leaves `parent` empty.
 */
int nfs4_pseudo_parent(const struct in6_addr *client, const struct fs_handle *folder,
		       struct fs_handle *parent, struct fs_name *path);

/* The way from the root to the file system that holds `file`, with a slash before each name. */
struct fs_name nfs4_file_system_path(const struct in6_addr *client, const struct fs_handle *file);
