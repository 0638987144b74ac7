/* Which QP has which number, and on which core. The wires of a port share its numbers. */
#pragma once

#include "rdma/qp.h"

/* Any core reads `owner`. Only the owner reads `qp`, which is NULL during a move. */
struct qp_slot {
	_Atomic(struct core *) owner;
	struct qp *qp;
};

/* QPNs are drawn until one names a free slot, so a lookup is one probe. */
enum { QP_SLOTS = 2 * QP_COUNT_MAX };

extern struct qp_slot qp_slots[PORTS_MAX][QP_SLOTS];

static inline struct qp_slot *qp_slot_of(unsigned int port, uint32_t qpn)
{
	return &qp_slots[port][qpn % QP_SLOTS];
}

/* Among thousands, a QP is seldom in the CPU's cache. Wires keep what each packet needs first. */
static inline void qp_prefetch(const struct qp *qp)
{
	for (unsigned int line = 0; line < 10; line++)
		__builtin_prefetch(RTE_PTR_ADD(qp, line * RTE_CACHE_LINE_SIZE));
}

/* Gives the QP its number, on the calling core. Returns false if the port has no room. */
bool qp_take_number(struct qp *qp);
void qp_release_number(const struct qp *qp);
bool qp_numbers_are_out(const struct port *port);

/* What other threads may know of a QP. */
struct qp_summary {
	struct in6_addr peer;
	/* A `qpn` of 0 stands for no QP. */
	uint32_t qpn, peer_qpn;
	/* enum wire_kind, ibv_qp_type, ibv_qp_state and ibv_mtu, and the index of its core. */
	uint8_t wire, type, state, mtu, core;
	/* It belongs to a service of the daemon. */
	bool trusted;
};

/* On the QP's core, whenever one of those has changed. */
void qp_publish(const struct qp *qp);
/* Any thread. Fills in up to QP_COUNT_MAX, and returns how many. */
size_t qps_summarise(const struct port *port, struct qp_summary *list);
