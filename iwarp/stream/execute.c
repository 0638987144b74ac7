/* Carries out the peer's segments (RFC 5040, 5 and 7.2; RFC 5041, 7.1). */
#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "iwarp/stream/stream.h"
#include "rdma/place.h"

/* iWARP has no RNR NAK, but TCP can hold the peer back for a while (RFC 5041, 7.1). */
#define RECEIVE_WAIT_TIME SECOND

COUNTER(iwarp_receives_not_ready, "Messages that found no receive posted")
COUNTER(iwarp_terminates_received, "Connections that the peer ended because of a fault")

static enum fault find_region(const struct stream *self, unsigned int access, uint32_t key,
			      uint64_t address, uint32_t length, struct buffer *memory)
{
	const struct qp *qp = &self->qp;
	bool allowed = self->attributes.qp_access_flags & access;
	bool writes = access == IBV_ACCESS_REMOTE_WRITE;

	*memory = (struct buffer){ 0 };
	/* An empty message names no region. */
	if (length == 0 ||
	    likely(allowed && mr_resolve(qp->pd, qp->qpn, key, access, address, length, memory)))
		return FAULT_NONE;

	const struct mr *mr = mr_find_valid(qp->pd, qp->qpn, key);

	if (!mr)
		return writes ? FAULT_SINK_KEY : FAULT_SOURCE_KEY;
	/* DDP has no code for rights, and RDMAP's is not for Writes (RFC 5040, figure 10). */
	if (!allowed || !(mr->access & access))
		return writes ? FAULT_SINK_KEY : FAULT_RIGHTS;
	if (address + length < address)
		return writes ? FAULT_SINK_WRAP : FAULT_SOURCE_WRAP;
	return writes ? FAULT_SINK_BOUNDS : FAULT_SOURCE_BOUNDS;
}

enum fault read_source(const struct stream *self, const struct read_request *request,
		       struct buffer *memory)
{
	return find_region(self, IBV_ACCESS_REMOTE_READ, request->source_key,
			   request->source_offset, request->length, memory);
}

static enum fault take_write(struct stream *self, const struct segment *segment,
			     const uint8_t *payload)
{
	struct buffer memory;
	enum fault fault = find_region(self, IBV_ACCESS_REMOTE_WRITE, segment->key, segment->offset,
				       segment->length, &memory);

	if (fault == FAULT_NONE && !place_bytes(&self->qp, &memory, 0, payload, segment->length))
		return FAULT_LOCAL;
	return fault;
}

static enum fault take_response(struct stream *self, const struct segment *segment,
				const uint8_t *payload, uint32_t present)
{
	uint32_t *done = &self->sender.read_done;
	const struct wr *wr = awaited_read(self);

	if (unlikely(!wr))
		return FAULT_OPCODE;

	uint32_t left = wr->local.length - *done;

	if (unlikely(segment->length > 0 && segment->key != SINK_KEY))
		return FAULT_SINK_KEY;
	if (unlikely((segment->length > 0 && segment->offset != *done) || segment->length > left ||
		     (segment->last && segment->length < left)))
		return FAULT_SINK_BOUNDS;
	if (unlikely(!place_bytes(&self->qp, &wr->local, *done, payload, present))) {
		sender_complete(self, IBV_WC_LOC_PROT_ERR);
		return FAULT_LOCAL;
	}
	*done = segment->last ? 0 : *done + segment->length;
	if (segment->last)
		sender_complete(self, IBV_WC_SUCCESS);
	else
		self->receiver.response_length = segment->length;
	return FAULT_NONE;
}

static enum fault take_read(struct stream *self, const struct segment *segment,
			    const uint8_t *payload)
{
	if (unlikely(segment->offset != 0))
		return FAULT_OFFSET;
	if (unlikely(segment->length != READ_REQUEST_BYTES || !segment->last))
		return segment->length > READ_REQUEST_BYTES ? FAULT_TOO_LONG : FAULT_MALFORMED;

	struct read_request request = read_request_decode(payload);
	struct buffer memory;
	enum fault fault = read_source(self, &request, &memory);

	self->receiver.received[QUEUE_READ]++;
	return fault == FAULT_NONE ? sender_queue_answer(self, &request) : fault;
}

void receiver_complete(struct stream *self, enum ibv_wc_status status)
{
	struct wr *wr = self->receiver.receive;

	self->receiver.receive = NULL;
	self->receiver.offset = 0;
	qp_complete_receive(&self->qp, wr, status);
}

static enum fault fail_receive(struct stream *self, enum ibv_wc_status status, enum fault fault)
{
	receiver_complete(self, status);
	return fault;
}

