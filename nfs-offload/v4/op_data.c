/* The operations on a file's bytes: READ, WRITE and COMMIT, and those of RFC 7862. */
#include "nfs-offload/v4/steps.h"

enum { NFS4_CONTENT_DATA, NFS4_CONTENT_HOLE };
enum { NL4_NETADDR = 3 };
enum { WRITE_RESULTS_BYTES = 16, COPY_RESULTS_BYTES = 32 };
/* READ's `eof` and length, and room for a GETATTR or the like after it. */
enum { READ_HEADER_BYTES = 8, SPARE_BYTES = 256 };
/* `eof`, a count, two holes and the header of the data between them. */
enum { READ_PLUS_HEADER_BYTES = 8 + 2 * 20 + 16 };

static void put_pages(struct page **pages, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		page_put(pages[i]);
}

static void decode_read(struct xdr_in *in, union arguments *args)
{
	args->io.stateid = xdr_stateid(in);
	args->io.offset = xdr_u64(in);
	args->io.length = xdr_u32(in);
}

static enum nfs4_status put_data(struct compound *c)
{
	struct buffer data =
		buffer_of_pages(c->pages, c->args.io.offset % PAGE_BYTES, c->fs.length);

	xdr_put_bool(results_of(c), c->fs.eof);
	rpc_put_data(call_of(c), &data);
	return NFS4_OK;
}

/* Reads no more than the transport has room for. */
static enum nfs4_status read_then(struct compound *c, uint32_t room, step_fn *step)
{
	const struct io_args *args = &c->args.io;
	uint32_t length = MIN(MIN(args->length, FS_IO_MAX), room);

	if (unlikely(args->length && !length))
		return nfs4_reply_too_big(c);
	rpc_expect_data(call_of(c), length);
	return nfs4_after(c, fs_read(&c->fs, &c->current.handle, args->offset, length, c->pages),
			  step);
}

static enum nfs4_status read_permitted(struct compound *c)
{
	uint32_t reserve = READ_HEADER_BYTES + (c->remaining ? SPARE_BYTES : 0);

	return read_then(c, rpc_data_room(call_of(c), reserve), put_data);
}

static enum nfs4_status read_file(struct compound *c)
{
	return nfs4_check_io(c, &c->current, c->args.io.stateid, SHARE_READ, read_permitted);
}

/* Whether the part of page `index` that lies in [start, end) is all zeros. */
static bool is_zero(struct page *const *pages, uint32_t index, uint32_t start, uint32_t end)
{
	static const uint8_t zeros[PAGE_BYTES];
	uint32_t from = MAX(start, index * PAGE_BYTES);
	uint32_t to = MIN(end, (index + 1) * PAGE_BYTES);

	return !memcmp(pages[index]->bytes + from % PAGE_BYTES, zeros, to - from);
}

static void put_hole(struct xdr_out *out, uint64_t offset, uint32_t length)
{
	if (!length)
		return;
	xdr_put_u32(out, NFS4_CONTENT_HOLE);
	xdr_put_u64(out, offset);
	xdr_put_u64(out, length);
}

/* In a sparse file, zero pages at either end of the range go as holes. */
static enum nfs4_status put_segments(struct compound *c)
{
	struct xdr_out *results = results_of(c);
	uint32_t start = c->args.io.offset % PAGE_BYTES, end = start + c->fs.length;
	uint64_t base = c->args.io.offset - start;
	uint32_t count = fs_page_count(start, c->fs.length), first = 0, last = count;

	if (c->fs.attr.used_bytes < c->fs.attr.size) {
		while (first < last && is_zero(c->pages, first, start, end))
			first++;
		while (first < last && is_zero(c->pages, last - 1, start, end))
			last--;
	}

	uint32_t data_start = MIN(MAX(start, first * PAGE_BYTES), end);
	uint32_t data_end = MAX(MIN(end, last * PAGE_BYTES), data_start);
	struct buffer data =
		buffer_of_pages(c->pages + first, data_start % PAGE_BYTES, data_end - data_start);

	put_pages(c->pages, first);
	put_pages(c->pages + last, count - last);
	xdr_put_bool(results, c->fs.eof);
	xdr_put_u32(results, (data_start > start) + (data.length > 0) + (data_end < end));
	put_hole(results, base + start, data_start - start);
	if (data.length) {
		xdr_put_u32(results, NFS4_CONTENT_DATA);
		xdr_put_u64(results, base + data_start);
		rpc_put_pages(call_of(c), &data);
	}
	put_hole(results, base + data_end, end - data_end);
	return NFS4_OK;
}

/* Its data never travels in a Write chunk, so over RDMA it is cut to what the results can hold. */
static enum nfs4_status read_plus_permitted(struct compound *c)
{
	struct rpc_call *call = call_of(c);
	uint32_t reserve = READ_PLUS_HEADER_BYTES + (c->remaining ? SPARE_BYTES : 0);
	uint32_t room = rpc_results_room(call);

