#include "roce/transport/receive.h"

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "dataplane/netdev.h"
#include "dataplane/prefetch.h"
#include "rdma/numbers.h"
#include "roce/transport/transport.h"

enum {
	ROCE_FRAME_MAX = ETHER_HDR_LEN + IPV6_BYTES + UDP_BYTES + sizeof(struct bth) +
			 EXTENSIONS_MAX + PAYLOAD_MAX + ICRC_BYTES
};

COUNTER(roce_dropped_malformed, "Packets whose lengths or headers were wrong")
COUNTER(roce_dropped_unsupported, "Packets with an opcode or version that we do not speak")
COUNTER(roce_dropped_wrong_pkey, "Packets of another partition")
COUNTER(roce_dropped_bad_icrc, "Packets with a wrong ICRC")
COUNTER(roce_dropped_no_qp, "Packets for a QP that does not exist or does not receive")
COUNTER(roce_dropped_wrong_peer, "Packets whose addresses or service were not their QP's")
COUNTER(roce_congestion_notices, "Congestion notices received")
COUNTER(roce_frames_gathered, "Received frames that came in several buffers and were joined")

static management_receiver *to_management;

/* The QP whose completions and acknowledgement wait for the end of its run of packets. */
static __thread struct transport *receiving;

static bool counted(bool intact)
{
	if (unlikely(!intact))
		count(&roce_dropped_bad_icrc);
	return intact;
}

static bool is_intact(const struct packet *packet)
{
	return counted(packet_verify(packet));
}

static bool is_from_peer(const struct transport *self, const struct packet *packet)
{
	if ((packet->traits & IS_NOTICE ? SERVICE_RC : packet->opcode & SERVICE_MASK) !=
	    self->service)
		return false;
	if (self->service == SERVICE_UD)
		return true;

	struct in6_addr source = packet_source(packet), destination = packet_destination(packet);

	return packet->ipv6 == self->envelope.ipv6 && ip_equal(&source, &self->path.destination) &&
	       ip_equal(&destination, &self->path.source);
}

static bool admits(struct transport *self, struct packet *packet)
{
	if (unlikely(self->qp.wire != &roce_qps || self->qp.qpn != packet->qpn ||
		     self->qp.state < IBV_QPS_RTR || self->qp.state > IBV_QPS_SQD)) {
		count(&roce_dropped_no_qp);
		return false;
	}
	if (unlikely(!is_from_peer(self, packet))) {
		count(&roce_dropped_wrong_peer);
		return false;
	}

	uint32_t within;
	struct page *page =
		packet->traits & IS_RESPONSE ? completer_page_for(self, packet, &within) : NULL;

	if (!page)
		return is_intact(packet);
	/* Nobody sees the page before its Read completes, so it is filled as it is checked. */
	self->requester.streamed_pages = true;
	return counted(packet_verify_into_page(packet, page, within));
}

static void end_run(void)
{
	struct transport *self = receiving;

	receiving = NULL;
	if (self && self->responder.due)
		answer_promptly(self);
	if (self)
		requester_hand_back(self);
}

static void to_qp(struct transport *self, struct packet *packet)
{
	if (unlikely(!self)) {
		count(&roce_dropped_no_qp);
		return;
	}
	if (self != receiving) {
		qp_prefetch(&self->qp);
		end_run();
	} else if (self->requester.finished_count > 0 && !(packet->traits & IS_RESPONSE)) {
		requester_hand_back(self);
	}
	if (unlikely(!admits(self, packet)))
		return;
	receiving = self;
	if (unlikely(packet_met_congestion(packet)) && self->service == SERVICE_RC &&
	    congestion_note_mark(&self->congestion)) {
		self->responder.notice_due = true;
		schedule(self);
	}
	if (packet->traits & IS_RESPONSE) {
		completer_receive(self, packet);
	} else if (unlikely(packet->traits & IS_NOTICE)) {
		count(&roce_congestion_notices);
		congestion_note_notice(&self->congestion, self->qp.port->megabits_per_second);
	} else if (self->service == SERVICE_UD) {
		datagram_receive(self, packet);
	} else {
		responder_receive(self, packet);
	}
}

/* Returns the core that the packet is for, or NULL once it is dealt with. */
static struct core *dispatch(unsigned int port, struct packet *packet)
{
	if (likely(packet->qpn != QPN_MANAGEMENT && packet->qpn != QPN_MULTICAST)) {
		struct qp_slot *slot = qp_slot_of(port, packet->qpn);
		struct core *owner = atomic_load_explicit(&slot->owner, memory_order_acquire);

		if (owner && owner != core_self())
			return owner;
		to_qp(owner ? (struct transport *)slot->qp : NULL, packet);
	} else if ((packet->opcode & SERVICE_MASK) != SERVICE_UD) {
		count(&roce_dropped_wrong_peer);
	} else if (packet->qpn == QPN_MULTICAST) {
		if (is_intact(packet))
			multicast_receive(port_at(port), packet);
	} else if (core_self() != control_core()) {
		return control_core();
	} else if (is_intact(packet)) {
		end_run();
		to_management(port_at(port), packet);
	}
	return NULL;
}

static inline void receive_parsed(struct rte_mbuf *frame, enum packet_verdict verdict,
				  struct packet *packet)
{
	struct core *owner = NULL;

	switch (verdict) {
	case PACKET_ROCE:
		owner = dispatch(frame->port, packet);
		break;
	case PACKET_NOT_ROCE:
		netdev_receive(frame);
		return;
	case PACKET_MALFORMED:
		count(&roce_dropped_malformed);
		break;
	case PACKET_UNSUPPORTED:
		count(&roce_dropped_unsupported);
		break;
	case PACKET_WRONG_PKEY:
		count(&roce_dropped_wrong_pkey);
		break;
	}
	if (owner)
		lane_hand_over(owner, frame);
	else
		rte_pktmbuf_free(frame);
}

/* Our buffers hold any RoCE frame whole, so chains come only from a port that splits or insists. */
static __attribute__((noinline)) void receive_chain(struct rte_mbuf *frame)
{
	uint8_t joined[ROCE_FRAME_MAX];
	size_t length = MIN(frame->pkt_len, sizeof(joined));
	enum packet_verdict verdict = PACKET_ROCE;
	struct packet packet;

	if (!packet_parse_split(frame, &packet)) {
		count(&roce_frames_gathered);
		verdict = packet_parse(rte_pktmbuf_read(frame, 0, length, joined), length, &packet);
	}
	receive_parsed(frame, verdict, &packet);
}

static void receive_burst(struct rte_mbuf **frames, unsigned int frame_count)
{
	for (unsigned int i = 0; i < frame_count; i++)
		rte_prefetch0(rte_pktmbuf_mtod(frames[i], void *));
	for (unsigned int i = 0; i < frame_count; i++) {
		struct rte_mbuf *frame = frames[i];
		struct packet packet;

		prefetch_step();
		if (likely(frame->nb_segs == 1))
			receive_parsed(frame,
				       packet_parse(rte_pktmbuf_mtod(frame, uint8_t *),
						    frame->data_len, &packet),
				       &packet);
		else
			receive_chain(frame);
	}
	end_run();
}

void receive_start(management_receiver *receiver)
{
	to_management = receiver;
	lanes_set_receiver(receive_burst);
}
