/*
 * One process that uses the library.
 *
 * The control core reads its requests and owns its CM identifiers. Everything else belongs to one
 * other core, its owner: a poll core, or a side core once it has memory that can block. A request
 * travels there and back as an errand, and there is one errand at a time, so nothing is locked.
 */
#pragma once

#include "dataplane/pool.h"
#include "dataplane/worker.h"
#include "rdma/qp.h"
#include "rdma/verbs/service/user.h"

/* The first member of everything that has a handle. */
struct object {
	struct application *app;
	uint32_t handle;
	enum object_kind kind;
	/* The objects that depend on this one, and keep it from being destroyed. */
	uint32_t users;
};

struct object_table {
	struct object_slot {
		struct object *object;
		/* The last one given out here. */
		uint32_t handle;
		uint32_t next_free;
	} * slots;
	/* `first_free` equals `size` when the table is full. */
	uint32_t size, first_free;
};

struct application {
	/* The owner's. */
	struct poller poller;
	struct doorbells *doorbells;
	/* QPs whose send rings are polled on every turn. */
	TAILQ_HEAD(, app_qp) watched;
	unsigned int watched_count;
	bool asleep;
	/* CQs with a channel, and with completions that have not been held against their arming. */
	STAILQ_HEAD(, app_cq) unannounced;
	struct pool short_requests, long_requests;
	struct watch wake_up;
	struct mr_table keys;
	struct foreign_memory foreign;
	/* Its /proc/self/mem, or -1. */
	int memory_fd;
	struct object_table objects[OBJECT_KINDS];

	/* Fixed. */
	struct user *user;
	pid_t pid;
	uint8_t *arena;
	int mirror_fd;

	/* The control core's, and lent to the owner with an errand. */
	struct core *owner;
	struct side_core *side_core;
	struct watch socket;
	struct task errand;
	struct verbs_request request;
	size_t request_bytes;
	struct verbs_reply reply;
	/* Descriptors that came with the request and go with the reply, or -1. */
	int request_fd, reply_fd;
	/* What the control core has looked up for the request. */
	struct path path;
	struct view *view;
	/* Sets of enum ibv_event_type for each port. */
	uint32_t port_events[PORTS_MAX];

	/* The control core's alone. */
	bool away, closing;
	/* The identifier with which it last connected, while that lasts. */
	uint32_t latest_connection;
	uint32_t port_events_due[PORTS_MAX];
	LIST_HEAD(, view) views;
	struct job cleanup;
	LIST_ENTRY(application) link;
};

/* A step of a command, on `app->request` and `app->reply`. Returns 0 or a negative errno. */
typedef int command_step(struct application *app);

/* objects.c */

/*
 * A zeroed object of `size` bytes with a handle.
 * NULL at the user's limit or when memory is out.
 */
void *object_create(struct application *app, enum object_kind kind, size_t size);
void object_free(struct object *object);

/* By a handle's index, or NULL. */
static inline void *object_at(const struct application *app, enum object_kind kind, uint32_t index)
{
	const struct object_table *table = &app->objects[kind];

	return index < table->size ? table->slots[index].object : NULL;
}

static inline void *object_find(const struct application *app, enum object_kind kind,
				uint32_t handle)
{
	struct object *object = object_at(app, kind, handle_index(handle));

	return object && object->handle == handle ? object : NULL;
}

/* The object that the request names, or NULL. */
static inline void *object_requested(const struct application *app, enum object_kind kind)
{
	return object_find(app, kind, app->request.handle);
}

/* `visit` may free objects. */
void objects_visit(struct application *app, enum object_kind kind, void (*visit)(struct object *));

/* `length` bytes of the arena at a multiple of LINE_BYTES, or NULL if they are not all inside. */
void *arena_at(const struct application *app, uint64_t offset, uint64_t length);
/* Checks a ring's place. Its entries have a header of `header_bytes`, and may have a payload. */
bool ring_open(struct ring *ring, const struct application *app, const struct ring_place *place,
	       size_t header_bytes, uint32_t depth_max);

/* commands.c */

struct command {
	/* Either may be NULL. The second runs only if the first succeeds. */
	command_step *on_control_core, *on_owner;
};

/* NULL if there is no such command. */
const struct command *command_find(uint32_t number);
/* Destroys every object of the kinds from `first` to `last`, on the core that has them. */
void objects_destroy(struct application *app, enum object_kind first, enum object_kind last);
