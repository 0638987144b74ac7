#include "nfs-offload/rpc/chunks.h"

enum { RDMA_VERSION = 1, SEGMENT_BYTES = 16, READ_SEGMENT_BYTES = 24 };

/* RFC 8797, section 4. */
#define PRIVATE_MAGIC UINT32_C(0xf6ab0e18)
enum { PRIVATE_VERSION = 4, PRIVATE_FLAGS, PRIVATE_SEND_SIZE, PRIVATE_RECEIVE_SIZE, PRIVATE_BYTES };
enum { FLAG_INVALIDATION = 1, SIZE_UNIT = 1024 };

static void begin_chunk(const struct chunk_header *header, struct chunk *chunk, uint32_t position)
{
	*chunk = (struct chunk){ .position = position, .first_segment = header->segment_count };
}

static void add_segment(struct chunk_header *header, struct chunk *chunk, struct segment segment)
{
	header->segments[header->segment_count++] = segment;
	chunk->segment_count++;
	chunk->length = (uint32_t)MIN((uint64_t)chunk->length + segment.length, UINT32_MAX);
}

void chunk_set(struct chunk_header *header, struct chunk *chunk, struct segment segment)
{
	begin_chunk(header, chunk, 0);
	add_segment(header, chunk, segment);
}

static inline bool decode_segment(struct chunk_header *header, struct chunk *chunk,
				  struct xdr_in *in)
{
	const uint8_t *bytes = xdr_take(in, SEGMENT_BYTES);

	if (!bytes || header->segment_count == SEGMENTS_MAX)
		return false;
	add_segment(
		header, chunk,
		(struct segment){ load_be32(bytes), load_be32(bytes + 4), load_be64(bytes + 8) });
	return true;
}

/*
 * The segments with one position make a chunk. RFC 8166, 4.3.1 sets no order among positions, so
 * each pass over the list takes one position and finds the next higher.
 */
static inline bool decode_read_list(struct chunk_header *header, struct xdr_in *in)
{
	const struct xdr_in list = *in;

	for (uint32_t wanted = 0, next; wanted != UINT32_MAX; wanted = next) {
		struct chunk chunk;

		*in = list;
		next = UINT32_MAX;
		begin_chunk(header, &chunk, wanted);
		while (xdr_bool(in)) {
			uint32_t position = xdr_u32(in);

			if (position % XDR_UNIT)
				return false;
			if (position > wanted)
				next = MIN(next, position);
			if (position != wanted)
				xdr_take(in, SEGMENT_BYTES);
			else if (!decode_segment(header, &chunk, in))
				return false;
		}
		if (!chunk.segment_count)
			continue;
		if (header->read_count == CHUNKS_MAX)
			return false;
		header->reads[header->read_count++] = chunk;
	}
	return true;
}

static inline bool decode_write_chunk(struct chunk_header *header, struct chunk *chunk,
				      struct xdr_in *in)
{
	begin_chunk(header, chunk, 0);
	for (uint32_t left = xdr_u32(in); left; left--)
		if (!decode_segment(header, chunk, in))
			return false;
	return true;
}

static inline bool decode_lists(struct chunk_header *header, struct xdr_in *in)
{
	if (!decode_read_list(header, in))
		return false;
	while (xdr_bool(in))
		if (header->write_count == CHUNKS_MAX ||
		    !decode_write_chunk(header, &header->writes[header->write_count++], in))
			return false;
	header->has_reply = xdr_bool(in);
	return !header->has_reply || decode_write_chunk(header, &header->reply, in);
}

enum chunk_error chunks_decode(struct chunk_header *header, struct xdr_in *in)
{
	/* A local cursor stays in registers. */
	struct xdr_in cursor = *in;

	chunks_clear(header);
	header->xid = xdr_u32(&cursor);
	header->version = xdr_u32(&cursor);
	header->credits = xdr_u32(&cursor);
	header->type = xdr_u32(&cursor);
	/* RFC 8166, 4.5 and 4.6.2. Only an error may be shorter than an empty header. */
	if (header->type == RDMA_ERROR)
		return header->version == RDMA_VERSION && xdr_u32(&cursor) ? CHUNKS_OK
									   : CHUNKS_UNREADABLE;
	if (xdr_left(in) < CHUNK_HEADER_MIN)
		return CHUNKS_UNREADABLE;
	if (header->version != RDMA_VERSION)
		return ERR_VERS;
	if (header->type == RDMA_DONE)
		return CHUNKS_UNREADABLE;
	if (header->type > RDMA_NOMSG || !decode_lists(header, &cursor) || cursor.failed)
		return ERR_CHUNK;
	*in = cursor;
	return CHUNKS_OK;
}

