/*
 * Header split. The port receives each frame in three buffers, cut so that the payload of a packet
 * in the middle of a RoCE message fills one aligned page, which can then be traded for a slab's.
 */
#pragma once

#include <rte_ethdev.h>

#include "dataplane/ethdev.h"

/* Ethernet, IPv4, UDP and the base transport header. */
enum { SPLIT_HEADER_BYTES = 54, SPLIT_PARTS = 3 };

/* Adds the offload to `settings` and makes the pool of pages. Returns 0, or -1 with an error. */
int split_prepare(struct ethdev *device, const struct rte_eth_dev_info *info,
		  struct rte_eth_conf *settings);
/* As rte_eth_rx_queue_setup. */
int split_set_up_queue(const struct ethdev *device, uint16_t queue, uint16_t descriptors);
