/*
 * Posts work. `ibv_post_send` and the `ibv_wr_*` calls share one way of doing it: entries are
 * written into a batch, which is then stamped, or dropped.
 */
#include <sys/syscall.h>
#include <unistd.h>

#include "rdma/verbs/library/device.h"
#include "rdma/verbs/library/queues.h"

enum {
	SEND_FLAGS = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED,
	/* The opcodes for which IBV_SEND_INLINE means something. */
	CARRIES_DATA = 1 << IBV_WR_SEND | 1 << IBV_WR_SEND_WITH_IMM | 1 << IBV_WR_SEND_WITH_INV |
		       1 << IBV_WR_RDMA_WRITE | 1 << IBV_WR_RDMA_WRITE_WITH_IMM,
	PREFETCH_ENTRIES = 8,
};

static void ring_doorbell(const struct qp *qp)
{
	const struct session *session = qp->object.session;
	struct doorbells *doorbells = session->doorbells;
	uint32_t index = handle_index(qp->object.handle), word = index / WORD_BITS;
	const uint64_t one = 1;

	doorbells->qps[word] |= one << index % WORD_BITS;
	doorbells->words[word / WORD_BITS] |= one << word % WORD_BITS;
	/* Not write(), where the thread could be cancelled. */
	if (doorbells->asleep && atomic_exchange(&doorbells->asleep, false))
		syscall(SYS_write, (long)session->wake_up_fd, &one, sizeof(one));
}

/* The slot for entry `number`, or NULL if the queue is full. */
static inline void *claim_slot(struct work_queue *queue, uint32_t number)
{
	uint32_t used = number - atomic_load_explicit(&queue->done, memory_order_acquire);

	if (used > queue->ring.mask)
		return NULL;
	/* Only in a stream of requests: with few, the daemon is polling the slots ahead. */
	if (used >= PREFETCH_ENTRIES)
		__builtin_prefetch(ring_entry(&queue->ring, number + PREFETCH_ENTRIES), 1);
	return ring_entry(&queue->ring, number);
}

static inline void fail_batch(struct qp *qp, int status)
{
	if (qp->batch_status == 0)
		qp->batch_status = status;
}

static inline void begin_batch(struct qp *qp)
{
	spin_lock(&qp->sends.lock);
	qp->batch_size = 0;
	qp->batch_status = qp->ibv.state < IBV_QPS_RTS ? -EINVAL : 0;
}

/* The first is stamped last, so that the daemon finds the whole batch at once. */
static inline void end_batch(struct qp *qp, uint32_t accepted)
{
	struct ring *ring = &qp->sends.ring;

	for (uint32_t i = accepted; i-- > 0;)
		ring_stamp(ring, ring->next + i);
	ring->next += accepted;
	pthread_spin_unlock(&qp->sends.lock);
	if (accepted == 0)
		return;
	empty_polls = 0;
	atomic_thread_fence(memory_order_seq_cst);
	if (!atomic_load_explicit(&qp->signals->watched, memory_order_relaxed))
		ring_doorbell(qp);
}

/* NULL if the batch has failed. */
static inline struct send_entry *add_entry(struct qp *qp, enum ibv_wr_opcode opcode, uint64_t id,
					   unsigned int flags)
{
	struct send_entry *entry = claim_slot(&qp->sends, qp->sends.ring.next + qp->batch_size);

	if (opcode > IBV_WR_SEND_WITH_INV || !(qp->opcodes >> opcode & 1))
		fail_batch(qp, -EINVAL);
	if (!entry || qp->batch_status < 0) {
		fail_batch(qp, -ENOMEM);
		return NULL;
	}
	qp->batch_size++;
	entry->opcode = opcode;
	entry->flags = (flags & SEND_FLAGS) | qp->implied_flags;
	entry->count = 0;
	entry->id = id;
	return entry;
}

static inline void set_ranges(struct qp *qp, struct send_entry *entry, const struct ibv_sge *ranges,
			      size_t count)
{
	if (count > qp->sends.ranges_max) {
		fail_batch(qp, -EINVAL);
		return;
	}
	entry->count = count;
	if (count == 1)
		entry->ranges[0] = ranges[0];
	else if (count > 1)
		memcpy(entry->ranges, ranges, count * sizeof(*ranges));
}

static inline void append_inline(struct qp *qp, struct send_entry *entry, const void *bytes,
				 size_t length)
{
	if (length > qp->inline_max - entry->count) {
		fail_batch(qp, -ENOMEM);
		return;
	}
	memcpy((uint8_t *)entry->ranges + entry->count, bytes, length);
	entry->count += length;
	entry->flags |= IBV_SEND_INLINE;
}

static inline void set_remote(struct send_entry *entry, uint32_t key, uint64_t address)
{
	entry->key = key;
	entry->remote.address = address;
}

