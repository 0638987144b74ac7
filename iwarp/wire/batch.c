#include "iwarp/wire/batch.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "dataplane/counter.h"
#include "rdma/place.h"

enum {
	/* RFC 5044, 3. */
	SEGMENT_MIN = 128,
	SEGMENT_MAX = 64768,
	MARKER_BYTES = 4,
	MARKER_INTERVAL = 512,
	/* Such an FPDU is put together on the stack. */
	MARKED_SEGMENT_MAX = LINK_MTU_MAX,
	/* Less is cheaper to copy than to name. */
	REFERENCE_MIN = 256,
	/* For the last page of an FPDU, its trailer, and a Terminate. */
	SPARE_PIECES = 4,
};

COUNTER(iwarp_bytes_sent, "Bytes given to TCP, framing included")
COUNTER(iwarp_page_bytes_sent, "Payload bytes given to TCP straight from their pages")

static struct batch *spares[CORES_MAX];

void framing_fit(struct framing *framing, int socket)
{
	int size = UINT16_MAX;

	getsockopt(socket, IPPROTO_TCP, TCP_MAXSEG, &size, &(socklen_t){ sizeof(size) });
	if (framing->markers) {
		size = MIN(size, MARKED_SEGMENT_MAX);
		size -= MARKER_BYTES * howmany(size, MARKER_INTERVAL);
	}
	size = RTE_ALIGN_FLOOR(size, 4) - LENGTH_BYTES - CRC_BYTES;
	framing->segment_max = MIN(MAX(size, SEGMENT_MIN), SEGMENT_MAX);
}

struct batch *batch_take(void)
{
	struct batch **spare = &spares[core_self_index()];
	struct batch *batch = *spare ? *spare : malloc(sizeof(*batch));

	*spare = NULL;
	if (batch)
		memset(batch, 0, offsetof(struct batch, pieces));
	return batch;
}

static void keep_pages(struct batch *batch, unsigned int kept)
{
	while (batch->page_count > kept)
		page_put(batch->pages[--batch->page_count]);
}

void batch_give(struct batch *batch)
{
	keep_pages(batch, 0);
	free(spares[core_self_index()]);
	spares[core_self_index()] = batch;
}

void batches_free_spares(void)
{
	for (unsigned int i = 0; i < CORES_MAX; i++) {
		free(spares[i]);
		spares[i] = NULL;
	}
}

bool batch_is_full(const struct batch *batch)
{
	return batch->length >= BATCH_BYTES || batch->piece_count >= IOV_MAX - 2 * SPARE_PIECES;
}

static void append(struct batch *batch, uint8_t *bytes, uint32_t length)
{
	struct iovec *next = &batch->pieces[batch->piece_count];

	batch->length += length;
	if (batch->piece_count > batch->first &&
	    (uint8_t *)next[-1].iov_base + next[-1].iov_len == bytes)
		next[-1].iov_len += length;
	else
		batch->pieces[batch->piece_count++] = (struct iovec){ bytes, length };
}

static uint8_t *append_room(struct batch *batch, uint32_t length)
{
	uint8_t *room = batch->bytes + batch->bytes_used;

	batch->bytes_used += length;
	append(batch, room, length);
	return room;
}

/* Returns where the piece's bytes are, or NULL on a fault. */
static const uint8_t *append_piece(struct batch *batch, const struct buffer *piece)
{
	if (piece->kind == BUFFER_PAGES && piece->length >= REFERENCE_MIN &&
	    MAX(batch->piece_count, batch->page_count) < IOV_MAX - SPARE_PIECES) {
		page_get(batch->pages[batch->page_count++] = piece_page(piece));
		append(batch, piece_bytes(piece), piece->length);
		counter_add(&iwarp_page_bytes_sent, piece->length);
		return piece_bytes(piece);
	}

	uint8_t *room = append_room(batch, piece->length);

	return fetch_bytes(NULL, room, piece, 0, piece->length) ? room : NULL;
}

static bool add_plain(struct batch *batch, const struct segment *segment, const struct qp *qp,
		      const struct buffer *payload, uint32_t offset)
{
	uint32_t run_length = header_bytes(segment->opcode), crc = CRC_START;
	uint32_t padding = padding_for(segment->length);
	uint8_t *header = append_room(batch, run_length);
	/* What lies end to end is summed in one call. */
	const uint8_t *run = header, *bytes;
	struct buffer piece;

	segment_encode(header, segment);
	for (uint32_t done = 0; done < segment->length; done += piece.length) {
		if (!buffer_piece(qp, payload, offset + done, segment->length - done, 0, &piece) ||
		    !(bytes = append_piece(batch, &piece)))
			return false;
		if (bytes != run + run_length) {
			crc = crc_add(crc, run, run_length);
			run = bytes;
			run_length = 0;
		}
		run_length += piece.length;
	}

	uint8_t *trailer = memset(append_room(batch, padding + CRC_BYTES), 0, padding);

	crc_store(trailer + padding, crc_add(crc_add(crc, run, run_length), trailer, padding));
	return true;
}

