/*
 * What stands behind a `cm_id`, and how the files of this folder call each other.
 *
 *   calls.c     what users ask for          inbound.c   what peers say
 *   agent.c     states, sending and retries  registry.c  finding agents by identifier and port
 */
#pragma once

#include <sys/queue.h>

#include "dataplane/timer.h"
#include "rdma/wire.h"
#include "roce/cm/message.h"
#include "roce/wire/packet.h"

enum agent_state {
	AGENT_IDLE,
	AGENT_LISTENING,
	AGENT_REQUEST_SENT,
	AGENT_REQUEST_RECEIVED,
	AGENT_REPLY_SENT,
	AGENT_REPLY_RECEIVED,
	AGENT_ESTABLISHED,
	AGENT_DISCONNECTING,
	/* Answers the peer's repeats for a while. */
	AGENT_CLOSED,
};

/* One side of a connection. */
struct side {
	uint32_t id, qpn;
	/* The first that it expects to receive. */
	uint32_t psn;
	/* How often it lets the other side retry after its RNR NAKs. */
	uint8_t rnr_retry_count;
};

struct agent {
	struct cm_id id;
	enum agent_state state;
	bool bound, passive;
	/* Its user has let go, and it only finishes its exchange. */
	bool orphan;
	struct side own, peer;
	uint64_t transaction;
	struct path path;
	enum ibv_mtu path_mtu;
	uint8_t responder_resources, initiator_depth, retry_count;

	/* A listener's limit and load, and a waiting request's listener. */
	unsigned int backlog, waiting;
	struct agent *listener;

	/* The last message, kept to be repeated. */
	uint8_t mad[MAD_BYTES];
	bool unsent;
	uint64_t hold, interval, give_up_at;
	struct timer timer;

	LIST_ENTRY(agent) id_link, peer_link, port_link;
};

static inline struct agent *agent_of(const struct cm_id *id)
{
	return container_of(id, struct agent, id);
}

/* IBTA A11.2: the port space, then the port. */
static inline uint64_t service_id_of(enum cm_service service, uint16_t port)
{
	return (uint64_t)service << 16 | port;
}

/* calls.c */
extern const struct cm_wire roce_cm;

/* agent.c */
/* Whether a new request from `peer` is within the limits on unfinished connections. */
bool agents_have_room(const struct in6_addr *peer);
void agent_enter(struct agent *agent, enum agent_state state);
/*
 * Fills in missing identifiers and enters `state`. States that await an answer repeat the message.
 */
void agent_send(struct agent *agent, struct message *message, enum agent_state state);
void agent_send_again(struct agent *agent);
/* The peer has asked for more time. */
void agent_be_patient(struct agent *agent);
/* Refuses a request or a reply. `offer` may be NULL. */
void agent_reject(struct agent *agent, enum cm_reject_reason reason, const struct cm_offer *offer);
/* Calls the handler, after which the agent may be an orphan. */
void agent_report(struct agent *agent, const struct cm_event *event);
void agent_abandon(struct agent *agent);
void agent_free(struct agent *agent);

/* registry.c */
void cm_registry_add(struct agent *agent);
/* Once a passive agent knows its peer, so that repeated requests find it. */
void cm_registry_add_passive(struct agent *agent);
int cm_registry_bind(struct agent *agent, const struct endpoint *local);
/* Whether another agent's binding stands in the way of listening. */
bool cm_registry_port_is_shared(const struct agent *agent);
void cm_registry_remove(struct agent *agent);
struct agent *cm_registry_find(uint32_t id);
struct agent *cm_registry_find_passive(const struct in6_addr *peer, uint32_t peer_id);
struct agent *cm_registry_find_listener(enum cm_service service, const struct endpoint *local);
void cm_registry_free_all(void);

/* inbound.c */
void cm_receive(struct port *port, const struct packet *packet);

#define MANAGEMENT_QKEY UINT32_C(0x80010000)
