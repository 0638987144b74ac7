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
	for (unsigned int line = 0; line < 8; line++)
		__builtin_prefetch(RTE_PTR_ADD(qp, line * RTE_CACHE_LINE_SIZE));
}

/* Gives the QP its number, on the calling core. Returns false if the port has no room. */
bool qp_take_number(struct qp *qp);
void qp_release_number(const struct qp *qp);
bool qp_numbers_are_out(const struct port *port);

/* Any thread. The QP stays alive during `visit`, but its core goes on changing it. */
void qps_visit(const struct port *port,
	       void (*visit)(const struct qp *qp, struct core *owner, void *context),
	       void *context);