static inline void set_atomic(struct send_entry *entry, uint32_t key, uint64_t address,
			      uint64_t compare_or_add, uint64_t swap)
{
	set_remote(entry, key, address);
	entry->remote.compare_or_add = compare_or_add;
	entry->remote.swap = swap;
}

static inline void set_destination(struct qp *qp, struct send_entry *entry, const struct ibv_ah *ah,
				   uint32_t qpn, uint32_t qkey)
{
	if (!ah)
		fail_batch(qp, -EINVAL);
	entry->datagram.ah = ah ? ah->handle : 0;
	entry->datagram.qpn = qpn;
	entry->datagram.qkey = qkey;
}

static void set_bind(struct send_entry *entry, const struct ibv_mw *window, uint32_t new_key,
		     const struct ibv_mw_bind_info *info)
{
	entry->key = window->rkey;
	entry->immediate = new_key;
	entry->bind.start = info->addr;
	entry->bind.length = info->length;
	entry->bind.region_key = info->mr ? info->mr->lkey : 0;
	entry->bind.access = info->mw_access_flags;
	entry->bind.type = window->type;
}

static inline void set_data(struct qp *qp, struct send_entry *entry, const struct ibv_send_wr *wr)
{
	if (!(wr->send_flags & IBV_SEND_INLINE) || !(CARRIES_DATA >> wr->opcode & 1)) {
		set_ranges(qp, entry, wr->sg_list, wr->num_sge);
		return;
	}
	for (int i = 0; i < wr->num_sge; i++)
		append_inline(qp, entry, (void *)wr->sg_list[i].addr, wr->sg_list[i].length);
}

static inline void add_request(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct send_entry *entry = add_entry(qp, wr->opcode, wr->wr_id, wr->send_flags);

	if (!entry)
		return;
	switch (wr->opcode) {
	case IBV_WR_BIND_MW:
		set_bind(entry, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
		return;
	case IBV_WR_LOCAL_INV:
		entry->immediate = wr->invalidate_rkey;
		return;
	case IBV_WR_SEND_WITH_INV:
		entry->immediate = wr->invalidate_rkey;
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		set_atomic(entry, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
			   wr->wr.atomic.compare_add, wr->wr.atomic.swap);
		break;
	default:
		entry->immediate = be32toh(wr->imm_data);
		if (qp->ibv.qp_type == IBV_QPT_UD)
			set_destination(qp, entry, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
					wr->wr.ud.remote_qkey);
		else
			set_remote(entry, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	}
	set_data(qp, entry, wr);
}

static int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct qp *qp = qp_of(ibv);
	uint32_t accepted = 0;

	begin_batch(qp);
	for (; wr; wr = wr->next, accepted++) {
		add_request(qp, wr);
		if (qp->batch_status < 0) {
			*bad_wr = wr;
			break;
		}
	}

	int status = qp->batch_status;

	end_batch(qp, accepted);
	return as_errno(status);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *window, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr *bad_wr, wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = { window, ibv_inc_rkey(window->rkey), bind->bind_info },
	};
	int error = post_send(qp, &wr, &bad_wr);

	if (error == 0)
		window->rkey = wr.bind_mw.rkey;
	return error;
}

static int post_receives(struct work_queue *queue, struct ibv_recv_wr *wr,
			 struct ibv_recv_wr **bad_wr)
{
	int status = 0;

	spin_lock(&queue->lock);
	for (; wr; wr = wr->next) {
		struct receive_entry *entry = claim_slot(queue, queue->ring.next);

		if (!entry || (uint32_t)wr->num_sge > queue->ranges_max) {
			status = entry ? -EINVAL : -ENOMEM;
			*bad_wr = wr;
			break;
		}
		entry->count = wr->num_sge;
		entry->id = wr->wr_id;
		for (int i = 0; i < wr->num_sge; i++)
			entry->ranges[i] = wr->sg_list[i];
		ring_stamp(&queue->ring, queue->ring.next++);
	}
	pthread_spin_unlock(&queue->lock);
	return as_errno(status);
}

static int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct qp *qp = qp_of(ibv);

	if (ibv->srq || ibv->state == IBV_QPS_RESET) {
		*bad_wr = wr;
		return as_errno(-EINVAL);
	}

	int error = post_receives(&qp->receives, wr, bad_wr);

	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load_explicit(&qp->signals->failed, memory_order_relaxed))
		ring_doorbell(qp);
	return error;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return post_receives(&srq_of(srq)->receives, wr, bad_wr);
}

void post_install(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.post_recv = post_recv;
	verbs->context.ops.post_srq_recv = post_srq_recv;
	verbs->context.ops.bind_mw = bind_mw;
}

/* The `ibv_wr_*` calls. They return nothing, so a failed batch is written into the void. */

