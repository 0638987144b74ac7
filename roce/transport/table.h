/* Which QP has which number, on which core, and who may speak to which peer. */
#pragma once

#include "roce/transport/transport.h"

/* Any core reads `owner`. Only the owner reads `transport`, which is NULL during a move. */
struct qp_slot {
	_Atomic(struct core *) owner;
	struct transport *transport;
};

/* QPNs are drawn until one names a free slot, so a lookup is one probe. */
enum { QP_SLOTS = 2 * QP_COUNT_MAX };

extern struct qp_slot qp_slots[PORTS_MAX][QP_SLOTS];

static inline struct qp_slot *qp_slot_of(unsigned int port, uint32_t qpn)
{
	return &qp_slots[port][qpn % QP_SLOTS];
}

/* Gives the QP its number, on the calling core. Returns false if the port has no room. */
bool table_add(struct transport *self);
void table_remove(struct transport *self);

/*
 * Packets are told apart by addresses and QPN alone. So an application may not aim its QP at a peer
 * that another user's QP speaks to, and gives way to the daemon's own services. On success the
 * QP has this path and peer.
 */
bool table_claim_peer(struct transport *self, const struct path *path, uint32_t peer_qpn);
void table_release_peer(struct transport *self);
