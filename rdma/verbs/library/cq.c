/* Completion queues and completion channels. */
#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "rdma/verbs/library/device.h"
#include "rdma/verbs/library/queues.h"

struct completion_channel {
	struct ibv_comp_channel ibv;
	struct channel channel;
};

enum {
	/* Empty polls before a thread offers its CPU: when that is shared, and when it is not. */
	PATIENCE_MIN = 4,
	PATIENCE_MAX = 16384,
	YIELDS_PER_CHECK = 16,
	/* With one entry, a stale stamp could pass for a new one after a resize. */
	CQ_DEPTH_MIN = 2,
};

__thread unsigned int empty_polls __attribute__((tls_model("initial-exec")));

static struct channel *channel_of(struct ibv_comp_channel *ibv)
{
	return &container_of(ibv, struct completion_channel, ibv)->channel;
}

static struct object *completion_subject(struct channel *channel, const struct verbs_notice *notice)
{
	return object_find(channel->object.session, OBJECT_CQ, notice->handle);
}

static int destroy_channel(struct object *object)
{
	struct completion_channel *owner =
		container_of(object, struct completion_channel, channel.object);
	int status = channel_close(&owner->channel);

	if (status < 0)
		return as_errno(status);
	object_remove(object);
	free(owner);
	return 0;
}

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *ibv)
{
	struct context *context = context_of(ibv);
	struct completion_channel *owner = calloc(1, sizeof(*owner));
	int status = owner ? channel_open(&owner->channel, context_session(context), OBJECT_CHANNEL,
					  UINT32_MAX)
			   : -ENOMEM;

	if (status < 0) {
		free(owner);
		return fail_null(status);
	}
	owner->channel.subject = completion_subject;
	owner->channel.object.destroy = destroy_channel;
	owner->ibv = (struct ibv_comp_channel){ .context = ibv, .fd = owner->channel.fd };
	object_add(&owner->channel.object, &context->objects[OBJECT_CHANNEL]);
	return &owner->ibv;
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return channel->refcnt > 0 ? as_errno(-EBUSY)
				   : destroy_channel(&channel_of(channel)->object);
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct verbs_notice notice;
	struct object *subject;
	int status = channel_take(channel_of(channel), &notice, &subject);

	if (status == 0) {
		*cq = &container_of(subject, struct cq, object)->ibv;
		*cq_context = (*cq)->cq_context;
	}
	return as_minus_one(status);
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int events)
{
	object_acknowledge(&cq_of(cq)->object, events);
}

static void free_cq(struct cq *cq)
{
	ring_destroy(cq->object.session, &cq->ring);
	arena_give(cq->object.session, cq->signals, sizeof(*cq->signals));
	free(cq);
}

static int destroy_cq(struct object *object)
{
	struct cq *cq = container_of(object, struct cq, object);
	int status = context_destroy(cq->ibv.context, object);

	if (status < 0)
		return as_errno(status);
	if (cq->ibv.channel) {
		channel_drop_stale(channel_of(cq->ibv.channel));
		__atomic_fetch_sub(&cq->ibv.channel->refcnt, 1, __ATOMIC_RELAXED);
	}
	free_cq(cq);
	return 0;
}

static bool create_entries(struct session *session, struct ring *ring, int depth,
			   struct ring_place *place)
{
	return ring_create(session, ring, MAX(depth, CQ_DEPTH_MIN), sizeof(struct completion_entry),
			   place);
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *ibv, int depth, void *cq_context,
				    struct ibv_comp_channel *channel, int vector)
{
	struct context *context = context_of(ibv);
	struct session *session = context_session(context);
	struct verbs_request request = {
		.command = COMMAND_CREATE_CQ,
		.handle = channel ? channel_of(channel)->object.handle : 0,
		.cq.async_channel = context->channel.object.handle,
	};
	struct verbs_reply reply;
	int status = -ENOMEM;

	if (depth < 1 || depth > CQ_DEPTH_MAX || vector < 0 || vector >= ibv->num_comp_vectors)
		return fail_null(-EINVAL);

	struct cq *cq = calloc(1, sizeof(*cq));

