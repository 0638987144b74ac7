/* Frames posted work and the answers to the peer's Reads, a whole message at a time (RFC 5040). */
#include <errno.h>
#include <stdlib.h>

#include "iwarp/stream/stream.h"

enum {
	/* An empty message needs no key, but some NICs take 0 for a privileged one. */
	EMPTY_MESSAGE_KEY = 1,
	OPCODES = 1 << IBV_WR_SEND | 1 << IBV_WR_SEND_WITH_INV | 1 << IBV_WR_RDMA_WRITE |
		  1 << IBV_WR_RDMA_READ | 1 << IBV_WR_LOCAL_INV | 1 << IBV_WR_BIND_MW,
};

static enum ibv_wc_status check_request(const struct wr *wr)
{
	if (wr->opcode > IBV_WR_SEND_WITH_INV || !(OPCODES & 1 << wr->opcode))
		return IBV_WC_LOC_QP_OP_ERR;
	return wr->local.length > QP_MESSAGE_MAX ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS;
}

void sender_post(struct qp *qp, struct wr *wr)
{
	struct sender *sender = &stream_of(qp)->sender;

	wr->next = NULL;
	wr->status = check_request(wr);
	*sender->end = wr;
	sender->end = &wr->next;
	if (!sender->current)
		sender->current = wr;
	stream_schedule(stream_of(qp));
}

/* The ready-to-receive message goes before all that was posted (RFC 6581, 9.2). */
void sender_start(struct stream *self)
{
	struct sender *sender = &self->sender;
	enum ready_form form = self->line->ready_form;

	sender->fenced = self->line->passive;
	if (sender->fenced)
		return;
	sender->ready = (struct wr){
		.next = sender->oldest,
		.opcode = form == READY_BY_SEND	  ? IBV_WR_SEND
			  : form == READY_BY_READ ? IBV_WR_RDMA_READ
						  : IBV_WR_RDMA_WRITE,
		.remote.key = EMPTY_MESSAGE_KEY,
	};
	if (!sender->oldest)
		sender->end = &sender->ready.next;
	sender->oldest = sender->current = &sender->ready;
}

/*
 * Linux's siw overlooks what arrives in the moment after its reply, until more arrives. An empty
 * Write costs nothing to a peer that has asked for one.
 */
void sender_repeat_ready(struct stream *self)
{
	static const struct segment empty = { .opcode = RDMAP_WRITE,
					      .last = true,
					      .key = EMPTY_MESSAGE_KEY };
	struct sender *sender = &self->sender;

	if (sender->batch || sender->framed > 0)
		return;
	sender->batch = batch_take();
	if (sender->batch)
		batch_add(sender->batch, &self->line->framing, &empty, NULL, &(struct buffer){ 0 },
			  0);
}

static void complete_oldest(struct stream *self, enum ibv_wc_status status)
{
	struct sender *sender = &self->sender;
	struct wr *wr = sender->oldest;

	if (sender->current == wr)
		sender->current = wr->next;
	else if (wr_reads(wr))
		sender->reads_in_flight--;
	sender->oldest = wr->next;
	if (!wr->next)
		sender->end = &sender->oldest;
	wr->status = status;
	if (unlikely(status != IBV_WC_SUCCESS))
		stream_terminate(self, FAULT_LOCAL, NULL);
	if (likely(wr != &sender->ready))
		self->qp.ops->sent(&self->qp, wr);
}

/* A Send or Write is complete once it is framed: its bytes no longer depend on its owner. */
static void complete_framed(struct stream *self)
{
	struct sender *sender = &self->sender;

	while (sender->oldest != sender->current && !wr_reads(sender->oldest) && stream_is_up(self))
		complete_oldest(self, IBV_WC_SUCCESS);
}

void sender_complete(struct stream *self, enum ibv_wc_status status)
{
	complete_oldest(self, status);
	complete_framed(self);
}

enum fault sender_queue_answer(struct stream *self, const struct read_request *request)
{
	struct sender *sender = &self->sender;

