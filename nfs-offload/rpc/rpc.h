/*
 * ONC RPC (RFC 5531) for programs, the same over RDMA, TCP and UDP.
 *
 * A call lives on its connection's core. The program decodes `args`, encodes `results` and ends the
 * call, at once or later but on that core, with exactly one of `rpc_reply`, `rpc_refuse`,
 * `rpc_refuse_credentials`, `rpc_replay` and `rpc_discard`. Until then the call, its argument bytes
 * and its connection stay valid, even if the peer has gone.
 */
#pragma once

#include "dataplane/address.h"
#include "dataplane/core.h"
#include "nfs-offload/rpc/xdr.h"
#include "rdma/buffer.h"

enum {
	/* The most file data in one call or one reply. */
	RPC_PAYLOAD_MAX = 1024 * 1024,
	/* The longest call, and the longest reply. */
	RPC_MESSAGE_MAX = RPC_PAYLOAD_MAX + 16 * 1024,
	/* The most that `results` holds apart from pages. */
	RPC_RESULTS_MAX = 256 * 1024,
	/* What precedes the results of an accepted call. */
	RPC_REPLY_HEADER_BYTES = 24,
	/* Calls in progress on one connection. */
	RPC_CREDITS = 128,
	RPC_SCRATCH_BYTES = 6 * 1024,
	RPC_GROUPS_MAX = 16,
};

enum rpc_transport { RPC_RDMA, RPC_TCP, RPC_UDP };

enum rpc_flavor { RPC_AUTH_NONE = 0, RPC_AUTH_SYS = 1 };

enum rpc_accept_status {
	RPC_SUCCESS = 0,
	RPC_PROG_UNAVAIL = 1,
	RPC_PROG_MISMATCH = 2,
	RPC_PROC_UNAVAIL = 3,
	RPC_GARBAGE_ARGS = 4,
	RPC_SYSTEM_ERR = 5,
};

enum rpc_auth_status {
	RPC_AUTH_OK = 0,
	RPC_AUTH_BADCRED = 1,
	RPC_AUTH_REJECTEDCRED = 2,
	RPC_AUTH_BADVERF = 3,
	RPC_AUTH_TOOWEAK = 5,
};

/* Under AUTH_NONE both ids are UINT32_MAX and there are no groups. */
struct rpc_credentials {
	enum rpc_flavor flavor;
	uint32_t uid, gid;
	uint32_t group_count;
	uint32_t groups[RPC_GROUPS_MAX];
};

/* Each UDP call has one of its own. */
struct rpc_connection {
	enum rpc_transport transport;
	struct endpoint local, peer;
	struct core *core;
	/* Never 0 and never used again. */
	uint64_t id;
	/* Of calls and their replies, payloads included. For `core` only. */
	uint64_t calls, bytes_received, bytes_sent;

	/*
	 * A program may set these two, on `core`. `closed` runs there, after the last call has
	 * ended.
	 */
	void *binding;
	void (*closed)(struct rpc_connection *connection);
};

/* Any core. A reference keeps the struct, and does not keep the connection open. */
void rpc_connection_get(struct rpc_connection *connection);
void rpc_connection_put(struct rpc_connection *connection);
/* Disconnects. Any core that has a reference or a call; harmless if it is closed. */
void rpc_connection_drop(struct rpc_connection *connection);

struct rpc_call {
	struct xdr_in args;
	/* Grows by itself, and fails beyond what the transport can carry. */
	struct xdr_out results;
	struct rpc_connection *connection;
	const struct rpc_program *program;
	uint32_t xid, procedure;
	/* Of the whole RPC message, payload included. */
	uint32_t length;
	struct rpc_credentials credentials;
	/* The program's. Not cleared. Put what every call uses first. */
	_Alignas(16) uint8_t scratch[RPC_SCRATCH_BYTES];
};

