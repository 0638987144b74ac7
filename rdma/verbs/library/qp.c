/* Creates, changes and destroys queue pairs and shared receive queues. */
#include <stdlib.h>

#include "rdma/verbs/library/domain.h"
#include "rdma/verbs/library/queues.h"

enum {
	UD_OPCODES = 1 << IBV_WR_SEND | 1 << IBV_WR_SEND_WITH_IMM,
	UC_OPCODES = UD_OPCODES | 1 << IBV_WR_RDMA_WRITE | 1 << IBV_WR_RDMA_WRITE_WITH_IMM |
		     1 << IBV_WR_LOCAL_INV | 1 << IBV_WR_BIND_MW,
	RC_OPCODES = UC_OPCODES | 1 << IBV_WR_RDMA_READ | 1 << IBV_WR_SEND_WITH_INV |
		     1 << IBV_WR_ATOMIC_CMP_AND_SWP | 1 << IBV_WR_ATOMIC_FETCH_AND_ADD,
	IWARP_OPCODES = 1 << IBV_WR_SEND | 1 << IBV_WR_SEND_WITH_INV | 1 << IBV_WR_RDMA_WRITE |
			1 << IBV_WR_RDMA_READ | 1 << IBV_WR_LOCAL_INV | 1 << IBV_WR_BIND_MW,
};
static_assert(IBV_QP_EX_WITH_SEND_WITH_INV == 1 << IBV_WR_SEND_WITH_INV,
	      "the extended interface asks for opcodes by the same bits");

static uint32_t payload_bytes(const struct work_queue *queue, size_t header_bytes)
{
	return MIN(queue->ring.stride - header_bytes, (size_t)PAYLOAD_MAX);
}

/* Entries are rounded up to `unit`, and the queue offers all the room that this leaves. */
static bool create_queue(struct session *session, struct work_queue *queue, uint32_t depth,
			 size_t header_bytes, size_t payload, size_t unit, struct ring_place *place)
{
	pthread_spin_init(&queue->lock, PTHREAD_PROCESS_PRIVATE);
	if (!ring_create(session, &queue->ring, depth, roundup(header_bytes + payload, unit),
			 place))
		return false;
	queue->ranges_max = payload_bytes(queue, header_bytes) / sizeof(struct ibv_sge);
	return true;
}

static bool create_receives(struct session *session, struct work_queue *queue, uint32_t depth,
			    uint32_t ranges, struct ring_place *place)
{
	return create_queue(session, queue, depth, sizeof(struct receive_entry),
			    ranges * sizeof(struct ibv_sge), LINE_BYTES / 2, place);
}

static void free_srq(struct srq *srq)
{
	ring_destroy(srq->object.session, &srq->receives.ring);
	free(srq);
}

static int destroy_srq(struct object *object)
{
	struct srq *srq = container_of(object, struct srq, object);
	int status = context_destroy(srq->ibv.context, object);

	if (status == 0)
		free_srq(srq);
	return as_errno(status);
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct session *session = pd_object(pd)->session;
	struct ibv_srq_attr *size = &init->attr;
	struct verbs_request request = {
		.command = COMMAND_CREATE_SRQ,
		.srq.async_channel = context_of(pd->context)->channel.object.handle,
	};
	struct verbs_reply reply;
	int status = -ENOMEM;

	if (size->max_wr < 1 || size->max_wr > QUEUE_DEPTH_MAX || size->max_sge > RANGES_MAX)
		return fail_null(-EINVAL);

	struct srq *srq = calloc(1, sizeof(*srq));

	if (!srq)
		return NULL;
	srq->object =
		(struct object){ .session = session, .kind = OBJECT_SRQ, .destroy = destroy_srq };
	if (create_receives(session, &srq->receives, size->max_wr, size->max_sge,
			    &request.srq.ring))
		status = pd_create(pd, &srq->object, &request, &reply);
	if (status < 0) {
		free_srq(srq);
		return fail_null(status);
	}
	srq->ibv = (struct ibv_srq){ .context = pd->context,
				     .srq_context = init->srq_context,
				     .pd = pd,
				     .handle = reply.handle };
	size->max_wr = ring_depth(&srq->receives.ring);
	size->max_sge = srq->receives.ranges_max;
	return &srq->ibv;
}

EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attributes, int mask)
{
	struct verbs_request request = { .command = COMMAND_ARM_SRQ,
					 .value = attributes->srq_limit };

	if (mask & ~IBV_SRQ_LIMIT)
		return as_errno(-EINVAL);
	return mask ? as_errno(object_call(&srq_of(srq)->object, &request, NULL)) : 0;
}

