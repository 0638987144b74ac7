/*
 * Queue pairs: RC, UC and UD. The NFS server and applications post to them alike.
 *
 * Work requests belong to the caller and are only linked into the queue, so posting cannot fail
 * and copies nothing. Receives are pulled from the owner as messages arrive, which makes a private
 * and a shared receive queue the same thing here. Every call runs on the QP's core.
 */
#pragma once

#include "dataplane/core.h"
#include "rdma/mr.h"
#include "rdma/path.h"

enum {
	/* Per port. */
	QP_COUNT_MAX = 32768,
	/* Reads and atomics outstanding on one QP, in each direction. */
	QP_READS_MAX = 128,
	QP_MESSAGE_MAX = 1 << 30,
	/* Multicast groups in all, and QPs in one. */
	QP_GROUPS_MAX = 128,
	QP_GROUP_MEMBERS_MAX = 64,
	/* The most that a link MTU holds besides a path MTU of payload. */
	PATH_MTU_OVERHEAD = 84,
};

/* A send or a receive. The QP borrows it, and all that it points to, until it completes. */
struct wr {
	struct wr *next;
	struct buffer local;
	/* Sends: enum ibv_wr_opcode. Completed receives: enum ibv_wc_opcode. */
	uint8_t opcode;
	/* Sends: IBV_SEND_FENCE and IBV_SEND_SOLICITED; other bits are the caller's. */
	uint8_t flags;
	/* On completion: enum ibv_wc_status. */
	uint8_t status;
	/* Immediate data in host order, or the key to invalidate. */
	uint32_t immediate;
	union {
		struct {
			uint64_t address;
			uint32_t key;
			uint64_t compare_or_add, swap;
		} remote;
		struct {
			const struct path *path;
			uint32_t qpn, qkey;
		} datagram;
		/* For IBV_WR_BIND_MW. */
		const struct mr_bind *bind;
		/* Filled in for a successful receive. */
		struct {
			uint32_t length;
			uint32_t source_qpn;
			/* IBV_WC_GRH, IBV_WC_WITH_IMM, IBV_WC_WITH_INV. */
			unsigned int flags;
			bool solicited, ipv6;
		} received;
	};
	/* The wire's. */
	uint32_t first_psn, psn_count;
};

/* The callbacks may post and may call `qp_fail`. They must not destroy, move or reset the QP. */
struct qp_ops {
	/* A receive with `local` set, for a message that has arrived; NULL if there is none. */
	struct wr *(*take_receive)(struct qp *qp);
	/* The two completion queues. Every request comes back through one, in order. */
	void (*received)(struct qp *qp, struct wr *wr);
	void (*sent)(struct qp *qp, struct wr *wr);
	/* Optional: IBV_EVENT_COMM_EST, _SQ_DRAINED, _QP_ACCESS_ERR, _QP_REQ_ERR, _QP_FATAL. */
	void (*event)(struct qp *qp, enum ibv_event_type event);
	/* The QP is in the error state, for whatever reason, and has flushed all that it held. */
	void (*failed)(struct qp *qp);
	/* Only for an owner whose receives can be BUFFER_SRQ_KEYED. */
	const struct pd *(*srq_pd)(const struct qp *qp);
};

/* What a wire does for the calls below, once they have done what is common. */
struct qp_wire {
	void (*post)(struct qp *qp, struct wr *wr);
	/* Of its own struct, which begins with the `struct qp` and starts as zeros. */
	size_t size;
	/* It carries the types from RC up to this. */
	enum ibv_qp_type last_type;
	/* Lets go of all that it holds, and starts afresh. */
	void (*reset)(struct qp *qp);
	/* Takes attributes that obey the rules. The state changes afterwards. */
	int (*modify)(struct qp *qp, const struct ibv_qp_attr *given, int mask,
		      const struct path *path);
	void (*query)(const struct qp *qp, struct ibv_qp_attr *attributes);
	/* The state has changed: act on it later in this turn. */
	void (*wake)(struct qp *qp);
	void (*detach)(struct qp *qp);
	void (*attach)(struct qp *qp);
	/* Optional. */
	void (*probe)(struct qp *qp);
	/* For UD. Leaving NULL leaves every group. */
	int (*join_multicast)(struct qp *qp, const struct in6_addr *group);
	int (*leave_multicast)(struct qp *qp, const struct in6_addr *group);
};

/* Read-only for its user, but for `context`. */
struct qp {
	const struct qp_wire *wire;
	const struct qp_ops *ops;
	void *context;
	const struct pd *pd;
	struct port *port;
	uint32_t qpn;
	enum ibv_qp_type type;
	enum ibv_qp_state state;
	/* In SQD, until the requests that had begun are complete. */
	bool draining;
};

/* A QP in the reset state, owned by the calling core. NULL if it has no room or no wire. */
struct qp *qp_create(enum wire_kind kind, struct port *port, enum ibv_qp_type type,
		     const struct pd *pd, const struct qp_ops *ops, void *context);
/* Forgets what is posted, with no callback. So does a change to the reset state. */
void qp_destroy(struct qp *qp);

/*
 * As ibv_modify_qp, with its state rules. With IBV_QP_AV, `path` (not opened) stands for
 * `ah_attr`. Returns 0, or a negative errno with an error and nothing changed.
 */
int qp_modify(struct qp *qp, const struct ibv_qp_attr *attributes, int mask,
	      const struct path *path);
/* Fills in all but `cap`; `ah_attr` is as it was given. */
void qp_query(const struct qp *qp, struct ibv_qp_attr *attributes);
/* Enters the error state. The flush and `failed` follow later in this turn. */
void qp_fail(struct qp *qp);

/*
 * Queues a send, which leaves later in this turn; it never completes inside this call. An opcode
 * or length that the QP cannot carry completes with an error, and in the error state all is
 * flushed.
 */
static inline void qp_post(struct qp *qp, struct wr *wr)
{
	qp->wire->post(qp, wr);
}

/* RC: makes sure, in silence, that a vanished peer fails the QP. */
void qp_probe(struct qp *qp);

/* To move a QP: detach it on its core, then attach it on the other. Packets follow it. */
void qp_detach(struct qp *qp, struct core *destination);
void qp_attach(struct qp *qp);

/* UD only. Return 0 or a negative errno. A QP leaves its groups when it is destroyed. */
int qp_join_multicast(struct qp *qp, const struct in6_addr *group);
int qp_leave_multicast(struct qp *qp, const struct in6_addr *group);

static inline unsigned int mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

/* The largest path MTU that fits the port's link MTU. */
enum ibv_mtu port_path_mtu(const struct port *port);
