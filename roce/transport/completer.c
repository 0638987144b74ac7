/* The requester's handling of acknowledgements and responses (IBTA 9.7.6). */
#include "dataplane/counter.h"
#include "roce/transport/transport.h"

COUNTER(roce_dropped_stale_response, "Responses to what was already acknowledged")
COUNTER(roce_dropped_unasked_response, "Responses that match no request that we sent")
COUNTER(roce_naks_received, "Sequence NAKs received")
COUNTER(roce_rnr_naks_received, "Receiver-not-ready NAKs received")

static void advance(struct transport *self, uint32_t count)
{
	struct requester *requester = &self->requester;

	requester->unacknowledged = psn_add(requester->unacknowledged, count);
	/* We may have gone back for nothing. */
	if (psn_distance(requester->next, requester->unacknowledged) < 0)
		requester->next = requester->unacknowledged;
}

static uint32_t psns_left(const struct transport *self, const struct wr *wr)
{
	return wr->psn_count - psn_distance(self->requester.unacknowledged, wr->first_psn);
}

/* The peer has all before `end`. Returns false if a Read or atomic there still lacks its response.
 */
static bool acknowledge_before(struct transport *self, uint32_t end)
{
	struct requester *requester = &self->requester;

	while (requester->unacknowledged != end) {
		struct wr *wr = requester->oldest;

		if (wr_reads(wr) || self->qp.state == IBV_QPS_ERR)
			return false;

		uint32_t left = psns_left(self, wr);
		uint32_t covered = psn_distance(end, requester->unacknowledged);

		advance(self, MIN(left, covered));
		if (covered >= left)
			requester_complete(self, IBV_WC_SUCCESS);
	}
	return self->qp.state != IBV_QPS_ERR;
}

/* Linux resumes a Read with a Middle packet and others with a First, so only the length counts. */
static bool matches(const struct transport *self, const struct wr *wr, const struct packet *packet,
		    uint32_t offset)
{
	if (packet->traits & IS_ATOMIC)
		return wr_is_atomic(wr);
	return wr->opcode == IBV_WR_RDMA_READ &&
	       packet->payload_length == MIN(self->mtu, wr->local.length - offset);
}

static void take_result(struct transport *self, const struct packet *packet)
{
	struct wr *wr = self->requester.oldest;
	uint32_t offset = (uint32_t)psn_distance(packet->psn, wr->first_psn) << self->mtu_shift;
	bool last = psns_left(self, wr) == 1, placed;

	if (unlikely(!matches(self, wr, packet, offset))) {
		count(&roce_dropped_unasked_response);
		return;
	}
	if (packet->traits & IS_ATOMIC) {
		uint64_t original = load_be64(packet->payload - sizeof(original));

		placed = place_bytes(&self->qp, &wr->local, 0, &original, sizeof(original));
	} else {
		placed = place_payload(&self->qp, &wr->local, offset, packet);
	}
	advance(self, 1);
	if (last || !placed)
		requester_complete(self, placed ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR);
}

static void take_refusal(struct transport *self, const struct packet *packet, uint8_t syndrome)
{
	if ((syndrome & SYNDROME_KIND_MASK) == SYNDROME_KIND_RNR) {
		count(&roce_rnr_naks_received);
		recovery_note_not_ready(self, syndrome & ~SYNDROME_KIND_MASK);
	} else if (syndrome == SYNDROME_SEQUENCE_ERROR) {
		count(&roce_naks_received);
		recovery_note_gap(self, packet->psn);
	} else if (syndrome == SYNDROME_INVALID_REQUEST) {
		requester_complete(self, IBV_WC_REM_INV_REQ_ERR);
	} else if (syndrome == SYNDROME_ACCESS_ERROR) {
		requester_complete(self, IBV_WC_REM_ACCESS_ERR);
	} else if (syndrome == SYNDROME_OPERATION_ERROR) {
		requester_complete(self, IBV_WC_REM_OP_ERR);
	} else {
		count(&roce_dropped_unasked_response);
	}
}

void completer_receive(struct transport *self, const struct packet *packet)
{
	struct requester *requester = &self->requester;
	uint32_t before = requester->unacknowledged;
	int32_t position = psn_distance(packet->psn, before);

	if (unlikely(position < 0 || position >= psn_distance(requester->highest, before))) {
		count(position < 0 ? &roce_dropped_stale_response : &roce_dropped_unasked_response);
		return;
	}

	uint8_t syndrome = packet->traits & HAS_AETH ? packet->extensions[0] : SYNDROME_ACK;
	bool positive = (syndrome & SYNDROME_KIND_MASK) == SYNDROME_KIND_ACK;
	bool has_result = packet->traits & (IS_READ | IS_ATOMIC);
	/* Every response acknowledges all before it, and a plain ACK its own PSN too. */
	bool in_order = acknowledge_before(self, psn_add(packet->psn, positive && !has_result));

	if (in_order && positive && has_result)
		take_result(self, packet);
	if (unlikely(self->qp.state == IBV_QPS_ERR))
		return;
	if (requester->unacknowledged != before)
		recovery_note_progress(self, psn_distance(requester->unacknowledged, before));
	if (unlikely(!in_order))
		recovery_note_gap(self, packet->psn);
	else if (unlikely(!positive))
		take_refusal(self, packet, syndrome);
	if (requester->current || self->qp.draining)
		schedule(self);
}