	if (call->connection->transport != RPC_RDMA)
		return read_then(c, rpc_data_room(call, reserve), put_segments);
	return read_then(c, room > reserve ? room - reserve : 0, put_segments);
}

static enum nfs4_status read_plus(struct compound *c)
{
	return nfs4_check_io(c, &c->current, c->args.io.stateid, SHARE_READ, read_plus_permitted);
}

static void decode_write(struct xdr_in *in, union arguments *args)
{
	args->io.stateid = xdr_stateid(in);
	args->io.offset = xdr_u64(in);
	args->io.stability = xdr_up_to(in, FS_FILE_SYNC);
	args->io.length = xdr_u32(in);
}

static enum nfs4_status put_written(struct compound *c)
{
	xdr_put_u32(results_of(c), c->args.io.length);
	xdr_put_u32(results_of(c), c->fs.stability);
	xdr_put_u64(results_of(c), c->fs.verifier);
	return NFS4_OK;
}

static enum nfs4_status publish(struct compound *c)
{
	const struct io_args *args = &c->args.io;
	bool lost = c->payload == PAYLOAD_LOST;
	/* While the payload was on its way, the lease may have run out and the locks passed on. */
	bool ended = atomic_load_explicit(&c->session->destroyed, memory_order_relaxed);

	if (likely(!lost && !ended && nfs4_rest_is_well_formed(c)))
		return nfs4_after(c,
				  fs_write(&c->fs, &c->current.handle, args->offset, args->length,
					   c->pages, args->stability),
				  put_written);
	put_pages(c->pages, fs_page_count(args->offset, args->length));
	if (!lost)
		return ended ? NFS4ERR_BADSESSION : NFS4ERR_BADXDR;
	/* Only SEQUENCE and PUTFH have run, so the slot is left as it was, for the retry. */
	slot_release(c->slot);
	rpc_discard(call_of(c));
	return NFS4_SUSPENDED;
}

static void payload_received(struct rpc_call *call, bool arrived)
{
	struct compound *c = (struct compound *)call->scratch;
	bool suspended = c->payload == PAYLOAD_AWAITED;

	c->payload = arrived ? PAYLOAD_ARRIVED : PAYLOAD_LOST;
	if (suspended)
		nfs4_resume(c, publish(c));
}

static enum nfs4_status receive(struct compound *c)
{
	c->payload_buffer =
		buffer_of_pages(c->pages, c->args.io.offset % PAGE_BYTES, c->args.io.length);
	c->payload = PAYLOAD_ASKED;
	rpc_receive_payload(call_of(c), &c->payload_buffer, payload_received);
	if (c->payload != PAYLOAD_ASKED)
		return publish(c);
	c->payload = PAYLOAD_AWAITED;
	return NFS4_SUSPENDED;
}

static enum nfs4_status write_permitted(struct compound *c)
{
	const struct io_args *args = &c->args.io;

	return nfs4_after(
		c,
		fs_prepare_write(&c->fs, &c->current.handle, args->offset, args->length, c->pages),
		receive);
}

static enum nfs4_status write_file(struct compound *c)
{
	const struct io_args *args = &c->args.io;

	if (unlikely(!rpc_has_payload(call_of(c), args->length)))
		return NFS4ERR_BADXDR;
	if (unlikely(args->length > FS_IO_MAX))
		return NFS4ERR_INVAL;
	if (unlikely(!range_fits(args->offset, args->length, FS_SIZE_MAX)))
		return NFS4ERR_FBIG;
	return nfs4_check_io(c, &c->current, args->stateid, SHARE_WRITE, write_permitted);
}

static void decode_commit(struct xdr_in *in, union arguments *args)
{
	args->io.offset = xdr_u64(in);
	args->io.length = xdr_u32(in);
}

static enum nfs4_status put_verifier(struct compound *c)
{
	xdr_put_u64(results_of(c), c->fs.verifier);
	return NFS4_OK;
}

static enum nfs4_status commit(struct compound *c)
{
	if (!range_fits(c->args.io.offset, c->args.io.length, UINT64_MAX))
		return NFS4ERR_INVAL;
	return nfs4_after(c, fs_commit(&c->fs, &c->current.handle), put_verifier);
}

static void decode_seek(struct xdr_in *in, union arguments *args)
{
	args->io.stateid = xdr_stateid(in);
	args->io.offset = xdr_u64(in);
	args->io.content = xdr_u32(in);
}

static enum nfs4_status put_offset(struct compound *c)
{
	xdr_put_bool(results_of(c), c->fs.eof);
	xdr_put_u64(results_of(c), c->fs.offset);
	return NFS4_OK;
}

static enum nfs4_status seek_permitted(struct compound *c)
{
	const struct io_args *args = &c->args.io;

	return nfs4_after(c,
			  fs_seek(&c->fs, &c->current.handle, args->offset,
				  args->content == NFS4_CONTENT_HOLE),
			  put_offset);
}

