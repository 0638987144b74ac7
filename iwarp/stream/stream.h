/*
 * A QP's state on iWARP, and how the files of this folder call each other.
 *
 *   stream.c   takes and returns the line, and gives the QP its turns
 *   send.c     frames posted work and Read responses
 *   intake.c   reads FPDUs from the socket, checks them, and passes their segments to
 *   execute.c  which carries them out
 */
#pragma once

#include "dataplane/timer.h"
#include "iwarp/stream/line.h"
#include "rdma/request.h"

enum {
	/* Our Reads are answered in order, so one key serves them all, each from offset 0. */
	SINK_KEY = 1,
	/* A ready-to-receive Read may come on top of the agreed depth. */
	ANSWERS_MAX = QP_READS_MAX + 1,
};

/* The posted requests form one list: framed ones from `oldest`, the others from `current`. */
struct sender {
	struct wr *oldest, *current, **end;
	/* What is framed of `current`, and what has arrived of the oldest Read. */
	uint32_t framed, read_done;
	uint32_t reads_in_flight;
	/* Messages sent on each queue. */
	uint32_t sent[DDP_QUEUES];
	/* A passive side sends nothing before it has received a frame. */
	bool fenced;
	/* Held only while the socket is full. */
	struct batch *batch;
	/* The ready-to-receive message. */
	struct wr ready;
	/* A ring of the peer's Reads, made on first use. The first one may be partly answered. */
	struct read_request *answers;
	uint32_t answer_first, answer_count;
	bool answering, answer_is_next;
};

struct receiver {
	/* Whole messages received on each queue. */
	uint32_t received[DDP_QUEUES];
	/* The Send in progress. */
	struct wr *receive;
	uint32_t offset;
	/* The payload length with which the peer cuts up its Read responses. */
	uint32_t response_length;
	/* Bytes that were read and not yet used: part of an FPDU, or more while `waiting`. */
	uint8_t *held;
	uint32_t held_length, held_room;
	/* For a receive to be posted. */
	bool waiting;
	uint64_t wait_ends;
};

struct stream {
	struct qp qp;
	/* NULL before the connection and after it. */
	struct line *line;
	struct watch watch;
	uint32_t watched_events;
	bool had_line, failure_reported;
	/* No frame has arrived, and nothing has been done about that yet. */
	bool peer_is_silent;
	struct timer turn, patience;
	struct sender sender;
	struct receiver receiver;
	struct ibv_qp_attr attributes;
};

static inline struct stream *stream_of(const struct qp *qp)
{
	return container_of(qp, struct stream, qp);
}

static inline bool stream_is_up(const struct stream *self)
{
	return self->line && self->qp.state != IBV_QPS_ERR;
}

/* The Read whose response comes next, or NULL. */
static inline struct wr *awaited_read(const struct stream *self)
{
	const struct sender *sender = &self->sender;

	return sender->reads_in_flight && wr_reads(sender->oldest) ? sender->oldest : NULL;
}

/* stream.c */
extern const struct qp_wire iwarp_qps;
void stream_schedule(struct stream *self);
/* Fails the QP and tells the peer why. `fpdu` is the cause, or NULL. */
void stream_terminate(struct stream *self, enum fault fault, const uint8_t *fpdu);

/* send.c */
void sender_post(struct qp *qp, struct wr *wr);
void sender_start(struct stream *self);
void sender_repeat_ready(struct stream *self);
void sender_run(struct stream *self);
/* Hands the oldest request back, and the finished ones behind it. A failure fails the QP. */
void sender_complete(struct stream *self, enum ibv_wc_status status);
enum fault sender_queue_answer(struct stream *self, const struct read_request *request);

/* intake.c */
void intake_run(struct stream *self);
void intakes_free(void);

/* execute.c */
/*
 * Carries out a segment whose CRC is right. A Read response has only its first `present` bytes at
 * `payload`: the rest are in place. Sets `waiting` if it must be offered again.
 */
enum fault execute_segment(struct stream *self, const struct segment *segment,
			   const uint8_t *payload, uint32_t present);
void receiver_complete(struct stream *self, enum ibv_wc_status status);
/* Finds what the peer's Read asks for, or says why it may not have it. */
enum fault read_source(const struct stream *self, const struct read_request *request,
		       struct buffer *memory);
