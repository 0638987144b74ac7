/* A QP's creation, failure, move and end. */
#include <stdlib.h>

#include "rdma/attributes.h"
#include "roce/transport/claim.h"

static_assert(PATH_MTU_OVERHEAD == IPV6_BYTES + UDP_BYTES + sizeof(struct bth) +
					   sizeof(struct reth) + sizeof(uint32_t) + ICRC_BYTES,
	      "the longest headers on a full payload");

static void clear_held_packets(struct transport *self)
{
	holding_clear(&self->requester.early_responses);
	holding_clear(&self->responder.early_requests);
}

static void reset(struct qp *base)
{
	struct transport *self = transport_of(base);
	struct qp qp = *base;
	bool in_group = self->in_group;

	unschedule(self);
	claim_release(self);
	path_close(&self->path);
	free(self->responder.answers);
	clear_held_packets(self);
	*self = (struct transport){
		.qp = qp,
		.service = qp.type == IBV_QPT_RC   ? SERVICE_RC
			   : qp.type == IBV_QPT_UC ? SERVICE_UC
						   : SERVICE_UD,
		.requester.end = &self->requester.oldest,
		.in_group = in_group,
		.attributes = attributes_after_reset(&qp),
	};
	transport_apply_attributes(self);
	recovery_start(self);
}

static void wake(struct qp *qp)
{
	schedule(transport_of(qp));
}

void transport_flush(struct transport *self)
{
	timer_cancel(&self->recovery.timer);
	claim_release(self);
	clear_held_packets(self);
	if (self->responder.receive)
		responder_complete(self, IBV_WC_WR_FLUSH_ERR);
	while (self->requester.oldest)
		requester_complete(self, IBV_WC_WR_FLUSH_ERR);
	if (!self->failure_reported) {
		self->failure_reported = true;
		self->qp.ops->failed(&self->qp);
	}
}

static void detach(struct qp *qp)
{
	unschedule(transport_of(qp));
}

static void attach(struct qp *qp)
{
	recovery_resume(transport_of(qp));
	wake(qp);
}

const struct qp_wire roce_qps = {
	.post = requester_post,
	.size = sizeof(struct transport),
	.last_type = IBV_QPT_UD,
	.reset = reset,
	.modify = transport_modify,
	.query = transport_query,
	.wake = wake,
	.detach = detach,
	.attach = attach,
	.probe = requester_probe,
	.join_multicast = multicast_join,
	.leave_multicast = multicast_leave,
};