EXPORT int ibv_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attributes)
{
	const struct srq *srq = srq_of(ibv);
	struct verbs_request request = { .command = COMMAND_QUERY_SRQ };
	struct verbs_reply reply;
	int status = object_call(&srq->object, &request, &reply);

	*attributes = (struct ibv_srq_attr){ ring_depth(&srq->receives.ring),
					     srq->receives.ranges_max, reply.value };
	return as_errno(status);
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return destroy_srq(&srq_of(srq)->object);
}

static struct ibv_qp_cap capacities(const struct qp *qp)
{
	return (struct ibv_qp_cap){
		.max_send_wr = ring_depth(&qp->sends.ring),
		.max_recv_wr = qp->ibv.srq ? 0 : ring_depth(&qp->receives.ring),
		.max_send_sge = qp->sends.ranges_max,
		.max_recv_sge = qp->receives.ranges_max,
		.max_inline_data = qp->inline_max,
	};
}

/* After the daemon has dropped the QP's work, with `taken` receives that it had begun. */
static void forget_work(struct qp *qp, uint32_t taken)
{
	taken += cq_withdraw(cq_of(qp->ibv.recv_cq), qp);
	cq_withdraw(cq_of(qp->ibv.send_cq), qp);
	qp->sends.done = qp->sends.ring.next;
	qp->receives.done = qp->receives.ring.next;
	if (qp->ibv.srq)
		work_queue_free_slots(&srq_of(qp->ibv.srq)->receives, taken);
}

static void free_qp(struct qp *qp)
{
	struct session *session = qp->object.session;

	ring_destroy(session, &qp->sends.ring);
	ring_destroy(session, &qp->receives.ring);
	arena_give(session, qp->signals, sizeof(*qp->signals));
	free(qp);
}

static int destroy_remote(struct qp *qp)
{
	struct verbs_reply reply;

	LOCK_SCOPE(&handles_lock);

	int status = object_destroy_remote(&qp->object, &reply);

	if (status == 0)
		forget_work(qp, reply.value);
	return status;
}

static int destroy_qp(struct object *object)
{
	struct qp *qp = container_of(object, struct qp, object);
	int status = destroy_remote(qp);

	if (status < 0)
		return as_errno(status);
	object_remove(object);
	channel_drop_stale(&context_of(qp->ibv.context)->channel);
	free_qp(qp);
	return 0;
}

static uint32_t opcodes_of(struct ibv_pd *pd, enum ibv_qp_type type)
{
	if (pd_object(pd)->session->iwarp)
		return type == IBV_QPT_RC ? IWARP_OPCODES : 0;
	return type == IBV_QPT_RC   ? RC_OPCODES
	       : type == IBV_QPT_UC ? UC_OPCODES
	       : type == IBV_QPT_UD ? UD_OPCODES
				    : 0;
}

static int check_init(struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
	const struct ibv_qp_cap *cap = &init->cap;

	if (!opcodes_of(pd, init->qp_type))
		return -EOPNOTSUPP;
	if (!init->send_cq || !init->recv_cq || cap->max_send_wr > QUEUE_DEPTH_MAX ||
	    cap->max_send_sge > RANGES_MAX || cap->max_inline_data > PAYLOAD_MAX ||
	    (!init->srq && (cap->max_recv_wr > QUEUE_DEPTH_MAX || cap->max_recv_sge > RANGES_MAX)))
		return -EINVAL;
	return 0;
}

static bool create_rings(struct qp *qp, const struct ibv_qp_cap *cap, struct qp_request *request)
{
	struct session *session = qp->object.session;
	size_t payload = MAX(cap->max_send_sge * sizeof(struct ibv_sge), cap->max_inline_data);

	qp->signals = arena_take(session, sizeof(*qp->signals));
	if (!qp->signals ||
	    !create_queue(session, &qp->sends, MAX(cap->max_send_wr, SEND_DEPTH_MIN),
			  sizeof(struct send_entry), payload, LINE_BYTES, &request->sends))
		return false;
	request->signals = arena_offset(session, qp->signals);
	qp->inline_max = payload_bytes(&qp->sends, sizeof(struct send_entry));
	return qp->ibv.srq || create_receives(session, &qp->receives, cap->max_recv_wr,
					      cap->max_recv_sge, &request->receives);
}

