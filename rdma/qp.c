#include "rdma/qp.h"

#include <errno.h>
#include <stdlib.h>

#include "rdma/attributes.h"
#include "rdma/numbers.h"
#include "rdma/wire.h"

enum ibv_mtu port_path_mtu(const struct port *port)
{
	enum ibv_mtu mtu = IBV_MTU_4096;

	while (mtu > IBV_MTU_256 && mtu_bytes(mtu) + PATH_MTU_OVERHEAD > port->mtu)
		mtu--;
	return mtu;
}

struct qp *qp_create(enum wire_kind kind, struct port *port, enum ibv_qp_type type,
		     const struct pd *pd, const struct qp_ops *ops, void *context)
{
	const struct qp_wire *wire = wire_of(kind) ? wire_of(kind)->qp : NULL;

	if (!wire || type < IBV_QPT_RC || type > wire->last_type)
		return NULL;

	struct qp *qp = aligned_alloc(RTE_CACHE_LINE_SIZE, RTE_CACHE_LINE_ROUNDUP(wire->size));

	if (!qp)
		return NULL;
	memset(qp, 0, wire->size);
	*qp = (struct qp){
		.wire = wire, .ops = ops, .context = context, .pd = pd, .port = port, .type = type
	};
	if (!qp_take_number(qp)) {
		free(qp);
		return NULL;
	}
	wire->reset(qp);
	qp_publish(qp);
	return qp;
}

void qp_destroy(struct qp *qp)
{
	if (qp->type == IBV_QPT_UD)
		qp->wire->leave_multicast(qp, NULL);
	qp->wire->reset(qp);
	qp_release_number(qp);
	free(qp);
}

static void enter_state(struct qp *qp, enum ibv_qp_state state)
{
	qp->state = state;
	qp->draining = state == IBV_QPS_SQD;
	if (state == IBV_QPS_RESET)
		qp->wire->reset(qp);
	else
		qp->wire->wake(qp);
}

int qp_modify(struct qp *qp, const struct ibv_qp_attr *attributes, int mask,
	      const struct path *path)
{
	enum ibv_qp_state to = mask & IBV_QP_STATE ? attributes->qp_state : qp->state;
	int result = attributes_check(qp, attributes, to, mask) < 0
			     ? -EINVAL
			     : qp->wire->modify(qp, attributes, mask, path);

	if (result < 0)
		return result;
	if (to != qp->state || to == IBV_QPS_RESET)
		enter_state(qp, to);
	qp_publish(qp);
	return 0;
}

void qp_query(const struct qp *qp, struct ibv_qp_attr *attributes)
{
	qp->wire->query(qp, attributes);
	attributes->qp_state = attributes->cur_qp_state = qp->state;
	attributes->sq_draining = qp->draining;
}

void qp_fail(struct qp *qp)
{
	if (qp->state == IBV_QPS_ERR)
		return;
	qp->state = IBV_QPS_ERR;
	qp->wire->wake(qp);
	qp_publish(qp);
}

void qp_probe(struct qp *qp)
{
	if (qp->wire->probe)
		qp->wire->probe(qp);
}

void qp_detach(struct qp *qp, struct core *destination)
{
	struct qp_slot *slot = qp_slot_of(qp->port->number, qp->qpn);

	qp->wire->detach(qp);
	slot->qp = NULL;
	slot->owner = destination;
}

void qp_attach(struct qp *qp)
{
	qp_slot_of(qp->port->number, qp->qpn)->qp = qp;
	qp->wire->attach(qp);
	qp_publish(qp);
}

int qp_join_multicast(struct qp *qp, const struct in6_addr *group)
{
	return qp->type == IBV_QPT_UD && ip_is_multicast(group)
		       ? qp->wire->join_multicast(qp, group)
		       : -EINVAL;
}

int qp_leave_multicast(struct qp *qp, const struct in6_addr *group)
{
	return qp->type == IBV_QPT_UD ? qp->wire->leave_multicast(qp, group) : -EINVAL;
}
