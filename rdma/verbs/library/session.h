/* The process's connection to the daemon, and the arena that they share. */
#pragma once

#include "rdma/verbs/library/base.h"
#include "rdma/verbs/rings.h"

enum { ARENA_SIZE_CLASSES = 32 };

/* Never freed: objects may outlive their daemon, and then fail with -EIO. */
struct session {
	uint8_t *arena;
	struct doorbells *doorbells;
	int socket, wake_up_fd;
	/* /proc/self/mem, opened early because a change of user forbids it. -1 once handed over. */
	int memory_fd;
	bool daemon_has_memory;
	atomic_bool ended;
	/* It is the parent's, in a forked child. */
	bool inherited;
	/* `rnic run --iwarp` has asked for that wire. */
	bool iwarp;
	struct verbs_greeting greeting;

	uint64_t arena_used, huge_end;
	uint32_t free_blocks[ARENA_SIZE_CLASSES];

	/* By handle index, for the kinds that notices and completions name. */
	struct object *objects[OBJECT_CQ + 1][LIMIT_OBJECTS];
};

/* Connects if there is no live session. NULL with errno set. */
struct session *session_current(void);
/* Asks the kernel. */
bool session_has_ended(struct session *session);

/* Returns the reply's status. `reply` may be NULL. */
int session_call(struct session *session, const struct verbs_request *request,
		 struct verbs_reply *reply);
/* The same for a command that answers with a descriptor. */
int session_call_for_fd(struct session *session, const struct verbs_request *request,
			struct verbs_reply *reply, int *fd);
/* Lets the daemon reach any of our memory, the slow way. Under the lock of `memory.c`. */
int session_give_memory(struct session *session);

/* Zeroed and aligned to a cache line. NULL when the arena is full. */
void *arena_take(struct session *session, size_t bytes);
/* `block` may be NULL. */
void arena_give(struct session *session, void *block, size_t bytes);

static inline uint32_t arena_offset(const struct session *session, const void *block)
{
	return (const uint8_t *)block - session->arena;
}

/* Makes a ring of at least `depth` entries, and describes it in `place`. */
bool ring_create(struct session *session, struct ring *ring, uint32_t depth, uint32_t stride,
		 struct ring_place *place);
void ring_destroy(struct session *session, struct ring *ring);

/* These are here because a fork must find none of them taken. */

/* Guards the contexts that librdmacm's identifiers share. */
extern pthread_mutex_t devices_lock;
/* The daemon may give a destroyed QP's handle out again before its completions are withdrawn. */
extern pthread_mutex_t handles_lock;
/* Guards `objects`, and the lists and event counts of objects. */
extern pthread_mutex_t objects_lock;
