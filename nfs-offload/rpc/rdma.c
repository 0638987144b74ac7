/*
 * RPC-over-RDMA (RFC 8166), in both directions (RFC 8167).
 *
 * A Send lands in a call that is taken from the core's pool as it arrives, so every credit is
 * always backed. Read chunks are pulled into one message, except for a WRITE's payload, which is
 * read straight into the program's pages later. The reply is a batch of Writes and a Send, and the
 * call is freed when that Send is acknowledged. Requests complete in order, so only the last one of
 * a batch is looked at.
 */
#include <errno.h>
#include <stdlib.h>

#include "dataplane/counter.h"
#include "nfs-offload/rpc/call.h"
#include "nfs-offload/rpc/transports.h"

COUNTER(rpc_rdma_errors, "Calls answered with RDMA_ERROR")
COUNTER(rpc_rdma_long_calls, "Calls whose Read chunks were pulled into one buffer")

enum {
	/* In `wr.flags`: this is a call's own request, the last of its batch. */
	ENDS_BATCH = 0x80,
	/* A peer may reuse a credit before its acknowledgement of the reply gets here. */
	CALLS_MAX = 4 * RPC_CREDITS,
	/* Further long calls of a connection wait. */
	HEAP_BYTES_MAX = 4 * RPC_MESSAGE_MAX,
	/* The least room for results that a call must leave. */
	RESULTS_MIN = 32,
	/* With one segment in each list. */
	REQUEST_CHUNK_HEADER_MAX = 96,
};

struct rdma_link {
	struct link link;
	struct qp *qp;
	struct rdma_peer peer;
	struct connection *connection;
};

static struct rdma_link *rdma_of(struct link *link)
{
	return container_of(link, struct rdma_link, link);
}

static inline void post(struct call *call, struct wr *wr, enum ibv_wr_opcode opcode,
			struct buffer local)
{
	wr->local = local;
	wr->opcode = opcode;
	wr->flags = wr == &call->wr ? ENDS_BATCH : 0;
	qp_post(rdma_of(call->link)->qp, wr);
}

static inline void post_transfer(struct call *call, struct wr *wr, enum ibv_wr_opcode opcode,
				 const struct segment *segment, struct buffer local)
{
	wr->remote.key = segment->key;
	wr->remote.address = segment->address;
	post(call, wr, opcode, local);
}

/*
 * Reads the start of `chunk` into `into`. With `completed`, that ends the batch: `into` must then
 * not be empty.
 */
static void read_chunk(struct call *call, const struct chunk *chunk, struct buffer into,
		       void (*completed)(struct call *, bool))
{
	call->completed = completed;
	for (uint32_t i = chunk->first_segment, done = 0; done < into.length; i++) {
		const struct segment *segment = &call->chunks.segments[i];
		uint32_t length = MIN(segment->length, into.length - done);
		bool last = completed && done + length == into.length;

		if (length)
			post_transfer(call, last ? &call->wr : &call->transfers[i],
				      IBV_WR_RDMA_READ, segment, buffer_slice(into, done, length));
		done += length;
	}
}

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
	chunks_encode_error(&out, call->chunks.xid, RPC_CREDITS, error);
	post_send(call, IBV_WR_SEND, buffer_of_bytes(out.start, (uint32_t)xdr_position(&out)));
}

/* For a call that no program has seen. */
static void reject(struct call *call, enum chunk_error error)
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

/* The longest RPC message that fits a Send beside the Write list and the Reply chunk. */
static uint32_t inline_room(const struct call *call)
{
	uint32_t size = rdma_of(call->link)->peer.receive_size;

	return size - MIN(size, chunks_size_without_reads(&call->chunks));
}