static struct qp *of_extended(struct ibv_qp_ex *qp)
{
	return container_of(qp, struct qp, extended);
}

static __thread struct send_entry void_entry __attribute__((tls_model("initial-exec")));

static inline struct send_entry *wr_add(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode)
{
	struct send_entry *entry = add_entry(of_extended(qp), opcode, qp->wr_id, qp->wr_flags);

	return entry ? entry : &void_entry;
}

/* The entry that the setters act on, or NULL. */
static inline struct send_entry *wr_last(struct qp *qp)
{
	if (qp->batch_size == 0)
		fail_batch(qp, -EINVAL);
	if (qp->batch_status < 0)
		return NULL;
	return ring_entry(&qp->sends.ring, qp->sends.ring.next + qp->batch_size - 1);
}

static void wr_start(struct ibv_qp_ex *qp)
{
	begin_batch(of_extended(qp));
}

static int wr_complete(struct ibv_qp_ex *extended)
{
	struct qp *qp = of_extended(extended);
	int status = qp->batch_status;

	end_batch(qp, status < 0 ? 0 : qp->batch_size);
	return as_errno(status);
}

static void wr_abort(struct ibv_qp_ex *qp)
{
	end_batch(of_extended(qp), 0);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qp, uint32_t key, uint64_t address,
			      uint64_t compare, uint64_t swap)
{
	set_atomic(wr_add(qp, IBV_WR_ATOMIC_CMP_AND_SWP), key, address, compare, swap);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint64_t add)
{
	set_atomic(wr_add(qp, IBV_WR_ATOMIC_FETCH_AND_ADD), key, address, add, 0);
}

static void wr_bind_mw(struct ibv_qp_ex *qp, struct ibv_mw *window, uint32_t key,
		       const struct ibv_mw_bind_info *info)
{
	set_bind(wr_add(qp, IBV_WR_BIND_MW), window, key, info);
}

static void wr_local_inv(struct ibv_qp_ex *qp, uint32_t key)
{
	wr_add(qp, IBV_WR_LOCAL_INV)->immediate = key;
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
	set_remote(wr_add(qp, IBV_WR_RDMA_READ), key, address);
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
	set_remote(wr_add(qp, IBV_WR_RDMA_WRITE), key, address);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, __be32 data)
{
	struct send_entry *entry = wr_add(qp, IBV_WR_RDMA_WRITE_WITH_IMM);

	set_remote(entry, key, address);
	entry->immediate = be32toh(data);
}

static void wr_send(struct ibv_qp_ex *qp)
{
	wr_add(qp, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *qp, __be32 data)
{
	wr_add(qp, IBV_WR_SEND_WITH_IMM)->immediate = be32toh(data);
}

static void wr_send_inv(struct ibv_qp_ex *qp, uint32_t key)
{
	wr_add(qp, IBV_WR_SEND_WITH_INV)->immediate = key;
}

static void wr_set_ud_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct send_entry *entry = wr_last(of_extended(qp));

	if (entry)
		set_destination(of_extended(qp), entry, ah, qpn, qkey);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count,
				    const struct ibv_data_buf *pieces)
{
	struct send_entry *entry = wr_last(of_extended(qp));

	for (size_t i = 0; entry && i < count; i++)
		append_inline(of_extended(qp), entry, pieces[i].addr, pieces[i].length);
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *bytes, size_t length)
{
	wr_set_inline_data_list(qp, 1, &(struct ibv_data_buf){ bytes, length });
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *ranges)
{
	struct send_entry *entry = wr_last(of_extended(qp));

	if (entry)
		set_ranges(of_extended(qp), entry, ranges, count);
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint32_t length)
{
	wr_set_sge_list(qp, 1, &(struct ibv_sge){ address, length, key });
}

void post_install_extended(struct ibv_qp_ex *qp)
{
	qp->wr_start = wr_start;
	qp->wr_complete = wr_complete;
	qp->wr_abort = wr_abort;
	qp->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	qp->wr_atomic_fetch_add = wr_atomic_fetch_add;
	qp->wr_bind_mw = wr_bind_mw;
	qp->wr_local_inv = wr_local_inv;
	qp->wr_rdma_read = wr_rdma_read;
	qp->wr_rdma_write = wr_rdma_write;
	qp->wr_rdma_write_imm = wr_rdma_write_imm;
	qp->wr_send = wr_send;
	qp->wr_send_imm = wr_send_imm;
	qp->wr_send_inv = wr_send_inv;
	qp->wr_set_ud_addr = wr_set_ud_addr;
	qp->wr_set_inline_data = wr_set_inline_data;
	qp->wr_set_inline_data_list = wr_set_inline_data_list;
	qp->wr_set_sge = wr_set_sge;
	qp->wr_set_sge_list = wr_set_sge_list;
}
