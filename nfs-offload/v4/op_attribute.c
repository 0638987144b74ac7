/* The operations on a file's attributes and permissions. */
#include <stdlib.h>

#include "nfs-offload/v4/steps.h"

/* RFC 8276, 8.5. */
enum { ACCESS4_XAREAD = 0x40, ACCESS4_XAWRITE = 0x80, ACCESS4_XALIST = 0x100 };

static enum nfs4_status fetch_then(struct compound *c, attribute_set wanted, step_fn *step)
{
	struct fs_volume *volume = wanted & VOLUME_ATTRS ? &c->volume : NULL;

	if (wanted & WRITE_ONLY_ATTRS & nfs4_supported_attributes(c->minor_version))
		return NFS4ERR_INVAL;
	if (c->attr_is_current && !volume)
		return step(c);
	return nfs4_after(c, nfs4_getattr(c, &c->current.handle, volume), step);
}

static size_t put_fetched(struct compound *c, attribute_set wanted)
{
	struct attribute_source source = {
		.minor_version = c->minor_version,
		.attr = &c->fs.attr,
		.handle = &c->current.handle,
		.volume = &c->volume,
		.connection = call_of(c)->connection,
	};

	return nfs4_put_attributes(results_of(c), wanted, &source);
}

static void decode_getattr(struct xdr_in *in, union arguments *args)
{
	args->wanted = nfs4_get_attribute_set(in);
}

static enum nfs4_status put_wanted(struct compound *c)
{
	put_fetched(c, c->args.wanted);
	return NFS4_OK;
}

static enum nfs4_status getattr(struct compound *c)
{
	return fetch_then(c, c->args.wanted, put_wanted);
}

static void decode_verify(struct xdr_in *in, union arguments *args)
{
	args->attributes = nfs4_get_attribute_list(in);
}

/* Encodes our own values where the results would go, compares them, and takes them back. */
static enum nfs4_status compare(struct compound *c)
{
	struct xdr_out *results = results_of(c);
	struct xdr_bytes theirs = c->args.attributes.values;
	size_t position = xdr_position(results);
	size_t start = put_fetched(c, c->args.attributes.set);

	if (results->failed)
		return nfs4_reply_too_big(c);

	bool same = xdr_position(results) - start == theirs.length &&
		    !memcmp(results->start + start, theirs.bytes, theirs.length);

	xdr_rewind(results, position);
	if (c->operation->code == OP_VERIFY)
		return same ? NFS4_OK : NFS4ERR_NOT_SAME;
	return same ? NFS4ERR_SAME : NFS4_OK;
}

static enum nfs4_status verify(struct compound *c)
{
	attribute_set given = c->args.attributes.set;

	if (given & ~nfs4_supported_attributes(c->minor_version))
		return NFS4ERR_ATTRNOTSUPP;
	return given & ATTR(RDATTR_ERROR) ? NFS4ERR_INVAL : fetch_then(c, given, compare);
}

static void decode_setattr(struct xdr_in *in, union arguments *args)
{
	args->setattr.stateid = xdr_stateid(in);
	args->setattr.attributes = nfs4_get_attribute_list(in);
}

static enum nfs4_status put_applied(struct compound *c)
{
	nfs4_put_attribute_set(results_of(c), c->args.setattr.attributes.set);
	return NFS4_OK;
}

static enum nfs4_status apply(struct compound *c)
{
	return nfs4_after(c, fs_setattr(&c->fs, &c->current.handle, &c->set, NULL), put_applied);
}

static enum nfs4_status setattr(struct compound *c)
{
	const struct setattr_args *args = &c->args.setattr;
	enum nfs4_status status =
		nfs4_parse_attributes(&args->attributes, c->minor_version, &c->set, NULL);

	if (status)
		return status;
	if (c->set.which & FS_SET_SIZE)
		return nfs4_check_io(c, &c->current, args->stateid, SHARE_WRITE, apply);
	return apply(c);
}

static enum nfs4_status put_access(struct compound *c)
{
	uint32_t mode = c->fs.attr.mode;
	uint32_t allowed = nfs_access_allowed(&c->fs);
	uint32_t meaningful =
		NFS_ACCESS_READ | NFS_ACCESS_MODIFY | NFS_ACCESS_EXTEND |
		(S_ISDIR(mode) ? NFS_ACCESS_LOOKUP | NFS_ACCESS_DELETE : NFS_ACCESS_EXECUTE);

	if (c->minor_version >= 2) {
		meaningful |= ACCESS4_XAREAD | ACCESS4_XAWRITE | ACCESS4_XALIST;
		allowed |= (c->fs.rights & FS_MAY_READ ? ACCESS4_XAREAD | ACCESS4_XALIST : 0) |
			   (c->fs.rights & FS_MAY_WRITE ? ACCESS4_XAWRITE : 0);
	}
	xdr_put_u32(results_of(c), c->args.word & meaningful);
	xdr_put_u32(results_of(c), c->args.word & meaningful & allowed);
	return NFS4_OK;
}

static enum nfs4_status check_access(struct compound *c)
{
	const struct fs_handle *file = &c->current.handle;

	if (!is_pseudo(file))
		return nfs4_after(c, fs_access(&c->fs, file), put_access);
	c->fs.rights = FS_MAY_READ | FS_MAY_EXECUTE;
	return nfs4_after(c, nfs4_getattr(c, file, NULL), put_access);
}

static enum nfs4_status put_target(struct compound *c)
{
	struct buffer target = buffer_of_bytes(c->buffer, c->fs.length);

	rpc_put_data(call_of(c), &target);
	return NFS4_OK;
}

static enum nfs4_status read_link(struct compound *c)
{
	c->buffer = malloc(FS_SYMLINK_MAX);
	if (!c->buffer)
		return NFS4ERR_DELAY;
	return nfs4_after(c, fs_readlink(&c->fs, &c->current.handle, c->buffer), put_target);
}

const struct operation nfs4_attribute_operations[] = {
	{ OP_GETATTR, NEEDS_FILE | CHECKS_HANDLE, .decode = decode_getattr, .run = getattr },
	{ OP_VERIFY, NEEDS_FILE, .decode = decode_verify, .run = verify },
	{ OP_NVERIFY, NEEDS_FILE, .decode = decode_verify, .run = verify },
	{ OP_SETATTR, NEEDS_FILE | LEAVES_ATTR, BITMAP_BYTES, NFS4ERR_ROFS, decode_setattr,
	  setattr },
	{ OP_ACCESS, NEEDS_FILE | CHECKS_HANDLE | LEAVES_ATTR, .decode = decode_word,
	  .run = check_access },
	{ OP_READLINK, NEEDS_FILE, .on_pseudo = NFS4ERR_INVAL, .run = read_link },
	{ 0 },
};
