/* Where packets go: a connected QP's peer, or an address handle. */
#pragma once

#include <infiniband/verbs.h>

#include "dataplane/port.h"

/* The protocols that can carry a QP. */
enum wire_kind { WIRE_ROCE, WIRE_IWARP, WIRE_KINDS };

enum { QPN_MASK = 0xffffff, QPN_MANAGEMENT = 1, QPN_MULTICAST = 0xffffff };

struct path {
	struct in6_addr source, destination;
	uint32_t flow_label;
	uint8_t traffic_class;
	/* 0 means 64. */
	uint8_t hop_limit;
	/* Set by `path_open`. */
	struct route *route;
};

/* Whether both addresses are specified, and of one family. */
bool path_is_valid(const struct path *path);
/* Starts finding the next hop; sends wait for it. Any core. Returns 0, -EINVAL or -ENOMEM. */
int path_open(struct path *path, struct port *port);
void path_close(struct path *path);
/* As verbs name it. Control core. Returns false if the port does not have the source address. */
bool path_describe(const struct path *path, const struct port *port, struct ibv_ah_attr *vector);
