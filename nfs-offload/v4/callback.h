/*
 * The backchannel, on which the server calls a client over the client's own RDMA or TCP connection.
 * Everything needs the lock table's mutex.
 */
#pragma once

#include <stdatomic.h>

#include "nfs-offload/fs/handle.h"
#include "nfs-offload/rpc/rpc.h"

enum { NFS4_MACHINE_NAME_MAX = 255 };

struct nfs4_client;
struct nfs4_session;

/* How the client wants to be called. */
struct callback_target {
	uint32_t program;
	/* False if it takes only RPCSEC_GSS, and then it is never called. */
	bool usable;
	struct rpc_credentials credentials;
	char machine[NFS4_MACHINE_NAME_MAX + 1];
};

/* We use one slot, so calls go one after another. */
struct backchannel {
	/* It had a connection and needs another. May be read without the mutex. */
	atomic_bool lost;
	bool calling;
	uint32_t minor_version;
	uint32_t sequence;
	uint32_t request_bytes;
	uint32_t queued;
	STAILQ_HEAD(, callback) queue;
	struct rpc_connection *connection;
	/* Among the backchannels of that connection. */
	LIST_ENTRY(backchannel) link;
	struct callback_target target;
};

/* On the connection's core. Replaces an earlier connection. False when memory is out. */
bool nfs4_backchannel_bind(struct nfs4_session *session, struct rpc_connection *connection);
void nfs4_backchannel_close(struct nfs4_session *session);

/* CB_NOTIFY_LOCK. It is only a hint to a client that also polls, so it may be dropped. */
void nfs4_notify_lock(struct nfs4_client *client, const struct fs_handle *file,
		      struct xdr_bytes owner);
