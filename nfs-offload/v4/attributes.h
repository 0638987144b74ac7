/* File attributes on the wire (RFC 5661, 5). */
#pragma once

#include "nfs-offload/common.h"
#include "nfs-offload/v4/protocol.h"

/* One bit per attribute number. The top bit stands for any that is too high to fit. */
typedef unsigned __int128 attribute_set;

#define ATTR(name) ((attribute_set)1 << FATTR4_##name)

/* Those that need `fs_statfs`. */
#define VOLUME_ATTRS                                                                               \
	(ATTR(FILES_AVAIL) | ATTR(FILES_FREE) | ATTR(FILES_TOTAL) | ATTR(MAXLINK) |                \
	 ATTR(MAXNAME) | ATTR(SPACE_AVAIL) | ATTR(SPACE_FREE) | ATTR(SPACE_TOTAL) |                \
	 ATTR(XATTR_SUPPORT))
#define WRITE_ONLY_ATTRS (ATTR(TIME_ACCESS_SET) | ATTR(TIME_MODIFY_SET) | ATTR(MODE_UMASK))
/* Those that an exclusive create can set: its verifier is kept in the times. */
#define EXCLUSIVE_CREATE_ATTRS                                                                     \
	(ATTR(SIZE) | ATTR(MODE) | ATTR(OWNER) | ATTR(OWNER_GROUP) | ATTR(MODE_UMASK))

/* An fattr4 whose values are still encoded. */
struct attribute_list {
	attribute_set set;
	struct xdr_bytes values;
};

/* What the values are read from. Only `attr` is needed unless a wanted attribute uses the rest. */
struct attribute_source {
	uint32_t minor_version;
	const struct fs_attr *attr;
	const struct fs_handle *handle;
	const struct fs_volume *volume;
	const struct rpc_connection *connection;
	enum nfs4_status read_error;
};

attribute_set nfs4_supported_attributes(uint32_t minor_version);

attribute_set nfs4_get_attribute_set(struct xdr_in *in);
void nfs4_put_attribute_set(struct xdr_out *out, attribute_set set);
struct attribute_list nfs4_get_attribute_list(struct xdr_in *in);

/*
 * Encodes an fattr4 with those of `wanted` that we support, and returns the position of its values.
 * Any thread, except for fs_locations.
 */
size_t nfs4_put_attributes(struct xdr_out *out, attribute_set wanted,
			   const struct attribute_source *source);
/* `umask` is NULL except when creating. */
enum nfs4_status nfs4_parse_attributes(const struct attribute_list *list, uint32_t minor_version,
				       struct fs_set *set, uint32_t *umask);
/* Which of `given` the new file has: only root chooses its owner and group. */
attribute_set nfs4_applied_at_creation(attribute_set given, const struct fs_set *set,
				       const struct fs_attr *made);

/* A change_info4. Without `before`, nothing has changed. */
void nfs4_put_change(struct xdr_out *out, const struct fs_before *before,
		     const struct fs_attr *after);
