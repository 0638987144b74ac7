#include <errno.h>

#include <rte_jhash.h>

#include "dataplane/random.h"
#include "roce/cm/agent.h"

enum { BUCKETS = 4096, EPHEMERAL_FIRST = 32768, EPHEMERAL_COUNT = 28232 };

LIST_HEAD(bucket, agent);

static struct bucket by_id[BUCKETS], by_peer[BUCKETS], by_port[BUCKETS];

struct agent *cm_registry_find(uint32_t id)
{
	struct agent *agent;

	LIST_FOREACH(agent, &by_id[id % BUCKETS], id_link)
		if (agent->own.id == id)
			break;
	return agent;
}

void cm_registry_add(struct agent *agent)
{
	do
		agent->own.id = random_u32();
	while (agent->own.id == 0 || cm_registry_find(agent->own.id));
	LIST_INSERT_HEAD(&by_id[agent->own.id % BUCKETS], agent, id_link);
}

static struct bucket *peer_bucket(const struct in6_addr *peer, uint32_t peer_id)
{
	return &by_peer[rte_jhash_32b(peer->s6_addr32, 4, peer_id) % BUCKETS];
}

void cm_registry_add_passive(struct agent *agent)
{
	agent->passive = true;
	LIST_INSERT_HEAD(peer_bucket(&agent->id.remote.ip, agent->peer.id), agent, peer_link);
}

struct agent *cm_registry_find_passive(const struct in6_addr *peer, uint32_t peer_id)
{
	struct agent *agent;

	LIST_FOREACH(agent, peer_bucket(peer, peer_id), peer_link)
		if (agent->peer.id == peer_id && ip_equal(&agent->id.remote.ip, peer))
			break;
	return agent;
}

/* Whether `id`'s local address stands for `ip`, which may be a wildcard too. */
static bool takes(const struct cm_id *id, const struct in6_addr *ip)
{
	if (!ip_is_any(&id->local.ip))
		return ip_equal(&id->local.ip, ip);
	return ip_is_v4(&id->local.ip) ? ip_is_v4(ip) : !(id->ipv6_only && ip_is_v4(ip));
}

static bool has_port(const struct agent *agent, enum cm_service service, uint16_t port)
{
	return !agent->orphan && agent->id.service == service && agent->id.local.port == port;
}

static bool conflicts(const struct agent *agent, bool may_share)
{
	const struct cm_id *id = &agent->id;
	const struct agent *other;

	LIST_FOREACH(other, &by_port[id->local.port % BUCKETS], port_link)
		if (other != agent && has_port(other, id->service, id->local.port) &&
		    (takes(id, &other->id.local.ip) || takes(&other->id, &id->local.ip)) &&
		    !(may_share && other->id.reuse_address && other->state != AGENT_LISTENING))
			return true;
	return false;
}

bool cm_registry_port_is_shared(const struct agent *agent)
{
	return conflicts(agent, false);
}

static bool find_free_port(struct agent *agent)
{
	unsigned int start = random_u32() % EPHEMERAL_COUNT;

	for (unsigned int i = 0; i < EPHEMERAL_COUNT; i++) {
		agent->id.local.port = EPHEMERAL_FIRST + (start + i) % EPHEMERAL_COUNT;
		if (!conflicts(agent, false))
			return true;
	}
	return false;
}

int cm_registry_bind(struct agent *agent, const struct endpoint *local)
{
	agent->id.local = *local;
	if (local->port ? conflicts(agent, agent->id.reuse_address) : !find_free_port(agent)) {
		agent->id.local = (struct endpoint){ 0 };
		return -EADDRINUSE;
	}
	agent->bound = true;
	LIST_INSERT_HEAD(&by_port[agent->id.local.port % BUCKETS], agent, port_link);
	return 0;
}

struct agent *cm_registry_find_listener(enum cm_service service, const struct endpoint *local)
{
	struct agent *agent;

	LIST_FOREACH(agent, &by_port[local->port % BUCKETS], port_link)
		if (agent->state == AGENT_LISTENING && has_port(agent, service, local->port) &&
		    takes(&agent->id, &local->ip))
			break;
	return agent;
}

static void disown_requests(struct agent *listener)
{
	struct agent *agent;

	for (unsigned int i = 0; i < BUCKETS; i++)
		LIST_FOREACH(agent, &by_peer[i], peer_link)
			if (agent->listener == listener)
				agent->listener = NULL;
}

void cm_registry_remove(struct agent *agent)
{
	LIST_REMOVE(agent, id_link);
	if (agent->passive)
		LIST_REMOVE(agent, peer_link);
	if (agent->bound)
		LIST_REMOVE(agent, port_link);
	if (agent->waiting > 0)
		disown_requests(agent);
}

void cm_registry_free_all(void)
{
	for (unsigned int i = 0; i < BUCKETS; i++)
		for (struct agent *agent = LIST_FIRST(&by_id[i]), *next; agent; agent = next) {
			next = LIST_NEXT(agent, id_link);
			agent_free(agent);
		}
}
