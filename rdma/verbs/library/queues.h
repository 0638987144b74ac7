/* The library's ends of the rings. */
#pragma once

#include "rdma/verbs/library/object.h"

/* `ib_send_lat -e` asks for one, and needs two once a reply has overtaken an ACK. */
enum { SEND_DEPTH_MIN = 4 };

struct cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex extended;
	};
	pthread_spinlock_t lock;
	struct ring ring;
	struct cq_signals *signals;
	/* What the extended interface has last polled. */
	struct ibv_wc current;
	struct object object;
};

/* A send or a receive queue. */
struct work_queue {
	pthread_spinlock_t lock;
	struct ring ring;
	uint32_t ranges_max;
	/* How many slots have been freed, by whoever polls their completions. */
	atomic_uint done;
};

struct srq {
	struct ibv_srq ibv;
	struct work_queue receives;
	struct object object;
};

struct qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex extended;
	};
	struct work_queue sends, receives;
	struct qp_signals *signals;
	uint32_t inline_max;
	/* A bit for each enum ibv_wr_opcode that this type of QP has. */
	uint32_t opcodes;
	/* IBV_SEND_SIGNALED if every send is. */
	uint8_t implied_flags;
	bool is_extended;

	/* The sends that have been written but not yet handed over, and why one of them failed. */
	uint32_t batch_size;
	int batch_status;

	struct object object;
};

static inline struct cq *cq_of(struct ibv_cq *cq)
{
	return container_of(cq, struct cq, ibv);
}

static inline struct srq *srq_of(struct ibv_srq *srq)
{
	return container_of(srq, struct srq, ibv);
}

static inline struct qp *qp_of(struct ibv_qp *qp)
{
	return container_of(qp, struct qp, ibv);
}

static inline void work_queue_free_slots(struct work_queue *queue, uint32_t count)
{
	atomic_fetch_add_explicit(&queue->done, count, memory_order_release);
}

/* Takes a QP's waiting completions away. Returns how many of them were receives. */
uint32_t cq_withdraw(struct cq *cq, const struct qp *qp);

/* Fills in the `ibv_wr_*` calls. */
void post_install_extended(struct ibv_qp_ex *qp);

/* How often this thread has polled in vain since it last had something to do. */
extern __thread unsigned int empty_polls __attribute__((tls_model("initial-exec")));
