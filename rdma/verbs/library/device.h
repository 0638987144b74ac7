/* Devices and their contexts. */
#pragma once

#include "rdma/verbs/library/object.h"

struct context {
	uint32_t device;
	/* For asynchronous events. Its session is the context's. */
	struct channel channel;
	bool reported_fatal;
	struct objects objects[OBJECT_KINDS];
	struct verbs_context verbs;
};

static inline struct context *context_of(struct ibv_context *context)
{
	return container_of(context, struct context, verbs.context);
}

/* In a forked child, first moves the context to the child's own session. */
struct session *context_session(struct context *context);

/*
 * Sends a request that creates `object`, whose session, kind and `destroy` are set, and adds it to
 * the context.
 */
int context_create(struct context *context, struct object *object, struct verbs_request *request,
		   struct verbs_reply *reply);
/* The reverse. Waits for the object's events to be acknowledged. */
int context_destroy(struct ibv_context *context, struct object *object);

int context_query_port(struct ibv_context *context, uint32_t port, struct verbs_port *description);

/* Each file that has operations behind the inline calls of <infiniband/verbs.h> installs them. */
void cq_install(struct verbs_context *verbs);
void domain_install(struct verbs_context *verbs);
void post_install(struct verbs_context *verbs);
void qp_install(struct verbs_context *verbs);
void query_install(struct verbs_context *verbs);
void region_install(struct verbs_context *verbs);
