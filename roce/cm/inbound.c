/* What peers' connection managers say to ours (IBTA 12.9). */
#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "rdma/qp.h"
#include "roce/cm/agent.h"

enum { TRANSPORT_RC = 0 };

COUNTER(cm_requests, "Connection requests received")
COUNTER(cm_dropped_malformed, "Datagrams for QP 1 that were no connection message")
COUNTER(cm_dropped_stray, "Connection messages that matched no connection, peer or state")
COUNTER(cm_dropped_overload, "Connection requests dropped at a limit on unfinished connections")

static struct cm_event event_from(enum cm_event_type type, const struct message *message)
{
	struct cm_event event = {
		.type = type,
		.status = (int)message->status,
		.offer = { .qpn = message->qpn,
			   .qkey = message->qkey,
			   .responder_resources = message->initiator_depth,
			   .initiator_depth = message->responder_resources,
			   .retry_count = message->retry_count,
			   .rnr_retry_count = message->rnr_retry_count,
			   .flow_control = message->flow_control,
			   .srq = message->srq,
			   .private_length = message->private_length },
	};

	memcpy(event.offer.private_data, message->private_data, sizeof(message->private_data));
	return event;
}

static void report(struct agent *agent, enum agent_state state, enum cm_event_type type,
		   const struct message *message)
{
	struct cm_event event = event_from(type, message);

	agent_enter(agent, state);
	agent_report(agent, &event);
}

static void take_peer_terms(struct agent *agent, const struct message *message)
{
	agent->peer = (struct side){ .id = message->sender_id,
				     .qpn = message->qpn,
				     .psn = message->psn,
				     .rnr_retry_count = message->rnr_retry_count };
	agent->responder_resources = MIN(message->initiator_depth, QP_READS_MAX);
	agent->initiator_depth = MIN(message->responder_resources, QP_READS_MAX);
}

static struct agent *create_passive(struct port *port, const struct message *request,
				    enum cm_service service)
{
	struct cm_id *id = cm_create(WIRE_ROCE, service, NULL, NULL);
	struct agent *agent = id ? agent_of(id) : NULL;

	if (!agent)
		return NULL;
	id->port = port;
	id->local = (struct endpoint){ request->destination, (uint16_t)request->service_id };
	id->remote = request->source;
	id->traffic_class = request->traffic_class;
	id->ack_timeout = request->ack_timeout;
	agent->transaction = request->transaction;
	agent->path_mtu = request->path_mtu;
	agent->retry_count = request->retry_count;
	agent->path = (struct path){ .source = id->local.ip,
				     .destination = id->remote.ip,
				     .flow_label = request->flow_label };
	take_peer_terms(agent, request);
	if (path_open(&agent->path, port) < 0) {
		agent_free(agent);
		return NULL;
	}
	cm_registry_add_passive(agent);
	agent_enter(agent, AGENT_REQUEST_RECEIVED);
	return agent;
}

/* 0 if there is none. */
static enum cm_reject_reason objection_to(const struct message *request, const struct port *port)
{
	if (request->type == MESSAGE_SIDR_REQ)
		return 0;
	if (request->transport != TRANSPORT_RC || request->qpn <= QPN_MANAGEMENT ||
	    request->qpn == QPN_MULTICAST)
		return CM_REJECT_TRANSPORT;
	if (request->path_mtu >= IBV_MTU_256 && request->path_mtu <= port_path_mtu(port))
		return 0;
	log_event("refused %s: its path MTU of %u does not fit the link MTU of %s, %u; give both "
		  "ends the same MTU",
		  ip_text(&request->source.ip).text, mtu_bytes(request->path_mtu), port->name,
		  port->mtu);
	return CM_REJECT_PATH_MTU;
}

static void take_new_request(struct port *port, const struct message *request)
{
	enum cm_service service = request->type == MESSAGE_REQ ? CM_CONNECTED : CM_DATAGRAM;
	struct endpoint local = { request->destination, (uint16_t)request->service_id };
	struct agent *listener = request->service_id == service_id_of(service, local.port)
					 ? cm_registry_find_listener(service, &local)
					 : NULL;
	bool room = agents_have_room(&request->source.ip) &&
		    (!listener || listener->waiting < listener->backlog);
	struct agent *agent = room ? create_passive(port, request, service) : NULL;

	count(&cm_requests);
	if (!agent) {
		count(&cm_dropped_overload);
		return;
	}

	enum cm_reject_reason objection =
		listener ? objection_to(request, port) : CM_REJECT_NO_LISTENER;
	struct cm_event event = event_from(CM_REQUEST, request);

	if (!listener || objection) {
		agent_reject(agent, objection, NULL);
		agent_abandon(agent);
		return;
	}
	agent->id.handler = listener->id.handler;
	agent->id.context = listener->id.context;
	agent->listener = listener;
	listener->waiting++;
	event.listener = &listener->id;
	agent_report(agent, &event);
}

static void take_request(struct port *port, const struct message *request)
{
	struct agent *agent = cm_registry_find_passive(&request->source.ip, request->sender_id);

	/* A peer that restarted may use an identifier again, but not its transaction too. */
	if (!agent || (agent->state == AGENT_CLOSED && agent->transaction != request->transaction &&
		       agent->peer.psn != request->psn))
		take_new_request(port, request);
	else if (agent->state == AGENT_REPLY_SENT ||
		 (agent->state == AGENT_CLOSED && agent->transaction == request->transaction))
		agent_send_again(agent);
	else if (agent->state == AGENT_REQUEST_RECEIVED && request->type == MESSAGE_REQ)
		agent_send(agent, &(struct message){ .type = MESSAGE_MRA, .answers = ANSWERS_REQ },
			   agent->state);
}

