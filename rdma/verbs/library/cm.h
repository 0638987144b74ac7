/* librdmacm's identifiers. */
#pragma once

#include <rdma/rdma_cma.h>

#include "rdma/verbs/library/object.h"

struct cm_channel {
	struct rdma_event_channel rdma;
	struct channel channel;
};

struct group {
	union verbs_address address;
	void *context;
	bool send_only;
	/* The event of joining has been taken. */
	bool joined;
	union ibv_gid gid;
	TAILQ_ENTRY(group) link;
};

struct identifier {
	struct rdma_cm_id rdma;
	struct object object;
	/* It has a channel of its own, and its calls wait for their events. */
	bool synchronous;
	/* What the peer's request asked for. */
	uint8_t responder_resources, initiator_depth;
	struct ibv_sa_path_rec path;
	/* For a listening endpoint: the QP that each request gets. */
	bool makes_qps;
	struct ibv_qp_init_attr qp_template;
	/* Oldest first. Under `objects_lock`. */
	TAILQ_HEAD(, group) groups;
};

static inline struct identifier *identifier_of(struct rdma_cm_id *id)
{
	return container_of(id, struct identifier, rdma);
}

static inline struct channel *cm_channel_of(struct rdma_event_channel *channel)
{
	return &container_of(channel, struct cm_channel, rdma)->channel;
}

/* These return 0 or a negative errno. */

/* cm_id.c */

/* Wraps the daemon's identifier. NULL, with that destroyed, when memory is out. */
struct identifier *identifier_adopt(struct rdma_event_channel *channel, uint32_t handle,
				    void *context, enum rdma_port_space space);
/* Takes over the addresses and the device that the daemon reports. */
void identifier_set_route(struct identifier *id, const struct verbs_route *route);
/* Sends a command and notes the route in its reply. `reply` may be NULL. */
int identifier_call(struct identifier *id, struct verbs_request *request,
		    struct verbs_reply *reply);
/* After a command that returned `status`: a synchronous identifier waits for the event. */
int identifier_complete(struct identifier *id, int status);
int address_copy(union verbs_address *to, const struct sockaddr *from);
union ibv_gid address_gid(const struct sockaddr *address);

/* cm_qp.c */

/* In the context that all identifiers on a device share. NULL with errno set. */
struct ibv_pd *cm_default_pd(unsigned int device);
/* Takes the identifier's QP to RTS. RDMA_MAX_RESP_RES and RDMA_MAX_INIT_DEPTH mean as agreed. */
int cm_connect_qp(struct identifier *id, uint8_t responder_resources, uint8_t initiator_depth);
void cm_fail_qp(struct identifier *id);

/* cm_multicast.c */

/* Completes a join, and gives the program's context for it. -ENOENT if it has left. */
int cm_joined(struct identifier *id, const union ibv_gid *gid, const void **context);
int cm_attach_groups(struct identifier *id);
void cm_free_groups(struct identifier *id);