	if (unlikely(!sender->answers))
		sender->answers = calloc(ANSWERS_MAX, sizeof(*sender->answers));
	if (unlikely(!sender->answers))
		return FAULT_LOCAL;
	if (unlikely(sender->answer_count == ANSWERS_MAX))
		return FAULT_NO_BUFFER;
	sender->answers[(sender->answer_first + sender->answer_count++) % ANSWERS_MAX] = *request;
	return FAULT_NONE;
}

/* The Terminate quotes what is left of the Read (RFC 5040, 4.8). */
static void abandon_answer(struct stream *self, enum fault fault)
{
	const struct sender *sender = &self->sender;
	const struct segment segment = {
		.opcode = RDMAP_READ_REQUEST,
		.last = true,
		.sequence = self->receiver.received[QUEUE_READ] - sender->answer_count + 1,
		.length = READ_REQUEST_BYTES,
	};
	uint8_t fpdu[UNTAGGED_BYTES + READ_REQUEST_BYTES];

	segment_encode(fpdu, &segment);
	read_request_encode(fpdu + UNTAGGED_BYTES, &sender->answers[sender->answer_first]);
	stream_terminate(self, fault, fpdu);
	qp_raise(&self->qp, IBV_EVENT_QP_ACCESS_ERR);
}

/* The key is checked for every segment, since the region may go at any time. */
static void frame_answer(struct stream *self)
{
	struct sender *sender = &self->sender;
	struct framing *framing = &self->line->framing;
	struct read_request *request = &sender->answers[sender->answer_first];
	uint32_t length = MIN(request->length, payload_room(framing, RDMAP_READ_RESPONSE));
	struct segment segment = { .opcode = RDMAP_READ_RESPONSE,
				   .last = length == request->length,
				   .key = request->sink_key,
				   .offset = request->sink_offset,
				   .length = length };
	struct buffer memory;
	enum fault fault = read_source(self, request, &memory);

	if (fault == FAULT_NONE && !batch_add(sender->batch, framing, &segment, NULL, &memory, 0))
		fault = FAULT_LOCAL;
	if (unlikely(fault != FAULT_NONE)) {
		abandon_answer(self, fault);
		return;
	}
	request->length -= length;
	request->sink_offset += length;
	request->source_offset += length;
	sender->answering = !segment.last;
	sender->answer_is_next = false;
	if (segment.last) {
		sender->answer_first = (sender->answer_first + 1) % ANSWERS_MAX;
		sender->answer_count--;
	}
}

static enum rdmap_opcode opcode_for(const struct wr *wr)
{
	bool solicited = wr->flags & IBV_SEND_SOLICITED;

	if (wr->opcode == IBV_WR_SEND)
		return solicited ? RDMAP_SEND_SOLICITED : RDMAP_SEND;
	if (wr->opcode == IBV_WR_SEND_WITH_INV)
		return solicited ? RDMAP_SEND_SOLICITED_INVALIDATE : RDMAP_SEND_INVALIDATE;
	return wr_reads(wr) ? RDMAP_READ_REQUEST : RDMAP_WRITE;
}

static void frame_request(struct stream *self, struct wr *wr)
{
	struct sender *sender = &self->sender;
	struct framing *framing = &self->line->framing;
	struct segment segment = { .opcode = opcode_for(wr), .offset = sender->framed };
	uint32_t *sent = &sender->sent[queue_of(segment.opcode)];
	struct buffer payload = wr->local;
	uint8_t read[READ_REQUEST_BYTES];

	if (wr_reads(wr)) {
		read_request_encode(read,
				    &(struct read_request){ .sink_key = SINK_KEY,
							    .source_key = wr->remote.key,
							    .source_offset = wr->remote.address,
							    .length = wr->local.length });
		payload = buffer_of_bytes(read, sizeof(read));
	} else if (wr->opcode == IBV_WR_RDMA_WRITE) {
		segment.key = wr->remote.key;
		segment.offset += wr->remote.address;
	} else if (wr->opcode == IBV_WR_SEND_WITH_INV) {
		segment.key = wr->immediate;
	}
	segment.sequence = *sent + 1;
	segment.length =
		MIN(payload.length - sender->framed, payload_room(framing, segment.opcode));
	segment.last = sender->framed + segment.length == payload.length;
	if (unlikely(!batch_add(sender->batch, framing, &segment, &self->qp, &payload,
				sender->framed))) {
		wr->status = IBV_WC_LOC_PROT_ERR;
		return;
	}
	sender->framed = segment.last ? 0 : sender->framed + segment.length;
	sender->answer_is_next = true;
	if (segment.last) {
		*sent += !opcode_is_tagged(segment.opcode);
		sender->reads_in_flight += wr_reads(wr);
		sender->current = wr->next;
	}
}

