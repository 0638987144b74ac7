/*
 * The one table of byte-range locks, which NFSv4 and NLM share, and their common grace period.
 * Locks are advisory and follow POSIX: an owner's ranges merge, split and replace each other.
 */
#pragma once

#include <sys/queue.h>

#include "nfs-offload/fs/call.h"

enum {
	LOCK_RANGES_PER_CLIENT = 1 << 17,
	LOCK_RANGES_MAX = 1 << 20,
	LOCK_WAITERS_PER_CLIENT = 1024,
	LOCK_WAITERS_MAX = 16384,
};

/* What one client machine holds. Starts as zeros. */
struct lock_account {
	uint32_t ranges;
	uint32_t waiters;
};

/* One process of one client, on one file. Its creator fills it in; `ranges` starts as zeros. */
struct lock_owner {
	/* The creator holds the file, so that its id is not reused. */
	struct fs_id file;
	struct lock_account *account;
	/* What a refused client is told. Each protocol leaves the other's field 0. */
	uint64_t nfs4_client;
	uint32_t nlm_pid;
	uint32_t name_length;
	const uint8_t *name;
	LIST_HEAD(, lock_range) ranges;
};

/* Both ends count. A lock to the end of the file has `last` UINT64_MAX. */
struct lock_span {
	uint64_t first;
	uint64_t last;
	bool exclusive;
};

/* `owner` is valid until `locks_leave`. */
struct lock_conflict {
	const struct lock_owner *owner;
	struct lock_span span;
};

/* A refused request that waits its turn. `queued` starts as false. */
struct lock_waiter {
	struct lock_owner *owner;
	struct lock_span span;
	/* Whether the table takes the lock for it (NLM), or only says that it is free (NFSv4). */
	bool take;
	/*
	 * Called once it has left the queue, under the mutex, on the core that freed the range.
	 * It must call nothing in this header: post a task to tell the client. It may free the
	 * waiter.
	 */
	void (*ready)(struct lock_waiter *waiter);
	bool queued;
	TAILQ_ENTRY(lock_waiter) link;
};

/* Orders anything that begins with a `struct fs_id`, for tsearch(3). */
int compare_file_ids(const void *a, const void *b);

/*
 * The mutex that every call below needs. Any core. The protocols guard their own locking state
 * with it too, so there is no lock order to get wrong. Never block while holding it.
 */
void locks_enter(void);
void locks_leave(void);

/* Whether another owner's lock is in the way. `owner` may be a temporary with just `file` set. */
bool lock_conflicts(const struct lock_owner *owner, struct lock_span span,
		    struct lock_conflict *conflict);
/* Returns 0, -EAGAIN with `conflict`, or -ENOLCK at a limit. Failure changes nothing. */
int lock_acquire(struct lock_owner *owner, struct lock_span span, struct lock_conflict *conflict);
/* Ignores `span.exclusive`. Returns 0, or -ENOLCK if splitting a range would pass a limit. */
int lock_release(struct lock_owner *owner, struct lock_span span);
void lock_release_all(struct lock_owner *owner);

static inline bool lock_owner_holds_any(const struct lock_owner *owner)
{
	return !LIST_EMPTY(&owner->ranges);
}

bool lock_owner_holds_part_of(const struct lock_owner *owner, struct lock_span span);

/* Queues `waiter` after `lock_acquire` refused it. Returns 0, or -ENOLCK at a limit. */
int lock_wait(struct lock_waiter *waiter);
/* Harmless if it is not queued. Cancel an owner's waiters before releasing its locks. */
void lock_cancel_wait(struct lock_waiter *waiter);

/*
 * After a restart, each protocol that has clients to wait for begins the grace period, and ends
 * it by its own timer. While either waits, both grant only reclaims. These need no mutex.
 */
void lock_grace_begin(void);
void lock_grace_end(void);
bool lock_grace_active(void);