	if (!cq)
		return NULL;
	cq->object =
		(struct object){ .session = session, .kind = OBJECT_CQ, .destroy = destroy_cq };
	cq->signals = arena_take(session, sizeof(*cq->signals));
	if (cq->signals && create_entries(session, &cq->ring, depth, &request.cq.ring)) {
		request.cq.signals = arena_offset(session, cq->signals);
		status = context_create(context, &cq->object, &request, &reply);
	}
	if (status < 0) {
		free_cq(cq);
		return fail_null(status);
	}
	pthread_spin_init(&cq->lock, PTHREAD_PROCESS_PRIVATE);
	cq->ibv.context = ibv;
	cq->ibv.channel = channel;
	cq->ibv.cq_context = cq_context;
	cq->ibv.handle = reply.handle;
	cq->ibv.cqe = (int)ring_depth(&cq->ring);
	if (channel)
		__atomic_fetch_add(&channel->refcnt, 1, __ATOMIC_RELAXED);
	return &cq->ibv;
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return destroy_cq(&cq_of(cq)->object);
}

EXPORT int ibv_resize_cq(struct ibv_cq *ibv, int depth)
{
	struct cq *cq = cq_of(ibv);
	struct verbs_request request = { .command = COMMAND_RESIZE_CQ, .cq.entries = depth };
	struct verbs_reply reply;
	struct ring spare;

	if (depth < 1 || depth > CQ_DEPTH_MAX)
		return as_errno(-EINVAL);
	if (!create_entries(cq->object.session, &spare, depth, &request.cq.ring))
		return as_errno(-ENOMEM);
	/* Zero is the stamp of the entry before the numbers wrap, which belongs in this slot. */
	((struct completion_entry *)ring_entry(&spare, UINT32_MAX))->stamp = 1;
	spin_lock(&cq->lock);

	int status = object_call(&cq->object, &request, &reply);

	if (status == 0) {
		struct ring old = cq->ring;

		for (uint32_t number = old.next; number != reply.value; number++)
			memcpy(ring_entry(&spare, number), ring_entry(&old, number), old.stride);
		cq->ring = spare;
		cq->ring.next = old.next;
		ibv->cqe = (int)ring_depth(&cq->ring);
		spare = old;
	}
	pthread_spin_unlock(&cq->lock);
	ring_destroy(cq->object.session, &spare);
	return as_errno(status);
}

/* The other QPs' entries close up towards the newest, so that the room is free at once. */
uint32_t cq_withdraw(struct cq *cq, const struct qp *qp)
{
	struct ring *ring = &cq->ring;
	uint32_t receives = 0, withdrawn = 0;

	spin_lock(&cq->lock);

	uint32_t number = ring->next;

	while (ring_ready(ring, number))
		number++;
	while (number-- != ring->next) {
		struct completion_entry entry =
			*(struct completion_entry *)ring_entry(ring, number);

		if (entry.qp == qp->object.handle) {
			withdrawn++;
			receives += (entry.opcode & IBV_WC_RECV) != 0;
		} else if (withdrawn > 0) {
			entry.stamp += withdrawn;
			*(struct completion_entry *)ring_entry(ring, number + withdrawn) = entry;
		}
	}
	ring->next += withdrawn;
	atomic_store_explicit(&cq->signals->consumed, ring->next, memory_order_release);
	pthread_spin_unlock(&cq->lock);
	return receives;
}

static inline void free_slots(struct qp *qp, const struct completion_entry *entry)
{
	if (!(entry->opcode & IBV_WC_RECV))
		atomic_store_explicit(&qp->sends.done, entry->sends_done, memory_order_release);
	else if (qp->ibv.srq)
		work_queue_free_slots(&srq_of(qp->ibv.srq)->receives, 1);
	else
		atomic_store_explicit(&qp->receives.done, qp->receives.done + 1,
				      memory_order_release);
}

static inline bool take_completion(struct cq *cq, struct ibv_wc *wc)
{
	const struct completion_entry *entry;

	while ((entry = ring_ready(&cq->ring, cq->ring.next))) {
		struct object *object = object_find(cq->object.session, OBJECT_QP, entry->qp);

		if (object) {
			struct qp *qp = container_of(object, struct qp, object);

			*wc = (struct ibv_wc){
				.wr_id = entry->id,
				.status = entry->status,
				.opcode = entry->opcode,
				.byte_len = entry->length,
				.imm_data = entry->immediate,
				.qp_num = qp->ibv.qp_num,
				.src_qp = entry->opcode & IBV_WC_RECV ? entry->source_qpn : 0,
				.wc_flags = entry->flags,
				.sl = entry->header,
			};
			free_slots(qp, entry);
		}
		atomic_store_explicit(&cq->signals->consumed, ++cq->ring.next,
				      memory_order_release);
		if (object) {
			empty_polls = 0;
			return true;
		}
	}
	return false;
}

/*
 * A thread that spins may be keeping its peer, or the daemon, off the CPU. It yields soon if that
 * has lately let another thread run, and hardly ever otherwise.
 */
