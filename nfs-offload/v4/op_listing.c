/* READDIR, of real folders and of the pseudo file system (RFC 5661, 18.23). */
#include <errno.h>

#include "nfs-offload/v4/steps.h"

enum { LISTING_BYTES_MAX = 128 * 1024 };
/* The cookie verifier before the entries, and the end of the list and `eof` after them. */
enum { VERIFIER_BYTES = 8, TRAILER_BYTES = 8 };
/* Typical entries, for guessing how many will fit. */
enum { BARE_ENTRY_BYTES = 48, FULL_ENTRY_BYTES = 200 };
/* For the operations that follow. */
enum { SPARE_BYTES = 256 };

/* What a folder's entries tell by themselves. */
#define ENTRY_ATTRS (ATTR(TYPE) | ATTR(RDATTR_ERROR) | ATTR(MOUNTED_ON_FILEID))

static void decode_readdir(struct xdr_in *in, union arguments *args)
{
	args->list.cookie = xdr_u64(in);
	xdr_u64(in); /* the verifier: cookies never expire */
	xdr_u32(in); /* dircount, a hint */
	args->list.max_bytes = xdr_u32(in);
	/* It is one value for the whole export, and a worker could not encode it. */
	args->list.wanted = nfs4_get_attribute_set(in) & ~ATTR(FS_LOCATIONS);
}

/* May run on a worker. An entry's error ends the listing unless the client asked to hear of it. */
static bool put_entry(struct fs_listing *fs, const struct fs_entry *entry)
{
	struct compound *c = container_of(fs, struct compound, listing.fs);
	struct xdr_out *out = &c->listing.entries;
	size_t position = xdr_position(out);
	attribute_set wanted = c->args.list.wanted;
	struct fs_attr bare = { .mode = entry->type, .id.inode = entry->inode };
	struct attribute_source source = {
		.minor_version = c->minor_version,
		.attr = entry->attr ? entry->attr : &bare,
		.handle = entry->handle,
		.volume = &c->listing.volume,
		.read_error = nfs4_status_of(entry->status),
	};

	if (entry->status == -ENOENT)
		return true;
	if (entry->status && !(wanted & ATTR(RDATTR_ERROR))) {
		c->listing.failure = source.read_error;
		return false;
	}
	xdr_put_bool(out, true);
	xdr_put_u64(out, entry->cookie);
	xdr_put_opaque(out, entry->name.bytes, entry->name.length);
	nfs4_put_attributes(out, entry->status ? wanted & ENTRY_ATTRS : wanted, &source);
	if (!out->failed)
		return true;
	xdr_rewind(out, position);
	return false;
}

static enum nfs4_status finish(struct compound *c)
{
	struct xdr_out *results = results_of(c);
	size_t length = xdr_position(&c->listing.entries);

	if (c->listing.failure)
		return c->listing.failure;
	if (!length && !c->fs.eof)
		return c->listing.cut_short ? nfs4_reply_too_big(c) : NFS4ERR_TOOSMALL;
	xdr_rewind(results, c->listing.position + length);
	xdr_put_bool(results, false);
	xdr_put_bool(results, c->fs.eof);
	return NFS4_OK;
}

static step_fn list_pseudo;

/* Returns whether there is room for more. */
static bool put_pseudo_entry(struct compound *c, int status)
{
	struct listing *listing = &c->listing;
	struct fs_entry entry = {
		.name = { listing->name, listing->name_length },
		.type = S_IFDIR,
		.cookie = listing->fs.cookie,
		/* An export that does not admit this client after all is left out. */
		.status = status == -EACCES ? -ENOENT : status,
		.attr = &c->fs.attr,
		.handle = &c->fs.handle,
	};

	c->fs.eof = false;
	return put_entry(&listing->fs, &entry);
}

static enum nfs4_status pseudo_entry_found(struct compound *c)
{
	return put_pseudo_entry(c, c->error) ? list_pseudo(c) : finish(c);
}

static enum nfs4_status list_pseudo(struct compound *c)
{
	struct listing *listing = &c->listing;
	struct fs_name name;
	int result;

	while (!(result = nfs4_pseudo_next(&c->fs.client, &c->current.handle, &listing->fs.cookie,
					   &name))) {
		name.bytes = memcpy(listing->name, name.bytes, name.length);
		listing->name_length = name.length;
		result = nfs4_lookup(c, name);
		if (result == FS_PENDING)
			return nfs4_after_any(c, result, pseudo_entry_found);
		if (!put_pseudo_entry(c, result))
			return finish(c);
	}
	c->fs.eof = true;
	return result == -ENOENT ? finish(c) : nfs4_status_of(result);
}

static enum nfs4_status list(struct compound *c)
{
	const struct list_args *args = &c->args.list;
	struct listing *listing = &c->listing;
	struct xdr_out *results = results_of(c);
	int64_t room = (int64_t)nfs4_reply_room(c) - (c->remaining ? SPARE_BYTES : 0);
	int64_t bytes = MIN(MIN(room, LISTING_BYTES_MAX), args->max_bytes);
	bool full = args->wanted & ~ENTRY_ATTRS;

	listing->cut_short = room < args->max_bytes;
	listing->failure = NFS4_OK;
	bytes = RTE_ALIGN_FLOOR(bytes, XDR_UNIT) - VERIFIER_BYTES - TRAILER_BYTES;
	if (bytes < 0)
		return listing->cut_short ? nfs4_reply_too_big(c) : NFS4ERR_TOOSMALL;
	xdr_put_u64(results, 0);
	listing->position = xdr_position(results);

	uint8_t *entries = xdr_reserve(results, bytes);

	if (!entries)
		return NFS4ERR_DELAY;
	listing->entries = xdr_out_of(entries, bytes);
	listing->fs = (struct fs_listing){
		.cookie = args->cookie,
		.with_attrs = full,
		.with_handles = args->wanted & ATTR(FILEHANDLE),
		.expected = bytes / (args->wanted & ATTR(CHANGE) ? FULL_ENTRY_BYTES
								 : BARE_ENTRY_BYTES) +
			    1,
		.emit = put_entry,
	};
	if (is_pseudo(&c->current.handle))
		return list_pseudo(c);
	return nfs4_after(c, fs_readdir(&c->fs, &c->current.handle, &listing->fs), finish);
}

static enum nfs4_status read_folder(struct compound *c)
{
	const struct list_args *args = &c->args.list;

	if (args->wanted & WRITE_ONLY_ATTRS & nfs4_supported_attributes(c->minor_version))
		return NFS4ERR_INVAL;
	if (args->cookie == 1 || args->cookie == 2)
		return NFS4ERR_BAD_COOKIE;
	if (args->wanted & VOLUME_ATTRS)
		return nfs4_after(c, nfs4_getattr(c, &c->current.handle, &c->listing.volume), list);
	return list(c);
}

const struct operation nfs4_listing_operations[] = {
	{ OP_READDIR, NEEDS_FILE, .decode = decode_readdir, .run = read_folder },
	{ 0 },
};
