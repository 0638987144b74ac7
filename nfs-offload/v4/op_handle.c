/* The operations that move the current and saved file handles. */
#include <errno.h>
#include <stdlib.h>

#include "nfs-offload/v4/steps.h"

enum { SECINFO_STYLE4_PARENT = 1 };

static void decode_putfh(struct xdr_in *in, union arguments *args)
{
	args->bytes = xdr_opaque(in, NFS4_HANDLE_MAX);
}

static enum nfs4_status putfh(struct compound *c)
{
	struct fs_handle *handle = &c->current.handle;
	const struct operation *next = nfs4_next_operation(c);

	c->current.has_stateid = false;
	if (!c->args.bytes.length ||
	    !fs_handle_set(handle, c->args.bytes.bytes, c->args.bytes.length))
		return NFS4ERR_BADHANDLE;
	if (is_pseudo(handle))
		return nfs4_status_of(nfs4_getattr(c, handle, NULL));
	if (next && next->traits & CHECKS_HANDLE)
		return NFS4_OK;
	return nfs4_after(c, fs_check(&c->fs, handle), nfs4_done);
}

static enum nfs4_status putrootfh(struct compound *c)
{
	struct fs_handle root = nfs4_root(&c->fs.client);

	set_current(c, &root);
	return NFS4_OK;
}

static enum nfs4_status getfh(struct compound *c)
{
	xdr_put_opaque(results_of(c), c->current.handle.bytes, c->current.handle.length);
	return NFS4_OK;
}

static enum nfs4_status savefh(struct compound *c)
{
	c->saved = c->current;
	return NFS4_OK;
}

static enum nfs4_status restorefh(struct compound *c)
{
	c->current = c->saved;
	return NFS4_OK;
}

static enum nfs4_status enter_found(struct compound *c)
{
	set_current(c, &c->fs.handle);
	return NFS4_OK;
}

static enum nfs4_status look_up_then(struct compound *c, step_fn *step)
{
	enum nfs4_status status = nfs4_check_name(c->args.name);

	return status ? status : nfs4_after(c, nfs4_lookup(c, c->args.name), step);
}

static enum nfs4_status lookup(struct compound *c)
{
	return look_up_then(c, enter_found);
}

static enum nfs4_status leave_export(struct compound *c)
{
	if (c->error != -ENOENT)
		return nfs4_after(c, c->error, c->caller_step);

	struct fs_name path;
	int result = nfs4_pseudo_parent(&c->fs.client, &c->current.handle, &c->fs.handle, &path);

	if (result < 0 || c->fs.handle.length)
		return nfs4_after(c, result, c->caller_step);
	c->buffer = strndup(path.bytes, path.length);
	if (!c->buffer)
		return NFS4ERR_DELAY;
	path.bytes = c->buffer;
	return nfs4_after(c, fs_mount(&c->fs, path), c->caller_step);
}

/* Sets `fs.handle`. */
static enum nfs4_status find_parent_then(struct compound *c, step_fn *step)
{
	const struct fs_handle *folder = &c->current.handle;

	c->caller_step = step;
	return nfs4_after_any(c, is_pseudo(folder) ? -ENOENT : fs_parent(&c->fs, folder),
			      leave_export);
}

static enum nfs4_status lookupp(struct compound *c)
{
	return find_parent_then(c, enter_found);
}

/* Every export takes the same flavors. This consumes the current handle (RFC 5661, 2.6.3.1.1.8). */
static enum nfs4_status put_flavors(struct compound *c)
{
	xdr_put_u32(results_of(c), 2);
	xdr_put_u32(results_of(c), RPC_AUTH_SYS);
	xdr_put_u32(results_of(c), RPC_AUTH_NONE);
	c->current.handle.length = 0;
	return NFS4_OK;
}

static enum nfs4_status secinfo(struct compound *c)
{
	return look_up_then(c, put_flavors);
}

static enum nfs4_status secinfo_no_name(struct compound *c)
{
	if (c->args.word > SECINFO_STYLE4_PARENT)
		return NFS4ERR_INVAL;
	return c->args.word ? find_parent_then(c, put_flavors) : put_flavors(c);
}

const struct operation nfs4_handle_operations[] = {
	{ OP_PUTFH, PREAMBLE, .decode = decode_putfh, .run = putfh },
	{ OP_PUTROOTFH, PREAMBLE, .run = putrootfh },
	{ OP_PUTPUBFH, PREAMBLE, .run = putrootfh },
	{ OP_GETFH, NEEDS_FILE | KEEPS_ATTR, .run = getfh },
	{ OP_SAVEFH, NEEDS_FILE | PREAMBLE, .run = savefh },
	{ OP_RESTOREFH, NEEDS_SAVED_FILE | PREAMBLE, .run = restorefh },
	{ OP_LOOKUP, NEEDS_FILE | CHECKS_HANDLE | LEAVES_ATTR, .decode = decode_name,
	  .run = lookup },
	{ OP_LOOKUPP, NEEDS_FILE, .run = lookupp },
	{ OP_SECINFO, NEEDS_FILE, .decode = decode_name, .run = secinfo },
	{ OP_SECINFO_NO_NAME, NEEDS_FILE, .decode = decode_word, .run = secinfo_no_name },
	{ 0 },
};