static enum fault deliver(struct stream *self, const struct segment *segment)
{
	struct wr *wr = self->receiver.receive;
	bool invalidates = segment->opcode == RDMAP_SEND_INVALIDATE ||
			   segment->opcode == RDMAP_SEND_SOLICITED_INVALIDATE;

	if (invalidates && !mr_invalidate(self->qp.pd, self->qp.qpn, segment->key))
		return fail_receive(self, IBV_WC_REM_ACCESS_ERR, FAULT_CANNOT_INVALIDATE);
	wr->opcode = IBV_WC_RECV;
	wr->immediate = invalidates ? segment->key : 0;
	wr->received.length = self->receiver.offset;
	wr->received.source_qpn = self->line->number;
	wr->received.flags = invalidates ? IBV_WC_WITH_INV : 0;
	wr->received.solicited = segment->opcode >= RDMAP_SEND_SOLICITED;
	self->receiver.received[QUEUE_SEND]++;
	receiver_complete(self, IBV_WC_SUCCESS);
	return FAULT_NONE;
}

static enum fault wait_for_receive(struct receiver *receiver)
{
	if (!receiver->waiting) {
		count(&iwarp_receives_not_ready);
		receiver->wait_ends = core_now() + RECEIVE_WAIT_TIME;
	}
	receiver->waiting = true;
	return core_now() < receiver->wait_ends ? FAULT_NONE : FAULT_NO_BUFFER;
}

static enum fault take_send(struct stream *self, const struct segment *segment,
			    const uint8_t *payload)
{
	struct receiver *receiver = &self->receiver;

	if (unlikely(segment->offset != receiver->offset))
		return FAULT_OFFSET;
	if (unlikely(self->sender.fenced) && self->line->ready_form == READY_BY_SEND &&
	    segment->opcode == RDMAP_SEND && segment->length == 0 && segment->last) {
		receiver->received[QUEUE_SEND]++;
		return FAULT_NONE;
	}
	if (!receiver->receive)
		receiver->receive = self->qp.ops->take_receive(&self->qp);
	if (unlikely(!receiver->receive))
		return wait_for_receive(receiver);
	receiver->waiting = false;

	const struct buffer *buffer = &receiver->receive->local;

	if (unlikely(!range_fits(receiver->offset, segment->length, buffer->length)))
		return fail_receive(self, IBV_WC_LOC_LEN_ERR, FAULT_TOO_LONG);
	if (unlikely(!place_bytes(&self->qp, buffer, receiver->offset, payload, segment->length)))
		return fail_receive(self, IBV_WC_LOC_PROT_ERR, FAULT_LOCAL);
	receiver->offset += segment->length;
	return segment->last ? deliver(self, segment) : FAULT_NONE;
}

/* The peer need not have answered the Reads before the one that it refuses. */
static void blame_read(struct stream *self, const uint8_t *terminate, uint32_t length)
{
	const struct sender *sender = &self->sender;
	uint32_t sequence = sender->sent[QUEUE_READ] - sender->reads_in_flight + 1;

	if (!terminate_refuses_read(terminate, length, &sequence))
		return;

	uint32_t later = sender->sent[QUEUE_READ] - sequence;

	if (later >= sender->reads_in_flight)
		return;
	while (sender->reads_in_flight > later + 1 || !awaited_read(self))
		sender_complete(self, IBV_WC_WR_FLUSH_ERR);
	sender_complete(self, IBV_WC_REM_ACCESS_ERR);
}

/* Sends and Writes have completed by now, so only a Read can carry the blame. */
static enum fault take_terminate(struct stream *self, const struct segment *segment,
				 const uint8_t *payload)
{
	enum fault fault = segment->length >= sizeof(uint16_t) ? load_be16(payload) : FAULT_LOCAL;

	count(&iwarp_terminates_received);
	log_event("%s ended its iWARP connection: %s (%#06x)",
		  endpoint_text(&self->line->peer).text, fault_text(fault), fault);
	qp_fail(&self->qp);
	blame_read(self, payload, segment->length);
	qp_raise(&self->qp, IBV_EVENT_QP_FATAL);
	return FAULT_NONE;
}

enum fault execute_segment(struct stream *self, const struct segment *segment,
			   const uint8_t *payload, uint32_t present)
{
	switch (segment->opcode) {
	case RDMAP_WRITE:
		return take_write(self, segment, payload);
	case RDMAP_READ_RESPONSE:
		return take_response(self, segment, payload, present);
	case RDMAP_TERMINATE:
		return take_terminate(self, segment, payload);
	default:
		if (unlikely(segment->sequence !=
			     self->receiver.received[queue_of(segment->opcode)] + 1))
			return FAULT_SEQUENCE;
		return segment->opcode == RDMAP_READ_REQUEST ? take_read(self, segment, payload)
							     : take_send(self, segment, payload);
	}
}
