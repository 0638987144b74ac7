/* An RDMA connection, and how the three files of its transport call each other. */
#pragma once

#include "nfs-offload/rpc/call.h"

/* In `wr.flags`: this is a call's own request, the last of its batch. */
enum { ENDS_BATCH = 0x80 };

struct rdma_link {
	struct link link;
	struct qp *qp;
	struct rdma_peer peer;
	/* Calls that wait for the budget. */
	STAILQ_HEAD(, call) waiting;
	/* Batches that are posted and not complete, and whether one has completed lately. */
	uint32_t batches;
	bool moved;
	struct timer stall;
	struct connection *connection;
};

/* rdma.c */
void rdma_check_stall(struct timer *timer);

/* rdma_pull.c */
void rdma_start_call(struct call *call);
void rdma_fetch(struct call *call, const struct buffer *into);

/* rdma_push.c */
void rdma_reply(struct call *call);
void rdma_request(struct call *call, const struct rpc_request *request);
/* Answers a call that no program has seen. */
void rdma_reject(struct call *call, enum chunk_error error);

static inline struct rdma_link *rdma_of(struct link *link)
{
	return container_of(link, struct rdma_link, link);
}

static inline void post(struct call *call, struct wr *wr, enum ibv_wr_opcode opcode,
			struct buffer local)
{
	struct rdma_link *rdma = rdma_of(call->link);

	wr->local = local;
	wr->opcode = opcode;
	wr->flags = wr == &call->wr ? ENDS_BATCH : 0;
	qp_post(rdma->qp, wr);
	if (wr != &call->wr)
		return;
	rdma->batches++;
	if (unlikely(!timer_armed(&rdma->stall)))
		timer_arm(&rdma->stall, STALL_LIMIT, rdma_check_stall);
}

/*
 * Moves a segment's bytes. Packets that match whole pages are the fastest, both ways, so a long
 * transfer that starts within a page is made in two.
 */
static inline void post_transfer(struct call *call, struct wr *wr, enum ibv_wr_opcode opcode,
				 const struct segment *segment, struct buffer local)
{
	bool is_long = local.kind == BUFFER_PAGES && local.length >= 4 * PAGE_BYTES;
	uint32_t head = is_long ? -local.offset % PAGE_BYTES : 0;

	if (head) {
		struct wr *first = &call->heads[segment - call->chunks.segments];

		first->remote.key = segment->key;
		first->remote.address = segment->address;
		post(call, first, opcode, buffer_slice(local, 0, head));
	}
	wr->remote.key = segment->key;
	wr->remote.address = segment->address + head;
	post(call, wr, opcode, buffer_slice(local, head, local.length - head));
}

/* The longest RPC message that fits a Send beside the Write list and the Reply chunk. */
static inline uint32_t inline_room(const struct call *call)
{
	uint32_t size = rdma_of(call->link)->peer.receive_size;

	return size - MIN(size, chunks_size_without_reads(&call->chunks));
}
