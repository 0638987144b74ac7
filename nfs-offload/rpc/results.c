/* Building a reply: a buffer that grows, data that is only referred to, and saved copies. */
#include <assert.h>
#include <stdlib.h>

#include "dataplane/counter.h"
#include "nfs-offload/rpc/call.h"
#include "nfs-offload/rpc/spans.h"

COUNTER(rpc_read_bytes, "Bytes of cache pages put in replies")
COUNTER(rpc_read_bytes_copied, "Of those, bytes copied instead of being sent from their pages")

/* Precedes saved results. The marks are the opaques that may use a Write chunk. */
struct saved {
	uint32_t length, mark_count;
	struct mark {
		uint32_t position, length;
	} marks[ITEMS_MAX];
};
static_assert(sizeof(struct saved) <= RPC_SAVED_OVERHEAD, "the overhead that rpc.h promises");

/* The most that `rpc.results` may hold, given the items so far. */
static size_t byte_limit(const struct call *call)
{
	return (size_t)MIN((int64_t)call->results_limit - call->results_excess, RPC_RESULTS_MAX);
}

static void set_end(struct call *call)
{
	struct xdr_out *out = &call->rpc.results;

	out->end = out->start + MIN(byte_limit(call), call->results_size);
}

static bool grow(struct xdr_out *out, size_t length)
{
	struct call *call = container_of(out, struct call, rpc.results);
	size_t used = xdr_position(out), limit = byte_limit(call);
	size_t size = MIN(MAX(used + length, (size_t)call->results_size * 8), RPC_RESULTS_MAX);
	uint8_t *buffer = used + length <= limit ? malloc(HEADROOM + size) : NULL;

	if (!buffer)
		return false;
	memcpy(buffer + HEADROOM, out->start, used);
	free(call->long_results);
	call->long_results = buffer;
	call->results_size = (uint32_t)size;
	out->start = buffer + HEADROOM;
	out->next = out->start + used;
	set_end(call);
	return true;
}

void results_begin(struct call *call)
{
	call->results_size = INLINE_MAX;
	call->rpc.results =
		xdr_out_of(call->reply + HEADROOM, MIN(call->results_limit, INLINE_MAX));
	call->rpc.results.grow = grow;
}

static void release_pages(struct call *call, unsigned int kept)
{
	for (unsigned int i = kept; i < call->page_count; i++)
		page_put(call->pages[i]);
	call->page_count = (uint16_t)kept;
}

void results_release(struct call *call)
{
	release_pages(call, 0);
	if (unlikely(call->long_results))
		free(call->long_results);
}

uint32_t rpc_results_room(const struct rpc_call *call)
{
	return (uint32_t)(byte_limit(call_of(call)) - xdr_position(&call->results));
}

/* What the transport can still carry outside Write chunks, whether as results or as pages. */
static uint32_t message_room(const struct call *call)
{
	return call->results_limit - (uint32_t)call->results_excess -
	       (uint32_t)xdr_position(&call->rpc.results);
}

/* RFC 8267, 6.4.1: an empty Write chunk asks for its result inline. */
static const struct chunk *next_write_chunk(const struct call *call)
{
	const struct chunk *chunk = &call->chunks.writes[call->chunks_used];

	return call->chunks_used < call->chunks.write_count && chunk->segment_count ? chunk : NULL;
}

uint32_t rpc_data_room(const struct rpc_call *call, uint32_t reserve)
{
	const struct call *self = call_of(call);
	const struct chunk *chunk = next_write_chunk(self);
	uint32_t room = self->item_count < ITEMS_MAX ? message_room(self) : rpc_results_room(call);
	uint64_t around = (uint64_t)reserve + XDR_UNIT;

	if (room < around)
		return 0;
	room = chunk ? chunk->length : RTE_ALIGN_FLOOR(room - (uint32_t)around, XDR_UNIT);
	return MIN(room, budget_is_overdrawn(self->link) ? CALL_COST_MIN / 2 : RPC_PAYLOAD_MAX);
}

