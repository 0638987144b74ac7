/* The calls of `rdma/cm.h`. */
#include <errno.h>
#include <stdlib.h>

#include "dataplane/random.h"
#include "rdma/qp.h"
#include "roce/cm/agent.h"

enum {
	RETRY_MAX = 7,
	/* 0.64 ms for a peer that never gives up; else the longest, 655 ms. */
	RNR_TIMER_SHORT = 12,
	RNR_TIMER_LONGEST = 0,
	FLOW_LABELS = 1 << 20,
};

static struct cm_id *create(enum cm_service service __rte_unused)
{
	struct agent *agent = calloc(1, sizeof(*agent));

	if (!agent)
		return NULL;
	agent->own.psn = random_u32() & PSN_MASK;
	cm_registry_add(agent);
	return &agent->id;
}

static void destroy(struct cm_id *id)
{
	struct agent *agent = agent_of(id);

	switch (agent->state) {
	case AGENT_IDLE:
	case AGENT_LISTENING:
		agent_free(agent);
		return;
	case AGENT_REQUEST_SENT:
		/* A late reply is rejected when it comes. */
		agent->unsent = false;
		agent_enter(agent, AGENT_CLOSED);
		break;
	case AGENT_REQUEST_RECEIVED:
	case AGENT_REPLY_RECEIVED:
		agent_reject(agent, CM_REJECT_BY_USER, NULL);
		break;
	default:
		cm_disconnect(id);
	}
	agent_abandon(agent);
}

static int bind_to(struct cm_id *id, const struct endpoint *local)
{
	return cm_registry_bind(agent_of(id), local);
}

static int start_listening(struct cm_id *id, unsigned int backlog)
{
	struct agent *agent = agent_of(id);

	if (cm_registry_port_is_shared(agent))
		return -EADDRINUSE;
	agent->backlog = backlog;
	agent_enter(agent, AGENT_LISTENING);
	return 0;
}

static int resolve(struct cm_id *id, struct port *port, struct path path)
{
	int result = path_open(&path, port);

	path.flow_label = 1 + random_u32() % (FLOW_LABELS - 1);
	agent_of(id)->path = path;
	agent_of(id)->path_mtu = port_path_mtu(port);
	return result;
}

/* Takes our side's terms from `offer`, and puts them in `message`. */
static int make_offer(struct agent *agent, const struct cm_offer *offer, struct message *message)
{
	if (offer->private_length > message_private_room(message->type))
		return -EINVAL;
	message->qpn = agent->own.qpn = offer->qpn;
	message->qkey = offer->qkey;
	message->psn = agent->own.psn;
	message->responder_resources = agent->responder_resources =
		MIN(offer->responder_resources, QP_READS_MAX);
	message->initiator_depth = agent->initiator_depth =
		MIN(offer->initiator_depth, QP_READS_MAX);
	message->rnr_retry_count = agent->own.rnr_retry_count =
		MIN(offer->rnr_retry_count, RETRY_MAX);
	message->flow_control = offer->flow_control;
	message->srq = offer->srq;
	message->private_length = offer->private_length;
	memcpy(message->private_data, offer->private_data, offer->private_length);
	return 0;
}

static int send_request(struct cm_id *id, const struct cm_offer *offer)
{
	struct agent *agent = agent_of(id);
	struct message request = {
		.type = id->service == CM_DATAGRAM ? MESSAGE_SIDR_REQ : MESSAGE_REQ,
		.service_id = service_id_of(id->service, id->remote.port),
		.flow_label = agent->path.flow_label,
		.retry_count = MIN(offer->retry_count, RETRY_MAX),
		.path_mtu = agent->path_mtu,
		.traffic_class = id->traffic_class,
		.ack_timeout = id->ack_timeout,
		.source = id->local,
		.destination = id->remote.ip,
	};

	if (agent->state != AGENT_IDLE || make_offer(agent, offer, &request) < 0)
		return -EINVAL;
	agent->retry_count = request.retry_count;
	agent->transaction = random_u64();
	agent_send(agent, &request, AGENT_REQUEST_SENT);
	return 0;
}

