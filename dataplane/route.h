/* The next hop toward each destination in use. The control core finds it; any core reads it. */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "dataplane/core.h"
#include "dataplane/port.h"

enum hop_kind {
	HOP_UNKNOWN = 0,
	HOP_WIRE = 1,
	/* Looped back in memory. */
	HOP_LOCAL = 2,
	HOP_MULTICAST = HOP_WIRE | HOP_LOCAL,
};

/* One word, so that it changes at once. */
struct hop {
	_Alignas(8) struct ether_addr mac;
	uint8_t kind;
	/* The number of the port that receives looped-back frames. */
	uint8_t local_port;
};

struct route {
	_Atomic struct hop hop;
	struct port *port;
	struct in6_addr destination;
	uint64_t created;
	/* The destination or its gateway. The router's. */
	struct in6_addr neighbour;

	unsigned int references;
	bool queued;
	uint64_t next_refresh;
	LIST_ENTRY(route) bucket_link;
	STAILQ_ENTRY(route) queue_link;
};

/* Where answers come from: the kernel, or a simulation. Called on the control core. */
struct router {
	/* Sets `hop`, now or later. */
	void (*resolve)(struct route *route);
	struct port *(*port_toward)(const struct in6_addr *destination, struct in6_addr *source);
};

void routes_set_router(const struct router *router);

/* Any core. NULL when memory is out. */
struct route *route_get(struct port *port, const struct in6_addr *destination);
void route_put(struct route *route);

static inline struct hop route_hop(const struct route *route)
{
	return atomic_load_explicit(&route->hop, memory_order_relaxed);
}

/* Whether an unknown hop is still worth waiting for. Linux gives up on a neighbour after 3 s. */
static inline bool route_is_young(const struct route *route)
{
	return core_now() < route->created + 4 * SECOND;
}

/* Any core: the destination is unknown or silent, so ask again. Cheap to repeat. */
void route_refresh(struct route *route);

/* For the router. */
void routes_resolve_all(void);
void routes_set_neighbour(const struct port *port, const struct in6_addr *neighbour,
			  const struct ether_addr *mac);
/* After the cores have stopped. */
void routes_stop(void);
