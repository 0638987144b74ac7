/* A small RPC program that uses every service of the layer, and helpers to call it. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "nfs-offload/rpc/rpc.h"

enum { TEST_PROGRAM = 400000, TEST_VERSION = 2, OTHER_VERSION = 4, TEST_UID = 1000 };

/* Follows every opaque, as a GETATTR follows a WRITE. */
#define TRAILER UINT32_C(0x7a11e4ed)

enum procedure {
	PROC_NULL,
	/* An opaque and TRAILER, which it returns. */
	PROC_ECHO,
	/*
	 * A label, a payload and TRAILER. Keeps the payload in `stored` and returns `runs`. Cached.
	 */
	PROC_STORE,
	/* The same arguments, but it never asks for the payload. */
	PROC_IGNORE,
	/*
	 * A count, then lengths. Returns that much of `sample` for each, from pages, then TRAILER.
	 */
	PROC_FETCH,
	/* The same from bytes. */
	PROC_FETCH_BYTES,
	/* Returns what the last PROC_FETCH did, from a saved reply. */
	PROC_FETCH_AGAIN,
	/* A word. Returns `runs`. Cached. */
	PROC_COUNT,
	/* Returns the caller's flavor, uid, gid and groups. */
	PROC_IDENTIFY,
	/* Returns `rpc_results_room` and `rpc_data_room`, after putting data and taking it back. */
	PROC_ROOM,
	/* As PROC_FETCH, but only the last result may use a Write chunk. */
	PROC_FETCH_MIXED,
	PROC_END,
};

extern struct program_state {
	/* Calls served, and connections that have closed after one. */
	uint32_t runs, closes;
	uint32_t lost_payloads;
	/* Of the latest call, until it closes. */
	struct rpc_connection *connection;
	/* Calls wait for `program_release`. */
	bool holding;
	uint32_t held_count;
	uint32_t stored_length;
	uint8_t stored[RPC_PAYLOAD_MAX];
} program;

extern const struct rpc_program *const test_programs[];
/* Bytes without a short period. */
extern uint8_t sample[RPC_MESSAGE_MAX];

void program_reset(struct slab *pages);
/* Serves the held calls. */
void program_release(void);

/* Begins a call with AUTH_SYS. */
void put_call(struct xdr_out *out, uint32_t xid, enum procedure procedure);
/* The arguments of PROC_STORE up to the payload's bytes. */
void put_store_head(struct xdr_out *out, uint32_t xid, uint32_t length);
void put_store(struct xdr_out *out, uint32_t xid, uint32_t length);
void put_echo(struct xdr_out *out, uint32_t xid, uint32_t length);
void put_fetch(struct xdr_out *out, uint32_t xid, enum procedure procedure, uint32_t length);

/* Checks the header of an accepted reply. */
void expect_accepted(struct xdr_in *in, uint32_t xid, enum rpc_accept_status status);
/* An opaque that holds the start of `sample`, padded with zeros. */
void expect_sample(struct xdr_in *in, uint32_t length);
/* TRAILER, and nothing after it. */
void expect_trailer(struct xdr_in *in);
void expect_stored(uint32_t length);
