#include "roce/cm/agent.h"

#include <errno.h>
#include <stdlib.h>

#include <rte_jhash.h>

#include "dataplane/counter.h"
#include "roce/transport/transmit.h"

enum {
	HALF_OPEN_MAX = 8192,
	HALF_OPEN_PER_PEER_MAX = 1024,
	PEER_BUCKETS = 4096,
	ORPHANS_MAX = 8192
};

/* For a message that could not leave, mostly for want of a neighbour. */
#define HOLD_FIRST MILLISECOND
#define HOLD_LONGEST (128 * MILLISECOND)
#define RETRY_FIRST (250 * MILLISECOND)
#define RETRY_LONGEST (2 * SECOND)
#define ANSWER_TIME (20 * SECOND)
#define PATIENT_ANSWER_TIME (120 * SECOND)
/* Two of Linux's repeats. */
#define LINGER_TIME (10 * SECOND)

COUNTER(cm_messages_repeated, "Connection messages sent again")
COUNTER(cm_timeouts, "Connection exchanges given up for lack of an answer")

static unsigned int half_open, half_open_by_peer[PEER_BUCKETS], orphans;

/* Peers that share a bucket share its limit. */
static unsigned int *peer_count(const struct in6_addr *peer)
{
	return &half_open_by_peer[rte_jhash_32b(peer->s6_addr32, 4, 0) % PEER_BUCKETS];
}

bool agents_have_room(const struct in6_addr *peer)
{
	return half_open < HALF_OPEN_MAX && *peer_count(peer) < HALF_OPEN_PER_PEER_MAX;
}

static bool is_half_open(enum agent_state state)
{
	return state == AGENT_REQUEST_RECEIVED || state == AGENT_REPLY_SENT;
}

static bool awaits_answer(const struct agent *agent)
{
	return agent->state == AGENT_REQUEST_SENT || agent->state == AGENT_REPLY_SENT ||
	       agent->state == AGENT_DISCONNECTING;
}

static void timer_fired(struct timer *timer);

static void plan_next_step(struct agent *agent)
{
	if (agent->unsent)
		timer_arm(&agent->timer, agent->hold, timer_fired);
	else if (awaits_answer(agent))
		timer_arm(&agent->timer, agent->interval, timer_fired);
	else if (agent->orphan)
		timer_arm(&agent->timer, orphans < ORPHANS_MAX ? LINGER_TIME : 0, timer_fired);
	else
		timer_cancel(&agent->timer);
}

void agent_enter(struct agent *agent, enum agent_state state)
{
	int change = is_half_open(state) - is_half_open(agent->state);

	half_open += change;
	*peer_count(&agent->id.remote.ip) += change;
	if (agent->listener && state != AGENT_REQUEST_RECEIVED) {
		agent->listener->waiting--;
		agent->listener = NULL;
	}
	agent->state = state;
	plan_next_step(agent);
}

void agent_send_again(struct agent *agent)
{
	static uint32_t psn;
	struct buffer mad = buffer_of_bytes(agent->mad, MAD_BYTES);
	struct outgoing packet = {
		.opcode = SERVICE_UD | OP_SEND_ONLY,
		.qpn = QPN_MANAGEMENT,
		.psn = psn++ & PSN_MASK,
		.payload = &mad,
		.length = MAD_BYTES,
		.extensions.deth = { htobe32(MANAGEMENT_QKEY), htobe32(QPN_MANAGEMENT) },
	};
	struct envelope envelope;

	envelope_prepare(&envelope, agent->id.port, &agent->path, QPN_MANAGEMENT);
	agent->unsent = transmit(lane_to(agent->id.port), NULL, &envelope, agent->path.route,
				 &packet) != TRANSMIT_DONE;
	/* The peer's repeats must not put off the end of an exchange. */
	if (agent->unsent || !timer_armed(&agent->timer))
		plan_next_step(agent);
}

void agent_send(struct agent *agent, struct message *message, enum agent_state state)
{
	message->transaction = agent->transaction;
	if (!message->sender_id)
		message->sender_id = agent->own.id;
	message->receiver_id = agent->peer.id;
	message->guid = port_guid(agent->id.port);
	message_encode(message, agent->mad);
	agent->hold = HOLD_FIRST;
	agent->interval = RETRY_FIRST;
	agent->give_up_at = core_now() + ANSWER_TIME;
	agent->unsent = false;
	agent_enter(agent, state);
	agent_send_again(agent);
}

void agent_be_patient(struct agent *agent)
{
	if (agent->interval < RETRY_LONGEST * 2)
		agent->give_up_at = core_now() + PATIENT_ANSWER_TIME;
	agent->interval = RETRY_LONGEST * 2;
}

void agent_reject(struct agent *agent, enum cm_reject_reason reason, const struct cm_offer *offer)
{
	struct message message = {
		.type = MESSAGE_REJ,
		.status = reason,
		.answers = agent->state == AGENT_REQUEST_RECEIVED ? ANSWERS_REQ
			   : agent->state == AGENT_REPLY_RECEIVED ? ANSWERS_REP
								  : ANSWERS_OTHER,
	};

	if (agent->id.service == CM_DATAGRAM) {
		message.type = MESSAGE_SIDR_REP;
		message.status = reason == CM_REJECT_NO_LISTENER ? CM_DATAGRAM_NO_LISTENER
								 : CM_DATAGRAM_REJECTED;
		message.service_id = service_id_of(CM_DATAGRAM, agent->id.local.port);
	}
	if (offer) {
		message.private_length = offer->private_length;
		memcpy(message.private_data, offer->private_data, sizeof(message.private_data));
	}
	agent_send(agent, &message, AGENT_CLOSED);
}

void agent_report(struct agent *agent, const struct cm_event *event)
{
	if (!agent->orphan)
		agent->id.handler(&agent->id, event);
}

static void give_up(struct agent *agent)
{
	struct cm_event event = {
		.type = agent->state == AGENT_DISCONNECTING ? CM_DISCONNECTED : CM_UNREACHABLE,
		.status = -ETIMEDOUT,
	};

	count(&cm_timeouts);
	agent->unsent = false;
	agent_enter(agent, AGENT_CLOSED);
	agent_report(agent, &event);
}

static bool has_no_neighbour(const struct agent *agent)
{
	return route_hop(agent->path.route).kind == HOP_UNKNOWN &&
	       !route_is_young(agent->path.route) && agent->interval >= RETRY_LONGEST / 2;
}

static void timer_fired(struct timer *timer)
{
	struct agent *agent = container_of(timer, struct agent, timer);
	bool crowded = agent->orphan && orphans >= ORPHANS_MAX;

	if (crowded || (agent->orphan && !agent->unsent && !awaits_answer(agent))) {
		agent_free(agent);
	} else if (awaits_answer(agent) &&
		   (core_now() >= agent->give_up_at || has_no_neighbour(agent))) {
		give_up(agent);
	} else {
		if (agent->unsent) {
			agent->hold = MIN(2 * agent->hold, HOLD_LONGEST);
		} else {
			count(&cm_messages_repeated);
			route_refresh(agent->path.route);
			agent->interval *= agent->interval < RETRY_LONGEST ? 2 : 1;
		}
		agent_send_again(agent);
	}
}

void agent_abandon(struct agent *agent)
{
	agent->orphan = true;
	orphans++;
	plan_next_step(agent);
}

void agent_free(struct agent *agent)
{
	agent_enter(agent, AGENT_IDLE);
	timer_cancel(&agent->timer);
	orphans -= agent->orphan;
	cm_registry_remove(agent);
	path_close(&agent->path);
	free(agent);
}