uint32_t chunks_size_without_reads(const struct chunk_header *header)
{
	uint32_t size = CHUNK_HEADER_MIN;

	for (unsigned int i = 0; i < header->write_count; i++)
		size += 2 * XDR_UNIT + header->writes[i].segment_count * SEGMENT_BYTES;
	if (header->has_reply)
		size += XDR_UNIT + header->reply.segment_count * SEGMENT_BYTES;
	return size;
}

static inline uint8_t *put_word(uint8_t *to, uint32_t word)
{
	store_be32(to, word);
	return to + sizeof(word);
}

static inline uint8_t *put_segment(uint8_t *to, const struct segment *segment)
{
	store_be64(put_word(put_word(to, segment->key), segment->length), segment->address);
	return to + SEGMENT_BYTES;
}

static inline uint8_t *put_write_chunk(uint8_t *to, const struct chunk_header *header,
				       const struct chunk *chunk)
{
	unsigned int first = chunk->first_segment, count = chunk->segment_count;

	to = put_word(put_word(to, true), count);
	for (unsigned int i = 0; i < count; i++)
		to = put_segment(to, &header->segments[first + i]);
	return to;
}

uint8_t *chunks_encode(const struct chunk_header *header, uint8_t *end)
{
	uint8_t *start = end - chunks_size_without_reads(header);
	uint8_t *to;

	for (unsigned int i = 0; i < header->read_count; i++)
		start -= (size_t)header->reads[i].segment_count * READ_SEGMENT_BYTES;

	to = put_word(put_word(start, header->xid), RDMA_VERSION);
	to = put_word(put_word(to, header->credits), header->type);
	for (unsigned int i = 0; i < header->read_count; i++) {
		const struct chunk *chunk = &header->reads[i];

		for (unsigned int j = 0; j < chunk->segment_count; j++)
			to = put_segment(put_word(put_word(to, true), chunk->position),
					 &header->segments[chunk->first_segment + j]);
	}
	to = put_word(to, false);
	for (unsigned int i = 0; i < header->write_count; i++)
		to = put_write_chunk(to, header, &header->writes[i]);
	to = put_word(to, false);
	if (header->has_reply)
		put_write_chunk(to, header, &header->reply);
	else
		put_word(to, false);
	return start;
}

void chunks_encode_error(struct xdr_out *out, const struct chunk_header *refused, uint32_t credits,
			 enum chunk_error error)
{
	xdr_put_u32(out, refused->xid);
	xdr_put_u32(out, refused->version);
	xdr_put_u32(out, credits);
	xdr_put_u32(out, RDMA_ERROR);
	xdr_put_u32(out, error);
	if (error == ERR_VERS) {
		xdr_put_u32(out, RDMA_VERSION);
		xdr_put_u32(out, RDMA_VERSION);
	}
}

bool chunks_share_key(const struct chunk_header *header)
{
	for (unsigned int i = 1; i < header->segment_count; i++)
		if (header->segments[i].key != header->segments[0].key)
			return false;
	return header->segment_count > 0;
}

struct rdma_peer rdma_peer_decode(const uint8_t *private_data, size_t length)
{
	/* Section 5.2: another layer's data may come first. */
	for (size_t at = 0; at + PRIVATE_BYTES <= length; at++) {
		const uint8_t *block = private_data + at;

		if (load_be32(block) == PRIVATE_MAGIC && block[PRIVATE_VERSION] == RDMA_VERSION)
			return (struct rdma_peer){
				.receive_size = MIN((block[PRIVATE_RECEIVE_SIZE] + 1) * SIZE_UNIT,
						    INLINE_MAX),
				.takes_invalidation = block[PRIVATE_FLAGS] & FLAG_INVALIDATION,
			};
	}
	return (struct rdma_peer){ .receive_size = SIZE_UNIT };
}

uint8_t rdma_peer_encode(uint8_t *private_data, bool is_server)
{
	store_be32(private_data, PRIVATE_MAGIC);
	private_data[PRIVATE_VERSION] = RDMA_VERSION;
	/* Section 4.1: Send with Invalidate needs both flags. Our clients keep their keys. */
	private_data[PRIVATE_FLAGS] = is_server ? FLAG_INVALIDATION : 0;
	private_data[PRIVATE_SEND_SIZE] = INLINE_MAX / SIZE_UNIT - 1;
	private_data[PRIVATE_RECEIVE_SIZE] = INLINE_MAX / SIZE_UNIT - 1;
	return PRIVATE_BYTES;
}
