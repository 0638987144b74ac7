/*
 * The inside of a call, from its first byte to the acknowledgement of its reply. An outgoing
 * request borrows one as its send buffer. Private to this folder.
 */
#pragma once

#include <assert.h>

#include "nfs-offload/rpc/budget.h"
#include "nfs-offload/rpc/chunks.h"
#include "rdma/qp.h"

enum { RPC_VERSION = 2, RPC_CALL = 0, RPC_REPLY = 1, RPC_ACCEPTED = 0, RPC_DENIED = 1 };
enum { RPC_MISMATCH = 0, RPC_AUTH_ERROR = 1, AUTH_BYTES_MAX = 400, MACHINE_NAME_MAX = 255 };

enum {
	/* Data items in one reply. Further ones are copied into the results. */
	ITEMS_MAX = CHUNKS_MAX,
	ITEM_PAGES_MAX = RPC_PAYLOAD_MAX / PAGE_BYTES + 2 * ITEMS_MAX,
	/* An item, its padding and the results before it; and the results after the last. */
	PIECES_MAX = 3 * ITEMS_MAX + 1,
	/* Before the results, for the RPC header and the transport's. */
	HEADROOM = RTE_ALIGN_CEIL(CHUNK_HEADER_MAX + RPC_REPLY_HEADER_BYTES, RTE_CACHE_LINE_SIZE),
};

static_assert(CALL_COST_MIN >= 2 * ITEMS_MAX * PAGE_BYTES, "a call pays for its edge pages");

/* An opaque in a reply that is not simply sent as part of the results. */
struct item {
	/* Pages, or borrowed bytes. Only its length counts if the bytes are `in_results`. */
	struct buffer data;
	/* In the results, just after its length word. */
	uint32_t position;
	/* The call's two tallies before it was put. */
	uint16_t pages_before;
	uint8_t chunks_before;
	bool in_results;
	/* Whether it may use a Write chunk, and whether it does: number `chunks_before`. */
	bool eligible, in_chunk;
};

/* Ordered so that an ordinary call touches few cache lines, and only the start of each array. */
struct call {
	struct link *link;
	/* What a long call and long results have on the heap. */
	uint8_t *long_message, *long_results;
	struct cached_reply *cached;
	uint32_t long_message_size, results_size;
	/* What the transport can carry as results, apart from Write chunks. */
	uint32_t results_limit;
	/* The length of the results as they are sent, less the bytes in `rpc.results`. */
	int32_t results_excess;
	/* What it holds of the link's budget. */
	uint32_t cost;
	uint16_t page_count;
	uint8_t item_count, chunks_used;
	/* RPC header bytes just before the results. */
	uint8_t header_length;
	/* A payload is still with the peer; it never arrived. */
	bool payload_waits, payload_lost;

	/* The RPC message, without a payload that was left with the peer. */
	uint8_t *message;
	uint32_t message_length, args_position, payload_position, payload_length;
	void (*payload_done)(struct rpc_call *call, bool arrived);

	/* RDMA: the receive, then the last request of each batch, and what its completion means. */
	struct wr wr;
	void (*completed)(struct call *call, bool success);
	/* RDMA: waiting for the budget. TCP: in the send queue. */
	STAILQ_ENTRY(call) queue;
	uint8_t piece_count;
	struct chunk_header chunks;

	struct item items[ITEMS_MAX];
	struct page *pages[ITEM_PAGES_MAX];
	struct buffer pieces[PIECES_MAX];
	/* RDMA: the other requests of a batch. */
	struct wr transfers[SEGMENTS_MAX];
	/* RDMA: for each segment, the part that comes before a page boundary. */
	struct wr heads[SEGMENTS_MAX];

	/* While it waits for an earlier copy of itself. */
	struct timer pause;

	struct rpc_call rpc __rte_cache_aligned;
	uint8_t received[INLINE_MAX] __rte_cache_aligned;
	uint8_t reply[HEADROOM + INLINE_MAX] __rte_cache_aligned;
};

static inline struct call *call_of(const struct rpc_call *call)
{
	return (struct call *)((uintptr_t)call - offsetof(struct call, rpc));
}

/* NULL when memory is out. */
static inline struct call *call_create(struct link *link)
{
	struct call *call = pool_take(&link->home->calls);

	if (unlikely(!call))
		return NULL;
	link->calls++;
	call->link = link;
	call->long_message = NULL;
	call->long_results = NULL;
	call->cached = NULL;
	call->long_message_size = 0;
	call->results_excess = 0;
	call->cost = 0;
	call->page_count = 0;
	call->item_count = 0;
	call->chunks_used = 0;
	call->payload_waits = false;
	call->payload_lost = false;
	call->message = call->received;
	call->message_length = 0;
	chunks_clear(&call->chunks);
	return call;
}

static inline void call_charge(struct call *call, uint32_t cost)
{
	call->cost += cost;
	call->link->spent += cost;
}

void call_free(struct call *call);
/* Makes `buffer`, from malloc, hold the call's message. Frees the one before. */
void call_adopt_message(struct call *call, uint8_t *buffer, uint32_t size);

/*
 * For transports. A message that may be a call first counts as `unanswered`, and `results_limit` is
 * set. Then it is started, or ended with `call_abandon`.
 */

/* `message` is whole. It may also be the reply to a request. */
void call_start(struct call *call);
/* Whether these first bytes of a call lead to a payload. Sets its position and length. */
bool call_locate_payload(struct call *call, const uint8_t *head, uint32_t length);
/* After that: `message` holds what precedes the payload, and `message_length` what follows too. */
void call_start_without_payload(struct call *call);
/* If it `arrived`, so has the rest of the message. */
void call_payload_done(struct call *call, bool arrived);
void call_abandon(struct call *call);

/* results.c */
void results_begin(struct call *call);
/* Adds borrowed bytes after the results, as the body of an opaque. */
void results_append(struct call *call, struct buffer data);
void results_release(struct call *call);
/* The memory of an item. */
struct buffer item_data(const struct call *call, const struct item *item);
/* Everything from `start`, in the headroom, to the end of the results, less the Write chunks. */
struct buffer results_gather(struct call *call, uint8_t *start);

/* Where the RPC message that is to be sent begins. */
static inline uint8_t *call_outgoing(const struct call *call)
{
	return call->rpc.results.start - call->header_length;
}

static inline uint32_t call_outgoing_length(const struct call *call)
{
	return call->header_length + (uint32_t)xdr_position(&call->rpc.results) +
	       (uint32_t)call->results_excess;
}

/* duplicates.c */
enum duplicate {
	/* The call is now `cached`. */
	DUPLICATE_NONE,
	/* Its results have been restored. */
	DUPLICATE_ANSWERED,
	DUPLICATE_IN_PROGRESS,
};

int duplicates_create(void);
void duplicates_destroy(void);
enum duplicate duplicates_check(struct call *call);
/* Keeps the results of a `cached` call, or forgets that it ran. */
void duplicates_finish(struct call *call, bool keep);
