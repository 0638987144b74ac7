/*
 * FPDUs that go to a socket in one system call. A batch stands alone: it holds references to the
 * pages in it, and copies of all else, which its owner could change under the CRC.
 */
#pragma once

#include <limits.h>
#include <sys/uio.h>

#include "iwarp/wire/segment.h"
#include "rdma/qp.h"

enum { BATCH_BYTES = 256 * KIB };

/* How one direction of a connection is cut into FPDUs. */
struct framing {
	/* The MULPDU. */
	uint32_t segment_max;
	bool markers;
	/* Bytes since the last marker's place. */
	uint32_t position;
};

struct batch {
	/* The pieces from `first` on are unsent. */
	unsigned int first, piece_count, page_count;
	uint32_t length, bytes_used;
	struct iovec pieces[IOV_MAX];
	struct page *pages[IOV_MAX];
	/* Room for the FPDU that fills it, and for a Terminate after that. */
	uint8_t bytes[BATCH_BYTES + FPDU_MAX + 4 * TERMINATE_MAX];
};

/* Follows the socket's segment size (RFC 5044, 4.5). */
void framing_fit(struct framing *framing, int socket);

static inline uint32_t payload_room(const struct framing *framing, enum rdmap_opcode opcode)
{
	return framing->segment_max + LENGTH_BYTES - header_bytes(opcode);
}

/* An empty one, or NULL when memory is out. Each core keeps the last one that it gave back. */
struct batch *batch_take(void);
void batch_give(struct batch *batch);
void batches_free_spares(void);

bool batch_is_full(const struct batch *batch);
/* Frames `segment` with `payload` from `offset` on. On a bad key or a fault, adds nothing. */
bool batch_add(struct batch *batch, struct framing *framing, const struct segment *segment,
	       const struct qp *qp, const struct buffer *payload, uint32_t offset);
/* Fits a full batch too. `fpdu` is what caused it, or NULL. */
void batch_add_terminate(struct batch *batch, struct framing *framing, enum fault fault,
			 const uint8_t *fpdu);

/* Returns 0 once all is sent, -EAGAIN, or the socket's error. */
int batch_send(struct batch *batch, int socket);
/* A copy of what is unsent, to be freed. Empty when memory is out. */
struct iovec batch_copy_unsent(const struct batch *batch);
