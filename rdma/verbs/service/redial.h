/*
 * Repeats a connection request that found nobody listening at a server to which the process is
 * already connected.
 *
 * perftest's server listens again only after telling its client to connect, and the client crashes
 * if it is rejected. A hardware NIC is slow enough at creating QPs to hide that, and we are not.
 */
#pragma once

#include "dataplane/timer.h"
#include "rdma/cm.h"

/* All zeros never repeats anything. */
struct redial {
	struct timer timer;
	/* Where the identifier is kept: each attempt takes a new one. */
	struct cm_id **cm;
	struct cm_offer offer;
	uint64_t delay;
};

void redial_allow(struct redial *redial, struct cm_id **cm, const struct cm_offer *offer);
/* Returns true if the event is to be kept from the application, because another attempt follows. */
bool redial_absorbs(struct redial *redial, const struct cm_event *event);

static inline void redial_cancel(struct redial *redial)
{
	timer_cancel(&redial->timer);
}