static int give_way(struct cq *cq, unsigned int *patience)
{
	static __thread unsigned int yields;
	static __thread long switches;
	struct rusage usage;

	if (cq->signals->overrun)
		return -EOVERFLOW;
	sched_yield();
	if (*patience == PATIENCE_MIN && ++yields % YIELDS_PER_CHECK != 0)
		return 0;
	getrusage(RUSAGE_THREAD, &usage);
	*patience = usage.ru_nivcsw != switches ? MAX(*patience / 8, PATIENCE_MIN)
						: MIN(*patience * 8, PATIENCE_MAX);
	switches = usage.ru_nivcsw;
	return session_has_ended(cq->object.session) ? -EIO : 0;
}

/* After a poll that found nothing. Returns 0, or why nothing will ever come. */
static inline int note_empty_poll(struct cq *cq)
{
	static __thread unsigned int patience __attribute__((tls_model("initial-exec"))) =
		PATIENCE_MAX;

	if (++empty_polls < patience)
		return 0;
	empty_polls = 0;
	return give_way(cq, &patience);
}

static int poll_cq(struct ibv_cq *ibv, int room, struct ibv_wc *completions)
{
	struct cq *cq = cq_of(ibv);
	int count = 0;

	spin_lock(&cq->lock);
	while (count < room && take_completion(cq, &completions[count]))
		count++;
	pthread_spin_unlock(&cq->lock);
	return count > 0 ? count : note_empty_poll(cq);
}

static int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct cq_signals *signals = cq_of(ibv)->signals;
	uint64_t mode = solicited_only ? MAX(signals->arming >> 32, ARMED_SOLICITED) : ARMED_ANY;

	signals->arming = mode << 32 | signals->consumed;
	atomic_thread_fence(memory_order_seq_cst);
	return 0;
}

static struct cq *of_extended(struct ibv_cq_ex *cq)
{
	return container_of(cq, struct cq, extended);
}

static int next_poll(struct ibv_cq_ex *extended)
{
	struct cq *cq = of_extended(extended);

	if (!take_completion(cq, &cq->current))
		return ENOENT;
	extended->status = cq->current.status;
	extended->wr_id = cq->current.wr_id;
	return 0;
}

static void end_poll(struct ibv_cq_ex *extended)
{
	pthread_spin_unlock(&of_extended(extended)->lock);
}

static int start_poll(struct ibv_cq_ex *extended, struct ibv_poll_cq_attr *attributes)
{
	struct cq *cq = of_extended(extended);

	if (attributes && attributes->comp_mask)
		return EINVAL;
	spin_lock(&cq->lock);
	if (next_poll(extended) == 0)
		return 0;
	end_poll(extended);

	int status = note_empty_poll(cq);

	return status < 0 ? -status : ENOENT;
}

#define DEFINE_READER(type, name, field)                                                           \
	static type read_##name(struct ibv_cq_ex *cq)                                              \
	{                                                                                          \
		return of_extended(cq)->current.field;                                             \
	}

DEFINE_READER(enum ibv_wc_opcode, opcode, opcode)
DEFINE_READER(uint32_t, vendor_err, vendor_err)
DEFINE_READER(uint32_t, byte_len, byte_len)
DEFINE_READER(__be32, imm_data, imm_data)
DEFINE_READER(uint32_t, qp_num, qp_num)
DEFINE_READER(uint32_t, src_qp, src_qp)
DEFINE_READER(unsigned int, wc_flags, wc_flags)
DEFINE_READER(uint32_t, slid, slid)
DEFINE_READER(uint8_t, sl, sl)
DEFINE_READER(uint8_t, dlid_path_bits, dlid_path_bits)

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context,
				      struct ibv_cq_init_attr_ex *attributes)
{
	uint32_t mask = attributes->comp_mask;
	uint32_t flags = mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attributes->flags : 0;

	if ((mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) ||
	    (flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) ||
	    (attributes->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS))
		return fail_null(-EOPNOTSUPP);

	struct ibv_cq *ibv = ibv_create_cq(context, (int)attributes->cqe, attributes->cq_context,
					   attributes->channel, (int)attributes->comp_vector);

	if (!ibv)
		return NULL;

	struct ibv_cq_ex *cq = &cq_of(ibv)->extended;

	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_wc_flags = read_wc_flags;
	cq->read_slid = read_slid;
	cq->read_sl = read_sl;
	cq->read_dlid_path_bits = read_dlid_path_bits;
	return cq;
}

void cq_install(struct verbs_context *verbs)
{
	verbs->context.ops.poll_cq = poll_cq;
	verbs->context.ops.req_notify_cq = req_notify_cq;
	verbs->create_cq_ex = create_cq_ex;
}
