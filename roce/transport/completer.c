/* The requester's handling of acknowledgements and responses (IBTA 9.7.6). */
#include "dataplane/counter.h"
#include "dataplane/prefetch.h"
#include "roce/transport/transport.h"

COUNTER(roce_dropped_stale_response, "Responses to what was already acknowledged")
COUNTER(roce_dropped_unasked_response, "Responses that match no request that we sent")
COUNTER(roce_naks_received, "Sequence NAKs received")
COUNTER(roce_rnr_naks_received, "Receiver-not-ready NAKs received")

static void advance(struct transport *self, uint32_t count)
{
	struct requester *requester = &self->requester;

	requester->unacknowledged = psn_add(requester->unacknowledged, count);
	requester->repairs = 0;
	/* We may have gone back for nothing. */
	if (psn_distance(requester->next, requester->unacknowledged) < 0)
		requester->next = requester->unacknowledged;
}

static uint32_t psns_left(const struct transport *self, const struct wr *wr)
{
	return wr->psn_count - psn_distance(self->requester.unacknowledged, wr->first_psn);
}

/* The peer has all before `end`. Returns false if a Read or atomic there lacks its response. */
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
			requester_finish(self, IBV_WC_SUCCESS);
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
		requester_finish(self, placed ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR);
}

static void take_refusal(struct transport *self, uint8_t syndrome)
{
	if ((syndrome & SYNDROME_KIND_MASK) == SYNDROME_KIND_RNR) {
		count(&roce_rnr_naks_received);
		recovery_note_not_ready(self, syndrome & ~SYNDROME_KIND_MASK);
	} else if (syndrome == SYNDROME_SEQUENCE_ERROR) {
		count(&roce_naks_received);
		recovery_note_gap(self, wr_reads(self->requester.oldest)
						? psns_left(self, self->requester.oldest)
						: 1);
	} else if (syndrome == SYNDROME_INVALID_REQUEST) {
		requester_finish(self, IBV_WC_REM_INV_REQ_ERR);
	} else if (syndrome == SYNDROME_ACCESS_ERROR) {
		requester_finish(self, IBV_WC_REM_ACCESS_ERR);
	} else if (syndrome == SYNDROME_OPERATION_ERROR) {
		requester_finish(self, IBV_WC_REM_OP_ERR);
	} else {
		count(&roce_dropped_unasked_response);
	}
}

static uint8_t syndrome_of(const struct packet *packet)
{
	return packet->traits & HAS_AETH ? packet->extensions[0] : SYNDROME_ACK;
}

static bool is_positive(const struct packet *packet)
{
	return (syndrome_of(packet) & SYNDROME_KIND_MASK) == SYNDROME_KIND_ACK;
}

void completer_expect(const struct buffer *into)
{
	for (uint64_t at = RTE_ALIGN_FLOOR(into->offset, PAGE_BYTES);
	     at < into->offset + into->length; at += PAGE_BYTES)
		prefetch_mapping(into->pages[at / PAGE_BYTES]->bytes + PAGE_BYTES - 1);
}

struct page *completer_page_for(const struct transport *self, const struct packet *packet,
				uint32_t *within)
{
	const struct requester *requester = &self->requester;
	const struct wr *wr = requester->oldest;

	if (packet->payload_length != self->mtu || packet->psn != requester->unacknowledged ||
	    packet->psn == requester->highest || wr->local.kind != BUFFER_PAGES ||
	    !is_positive(packet))
		return NULL;

	uint32_t offset = (uint32_t)psn_distance(packet->psn, wr->first_psn) << self->mtu_shift;

	if (!matches(self, wr, packet, offset) || (wr->local.offset & (self->mtu - 1)))
		return NULL;

	uint64_t position = wr->local.offset + offset;
	struct page *const *page = &wr->local.pages[position / PAGE_BYTES];

	if (wr->local.length - offset > PAGE_BYTES)
		__builtin_prefetch(page[1], 1);
	*within = position % PAGE_BYTES;
	return *page;
}

/* Returns false if an earlier response has to come first. */
static bool take_response(struct transport *self, const struct packet *packet)
{
	bool has_result = packet->traits & (IS_READ | IS_ATOMIC);

	/* Every response acknowledges all before it, and a plain ACK its own PSN too. */
	if (!acknowledge_before(self, psn_add(packet->psn, is_positive(packet) && !has_result)))
		return false;
	if (has_result && is_positive(packet))
		take_result(self, packet);
	return true;
}

static void take_held_responses(struct transport *self)
{
	struct holding *holding = &self->requester.early_responses;

	for (const struct packet *held;
	     (held = holding_first(holding, self->requester.unacknowledged)) &&
	     take_response(self, held);)
		holding_drop(holding, held);
}

/* The oldest request is a Read or atomic, and a later response has come. */
static void note_missing_responses(struct transport *self)
{
	struct requester *requester = &self->requester;
	const struct packet *held =
		holding_first(&requester->early_responses, requester->unacknowledged);
	uint32_t missing = psns_left(self, requester->oldest);

	if (held && (held->traits & IS_READ))
		missing =
			MIN(missing, (uint32_t)psn_distance(held->psn, requester->unacknowledged));
	recovery_note_gap(self, missing);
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

	bool in_order = take_response(self, packet);

	if (unlikely(requester->early_responses.count > 0) && in_order && is_positive(packet))
		take_held_responses(self);
	if (unlikely(self->qp.state == IBV_QPS_ERR))
		return;
	if (unlikely(!in_order) && is_positive(packet))
		holding_keep(&requester->early_responses, packet, requester->unacknowledged);
	if (requester->unacknowledged != before)
		recovery_note_progress(self, psn_distance(requester->unacknowledged, before));
	if (unlikely(in_order && !is_positive(packet)))
		take_refusal(self, syndrome_of(packet));
	else if (unlikely(!in_order || requester->early_responses.count > 0))
		note_missing_responses(self);
	else if (unlikely(self->recovery.recovering) && packet->opcode == OP_ACKNOWLEDGE)
		recovery_note_no_gap(self);
	if (requester->current || self->qp.draining)
		schedule(self);
}
