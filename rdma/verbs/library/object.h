/* What all verbs and CM objects have in common: a handle, events, and channels to carry them. */
#pragma once

#include "rdma/verbs/library/session.h"

struct object {
	struct session *session;
	enum object_kind kind;
	/* 0 if the daemon does not know the object. */
	uint32_t handle;
	/* Events that the program has got and not yet acknowledged. */
	int events_out;
	/* Destroys it when its context is closed. */
	int (*destroy)(struct object *object);
	LIST_ENTRY(object) link;
};

LIST_HEAD(objects, object);

/* Makes it known under `handle`, and adds it to `owner` unless that is NULL. */
void object_add(struct object *object, struct objects *owner);
/* Waits until all of its events are acknowledged. */
void object_settle(const struct object *object);
/* Takes it out again, and then waits likewise. */
void object_remove(struct object *object);

/* Sends `request` for this object. */
int object_call(const struct object *object, struct verbs_request *request,
		struct verbs_reply *reply);
/* Destroys the daemon's part. That counts as done if the daemon is gone. */
int object_destroy_remote(const struct object *object, struct verbs_reply *reply);
void object_acknowledge(struct object *object, unsigned int events);

/* For QPs, SRQs, CQs and identifiers. NULL if it is gone. */
static inline struct object *object_find(const struct session *session, enum object_kind kind,
					 uint32_t handle)
{
	struct object *object = __atomic_load_n(
		&session->objects[kind][handle_index(handle) % LIMIT_OBJECTS], __ATOMIC_ACQUIRE);

	return object && object->handle == handle ? object : NULL;
}

struct channel {
	struct object object;
	int fd;
	/* Whom a notice concerns, or NULL if that is gone or has left. Under `objects_lock`. */
	struct object *(*subject)(struct channel *channel, const struct verbs_notice *notice);
	bool may_be_stale;
};

/* Sets all but `subject` and `destroy`. `device` is UINT32_MAX unless it is a context's. */
int channel_open(struct channel *channel, struct session *session, enum object_kind kind,
		 uint32_t device);
int channel_close(struct channel *channel);

/*
 * Waits as the descriptor's flags say, and counts the event against its subject. Returns 0,
 * -EAGAIN, -EINTR, or -EIO once the daemon is gone.
 */
int channel_take(struct channel *channel, struct verbs_notice *notice, struct object **subject);
/* After a subject has gone: its notices must not make the descriptor look readable. */
void channel_drop_stale(struct channel *channel);
