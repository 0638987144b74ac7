/* The procedures that find, make, move and remove names. */
#include "nfs-offload/v3/call.h"

/* An exclusive CREATE carries no mode. The file stays private until the SETATTR that follows. */
enum { EXCLUSIVE_MODE = S_IRUSR | S_IWUSR };

static int start_lookup(struct nfs3_call *call, struct xdr_in *args)
{
	struct fs_name name = nfs_name(args);

	return args->failed ? NFS3_GARBAGE : fs_lookup(&call->fs, &call->file, name);
}

static void put_lookup(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	if (ok) {
		nfs3_put_handle(results, &call->fs.handle);
		nfs3_put_attr_if_known(results, &call->fs.attr);
	}
	nfs3_put_attr_if_known(results, &call->fs.dir.after);
}

static struct fs_name begin_making(struct nfs3_call *call, struct xdr_in *args, uint32_t type)
{
	call->what = (struct fs_new){ .type = type, .mode = FS_GUARDED };
	return nfs_name(args);
}

static int make(struct nfs3_call *call, const struct xdr_in *args, struct fs_name name)
{
	return args->failed ? NFS3_GARBAGE : fs_create(&call->fs, &call->file, name, &call->what);
}

static int start_create(struct nfs3_call *call, struct xdr_in *args)
{
	struct fs_name name = begin_making(call, args, S_IFREG);

	call->what.mode = xdr_up_to(args, FS_EXCLUSIVE);
	if (call->what.mode == FS_EXCLUSIVE) {
		call->what.verifier = xdr_u64(args);
		call->what.set = (struct fs_set){ .which = FS_SET_MODE, .mode = EXCLUSIVE_MODE };
	} else {
		nfs3_settings(args, &call->what.set);
	}
	return make(call, args, name);
}

static int start_mkdir(struct nfs3_call *call, struct xdr_in *args)
{
	struct fs_name name = begin_making(call, args, S_IFDIR);

	nfs3_settings(args, &call->what.set);
	return make(call, args, name);
}

static int start_symlink(struct nfs3_call *call, struct xdr_in *args)
{
	struct fs_name name = begin_making(call, args, S_IFLNK);

	nfs3_settings(args, &call->what.set);
	call->what.target = nfs_name(args);
	return make(call, args, name);
}

static int start_mknod(struct nfs3_call *call, struct xdr_in *args)
{
	struct fs_name name = begin_making(call, args, 0);
	uint32_t type = nfs_format_of(xdr_u32(args));
	bool device = S_ISCHR(type) || S_ISBLK(type);

	if (!device && !S_ISSOCK(type) && !S_ISFIFO(type))
		return args->failed ? NFS3_GARBAGE : nfs3_refuse(call, -EPROTOTYPE);
	call->what.type = type;
	nfs3_settings(args, &call->what.set);
	if (device) {
		call->what.device_major = xdr_u32(args);
		call->what.device_minor = xdr_u32(args);
	}
	return make(call, args, name);
}

static void put_dir_change(struct nfs3_call *call, struct xdr_out *results, bool ok __rte_unused)
{
	nfs3_put_change(results, &call->fs.dir.before, &call->fs.dir.after);
}

static void put_made(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	if (ok) {
		xdr_put_bool(results, true);
		nfs3_put_handle(results, &call->fs.handle);
		nfs3_put_attr_if_known(results, &call->fs.attr);
	}
	put_dir_change(call, results, ok);
}

static int start_remove(struct nfs3_call *call, struct xdr_in *args)
{
	enum fs_remove_kind kind = call->procedure == &nfs3_rmdir ? FS_REMOVE_DIR : FS_REMOVE_FILE;
	struct fs_name name = nfs_name(args);

	return args->failed ? NFS3_GARBAGE : fs_remove(&call->fs, &call->file, name, kind);
}

static struct fs_name destination(struct nfs3_call *call, struct xdr_in *args)
{
	nfs3_handle(args, &call->to_dir);
	return nfs_name(args);
}

static int start_rename(struct nfs3_call *call, struct xdr_in *args)
{
	struct fs_name name = nfs_name(args);
	struct fs_name to_name = destination(call, args);

	if (args->failed)
		return NFS3_GARBAGE;
	return fs_rename(&call->fs, &call->file, name, &call->to_dir, to_name);
}

static void put_rename(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	put_dir_change(call, results, ok);
	nfs3_put_change(results, &call->fs.to_dir.before, &call->fs.to_dir.after);
}

static int start_link(struct nfs3_call *call, struct xdr_in *args)
{
	struct fs_name name = destination(call, args);

	return args->failed ? NFS3_GARBAGE : fs_link(&call->fs, &call->file, &call->to_dir, name);
}

static void put_link(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	nfs3_put_attr_if_known(results, &call->fs.attr);
	put_dir_change(call, results, ok);
}

const struct nfs3_procedure nfs3_lookup = { start_lookup, put_lookup };
const struct nfs3_procedure nfs3_create = { start_create, put_made };
const struct nfs3_procedure nfs3_mkdir = { start_mkdir, put_made };
const struct nfs3_procedure nfs3_symlink = { start_symlink, put_made };
const struct nfs3_procedure nfs3_mknod = { start_mknod, put_made };
const struct nfs3_procedure nfs3_remove = { start_remove, put_dir_change };
const struct nfs3_procedure nfs3_rmdir = { start_remove, put_dir_change };
const struct nfs3_procedure nfs3_rename = { start_rename, put_rename };
const struct nfs3_procedure nfs3_link = { start_link, put_link };