void rpc_expect_data(struct rpc_call *call, uint32_t length)
{
	struct call *self = call_of(call);

	/* Over RDMA the chunks told beforehand. */
	if (call->connection->transport != RPC_TCP)
		return;
	call_charge(self, MIN(length, CALL_COST_MAX - self->cost));
	budget_overdraw(self->link);
}

/* What the item adds to `results_excess`. */
static int32_t excess_of(const struct item *item)
{
	int32_t padded = (int32_t)xdr_padded(item->data.length);

	return (item->in_chunk ? 0 : padded) - (item->in_results ? padded : 0);
}

/* Records an opaque whose length word was just encoded. Returns NULL if it cannot be carried. */
static inline struct item *add_item(struct call *call, struct buffer data, bool eligible,
				    bool in_results)
{
	const struct chunk *chunk = eligible ? next_write_chunk(call) : NULL;
	struct item *item = &call->items[call->item_count];

	if (call->rpc.results.failed || data.length > RPC_MESSAGE_MAX ||
	    (chunk ? data.length > chunk->length : xdr_padded(data.length) > message_room(call))) {
		call->rpc.results.failed = true;
		return NULL;
	}
	*item = (struct item){
		.data = data,
		.position = (uint32_t)xdr_position(&call->rpc.results),
		.pages_before = call->page_count,
		.chunks_before = call->chunks_used,
		.in_results = in_results,
		.eligible = eligible,
		.in_chunk = chunk != NULL,
	};
	call->item_count++;
	call->chunks_used += eligible && call->chunks_used < call->chunks.write_count;
	call->results_excess += excess_of(item);
	set_end(call);
	return item;
}

/* Forgets the items after the first `kept`. */
static void drop_items(struct call *call, unsigned int kept)
{
	while (call->item_count > kept) {
		const struct item *item = &call->items[--call->item_count];

		call->results_excess -= excess_of(item);
		call->chunks_used = item->chunks_before;
		release_pages(call, item->pages_before);
	}
	set_end(call);
}

void results_append(struct call *call, struct buffer data)
{
	add_item(call, data, false, false);
}

static void put_copy(struct call *call, struct buffer data, bool eligible)
{
	unsigned int items_before = call->item_count;
	uint8_t *bytes;

	if (eligible && items_before < ITEMS_MAX && !add_item(call, data, true, true))
		return;
	bytes = xdr_reserve(&call->rpc.results, data.length);
	if (bytes)
		buffer_copy_out(data, bytes);
	else
		drop_items(call, items_before);
}

/* RFC 8267, 6.4.1: a Write chunk must get its result, so an item is kept free for each. */
static inline bool has_free_item(const struct call *call, bool eligible)
{
	unsigned int kept = eligible ? 0 : call->chunks.write_count - call->chunks_used;

	return call->item_count + kept < ITEMS_MAX;
}

static inline void put_opaque(struct call *call, const struct buffer *data, bool eligible)
{
	struct page *const *pages;
	struct item *item = NULL;
	uint32_t offset = data->offset % PAGE_BYTES, page_count;

	xdr_put_u32(&call->rpc.results, data->length);
	if (data->kind != BUFFER_PAGES || !data->length) {
		put_copy(call, *data, eligible);
		return;
	}
	pages = data->pages + data->offset / PAGE_BYTES;
	page_count = (uint32_t)howmany((uint64_t)offset + data->length, PAGE_BYTES);
	counter_add(&rpc_read_bytes, data->length);
	if (likely(has_free_item(call, eligible) &&
		   call->page_count + page_count <= ITEM_PAGES_MAX)) {
		item = add_item(
			call, buffer_of_pages(&call->pages[call->page_count], offset, data->length),
			eligible, false);
	} else {
		counter_add(&rpc_read_bytes_copied, data->length);
		put_copy(call, *data, eligible);
	}
	for (uint32_t i = 0; i < page_count; i++) {
		if (likely(item))
			call->pages[call->page_count++] = pages[i];
		else
			page_put(pages[i]);
	}
}

void rpc_put_data(struct rpc_call *call, const struct buffer *data)
{
	put_opaque(call_of(call), data, true);
}

