/* What the processes of one user hold together. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "dataplane/core.h"
#include "rdma/verbs/rings.h"

/* These continue `enum object_kind`. */
enum resource {
	RESOURCE_PROCESSES = OBJECT_KINDS,
	RESOURCE_MULTICAST,
	RESOURCE_CM_EVENTS,
	/* Rings, and the most that the daemon needs for their requests. */
	RESOURCE_QUEUE_BYTES,
	RESOURCE_REGISTERED_BYTES,
	/* The daemon's address space, in units of VIEW_UNIT. */
	RESOURCE_VIEW_UNITS,
	RESOURCE_COUNT,
};

#define VIEW_UNIT GIB

enum { SIDE_CORES_PER_USER = 4 };

struct user {
	uid_t uid;
	_Atomic uint64_t held[RESOURCE_COUNT];
	/* Orders atomic operations on memory that several of the processes have registered. */
	pthread_mutex_t atomic_lock;
	struct side_core {
		struct core *core;
		unsigned int processes;
	} side_cores[SIDE_CORES_PER_USER];
	LIST_ENTRY(user) link;
};

uint64_t resource_limit(unsigned int resource);

/* Any core. Returns false, and logs why, if that would pass the limit. */
bool user_charge(struct user *user, unsigned int resource, uint64_t amount);
void user_refund(struct user *user, unsigned int resource, uint64_t amount);

/* The rest is for the control core. */

/* Counts one more process. NULL if there are too many, or memory is out. */
struct user *user_enter(uid_t uid);
void user_leave(struct user *user);

/* A side core of its own for a process, or else the user's least used. NULL if there is none. */
struct side_core *user_take_side_core(struct user *user);
void user_give_side_core(struct side_core *side);
