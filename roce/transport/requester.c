/* Turns posted work into request packets (IBTA 9.7, 9.8). */
#include "dataplane/counter.h"
#include "roce/transport/transport.h"
#include "roce/wire/icrc.h"

/* Within a long message, so that the window keeps moving. */
enum { ACK_INTERVAL = 16 };

#define QKEY_USE_OWN UINT32_C(0x80000000)

COUNTER(roce_packets_resent, "Request packets sent again")

enum {
	ON_RC = 1 << IBV_QPT_RC,
	ON_CONNECTED = ON_RC | 1 << IBV_QPT_UC,
	ON_ALL = ON_CONNECTED | 1 << IBV_QPT_UD
};

/* The opcode of a packet in the middle of a message, at its start, at its end, and at both. */
static const struct verb {
	uint8_t types;
	uint8_t opcodes[4];
} verbs[IBV_WR_SEND_WITH_INV + 1] = {
	[IBV_WR_SEND] = { ON_ALL, { OP_SEND_MIDDLE, OP_SEND_FIRST, OP_SEND_LAST, OP_SEND_ONLY } },
	[IBV_WR_SEND_WITH_IMM] = { ON_ALL,
				   { OP_SEND_MIDDLE, OP_SEND_FIRST, OP_SEND_LAST_IMMEDIATE,
				     OP_SEND_ONLY_IMMEDIATE } },
	[IBV_WR_SEND_WITH_INV] = { ON_RC,
				   { OP_SEND_MIDDLE, OP_SEND_FIRST, OP_SEND_LAST_INVALIDATE,
				     OP_SEND_ONLY_INVALIDATE } },
	[IBV_WR_RDMA_WRITE] = { ON_CONNECTED,
				{ OP_WRITE_MIDDLE, OP_WRITE_FIRST, OP_WRITE_LAST, OP_WRITE_ONLY } },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { ON_CONNECTED,
					 { OP_WRITE_MIDDLE, OP_WRITE_FIRST, OP_WRITE_LAST_IMMEDIATE,
					   OP_WRITE_ONLY_IMMEDIATE } },
	[IBV_WR_RDMA_READ] = { ON_RC, { [3] = OP_READ_REQUEST } },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { ON_RC, { [3] = OP_COMPARE_SWAP } },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { ON_RC, { [3] = OP_FETCH_ADD } },
	[IBV_WR_LOCAL_INV] = { ON_CONNECTED, { 0 } },
	[IBV_WR_BIND_MW] = { ON_CONNECTED, { 0 } },
};

static enum ibv_wc_status check_request(const struct transport *self, const struct wr *wr)
{
	bool datagram = self->qp.type == IBV_QPT_UD;

	if (wr->opcode >= RTE_DIM(verbs) || !(verbs[wr->opcode].types & 1 << self->qp.type))
		return IBV_WC_LOC_QP_OP_ERR;
	/* Only the connection manager speaks to another one. */
	if (datagram && (wr->datagram.qpn & QPN_MASK) <= QPN_MANAGEMENT)
		return IBV_WC_LOC_QP_OP_ERR;
	if (wr->local.length > (datagram ? self->mtu : QP_MESSAGE_MAX) ||
	    (wr_is_atomic(wr) && wr->local.length != sizeof(uint64_t)))
		return IBV_WC_LOC_LEN_ERR;
	return IBV_WC_SUCCESS;
}

void requester_post(struct qp *qp, struct wr *wr)
{
	struct transport *self = transport_of(qp);
	struct requester *requester = &self->requester;

	wr->next = NULL;
	wr->psn_count = 0;
	wr->status = check_request(self, wr);
	if (wr->local.kind == BUFFER_PAGES && wr_reads(wr))
		completer_expect(&wr->local);
	else if (wr->local.kind == BUFFER_PAGES)
		transmit_expect(qp->port, &wr->local, self->mtu);
	*requester->end = wr;
	requester->end = &wr->next;
	if (!requester->current)
		requester->current = wr;
	schedule(self);
}

void requester_probe(struct qp *qp)
{
	struct transport *self = transport_of(qp);

	if (self->probing)
		return;
	self->probing = true;
	self->probe = (struct wr){ .opcode = IBV_WR_RDMA_WRITE };
	requester_post(qp, &self->probe);
}