static bool take_reply(struct agent *agent, const struct message *reply)
{
	if (agent->passive || agent->id.service != CM_CONNECTED)
		return false;
	if (agent->state == AGENT_REQUEST_SENT) {
		take_peer_terms(agent, reply);
		report(agent, AGENT_REPLY_RECEIVED, CM_ACCEPTED, reply);
	} else if (agent->state == AGENT_ESTABLISHED) {
		agent_send_again(agent);
	} else if (agent->state == AGENT_CLOSED && !agent->peer.qpn) {
		agent->peer.id = reply->sender_id;
		agent_reject(agent, CM_REJECT_TIMEOUT, NULL);
	}
	return true;
}

static bool take_disconnect_request(struct agent *agent, const struct message *request)
{
	enum agent_state before = agent->state;

	if (request->qpn != agent->own.qpn || !agent->peer.qpn || before < AGENT_REPLY_SENT)
		return false;
	agent->transaction = request->transaction;
	agent_send(agent, &(struct message){ .type = MESSAGE_DREP }, AGENT_CLOSED);
	/* The confirmation was lost, but the peer could not disconnect without having sent it. */
	if (before == AGENT_REPLY_SENT)
		report(agent, AGENT_CLOSED, CM_ESTABLISHED, &(struct message){ 0 });
	if (before != AGENT_CLOSED)
		report(agent, AGENT_CLOSED, CM_DISCONNECTED, &(struct message){ 0 });
	return true;
}

/* Returns false if the message does not fit the agent's state. */
static bool take_answer(struct agent *agent, const struct message *message)
{
	enum agent_state state = agent->state;
	bool datagram = agent->id.service == CM_DATAGRAM;

	if (message->type == MESSAGE_REP)
		return take_reply(agent, message);
	if (message->type == MESSAGE_DREQ)
		return take_disconnect_request(agent, message);
	if (message->type == MESSAGE_RTU && state == AGENT_REPLY_SENT)
		report(agent, AGENT_ESTABLISHED, CM_ESTABLISHED, message);
	else if (message->type == MESSAGE_DREP && state == AGENT_DISCONNECTING)
		report(agent, AGENT_CLOSED, CM_DISCONNECTED, message);
	else if (message->type == MESSAGE_MRA &&
		 (state == AGENT_REQUEST_SENT || state == AGENT_REPLY_SENT))
		agent_be_patient(agent);
	else if (message->type == MESSAGE_REJ && !datagram && state >= AGENT_REQUEST_SENT &&
		 state <= AGENT_ESTABLISHED)
		report(agent, AGENT_CLOSED,
		       state == AGENT_ESTABLISHED ? CM_DISCONNECTED : CM_REJECTED, message);
	else if (message->type == MESSAGE_SIDR_REP && datagram && state == AGENT_REQUEST_SENT)
		report(agent, AGENT_CLOSED,
		       message->status == CM_DATAGRAM_OK ? CM_ESTABLISHED : CM_UNREACHABLE,
		       message);
	else
		return false;
	return true;
}

/* An answer must come from the peer, to our address, and name every identifier that is known. */
static struct agent *addressee_of(const struct message *message)
{
	/* A peer that gives up before our reply does not know our identifier. */
	bool withdraws = message->type == MESSAGE_REJ && message->status == CM_REJECT_TIMEOUT;
	struct agent *agent =
		withdraws && !message->receiver_id
			? cm_registry_find_passive(&message->source.ip, message->sender_id)
			: cm_registry_find(message->receiver_id);

	if (!agent || !agent->path.route || !ip_equal(&agent->id.remote.ip, &message->source.ip) ||
	    !ip_equal(&agent->id.local.ip, &message->destination))
		return NULL;
	return !agent->peer.qpn || agent->peer.id == message->sender_id ? agent : NULL;
}

/* A peer that we have forgotten, perhaps in a restart, would wait a minute for its answer. */
static bool confirm_disconnect(struct port *port, const struct message *request)
{
	struct agent *agent = agents_have_room(&request->source.ip)
				      ? create_passive(port, request, CM_CONNECTED)
				      : NULL;
	struct message reply = { .type = MESSAGE_DREP, .sender_id = request->receiver_id };

	if (agent) {
		agent_send(agent, &reply, AGENT_CLOSED);
		agent_abandon(agent);
	}
	return agent != NULL;
}

/* Returns false for a stray message. */
static bool dispatch(struct port *port, const struct message *message)
{
	bool answerable = port_with_address(&message->destination) == port &&
			  !ip_is_multicast(&message->source.ip);

	if (message->type == MESSAGE_REQ || message->type == MESSAGE_SIDR_REQ) {
		if (answerable)
			take_request(port, message);
		return answerable;
	}
	if (message->type == MESSAGE_DREQ && !cm_registry_find(message->receiver_id))
		return answerable && confirm_disconnect(port, message);

	struct agent *agent = addressee_of(message);

	return agent && take_answer(agent, message);
}

void cm_receive(struct port *port, const struct packet *packet)
{
	const struct deth *deth = (const void *)packet->extensions;
	struct message message;

	if (be32toh(deth->qkey) != MANAGEMENT_QKEY ||
	    (be32toh(deth->source_qpn) & QPN_MASK) != QPN_MANAGEMENT ||
	    packet->payload_length != MAD_BYTES || !message_decode(&message, packet->payload)) {
		count(&cm_dropped_malformed);
		return;
	}
	message.source.ip = packet_source(packet);
	message.destination = packet_destination(packet);

	if (!dispatch(port, &message))
		count(&cm_dropped_stray);
}