static void rdma_reply(struct call *call)
{
	struct chunk_header *header = &call->chunks;
	uint8_t *body = call_outgoing(call), *start;
	enum ibv_wr_opcode opcode = IBV_WR_SEND;
	bool is_long = header->has_reply && call_outgoing_length(call) > inline_room(call);

	if (unlikely(call->public.results.failed)) {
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

static void rdma_request(struct call *call, const struct rpc_request *request)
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

static void rdma_fetch(struct call *call, const struct buffer *into)
{
	if (into->length)
		read_chunk(call, &call->chunks.reads[call->chunks.read_count - 1], *into,
			   call_payload_done);
	else
		call_payload_done(call, true);
}

static void rdma_close(struct link *link)
{
	connection_close(rdma_of(link)->connection);
}

static const struct transport rdma_transport = {
	.kind = RPC_RDMA,
	.reply = rdma_reply,
	.request = rdma_request,
	.fetch = rdma_fetch,
	.close = rdma_close,
};

static bool xids_agree(const struct call *call)
{
	return call->message_length >= XDR_UNIT && load_be32(call->message) == call->chunks.xid;
}

/* The Read chunks that belong inside the message. */
static const struct chunk *first_inner_chunk(const struct chunk_header *header)
{
	return &header->reads[header->type == RDMA_NOMSG];
}

/* The length of the message with those chunks put back and padded, or 0 if they do not fit it. */
static uint32_t restored_length(const struct call *call)
{
	const struct chunk_header *header = &call->chunks;
	uint64_t added = 0, end = XDR_UNIT;

	for (const struct chunk *chunk = first_inner_chunk(header);
	     chunk < header->reads + header->read_count; chunk++) {
		if (chunk->position < end || chunk->position - added > call->message_length)
			return 0;
		added += xdr_padded(chunk->length);
		end = chunk->position + xdr_padded(chunk->length);
	}
	return call->message_length + added <= RPC_MESSAGE_MAX
		       ? (uint32_t)(call->message_length + added)
		       : 0;
}

static void on_restored(struct call *call, bool success)
{
	if (success)
		call_start(call);
	else
		call_abandon(call);
}

/* Returns NULL if the call has been dealt with. */
static uint8_t *allocate_message(struct call *call, uint32_t length, void (*retry)(struct call *))
{
	uint8_t *buffer;

	/* One that already holds memory goes on, or such calls could wait for each other. */
	if (!call->long_message && call->link->heap_bytes >= HEAP_BYTES_MAX) {
		call_pause(call, retry);
		return NULL;
	}
	buffer = malloc(length);
	if (!buffer) {
		link_close(call->link, "no memory for its long call");
		call_abandon(call);
	}
	return buffer;
}

/* Copies the message apart, and reads the inner chunks into the gaps. */
static void restore_message(struct call *call)
{
	const struct chunk_header *header = &call->chunks;
	const struct chunk *chunk, *end = header->reads + header->read_count, *last = NULL;
	uint32_t length = restored_length(call), from = 0, to = 0;
	uint8_t *buffer = allocate_message(call, length, restore_message);

	if (!buffer)
		return;
	count(&rpc_rdma_long_calls);
	for (chunk = first_inner_chunk(header); chunk < end; chunk++) {
		memcpy(buffer + to, call->message + from, chunk->position - to);
		from += chunk->position - to;
		to = chunk->position + (uint32_t)xdr_padded(chunk->length);
		memset(buffer + chunk->position + chunk->length, 0, -chunk->length % XDR_UNIT);
		if (chunk->length)
			last = chunk;
	}
	memcpy(buffer + to, call->message + from, length - to);
	call_adopt_message(call, buffer, length);
	call->message_length = length;
	if (!last) {
		call_start(call);
		return;
	}
	for (chunk = first_inner_chunk(header); chunk <= last; chunk++)
		read_chunk(call, chunk, buffer_of_bytes(buffer + chunk->position, chunk->length),
			   chunk == last ? on_restored : NULL);
}

/* A payload's chunk may hold its padding or not. */
static inline void take_call_with_payload(struct call *call, const struct chunk *chunk)
{
	if (chunk->length >= call->payload_length &&
	    chunk->length <= xdr_padded(call->payload_length))
		call_start_without_payload(call);
	else
		reject(call, ERR_CHUNK);
}

/* The message is here, apart from the chunks inside it. */
static inline void take_call(struct call *call)
{
	const struct chunk_header *header = &call->chunks;
	const struct chunk *chunk = first_inner_chunk(header);
	ptrdiff_t inner_count = header->reads + header->read_count - chunk;

	if (unlikely(!xids_agree(call) || (inner_count && !restored_length(call))))
		reject(call, ERR_CHUNK);
	else if (!inner_count)
		call_start(call);
	else if (inner_count == 1 && call_locate_payload(call, call->message, chunk->position) &&
		 call->payload_position == chunk->position)
		take_call_with_payload(call, chunk);
	else
		restore_message(call);
}

static void on_long_call(struct call *call, bool success)
{
	if (success && !call->link->closing)
		take_call(call);
	else
		call_abandon(call);
}

static void read_long_call(struct call *call)
{
	const struct chunk *chunk = &call->chunks.reads[0];
	uint8_t *buffer;

	if (!call->chunks.read_count || chunk->position || !chunk->length ||
	    chunk->length > RPC_MESSAGE_MAX) {
		reject(call, ERR_CHUNK);
		return;
	}
	buffer = allocate_message(call, chunk->length, read_long_call);
	if (!buffer)
		return;
	count(&rpc_rdma_long_calls);
	call_adopt_message(call, buffer, chunk->length);
	call->message_length = chunk->length;
	read_chunk(call, chunk, buffer_of_bytes(buffer, chunk->length), on_long_call);
}

/* RFC 8167, section 4.1: only the RPC message's type tells a reply from a call. */
static inline bool is_reply(const struct call *call)
{
	const struct chunk_header *header = &call->chunks;

	if (likely(header->type == RDMA_MSG))
		return call->message_length >= 2 * XDR_UNIT &&
		       load_be32(call->message + XDR_UNIT) == RPC_REPLY;
	return header->type != RDMA_NOMSG ||
	       (!header->read_count && request_find(call->link, header->xid));
}

static void take_reply(struct call *call)
{
	const struct chunk_header *header = &call->chunks;
	struct link *link = call->link;
	struct rpc_request *request = request_find(link, header->xid);
	const struct rpc_window *window;

	if (!request || header->type == RDMA_DONE)
		return;
	window = &request->long_reply;
	link->credits = MAX(header->credits, 1);
	request->placed = header->write_count ? header->writes[0].length : 0;
	if (header->type == RDMA_MSG)
		requests_take_reply(link, call->message, call->message_length);
	else if (header->type == RDMA_NOMSG && header->has_reply && header->reply.length &&
		 header->reply.length <= window->length)
		requests_take_reply(link, window->region->memory.bytes + window->offset,
				    header->reply.length);
	else
		request_finish(request, -EPROTO, NULL);
}

static struct wr *take_receive(struct qp *qp)
{
	struct link *link = qp->context;
	struct call *call = link->calls < CALLS_MAX ? call_create(link) : NULL;

	if (unlikely(!call))
		return NULL;
	call->wr.local = buffer_of_bytes(call->received, sizeof(call->received));
	return &call->wr;
}

/* Returns whether the call's chunks leave room for a reply. */
static inline bool set_results_limit(struct call *call)
{
	const struct chunk_header *header = &call->chunks;
	uint32_t room = inline_room(call);

	if (unlikely(room < RPC_REPLY_HEADER_BYTES + RESULTS_MIN))
		return false;
	if (header->has_reply)
		room = MAX(room, MIN(header->reply.length, RPC_MESSAGE_MAX));
	call->results_limit = RTE_ALIGN_FLOOR(room - RPC_REPLY_HEADER_BYTES, XDR_UNIT);
	return true;
}

static void received(struct qp *qp, struct wr *wr)
{
	struct call *call = container_of(wr, struct call, wr);
	struct link *link = qp->context;
	enum chunk_error error;
	struct xdr_in in;

	/* RFC 8166, 4.5: what is too short to trust its XID gets no answer. */
	if (unlikely(wr->status != IBV_WC_SUCCESS || link->closing ||
		     wr->received.length < 4 * XDR_UNIT)) {
		call_free(call);
		return;
	}
	in = xdr_in_of(call->received, wr->received.length);
	error = chunks_decode(&call->chunks, &in);
	call->message_length = (uint32_t)xdr_left(&in);
	call->message += wr->received.length - call->message_length;
	if (!error && is_reply(call)) {
		take_reply(call);
		call_free(call);
	} else if (unlikely(++link->unanswered > RPC_CREDITS)) {
		link_close(link, "it sent more calls than its credits allow");
		call_abandon(call);
	} else if (unlikely(error || !set_results_limit(call))) {
		reject(call, error ? error : ERR_CHUNK);
	} else if (likely(call->chunks.type == RDMA_MSG)) {
		take_call(call);
	} else {
		read_long_call(call);
	}
}

static void sent(struct qp *qp, struct wr *wr)
{
	struct call *call = container_of(wr, struct call, wr);

	(void)qp;
	if (wr->flags & ENDS_BATCH)
		call->completed(call, wr->status == IBV_WC_SUCCESS);
}

static struct link *open_link(struct connection *connection,
			      const struct rpc_program *const *programs)
{
	struct rdma_link *rdma = link_create(sizeof(*rdma), &rdma_transport, programs);

	if (!rdma)
		return NULL;
	rdma->link.public.local = connection->local;
	rdma->link.public.peer = connection->remote;
	rdma->connection = connection;
	rdma->qp = connection->qp;
	rdma->qp->context = &rdma->link;
	rdma->peer =
		rdma_peer_decode(connection->peer.private_data, connection->peer.private_length);
	rdma->link.request_limit = rdma->peer.receive_size - REQUEST_CHUNK_HEADER_MAX;
	return &rdma->link;
}

static bool accepted(struct connection *connection, struct cm_offer *answer)
{
	answer->private_length = rdma_peer_encode(answer->private_data);
	return open_link(connection, connection->service) != NULL;
}

static void closed(struct connection *connection, void *context, const char *reason)
{
	struct link *link = context;

	(void)connection;
	(void)reason;
	link_ended(link);
}

const struct connection_ops rdma_server_ops = {
	.take_receive = take_receive,
	.received = received,
	.sent = sent,
	.opened = accepted,
	.closed = closed,
};

static void remove_regions(struct rpc_dial *dial, unsigned int region_count)
{
	for (unsigned int i = 0; i < region_count; i++)
		mr_remove(&dial->regions[i]);
}

static bool connected(struct connection *connection, struct cm_offer *answer)
{
	struct rpc_dial *dial = connection->service;
	struct link *link = NULL;
	unsigned int added = 0;

	(void)answer;
	for (; added < dial->region_count; added++) {
		dial->regions[added].pd = &connection->pd;
		if (mr_add(&dial->regions[added]))
			break;
	}
	if (added == dial->region_count)
		link = open_link(connection, NULL);
	if (!link)
		remove_regions(dial, added);
	dial->done(dial, link ? &link->public : NULL, link ? NULL : "no memory, or stopping");
	return link != NULL;
}

static void disconnected(struct connection *connection, void *context, const char *reason)
{
	struct rpc_dial *dial = connection->service;

	if (!context) {
		dial->done(dial, NULL, reason);
		return;
	}
	remove_regions(dial, dial->region_count);
	link_ended(context);
}

int rdma_dial(const struct endpoint *remote, struct core *core, struct rpc_dial *dial)
{
	static const struct connection_ops ops = {
		.take_receive = take_receive,
		.received = received,
		.sent = sent,
		.opened = connected,
		.closed = disconnected,
		.remote_access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
	};
	struct cm_offer offer = { 0 };

	offer.private_length = rdma_peer_encode(offer.private_data);
	return connection_open(remote, &offer, core, &ops, dial);
}
