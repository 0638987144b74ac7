/* The inside of a connection, and what each core keeps. Private to this folder. */
#pragma once

#include "dataplane/pool.h"
#include "nfs-offload/rpc/client.h"

struct call;
struct host;
struct link;

/* None is called once the link has ended. */
struct transport {
	enum rpc_transport kind;
	/* Sends the call's reply, and frees the call when the peer has it. */
	void (*reply)(struct call *call);
	/* The same for a call that holds the encoded `request`. */
	void (*request)(struct call *call, const struct rpc_request *request);
	/* Fetches the payload that was left with the peer, then calls `call_payload_done`. */
	void (*fetch)(struct call *call, const struct buffer *into);
	/* Optional. The call is ending with no reply, or without its payload. */
	void (*discard)(struct call *call);
	/* For links that have a budget: it may now allow what it refused. Runs in a task. */
	void (*resume)(struct link *link);
	/* Disconnects. `link_ended` follows, but not inside this call. */
	void (*close)(struct link *link);
};

/* First in its transport's struct, which is one allocation. */
struct link {
	struct rpc_connection rpc;
	const struct transport *transport;
	const struct rpc_program *const *programs;
	struct rpc_core *home;
	/* Every `struct call` that points here, and those of them that await their reply. */
	uint32_t calls, unanswered;
	/* What its calls have on the heap. */
	size_t heap_bytes;
	/* The sum of its calls' costs, and how much of its host's budget it has for them. */
	size_t spent, granted;
	/* NULL if it has no budget. */
	struct host *host;
	/* It waits for its own calls to end, and has posted `resume`; it waits for its host. */
	bool blocked, resuming, asking;
	bool closing, ended;
	/* Until then its peer is known not to be a stranger. */
	uint64_t admitted_until;

	/* Requests that await a reply, oldest first, and those that await a credit. */
	TAILQ_HEAD(requests, rpc_request) sent, queued;
	uint32_t sent_count, credits, next_xid;
	/* The longest request, apart from its payload. */
	uint32_t request_limit;

	/* What it asks of its host, and then what `giving` brings. */
	uint32_t wanted, gift;
	TAILQ_ENTRY(link) asker;
	struct task resume, giving;

	atomic_uint references;
	atomic_bool dropped;
	struct task drop, finish;
	LIST_ENTRY(link) sibling;
};

struct rpc_core {
	struct pool calls, stream_buffers;
	LIST_HEAD(, link) links;
	bool stopping;
	/* Runs on the control core once a stopping core has no link left. */
	void (*drained)(struct task *task);
	struct task task;
} __rte_cache_aligned;

extern struct rpc_core rpc_cores[CORES_MAX];

/* A peer that owes bytes or acknowledgements and gives none for this long is dropped. */
#define STALL_LIMIT (30 * SECOND)

static inline struct rpc_core *rpc_core_self(void)
{
	return &rpc_cores[core_self_index()];
}

static inline struct link *link_of(struct rpc_connection *connection)
{
	return container_of(connection, struct link, rpc);
}

/*
 * A zeroed struct of `size` that starts with a link of this core. NULL when stopping or out of
 * memory.
 */
void *link_create(size_t size, const struct transport *transport,
		  const struct rpc_program *const *programs);
/* See `rpc_set_admission`. A peer that loses its admission becomes one within a second. */
bool link_is_stranger(struct link *link);
/* Harmless if repeated. A `reason` is logged. */
void link_close(struct link *link, const char *reason);
/* For the transport, once it has given up every call and will not touch the link again. */
void link_ended(struct link *link);
/* The link has ended and its last call is gone. */
void link_finish(struct link *link);
/* Closes this core's links and takes no more. `drained` follows. */
void links_stop(void);

/* client.c */
void requests_take_reply(struct link *link, const uint8_t *message, uint32_t length);
/* The request that was sent with this XID, or NULL. */
struct rpc_request *request_find(struct link *link, uint32_t xid);
void request_finish(struct rpc_request *request, int error, struct xdr_in *results);
void requests_fail_all(struct link *link);
