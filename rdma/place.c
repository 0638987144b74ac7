#include "rdma/place.h"

#include "dataplane/counter.h"

COUNTER(rdma_page_bytes_placed, "Payload bytes copied into slab pages")

static bool resolve_range(const struct qp *qp, const struct buffer *buffer, uint64_t offset,
			  uint32_t limit, unsigned int access, struct buffer *piece)
{
	for (const struct ibv_sge *range = buffer->ranges; range < buffer->ranges + buffer->count;
	     range++) {
		if (offset < range->length) {
			/* All of the range must be registered, as on a NIC, even if it is not all
			 * used. */
			if (!mr_resolve(qp->pd, qp->qpn, range->lkey, access, range->addr,
					range->length, piece))
				return false;
			*piece = buffer_slice(*piece, offset, MIN(limit, range->length - offset));
			return true;
		}
		offset -= range->length;
	}
	return false;
}

static bool find_in_list(const struct buffer *buffer, uint64_t offset, uint32_t limit,
			 struct buffer *piece)
{
	for (const struct buffer *part = buffer->list; part < buffer->list + buffer->count;
	     part++) {
		if (offset < part->length) {
			*piece = buffer_slice(*part, offset, MIN(limit, part->length - offset));
			return true;
		}
		offset -= part->length;
	}
	return false;
}

bool buffer_piece(const struct qp *qp, const struct buffer *buffer, uint32_t offset, uint32_t limit,
		  unsigned int access, struct buffer *piece)
{
	if (buffer->kind == BUFFER_KEYED) {
		if (!resolve_range(qp, buffer, buffer->offset + offset, limit, access, piece))
			return false;
	} else if (buffer->kind == BUFFER_LIST) {
		if (!find_in_list(buffer, buffer->offset + offset, limit, piece))
			return false;
	} else {
		*piece = buffer_slice(*buffer, offset, limit);
	}
	if (piece->kind == BUFFER_PAGES)
		piece->length = MIN(piece->length, PAGE_BYTES - piece->offset % PAGE_BYTES);
	return true;
}

/* Programs wait for a Write by polling its last byte, so that one is stored last. */
static void copy_in_order(uint8_t *to, const uint8_t *from, uint32_t length)
{
	memcpy(to, from, length - 1);
	__atomic_store_n(&to[length - 1], from[length - 1], __ATOMIC_RELEASE);
}

static void fill_page(const struct buffer *piece, const uint8_t *from)
{
	memcpy(piece_bytes(piece), from, piece->length);
	page_forget_crc(piece_page(piece));
	counter_add(&rdma_page_bytes_placed, piece->length);
}

bool place_bytes(const struct qp *qp, const struct buffer *to, uint32_t offset, const void *bytes,
		 uint32_t length)
{
	const uint8_t *from = bytes;
	struct buffer piece;

	for (uint32_t done = 0; done < length; done += piece.length) {
		if (!buffer_piece(qp, to, offset + done, length - done, IBV_ACCESS_LOCAL_WRITE,
				  &piece))
			return false;
		if (piece.kind == BUFFER_BYTES)
			copy_in_order(piece_bytes(&piece), from + done, piece.length);
		else if (piece.kind == BUFFER_PAGES)
			fill_page(&piece, from + done);
		else if (!piece.foreign->write(piece.foreign, piece.offset, from + done,
					       piece.length))
			return false;
	}
	return true;
}

bool fetch_bytes(const struct qp *qp, void *to, const struct buffer *from, uint32_t offset,
		 uint32_t length)
{
	struct buffer piece;

	for (uint32_t done = 0; done < length; done += piece.length) {
		if (!buffer_piece(qp, from, offset + done, length - done, 0, &piece))
			return false;
		if (piece.kind != BUFFER_FOREIGN)
			memcpy((uint8_t *)to + done, piece_bytes(&piece), piece.length);
		else if (!piece.foreign->read(piece.foreign, piece.offset, (uint8_t *)to + done,
					      piece.length))
			return false;
	}
	return true;
}