static bool may_begin(const struct stream *self, const struct wr *wr)
{
	uint32_t reads = self->sender.reads_in_flight;

	if (wr == &self->sender.ready)
		return true;
	if (self->qp.state != IBV_QPS_RTS || ((wr->flags & IBV_SEND_FENCE) && reads > 0))
		return false;
	return !wr_reads(wr) || reads == 0 ||
	       reads < MIN(self->attributes.max_rd_atomic, self->line->reads_max);
}

/* The request that can go on now, or NULL. */
static struct wr *next_request(struct stream *self)
{
	struct sender *sender = &self->sender;
	struct wr *wr = sender->current;

	if (!wr || (sender->framed == 0 && !may_begin(self, wr)))
		return NULL;
	if (unlikely(wr_reads(wr) && self->line->reads_max == 0 && wr != &sender->ready))
		wr->status = IBV_WC_LOC_QP_OP_ERR;
	if (unlikely(wr_ends_here(wr)))
		return wr == sender->oldest ? wr : NULL;
	return sender->fenced ? NULL : wr;
}

/* Requests and answers take turns. Returns false if neither can go on. */
static bool frame_next(struct stream *self)
{
	struct sender *sender = &self->sender;
	struct wr *wr = sender->answering ? NULL : next_request(self);

	if (sender->answer_count && sender->framed == 0 && (!wr || sender->answer_is_next))
		frame_answer(self);
	else if (!wr)
		return false;
	else if (unlikely(wr_ends_here(wr)))
		complete_oldest(self, wr_run_here(&self->qp, wr));
	else
		frame_request(self, wr);
	return true;
}

static bool has_work(struct stream *self)
{
	return (self->sender.answer_count && self->sender.framed == 0) || next_request(self);
}

static void fill_batch(struct stream *self)
{
	struct sender *sender = &self->sender;

	sender->batch = batch_take();
	if (unlikely(!sender->batch)) {
		qp_fail(&self->qp);
		return;
	}
	while (stream_is_up(self) && !batch_is_full(sender->batch) && frame_next(self))
		;
	/* Linux raises its segment size as the peer's window opens. */
	if (batch_is_full(sender->batch))
		framing_fit(&self->line->framing, self->line->socket);
}

static void report_if_drained(struct stream *self)
{
	if (self->sender.oldest != self->sender.current || self->sender.framed > 0)
		return;
	self->qp.draining = false;
	if (self->attributes.en_sqd_async_notify)
		qp_raise(&self->qp, IBV_EVENT_SQ_DRAINED);
}

void sender_run(struct stream *self)
{
	struct sender *sender = &self->sender;

	if (!sender->batch && has_work(self))
		fill_batch(self);
	if (sender->batch && stream_is_up(self)) {
		int result = batch_send(sender->batch, self->line->socket);

		atomic_store_explicit(&self->line->backed_up, result == -EAGAIN,
				      memory_order_relaxed);
		if (result != -EAGAIN) {
			batch_give(sender->batch);
			sender->batch = NULL;
		}
		if (unlikely(result < 0 && result != -EAGAIN)) {
			/* The peer may have said why it left. */
			intake_run(self);
			qp_fail(&self->qp);
		}
	}
	complete_framed(self);
	if (unlikely(self->qp.draining))
		report_if_drained(self);
	if (stream_is_up(self) && !sender->batch && has_work(self))
		stream_schedule(self);
}
