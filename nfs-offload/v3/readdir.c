/* READDIR and READDIRPLUS. */
#include <stdlib.h>

#include "nfs-offload/v3/call.h"

/* What `count` covers beside the entries: attributes, verifier, end of list and end of folder. */
enum { FRAME_BYTES = NFS3_POST_OP_ATTR_BYTES + 4 * XDR_UNIT };
/* Entries with a short name. */
enum { ENTRY_BYTES = 32, PLUS_ENTRY_BYTES = ENTRY_BYTES + NFS3_POST_OP_ATTR_BYTES + 40 };

static bool emit(struct fs_listing *listing, const struct fs_entry *entry)
{
	struct xdr_out *out =
		&container_of(listing, struct nfs3_call, readdir.listing)->readdir.entries;
	size_t start = xdr_position(out);

	xdr_put_bool(out, true);
	xdr_put_u64(out, entry->inode);
	xdr_put_opaque(out, entry->name.bytes, entry->name.length);
	xdr_put_u64(out, entry->cookie);
	if (listing->with_handles) {
		nfs3_put_attr_if_known(out, entry->attr);
		xdr_put_bool(out, entry->handle);
		if (entry->handle)
			nfs3_put_handle(out, entry->handle);
	}
	if (!out->failed)
		return true;
	xdr_rewind(out, start);
	return false;
}

static void listed(struct fs_call *fs, int result)
{
	bool nothing_fitted =
		!result && !fs->eof && !xdr_position(&nfs3_call_of(fs)->readdir.entries);

	nfs3_finish(fs, nothing_fitted ? -ETOOSMALL : result);
}

static int start_readdir(struct nfs3_call *call, struct xdr_in *args)
{
	uint32_t room = rpc_results_room(rpc_call_of_scratch(call)) - XDR_UNIT;
	bool plus = call->procedure == &nfs3_readdirplus;
	uint64_t cookie = xdr_u64(args);
	uint32_t limit;
	void *entries;
	int result;

	/* Cookies never go stale, so the verifier is unused. So is `dircount`, a mere hint. */
	xdr_u64(args);
	if (plus)
		xdr_u32(args);
	limit = xdr_u32(args);
	if (args->failed)
		return NFS3_GARBAGE;

	call->readdir.entries.start = NULL;
	limit = MIN(limit, room);
	if (limit < FRAME_BYTES)
		return nfs3_refuse(call, -ETOOSMALL);
	entries = malloc(limit);
	if (!entries)
		return nfs3_refuse(call, -ENOMEM);
	call->readdir.entries = xdr_out_of(entries, limit - FRAME_BYTES);
	call->readdir.listing = (struct fs_listing){
		.cookie = cookie,
		.with_dots = true,
		.with_attrs = plus,
		.with_handles = plus,
		.expected = limit / (plus ? PLUS_ENTRY_BYTES : ENTRY_BYTES) + 1,
		.emit = emit,
	};
	call->fs.done = listed;
	result = fs_readdir(&call->fs, &call->file, &call->readdir.listing);
	if (result != FS_PENDING)
		listed(&call->fs, result);
	return FS_PENDING;
}

static void put_readdir(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	const struct xdr_out *entries = &call->readdir.entries;

	nfs3_put_attr_if_known(results, &call->fs.attr);
	if (ok) {
		xdr_put_u64(results, 0);
		xdr_put_fixed(results, entries->start, xdr_position(entries));
		xdr_put_bool(results, false);
		xdr_put_bool(results, call->fs.eof);
	}
	free(entries->start);
}

const struct nfs3_procedure nfs3_readdir = { start_readdir, put_readdir };
const struct nfs3_procedure nfs3_readdirplus = { start_readdir, put_readdir };
