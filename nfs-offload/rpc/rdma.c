/*
 * RPC-over-RDMA (RFC 8166), in both directions (RFC 8167).
 *
 * A Send lands in a call that is taken from the core's pool as it arrives, so every credit is
 * always backed. Read chunks are pulled into one message, except for a WRITE's payload, which is
 * read straight into the program's pages later. The reply is a batch of Writes and a Send, and the
 * call is freed when that Send is acknowledged. Requests complete in order, so only the last one of
 * a batch is looked at.
 */
#include <errno.h>

#include "nfs-offload/rpc/rdma_link.h"
#include "nfs-offload/rpc/transports.h"

enum {
	/* A peer may reuse a credit before its acknowledgement of the reply gets here. */
	CALLS_MAX = 4 * RPC_CREDITS,
	/* The least room for results that a call must leave. */
	RESULTS_MIN = 32,
	/* With one segment in each list. */
	REQUEST_CHUNK_HEADER_MAX = 96,
};

/*
 * A peer can stall its QP for ever: it chooses the time-out, and may keep saying that it is not
 * ready.
 */
void rdma_check_stall(struct timer *timer)
{
	struct rdma_link *rdma = container_of(timer, struct rdma_link, stall);

	if (!rdma->batches)
		return;
	if (!rdma->moved)
		link_close(&rdma->link, "it stalled in the middle of a transfer");
	rdma->moved = false;
	timer_arm(timer, STALL_LIMIT, rdma_check_stall);
}

/* The most that the call can make us hold in pages or on the heap. */
static inline uint32_t cost_of(const struct chunk_header *header)
{
	uint64_t cost = CALL_COST_MIN;

	for (unsigned int i = 0; i < header->segment_count; i++)
		cost += header->segments[i].length;
	return (uint32_t)MIN(cost, CALL_COST_MAX);
}

static inline void start(struct call *call, uint32_t cost)
{
	call_charge(call, cost);
	rdma_start_call(call);
}

static void enqueue(struct call *call)
{
	struct link *link = call->link;
	unsigned int limit = link_is_stranger(link) ? STRANGER_WAITING_MAX : HOST_WAITING_MAX;

	STAILQ_INSERT_TAIL(&rdma_of(link)->waiting, call, queue);
	if (++link->host->waiting_calls > limit)
		link_close(link, "its address has too many calls waiting");
}

static void dequeue(struct rdma_link *rdma)
{
	STAILQ_REMOVE_HEAD(&rdma->waiting, queue);
	rdma->link.host->waiting_calls--;
}

/* An error stays in its call until it is acknowledged, so it too must be paid for. */
static void reject_header(struct call *call, enum chunk_error error)
{
	struct link *link = call->link;

	call_charge(call, CALL_COST_MIN);
	budget_overdraw(link);
	rdma_reject(call, error);
	if (link->host && link->host->overdrawn)
		link_close(link, "it sent bad headers and took no answers");
}

static inline void start_or_queue(struct call *call)
{
	struct rdma_link *rdma = rdma_of(call->link);
	uint32_t cost = cost_of(&call->chunks);
	/* A call without chunks need not wait for its own connection's transfers. */
	bool is_next = !call->chunks.segment_count ||
		       (STAILQ_EMPTY(&rdma->waiting) && budget_link_allows(call->link, cost));

	if (likely(is_next && budget_host_allows(call->link, cost)))
		start(call, cost);
	else
		enqueue(call);
}

static void start_waiting(struct link *link)
{
	struct rdma_link *rdma = rdma_of(link);

	for (struct call *call; (call = STAILQ_FIRST(&rdma->waiting)) && !link->closing;) {
		uint32_t cost = cost_of(&call->chunks);

		if (!budget_link_allows(link, cost) || !budget_host_allows(link, cost))
			return;
		dequeue(rdma);
		start(call, cost);
	}
}

/* RFC 8167, section 4.1: only the RPC message's type tells a reply from a call. */
static inline bool is_reply(const struct call *call)
{
	const struct chunk_header *header = &call->chunks;

	if (likely(header->type == RDMA_MSG))
		return call->message_length >= 2 * XDR_UNIT &&
		       load_be32(call->message + XDR_UNIT) == RPC_REPLY;
	return header->type != RDMA_NOMSG ||
	       (!header->read_count && request_find(call->link, header->xid));
}

static void take_reply(struct call *call)
{
	const struct chunk_header *header = &call->chunks;
	struct link *link = call->link;
	struct rpc_request *request = request_find(link, header->xid);
	const struct rpc_window *window;

	if (!request)
		return;
	window = &request->long_reply;
	link->credits = MAX(header->credits, 1);
	request->placed = header->write_count ? header->writes[0].length : 0;
	if (header->type == RDMA_MSG)
		requests_take_reply(link, call->message, call->message_length);
	else if (header->type == RDMA_NOMSG && header->has_reply && header->reply.length &&
		 header->reply.length <= window->length)
		requests_take_reply(link, window->region->memory.bytes + window->offset,
				    header->reply.length);
	else
		request_finish(request, -EPROTO, NULL);
}

static struct wr *take_receive(struct qp *qp)
{
	struct link *link = qp->context;
	struct call *call = link->calls < CALLS_MAX ? call_create(link) : NULL;

	if (unlikely(!call))
		return NULL;
	call->wr.local = buffer_of_bytes(call->received, sizeof(call->received));
	return &call->wr;
}