/* RFC 5044, 4.3. A marker before the length or the CRC belongs to this FPDU. */
static bool add_marked(struct batch *batch, struct framing *framing, const struct segment *segment,
		       const struct qp *qp, const struct buffer *payload, uint32_t offset)
{
	uint8_t plain[MARKED_SEGMENT_MAX];
	uint8_t *body = plain + header_bytes(segment->opcode);
	uint8_t *start = batch->bytes + batch->bytes_used, *to = start, *length_field = NULL;

	segment_encode(plain, segment);
	if (!fetch_bytes(qp, body, payload, offset, segment->length))
		return false;
	memset(body + segment->length, 0, padding_for(segment->length) + CRC_BYTES);
	for (uint32_t done = 0, size = fpdu_size(plain), part; done < size; done += part) {
		if (framing->position == 0) {
			store_be32(to, length_field ? to - length_field : 0);
			to += framing->position = MARKER_BYTES;
		}
		if (!length_field)
			length_field = to;
		part = MIN(size - done, MARKER_INTERVAL - framing->position);
		to = mempcpy(to, plain + done, part);
		framing->position = (framing->position + part) % MARKER_INTERVAL;
	}
	crc_store(to - CRC_BYTES, crc_add(CRC_START, start, to - CRC_BYTES - start));
	append_room(batch, to - start);
	return true;
}

static void cut_back(struct batch *batch, uint32_t length)
{
	while (batch->length > length) {
		struct iovec *last = &batch->pieces[batch->piece_count - 1];
		uint32_t part = MIN(last->iov_len, batch->length - length);

		batch->length -= part;
		last->iov_len -= part;
		batch->piece_count -= last->iov_len == 0;
	}
}

bool batch_add(struct batch *batch, struct framing *framing, const struct segment *segment,
	       const struct qp *qp, const struct buffer *payload, uint32_t offset)
{
	uint32_t length = batch->length, bytes_used = batch->bytes_used;
	unsigned int page_count = batch->page_count;

	if (unlikely(framing->markers))
		return add_marked(batch, framing, segment, qp, payload, offset);
	if (likely(add_plain(batch, segment, qp, payload, offset)))
		return true;
	cut_back(batch, length);
	keep_pages(batch, page_count);
	batch->bytes_used = bytes_used;
	return false;
}

void batch_add_terminate(struct batch *batch, struct framing *framing, enum fault fault,
			 const uint8_t *fpdu)
{
	uint8_t bytes[TERMINATE_MAX];
	struct buffer payload = buffer_of_bytes(bytes, terminate_encode(bytes, fault, fpdu));
	struct segment segment = {
		.opcode = RDMAP_TERMINATE, .last = true, .sequence = 1, .length = payload.length
	};

	batch_add(batch, framing, &segment, NULL, &payload, 0);
}

int batch_send(struct batch *batch, int socket)
{
	struct msghdr message = { .msg_iov = batch->pieces + batch->first,
				  .msg_iovlen = batch->piece_count - batch->first };
	/* The next batch starts a TCP segment, so that FPDUs fall into step with segments again. */
	ssize_t sent = message.msg_iovlen ? sendmsg(socket, &message, MSG_NOSIGNAL | MSG_EOR) : 0;

	if (sent < 0)
		return -errno;
	counter_add(&iwarp_bytes_sent, sent);
	for (; batch->first < batch->piece_count; batch->first++) {
		struct iovec *piece = &batch->pieces[batch->first];

		if ((size_t)sent < piece->iov_len) {
			*piece = (struct iovec){ (uint8_t *)piece->iov_base + sent,
						 piece->iov_len - sent };
			return -EAGAIN;
		}
		sent -= piece->iov_len;
	}
	return 0;
}

struct iovec batch_copy_unsent(const struct batch *batch)
{
	uint8_t *copy = malloc(batch->length + 1), *end = copy;

	for (unsigned int i = batch->first; copy && i < batch->piece_count; i++)
		end = mempcpy(end, batch->pieces[i].iov_base, batch->pieces[i].iov_len);
	return (struct iovec){ copy, end - copy };
}
