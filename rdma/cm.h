/*
 * The connection manager, with the model of librdmacm: identifiers bound to IP endpoints, and
 * events. It never touches a QP; `cm_qp_attributes` says how to set one up. Control core only.
 */
#pragma once

#include <infiniband/verbs.h>

#include "rdma/path.h"

/* The most that any message carries. On RoCE a request carries 56 bytes, a rejection 148. */
enum { CM_PRIVATE_DATA_MAX = 196 };

/* The Q_Key of datagram services. */
#define CM_DATAGRAM_QKEY UINT32_C(0x01234567)

/* Each has its own ports. The values are those of librdmacm's port spaces. */
enum cm_service { CM_CONNECTED = 0x0106, CM_DATAGRAM = 0x0111 };

/* One side's offer. In an event it is the peer's, with the two depths turned to our view. */
struct cm_offer {
	/* Only `connection_open` looks at this. */
	enum wire_kind wire;
	uint32_t qpn;
	/* Datagram services only. */
	uint32_t qkey;
	uint8_t responder_resources, initiator_depth;
	uint8_t retry_count, rnr_retry_count;
	bool flow_control, srq;
	/* iWARP's passive side may tire of waiting for a first frame that was never promised. */
	bool speaks_first;
	uint8_t private_length;
	uint8_t private_data[CM_PRIVATE_DATA_MAX];
};

enum cm_event_type {
	/* On a new identifier with the listener's handler: accept, reject or destroy it. */
	CM_REQUEST,
	/* The peer accepted a connection: make the QP ready, then call `cm_establish`. */
	CM_ACCEPTED,
	/* Passive side: the peer is ready. Active side of a datagram service: its QPN and Q_Key. */
	CM_ESTABLISHED,
	CM_REJECTED,
	/* No answer, or a datagram service's refusal. */
	CM_UNREACHABLE,
	CM_DISCONNECTED,
};

/* Reasons for a rejection (IBTA 12.6.7.2), on every wire. */
enum cm_reject_reason {
	CM_REJECT_TIMEOUT = 4,
	CM_REJECT_NO_LISTENER = 8,
	CM_REJECT_TRANSPORT = 9,
	CM_REJECT_PATH_MTU = 26,
	CM_REJECT_BY_USER = 28,
};

/* How a datagram service answers (IBTA 12.11.2). */
enum cm_datagram_status { CM_DATAGRAM_OK, CM_DATAGRAM_NO_LISTENER, CM_DATAGRAM_REJECTED };

struct cm_event {
	enum cm_event_type type;
	/* From one of the two lists above, or -ETIMEDOUT. */
	int status;
	struct cm_offer offer;
	/* For CM_REQUEST. */
	struct cm_id *listener;
};

struct cm_id {
	/* May call anything here, `cm_destroy` included. Never called from inside these calls. */
	void (*handler)(struct cm_id *id, const struct cm_event *event);
	void *context;
	/* May be set before connecting or accepting. */
	uint8_t traffic_class;
	uint8_t ack_timeout;
	/* May be set before binding: :: takes no IPv4; the port is shared until `cm_listen`. */
	bool ipv6_only, reuse_address;

	/* Read-only. `port` is NULL while the local address is a wildcard. */
	enum wire_kind wire;
	enum cm_service service;
	bool listening;
	struct port *port;
	struct endpoint local, remote;
};

/* NULL when memory is out, or the wire was not started or lacks the service. */
struct cm_id *cm_create(enum wire_kind kind, enum cm_service service,
			void (*handler)(struct cm_id *, const struct cm_event *), void *context);
/* Rejects or disconnects as the state requires. No event follows. */
void cm_destroy(struct cm_id *id);

/* The rest return 0 or a negative errno. */

/* Port 0 picks a free unprivileged one. Who may bind which port is the caller's business. */
int cm_bind(struct cm_id *id, const struct endpoint *wanted);
/* `backlog` bounds the requests that wait for an answer; 0 is a default. */
int cm_listen(struct cm_id *id, unsigned int backlog);
/* Sets the destination, and binds to a port and source address that lead there. */
int cm_resolve(struct cm_id *id, const struct endpoint *remote);
int cm_connect(struct cm_id *id, const struct cm_offer *offer);
/* The QP must be ready to receive: the peer's first message can overtake its confirmation. */
int cm_accept(struct cm_id *id, const struct cm_offer *offer);
/* Only the offer's private data is used. */
int cm_reject(struct cm_id *id, const struct cm_offer *offer);
/* Active side: confirms after CM_ACCEPTED. */
int cm_establish(struct cm_id *id);
/* Passive side: a packet has reached the QP, so a lost confirmation no longer matters. */
int cm_notify_traffic(struct cm_id *id);
/* CM_DISCONNECTED follows, on both sides. Harmless once disconnected. */
int cm_disconnect(struct cm_id *id);

/* As rdma_init_qp_attr, for `attributes->qp_state`: INIT, RTR or RTS. `path` is for `qp_modify`. */
int cm_qp_attributes(const struct cm_id *id, struct ibv_qp_attr *attributes, int *mask,
		     struct path *path);
