/*
 * Sessions, their slots and the reply cache (RFC 5661, 2.10). A session belongs to no core and no
 * connection. Finding one and using a slot need no mutex; the rest needs the lock table's.
 */
#pragma once

#include "nfs-offload/v4/callback.h"
#include "nfs-offload/v4/client.h"

enum {
	NFS4_SLOTS_MAX = 256,
	NFS4_OPERATIONS_MAX = 128,
	NFS4_CACHED_BYTES_MAX = 8192,
};

/* All sessions' saved replies together. Beyond it, only each session's first slot may grow. */
#define NFS4_REPLY_CACHE_BYTES (256 * MIB)

struct compound;

struct slot {
	/* The core whose call has the slot and owns the other fields. It keeps the session too. */
	struct core *_Atomic holder;
	struct compound *compound;
	/* Of the last request that ran. */
	uint32_t sequence;
	uint32_t uid;
	uint32_t digest;
	bool used;
	bool has_reply;
	uint32_t capacity;
	void *reply;
} __rte_cache_aligned;

struct nfs4_session {
	struct registered entry;
	uint64_t secret;
	struct nfs4_client *client;
	struct channel_limits fore;
	atomic_bool destroyed;
	struct backchannel back;
	LIST_ENTRY(nfs4_session) link;
	struct slot slots[];
};

bool nfs4_session_fits(const struct nfs4_client *client);
/* It must fit. NULL when memory is out. */
struct nfs4_session *nfs4_session_create(struct nfs4_client *client,
					 const struct channel_limits *fore);
/* Calls in progress run to their end. */
void nfs4_session_destroy(struct nfs4_session *session);
/* Valid for this turn, and while one of its slots is held. */
struct nfs4_session *nfs4_session_find(struct sessionid id);
bool nfs4_session_is_busy(const struct nfs4_session *session);

static inline struct sessionid nfs4_session_id(const struct nfs4_session *session)
{
	return (struct sessionid){ session->entry.id, session->secret };
}

/* Returns NULL if this core now holds the slot, or else the core that does. */
static inline struct core *slot_acquire(struct slot *slot)
{
	struct core *holder = NULL;

	atomic_compare_exchange_strong_explicit(&slot->holder, &holder, core_self(),
						memory_order_acquire, memory_order_relaxed);
	return holder;
}

static inline void slot_release(struct slot *slot)
{
	atomic_store_explicit(&slot->holder, NULL, memory_order_release);
}

bool nfs4_reply_cache_is_full(void);
/* Makes room for a saved reply, and keeps the one that is there. False when memory is out. */
bool nfs4_slot_reserve(struct slot *slot, uint32_t bytes);
