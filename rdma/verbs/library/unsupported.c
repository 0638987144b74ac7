/* Calls that we cannot serve. The system's own would look for private state in our objects. */
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>

#include "rdma/verbs/library/base.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

EXPORT struct ibv_context *ibv_import_device(int fd)
{
	return fail_null(-EOPNOTSUPP);
}

EXPORT struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t handle)
{
	return fail_null(-EOPNOTSUPP);
}

EXPORT struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t handle)
{
	return fail_null(-EOPNOTSUPP);
}

EXPORT struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t handle)
{
	return fail_null(-EOPNOTSUPP);
}

EXPORT void ibv_unimport_pd(struct ibv_pd *pd)
{
}

EXPORT void ibv_unimport_mr(struct ibv_mr *mr)
{
}

EXPORT void ibv_unimport_dm(struct ibv_dm *dm)
{
}

EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
					uint64_t iova, int fd, int access)
{
	return fail_null(-EOPNOTSUPP);
}

EXPORT int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return as_errno(-EOPNOTSUPP);
}

EXPORT int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return as_errno(-EOPNOTSUPP);
}

EXPORT int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attributes,
				       uint8_t mac[ETHERNET_LL_SIZE], uint16_t *vlan)
{
	return as_errno(-EOPNOTSUPP);
}

EXPORT int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	return as_minus_one(-EOPNOTSUPP);
}

EXPORT int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	return as_minus_one(-EOPNOTSUPP);
}

/* Every other rsocket call needs a descriptor from this one. */
EXPORT int rsocket(int domain, int type, int protocol)
{
	return as_minus_one(-EOPNOTSUPP);
}
