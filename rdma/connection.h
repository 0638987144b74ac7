/*
 * Reliable connections for services inside this process. This ties a CM identifier on the control
 * core to a QP on a poll core, so that a service sees only its QP and one teardown path.
 */
#pragma once

#include "rdma/cm.h"
#include "rdma/qp.h"

struct connection {
	/* Its `context` is the service's to set. */
	struct qp *qp;
	enum wire_kind wire;
	struct endpoint local, remote;
	/* The service's `context`, as given below. */
	void *service;
	/* The peer's offer. */
	struct cm_offer peer;
	/* Holds no region unless the service adds one, and is the QP's domain. */
	struct pd pd;
};

/* All of them run on the connection's poll core. */
struct connection_ops {
	/* As in `struct qp_ops`. */
	struct wr *(*take_receive)(struct qp *qp);
	void (*received)(struct qp *qp, struct wr *wr);
	void (*sent)(struct qp *qp, struct wr *wr);
	/*
	 * The QP can send and receive. A passive side fills in the private data of `answer`, which
	 * is NULL on the active side. Returning false refuses the connection, and nothing more is
	 * called.
	 */
	bool (*opened)(struct connection *connection, struct cm_offer *answer);
	/*
	 * The connection has ended, every request has come back and the QP is gone. Remove its
	 * regions here: `connection` is freed afterwards. Also called, with a NULL `qp_context` and
	 * `opened` never called, when `connection_open` gets no connection; `reason` says why.
	 */
	void (*closed)(struct connection *connection, void *qp_context, const char *reason);
	/* IBV_ACCESS_REMOTE_* bits. With 0, a peer's Read, Write or atomic ends the connection. */
	unsigned int remote_access;
	/* Optional. `closed` is about to follow: what is posted from now on never comes back. */
	void (*failed)(struct qp *qp);
};

struct connection_listener;

/* Control core. On every wire; `local` may be a wildcard. Returns NULL with an error. */
struct connection_listener *connection_listen(const struct endpoint *local,
					      const struct connection_ops *ops, void *service);
/* Control core. Its connections go on. */
void connection_unlisten(struct connection_listener *listener);

/* Control core. Uses the offer's wire and private data. Returns 0, or -1 with an error. */
int connection_open(const struct endpoint *remote, const struct cm_offer *offer, struct core *core,
		    const struct connection_ops *ops, void *service);

/* For `wires_stop`: forgets the connections that are left, with no callback. */
void connections_free_all(void);

/* On its poll core, also from a callback. Flushes the QP, tells the peer, then calls `closed`. */
static inline void connection_close(struct connection *connection)
{
	qp_fail(connection->qp);
}
