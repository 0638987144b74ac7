/*
 * The portmapper, versions 2 to 4 (RFC 1833). We answer on port 111 of the ports' addresses; where
 * the host's own rpcbind has that port, we register with it instead. Control core only.
 */
#pragma once

#include "nfs-offload/rpc/rpc.h"

enum { PORTMAP_SET = 1, PORTMAP_UNSET, PORTMAP_GET, PORTMAP_DUMP };
/* The version that we speak to others, and the longest netid or address that we take. */
enum { RPCBIND_VERSION = 3, PORTMAP_TEXT_MAX = 128 };

/* "tcp", "rdma6" and so on. Any core. */
const char *portmap_netid(enum rpc_transport transport, bool ipv6);

/*
 * Announces each of `announced`, a list that ends with NULL, at the first RPC listener that serves
 * it. Returns 0, or -1 with an error.
 */
int portmap_start(const struct rpc_program *const *announced);
/* After the listeners have changed. */
void portmap_refresh(void);
/* Before the RPC layer stops: withdraws what was registered with the host's rpcbind. */
void portmap_stop(void (*stopped)(void));