void requester_finish(struct transport *self, enum ibv_wc_status status)
{
	struct requester *requester = &self->requester;
	struct wr *wr = requester->oldest;

	requester->oldest = wr->next;
	if (!wr->next)
		requester->end = &requester->oldest;
	if (requester->current == wr)
		requester->current = wr->next;
	requester->reads_in_flight -= wr_reads(wr) && wr->psn_count > 0;
	if (requester->finished_count++ == 0)
		requester->finished = wr;
	wr->status = status;
	if (unlikely(status != IBV_WC_SUCCESS))
		qp_fail(&self->qp);
}

void requester_hand_back(struct transport *self)
{
	struct requester *requester = &self->requester;

	/* This waits for memory, which is why it is worth doing once for many requests. */
	if (requester->streamed_pages)
		icrc_finish_streams();
	requester->streamed_pages = false;
	for (; requester->finished_count > 0; requester->finished_count--) {
		struct wr *wr = requester->finished;

		requester->finished = wr->next;
		if (likely(wr != &self->probe))
			self->qp.ops->sent(&self->qp, wr);
		else
			self->probing = false;
	}
}

/* Gives a request its PSNs, unless it has to wait. */
static bool begin(struct transport *self, struct wr *wr)
{
	struct requester *requester = &self->requester;

	if (unlikely(self->qp.state != IBV_QPS_RTS) ||
	    ((wr->flags & IBV_SEND_FENCE) && requester->reads_in_flight > 0) ||
	    (wr_reads(wr) && requester->reads_in_flight >= self->reads_max))
		return false;
	wr->first_psn = requester->next;
	wr->psn_count = packets_for(self, wr->local.length);
	requester->reads_in_flight += wr_reads(wr);
	return true;
}

static void write_extensions(const struct transport *self, const struct wr *wr,
			     struct outgoing *packet)
{
	struct operation operation = operations[packet->opcode];

	if (self->service == SERVICE_UD) {
		uint32_t qkey = wr->datagram.qkey & QKEY_USE_OWN ? self->attributes.qkey
								 : wr->datagram.qkey;

		packet->qpn = wr->datagram.qpn & QPN_MASK;
		packet->extensions.deth = (struct deth){ htobe32(qkey), htobe32(self->qp.qpn) };
	} else if (operation.traits & IS_ATOMIC) {
		bool swaps = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;

		packet->extensions.atomic = (struct atomic_eth){
			.address = htobe64(wr->remote.address),
			.key = htobe32(wr->remote.key),
			.swap_or_add = htobe64(swaps ? wr->remote.swap : wr->remote.compare_or_add),
			.compare = htobe64(swaps ? wr->remote.compare_or_add : 0),
		};
	} else if ((operation.traits & (STARTS | IS_SEND)) == STARTS) {
		/* A repeated Read asks only for what is missing. */
		packet->extensions.reth =
			(struct reth){ htobe64(wr->remote.address + packet->offset),
				       htobe32(wr->remote.key),
				       htobe32(wr->local.length - packet->offset) };
	}
	if (operation.traits & (HAS_IMMEDIATE | HAS_INVALIDATE))
		store_be32(packet->extensions.bytes + operation.extension_bytes - sizeof(uint32_t),
			   wr->immediate);
}

/* Describes the packet at `psn`, and returns how many PSNs it takes. */
static inline uint32_t describe_packet(const struct transport *self, const struct wr *wr,
				       uint32_t psn, struct outgoing *packet)
{
	const struct requester *requester = &self->requester;
	uint32_t index = psn_distance(psn, wr->first_psn);
	uint32_t in_flight = psn_distance(psn, requester->unacknowledged);
	bool reads = wr_reads(wr);
	bool starts = reads || index == 0, ends = reads || index == wr->psn_count - 1;

	packet->opcode = self->service | verbs[wr->opcode].opcodes[starts | ends << 1];
	packet->solicited = ends && (wr->flags & IBV_SEND_SOLICITED);
	packet->ack_requested =
		self->service == SERVICE_RC && (ends || (index + 1) % ACK_INTERVAL == 0 ||
						in_flight + ACK_INTERVAL >= self->recovery.window ||
						congestion_paces(&self->congestion));
	packet->repeated = psn != requester->highest;
	packet->qpn = self->peer_qpn;
	packet->psn = psn;
	packet->payload = &wr->local;
	packet->offset = index << self->mtu_shift;
	packet->length = reads ? 0 : MIN(self->mtu, wr->local.length - packet->offset);
	write_extensions(self, wr, packet);
	return reads ? wr->psn_count - index : 1;
}