static int send_reply(struct cm_id *id, const struct cm_offer *offer)
{
	struct agent *agent = agent_of(id);
	bool datagram = id->service == CM_DATAGRAM;
	struct message reply = { .type = datagram ? MESSAGE_SIDR_REP : MESSAGE_REP,
				 .service_id = service_id_of(id->service, id->local.port) };

	if (agent->state != AGENT_REQUEST_RECEIVED || make_offer(agent, offer, &reply) < 0)
		return -EINVAL;
	agent_send(agent, &reply, datagram ? AGENT_CLOSED : AGENT_REPLY_SENT);
	return 0;
}

static int reject(struct cm_id *id, const struct cm_offer *offer)
{
	struct agent *agent = agent_of(id);
	enum message_type type = id->service == CM_DATAGRAM ? MESSAGE_SIDR_REP : MESSAGE_REJ;

	if ((agent->state != AGENT_REQUEST_RECEIVED && agent->state != AGENT_REPLY_RECEIVED) ||
	    offer->private_length > message_private_room(type))
		return -EINVAL;
	agent_reject(agent, CM_REJECT_BY_USER, offer);
	return 0;
}

static int establish(struct cm_id *id)
{
	if (agent_of(id)->state != AGENT_REPLY_RECEIVED)
		return -EINVAL;
	agent_send(agent_of(id), &(struct message){ .type = MESSAGE_RTU }, AGENT_ESTABLISHED);
	return 0;
}

static int notify_traffic(struct cm_id *id)
{
	if (agent_of(id)->state != AGENT_REPLY_SENT)
		return agent_of(id)->state == AGENT_ESTABLISHED ? -EISCONN : -EINVAL;
	/* The peer answers a repeated reply with its confirmation, and the event follows. */
	agent_send_again(agent_of(id));
	return 0;
}

static int disconnect(struct cm_id *id)
{
	struct agent *agent = agent_of(id);

	if (agent->state == AGENT_DISCONNECTING || agent->state == AGENT_CLOSED)
		return 0;
	if (agent->state != AGENT_ESTABLISHED && agent->state != AGENT_REPLY_SENT)
		return -EINVAL;
	agent->transaction = random_u64();
	agent_send(agent, &(struct message){ .type = MESSAGE_DREQ, .qpn = agent->peer.qpn },
		   AGENT_DISCONNECTING);
	return 0;
}

static bool terms(const struct cm_id *id, struct ibv_qp_attr *attributes)
{
	const struct agent *agent = agent_of(id);

	attributes->sq_psn = agent->peer.psn;
	attributes->retry_cnt = agent->retry_count;
	attributes->rnr_retry = agent->peer.rnr_retry_count;
	attributes->max_rd_atomic = agent->initiator_depth;
	attributes->path_mtu = agent->path_mtu;
	attributes->dest_qp_num = agent->peer.qpn;
	attributes->rq_psn = agent->own.psn;
	attributes->max_dest_rd_atomic = agent->responder_resources;
	attributes->min_rnr_timer =
		(agent->passive ? agent->peer : agent->own).rnr_retry_count == RETRY_MAX
			? RNR_TIMER_SHORT
			: RNR_TIMER_LONGEST;
	attributes->ah_attr.grh.flow_label = agent->path.flow_label;
	return agent->peer.qpn != 0;
}

const struct cm_wire roce_cm = {
	.create = create,
	.destroy = destroy,
	.bind = bind_to,
	.listen = start_listening,
	.resolve = resolve,
	.connect = send_request,
	.accept = send_reply,
	.reject = reject,
	.establish = establish,
	.notify_traffic = notify_traffic,
	.disconnect = disconnect,
	.terms = terms,
	.stop = cm_registry_free_all,
};
