/* Where packets go: a connected QP's peer, or an address handle. */
#pragma once

#include "dataplane/port.h"

struct path {
	struct in6_addr source, destination;
	uint32_t flow_label;
	uint8_t traffic_class;
	/* 0 means 64. */
	uint8_t hop_limit;
	/* Set by `path_open`. */
	struct route *route;
};

/*
 * Starts finding the next hop; sends wait for it. Any core. Returns 0, -EINVAL if the addresses are
 * of different families or unspecified, or -ENOMEM.
 */
int path_open(struct path *path, struct port *port);
void path_close(struct path *path);
