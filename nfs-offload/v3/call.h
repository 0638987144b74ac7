/*
 * One call of NFS version 3 or NFSACL. A procedure decodes its arguments and starts a file
 * operation; when that has finished, at once or later, it encodes the results.
 */
#pragma once

#include <assert.h>
#include <errno.h>

#include "dataplane/meter.h"
#include "nfs-offload/v3/codec.h"

/* Beside 0, a negative errno and FS_PENDING: the arguments cannot be decoded. */
enum { NFS3_GARBAGE = FS_PENDING + 1 };

struct nfs3_call;

struct nfs3_procedure {
	int (*start)(struct nfs3_call *call, struct xdr_in *args);
	/* Encodes what follows the status. Not called after NFS3_GARBAGE. */
	void (*put)(struct nfs3_call *call, struct xdr_out *results, bool ok);
};

/* In the RPC call's scratch space. */
struct nfs3_call {
	const struct nfs3_procedure *procedure;
	struct meter_stamp stamp;
	/* Every procedure's first argument. */
	struct fs_handle file;
	struct fs_call fs;
	/* What must outlast `start`. */
	union {
		struct {
			uint64_t offset;
			uint32_t length;
			enum fs_stability stability;
			struct buffer payload;
			struct page *pages[FS_IO_PAGES_MAX];
		} io;
		struct {
			struct fs_set set;
			struct timespec guard;
		} setattr;
		struct {
			struct fs_listing listing;
			/* On the heap, because a worker may fill it. */
			struct xdr_out entries;
		} readdir;
		struct {
			uint32_t mask;
			/* On the heap: the access ACL, then the default one. */
			struct fs_acl *both;
		} acl;
		uint32_t access;
		struct fs_new what;
		struct fs_handle to_dir;
		struct fs_volume volume;
		char target[FS_SYMLINK_MAX];
	};
};
static_assert(sizeof(struct nfs3_call) <= RPC_SCRATCH_BYTES, "a call fits its scratch space");

static inline struct nfs3_call *nfs3_call_of(struct fs_call *fs)
{
	return container_of(fs, struct nfs3_call, fs);
}

/* `serve` for a program whose `context` is its table of procedures. */
void nfs3_serve(struct rpc_call *rpc);
/* Replies, unless `result` is FS_PENDING. It is `fs.done` until a procedure says otherwise. */
void nfs3_finish(struct fs_call *fs, int result);
/* For an error that precedes any file operation: marks the attributes as unknown. */
int nfs3_refuse(struct nfs3_call *call, int result);

extern const struct nfs3_procedure nfs3_getattr, nfs3_setattr, nfs3_access, nfs3_readlink,
	nfs3_fsstat, nfs3_fsinfo, nfs3_pathconf;
extern const struct nfs3_procedure nfs3_read, nfs3_write, nfs3_commit;
extern const struct nfs3_procedure nfs3_lookup, nfs3_create, nfs3_mkdir, nfs3_symlink, nfs3_mknod,
	nfs3_remove, nfs3_rmdir, nfs3_rename, nfs3_link;
extern const struct nfs3_procedure nfs3_readdir, nfs3_readdirplus;

bool nfs3_find_payload(uint32_t procedure, struct xdr_in *args);
