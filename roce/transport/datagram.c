/* Receives on UD QPs (IBTA 9.8.3, A17.4.5.2). */
#include "dataplane/counter.h"
#include "roce/transport/transport.h"

COUNTER(roce_dropped_wrong_qkey, "Datagrams with another Q_Key than their QP's")
COUNTER(roce_receives_not_ready, "Messages that found no receive posted")

static enum ibv_wc_status place_datagram(struct transport *self, const struct packet *packet)
{
	const struct buffer *buffer = &self->responder.receive->local;
	size_t ip_bytes = packet->ipv6 ? IPV6_BYTES : IPV4_BYTES;
	uint8_t grh[GRH_BYTES] = { 0 };

	self->responder.offset = GRH_BYTES + packet->payload_length;
	if (self->responder.offset > buffer->length)
		return IBV_WC_LOC_LEN_ERR;
	memcpy(grh + GRH_BYTES - ip_bytes, packet->ip, ip_bytes);
	return place_bytes(&self->qp, buffer, 0, grh, GRH_BYTES) &&
			       place_payload(&self->qp, buffer, GRH_BYTES, packet)
		       ? IBV_WC_SUCCESS
		       : IBV_WC_LOC_PROT_ERR;
}

void datagram_receive(struct transport *self, const struct packet *packet)
{
	const struct deth *deth = (const void *)packet->extensions;

	if (be32toh(deth->qkey) != self->attributes.qkey) {
		count(&roce_dropped_wrong_qkey);
		return;
	}
	self->responder.receive = self->qp.ops->take_receive(&self->qp);
	if (!self->responder.receive) {
		count(&roce_receives_not_ready);
		return;
	}

	enum ibv_wc_status status = place_datagram(self, packet);

	/* Anyone can send a long datagram, so that costs the receive but not the QP. */
	if (status == IBV_WC_LOC_PROT_ERR)
		qp_fail(&self->qp);
	if (status == IBV_WC_SUCCESS)
		responder_deliver(self, packet, IBV_WC_RECV);
	else
		responder_complete(self, status);
}
