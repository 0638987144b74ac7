/* What the responder sends: Read responses, atomic results and acknowledgements (IBTA 9.7.5). */
#include <stdlib.h>

#include "roce/transport/transport.h"

enum { ANSWERS_MIN = 16 };

static struct answer *answer_at(const struct responder *responder, uint32_t number)
{
	return &responder->answers[number & responder->answer_mask];
}

static bool have_ring(struct transport *self)
{
	struct responder *responder = &self->responder;

	if (unlikely(!responder->answers)) {
		responder->answer_mask =
			rte_align32pow2(MAX(self->attributes.max_dest_rd_atomic, ANSWERS_MIN)) - 1;
		responder->answers = calloc(responder->answer_mask + 1, sizeof(struct answer));
	}
	return responder->answers != NULL;
}

static bool may_read(const struct transport *self, const struct answer *answer,
		     struct buffer *memory)
{
	return (self->access & IBV_ACCESS_REMOTE_READ) &&
	       (answer->length == 0 ||
		mr_resolve(self->qp.pd, self->qp.qpn, answer->key, IBV_ACCESS_REMOTE_READ,
			   answer->address, answer->length, memory));
}

static void aim_read(struct answer *answer, const struct packet *packet)
{
	const struct reth *reth = (const void *)packet->extensions;

	answer->address = be64toh(reth->address);
	answer->key = be32toh(reth->key);
	answer->length = be32toh(reth->length);
}

static enum syndrome accept_read(const struct transport *self, const struct packet *packet,
				 struct answer *answer)
{
	struct buffer memory;

	aim_read(answer, packet);
	if (answer->length > QP_MESSAGE_MAX)
		return SYNDROME_INVALID_REQUEST;
	return may_read(self, answer, &memory) ? SYNDROME_ACK : SYNDROME_ACCESS_ERROR;
}

static bool apply_slowly(const struct qp *qp, const struct buffer *memory, bool swaps,
			 uint64_t operand, uint64_t compare, uint64_t *original)
{
	pthread_mutex_t *lock =
		memory->kind == BUFFER_FOREIGN ? memory->foreign->atomic_lock : NULL;

	if (lock)
		pthread_mutex_lock(lock);

	bool done = fetch_bytes(qp, original, memory, 0, sizeof(*original));
	uint64_t result = swaps ? operand : *original + operand;

	if (done && (!swaps || *original == compare))
		done = place_bytes(qp, memory, 0, &result, sizeof(result));
	if (lock)
		pthread_mutex_unlock(lock);
	return done;
}

static enum syndrome execute_atomic(const struct transport *self, const struct packet *packet,
				    uint64_t *original)
{
	const struct atomic_eth *header = (const void *)packet->extensions;
	uint64_t address = be64toh(header->address), operand = be64toh(header->swap_or_add);
	bool swaps = packet->opcode == OP_COMPARE_SWAP;
	struct buffer memory;

	if (address % sizeof(uint64_t) != 0)
		return SYNDROME_INVALID_REQUEST;
	if (!(self->access & IBV_ACCESS_REMOTE_ATOMIC) ||
	    !mr_resolve(self->qp.pd, self->qp.qpn, be32toh(header->key), IBV_ACCESS_REMOTE_ATOMIC,
			address, sizeof(uint64_t), &memory))
		return SYNDROME_ACCESS_ERROR;
	*original = be64toh(header->compare);
	if (memory.kind != BUFFER_BYTES || (uintptr_t)piece_bytes(&memory) % sizeof(uint64_t) != 0)
		return apply_slowly(&self->qp, &memory, swaps, operand, *original, original)
			       ? SYNDROME_ACK
			       : SYNDROME_OPERATION_ERROR;

	_Atomic uint64_t *word = (void *)piece_bytes(&memory);

	if (swaps)
		atomic_compare_exchange_strong(word, original, operand);
	else
		*original = atomic_fetch_add(word, operand);
	return SYNDROME_ACK;
}

enum syndrome answer_accept(struct transport *self, const struct packet *packet)
{
	struct responder *responder = &self->responder;
	struct answer answer = { .first_psn = packet->psn,
				 .psn = packet->psn,
				 .atomic = packet->traits & IS_ATOMIC,
				 .pending = true };

	if (!have_ring(self))
		return 0;

	struct answer *slot = answer_at(responder, responder->answer_count);

	/* The peer has more outstanding than it was allowed. */
	if (unlikely(slot->pending && !slot->repeated))
		return SYNDROME_INVALID_REQUEST;

	enum syndrome outcome = answer.atomic ? execute_atomic(self, packet, &answer.address)
					      : accept_read(self, packet, &answer);

	if (unlikely(outcome != SYNDROME_ACK))
		return outcome;
	answer.end_psn = responder->expected =
		psn_add(packet->psn, packets_for(self, answer.length));
	*slot = answer;
	responder->message_count++;
	if (++responder->answer_count - responder->answer_next > responder->answer_mask + 1)
		responder->answer_next++;
	schedule(self);
	return SYNDROME_ACK;
}

static bool repeats(const struct answer *answer, const struct packet *packet)
{
	return answer->atomic == !!(packet->traits & IS_ATOMIC) &&
	       psn_distance(packet->psn, answer->first_psn) >= 0 &&
	       psn_distance(packet->psn, answer->end_psn) < 0;
}

