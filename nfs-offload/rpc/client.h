/* Calls that this process makes: callbacks on a client's connection, and calls to other servers. */
#pragma once

#include "dataplane/timer.h"
#include "nfs-offload/rpc/rpc.h"
#include "rdma/mr.h"
#include "rdma/path.h"

/* The longest request, apart from a payload. An RDMA peer may take less. */
enum { RPC_REQUEST_MAX = 8192 };

/* Part of one of a dialled connection's regions. Unused if its length is 0. */
struct rpc_window {
	const struct mr *region;
	uint32_t offset, length;
};

/* The caller fills in the fields down to `done` and lends the struct until then. */
struct rpc_request {
	uint32_t program, version, procedure;
	/* NULL is AUTH_NONE. */
	const struct rpc_credentials *credentials;
	/* AUTH_SYS's machine name. NULL is an empty one. */
	const char *machine;
	/* 0 waits as long as the connection lasts. */
	uint64_t timeout;
	/* The body of an opaque whose length word ends the arguments. */
	struct rpc_window payload;
	/* Over RDMA: a Write chunk for the reply's data, and a Reply chunk in a region of bytes. */
	struct rpc_window data, long_reply;
	/* Optional. May run more than once. */
	void (*encode)(struct rpc_request *request, struct xdr_out *args);
	/*
	 * Runs once, never inside the call that sends. `results` is borrowed, and NULL unless
	 * `error` is 0. Errors: -ETIMEDOUT, -ENOTCONN (closed, refused or unreachable), -EMSGSIZE,
	 * -ENOMEM, -EACCES (credentials refused), -EPROTONOSUPPORT (no such program, version or
	 * procedure) and -EPROTO.
	 */
	void (*done)(struct rpc_request *request, int error, struct xdr_in *results);

	/* For `done`: the bytes that came through `data`, and so are missing from the results. */
	uint32_t placed;

	/* The RPC layer's. */
	struct rpc_connection *connection;
	uint32_t xid;
	bool owns_connection, sent;
	int error;
	uint64_t deadline;
	struct task task;
	struct timer timer;
	TAILQ_ENTRY(rpc_request) link;
};

/*
 * Calls the peer of an RDMA (RFC 8167) or TCP connection. Any core that has a reference or a call.
 * `encode` and `done` run on the connection's core.
 */
void rpc_request_on(struct rpc_connection *connection, struct rpc_request *request);

/*
 * Calls `remote` over TCP or UDP, on a socket that lasts for this request, from a privileged port
 * if there is one to be had. `local` may be NULL. UDP repeats the call every second. Everything
 * runs on the calling core.
 */
void rpc_request_to(enum rpc_transport transport, const struct in6_addr *local,
		    const struct endpoint *remote, struct rpc_request *request);

/*
 * A lasting connection to a server. The caller lends the struct until the connection is `closed`.
 */
struct rpc_dial {
	/* For RDMA. */
	enum wire_kind wire;
	/*
	 * What requests' windows refer to. Over RDMA the server may reach them while it is
	 * connected.
	 */
	struct mr *regions;
	unsigned int region_count;
	/*
	 * Runs on the connection's core, with the connection or else a reason. The connection lasts
	 * until its `closed`. TCP may report a refusal only by failing the first request.
	 */
	void (*done)(struct rpc_dial *dial, struct rpc_connection *connection, const char *reason);

	/* The RPC layer's. */
	struct task task;
	int fd;
};

/* Control core; RDMA or TCP. The connection belongs to `core`. Returns 0, or -1 with an error. */
int rpc_dial(enum rpc_transport transport, const struct endpoint *remote, struct core *core,
	     struct rpc_dial *dial);
