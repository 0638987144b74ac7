/* What some drivers need and do not tell through the ethdev interface. */
#pragma once

#include <rte_ethdev.h>

#include "dataplane/ethdev.h"

/* Sets `kind`, `kernel_ifindex` and `keeps_sent_frames`. */
void quirks_identify(struct ethdev *device, const struct rte_eth_dev_info *info);
unsigned int quirks_default_mtu(const struct ethdev *device);
/* The size that a receive buffer must have, 0 for any that holds a frame, or -1 with an error. */
int quirks_buffer_bytes(const struct ethdev *device, const struct rte_eth_dev_info *info);
/* Whether its PF's return, after a loss of the link, can stop it with no event to say so. */
bool quirks_hides_resets(const struct port *port);
/* Before a started port is given its multicast list. */
void quirks_before_groups(struct ethdev *device);

/* Before the port is started. */
void quirks_start(const struct ethdev *device);
/* Stops and closes the port. */
void quirks_close(struct ethdev *device);
/* Once every port is closed. */
void quirks_before_eal_stops(void);
