/* The calls of `roce/cm.h`. */
#include <errno.h>
#include <stdlib.h>

#include "dataplane/random.h"
#include "roce/cm/agent.h"
#include "roce/qp.h"

enum {
	BACKLOG_MAX = 1024,
	/* 0.54 s, as Linux has it. */
	ACK_TIMEOUT_DEFAULT = 17,
	RETRY_MAX = 7,
	/* 0.64 ms for a peer that never gives up; else the longest, 655 ms. */
	RNR_TIMER_SHORT = 12,
	RNR_TIMER_LONGEST = 0,
	FLOW_LABELS = 1 << 20,
};

struct cm_id *cm_create(enum cm_service service,
			void (*handler)(struct cm_id *, const struct cm_event *), void *context)
{
	struct agent *agent = malloc(sizeof(*agent));

	if (!agent)
		return NULL;
	*agent = (struct agent){
		.id = { .handler = handler,
			.context = context,
			.service = service,
			.ack_timeout = ACK_TIMEOUT_DEFAULT },
		.own.psn = random_u32() & PSN_MASK,
	};
	cm_registry_add(agent);
	return &agent->id;
}

void cm_destroy(struct cm_id *id)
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
		agent_reject(agent, REJECT_BY_CONSUMER, NULL);
		break;
	default:
		cm_disconnect(id);
	}
	agent_abandon(agent);
}

int cm_bind(struct cm_id *id, const struct endpoint *local)
{
	struct port *port = port_with_address(&local->ip);
	int result;

	if (agent_of(id)->bound || agent_of(id)->state != AGENT_IDLE)
		return -EINVAL;
	if (!port && !ip_is_any(&local->ip))
		return -EADDRNOTAVAIL;
	result = cm_registry_bind(agent_of(id), local);
	id->port = result == 0 ? port : NULL;
	return result;
}

static int bind_if_needed(struct cm_id *id, const struct in6_addr *ip)
{
	return agent_of(id)->bound ? 0 : cm_bind(id, &(struct endpoint){ .ip = *ip });
}

int cm_listen(struct cm_id *id, unsigned int backlog)
{
	struct agent *agent = agent_of(id);
	struct in6_addr any = ip_from_v4(&(struct in_addr){ INADDR_ANY });
	int result = bind_if_needed(id, &any);

	if (result < 0)
		return result;
	if ((agent->state != AGENT_IDLE && agent->state != AGENT_LISTENING) || agent->path.route)
		return -EINVAL;
	if (cm_registry_port_is_shared(agent))
		return -EADDRINUSE;
	agent->backlog = backlog ? MIN(backlog, BACKLOG_MAX) : BACKLOG_MAX;
	agent_enter(agent, AGENT_LISTENING);
	return 0;
}

/* As in Linux, "this host" is the first address of the first device. */
static struct in6_addr without_loopback(const struct in6_addr *ip)
{
	bool loopback = ip_is_v4(ip) ? ip_bytes(ip)[0] == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(ip);
	const struct port_address *addresses = port_at(0)->addresses;

	for (unsigned int i = 0; (loopback || ip_is_any(ip)) && i < PORT_ADDRESSES_MAX; i++)
		if (addresses[i].used && ip_is_v4(&addresses[i].cidr.ip) == ip_is_v4(ip))
			return addresses[i].cidr.ip;
	return *ip;
}

int cm_resolve(struct cm_id *id, const struct endpoint *remote)
{
	struct agent *agent = agent_of(id);
	struct path path = { .source = id->local.ip, .destination = without_loopback(&remote->ip) };
	struct port *port = id->port ? id->port : port_toward(&path.destination, &path.source);

	if (agent->state != AGENT_IDLE || agent->path.route)
		return -EINVAL;
	if (!port)
		return -ENETUNREACH;

	int result = bind_if_needed(id, &path.source);

	if (result == 0)
		result = path_open(&path, port);
	if (result < 0)
		return result;
	path.flow_label = 1 + random_u32() % (FLOW_LABELS - 1);
	agent->path = path;
	agent->path_mtu = port_path_mtu(port);
	id->port = port;
	id->local.ip = path.source;
	id->remote = (struct endpoint){ path.destination, remote->port };
	return 0;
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

int cm_connect(struct cm_id *id, const struct cm_offer *offer)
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

	if (agent->state != AGENT_IDLE || !agent->path.route ||
	    make_offer(agent, offer, &request) < 0)
		return -EINVAL;
	agent->retry_count = request.retry_count;
	agent->transaction = random_u64();
	agent_send(agent, &request, AGENT_REQUEST_SENT);
	return 0;
}

