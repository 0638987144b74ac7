/* The operations that change a folder. Regular files are made by OPEN. */
#include "nfs-offload/v4/steps.h"

static enum nfs4_status put_folder_change(struct compound *c)
{
	nfs4_put_change(results_of(c), &c->fs.dir.before, &c->fs.dir.after);
	return NFS4_OK;
}

static void decode_create(struct xdr_in *in, union arguments *all)
{
	struct create_args *args = &all->create;

	*args = (struct create_args){ .type = xdr_u32(in) };
	if (args->type == NFS_LNK)
		args->target = nfs_name(in);
	if (args->type == NFS_BLK || args->type == NFS_CHR) {
		args->device_major = xdr_u32(in);
		args->device_minor = xdr_u32(in);
	}
	args->name = nfs_name(in);
	args->attributes = nfs4_get_attribute_list(in);
}

static enum nfs4_status put_created(struct compound *c)
{
	set_current(c, &c->fs.handle);
	put_folder_change(c);
	nfs4_put_attribute_set(
		results_of(c),
		nfs4_applied_at_creation(c->args.create.attributes.set, &c->what.set, &c->fs.attr));
	return NFS4_OK;
}

static enum nfs4_status create(struct compound *c)
{
	struct create_args *args = &c->args.create;
	struct fs_new *what = &c->what;
	enum nfs4_status status = nfs4_check_name(args->name);

	*what = (struct fs_new){
		.type = nfs_format_of(args->type),
		.target = args->target,
		.device_major = args->device_major,
		.device_minor = args->device_minor,
	};
	if (!what->type || S_ISREG(what->type))
		return NFS4ERR_BADTYPE;
	if (!status)
		status = nfs4_parse_attributes(&args->attributes, c->minor_version, &what->set,
					       &what->umask);
	if (status)
		return status;
	if (what->set.which & FS_SET_SIZE || (S_ISLNK(what->type) && !what->target.length))
		return NFS4ERR_INVAL;
	/* A symlink has no mode to set. */
	if (S_ISLNK(what->type)) {
		what->set.which &= ~FS_SET_MODE;
		args->attributes.set &= ~(ATTR(MODE) | ATTR(MODE_UMASK));
	}
	return nfs4_after(c, fs_create(&c->fs, &c->current.handle, args->name, what), put_created);
}

static enum nfs4_status remove_name(struct compound *c)
{
	enum nfs4_status status = nfs4_check_name(c->args.name);

	if (status)
		return status;
	return nfs4_after(c, fs_remove(&c->fs, &c->current.handle, c->args.name, FS_REMOVE_ANY),
			  put_folder_change);
}

static enum nfs4_status add_name(struct compound *c)
{
	enum nfs4_status status = nfs4_check_name(c->args.name);

	if (status)
		return status;
	return nfs4_after(c, fs_link(&c->fs, &c->saved.handle, &c->current.handle, c->args.name),
			  put_folder_change);
}

static void decode_rename(struct xdr_in *in, union arguments *args)
{
	args->rename.from = nfs_name(in);
	args->rename.to = nfs_name(in);
}

static enum nfs4_status put_both_changes(struct compound *c)
{
	put_folder_change(c);
	nfs4_put_change(results_of(c), &c->fs.to_dir.before, &c->fs.to_dir.after);
	return NFS4_OK;
}

static enum nfs4_status move_name(struct compound *c)
{
	const struct rename_args *args = &c->args.rename;
	enum nfs4_status status = nfs4_check_name(args->from);

	if (!status)
		status = nfs4_check_name(args->to);
	if (status)
		return status;
	return nfs4_after(
		c, fs_rename(&c->fs, &c->saved.handle, args->from, &c->current.handle, args->to),
		put_both_changes);
}

const struct operation nfs4_folder_operations[] = {
	{ OP_CREATE, NEEDS_FILE | LEAVES_ATTR, CHANGE_INFO_BYTES + BITMAP_BYTES, NFS4ERR_ROFS,
	  decode_create, create },
	{ OP_REMOVE, NEEDS_FILE, CHANGE_INFO_BYTES, NFS4ERR_ROFS, decode_name, remove_name },
	{ OP_LINK, NEEDS_FILE | NEEDS_SAVED_FILE, CHANGE_INFO_BYTES, NFS4ERR_ROFS, decode_name,
	  add_name },
	{ OP_RENAME, NEEDS_FILE | NEEDS_SAVED_FILE, 2 * CHANGE_INFO_BYTES, NFS4ERR_ROFS,
	  decode_rename, move_name },
	{ 0 },
};
