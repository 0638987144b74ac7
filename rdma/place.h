/* Moves payloads between a wire and the memory behind a buffer. */
#pragma once

#include "rdma/qp.h"

/* These two find the part at `*offset`, make that relative to it, and cut `*limit` to its end. */

static inline const struct buffer *part_of_ranges(const struct qp *qp, const struct buffer *buffer,
						  uint64_t *offset, uint32_t *limit,
						  unsigned int access)
{
	const struct ibv_sge *range = buffer->ranges, *end = range + buffer->count;

	for (; range < end && *offset >= range->length; range++)
		*offset -= range->length;

	const struct pd *pd = likely(buffer->kind == BUFFER_KEYED) ? qp->pd : qp->ops->srq_pd(qp);
	/* As on a NIC, all of the range must be registered, even if it is not all used. */
	const struct mr *mr =
		range < end ? mr_check(pd, qp->qpn, range->lkey, access, range->addr, range->length)
			    : NULL;

	if (unlikely(!mr))
		return NULL;
	*limit = MIN(*limit, range->length - *offset);
	*offset += range->addr - mr->start;
	return &mr->memory;
}

static inline const struct buffer *part_of_list(const struct buffer *buffer, uint64_t *offset,
						uint32_t *limit)
{
	const struct buffer *part = buffer->list, *end = part + buffer->count;

	for (; part < end && *offset >= part->length; part++)
		*offset -= part->length;
	if (unlikely(part == end))
		return NULL;
	*limit = MIN(*limit, part->length - *offset);
	return part;
}

/*
 * The first run of `buffer` at `offset` that is of one piece, and at most `limit` long: bytes,
 * foreign memory, or part of one page. `access` is checked on keys. Returns false on a bad key.
 */
static __rte_always_inline bool buffer_piece(const struct qp *qp, const struct buffer *buffer,
					     uint64_t offset, uint32_t limit, unsigned int access,
					     struct buffer *piece)
{
	if (buffer->kind >= BUFFER_LIST) {
		offset += buffer->offset;
		buffer = buffer->kind != BUFFER_LIST
				 ? part_of_ranges(qp, buffer, &offset, &limit, access)
				 : part_of_list(buffer, &offset, &limit);
		if (unlikely(!buffer))
			return false;
	}
	if (buffer->kind == BUFFER_PAGES)
		limit = MIN(limit, PAGE_BYTES - (buffer->offset + offset) % PAGE_BYTES);
	*piece = buffer_slice(*buffer, offset, limit);
	return true;
}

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
