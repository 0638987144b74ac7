/*
 * Reads many FPDUs in one system call, into the core's staging area, and uses each once it is whole
 * and its CRC is right.
 *
 * The response to a long Read into pages skips the staging area. We guess how it is cut up, and
 * have the kernel put each payload in its pages, which leaves a hole in the staging area. Nobody
 * looks at those pages before the Read completes, so a wrong guess does no harm: the bytes are
 * moved into their holes, and used from there.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "dataplane/counter.h"
#include "iwarp/stream/stream.h"
#include "rdma/place.h"

enum {
	STAGING_BYTES = 256 * KIB,
	/* Guessing takes a system call for each Read, and pays only from these lengths on. */
	DIRECT_READ_MIN = 16 * KIB,
	DIRECT_PAYLOAD_MIN = 512,
	/* How far to read where a long response may start. */
	LOOK_AHEAD = 1 * KIB,
	FPDU_PIECES_MAX = FPDU_MAX / PAGE_BYTES + 4,
	READS_PER_TURN = 8,
};

COUNTER(iwarp_bytes_received, "Bytes taken from TCP, framing included")
COUNTER(iwarp_page_bytes_received, "Payload bytes that TCP put straight into their pages")

/* An FPDU that we expect, whose payload goes to `pieces` but for the first `staged` bytes. */
struct guess {
	struct segment segment;
	uint32_t staged;
	/* The offset in the staging area that the first piece stands for. */
	uint32_t pieces_at;
	const struct iovec *pieces, *pieces_end;
};

struct intake {
	/* Offsets in `staging`: what has been used, has arrived, and is covered by `pieces`. */
	uint32_t used, arrived, planned;
	unsigned int guess_count, piece_count;
	struct guess guesses[STAGING_BYTES / DIRECT_PAYLOAD_MIN + 1];
	struct iovec pieces[IOV_MAX];
	uint8_t staging[STAGING_BYTES];
};

static struct intake *intakes[CORES_MAX];

void intakes_free(void)
{
	for (unsigned int i = 0; i < CORES_MAX; i++) {
		free(intakes[i]);
		intakes[i] = NULL;
	}
}

static void plan_piece(struct intake *intake, uint8_t *bytes, uint32_t length)
{
	intake->pieces[intake->piece_count++] = (struct iovec){ bytes, length };
	intake->planned += length;
}

static void plan_staging(struct intake *intake, uint32_t end)
{
	if (end > intake->planned)
		plan_piece(intake, intake->staging + intake->planned, end - intake->planned);
}

static uint32_t response_size(uint32_t length)
{
	return TAGGED_BYTES + length + padding_for(length) + CRC_BYTES;
}

static void plan_fpdu(struct intake *intake, uint32_t at, const struct buffer *sink,
		      uint32_t offset, uint32_t length)
{
	struct guess *guess = &intake->guesses[intake->guess_count++];
	struct buffer piece = { 0 };

	plan_staging(intake, at + TAGGED_BYTES);
	*guess = (struct guess){
		.segment = { .opcode = RDMAP_READ_RESPONSE,
			     .last = offset + length == sink->length,
			     .key = SINK_KEY,
			     .offset = offset,
			     .length = length },
		.staged = MIN(intake->planned - at - TAGGED_BYTES, length),
		.pieces_at = intake->planned,
		.pieces = &intake->pieces[intake->piece_count],
	};
	for (uint32_t done = guess->staged; done < length; done += piece.length) {
		buffer_piece(NULL, sink, offset + done, length - done, 0, &piece);
		page_forget_crc(piece_page(&piece));
		plan_piece(intake, piece_bytes(&piece), piece.length);
	}
	guess->pieces_end = &intake->pieces[intake->piece_count];
}

/* The payload length of the response that comes next, or 0 if there is no sign of one. */
static uint32_t coming_length(const struct stream *self, const struct intake *intake)
{
	struct segment segment;

	if (intake->arrived < UNTAGGED_BYTES)
		return self->sender.read_done ? self->receiver.response_length : 0;
	return segment_decode(&segment, intake->staging) == FAULT_NONE &&
			       segment.opcode == RDMAP_READ_RESPONSE
		       ? segment.length
		       : 0;
}

/* Returns how far to read. */
static uint32_t plan_response(const struct stream *self, struct intake *intake)
{
	const struct wr *wr = awaited_read(self);

	if (!wr || wr->local.kind != BUFFER_PAGES || wr->local.length < DIRECT_READ_MIN)
		return STAGING_BYTES;

	uint32_t full = coming_length(self, intake), offset = self->sender.read_done, at = 0;
	uint32_t begun = intake->arrived >= LENGTH_BYTES ? fpdu_size(intake->staging) : 0;

	if (full > 0 && full < MIN(DIRECT_PAYLOAD_MIN, wr->local.length - offset))
		return STAGING_BYTES;
	while (full > 0 && offset < wr->local.length) {
		uint32_t length = MIN(full, wr->local.length - offset);

		if (at + response_size(length) + LOOK_AHEAD > STAGING_BYTES ||
		    intake->piece_count + FPDU_PIECES_MAX > IOV_MAX)
			return at;
		plan_fpdu(intake, at, &wr->local, offset, length);
		at += response_size(length);
		offset += length;
	}
	return MAX(at, begun) + LOOK_AHEAD;
}

