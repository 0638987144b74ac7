/*
 * An af_packet port shares its interface with the kernel, and each frame must reach only one of
 * them. RoCE goes to the port. Traffic control joins the rest to the port's netdev inside the
 * kernel, so TCP takes no detour through DPDK.
 *
 * The filters outlive a crash and then drop everything, as a dead NIC would. A restart replaces
 * them.
 */
#pragma once

#include "dataplane/port.h"

/* After `netdev_create`. Does nothing for other ports. Returns 0, or -1 with an error. */
int shared_interface_claim(struct port *port);
/* Puts the interface back as it was. */
void shared_interface_release(struct port *port);
