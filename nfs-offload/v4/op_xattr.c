/* Extended attributes (RFC 8276). */
#include <stdlib.h>
#include <sys/xattr.h>

#include <isa-l/crc.h>

#include "nfs-offload/v4/steps.h"

enum { SETXATTR4_EITHER, SETXATTR4_CREATE, SETXATTR4_REPLACE };
/* The cookie, the count and `eof`. */
enum { LIST_HEADER_BYTES = 16 };

static enum nfs4_status put_value(struct compound *c)
{
	xdr_put_opaque(results_of(c), c->buffer, c->fs.length);
	return NFS4_OK;
}

static enum nfs4_status get_value(struct compound *c)
{
	c->buffer = malloc(FS_XATTR_MAX);
	if (!c->buffer)
		return NFS4ERR_DELAY;
	return nfs4_after(
		c, fs_getxattr(&c->fs, &c->current.handle, c->args.name, c->buffer, FS_XATTR_MAX),
		put_value);
}

static enum nfs4_status put_file_change(struct compound *c)
{
	nfs4_put_change(results_of(c), &c->fs.before, &c->fs.attr);
	return NFS4_OK;
}

static void decode_setxattr(struct xdr_in *in, union arguments *args)
{
	args->setxattr.option = xdr_up_to(in, SETXATTR4_REPLACE);
	args->setxattr.name = nfs_name(in);
	args->setxattr.value = xdr_opaque(in, UINT32_MAX);
}

static enum nfs4_status set_value(struct compound *c)
{
	static const int flags[] = {
		[SETXATTR4_CREATE] = XATTR_CREATE, [SETXATTR4_REPLACE] = XATTR_REPLACE
	};
	const struct setxattr_args *args = &c->args.setxattr;

	if (args->value.length > FS_XATTR_MAX)
		return NFS4ERR_XATTR2BIG;
	return nfs4_after(c,
			  fs_setxattr(&c->fs, &c->current.handle, args->name, args->value.bytes,
				      args->value.length, flags[args->option]),
			  put_file_change);
}

static enum nfs4_status remove_value(struct compound *c)
{
	return nfs4_after(c, fs_removexattr(&c->fs, &c->current.handle, c->args.name),
			  put_file_change);
}

static void decode_listxattrs(struct xdr_in *in, union arguments *args)
{
	args->list.cookie = xdr_u64(in);
	args->list.max_bytes = xdr_u32(in);
}

/*
 * A cookie holds how many names the client has had, and their checksum. So a listing fails when one
 * of those goes meanwhile, instead of skipping a name.
 */
static uint64_t cookie_before(const char *names, const char *name, uint32_t count)
{
	return (uint64_t)crc32_gzip_refl(0, (const uint8_t *)names, name - names) << 32 | count;
}

static enum nfs4_status put_names(struct compound *c)
{
	struct xdr_out *results = results_of(c);
	const char *name = c->buffer, *end = c->buffer + c->fs.length;
	int64_t room = (int64_t)MIN(c->args.list.max_bytes, nfs4_reply_room(c)) - LIST_HEADER_BYTES;
	uint32_t skipped = 0, count = 0;

	for (; name < end && skipped < (uint32_t)c->args.list.cookie; skipped++)
		name += strlen(name) + 1;
	if (cookie_before(c->buffer, name, skipped) != c->args.list.cookie)
		return NFS4ERR_BAD_COOKIE;

	size_t checksum_position = xdr_put_blank(results);
	size_t cookie_position = xdr_put_blank(results);
	size_t count_position = xdr_put_blank(results);

	for (; name < end; name += strlen(name) + 1, count++) {
		room -= (int64_t)(XDR_UNIT + xdr_padded(strlen(name)));
		if (room < 0)
			break;
		xdr_put_string(results, name);
	}
	if (room < 0 && !count)
		return NFS4ERR_TOOSMALL;
	xdr_patch_u32(results, checksum_position, cookie_before(c->buffer, name, 0) >> 32);
	xdr_patch_u32(results, cookie_position, skipped + count);
	xdr_patch_u32(results, count_position, count);
	xdr_put_bool(results, name >= end);
	return NFS4_OK;
}

static enum nfs4_status list_names(struct compound *c)
{
	c->buffer = malloc(FS_XATTR_MAX);
	if (!c->buffer)
		return NFS4ERR_DELAY;
	return nfs4_after(c, fs_listxattr(&c->fs, &c->current.handle, c->buffer), put_names);
}

const struct operation nfs4_xattr_operations[] = {
	{ OP_GETXATTR, NEEDS_FILE, 0, NFS4ERR_NOTSUPP, decode_name, get_value },
	{ OP_SETXATTR, NEEDS_FILE | LEAVES_ATTR, CHANGE_INFO_BYTES, NFS4ERR_ROFS, decode_setxattr,
	  set_value },
	{ OP_LISTXATTRS, NEEDS_FILE, 0, NFS4ERR_NOTSUPP, decode_listxattrs, list_names },
	{ OP_REMOVEXATTR, NEEDS_FILE | LEAVES_ATTR, CHANGE_INFO_BYTES, NFS4ERR_ROFS, decode_name,
	  remove_value },
	{ 0 },
};
