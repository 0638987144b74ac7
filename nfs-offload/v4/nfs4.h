/* NFS versions 4.1 and 4.2. Control core only. */
#pragma once

#include "nfs-offload/rpc/rpc.h"

extern const struct rpc_program nfs4_program;

/* After `fs_start`. Returns 0, or -1 with an error. */
int nfs4_start(unsigned int lease_seconds);
/*
 * Between `rpc_stop` and `fs_stop`. Lets go of every file but keeps the client records, so that
 * clients can reclaim after the next start. `stopped` may run before this returns.
 */
void nfs4_stop(void (*stopped)(void));
/* Once the cores have stopped, or if they never ran. */
void nfs4_free(void);

struct nfs4_client_summary {
	struct in6_addr address;
	/* Of its newest session; 0 if it has none. */
	uint32_t minor_version;
	uint32_t sessions, opens, locks;
};

/* Calls `visit` for each confirmed client, from a copy, so that it holds nobody up. */
void nfs4_visit_clients(void (*visit)(const struct nfs4_client_summary *client, void *context),
			void *context);
