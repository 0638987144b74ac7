/* An RPC-over-RDMA client that spells its headers itself, right or wrong. */
#pragma once

#include "rdma/connection.h"
#include "tests/unit/rpc/world.h"

enum { PEER_MEMORY_BYTES = 3 * 1024 * 1024, PEER_KEYS = 4, PEER_MESSAGES = 160, SPAN_MAX = 70 };
enum { UNTOUCHED = 0xee };
enum { TYPE_MSG, TYPE_NOMSG, TYPE_MSGP, TYPE_DONE, TYPE_ERROR };
enum { ERROR_VERS = 1, ERROR_CHUNK = 2 };

struct message {
	struct wr wr;
	uint8_t bytes[4096];
};

struct peer {
	struct connection *connection;
	struct cm_offer answer;
	/* It posts no receive. */
	bool deaf;
	/* Each covers all of `memory`, from address 0. */
	struct mr regions[PEER_KEYS];
	uint8_t memory[PEER_MEMORY_BYTES];
	/* Rings. */
	struct message sends[PEER_MESSAGES], receives[PEER_MESSAGES];
	uint32_t sent, posted, received, read;
};

/* A chunk as a test describes it: segments end to end from `start`, each with the next key. */
struct span {
	uint32_t start, position;
	uint32_t count;
	uint32_t lengths[SPAN_MAX];
	bool one_key;
};

#define SPAN(at, ...)                                                                              \
	(&(struct span){ .start = (at),                                                            \
			 .count = sizeof((uint32_t[]){ __VA_ARGS__ }) / sizeof(uint32_t),          \
			 .lengths = { __VA_ARGS__ } })

struct lists {
	uint32_t type;
	const struct span *reads[6], *writes[6], *reply;
};

struct answer {
	uint32_t xid, version, credits, type, error;
	/* Only the counts and lengths. */
	struct span writes[6], reply;
	uint32_t write_count;
	/* 0 if none. */
	uint32_t invalidated;
	/* The RPC message, wherever it was put. */
	struct xdr_in body;
};

/* `inline_size` 0 sends no private data. It lasts until `world_destroy` closes it. */
struct peer *peer_connect(uint32_t inline_size, bool takes_invalidation);
void peer_close(struct peer *peer);
/* An empty cursor for the next RPC message. */
struct xdr_out *new_body(void);
void peer_send_bytes(struct peer *peer, const void *bytes, size_t length);
/* Sends the latest body, or for TYPE_NOMSG only the header. */
void peer_send(struct peer *peer, uint32_t xid, struct lists lists);
/* The next message, which must be there. */
struct answer peer_receive(struct peer *peer, const struct span *reply);
/* Both, for a call that must succeed. The body is left at the results. */
struct answer peer_call(struct peer *peer, uint32_t xid, struct lists lists);
void expect_error(struct peer *peer, uint32_t xid, uint32_t error);
struct span *at_position(struct span *span, size_t position);