int cm_accept(struct cm_id *id, const struct cm_offer *offer)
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

int cm_reject(struct cm_id *id, const struct cm_offer *offer)
{
	struct agent *agent = agent_of(id);
	enum message_type type = id->service == CM_DATAGRAM ? MESSAGE_SIDR_REP : MESSAGE_REJ;

	if ((agent->state != AGENT_REQUEST_RECEIVED && agent->state != AGENT_REPLY_RECEIVED) ||
	    offer->private_length > message_private_room(type))
		return -EINVAL;
	agent_reject(agent, REJECT_BY_CONSUMER, offer);
	return 0;
}

int cm_establish(struct cm_id *id)
{
	if (agent_of(id)->state != AGENT_REPLY_RECEIVED)
		return -EINVAL;
	agent_send(agent_of(id), &(struct message){ .type = MESSAGE_RTU }, AGENT_ESTABLISHED);
	return 0;
}

int cm_notify_traffic(struct cm_id *id)
{
	if (agent_of(id)->state != AGENT_REPLY_SENT)
		return agent_of(id)->state == AGENT_ESTABLISHED ? -EISCONN : -EINVAL;
	/* The peer answers a repeated reply with its confirmation, and the event follows. */
	agent_send_again(agent_of(id));
	return 0;
}

int cm_disconnect(struct cm_id *id)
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

static int datagram_attributes(struct ibv_qp_attr *attributes)
{
	attributes->qkey = CM_DATAGRAM_QKEY;
	if (attributes->qp_state == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
	return attributes->qp_state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0;
}

static int connected_attributes(const struct agent *agent, struct ibv_qp_attr *attributes,
				const struct path *path)
{
	if (attributes->qp_state == IBV_QPS_INIT) {
		attributes->qp_access_flags =
			IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	}
	if (attributes->qp_state == IBV_QPS_RTS) {
		attributes->sq_psn = agent->peer.psn;
		attributes->timeout = agent->id.ack_timeout;
		attributes->retry_cnt = agent->retry_count;
		attributes->rnr_retry = agent->peer.rnr_retry_count;
		attributes->max_rd_atomic = agent->initiator_depth;
		return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		       IBV_QP_MAX_QP_RD_ATOMIC;
	}
	attributes->path_mtu = agent->path_mtu;
	attributes->dest_qp_num = agent->peer.qpn;
	attributes->rq_psn = agent->own.psn;
	attributes->max_dest_rd_atomic = agent->responder_resources;
	attributes->min_rnr_timer =
		(agent->passive ? agent->peer : agent->own).rnr_retry_count == RETRY_MAX
			? RNR_TIMER_SHORT
			: RNR_TIMER_LONGEST;
	attributes->ah_attr = (struct ibv_ah_attr){
		.grh = { .flow_label = path->flow_label, .traffic_class = path->traffic_class },
		.is_global = 1,
		.port_num = 1,
	};
	memcpy(&attributes->ah_attr.grh.dgid, &path->destination, sizeof(path->destination));
	for (unsigned int i = 0; i < PORT_ADDRESSES_MAX; i++)
		if (agent->id.port->addresses[i].used &&
		    ip_equal(&agent->id.port->addresses[i].cidr.ip, &path->source))
			attributes->ah_attr.grh.sgid_index = i;
	return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

int cm_qp_attributes(const struct cm_id *id, struct ibv_qp_attr *attributes, int *mask,
		     struct path *path)
{
	const struct agent *agent = agent_of(id);
	enum ibv_qp_state state = attributes->qp_state;

	if (state < IBV_QPS_INIT || state > IBV_QPS_RTS ||
	    (state != IBV_QPS_INIT && id->service == CM_CONNECTED && !agent->peer.qpn))
		return -EINVAL;
	*attributes = (struct ibv_qp_attr){ .qp_state = state, .port_num = 1 };
	*path = agent->path;
	path->traffic_class = id->traffic_class;
	path->route = NULL;
	*mask = IBV_QP_STATE |
		(id->service == CM_DATAGRAM ? datagram_attributes(attributes)
					    : connected_attributes(agent, attributes, path));
	return 0;
}
