/*
 * The data path: ring entries become work requests, and those become completions.
 *
 * The application can rewrite an entry at any moment, so each is copied once and only the copy is
 * checked and used. Keys and bounds are the transport's to check, at every access.
 */
#include <rte_prefetch.h>

#include "dataplane/counter.h"
#include "rdma/verbs/service/queue_pair.h"

COUNTER(verbs_sends, "Send requests taken from applications")
COUNTER(verbs_malformed_requests, "Work requests that the library cannot have written")

struct request {
	struct wr wr;
	STAILQ_ENTRY(request) link;
	uint64_t id;
	/* Ranges, inline data or a `struct mr_bind`. */
	struct ibv_sge payload[];
};

enum {
	SHORT_REQUEST_BYTES = 2 * LINE_BYTES,
	SHORT_PAYLOAD_MAX = SHORT_REQUEST_BYTES - sizeof(struct request),
	LONG_REQUEST_BYTES = sizeof(struct request) + PAYLOAD_MAX,

	/* Ours among the bits of `wr.flags`. */
	REQUEST_HOLDS_AH = 1 << 6,
	REQUEST_IS_LONG = 1 << 7,

	/* The transport completes it with an error, in its turn. */
	MALFORMED_OPCODE = UINT8_MAX,
	/* QP 1 is the CM's, which would believe whatever a datagram told it. */
	FIRST_ORDINARY_QPN = 2,
	PREFETCH_ENTRIES = 8,
};
static_assert(SHORT_PAYLOAD_MAX >= sizeof(struct ibv_sge), "one range fits a short request");