/* Returns whether the call's chunks leave room for a reply. */
static inline bool set_results_limit(struct call *call)
{
	const struct chunk_header *header = &call->chunks;
	uint32_t room = inline_room(call);

	if (unlikely(room < RPC_REPLY_HEADER_BYTES + RESULTS_MIN))
		return false;
	if (header->has_reply)
		room = MAX(room, MIN(header->reply.length, RPC_MESSAGE_MAX));
	call->results_limit = RTE_ALIGN_FLOOR(room - RPC_REPLY_HEADER_BYTES, XDR_UNIT);
	return true;
}

static void received(struct qp *qp, struct wr *wr)
{
	struct call *call = container_of(wr, struct call, wr);
	struct link *link = qp->context;
	enum chunk_error error;
	struct xdr_in in;

	if (unlikely(wr->status != IBV_WC_SUCCESS || link->closing)) {
		call_free(call);
		return;
	}
	in = xdr_in_of(call->received, wr->received.length);
	error = chunks_decode(&call->chunks, &in);
	call->message_length = (uint32_t)xdr_left(&in);
	call->message += wr->received.length - call->message_length;
	if (!error && is_reply(call)) {
		take_reply(call);
		call_free(call);
	} else if (unlikely(error == CHUNKS_UNREADABLE || (error && !*link->programs))) {
		/* RFC 8166, 4.5: nor does a requester answer a bad reply. */
		call_free(call);
	} else if (unlikely(++link->unanswered > RPC_CREDITS)) {
		link_close(link, "it sent more calls than its credits allow");
		call_abandon(call);
	} else if (unlikely(error || !set_results_limit(call))) {
		reject_header(call, error ? error : ERR_CHUNK);
	} else {
		start_or_queue(call);
	}
}

static void sent(struct qp *qp, struct wr *wr)
{
	struct call *call = container_of(wr, struct call, wr);
	struct rdma_link *rdma = rdma_of(qp->context);

	if (!(wr->flags & ENDS_BATCH))
		return;
	rdma->batches--;
	rdma->moved = true;
	call->completed(call, wr->status == IBV_WC_SUCCESS);
}

static void failed(struct qp *qp)
{
	((struct link *)qp->context)->closing = true;
}

static void rdma_close(struct link *link)
{
	connection_close(rdma_of(link)->connection);
}

static const struct transport rdma_transport = {
	.kind = RPC_RDMA,
	.reply = rdma_reply,
	.request = rdma_request,
	.fetch = rdma_fetch,
	.resume = start_waiting,
	.close = rdma_close,
};

static struct link *open_link(struct connection *connection,
			      const struct rpc_program *const *programs)
{
	struct rdma_link *rdma = link_create(sizeof(*rdma), &rdma_transport, programs);

	if (!rdma)
		return NULL;
	rdma->link.rpc.local = connection->local;
	rdma->link.rpc.peer = connection->remote;
	STAILQ_INIT(&rdma->waiting);
	rdma->connection = connection;
	rdma->qp = connection->qp;
	rdma->qp->context = &rdma->link;
	rdma->peer =
		rdma_peer_decode(connection->peer.private_data, connection->peer.private_length);
	rdma->link.request_limit = rdma->peer.receive_size - REQUEST_CHUNK_HEADER_MAX;
	return &rdma->link;
}

static bool accepted(struct connection *connection, struct cm_offer *answer)
{
	struct link *link = open_link(connection, connection->service);

	answer->private_length = rdma_peer_encode(answer->private_data, true);
	if (link && !budget_join(link, HOST_LINKS_MAX)) {
		link_ended(link);
		return false;
	}
	return link != NULL;
}

static void closed(struct connection *connection, void *context, const char *reason)
{
	struct rdma_link *rdma = rdma_of(context);

	(void)connection;
	(void)reason;
	timer_cancel(&rdma->stall);
	for (struct call *call; (call = STAILQ_FIRST(&rdma->waiting));) {
		dequeue(rdma);
		call_abandon(call);
	}
	link_ended(&rdma->link);
}

const struct connection_ops rdma_server_ops = {
	.take_receive = take_receive,
	.received = received,
	.sent = sent,
	.opened = accepted,
	.closed = closed,
	.failed = failed,
};

static void remove_regions(struct rpc_dial *dial, unsigned int region_count)
{
	for (unsigned int i = 0; i < region_count; i++)
		mr_remove(&dial->regions[i]);
}

static bool connected(struct connection *connection, struct cm_offer *answer)
{
	struct rpc_dial *dial = connection->service;
	struct link *link = NULL;
	unsigned int added = 0;

	(void)answer;
	for (; added < dial->region_count; added++) {
		dial->regions[added].pd = &connection->pd;
		if (mr_add(&dial->regions[added]))
			break;
	}
	if (added == dial->region_count)
		link = open_link(connection, NULL);
	if (!link)
		remove_regions(dial, added);
	dial->done(dial, link ? &link->rpc : NULL, link ? NULL : "no memory, or stopping");
	return link != NULL;
}

static void disconnected(struct connection *connection, void *context, const char *reason)
{
	struct rpc_dial *dial = connection->service;

	if (!context) {
		dial->done(dial, NULL, reason);
		return;
	}
	remove_regions(dial, dial->region_count);
	closed(connection, context, reason);
}

int rdma_dial(const struct endpoint *remote, struct core *core, struct rpc_dial *dial)
{
	static const struct connection_ops ops = {
		.take_receive = take_receive,
		.received = received,
		.sent = sent,
		.opened = connected,
		.closed = disconnected,
		.failed = failed,
		.remote_access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
	};
	struct cm_offer offer = { .wire = dial->wire };

	offer.private_length = rdma_peer_encode(offer.private_data, false);
	return connection_open(remote, &offer, core, &ops, dial);
}
