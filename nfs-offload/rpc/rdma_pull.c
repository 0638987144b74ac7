/* Read chunks: long calls, opaques that are put back in their message, and payloads. */
#include <stdlib.h>

#include "dataplane/counter.h"
#include "nfs-offload/rpc/rdma_link.h"

COUNTER(rpc_rdma_long_calls, "Calls whose Read chunks were pulled into one buffer")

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

void rdma_fetch(struct call *call, const struct buffer *into)
{
	if (into->length)
		read_chunk(call, &call->chunks.reads[call->chunks.read_count - 1], *into,
			   call_payload_done);
	else
		call_payload_done(call, true);
}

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
static uint8_t *allocate_message(struct call *call, uint32_t length)
{
	uint8_t *buffer = malloc(length);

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
	uint8_t *buffer = allocate_message(call, length);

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
		rdma_reject(call, ERR_CHUNK);
}

/* The message is here, apart from the chunks inside it. */
static inline void take_call(struct call *call)
{
	const struct chunk_header *header = &call->chunks;
	const struct chunk *chunk = first_inner_chunk(header);
	ptrdiff_t inner_count = header->reads + header->read_count - chunk;

	if (unlikely(!xids_agree(call) || (inner_count && !restored_length(call))))
		rdma_reject(call, ERR_CHUNK);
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
		rdma_reject(call, ERR_CHUNK);
		return;
	}
	buffer = allocate_message(call, chunk->length);
	if (!buffer)
		return;
	count(&rpc_rdma_long_calls);
	call_adopt_message(call, buffer, chunk->length);
	call->message_length = chunk->length;
	read_chunk(call, chunk, buffer_of_bytes(buffer, chunk->length), on_long_call);
}

void rdma_start_call(struct call *call)
{
	if (likely(call->chunks.type == RDMA_MSG))
		take_call(call);
	else
		read_long_call(call);
}