void answer_again(struct transport *self, const struct packet *packet)
{
	struct responder *responder = &self->responder;

	for (uint32_t age = 1; responder->answers && age <= responder->answer_mask + 1; age++) {
		struct answer *answer = answer_at(responder, responder->answer_count - age),
			      again = *answer;

		if (!repeats(answer, packet))
			continue;
		if (!answer->atomic)
			aim_read(&again, packet);

		int32_t left_out = psn_distance(answer->end_psn, packet->psn) -
				   (int32_t)packets_for(self, again.length);

		if (left_out < 0)
			return;
		again.psn = packet->psn;
		again.started = false;
		again.pending = again.repeated = true;
		*(left_out > 0 ? &responder->patch : answer) = again;
		if (age > responder->answer_count - responder->answer_next)
			responder->answer_next = responder->answer_count - age;
		schedule(self);
		return;
	}
}

static enum transmit_result send_response(struct transport *self, struct lane *lane,
					  struct outgoing *packet, uint8_t syndrome)
{
	packet->qpn = self->peer_qpn;
	store_be32(packet->extensions.bytes,
		   (uint32_t)syndrome << 24 | (self->responder.message_count & PSN_MASK));
	return send_to_peer(self, lane, packet);
}

static enum transmit_result send_part(struct transport *self, struct lane *lane,
				      struct answer *answer)
{
	static const uint8_t opcodes[] = { OP_READ_RESPONSE_MIDDLE, OP_READ_RESPONSE_FIRST,
					   OP_READ_RESPONSE_LAST, OP_READ_RESPONSE_ONLY };
	bool ends = answer->length <= self->mtu;
	struct buffer memory;
	struct outgoing packet = {
		.opcode = answer->atomic ? OP_ATOMIC_ACKNOWLEDGE
					 : opcodes[(answer->started ? 0 : 1) | ends << 1],
		.repeated = answer->repeated,
		.psn = answer->psn,
		.payload = &memory,
		.length = MIN(answer->length, self->mtu),
	};

	if (answer->atomic)
		store_be64(packet.extensions.bytes + sizeof(uint32_t), answer->address);
	else if (unlikely(!may_read(self, answer, &memory)))
		return TRANSMIT_FAULT;

	enum transmit_result result = send_response(self, lane, &packet, SYNDROME_ACK);

	if (likely(result == TRANSMIT_DONE)) {
		answer->psn = psn_add(answer->psn, 1);
		answer->address += packet.length;
		answer->length -= packet.length;
		answer->started = true;
		answer->pending = !ends;
	}
	return result;
}

/* The region went away. A repeated Read may be an old copy, and then nobody waits for it. */
static void abandon(struct transport *self, struct answer *answer)
{
	answer->pending = false;
	if (answer->repeated)
		return;
	self->responder.answer_next = self->responder.answer_count;
	self->responder.expected = answer->psn;
	responder_refuse(self, SYNDROME_ACCESS_ERROR);
}

static enum turn_end send_acknowledgement(struct transport *self, struct lane *lane)
{
	struct responder *responder = &self->responder;
	/* An ACK names the last packet that was taken, and a NAK the one that was not. */
	struct outgoing packet = {
		.opcode = OP_ACKNOWLEDGE,
		.psn = psn_add(responder->expected, responder->due == SYNDROME_ACK ? PSN_MASK : 0),
	};

	if (send_response(self, lane, &packet, responder->due) != TRANSMIT_DONE)
		return TURN_STALLED;
	if (unlikely(responder->refusing)) {
		qp_fail(&self->qp);
		qp_raise(&self->qp,
			 responder->due == SYNDROME_ACCESS_ERROR      ? IBV_EVENT_QP_ACCESS_ERR
			 : responder->due == SYNDROME_INVALID_REQUEST ? IBV_EVENT_QP_REQ_ERR
								      : IBV_EVENT_QP_FATAL);
	}
	responder->due = 0;
	return TURN_IDLE;
}

/* Behind thousands of other QPs' turns, an acknowledgement would come too late. */
void answer_promptly(struct transport *self)
{
	struct lane *lane = lane_to(self->qp.port);

	if (self->responder.answer_next != self->responder.answer_count ||
	    self->responder.patch.pending ||
	    MAX(lane->outgoing.count, lane->looped.count) >= LANE_SLOTS - BURST ||
	    self->qp.state == IBV_QPS_ERR || send_acknowledgement(self, lane) != TURN_IDLE)
		schedule(self);
}

static void send_congestion_notice(struct transport *self, struct lane *lane)
{
	struct outgoing packet = { .opcode = OP_CONGESTION_NOTICE,
				   .qpn = self->peer_qpn | BTH_CONGESTED };

	self->responder.notice_due = false;
	send_to_peer(self, lane, &packet);
}

static struct answer *next_answer(struct responder *responder)
{
	if (unlikely(responder->patch.pending))
		return &responder->patch;
	for (; responder->answer_next != responder->answer_count; responder->answer_next++)
		if (answer_at(responder, responder->answer_next)->pending)
			return answer_at(responder, responder->answer_next);
	return NULL;
}

enum turn_end answers_send(struct transport *self, struct lane *lane)
{
	int quota = TURN_QUOTA;
	struct responder *responder = &self->responder;

	if (unlikely(responder->notice_due))
		send_congestion_notice(self, lane);
	for (struct answer *answer; (answer = next_answer(responder));) {
		if (quota <= 0)
			return TURN_USED_UP;
		quota -= turn_cost(MIN(answer->length, self->mtu));

		enum transmit_result result = send_part(self, lane, answer);

		if (unlikely(result == TRANSMIT_LATER))
			return TURN_STALLED;
		if (unlikely(result == TRANSMIT_FAULT))
			abandon(self, answer);
	}
	/* Last, or the peer would take it as a sign that the responses were lost. */
	return responder->due ? send_acknowledgement(self, lane) : TURN_IDLE;
}