static int create_remote(struct qp *qp, const struct ibv_qp_cap *cap)
{
	struct ibv_qp *ibv = &qp->ibv;
	struct verbs_request request = {
		.command = COMMAND_CREATE_QP,
		.iwarp = qp->object.session->iwarp,
		.qp = { .async_channel = context_of(ibv->context)->channel.object.handle,
			.type = ibv->qp_type,
			.send_cq = ibv->send_cq->handle,
			.receive_cq = ibv->recv_cq->handle,
			.srq = ibv->srq ? ibv->srq->handle : 0 },
	};
	struct verbs_reply reply;

	if (!create_rings(qp, cap, &request.qp))
		return -ENOMEM;
	LOCK_SCOPE(&handles_lock);

	int status = pd_create(ibv->pd, &qp->object, &request, &reply);

	ibv->handle = reply.handle;
	ibv->qp_num = reply.value;
	return status;
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	int status = check_init(pd, init);
	struct qp *qp = status < 0 ? fail_null(status) : calloc(1, sizeof(*qp));

	if (!qp)
		return NULL;
	qp->ibv = (struct ibv_qp){
		.context = pd->context,
		.qp_context = init->qp_context,
		.pd = pd,
		.send_cq = init->send_cq,
		.recv_cq = init->recv_cq,
		.srq = init->srq,
		.state = IBV_QPS_RESET,
		.qp_type = init->qp_type,
	};
	qp->object = (struct object){ .session = pd_object(pd)->session,
				      .kind = OBJECT_QP,
				      .destroy = destroy_qp };
	qp->opcodes = opcodes_of(pd, init->qp_type);
	qp->implied_flags = init->sq_sig_all ? IBV_SEND_SIGNALED : 0;
	status = create_remote(qp, &init->cap);
	if (status < 0) {
		free_qp(qp);
		return fail_null(status);
	}
	init->cap = capacities(qp);
	return &qp->ibv;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context UNUSED,
				   struct ibv_qp_init_attr_ex *init)
{
	const uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
			       IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	bool is_extended = init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;

	if (init->comp_mask & ~known)
		return fail_null(-EOPNOTSUPP);
	if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !init->pd)
		return fail_null(-EINVAL);
	if (((init->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) && init->create_flags) ||
	    (is_extended &&
	     (init->send_ops_flags & ~(uint64_t)opcodes_of(init->pd, init->qp_type))))
		return fail_null(-EOPNOTSUPP);

	/* The extended attributes begin with the plain ones. */
	struct ibv_qp *qp = ibv_create_qp(init->pd, (struct ibv_qp_init_attr *)init);

	if (qp && is_extended) {
		qp_of(qp)->is_extended = true;
		post_install_extended(&qp_of(qp)->extended);
	}
	return qp;
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return qp_of(qp)->is_extended ? &qp_of(qp)->extended : NULL;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	return destroy_qp(&qp_of(qp)->object);
}

EXPORT int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attributes, int mask)
{
	struct verbs_request request = { .command = COMMAND_MODIFY_QP,
					 .device = context_of(ibv->context)->device,
					 .modify.mask = mask };
	struct verbs_reply reply;

	/* An older program's struct ends before the last field. */
	memcpy(&request.modify.attributes, attributes, offsetof(struct ibv_qp_attr, rate_limit));

	int status = object_call(&qp_of(ibv)->object, &request, &reply);

	if (status == 0 && (mask & IBV_QP_STATE)) {
		ibv->state = attributes->qp_state;
		if (ibv->state == IBV_QPS_RESET)
			forget_work(qp_of(ibv), reply.value);
	}
	return as_errno(status);
}

EXPORT int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attributes, int mask UNUSED,
			struct ibv_qp_init_attr *init)
{
	const struct qp *qp = qp_of(ibv);
	struct verbs_request request = { .command = COMMAND_QUERY_QP };
	struct verbs_reply reply;
	int status = object_call(&qp->object, &request, &reply);

	if (status < 0)
		return as_errno(status);
	*attributes = reply.qp.attributes;
	attributes->cap = capacities(qp);
	ibv->state = attributes->qp_state;
	*init = (struct ibv_qp_init_attr){
		.qp_context = ibv->qp_context,
		.send_cq = ibv->send_cq,
		.recv_cq = ibv->recv_cq,
		.srq = ibv->srq,
		.cap = attributes->cap,
		.qp_type = ibv->qp_type,
		.sq_sig_all = qp->implied_flags != 0,
	};
	return 0;
}

/* Only a Write's last byte is known to be stored last. */
EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp UNUSED, enum ibv_wr_opcode opcode UNUSED,
				      uint32_t flags UNUSED)
{
	return 0;
}

static int change_group(struct ibv_qp *qp, enum verbs_command command, const union ibv_gid *group)
{
	struct verbs_request request = { .command = command };

	memcpy(&request.group, group, sizeof(request.group));
	return as_errno(object_call(&qp_of(qp)->object, &request, NULL));
}

EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *group, uint16_t lid UNUSED)
{
	return change_group(qp, COMMAND_ATTACH_MULTICAST, group);
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *group, uint16_t lid UNUSED)
{
	return change_group(qp, COMMAND_DETACH_MULTICAST, group);
}

void qp_install(struct verbs_context *verbs)
{
	verbs->create_qp_ex = create_qp_ex;
}
