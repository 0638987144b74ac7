#include "nfs-offload/rpc/budget.h"

#include <pthread.h>
#include <stdlib.h>

#include <rte_jhash.h>

#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "dataplane/random.h"
#include "nfs-offload/rpc/server.h"

COUNTER(rpc_host_waits, "Times that a connection waited because its address held its whole budget")
COUNTER(rpc_host_refusals, "Connections refused because their address had too many")

#define LINK_BUDGET_MAX (16 * MIB)

enum { BUCKETS = 4096 };

static struct {
	pthread_mutex_t lock;
	uint32_t seed;
	LIST_HEAD(bucket, host) buckets[BUCKETS];
} hosts = { .lock = PTHREAD_MUTEX_INITIALIZER };

size_t link_budget;
static size_t host_budget;

void budgets_start(void)
{
	hosts.seed = random_u32();
	rpc_fit_cache(SIZE_MAX);
}

/* Twice a link's, so that a client can reconnect beside its own dead connection. */
void rpc_fit_cache(uint64_t cache_bytes)
{
	host_budget = cache_bytes / 4;
	link_budget = MIN(host_budget / 2, LINK_BUDGET_MAX);
}

static size_t budget_for(struct link *link)
{
	return link_is_stranger(link) ? MIN(host_budget, STRANGER_BUDGET) : host_budget;
}

/* With the table's lock. NULL when memory is out. */
static struct host *find_or_add(const struct in6_addr *ip)
{
	uint32_t hash = rte_jhash_32b(ip->s6_addr32, RTE_DIM(ip->s6_addr32), hosts.seed);
	struct bucket *bucket = &hosts.buckets[hash % BUCKETS];
	struct host *host;

	LIST_FOREACH(host, bucket, sibling)
		if (ip_equal(&host->ip, ip))
			return host;
	host = calloc(1, sizeof(*host));
	if (!host)
		return NULL;
	host->ip = *ip;
	TAILQ_INIT(&host->askers);
	LIST_INSERT_HEAD(bucket, host, sibling);
	return host;
}

bool budget_join(struct link *link, unsigned int limit)
{
	if (link_is_stranger(link))
		limit = MIN(limit, STRANGER_LINKS_MAX);
	pthread_mutex_lock(&hosts.lock);
	struct host *host = find_or_add(&link->rpc.peer.ip);

	if (host && (!host->link_count || host->link_count < limit)) {
		host->link_count++;
		link->host = host;
		link->granted = 0;
	}
	pthread_mutex_unlock(&hosts.lock);
	if (host && !link->host) {
		count(&rpc_host_refusals);
		log_event("refused a connection from %s: it has %u already",
			  ip_text(&link->rpc.peer.ip).text, limit);
	}
	return link->host;
}

static bool has_room(const struct host *host, size_t bytes)
{
	return !host->granted || host->granted + bytes <= host->budget;
}

static void take_gift(struct task *task);

/* With the host's lock. Serves those who ask, in order. */
static void hand_on(struct host *host)
{
	struct link *link;

	while ((link = TAILQ_FIRST(&host->askers)) && has_room(host, link->wanted)) {
		TAILQ_REMOVE(&host->askers, link, asker);
		host->granted += link->wanted;
		link->gift = link->wanted;
		link->wanted = 0;
		rpc_connection_get(&link->rpc);
		core_post(link->rpc.core, &link->giving, take_gift);
	}
	atomic_store_explicit(&host->has_askers, link != NULL, memory_order_relaxed);
	atomic_store_explicit(&host->overdrawn, host->granted / 2 > host->budget,
			      memory_order_relaxed);
}

/* A reload of the exports may have changed the host's budget. */
static void lock_host(struct link *link)
{
	size_t budget = budget_for(link);

	rte_spinlock_lock(&link->host->lock);
	link->host->budget = budget;
}

/* With the host's lock. */
static void set_grant(struct link *link, size_t granted)
{
	link->host->granted += granted - link->granted;
	link->granted = granted;
}

static void grant_what_is_spent(struct link *link)
{
	lock_host(link);
	set_grant(link, link->spent);
	hand_on(link->host);
	rte_spinlock_unlock(&link->host->lock);
}

bool budget_ask_host(struct link *link, uint32_t cost)
{
	struct host *host = link->host;

	if (link->asking)
		return false;
	lock_host(link);
	set_grant(link, link->spent);
	if (TAILQ_EMPTY(&host->askers) && has_room(host, cost)) {
		set_grant(link, link->spent * (has_room(host, cost + link->spent) ? 2 : 1) + cost);
	} else {
		count(&rpc_host_waits);
		link->asking = true;
		link->wanted = cost;
		TAILQ_INSERT_TAIL(&host->askers, link, asker);
		hand_on(host);
	}
	rte_spinlock_unlock(&host->lock);
	return !link->asking;
}

void budget_overdraw(struct link *link)
{
	if (link->spent > link->granted)
		grant_what_is_spent(link);
}

void budget_return(struct link *link)
{
	if (link->host && link->granted > link->spent)
		grant_what_is_spent(link);
}

static void return_surplus(struct link *link)
{
	if (!link->spent || link->host->has_askers)
		budget_return(link);
}

static void resume(struct link *link)
{
	link->blocked = false;
	if (!link->closing)
		link->transport->resume(link);
	return_surplus(link);
}

static void take_gift(struct task *task)
{
	struct link *link = container_of(task, struct link, giving);

	if (link->host) {
		link->granted += link->gift;
		link->gift = 0;
		link->asking = false;
		resume(link);
	}
	rpc_connection_put(&link->rpc);
}

/* It was posted while the link had a call, so it runs before the link is finished. */
static void resume_posted(struct task *task)
{
	struct link *link = container_of(task, struct link, resume);

	link->resuming = false;
	resume(link);
}

void budget_settle(struct link *link)
{
	return_surplus(link);
	if (!link->blocked || link->resuming)
		return;
	link->resuming = true;
	core_post(link->rpc.core, &link->resume, resume_posted);
}

void budget_leave(struct link *link)
{
	struct host *host = link->host;

	if (!host)
		return;
	rte_spinlock_lock(&host->lock);
	if (link->wanted)
		TAILQ_REMOVE(&host->askers, link, asker);
	host->granted -= link->granted + link->gift;
	hand_on(host);
	rte_spinlock_unlock(&host->lock);
	link->host = NULL;

	pthread_mutex_lock(&hosts.lock);
	if (--host->link_count == 0) {
		LIST_REMOVE(host, sibling);
		free(host);
	}
	pthread_mutex_unlock(&hosts.lock);
}
