/* The decoded arguments of one operation. Names and opaques are borrowed from the call. */
#pragma once

#include "nfs-offload/v4/attributes.h"
#include "nfs-offload/v4/callback.h"
#include "nfs-offload/v4/client.h"

struct sequence_args {
	struct sessionid session;
	uint32_t sequence, slot, highest_slot;
	bool cache_this;
};

struct exchange_id_args {
	uint64_t verifier;
	struct xdr_bytes owner;
	uint32_t flags, protection;
};

struct create_session_args {
	uint64_t client;
	uint32_t sequence, flags;
	struct channel_limits fore, back;
	struct callback_target target;
};

struct bind_args {
	struct sessionid session;
	uint32_t direction;
};

/* For every operation on a range of one file. */
struct io_args {
	struct stateid stateid;
	uint64_t offset, length;
	enum fs_stability stability;
	uint32_t content;
};

struct copy_args {
	struct stateid from, to;
	struct fs_span span;
	bool from_other_server;
};

struct setattr_args {
	struct stateid stateid;
	struct attribute_list attributes;
};

struct create_args {
	uint32_t type;
	struct fs_name target;
	uint32_t device_major, device_minor;
	struct fs_name name;
	struct attribute_list attributes;
};

struct rename_args {
	struct fs_name from, to;
};

/* READDIR and LISTXATTRS. */
struct list_args {
	uint64_t cookie;
	uint32_t max_bytes;
	attribute_set wanted;
};

/* OPEN; CLOSE and OPEN_DOWNGRADE use the first line or two. */
struct open_args {
	struct stateid stateid;
	uint32_t access, deny;
	struct xdr_bytes owner;
	bool create;
	enum fs_create_mode mode;
	uint64_t verifier;
	struct attribute_list attributes;
	uint32_t claim;
	struct fs_name name;
};

/* LOCK, LOCKT and LOCKU. */
struct lock_args {
	uint32_t type;
	uint64_t offset, length;
	bool reclaim;
	/* Then `stateid` is an open's. */
	bool new_owner;
	struct stateid stateid;
	struct xdr_bytes owner;
};

struct setxattr_args {
	uint32_t option;
	struct fs_name name;
	struct xdr_bytes value;
};

union arguments {
	uint32_t word;
	uint64_t client;
	struct sessionid session;
	struct stateid stateid;
	struct xdr_bytes bytes;
	struct fs_name name;
	attribute_set wanted;
	struct attribute_list attributes;
	struct callback_target target;
	struct sequence_args sequence;
	struct exchange_id_args exchange_id;
	struct create_session_args create_session;
	struct bind_args bind;
	struct io_args io;
	struct copy_args copy;
	struct setattr_args setattr;
	struct create_args create;
	struct rename_args rename;
	struct list_args list;
	struct open_args open;
	struct lock_args lock;
	struct setxattr_args setxattr;
};

/* Decoders that several families share. */

static inline void decode_word(struct xdr_in *in, union arguments *args)
{
	args->word = xdr_u32(in);
}

static inline void decode_name(struct xdr_in *in, union arguments *args)
{
	args->name = nfs_name(in);
}
