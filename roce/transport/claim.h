/* Who may speak to which peer. */
#pragma once

#include "roce/transport/transport.h"

/*
 * Packets are told apart by addresses and QPN alone. So an application may not aim its QP at a peer
 * that another user's QP speaks to, and gives way to the daemon's own services. On success the
 * QP has this path and peer.
 */
bool claim_peer(struct transport *self, const struct path *path, uint32_t peer_qpn);
void claim_release(struct transport *self);
