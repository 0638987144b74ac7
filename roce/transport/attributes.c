/* What a QP's attributes mean on RoCE. */
#include <errno.h>

#include "dataplane/log.h"
#include "rdma/attributes.h"
#include "roce/transport/claim.h"

static int set_peer(struct transport *self, struct path path, uint32_t peer_qpn)
{
	struct path old = self->path;
	int result = path_open(&path, self->qp.port);

	if (result < 0) {
		error_set("no path leads from %s to %s", ip_text(&path.source).text,
			  ip_text(&path.destination).text);
		return result;
	}
	if (!claim_peer(self, &path, peer_qpn)) {
		path_close(&path);
		error_set("another program speaks to QP %#x at %s", peer_qpn,
			  ip_text(&path.destination).text);
		return -EADDRINUSE;
	}
	path_close(&old);
	if (self->service == SERVICE_RC)
		path.traffic_class = (path.traffic_class & ~ECN_CONGESTED) | ECN_CAPABLE;
	envelope_prepare(&self->envelope, self->qp.port, &path, self->qp.qpn ^ peer_qpn);
	return 0;
}

void transport_apply_attributes(struct transport *self)
{
	self->mtu = mtu_bytes(self->attributes.path_mtu);
	self->mtu_shift = rte_log2_u32(self->mtu);
	self->access = self->attributes.qp_access_flags;
	self->timeout_code = self->attributes.timeout;
	self->reads_max = MAX(self->attributes.max_rd_atomic, 1);
}

int transport_modify(struct qp *qp, const struct ibv_qp_attr *given, int mask,
		     const struct path *path)
{
	struct transport *self = transport_of(qp);
	struct requester *requester = &self->requester;
	uint32_t peer_qpn = mask & IBV_QP_DEST_QPN ? given->dest_qp_num : self->peer_qpn;
	int result = mask & IBV_QP_AV ? set_peer(self, *path, peer_qpn) : 0;

	if (result < 0)
		return result;
	attributes_store(&self->attributes, given, mask);
	if (mask & IBV_QP_RQ_PSN)
		self->responder.expected = given->rq_psn & PSN_MASK;
	if (mask & IBV_QP_SQ_PSN)
		requester->unacknowledged = requester->next = requester->highest =
			given->sq_psn & PSN_MASK;
	transport_apply_attributes(self);
	return 0;
}

void transport_query(const struct qp *qp, struct ibv_qp_attr *attributes)
{
	const struct transport *self = transport_of(qp);

	*attributes = self->attributes;
	attributes->rq_psn = self->responder.expected;
	attributes->sq_psn = self->requester.highest;
}