static inline struct rpc_call *rpc_call_of_scratch(void *scratch)
{
	return (struct rpc_call *)((uint8_t *)scratch - offsetof(struct rpc_call, scratch));
}

/* One version of one program. */
struct rpc_program {
	uint32_t number, version;
	/* Higher procedures are refused. `serve` gets all the others, NULL included. */
	uint32_t procedure_count;
	/*
	 * A bit for each procedure that must not run twice. The duplicate request cache answers
	 * their retries, so their results must fit RPC_CACHED_RESULTS_MAX.
	 */
	uint64_t cached_procedures;
	bool over_udp;
	void (*serve)(struct rpc_call *call);
	/*
	 * Optional, and free of side effects. If these arguments carry file data, moves `args` just
	 * past that opaque's length word and returns true. `args` may end soon after that word.
	 * Those bytes then stay with the peer or in the socket until `rpc_receive_payload`, and
	 * `call->args` ends there until it is done. Everything else is in `args` before `serve`,
	 * however it travelled.
	 */
	bool (*find_payload)(uint32_t procedure, struct xdr_in *args);
	/* The program's. */
	void *context;
};

enum { RPC_CACHED_RESULTS_MAX = 376 };

/* With the cursor just past an opaque's length word: whether the call has those bytes. */
bool rpc_has_payload(const struct rpc_call *call, uint32_t length);
/*
 * Fills `into` (pages or bytes, of the opaque's length, borrowed until `done`) and moves `args`
 * past the opaque. `done` may run before this returns. Without `arrived` the contents are
 * undefined, and the call must still be ended. A call may be ended without ever asking for its
 * payload.
 */
void rpc_receive_payload(struct rpc_call *call, const struct buffer *into,
			 void (*done)(struct rpc_call *call, bool arrived));

/* How many more bytes `results` can take. */
uint32_t rpc_results_room(const struct rpc_call *call);
/* The longest `rpc_put_data` that fits, leaving `reserve` bytes for the results around it. */
uint32_t rpc_data_room(const struct rpc_call *call, uint32_t reserve);
/*
 * Before taking pages for that much data: the connection reads no more calls while it owes too
 * much.
 */
void rpc_expect_data(struct rpc_call *call, uint32_t length);

/*
 * Encodes an opaque, length word included, that RFC 8267 lets travel in a Write chunk: READ's data
 * or READLINK's target. Bytes are copied. Pages are sent as they are: the call takes over one
 * reference to each page that `data` touches, even on failure, and does not keep the array.
 */
void rpc_put_data(struct rpc_call *call, const struct buffer *data);
/* The same for an opaque that never travels in a Write chunk, such as READ_PLUS's. */
void rpc_put_pages(struct rpc_call *call, const struct buffer *data);
/* As `xdr_rewind` on `results`, and gives up the data that was put after `position`. */
void rpc_rewind(struct rpc_call *call, size_t position);
/* The results so far, data included, without RPC_REPLY_HEADER_BYTES. */
uint32_t rpc_results_length(const struct rpc_call *call);

/* Sends `results`. If they have failed, the peer gets an error instead. */
void rpc_reply(struct rpc_call *call);
void rpc_refuse(struct rpc_call *call, enum rpc_accept_status status);
void rpc_refuse_credentials(struct rpc_call *call, enum rpc_auth_status status);
/* Ends the call with no reply. */
void rpc_discard(struct rpc_call *call);

/* A saved reply takes at most this much more than `rpc_results_length`. */
enum { RPC_SAVED_OVERHEAD = 40 };

/* Before `rpc_reply`: stores the results, free of any transport. Returns 0 if they do not fit. */
size_t rpc_save(const struct rpc_call *call, void *saved, size_t size);
/* Replaces `results` with saved ones, which are copied. Follow it with `rpc_reply`. */
void rpc_restore(struct rpc_call *call, const void *saved);

static inline void rpc_replay(struct rpc_call *call, const void *saved)
{
	rpc_restore(call, saved);
	rpc_reply(call);
}
