/* A call to a service on a client, which its portmapper locates. UDP is tried first, then TCP. */
#pragma once

#include "nfs-offload/rpc/client.h"

/* The caller fills in the fields down to `done`, and lends the struct until then. */
struct callback {
	struct in6_addr local, peer;
	uint32_t program, version, procedure;
	void (*encode)(struct callback *callback, struct xdr_out *args);
	/* `results` is NULL if the client did not answer. Never inside `callback_send`. */
	void (*done)(struct callback *callback, struct xdr_in *results);

	enum rpc_transport transport;
	struct rpc_request request;
};

void callback_send(struct callback *callback);