static enum nfs4_status seek(struct compound *c)
{
	if (c->args.io.content > NFS4_CONTENT_HOLE)
		return NFS4ERR_UNION_NOTSUPP;
	return nfs4_check_io(c, &c->current, c->args.io.stateid, SHARE_READ, seek_permitted);
}

static void decode_space(struct xdr_in *in, union arguments *args)
{
	args->io.stateid = xdr_stateid(in);
	args->io.offset = xdr_u64(in);
	args->io.length = xdr_u64(in);
}

static enum nfs4_status space_permitted(struct compound *c)
{
	const struct io_args *args = &c->args.io;
	typeof(fs_allocate) *change =
		c->operation->code == OP_ALLOCATE ? fs_allocate : fs_deallocate;

	return nfs4_after(c, change(&c->fs, &c->current.handle, args->offset, args->length),
			  nfs4_done);
}

static enum nfs4_status change_space(struct compound *c)
{
	return nfs4_check_io(c, &c->current, c->args.io.stateid, SHARE_WRITE, space_permitted);
}

static void decode_clone(struct xdr_in *in, union arguments *args)
{
	args->copy.from = xdr_stateid(in);
	args->copy.to = xdr_stateid(in);
	args->copy.span.from_offset = xdr_u64(in);
	args->copy.span.to_offset = xdr_u64(in);
	args->copy.span.length = xdr_u64(in);
	args->copy.from_other_server = false;
}

static void decode_copy(struct xdr_in *in, union arguments *args)
{
	decode_clone(in, args);
	xdr_bool(in); /* consecutive and synchronous, which ours always is */
	xdr_bool(in);
	for (uint32_t left = xdr_u32(in); left && !in->failed; left--) {
		args->copy.from_other_server = true;
		if (xdr_up_to(in, NL4_NETADDR) == NL4_NETADDR)
			xdr_opaque(in, NFS4_OPAQUE_MAX);
		xdr_opaque(in, NFS4_OPAQUE_MAX);
	}
}

static enum nfs4_status put_copied(struct compound *c)
{
	struct xdr_out *results = results_of(c);

	xdr_put_u32(results, 0); /* no callback will follow */
	xdr_put_u64(results, c->fs.length);
	xdr_put_u32(results, FS_FILE_SYNC);
	xdr_put_u64(results, c->fs.verifier);
	xdr_put_bool(results, true);
	xdr_put_bool(results, true);
	return NFS4_OK;
}

static enum nfs4_status target_permitted(struct compound *c)
{
	const struct fs_handle *from = &c->saved.handle, *to = &c->current.handle;

	if (c->operation->code == OP_CLONE)
		return nfs4_after(c, fs_clone(&c->fs, from, to, &c->args.copy.span), nfs4_done);
	if (fs_handle_equal(from, to))
		return NFS4ERR_INVAL;
	return nfs4_after(c, fs_copy(&c->fs, from, to, &c->args.copy.span), put_copied);
}

static enum nfs4_status source_permitted(struct compound *c)
{
	return nfs4_check_io(c, &c->current, c->args.copy.to, SHARE_WRITE, target_permitted);
}

static enum nfs4_status copy(struct compound *c)
{
	if (c->args.copy.from_other_server)
		return NFS4ERR_NOTSUPP;
	return nfs4_check_io(c, &c->saved, c->args.copy.from, SHARE_READ, source_permitted);
}

const struct operation nfs4_data_operations[] = {
	{ OP_READ, NEEDS_FILE | CHECKS_HANDLE, 0, NFS4ERR_ISDIR, decode_read, read_file },
	{ OP_READ_PLUS, NEEDS_FILE | CHECKS_HANDLE, 0, NFS4ERR_ISDIR, decode_read, read_plus },
	{ OP_WRITE, NEEDS_FILE | CHECKS_HANDLE | HAS_PAYLOAD | LEAVES_ATTR, WRITE_RESULTS_BYTES,
	  NFS4ERR_ISDIR, decode_write, write_file },
	{ OP_COMMIT, NEEDS_FILE | CHECKS_HANDLE, 0, NFS4ERR_ISDIR, decode_commit, commit },
	{ OP_SEEK, NEEDS_FILE, 0, NFS4ERR_ISDIR, decode_seek, seek },
	{ OP_ALLOCATE, NEEDS_FILE, NO_RESULTS, NFS4ERR_ISDIR, decode_space, change_space },
	{ OP_DEALLOCATE, NEEDS_FILE, NO_RESULTS, NFS4ERR_ISDIR, decode_space, change_space },
	{ OP_COPY, NEEDS_FILE | NEEDS_SAVED_FILE, COPY_RESULTS_BYTES, NFS4ERR_WRONG_TYPE,
	  decode_copy, copy },
	{ OP_CLONE, NEEDS_FILE | NEEDS_SAVED_FILE, NO_RESULTS, NFS4ERR_WRONG_TYPE, decode_clone,
	  copy },
	{ 0 },
};
