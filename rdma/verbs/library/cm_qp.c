/* The verbs objects that librdmacm makes and drives for an identifier. */
#include <stdlib.h>

#include <rdma/rdma_verbs.h>

#include "rdma/verbs/library/cm.h"
#include "rdma/verbs/library/queues.h"

/* Open for as long as their session lasts. */
static struct shared_device {
	struct session *session;
	struct ibv_pd *pd;
} shared_devices[VERBS_DEVICES_MAX];

struct ibv_pd *cm_default_pd(unsigned int number)
{
	struct shared_device *device = &shared_devices[number];
	struct session *session = session_current();

	LOCK_SCOPE(&devices_lock);
	if (device->session == session)
		return device->pd;

	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = list && list[number] ? ibv_open_device(list[number]) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;

	ibv_free_device_list(list);
	if (pd)
		*device = (struct shared_device){ session, pd };
	else if (context)
		ibv_close_device(context);
	return pd;
}

/* The domain that a new QP or SRQ of this identifier is in. NULL with errno set. */
static struct ibv_pd *choose_pd(struct rdma_cm_id *id, struct ibv_pd *given)
{
	if (!id->verbs || (given && given->context != id->verbs))
		return fail_null(-EINVAL);
	return given ? given : id->pd;
}

EXPORT struct ibv_context **rdma_get_devices(int *count)
{
	const struct session *session = session_current();
	struct ibv_context **list = session ? calloc(VERBS_DEVICES_MAX + 1, sizeof(void *)) : NULL;
	int found = 0;

	for (unsigned int i = 0; list && i < session->greeting.device_count; i++) {
		const struct ibv_pd *pd = cm_default_pd(i);

		if (pd)
			list[found++] = pd->context;
	}
	if (count)
		*count = found;
	return list;
}

EXPORT void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}

EXPORT int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *attributes, int *mask)
{
	struct verbs_request request = { .command = COMMAND_CM_QP_ATTRIBUTES,
					 .value = attributes->qp_state };
	struct verbs_reply reply;
	int status = object_call(&identifier_of(id)->object, &request, &reply);

	if (status == 0) {
		*attributes = reply.qp.attributes;
		*mask = reply.qp.mask;
	}
	return as_minus_one(status);
}

static int advance(struct rdma_cm_id *id, enum ibv_qp_state state, uint8_t responder_resources,
		   uint8_t initiator_depth)
{
	struct ibv_qp_attr attributes = { .qp_state = state };
	int mask = 0;

	if (rdma_init_qp_attr(id, &attributes, &mask) < 0)
		return -errno;
	if (responder_resources != RDMA_MAX_RESP_RES)
		attributes.max_dest_rd_atomic = responder_resources;
	if (initiator_depth != RDMA_MAX_INIT_DEPTH)
		attributes.max_rd_atomic = initiator_depth;
	return -ibv_modify_qp(id->qp, &attributes, mask);
}

int cm_connect_qp(struct identifier *id, uint8_t responder_resources, uint8_t initiator_depth)
{
	int status = 0;

	for (enum ibv_qp_state state = IBV_QPS_INIT; status == 0 && state <= IBV_QPS_RTS; state++)
		status = advance(&id->rdma, state, responder_resources, initiator_depth);
	return status;
}

void cm_fail_qp(struct identifier *id)
{
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_ERR };

	if (id->rdma.qp)
		ibv_modify_qp(id->rdma.qp, &attributes, IBV_QP_STATE);
}

static void destroy_own_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

static struct ibv_cq *own_cq(struct rdma_cm_id *id, uint32_t depth, struct ibv_cq **cq,
			     struct ibv_comp_channel **channel)
{
	if (!*channel)
		*channel = ibv_create_comp_channel(id->verbs);
	if (*channel && !*cq)
		*cq = ibv_create_cq(id->verbs, (int)MAX(depth, 1), id, *channel, 0);
	return *cq;
}

EXPORT void rdma_destroy_qp(struct rdma_cm_id *id)
{
	if (id->qp)
		ibv_destroy_qp(id->qp);
	id->qp = NULL;
	destroy_own_cq(&id->send_cq, &id->send_cq_channel);
	destroy_own_cq(&id->recv_cq, &id->recv_cq_channel);
}

static int create_qp(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *init)
{
	struct ibv_srq_attr shared = { .max_wr = init->cap.max_recv_wr };

	if (!init->srq)
		init->srq = id->srq;
	if (!init->recv_cq && init->srq)
		ibv_query_srq(init->srq, &shared);
	if (!init->recv_cq)
		init->recv_cq = own_cq(id, shared.max_wr, &id->recv_cq, &id->recv_cq_channel);
	if (!init->send_cq)
		init->send_cq = own_cq(id, MAX(init->cap.max_send_wr, SEND_DEPTH_MIN), &id->send_cq,
				       &id->send_cq_channel);
	if (init->recv_cq && init->send_cq)
		id->qp = ibv_create_qp_ex(id->verbs, init);
	if (!id->qp)
		return -errno;
	if (id->ps != RDMA_PS_UDP)
		return advance(id, IBV_QPS_INIT, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH);

	int status = cm_connect_qp(identifier_of(id), RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH);

	return status < 0 ? status : cm_attach_groups(identifier_of(id));
}

EXPORT int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *init)
{
	if (id->qp)
		return as_minus_one(-EINVAL);
	init->pd = choose_pd(id, init->comp_mask & IBV_QP_INIT_ATTR_PD ? init->pd : NULL);
	if (!init->pd)
		return -1;
	init->comp_mask |= IBV_QP_INIT_ATTR_PD;

	int status = create_qp(id, init);

	if (status < 0)
		rdma_destroy_qp(id);
	else
		id->pd = init->pd;
	return as_minus_one(status);
}

EXPORT int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex extended;

	memset(&extended, 0, sizeof(extended));
	memcpy(&extended, init, sizeof(*init));
	extended.comp_mask = IBV_QP_INIT_ATTR_PD;
	extended.pd = pd;
	if (rdma_create_qp_ex(id, &extended) < 0)
		return -1;
	memcpy(init, &extended, sizeof(*init));
	return 0;
}

EXPORT int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	pd = id->srq ? fail_null(-EINVAL) : choose_pd(id, pd);
	if (!pd || !(id->srq = ibv_create_srq(pd, init)))
		return -1;
	id->pd = pd;
	return 0;
}

EXPORT int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *init)
{
	if ((init->comp_mask & ~(IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE)) ||
	    ((init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) && init->srq_type != IBV_SRQT_BASIC))
		return as_minus_one(-EOPNOTSUPP);
	return rdma_create_srq(id, init->comp_mask & IBV_SRQ_INIT_ATTR_PD ? init->pd : NULL,
			       (struct ibv_srq_init_attr *)init);
}

EXPORT void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq)
		ibv_destroy_srq(id->srq);
	id->srq = NULL;
}
