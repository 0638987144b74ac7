#include "rdma/place.h"

#include "dataplane/counter.h"

COUNTER(rdma_page_bytes_placed, "Payload bytes copied into slab pages")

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
