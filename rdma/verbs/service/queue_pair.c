#include "rdma/verbs/service/queue_pair.h"

#include <stdlib.h>

#include "dataplane/log.h"
#include "rdma/verbs/service/device.h"

/* Only privileged programs may use a Q_Key with this bit (IBTA 10.2.5). */
#define CONTROLLED_QKEY UINT32_C(0x80000000)

struct membership {
	struct in6_addr group;
	LIST_ENTRY(membership) link;
};

static bool open_receives(struct ring *ring, const struct application *app,
			  const struct ring_place *place)
{
	return ring_open(ring, app, place, sizeof(struct receive_entry), QUEUE_DEPTH_MAX);
}

int srq_create(struct application *app)
{
	const struct srq_request *request = &app->request.srq;
	struct app_pd *pd = object_requested(app, OBJECT_PD);
	struct channel *async_channel = object_find(app, OBJECT_CHANNEL, request->async_channel);
	struct ring ring;

	if (!pd || !async_channel || !open_receives(&ring, app, &request->ring))
		return -EINVAL;
	if (!user_charge(app->user, RESOURCE_QUEUE_BYTES, ring_bytes(&ring)))
		return -ENOMEM;

	struct app_srq *srq = object_create(app, OBJECT_SRQ, sizeof(*srq));

	if (!srq) {
		user_refund(app->user, RESOURCE_QUEUE_BYTES, ring_bytes(&ring));
		return -ENOMEM;
	}
	srq->ring = ring;
	srq->pd = pd;
	srq->async_channel = async_channel;
	pd->object.users++;
	async_channel->object.users++;
	app->reply.handle = srq->object.handle;
	return 0;
}

int srq_arm(struct application *app)
{
	struct app_srq *srq = object_requested(app, OBJECT_SRQ);

	if (!srq || app->request.value > ring_depth(&srq->ring))
		return -EINVAL;
	srq->limit = app->request.value;
	return 0;
}

int srq_query(struct application *app)
{
	const struct app_srq *srq = object_requested(app, OBJECT_SRQ);

	if (!srq)
		return -EINVAL;
	app->reply.value = srq->limit;
	return 0;
}

void srq_destroy(struct object *object)
{
	struct app_srq *srq = (struct app_srq *)object;

	srq->pd->object.users--;
	srq->async_channel->object.users--;
	user_refund(object->app->user, RESOURCE_QUEUE_BYTES, ring_bytes(&srq->ring));
	object_free(object);
}

/* Looks up all that the request names. Returns false if something is wrong with it. */
static bool find_parts(struct app_qp *qp, const struct application *app)
{
	const struct qp_request *request = &app->request.qp;

	qp->pd = object_requested(app, OBJECT_PD);
	qp->send_cq = object_find(app, OBJECT_CQ, request->send_cq);
	qp->receive_cq = object_find(app, OBJECT_CQ, request->receive_cq);
	qp->srq = object_find(app, OBJECT_SRQ, request->srq);
	qp->async_channel = object_find(app, OBJECT_CHANNEL, request->async_channel);
	qp->signals = arena_at(app, request->signals, sizeof(*qp->signals));
	return qp->pd && qp->send_cq && qp->receive_cq && qp->async_channel && qp->signals &&
	       ring_open(&qp->sends, app, &request->sends, sizeof(struct send_entry),
			 QUEUE_DEPTH_MAX) &&
	       (request->srq ? qp->srq != NULL
			     : open_receives(&qp->receives, app, &request->receives));
}

static void count_as_user(const struct app_qp *qp, int change)
{
	qp->pd->object.users += change;
	qp->send_cq->object.users += change;
	qp->receive_cq->object.users += change;
	qp->async_channel->object.users += change;
	if (qp->srq)
		qp->srq->object.users += change;
}

static int set_up(struct app_qp *qp, struct application *app)
{
	struct port *port = device_requested(app);
	uint32_t type = app->request.qp.type;

	if (!port || (type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_UD) ||
	    !find_parts(qp, app))
		return -EINVAL;
	if (!wire_can_serve(app, type == IBV_QPT_RC))
		return -EOPNOTSUPP;
	qp->charged_bytes = ring_bytes(&qp->sends) + ring_bytes(&qp->receives) +
			    ring_depth(&qp->sends) * work_request_bytes();
	if (!user_charge(app->user, RESOURCE_QUEUE_BYTES, qp->charged_bytes))
		return -ENOMEM;
	qp->qp = qp_create(wire_requested(app), port, type, &qp->pd->pd, &work_ops, qp);
	if (!qp->qp) {
		user_refund(app->user, RESOURCE_QUEUE_BYTES, qp->charged_bytes);
		return -ENOMEM;
	}
	STAILQ_INIT(&qp->sending);
	STAILQ_INIT(&qp->receiving);
	count_as_user(qp, 1);
	return 0;
}