void rpc_put_pages(struct rpc_call *call, const struct buffer *data)
{
	put_opaque(call_of(call), data, false);
}

void rpc_rewind(struct rpc_call *call, size_t position)
{
	struct call *self = call_of(call);
	unsigned int kept = self->item_count;

	while (kept && self->items[kept - 1].position > position)
		kept--;
	xdr_rewind(&call->results, position);
	drop_items(self, kept);
}

uint32_t rpc_results_length(const struct rpc_call *call)
{
	const struct call *self = call_of(call);
	size_t length = xdr_position(&call->results);

	for (unsigned int i = 0; i < self->item_count; i++)
		if (!self->items[i].in_results)
			length += xdr_padded(self->items[i].data.length);
	return (uint32_t)length;
}

struct buffer item_data(const struct call *call, const struct item *item)
{
	if (item->in_results)
		return buffer_of_bytes(call->rpc.results.start + item->position, item->data.length);
	return item->data;
}

static void add_piece(struct call *call, struct buffer piece)
{
	if (piece.length)
		call->pieces[call->piece_count++] = piece;
}

struct buffer results_gather(struct call *call, uint8_t *start)
{
	static uint8_t zeros[XDR_UNIT];
	const struct xdr_out *out = &call->rpc.results;
	uint32_t length = (uint32_t)(out->next - start + call->results_excess);
	uint8_t *from = start;

	call->piece_count = 0;
	for (unsigned int i = 0; i < call->item_count; i++) {
		const struct item *item = &call->items[i];
		uint8_t *place = out->start + item->position;
		uint32_t padded = (uint32_t)xdr_padded(item->data.length);

		if (!excess_of(item))
			continue;
		add_piece(call, buffer_of_bytes(from, (uint32_t)(place - from)));
		from = item->in_results ? place + padded : place;
		if (!item->in_chunk) {
			add_piece(call, item->data);
			add_piece(call, buffer_of_bytes(zeros, padded - item->data.length));
		}
	}
	if (!call->piece_count)
		return buffer_of_bytes(start, length);
	add_piece(call, buffer_of_bytes(from, (uint32_t)(out->next - from)));
	return (struct buffer){ .kind = BUFFER_LIST,
				.count = call->piece_count,
				.length = length,
				.list = call->pieces };
}

size_t rpc_save(const struct rpc_call *call, void *saved, size_t size)
{
	const struct call *self = call_of(call);
	const struct xdr_out *results = &call->results;
	struct saved header = { .length = rpc_results_length(call) };
	struct xdr_out out;
	uint32_t copied = 0;

	if (results->failed || !range_fits(sizeof(header), header.length, size))
		return 0;
	out = xdr_out_of((uint8_t *)saved + sizeof(header), header.length);
	for (unsigned int i = 0; i < self->item_count; i++) {
		const struct item *item = &self->items[i];

		xdr_put_fixed(&out, results->start + copied, item->position - copied);
		copied = item->position;
		if (item->eligible)
			header.marks[header.mark_count++] =
				(struct mark){ (uint32_t)xdr_position(&out), item->data.length };
		if (!item->in_results)
			buffer_copy_out(item->data, xdr_reserve(&out, item->data.length));
	}
	xdr_put_fixed(&out, results->start + copied, (uint32_t)xdr_position(results) - copied);
	memcpy(saved, &header, sizeof(header));
	return sizeof(header) + header.length;
}

void rpc_restore(struct rpc_call *call, const void *saved)
{
	uint8_t *bytes = (uint8_t *)saved + sizeof(struct saved);
	struct saved header;
	uint32_t copied = 0;

	memcpy(&header, saved, sizeof(header));
	rpc_rewind(call, 0);
	for (unsigned int i = 0; i < header.mark_count; i++) {
		struct mark mark = header.marks[i];

		xdr_put_fixed(&call->results, bytes + copied, mark.position - copied);
		put_copy(call_of(call), buffer_of_bytes(bytes + mark.position, mark.length), true);
		copied = mark.position + (uint32_t)xdr_padded(mark.length);
	}
	xdr_put_fixed(&call->results, bytes + copied, header.length - copied);
}
