/* The fs_locations attribute, from which a client learns the server's other addresses. */
#pragma once

#include "nfs-offload/fs/call.h"
#include "nfs-offload/rpc/rpc.h"

/* Control core: follows the ports' addresses. */
void nfs4_locations_start(void);
void nfs4_locations_stop(void);

/* `path` has a slash before each name. */
void nfs4_put_locations(struct xdr_out *out, const struct rpc_connection *connection,
			struct fs_name path);
