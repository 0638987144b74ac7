/*
 * What a connection's running calls may hold in pages and on the heap, and what all the connections
 * of one address may. A link draws on its host's budget in growing steps and returns it when idle,
 * so most calls take no lock. Private to this folder.
 */
#pragma once

#include <rte_spinlock.h>

#include "nfs-offload/rpc/link.h"

enum {
	HOST_LINKS_MAX = 4096,
	/* RDMA calls that wait for the budget: 128 connections with every credit. */
	HOST_WAITING_MAX = 16384,
	/* Enough for a stranger to learn that it is refused. */
	STRANGER_LINKS_MAX = 64,
	STRANGER_WAITING_MAX = 2 * RPC_CREDITS,
	STRANGER_BUDGET = 4 * RPC_PAYLOAD_MAX,
	/* Every call's: each data item, however short, may pin the two pages at its edges. */
	CALL_COST_MIN = 32 * 1024,
	CALL_COST_MAX = 2 * RPC_MESSAGE_MAX,
};

/* An address that has RDMA or TCP connections to us. */
struct host {
	/* Guards the next five, and each link's `wanted` and `gift`. */
	rte_spinlock_t lock;
	/* The sum of its links' grants, and what that may reach. */
	size_t granted, budget;
	TAILQ_HEAD(, link) askers;
	/* The second: it has twice its budget. */
	atomic_bool has_askers, overdrawn;

	atomic_uint waiting_calls;

	/* Under the table's lock. */
	struct in6_addr ip;
	unsigned int link_count;
	LIST_ENTRY(host) sibling;
};

extern size_t link_budget;

void budgets_start(void);
/* Puts a link under its peer's budget. False if that has `limit` links, or memory is out. */
bool budget_join(struct link *link, unsigned int limit);
void budget_leave(struct link *link);

bool budget_ask_host(struct link *link, uint32_t cost);
/* Covers `spent` even if the host has nothing left. */
void budget_overdraw(struct link *link);
/* Gives back what its calls have not spent. */
void budget_return(struct link *link);
void budget_settle(struct link *link);

/* On TCP a READ that begins some time after its call may find nothing left. It must be short. */
static inline bool budget_is_overdrawn(const struct link *link)
{
	return link->rpc.transport == RPC_TCP && link->host && link->host->overdrawn;
}

/* After either of these two has said no, the transport's `resume` follows. */

static inline bool budget_link_allows(struct link *link, uint32_t cost)
{
	if (likely(link->spent + cost <= link_budget) || !link->spent || !link->host)
		return true;
	link->blocked = true;
	return false;
}

static inline bool budget_host_allows(struct link *link, uint32_t cost)
{
	return likely(link->spent + cost <= link->granted) || budget_ask_host(link, cost);
}

static inline void budget_refund(struct link *link, uint32_t cost)
{
	link->spent -= cost;
	if (link->host && (!link->spent || link->blocked || link->host->has_askers))
		budget_settle(link);
}
