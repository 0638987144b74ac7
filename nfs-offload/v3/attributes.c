/* The procedures that describe a file or its file system, and SETATTR. */
#include "nfs-offload/v3/call.h"

enum { FSF3_LINK = 0x01, FSF3_SYMLINK = 0x02, FSF3_HOMOGENEOUS = 0x08, FSF3_CANSETTIME = 0x10 };
enum { PREFERRED_READDIR_BYTES = 64 * 1024 };

static int start_getattr(struct nfs3_call *call, struct xdr_in *args)
{
	return args->failed ? NFS3_GARBAGE : fs_getattr(&call->fs, &call->file);
}

static void put_getattr(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	if (ok)
		nfs3_put_attr(results, &call->fs.attr);
}

static int start_setattr(struct nfs3_call *call, struct xdr_in *args)
{
	bool guarded;

	nfs3_settings(args, &call->setattr.set);
	guarded = xdr_bool(args);
	if (guarded)
		call->setattr.guard = nfs3_time(args);
	if (args->failed)
		return NFS3_GARBAGE;
	return fs_setattr(&call->fs, &call->file, &call->setattr.set,
			  guarded ? &call->setattr.guard : NULL);
}

static void put_setattr(struct nfs3_call *call, struct xdr_out *results, bool ok __rte_unused)
{
	nfs3_put_change(results, &call->fs.before, &call->fs.attr);
}

static int start_access(struct nfs3_call *call, struct xdr_in *args)
{
	call->access = xdr_u32(args);
	return args->failed ? NFS3_GARBAGE : fs_access(&call->fs, &call->file);
}

static void put_access(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	nfs3_put_attr_if_known(results, &call->fs.attr);
	if (ok)
		xdr_put_u32(results, call->access & nfs_access_allowed(&call->fs));
}

static int start_readlink(struct nfs3_call *call, struct xdr_in *args)
{
	return args->failed ? NFS3_GARBAGE : fs_readlink(&call->fs, &call->file, call->target);
}

static void put_readlink(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	nfs3_put_attr_if_known(results, &call->fs.attr);
	if (ok) {
		struct buffer target = buffer_of_bytes(call->target, call->fs.length);

		rpc_put_data(rpc_call_of_scratch(call), &target);
	}
}

static int start_statfs(struct nfs3_call *call, struct xdr_in *args)
{
	return args->failed ? NFS3_GARBAGE : fs_statfs(&call->fs, &call->file, &call->volume);
}

static void put_fsstat(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	nfs3_put_attr_if_known(results, &call->fs.attr);
	if (!ok)
		return;
	xdr_put_u64(results, call->volume.total_bytes);
	xdr_put_u64(results, call->volume.free_bytes);
	xdr_put_u64(results, call->volume.available_bytes);
	xdr_put_u64(results, call->volume.total_files);
	xdr_put_u64(results, call->volume.free_files);
	xdr_put_u64(results, call->volume.available_files);
	xdr_put_u32(results, 0); /* invarsec */
}

static void put_pathconf(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	nfs3_put_attr_if_known(results, &call->fs.attr);
	if (!ok)
		return;
	xdr_put_u32(results, call->volume.link_max);
	xdr_put_u32(results, call->volume.name_max);
	xdr_put_bool(results, true);  /* no_trunc */
	xdr_put_bool(results, true);  /* chown_restricted */
	xdr_put_bool(results, false); /* case_insensitive */
	xdr_put_bool(results, true);  /* case_preserving */
}

/* The largest transfer, the preferred one, and what it should be a multiple of. */
static void put_transfer_sizes(struct xdr_out *results)
{
	xdr_put_u32(results, FS_IO_MAX);
	xdr_put_u32(results, FS_IO_MAX);
	xdr_put_u32(results, PAGE_BYTES);
}

static void put_fsinfo(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	nfs3_put_attr_if_known(results, &call->fs.attr);
	if (!ok)
		return;
	put_transfer_sizes(results); /* READ */
	put_transfer_sizes(results); /* WRITE */
	xdr_put_u32(results, PREFERRED_READDIR_BYTES);
	xdr_put_u64(results, FS_SIZE_MAX);
	xdr_put_u64(results, 1); /* time_delta: a nanosecond */
	xdr_put_u32(results, FSF3_LINK | FSF3_SYMLINK | FSF3_HOMOGENEOUS | FSF3_CANSETTIME);
}

const struct nfs3_procedure nfs3_getattr = { start_getattr, put_getattr };
const struct nfs3_procedure nfs3_setattr = { start_setattr, put_setattr };
const struct nfs3_procedure nfs3_access = { start_access, put_access };
const struct nfs3_procedure nfs3_readlink = { start_readlink, put_readlink };
const struct nfs3_procedure nfs3_fsstat = { start_statfs, put_fsstat };
const struct nfs3_procedure nfs3_pathconf = { start_statfs, put_pathconf };
const struct nfs3_procedure nfs3_fsinfo = { start_getattr, put_fsinfo };