int queue_pair_create(struct application *app)
{
	struct app_qp *qp = object_create(app, OBJECT_QP, sizeof(*qp));

	if (!qp)
		return -ENOMEM;

	int status = set_up(qp, app);

	if (status < 0) {
		object_free(&qp->object);
		return status;
	}
	app->reply.handle = qp->object.handle;
	app->reply.value = qp->qp->qpn;
	return 0;
}

int queue_pair_check_change(struct application *app)
{
	const struct ibv_qp_attr *attributes = &app->request.modify.attributes;
	int mask = app->request.modify.mask;

	if ((mask & IBV_QP_QKEY) && (attributes->qkey & CONTROLLED_QKEY) && app->user->uid != 0)
		return -EPERM;
	return mask & IBV_QP_AV ? device_find_path(app, &attributes->ah_attr) : 0;
}

int queue_pair_modify(struct application *app)
{
	struct app_qp *qp = object_requested(app, OBJECT_QP);
	int mask = app->request.modify.mask;

	if (!qp || qp->qp->port != device_requested(app))
		return -EINVAL;

	int status = qp_modify(qp->qp, &app->request.modify.attributes, mask,
			       mask & IBV_QP_AV ? &app->path : NULL);

	if (status < 0) {
		log_event("verbs: process %d cannot change its QP: %s", app->pid, error_text());
		return status;
	}
	if (qp->qp->state == IBV_QPS_RESET)
		app->reply.value = work_forget(qp);
	return 0;
}

int queue_pair_query(struct application *app)
{
	const struct app_qp *qp = object_requested(app, OBJECT_QP);

	if (!qp)
		return -EINVAL;
	qp_query(qp->qp, &app->reply.qp.attributes);
	return 0;
}

static struct membership *find_membership(const struct app_qp *qp, const struct in6_addr *group)
{
	struct membership *membership;

	LIST_FOREACH(membership, &qp->groups, link)
		if (ip_equal(&membership->group, group))
			return membership;
	return NULL;
}

static void free_membership(struct application *app, struct membership *membership)
{
	user_refund(app->user, RESOURCE_MULTICAST, 1);
	free(membership);
}

int queue_pair_join(struct application *app)
{
	struct app_qp *qp = object_requested(app, OBJECT_QP);
	const struct in6_addr *group = &app->request.group;

	if (!qp || qp->qp->type != IBV_QPT_UD || !ip_is_multicast(group))
		return -EINVAL;
	if (find_membership(qp, group))
		return 0;
	if (!user_charge(app->user, RESOURCE_MULTICAST, 1))
		return -ENOMEM;

	struct membership *membership = malloc(sizeof(*membership));
	int status = membership ? qp_join_multicast(qp->qp, group) : -ENOMEM;

	if (status < 0) {
		free_membership(app, membership);
		return status;
	}
	membership->group = *group;
	LIST_INSERT_HEAD(&qp->groups, membership, link);
	return 0;
}

int queue_pair_leave(struct application *app)
{
	const struct app_qp *qp = object_requested(app, OBJECT_QP);
	struct membership *membership = qp ? find_membership(qp, &app->request.group) : NULL;

	if (!membership)
		return -EINVAL;
	LIST_REMOVE(membership, link);
	free_membership(app, membership);
	return qp_leave_multicast(qp->qp, &app->request.group);
}

void queue_pair_destroy(struct object *object)
{
	struct app_qp *qp = (struct app_qp *)object;
	struct application *app = object->app;

	qp_destroy(qp->qp);
	app->reply.value = work_forget(qp);
	doorbells_forget(qp);
	for (struct membership *member = LIST_FIRST(&qp->groups), *next; member; member = next) {
		next = LIST_NEXT(member, link);
		free_membership(app, member);
	}
	count_as_user(qp, -1);
	user_refund(app->user, RESOURCE_QUEUE_BYTES, qp->charged_bytes);
	object_free(object);
}
