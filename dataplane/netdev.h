/*
 * Each port's kernel netdev, a tap. Linux does ARP, neighbour discovery, ICMP and TCP on it, and
 * its frames pass through the control core.
 */
#pragma once

#include <rte_mbuf.h>

#include "dataplane/port.h"

/* These return 0, or -1 with an error. */
int netdev_create(struct port *port);
int netdev_add_address(struct port *port, const struct cidr *cidr);
/* Passes on the link's state and the MAC address, which the kernel then tells the neighbours. */
void netdev_announce(struct port *port);
void netdev_destroy(struct port *port);

/* From the frame receiver: takes a frame that is not RoCE. */
void netdev_receive(struct rte_mbuf *frame);
