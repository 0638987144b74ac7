/* Moves payloads between a wire and the memory behind a buffer. */
#pragma once

#include "rdma/qp.h"

/*
 * The first run of `buffer` at `offset` that is of one piece, and at most `limit` long: bytes,
 * foreign memory, or part of one page. `access` is checked on keys. Returns false on a bad key.
 */
bool buffer_piece(const struct qp *qp, const struct buffer *buffer, uint32_t offset, uint32_t limit,
		  unsigned int access, struct buffer *piece);

/* For a piece of kind BUFFER_PAGES. */
static inline struct page *piece_page(const struct buffer *piece)
{
	return piece->pages[piece->offset / PAGE_BYTES];
}

/* NULL for foreign memory. */
static inline uint8_t *piece_bytes(const struct buffer *piece)
{
	if (likely(piece->kind == BUFFER_BYTES))
		return piece->bytes + piece->offset;
	return piece->kind == BUFFER_PAGES ? piece_page(piece)->bytes + piece->offset % PAGE_BYTES
					   : NULL;
}

/* The range must lie within the buffer. These return false on a bad key or a fault. */
bool place_bytes(const struct qp *qp, const struct buffer *to, uint32_t offset, const void *from,
		 uint32_t length);
bool fetch_bytes(const struct qp *qp, void *to, const struct buffer *from, uint32_t offset,
		 uint32_t length);