static void finish_fpdu(struct stream *self, struct intake *intake, enum fault fault)
{
	const uint8_t *fpdu = intake->staging + intake->used;

	self->sender.fenced = self->peer_is_silent = false;
	if (unlikely(fault != FAULT_NONE)) {
		stream_terminate(self, fault, fpdu);
		qp_raise(&self->qp, fault_is_protection(fault) ? IBV_EVENT_QP_ACCESS_ERR
							       : IBV_EVENT_QP_REQ_ERR);
	} else if (likely(!self->receiver.waiting)) {
		intake->used += fpdu_size(fpdu);
	}
}

static bool came_true(const struct intake *intake, const struct guess *guess)
{
	uint8_t header[TAGGED_BYTES];

	segment_encode(header, &guess->segment);
	return intake->arrived - intake->used >= response_size(guess->segment.length) &&
	       memcmp(intake->staging + intake->used, header, sizeof(header)) == 0;
}

static enum fault use_guessed(struct stream *self, const uint8_t *fpdu, const struct guess *guess)
{
	uint32_t length = guess->segment.length, padding = padding_for(length);
	uint32_t crc = crc_add(CRC_START, fpdu, TAGGED_BYTES + guess->staged);
	const uint8_t *trailer = fpdu + TAGGED_BYTES + length;

	for (const struct iovec *piece = guess->pieces; piece < guess->pieces_end; piece++)
		crc = crc_add(crc, piece->iov_base, piece->iov_len);
	if (unlikely(!crc_matches(trailer + padding, crc_add(crc, trailer, padding))))
		return FAULT_CRC;
	counter_add(&iwarp_page_bytes_received, length - guess->staged);
	return execute_segment(self, &guess->segment, fpdu + TAGGED_BYTES, guess->staged);
}

static void fill_holes(struct intake *intake, const struct guess *from)
{
	uint32_t at = from->pieces_at;

	for (const struct iovec *piece = from->pieces; at < intake->arrived; piece++) {
		if (piece->iov_base != intake->staging + at)
			memcpy(intake->staging + at, piece->iov_base,
			       MIN(piece->iov_len, intake->arrived - at));
		at += piece->iov_len;
	}
}

static enum fault use_staged(struct stream *self, const uint8_t *fpdu)
{
	uint32_t covered = fpdu_size(fpdu) - CRC_BYTES;
	struct segment segment;

	if (unlikely(!crc_matches(fpdu + covered, crc_add(CRC_START, fpdu, covered))))
		return FAULT_CRC;

	enum fault fault = segment_decode(&segment, fpdu);

	if (unlikely(fault != FAULT_NONE))
		return fault;
	return execute_segment(self, &segment, fpdu + header_bytes(segment.opcode), segment.length);
}

static void use_arrived(struct stream *self, struct intake *intake)
{
	for (unsigned int i = 0; i < intake->guess_count && stream_is_up(self); i++) {
		const struct guess *guess = &intake->guesses[i];

		if (!came_true(intake, guess)) {
			fill_holes(intake, guess);
			break;
		}
		finish_fpdu(self, intake, use_guessed(self, intake->staging + intake->used, guess));
	}
	while (stream_is_up(self)) {
		const uint8_t *fpdu = intake->staging + intake->used;
		uint32_t left = intake->arrived - intake->used;

		if (left < LENGTH_BYTES || left < fpdu_size(fpdu))
			break;
		finish_fpdu(self, intake, use_staged(self, fpdu));
		if (unlikely(self->receiver.waiting))
			break;
	}
	intake->arrived -= intake->used;
	memmove(intake->staging, intake->staging + intake->used, intake->arrived);
	intake->used = intake->guess_count = 0;
}

/* Returns whether more is likely to be there. */
static bool read_once(struct stream *self, struct intake *intake)
{
	intake->piece_count = 0;
	intake->planned = intake->arrived;
	plan_staging(intake, plan_response(self, intake));

	struct msghdr message = { .msg_iov = intake->pieces, .msg_iovlen = intake->piece_count };
	ssize_t length = recvmsg(self->line->socket, &message, 0);

	if (length <= 0) {
		if (length == 0 || errno != EAGAIN)
			qp_fail(&self->qp);
		return false;
	}
	counter_add(&iwarp_bytes_received, length);
	intake->arrived += length;

	bool filled = intake->arrived == intake->planned;

	use_arrived(self, intake);
	return filled;
}

static bool hold(struct receiver *receiver, const struct intake *intake)
{
	if (unlikely(intake->arrived > receiver->held_room)) {
		free(receiver->held);
		receiver->held_room = rte_align32pow2(intake->arrived);
		receiver->held = malloc(receiver->held_room);
		if (!receiver->held)
			return false;
	}
	receiver->held_length = intake->arrived;
	if (intake->arrived)
		memcpy(receiver->held, intake->staging, intake->arrived);
	return true;
}

void intake_run(struct stream *self)
{
	struct receiver *receiver = &self->receiver;
	struct intake *intake = intakes[core_self_index()];

	if (unlikely(!intake))
		intake = intakes[core_self_index()] = malloc(sizeof(*intake));
	if (unlikely(!intake)) {
		stream_terminate(self, FAULT_LOCAL, NULL);
		return;
	}
	intake->used = intake->guess_count = 0;
	intake->arrived = receiver->held_length;
	if (intake->arrived)
		memcpy(intake->staging, receiver->held, intake->arrived);
	if (unlikely(receiver->waiting))
		use_arrived(self, intake);
	for (unsigned int i = 0; i < READS_PER_TURN && stream_is_up(self) && !receiver->waiting;
	     i++)
		if (!read_once(self, intake))
			break;
	if (stream_is_up(self) && !hold(receiver, intake))
		stream_terminate(self, FAULT_LOCAL, NULL);
}
