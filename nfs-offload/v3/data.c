/* READ, WRITE and COMMIT. */
#include "nfs-offload/v3/call.h"

/* The status, the attributes, the count, the end-of-file flag and the data's length. */
enum { READ_RESULTS_BYTES = NFS3_POST_OP_ATTR_BYTES + 4 * XDR_UNIT };
/* The offset, the count, the stability and the data's length. */
enum { WRITE_ARGS_BYTES = 5 * XDR_UNIT };

static struct buffer pages_of(const struct nfs3_call *call, uint32_t length)
{
	return buffer_of_pages(call->io.pages, call->io.offset % PAGE_BYTES, length);
}

static int start_read(struct nfs3_call *call, struct xdr_in *args)
{
	uint32_t room = rpc_data_room(rpc_call_of_scratch(call), READ_RESULTS_BYTES);
	uint32_t length;

	call->io.offset = xdr_u64(args);
	length = xdr_u32(args);
	if (unlikely(args->failed))
		return NFS3_GARBAGE;
	length = MIN(MIN(length, room), FS_IO_MAX);
	rpc_expect_data(rpc_call_of_scratch(call), length);
	return fs_read(&call->fs, &call->file, call->io.offset, length, call->io.pages);
}

static void put_read(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	struct buffer data;

	nfs3_put_attr_if_known(results, &call->fs.attr);
	if (unlikely(!ok))
		return;
	xdr_put_u32(results, call->fs.length);
	xdr_put_bool(results, call->fs.eof);
	data = pages_of(call, call->fs.length);
	rpc_put_data(rpc_call_of_scratch(call), &data);
}

bool nfs3_find_payload(uint32_t procedure, struct xdr_in *args)
{
	if (procedure != NFS3_WRITE)
		return false;
	xdr_opaque(args, FS_HANDLE_MAX);
	xdr_take(args, WRITE_ARGS_BYTES);
	return !args->failed;
}

static void payload_received(struct rpc_call *rpc, bool arrived)
{
	struct nfs3_call *call = (struct nfs3_call *)rpc->scratch;

	if (likely(arrived)) {
		call->fs.done = nfs3_finish;
		nfs3_finish(&call->fs,
			    fs_write(&call->fs, &call->file, call->io.offset, call->io.length,
				     call->io.pages, call->io.stability));
		return;
	}
	for (unsigned int i = 0; i < fs_page_count(call->io.offset, call->io.length); i++)
		page_put(call->io.pages[i]);
	/* The connection has broken, and the client sends the call again on its next one. */
	rpc_discard(rpc);
}

static void pages_taken(struct fs_call *fs, int result)
{
	struct nfs3_call *call = nfs3_call_of(fs);

	if (unlikely(result)) {
		nfs3_finish(fs, nfs3_refuse(call, result));
		return;
	}
	call->io.payload = pages_of(call, call->io.length);
	rpc_receive_payload(rpc_call_of_scratch(call), &call->io.payload, payload_received);
}

static int start_write(struct nfs3_call *call, struct xdr_in *args)
{
	int result;

	call->io.offset = xdr_u64(args);
	call->io.length = xdr_u32(args);
	call->io.stability = xdr_up_to(args, FS_FILE_SYNC);
	if (unlikely(xdr_u32(args) != call->io.length || args->failed ||
		     !rpc_has_payload(rpc_call_of_scratch(call), call->io.length)))
		return NFS3_GARBAGE;
	if (unlikely(call->io.length > FS_IO_MAX))
		return nfs3_refuse(call, -EINVAL);

	call->fs.done = pages_taken;
	result = fs_prepare_write(&call->fs, &call->file, call->io.offset, call->io.length,
				  call->io.pages);
	if (likely(result != FS_PENDING))
		pages_taken(&call->fs, result);
	return FS_PENDING;
}

static void put_write(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	nfs3_put_change(results, &call->fs.before, &call->fs.attr);
	if (unlikely(!ok))
		return;
	xdr_put_u32(results, call->io.length);
	xdr_put_u32(results, call->fs.stability);
	xdr_put_u64(results, call->fs.verifier);
}

static int start_commit(struct nfs3_call *call, struct xdr_in *args)
{
	/* The range: the whole file is committed. */
	xdr_u64(args);
	xdr_u32(args);
	return args->failed ? NFS3_GARBAGE : fs_commit(&call->fs, &call->file);
}

static void put_commit(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	nfs3_put_change(results, &call->fs.before, &call->fs.attr);
	if (ok)
		xdr_put_u64(results, call->fs.verifier);
}

const struct nfs3_procedure nfs3_read = { start_read, put_read };
const struct nfs3_procedure nfs3_write = { start_write, put_write };
const struct nfs3_procedure nfs3_commit = { start_commit, put_commit };
