/* A QP's attributes and the rules for changing its state (IBTA 11.2.4.2). */
#pragma once

#include "rdma/qp.h"

/* Returns 0, or -1 with an error. */
int attributes_check(const struct qp *qp, const struct ibv_qp_attr *given, enum ibv_qp_state to,
		     int mask);
/* Copies those that `mask` names. */
void attributes_store(struct ibv_qp_attr *stored, const struct ibv_qp_attr *given, int mask);

static inline struct ibv_qp_attr attributes_after_reset(const struct qp *qp)
{
	return (struct ibv_qp_attr){ .path_mtu = port_path_mtu(qp->port), .port_num = 1 };
}
