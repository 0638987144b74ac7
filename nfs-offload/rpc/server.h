/* Starts and stops the RPC layer and its listeners. Control core only. */
#pragma once

#include "nfs-offload/rpc/rpc.h"

/* Read-only. */
struct rpc_listener {
	enum rpc_transport transport;
	struct endpoint local;
	const struct rpc_program *const *programs;
	struct rpc_listener *next;
};

/* After `cores_create`. Returns 0, or -1 with an error. */
int rpc_start(void);
/* Before the cores run: keeps what one address can pin to a quarter of a cache of this size. */
void rpc_fit_cache(uint64_t cache_bytes);
/*
 * Before the cores run. An address that `admits` refuses is a stranger: its calls are still served,
 * for their programs to refuse, but they can hold little and stay out of the duplicate request
 * cache. `admits` runs on any core and must not block. Without one, nobody is a stranger.
 */
void rpc_set_admission(bool (*admits)(const struct in6_addr *ip));
/*
 * While the cores run: removes the listeners, closes every connection, and calls `stopped` on the
 * control core once every call and request has ended.
 */
void rpc_stop(void (*stopped)(void));
/* After the cores have stopped, or if they never ran. */
void rpc_free(void);

/*
 * Serves `programs`, a list that ends with NULL and outlives the layer. The address :: stands for
 * all the ports' addresses, present and future, and 0.0.0.0 for their IPv4 ones; the host's other
 * addresses are left alone. Returns NULL with an error, and with errno set for TCP and UDP.
 */
struct rpc_listener *rpc_listen(enum rpc_transport transport, const struct endpoint *local,
				const struct rpc_program *const *programs);
/* Its connections go on. */
void rpc_unlisten(struct rpc_listener *listener);
struct rpc_listener *rpc_listeners(void);

/* Any core: visits the open RDMA and TCP connections that it has accepted. */
void rpc_visit_connections(void (*visit)(const struct rpc_connection *connection, void *context),
			   void *context);

/* "rdma", "tcp" or "udp". */
const char *rpc_transport_name(enum rpc_transport transport);
