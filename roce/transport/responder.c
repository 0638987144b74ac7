/* Executes the requests of a connected peer, in order and once (IBTA 9.7.4, 9.8). */
#include "dataplane/counter.h"
#include "roce/transport/transport.h"

COUNTER(roce_duplicate_requests, "Request packets that had already been executed")
COUNTER(roce_requests_out_of_order, "Request packets that came after a gap")
COUNTER(roce_receives_not_ready, "Messages that found no receive posted")
COUNTER(roce_requests_refused, "Requests refused as invalid or for lack of rights")

void responder_complete(struct transport *self, enum ibv_wc_status status)
{
	struct wr *wr = self->responder.receive;

	self->responder.receive = NULL;
	qp_complete_receive(&self->qp, wr, status);
}

void responder_deliver(struct transport *self, const struct packet *packet,
		       enum ibv_wc_opcode opcode)
{
	struct wr *wr = self->responder.receive;
	bool datagram = self->service == SERVICE_UD;

	wr->opcode = opcode;
	wr->immediate = packet_immediate(packet);
	wr->received.length = self->responder.offset;
	wr->received.source_qpn =
		datagram ? be32toh(((const struct deth *)packet->extensions)->source_qpn) & QPN_MASK
			 : self->peer_qpn;
	wr->received.flags = (packet->traits & HAS_IMMEDIATE ? IBV_WC_WITH_IMM : 0) |
			     (packet->traits & HAS_INVALIDATE ? IBV_WC_WITH_INV : 0) |
			     (datagram ? IBV_WC_GRH : 0);
	wr->received.solicited = packet->solicited;
	wr->received.ipv6 = packet->ipv6;
	responder_complete(self, IBV_WC_SUCCESS);
}

void responder_refuse(struct transport *self, enum syndrome syndrome)
{
	count(&roce_requests_refused);
	self->responder.refusing = true;
	self->responder.due = syndrome;
}

/* On UC, a receive whose message broke off serves the next one. */
static bool have_receive(struct transport *self)
{
	if (!self->responder.receive)
		self->responder.receive = self->qp.ops->take_receive(&self->qp);
	return self->responder.receive != NULL;
}

static enum syndrome fail_receive(struct transport *self, enum ibv_wc_status status,
				  enum syndrome syndrome)
{
	if (self->service == SERVICE_UC)
		qp_fail(&self->qp);
	responder_complete(self, status);
	return syndrome;
}

static enum syndrome execute_send(struct transport *self, const struct packet *packet)
{
	struct responder *responder = &self->responder;

	if (packet->traits & STARTS)
		responder->offset = 0;
	if (unlikely(!have_receive(self)))
		return SYNDROME_KIND_RNR;

	const struct buffer *buffer = &responder->receive->local;

	if (unlikely(!range_fits(responder->offset, packet->payload_length, buffer->length)))
		return fail_receive(self, IBV_WC_LOC_LEN_ERR, SYNDROME_INVALID_REQUEST);
	if (unlikely(!place_payload(&self->qp, buffer, responder->offset, packet)))
		return fail_receive(self, IBV_WC_LOC_PROT_ERR, SYNDROME_OPERATION_ERROR);
	responder->offset += packet->payload_length;
	if ((packet->traits & HAS_INVALIDATE) &&
	    !mr_invalidate(self->qp.pd, self->qp.qpn, packet_immediate(packet)))
		return fail_receive(self, IBV_WC_REM_ACCESS_ERR, SYNDROME_ACCESS_ERROR);
	if (packet->traits & ENDS)
		responder_deliver(self, packet, IBV_WC_RECV);
	return SYNDROME_ACK;
}

static enum syndrome execute_write(struct transport *self, const struct packet *packet)
{
	struct responder *responder = &self->responder;
	struct buffer memory = { 0 };

	if (packet->traits & STARTS) {
		const struct reth *reth = (const void *)packet->extensions;

		responder->offset = 0;
		responder->write_address = be64toh(reth->address);
		responder->write_key = be32toh(reth->key);
		responder->write_length = be32toh(reth->length);
	}

	uint32_t left = responder->write_length - responder->offset;

	if (unlikely(packet->traits & ENDS ? packet->payload_length != left
					   : packet->payload_length >= left))
		return SYNDROME_INVALID_REQUEST;
	/*
	 * On every packet, since the region may go at any time. An empty Write names none (C9-88).
	 */
	if (unlikely(!(self->access & IBV_ACCESS_REMOTE_WRITE) ||
		     (left > 0 &&
		      !mr_resolve(self->qp.pd, self->qp.qpn, responder->write_key,
				  IBV_ACCESS_REMOTE_WRITE,
				  responder->write_address + responder->offset, left, &memory))))
		return SYNDROME_ACCESS_ERROR;
	if (unlikely((packet->traits & HAS_IMMEDIATE) && !have_receive(self)))
		return SYNDROME_KIND_RNR;
	if (unlikely(!place_payload(&self->qp, &memory, 0, packet)))
		return SYNDROME_OPERATION_ERROR;
	responder->offset += packet->payload_length;
	if (packet->traits & HAS_IMMEDIATE)
		responder_deliver(self, packet, IBV_WC_RECV_RDMA_WITH_IMM);
	return SYNDROME_ACK;
}

