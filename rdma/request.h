/* What work requests mean on every wire. */
#pragma once

#include "rdma/qp.h"

static inline bool wr_is_atomic(const struct wr *wr)
{
	return wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* Whether it completes by a response that carries data. */
static inline bool wr_reads(const struct wr *wr)
{
	return wr->opcode == IBV_WR_RDMA_READ || wr_is_atomic(wr);
}

/* Such a request sends nothing, and takes effect once all before it are complete. */
static inline bool wr_ends_here(const struct wr *wr)
{
	return wr->status != IBV_WC_SUCCESS || wr->opcode == IBV_WR_LOCAL_INV ||
	       wr->opcode == IBV_WR_BIND_MW;
}

static inline enum ibv_wc_status wr_run_here(const struct qp *qp, const struct wr *wr)
{
	if (wr->status != IBV_WC_SUCCESS)
		return wr->status;
	if (wr->opcode == IBV_WR_BIND_MW)
		return mr_bind_window(qp->pd, qp->qpn, wr->bind) ? IBV_WC_SUCCESS
								 : IBV_WC_MW_BIND_ERR;
	return mr_invalidate(qp->pd, qp->qpn, wr->immediate) ? IBV_WC_SUCCESS
							     : IBV_WC_LOC_QP_OP_ERR;
}

/* Hands a receive back. A successful one has its results filled in. */
static inline void qp_complete_receive(struct qp *qp, struct wr *wr, enum ibv_wc_status status)
{
	wr->status = status;
	if (status != IBV_WC_SUCCESS) {
		wr->opcode = IBV_WC_RECV;
		wr->received.length = wr->received.flags = 0;
	}
	qp->ops->received(qp, wr);
}

static inline void qp_raise(struct qp *qp, enum ibv_event_type event)
{
	if (qp->ops->event)
		qp->ops->event(qp, event);
}