static enum transmit_result send_datagram(const struct transport *self, struct lane *lane,
					  const struct path *path, const struct outgoing *packet)
{
	struct envelope envelope;

	envelope_prepare(&envelope, self->qp.port, path, self->qp.qpn);
	return transmit(lane, &self->qp, &envelope, path->route, packet);
}

static enum transmit_result send_packet(struct transport *self, struct lane *lane, struct wr *wr)
{
	struct requester *requester = &self->requester;
	struct outgoing packet;
	uint32_t psn_count = describe_packet(self, wr, requester->next, &packet);
	enum transmit_result result =
		self->service == SERVICE_UD ? send_datagram(self, lane, wr->datagram.path, &packet)
					    : send_to_peer(self, lane, &packet);

	if (unlikely(result != TRANSMIT_DONE))
		return result;

	bool ends = operations[packet.opcode].traits & ENDS;

	requester->next = psn_add(requester->next, psn_count);
	if (likely(!packet.repeated))
		requester->highest = requester->next;
	else
		count(&roce_packets_resent);
	if (ends)
		requester->current = wr->next;
	if (self->service == SERVICE_RC) {
		recovery_note_sent(self, &packet);
		return result;
	}
	requester->unacknowledged = requester->next;
	if (ends)
		requester_complete(self, IBV_WC_SUCCESS);
	return result;
}

/* Sends the oldest unacknowledged packet again, or asks for just the responses that are missing. */
static enum transmit_result repair(struct transport *self, struct lane *lane)
{
	struct requester *requester = &self->requester;
	struct outgoing packet;

	if (describe_packet(self, requester->oldest, requester->unacknowledged, &packet) >
	    requester->repairs)
		packet.extensions.reth.length = htobe32(requester->repairs << self->mtu_shift);
	packet.ack_requested = true;

	/* A fault shows again when the timer goes back to this packet. */
	enum transmit_result result = send_to_peer(self, lane, &packet);

	if (result != TRANSMIT_LATER)
		requester->repairs = 0;
	counter_add(&roce_packets_resent, result == TRANSMIT_DONE);
	return result;
}

static bool may_send(const struct transport *self)
{
	const struct requester *requester = &self->requester;
	const struct wr *oldest = requester->oldest;
	/* Else a Read as long as the window would leave the peer idle until it had all arrived. */
	bool after_read =
		oldest != requester->current && wr_reads(oldest) && wr_reads(requester->current);
	uint32_t start = after_read ? psn_add(oldest->first_psn, oldest->psn_count)
				    : requester->unacknowledged;

	return (self->qp.state == IBV_QPS_RTS || self->qp.state == IBV_QPS_SQD) &&
	       !self->recovery.paused &&
	       psn_distance(requester->next, start) < (int32_t)self->recovery.window;
}

static void report_if_drained(struct transport *self)
{
	const struct wr *oldest = self->requester.oldest;

	if (oldest && oldest->psn_count > 0)
		return;
	self->qp.draining = false;
	if (self->attributes.en_sqd_async_notify)
		qp_raise(&self->qp, IBV_EVENT_SQ_DRAINED);
}

enum turn_end requester_send(struct transport *self, struct lane *lane)
{
	int quota = TURN_QUOTA;
	struct requester *requester = &self->requester;

	if (unlikely(self->qp.draining))
		report_if_drained(self);
	if (unlikely(requester->repairs > 0) && repair(self, lane) == TRANSMIT_LATER)
		return TURN_STALLED;
	for (struct wr *wr; (wr = requester->current) && may_send(self);) {
		if (quota <= 0)
			return TURN_USED_UP;
		quota -= turn_cost(wr_reads(wr) ? 0 : MIN(wr->local.length, self->mtu));
		if (unlikely(wr_ends_here(wr))) {
			/* These take effect in order, once all before them is complete. */
			if (wr != requester->oldest)
				break;
			requester_complete(self, wr_run_here(&self->qp, wr));
			continue;
		}
		if (wr->psn_count == 0 && !begin(self, wr))
			break;

		enum transmit_result result = send_packet(self, lane, wr);

		if (unlikely(result == TRANSMIT_LATER))
			return TURN_STALLED;
		if (unlikely(result == TRANSMIT_FAULT))
			wr->status = IBV_WC_LOC_PROT_ERR;
	}
	return TURN_IDLE;
}