/* Packets of one message follow each other, and all but the last are full (IBTA 9.7.3). */
static bool fits_message(const struct transport *self, const struct packet *packet)
{
	uint16_t continues = packet->traits & STARTS ? 0 : packet->traits & (IS_SEND | IS_WRITE);

	return self->responder.in_message == continues &&
	       (packet->traits & ENDS ? packet->payload_length <= self->mtu
				      : packet->payload_length == self->mtu);
}

static enum syndrome execute(struct transport *self, const struct packet *packet)
{
	struct responder *responder = &self->responder;
	enum syndrome outcome;

	if (unlikely(!fits_message(self, packet)))
		return SYNDROME_INVALID_REQUEST;
	if (packet->traits & (IS_READ | IS_ATOMIC))
		return answer_accept(self, packet);
	outcome =
		packet->traits & IS_SEND ? execute_send(self, packet) : execute_write(self, packet);
	if (likely(outcome == SYNDROME_ACK)) {
		responder->expected = psn_add(packet->psn, 1);
		responder->in_message =
			packet->traits & ENDS ? 0 : packet->traits & (IS_SEND | IS_WRITE);
		responder->message_count += !responder->in_message;
	}
	return outcome;
}

static void note_gap(struct transport *self, uint32_t psn)
{
	struct responder *responder = &self->responder;

	/* A PSN that falls means that the peer went back and the first packet was lost again. */
	if (!responder->gap_reported || psn_distance(psn, responder->last_stray_psn) < 0)
		self->responder.due = SYNDROME_SEQUENCE_ERROR;
	responder->gap_reported = true;
	responder->last_stray_psn = psn;
}

static void note_duplicate(struct transport *self, const struct packet *packet)
{
	count(&roce_duplicate_requests);
	if (packet->traits & (IS_READ | IS_ATOMIC))
		answer_again(self, packet);
	else if (!self->responder.due)
		self->responder.due = SYNDROME_ACK;
}

/* Returns whether the packet was taken. */
static bool take_expected(struct transport *self, const struct packet *packet)
{
	struct responder *responder = &self->responder;
	enum syndrome outcome = execute(self, packet);

	if (likely(outcome == SYNDROME_ACK)) {
		responder->gap_reported = false;
		if (packet->traits & (IS_READ | IS_ATOMIC))
			responder->due = 0; /* Its response acknowledges all before it. */
		else if (packet->ack_requested || responder->due)
			self->responder.due = SYNDROME_ACK;
	} else if (outcome == SYNDROME_KIND_RNR) {
		count(&roce_receives_not_ready);
		responder->gap_reported = true;
		responder->last_stray_psn = packet->psn;
		self->responder.due = SYNDROME_KIND_RNR | self->attributes.min_rnr_timer;
	} else if (outcome != SYNDROME_KIND_ACK) {
		responder_refuse(self, outcome);
	}
	return outcome == SYNDROME_ACK && self->qp.state != IBV_QPS_ERR;
}

static void take_held_requests(struct transport *self)
{
	struct responder *responder = &self->responder;
	struct holding *holding = &responder->early_requests;
	bool going = true;

	for (const struct packet *held;
	     going && (held = holding_first(holding, responder->expected));) {
		if (held->psn != responder->expected) {
			note_gap(self, held->psn);
			return;
		}
		going = take_expected(self, held);
		holding_drop(holding, held);
	}
}

static void receive_reliably(struct transport *self, const struct packet *packet)
{
	struct responder *responder = &self->responder;
	int32_t distance = psn_distance(packet->psn, responder->expected);

	if (unlikely(responder->refusing))
		return;
	if (likely(distance == 0)) {
		if (take_expected(self, packet) && unlikely(responder->early_requests.count > 0))
			take_held_requests(self);
	} else if (distance > 0) {
		count(&roce_requests_out_of_order);
		holding_keep(&responder->early_requests, packet, responder->expected);
		note_gap(self, packet->psn);
	} else {
		note_duplicate(self, packet);
	}
}

/* After a gap or an error, UC drops packets until the next message starts (IBTA 9.8.2.2). */
static void receive_unreliably(struct transport *self, const struct packet *packet)
{
	struct responder *responder = &self->responder;

	if (packet->psn != responder->expected || (packet->traits & STARTS))
		responder->in_message = 0;

	enum syndrome outcome = execute(self, packet);

	if (outcome == SYNDROME_ACK)
		return;
	responder->in_message = 0;
	count(outcome == SYNDROME_KIND_RNR ? &roce_receives_not_ready : &roce_requests_refused);
}

void responder_receive(struct transport *self, const struct packet *packet)
{
	if (unlikely(!self->responder.heard)) {
		self->responder.heard = true;
		if (self->qp.state == IBV_QPS_RTR)
			qp_raise(&self->qp, IBV_EVENT_COMM_EST);
	}
	if (likely(self->service == SERVICE_RC))
		receive_reliably(self, packet);
	else
		receive_unreliably(self, packet);
}
