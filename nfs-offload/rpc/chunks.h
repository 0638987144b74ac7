/* The RPC-over-RDMA version 1 header (RFC 8166, section 4) and its private data (RFC 8797). */
#pragma once

#include "nfs-offload/rpc/xdr.h"

enum {
	/* In all three lists together. RFC 8267 asks for 16 in each chunk. */
	SEGMENTS_MAX = 64,
	/* In the Read list, and in the Write list. */
	CHUNKS_MAX = 4,
	/* With three empty lists. */
	CHUNK_HEADER_MIN = 28,
	/* Of a header without a Read list. */
	CHUNK_HEADER_MAX = CHUNK_HEADER_MIN + 8 * (CHUNKS_MAX + 1) + 16 * SEGMENTS_MAX,
	/* The longest Send, in either direction. */
	INLINE_MAX = 4096,
};

enum rdma_message { RDMA_MSG, RDMA_NOMSG, RDMA_MSGP, RDMA_DONE, RDMA_ERROR };

/* The last is not on the wire: such a message gets no answer. */
enum chunk_error { CHUNKS_OK, ERR_VERS, ERR_CHUNK, CHUNKS_UNREADABLE };

struct segment {
	uint32_t key, length;
	uint64_t address;
};

struct chunk {
	/* Of all its segments, or UINT32_MAX if that is less. */
	uint32_t length;
	/* Read chunks only. */
	uint32_t position;
	uint8_t first_segment, segment_count;
};

struct chunk_header {
	uint32_t xid, version, credits, type;
	uint8_t read_count, write_count, segment_count;
	bool has_reply;
	/* Read chunks are in the order of their positions. */
	struct chunk writes[CHUNKS_MAX], reads[CHUNKS_MAX], reply;
	struct segment segments[SEGMENTS_MAX];
};

static inline void chunks_clear(struct chunk_header *header)
{
	header->read_count = 0;
	header->write_count = 0;
	header->segment_count = 0;
	header->has_reply = false;
}

/* Only RDMA_MSG and RDMA_NOMSG have lists. After an error only `xid` and `version` count. */
enum chunk_error chunks_decode(struct chunk_header *header, struct xdr_in *in);
/* Makes `chunk`, one of the header's, a chunk of one segment. */
void chunk_set(struct chunk_header *header, struct chunk *chunk, struct segment segment);
/* What `chunks_encode` takes, were the Read list empty. */
uint32_t chunks_size_without_reads(const struct chunk_header *header);
/* Encodes the header so that it ends at `end`, and returns where it starts. */
uint8_t *chunks_encode(const struct chunk_header *header, uint8_t *end);
void chunks_encode_error(struct xdr_out *out, const struct chunk_header *refused, uint32_t credits,
			 enum chunk_error error);
/* Whether there are segments and they all have the first one's key. */
bool chunks_share_key(const struct chunk_header *header);

/* What a peer said of itself when it connected. */
struct rdma_peer {
	uint32_t receive_size;
	bool takes_invalidation;
};

struct rdma_peer rdma_peer_decode(const uint8_t *private_data, size_t length);
/* Describes this side, and returns the length. */
uint8_t rdma_peer_encode(uint8_t *private_data, bool is_server);