static const uint8_t completion_opcodes[UINT8_MAX + 1] = {
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	[IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
	[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
};

void work_init(struct application *app)
{
	TAILQ_INIT(&app->watched);
	STAILQ_INIT(&app->unannounced);
	app->short_requests.object_size = SHORT_REQUEST_BYTES;
	app->long_requests.object_size = LONG_REQUEST_BYTES;
}

/* Even a short entry can ask for a window to be bound. */
size_t work_request_bytes(void)
{
	return LONG_REQUEST_BYTES;
}

static inline void copy_from_ring(void *to, const void *from, size_t length)
{
	memcpy(to, from, length);
	/* Keeps the compiler from going back to the original. */
	atomic_signal_fence(memory_order_seq_cst);
}

static inline struct request *request_take(struct application *app, size_t payload_bytes)
{
	bool is_long = payload_bytes > SHORT_PAYLOAD_MAX;
	struct request *request = pool_take(is_long ? &app->long_requests : &app->short_requests);

	if (likely(request))
		request->wr.flags = is_long ? REQUEST_IS_LONG : 0;
	return request;
}

/* Frees the oldest. */
static inline void request_finish(struct application *app, struct requests *requests)
{
	struct request *request = STAILQ_FIRST(requests);
	uint8_t flags = request->wr.flags;

	STAILQ_REMOVE_HEAD(requests, link);
	if (flags & REQUEST_HOLDS_AH)
		ah_release(container_of(request->wr.datagram.path, struct app_ah, path));
	pool_give(flags & REQUEST_IS_LONG ? &app->long_requests : &app->short_requests, request);
}

static inline size_t payload_room(const struct ring *ring, size_t header_bytes)
{
	return MIN(ring->stride - header_bytes, (size_t)PAYLOAD_MAX);
}

static inline void take_ranges(struct request *request, const struct ibv_sge *ranges,
			       uint32_t range_count)
{
	uint64_t length = 0;

	for (uint32_t i = 0; i < range_count; i++) {
		copy_from_ring(&request->payload[i], &ranges[i], sizeof(*ranges));
		length += request->payload[i].length;
	}
	request->wr.local = (struct buffer){
		.kind = BUFFER_KEYED,
		.count = range_count,
		.length = MIN(length, UINT32_MAX),
		.ranges = request->payload,
	};
}

static void take_bind(struct request *request, const struct send_entry *entry)
{
	struct mr_bind *bind = (struct mr_bind *)request->payload;

	*bind = (struct mr_bind){
		.window_key = entry->key,
		.new_key = entry->immediate,
		.region_key = entry->bind.region_key,
		.access = entry->bind.access,
		.start = entry->bind.start,
		.length = entry->bind.length,
		.kind = entry->bind.type == IBV_MW_TYPE_1 ? MR_WINDOW_1 : MR_WINDOW_2,
	};
	request->wr.bind = bind;
	request->wr.local = buffer_of_bytes(NULL, 0);
}

static bool take_destination(const struct app_qp *qp, struct wr *wr, const struct send_entry *entry)
{
	struct app_ah *ah = object_find(qp->object.app, OBJECT_AH, entry->datagram.ah);
	uint32_t qpn = entry->datagram.qpn & QPN_MASK;

	if (!ah || ah->pd != qp->pd || ah->port != qp->qp->port || qpn < FIRST_ORDINARY_QPN)
		return false;
	ah->references++;
	wr->flags |= REQUEST_HOLDS_AH;
	wr->datagram.path = &ah->path;
	wr->datagram.qpn = qpn;
	wr->datagram.qkey = entry->datagram.qkey;
	return true;
}

/* `entry` is the copy of `shared`. Returns false if it makes no sense. */
static inline bool fill_send(const struct app_qp *qp, struct request *request,
			     const struct send_entry *entry, const struct send_entry *shared)
{
	struct wr *wr = &request->wr;

	if (entry->flags & IBV_SEND_INLINE) {
		copy_from_ring(request->payload, shared->ranges, entry->count);
		wr->local = buffer_of_bytes(request->payload, entry->count);
	} else {
		take_ranges(request, shared->ranges, entry->count);
	}
	if (qp->qp->type == IBV_QPT_UD)
		return take_destination(qp, wr, entry);
	wr->remote.address = entry->remote.address;
	wr->remote.key = entry->key;
	wr->remote.compare_or_add = entry->remote.compare_or_add;
	wr->remote.swap = entry->remote.swap;
	return true;
}

/* `*region` is that of the last call, or NULL. A wrong address does no harm here. */
static inline void prefetch_payload(const struct qp *qp, const struct buffer *payload,
				    const struct mr **region)
{
	if (payload->kind != BUFFER_KEYED || payload->count == 0)
		return;
	if (!*region || (*region)->key != payload->ranges->lkey)
		*region = mr_find_valid(qp->pd, qp->qpn, payload->ranges->lkey);
	if (*region)
		__builtin_prefetch((void *)((uintptr_t)(*region)->memory.bytes +
					    (*region)->memory.offset + payload->ranges->addr -
					    (*region)->start));
}

/* Returns NULL when memory is out. */
static inline const struct wr *post_send(struct app_qp *qp, const struct send_entry *shared)
{
	struct send_entry entry;

	copy_from_ring(&entry, shared, sizeof(entry));

	bool binds = entry.opcode == IBV_WR_BIND_MW && qp->qp->type != IBV_QPT_UD;
	size_t bytes = entry.count * (entry.flags & IBV_SEND_INLINE ? 1 : sizeof(struct ibv_sge));
	struct request *request = request_take(qp->object.app, binds ? PAYLOAD_MAX : bytes);

	if (unlikely(!request))
		return NULL;
	request->id = entry.id;
	request->wr.opcode = entry.opcode;
	request->wr.flags |=
		entry.flags & (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED);
	request->wr.immediate = entry.immediate;
	if (unlikely(binds)) {
		take_bind(request, &entry);
	} else if (unlikely(bytes > payload_room(&qp->sends, sizeof(entry)) ||
			    !fill_send(qp, request, &entry, shared))) {
		count(&verbs_malformed_requests);
		request->wr.opcode = MALFORMED_OPCODE;
		request->wr.local = buffer_of_bytes(NULL, 0);
	}
	STAILQ_INSERT_TAIL(&qp->sending, request, link);
	qp_post(qp->qp, &request->wr);
	return &request->wr;
}

unsigned int work_take_sends(struct app_qp *qp, unsigned int budget)
{
	struct ring *ring = &qp->sends;
	const struct send_entry *entry = ring_ready(ring, ring->next);
	const struct mr *region = NULL;
	unsigned int taken = 0;

	if (!entry || qp->qp->state < IBV_QPS_RTS)
		return 0;
	budget = MIN(budget, ring_depth(ring) - (ring->next - qp->sends_done));
	for (; entry && taken < budget; entry = ring_ready(ring, ++ring->next)) {
		/* Fetch ahead only behind a backlog: else we would take lines from the producer. */
		if (taken % PREFETCH_ENTRIES == 1)
			for (unsigned int i = 1; i <= 2 * PREFETCH_ENTRIES; i++)
				rte_prefetch0(ring_entry(ring, ring->next + i));

		const struct wr *wr = post_send(qp, entry);

		if (unlikely(!wr)) {
			qp_fail(qp->qp);
			break;
		}
		/* With one busy QP, it is in the CPU's cache already. */
		if (qp->object.app->watched_count > 1)
			prefetch_payload(qp->qp, &wr->local, &region);
		taken++;
	}
	counter_add(&verbs_sends, taken);
	return taken;
}

static void report(struct qp *transport, enum ibv_event_type event)
{
	const struct app_qp *qp = transport->context;

	channel_notify(qp->async_channel, qp->object.handle, event);
}

/* A QP whose completion is lost cannot go on (IBTA 11.6.3.2). */
static inline struct completion_entry *reserve_completion(struct app_qp *qp, struct app_cq *cq)
{
	struct completion_entry *entry = cq_reserve(cq);

	if (unlikely(!entry) && qp->qp->state != IBV_QPS_ERR) {
		report(qp->qp, IBV_EVENT_QP_FATAL);
		qp_fail(qp->qp);
	}
	return entry;
}

static void sent(struct qp *transport, struct wr *wr)
{
	struct app_qp *qp = transport->context;
	bool failed = wr->status != IBV_WC_SUCCESS;
	struct completion_entry *entry = NULL;

	qp->sends_done++;
	if ((wr->flags & IBV_SEND_SIGNALED) || unlikely(failed))
		entry = reserve_completion(qp, qp->send_cq);
	if (entry) {
		entry->status = wr->status;
		entry->opcode = completion_opcodes[wr->opcode];
		entry->flags = 0;
		entry->header = HEADER_NONE;
		entry->id = container_of(wr, struct request, wr)->id;
		entry->qp = qp->object.handle;
		entry->length = wr->local.length;
		entry->immediate = 0;
		entry->sends_done = qp->sends_done;
		cq_publish(qp->send_cq, failed);
	}
	request_finish(qp->object.app, &qp->sending);
}

static void check_srq_limit(struct app_srq *srq)
{
	if (likely(srq->limit == 0) || ring_ready(&srq->ring, srq->ring.next + srq->limit - 1))
		return;
	srq->limit = 0;
	channel_notify(srq->async_channel, srq->object.handle, IBV_EVENT_SRQ_LIMIT_REACHED);
}

static struct wr *take_receive(struct qp *transport)
{
	struct app_qp *qp = transport->context;
	struct ring *ring = qp->srq ? &qp->srq->ring : &qp->receives;
	const struct receive_entry *shared = ring_ready(ring, ring->next);
	struct receive_entry entry;

	if (!shared)
		return NULL;
	copy_from_ring(&entry, shared, sizeof(entry));
	if (unlikely(entry.count * sizeof(struct ibv_sge) > payload_room(ring, sizeof(entry)))) {
		count(&verbs_malformed_requests);
		entry.count = 0;
	}

	struct request *request =
		request_take(qp->object.app, entry.count * sizeof(struct ibv_sge));

	if (unlikely(!request))
		return NULL;
	request->id = entry.id;
	take_ranges(request, shared->ranges, entry.count);
	STAILQ_INSERT_TAIL(&qp->receiving, request, link);
	rte_prefetch0(ring_entry(ring, ++ring->next + PREFETCH_ENTRIES));
	if (qp->srq) {
		if (qp->srq->pd != qp->pd)
			request->wr.local.kind = BUFFER_SRQ_KEYED;
		check_srq_limit(qp->srq);
	}
	return &request->wr;
}

static const struct pd *srq_pd(const struct qp *transport)
{
	const struct app_qp *qp = transport->context;

	return &qp->srq->pd->pd;
}

static inline void complete_receive(struct app_qp *qp, uint64_t id, const struct wr *wr)
{
	struct completion_entry *entry = reserve_completion(qp, qp->receive_cq);

	if (unlikely(!entry))
		return;
	entry->status = wr->status;
	entry->opcode = wr->opcode;
	entry->flags = wr->received.flags;
	entry->header = !(wr->received.flags & IBV_WC_GRH) ? HEADER_NONE
			: wr->received.ipv6		   ? HEADER_IPV6
							   : HEADER_IPV4;
	entry->id = id;
	entry->qp = qp->object.handle;
	entry->length = wr->received.length;
	entry->immediate = wr->received.flags & IBV_WC_WITH_IMM	  ? htobe32(wr->immediate)
			   : wr->received.flags & IBV_WC_WITH_INV ? wr->immediate
								  : 0;
	entry->source_qpn = wr->received.source_qpn;
	cq_publish(qp->receive_cq, wr->received.solicited);
}

static void fail_receive(struct app_qp *qp, uint64_t id, enum ibv_wc_status status)
{
	const struct wr wr = { .opcode = IBV_WC_RECV,
			       .status = status,
			       .received.solicited = true };

	complete_receive(qp, id, &wr);
}

static void received(struct qp *transport, struct wr *wr)
{
	struct app_qp *qp = transport->context;
	uint64_t id = container_of(wr, struct request, wr)->id;

	if (likely(wr->status == IBV_WC_SUCCESS))
		complete_receive(qp, id, wr);
	else
		fail_receive(qp, id, wr->status);
	request_finish(qp->object.app, &qp->receiving);
}

/* The next entry, or NULL. `lap_end` ends a loop that the application keeps feeding. */
static const void *pop_entry(struct ring *ring, uint32_t lap_end)
{
	const void *entry = ring->next != lap_end ? ring_ready(ring, ring->next) : NULL;

	ring->next += entry != NULL;
	return entry;
}

void work_flush_receives(struct app_qp *qp)
{
	uint32_t lap_end = qp->receives.next + ring_depth(&qp->receives);
	const struct receive_entry *entry;

	if (qp->srq || qp->qp->state != IBV_QPS_ERR || !STAILQ_EMPTY(&qp->receiving))
		return;
	while ((entry = pop_entry(&qp->receives, lap_end)))
		fail_receive(qp, entry->id, IBV_WC_WR_FLUSH_ERR);
}

static void failed(struct qp *transport)
{
	struct app_qp *qp = transport->context;

	qp->signals->failed = true;
	/* Pairs with the fence after posting: either we see the receive, or it rings. */
	atomic_thread_fence(memory_order_seq_cst);
	work_flush_receives(qp);
	if (qp->srq)
		report(transport, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void skip_entries(struct ring *ring)
{
	uint32_t lap_end = ring->next + ring_depth(ring);

	while (pop_entry(ring, lap_end))
		continue;
}

uint32_t work_forget(struct app_qp *qp)
{
	uint32_t receives = 0;

	while (!STAILQ_EMPTY(&qp->sending))
		request_finish(qp->object.app, &qp->sending);
	for (; !STAILQ_EMPTY(&qp->receiving); receives++)
		request_finish(qp->object.app, &qp->receiving);
	skip_entries(&qp->sends);
	if (!qp->srq)
		skip_entries(&qp->receives);
	qp->sends_done = qp->sends.next;
	qp->signals->failed = false;
	return receives;
}

const struct qp_ops work_ops = {
	.take_receive = take_receive,
	.received = received,
	.sent = sent,
	.event = report,
	.failed = failed,
	.srq_pd = srq_pd,
};
