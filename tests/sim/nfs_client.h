/* An NFS client over RDMA which, like a hard mount, reconnects and retries until it has answers. */
#pragma once

#include "nfs-offload/rpc/client.h"
#include "tests/sim/server.h"

#define CLIENT_PATIENCE (25 * SECOND)

enum { CLIENT_SLOTS = 16, NAME_BYTES = 24 };

enum action {
	DO_READ,
	DO_WRITE,
	DO_COMMIT,
	DO_GET_SIZE,
	DO_SET_SIZE,
	/* These act on the export's top folder. */
	DO_CREATE,
	DO_REMOVE,
	DO_RENAME,
	/* The client's own. */
	DO_EXCHANGE_ID,
	DO_CREATE_SESSION,
	DO_RECLAIM_COMPLETE,
};

struct order {
	enum action action;
	/* DO_CREATE sets it. */
	struct fs_handle file;
	char name[NAME_BYTES], new_name[NAME_BYTES];
	/* Or the size, to set or as it was found. */
	uint64_t offset;
	/* A READ sets it to what it got. */
	uint32_t length;
	bool stable;
	/* Whether a CREATE fails if the name is taken. */
	bool guarded;
	/* Whether the data travels in the message, and not in a chunk. */
	bool is_inline;
	/* Set by WRITE and COMMIT. */
	uint64_t verifier;
};

struct nfs_slot {
	struct order order;
	/* What to write, or what was read. */
	uint8_t *data;
	bool busy;

	struct nfs_client *client;
	struct rpc_request request;
	struct timer pause;
	uint32_t xid, sequence;
	bool awaits_connection;
};

struct nfs_client {
	/* Set by the owner; the rest starts as zeros. `done` runs on `core`. */
	uint32_t version, data_bytes;
	unsigned int port;
	bool ipv6;
	struct core *core;
	void (*done)(struct nfs_slot *slot, uint32_t status);
	/* Optional. A call has had no answer for CLIENT_PATIENCE, and the client will reconnect. */
	void (*timed_out)(const struct rpc_connection *connection);

	struct nfs_slot slots[CLIENT_SLOTS];
	bool ready;
	struct rpc_connection *connection;
	struct rpc_dial dial;
	bool dialling;
	struct mr region;
	struct fs_handle top;
	uint32_t last_xid, session_sequence;
	uint64_t id;
	uint8_t session[16];
};

/* It is `ready` once it has what its version needs. */
void nfs_client_open(struct nfs_client *client);
/* No slot may be busy. */
void nfs_client_close(struct nfs_client *client);
/* Between steps: connects, if there is no connection. */
void nfs_client_tend(struct nfs_client *client);
/* Carries out the slot's order. */
void nfs_slot_start(struct nfs_slot *slot);

static inline void put_words(struct xdr_out *out, const uint32_t *words, size_t bytes)
{
	for (; bytes; bytes -= sizeof(*words))
		xdr_put_u32(out, *words++);
}

#define PUT(out, ...)                                                                              \
	put_words(out, (const uint32_t[]){ __VA_ARGS__ }, sizeof((const uint32_t[]){ __VA_ARGS__ }))

/* For nfs_client.c, from nfs_wire.c. */
uint32_t nfs_procedure_for(const struct nfs_slot *slot);
void nfs_encode(struct rpc_request *request, struct xdr_out *out);
/* Returns the status. */
uint32_t nfs_decode(struct nfs_slot *slot, struct xdr_in *in);
