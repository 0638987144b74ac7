/* What goes out over RDMA: replies with their Write and Reply chunks, errors, and requests. */
#include "dataplane/counter.h"
#include "nfs-offload/rpc/rdma_link.h"

COUNTER(rpc_rdma_errors, "Calls answered with RDMA_ERROR")

/* Fills the segments in order, and leaves in each the length that it got. No padding is written. */
static inline void write_chunk(struct call *call, const struct chunk *chunk, struct buffer data)
{
	uint32_t done = 0;

	for (unsigned int i = 0; i < chunk->segment_count; i++) {
		unsigned int number = chunk->first_segment + i;
		struct segment *segment = &call->chunks.segments[number];

		segment->length = MIN(segment->length, data.length - done);
		if (segment->length)
			post_transfer(call, &call->transfers[number], IBV_WR_RDMA_WRITE, segment,
				      buffer_slice(data, done, segment->length));
		done += segment->length;
	}
}

static void on_delivered(struct call *call, bool success)
{
	(void)success;
	call_free(call);
}

static inline void post_send(struct call *call, enum ibv_wr_opcode opcode, struct buffer message)
{
	call->completed = on_delivered;
	post(call, &call->wr, opcode, message);
}

static void send_error(struct call *call, enum chunk_error error)
{
	struct xdr_out out = xdr_out_of(call->reply, sizeof(call->reply));

	count(&rpc_rdma_errors);
	chunks_encode_error(&out, &call->chunks, RPC_CREDITS, error);
	post_send(call, IBV_WR_SEND, buffer_of_bytes(out.start, (uint32_t)xdr_position(&out)));
}

void rdma_reject(struct call *call, enum chunk_error error)
{
	call->link->unanswered--;
	send_error(call, error);
}

static void write_items(struct call *call)
{
	const struct chunk_header *header = &call->chunks;

	for (unsigned int i = 0; i < call->item_count; i++) {
		const struct item *item = &call->items[i];

		if (item->in_chunk)
			write_chunk(call, &header->writes[item->chunks_before],
				    item_data(call, item));
	}
	for (unsigned int i = call->chunks_used; i < header->write_count; i++)
		write_chunk(call, &header->writes[i], (struct buffer){ 0 });
}

void rdma_reply(struct call *call)
{
	struct chunk_header *header = &call->chunks;
	uint8_t *body = call_outgoing(call), *start;
	enum ibv_wr_opcode opcode = IBV_WR_SEND;
	bool is_long = header->has_reply && call_outgoing_length(call) > inline_room(call);

	if (unlikely(call->rpc.results.failed)) {
		send_error(call, ERR_CHUNK);
		return;
	}
	/* With several keys, one may be the padding's, which lasts as long as the connection. */
	if (rdma_of(call->link)->peer.takes_invalidation && chunks_share_key(header)) {
		opcode = IBV_WR_SEND_WITH_INV;
		call->wr.immediate = header->segments[0].key;
	}
	write_items(call);
	if (header->has_reply)
		write_chunk(call, &header->reply,
			    is_long ? results_gather(call, body) : (struct buffer){ 0 });
	header->read_count = 0;
	header->credits = RPC_CREDITS;
	header->type = is_long ? RDMA_NOMSG : RDMA_MSG;
	start = chunks_encode(header, body);
	post_send(call, opcode,
		  is_long ? buffer_of_bytes(start, (uint32_t)(body - start))
			  : results_gather(call, start));
}

static struct segment segment_of(const struct rpc_window *window)
{
	return (struct segment){ window->region->key, window->length,
				 window->region->start + window->offset };
}

void rdma_request(struct call *call, const struct rpc_request *request)
{
	struct chunk_header *header = &call->chunks;

	header->xid = request->xid;
	header->credits = RPC_CREDITS;
	header->type = RDMA_MSG;
	if (request->payload.length) {
		chunk_set(header, &header->reads[header->read_count++],
			  segment_of(&request->payload));
		header->reads[0].position = call_outgoing_length(call);
	}
	if (request->data.length)
		chunk_set(header, &header->writes[header->write_count++],
			  segment_of(&request->data));
	header->has_reply = request->long_reply.length != 0;
	if (header->has_reply)
		chunk_set(header, &header->reply, segment_of(&request->long_reply));
	post_send(call, IBV_WR_SEND,
		  results_gather(call, chunks_encode(header, call_outgoing(call))));
}
