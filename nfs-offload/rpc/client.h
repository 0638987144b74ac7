/* Calls that this process makes: callbacks on a client's connection, and calls to other servers. */
#pragma once

#include "dataplane/timer.h"
#include "nfs-offload/rpc/rpc.h"

/* The longest arguments, apart from a payload. */
enum { RPC_REQUEST_ARGS_MAX = 3584 };

/* The caller fills in the fields down to `done` and lends the struct until then. */
struct rpc_request {
	uint32_t program, version, procedure;
	/* NULL is AUTH_NONE. */
	const struct rpc_credentials *credentials;
	/* AUTH_SYS's machine name. NULL is an empty one. */
	const char *machine;
	/* 0 waits as long as the connection lasts. */
	uint64_t timeout;
	/* Optional. May run more than once. */
	void (*encode)(struct rpc_request *request, struct xdr_out *args);
	/*
	 * Runs once, never inside the call that sends. `results` is borrowed, and NULL unless
	 * `error` is 0. Errors: -ETIMEDOUT, -ENOTCONN (closed, refused or unreachable), -EMSGSIZE,
	 * -ENOMEM, -EACCES (credentials refused), -EPROTONOSUPPORT (no such program, version or
	 * procedure) and -EPROTO.
	 */
	void (*done)(struct rpc_request *request, int error, struct xdr_in *results);

	/* The RPC layer's. */
	struct rpc_connection *connection;
	uint32_t xid;
	bool owns_connection;
	struct task task;
	struct timer timer;
	LIST_ENTRY(rpc_request) link;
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
