/* Clients and their leases (RFC 5661, 2.4 and 8.3). Everything needs the lock table's mutex. */
#pragma once

#include "nfs-offload/lock/lock.h"
#include "nfs-offload/rpc/rpc.h"
#include "nfs-offload/v4/protocol.h"
#include "nfs-offload/v4/recovery.h"
#include "nfs-offload/v4/registry.h"

enum {
	NFS4_CLIENTS_MAX = 1 << 16,
	NFS4_SESSIONS_MAX = 1 << 16,
	/* Of clients, and again of sessions, so that one machine cannot shut out the rest. */
	NFS4_PER_ADDRESS_MAX = 1 << 14,
	NFS4_SESSIONS_PER_CLIENT = 16,
};

struct channel_limits {
	uint32_t request_bytes, reply_bytes, cached_bytes, operations, slots;
};

/* CREATE_SESSION's answer, kept for a retry. */
struct session_grant {
	/* Of the rest, a refusal has only `sequence`. */
	enum nfs4_status status;
	struct sessionid id;
	uint32_t sequence, flags;
	struct channel_limits fore, back;
};

/* What has come from one address. */
struct nfs4_host {
	struct in6_addr ip;
	uint32_t clients, sessions;
};

struct nfs4_client {
	struct registered entry;
	/* In `nfs4_lease_clock` ticks. Needs no mutex. */
	atomic_uint renewed;
	/* How many of its sessions have a backchannel. May be read without the mutex. */
	atomic_uint backchannels;

	bool confirmed;
	/* Nobody can find it any more, though calls in progress may still point to it. */
	bool ended;
	bool reclaim_complete;
	/* It has a record in the state folder, or one on its way there. */
	bool recorded;
	uint64_t verifier;
	uint32_t uid;
	struct nfs4_host *host;
	/* Stands for its owner string. */
	struct record_name record;
	struct session_grant last_grant;

	LIST_HEAD(, nfs4_session) sessions;
	/* Also counts those that are destroyed but not yet freed. */
	uint32_t sessions_in_memory;
	uint32_t session_count;
	LIST_HEAD(, nfs4_open) opens;
	uint32_t open_count;
	/* Its opens and its lock owners. */
	uint32_t state_count;
	uint32_t seconds_without_state;
	struct lock_account account;
	LIST_ENTRY(nfs4_client) link;
};

/* Counts the seconds in which the server ran, so that its own stalls expire nobody. */
extern atomic_uint nfs4_lease_clock;
extern unsigned int nfs4_lease_seconds;

static inline void nfs4_client_renew(struct nfs4_client *client)
{
	unsigned int now = atomic_load_explicit(&nfs4_lease_clock, memory_order_relaxed);

	/* Writing only once a second keeps the cache line shared. */
	if (atomic_load_explicit(&client->renewed, memory_order_relaxed) != now)
		atomic_store_explicit(&client->renewed, now, memory_order_relaxed);
}

static inline bool nfs4_client_is_in_use(const struct nfs4_client *client)
{
	return client->session_count || client->state_count;
}

/* An unconfirmed client, or NULL at a limit. The owner must have no other unconfirmed one. */
struct nfs4_client *nfs4_client_create(struct xdr_bytes owner, uint64_t verifier, uint32_t uid,
				       const struct in6_addr *ip);
struct nfs4_client *nfs4_client_by_id(uint64_t id);
struct nfs4_client *nfs4_client_by_owner(struct xdr_bytes owner, bool confirmed);
/* Also destroys the owner's earlier incarnation. */
void nfs4_client_confirm(struct nfs4_client *client);
/* With its sessions, opens, locks and record. */
void nfs4_client_destroy(struct nfs4_client *client);

/* Once a second: ends the leases that have run out. */
void nfs4_clients_tick(void);
/* Destroys them all, and leaves the records of those that have something to reclaim. */
void nfs4_clients_stop(void);
