/* A QP's creation, failure, move and end. */
#include <stdlib.h>

#include "roce/transport/table.h"

enum ibv_mtu port_path_mtu(const struct port *port)
{
	unsigned int overhead = IPV6_BYTES + UDP_BYTES + sizeof(struct bth) + sizeof(struct reth) +
				sizeof(uint32_t) + ICRC_BYTES;
	enum ibv_mtu mtu = IBV_MTU_4096;

	while (mtu > IBV_MTU_256 && mtu_bytes(mtu) + overhead > port->mtu)
		mtu--;
	return mtu;
}

void transport_reset(struct transport *self)
{
	struct qp qp = self->qp;
	bool in_group = self->in_group;

	unschedule(self);
	table_release_peer(self);
	path_close(&self->path);
	free(self->responder.answers);
	qp.state = IBV_QPS_RESET;
	*self = (struct transport){
		.qp = qp,
		.service = qp.type == IBV_QPT_RC   ? SERVICE_RC
			   : qp.type == IBV_QPT_UC ? SERVICE_UC
						   : SERVICE_UD,
		.requester.end = &self->requester.oldest,
		.in_group = in_group,
		.attributes = { .path_mtu = port_path_mtu(qp.port), .port_num = 1 },
	};
	transport_apply_attributes(self);
	recovery_start(self);
}

struct qp *qp_create(struct port *port, enum ibv_qp_type type, const struct pd *pd,
		     const struct qp_ops *ops, void *context)
{
	struct transport *self =
		aligned_alloc(RTE_CACHE_LINE_SIZE, RTE_CACHE_LINE_ROUNDUP(sizeof(*self)));

	if (!self)
		return NULL;
	*self = (struct transport){
		.qp = { .ops = ops, .context = context, .pd = pd, .port = port, .type = type }
	};
	if (type < IBV_QPT_RC || type > IBV_QPT_UD || !table_add(self)) {
		free(self);
		return NULL;
	}
	transport_reset(self);
	return &self->qp;
}

void qp_destroy(struct qp *qp)
{
	struct transport *self = transport_of(qp);

	if (self->in_group)
		multicast_leave_all(self);
	transport_reset(self);
	table_remove(self);
	free(self);
}

void qp_fail(struct qp *qp)
{
	if (qp->state == IBV_QPS_ERR)
		return;
	qp->state = IBV_QPS_ERR;
	schedule(transport_of(qp));
}

void transport_flush(struct transport *self)
{
	timer_cancel(&self->recovery.timer);
	table_release_peer(self);
	if (self->responder.receive)
		responder_complete(self, IBV_WC_WR_FLUSH_ERR);
	while (self->requester.oldest)
		requester_complete(self, IBV_WC_WR_FLUSH_ERR);
	if (!self->failure_reported) {
		self->failure_reported = true;
		self->qp.ops->failed(&self->qp);
	}
}

void qp_detach(struct qp *qp, struct core *destination)
{
	struct qp_slot *slot = qp_slot_of(qp->port->number, qp->qpn);

	unschedule(transport_of(qp));
	slot->transport = NULL;
	slot->owner = destination;
}

void qp_attach(struct qp *qp)
{
	qp_slot_of(qp->port->number, qp->qpn)->transport = transport_of(qp);
	recovery_resume(transport_of(qp));
	schedule(transport_of(qp));
}
