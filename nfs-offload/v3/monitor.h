/*
 * Status monitoring (NSM): the client machines that hold version 3 locks. Each has a record in the
 * state folder, so that it is told to reclaim them after we restart; and it tells us when it has
 * restarted itself. Control core only.
 */
#pragma once

#include "dataplane/worker.h"
#include "nfs-offload/lock/lock.h"
#include "nfs-offload/v3/callback.h"

enum { HOST_NAME_BYTES = 256 };

/* Compared and stored as it is, so the name is filled up with zeros. */
struct host_key {
	struct in6_addr peer, local;
	char name[HOST_NAME_BYTES];
};

/* Waits for a host's record to reach the disk. */
struct record_waiter {
	void (*done)(struct record_waiter *waiter, bool recorded);
	STAILQ_ENTRY(record_waiter) link;
};

struct host {
	struct host_key key;
	/* It held locks before our restart, and the grace period is not over. */
	bool may_reclaim;

	/* For the lock manager. */
	struct lock_account account;
	LIST_HEAD(, nlm_owner) owners;
	unsigned int blocked_count;

	/* The rest is private. */
	unsigned int references;
	/* Its own count of restarts. 0: unknown. */
	uint32_t state;
	bool recorded, storing, recently_used;
	/* What the job does, and whether it has worked. */
	bool removing, stored;
	/* The last job failed, so the record may be there or not. */
	bool in_doubt;
	/* It missed the grace period, which lasts until its record is gone. */
	bool revoked;
	struct job job;
	STAILQ_HEAD(, record_waiter) waiters;
	struct callback notice;
	STAILQ_ENTRY(host) notice_link;
	LIST_ENTRY(host) link;
};

extern const struct rpc_program nsm_program;

/*
 * Reads the records, and if there are any, begins the grace period and tells those hosts. `drop`
 * releases all of a host's locks. Returns 0, or -1 with an error.
 */
int monitor_start(uint64_t grace_time, void (*drop)(struct host *host));
/* After the RPC layer has stopped. Records stay for the hosts that hold locks. */
void monitor_stop(void (*stopped)(void));
/* After the cores have stopped, and before the state folder is closed. */
void monitor_free(void);

/* Takes a reference. NULL if the host is unknown and may not be, or cannot be, added. */
struct host *host_find(const struct host_key *key, bool add);
void host_get(struct host *host);
void host_put(struct host *host);

/* Notes the count of restarts in a lock request. A higher one than before voids the old locks. */
void host_saw_state(struct host *host, uint32_t state);
/* The caller has a reference. `waiter->done` may run before this returns. */
void host_record(struct host *host, struct record_waiter *waiter);

static inline bool host_is_awaited(const struct host *host)
{
	return !STAILQ_EMPTY(&host->waiters);
}
