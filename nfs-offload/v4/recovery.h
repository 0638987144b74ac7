/*
 * Client records in the state folder, and the grace period in which their clients may reclaim
 * (RFC 5661, 8.4.2 and 8.4.3). A record says that nobody else has been given this client's locks.
 * Only a client that has had a file open lately has one. Everything needs the lock table's mutex.
 */
#pragma once

#include "dataplane/core.h"

/* A hash of the client's owner string. */
struct record_name {
	uint8_t digest[20];
};

struct record_waiter {
	struct task task;
	struct core *core;
	void (*settled)(struct task *task);
	SLIST_ENTRY(record_waiter) link;
};

struct record_name nfs4_record_name(const uint8_t *owner, uint32_t length);
/* Orders anything that begins with a `struct record_name`, for tsearch(3). */
int compare_record_names(const void *a, const void *b);

/* These two reach the disk later. Adding fails only when memory is out. */
bool nfs4_record_add(const struct record_name *name);
void nfs4_record_remove(const struct record_name *name);

/* Whether the disk has caught up. A change that has failed is tried again every second. */
enum record_progress { RECORD_SETTLED, RECORD_CHANGING, RECORD_FAILING };

enum record_progress nfs4_record_progress(const struct record_name *name);
/* For a record that is changing: runs `settled` on this core once it has, or has failed to. */
void nfs4_record_await(const struct record_name *name, struct record_waiter *waiter,
		       void (*settled)(struct task *));

/* Whether the last run left a record for this client, and its time to reclaim is not over. */
bool nfs4_may_reclaim(const struct record_name *name);
/* The client will reclaim no more. Its record goes, unless it has something to protect. */
void nfs4_reclaim_complete(const struct record_name *name, bool has_state);

/* Begins the grace period if there are records. Returns 0, or -1 with an error. */
int nfs4_recovery_start(unsigned int grace_seconds);
/* Once a second. */
void nfs4_recovery_tick(void);
bool nfs4_recovery_is_writing(void);
void nfs4_recovery_free(void);
