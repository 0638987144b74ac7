/*
 * Ports whose device the kernel has an interface on too. Each frame must reach only one of the two.
 * af_xdp and mlx5 take them all by themselves; af_packet gets copies, so it needs filters.
 *
 * There, RoCE goes to the port, and traffic control joins the rest to the port's netdev inside the
 * kernel, so that TCP takes no detour through DPDK. A port that marks frames takes everything.
 *
 * The filters outlive a crash and then drop everything, as a dead NIC would. A restart replaces
 * them.
 */
#pragma once

#include "dataplane/port.h"

/* These do nothing for other ports. The first two return 0, or -1 with an error. */

/*
 * Before the port starts, which would take the host's traffic: refuses an interface that is in use.
 */
int shared_interface_check(const struct port *port);
/* After `netdev_create`. */
int shared_interface_claim(struct port *port);
/* Puts the interface back as it was. */
void shared_interface_release(struct port *port);
