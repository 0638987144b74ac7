#include "rdma/attributes.h"

#include "dataplane/log.h"

enum {
	PLACE = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
	RIGHTS = IBV_QP_ACCESS_FLAGS,
	PEER = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
	RESPONDING = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	REQUESTING = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	SENDING = IBV_QP_CUR_STATE | RIGHTS | IBV_QP_PATH_MIG_STATE,
	NOTIFY = IBV_QP_EN_SQD_ASYNC_NOTIFY,
};

/* For RC, UC and UD. Any state may also go to reset or error, with no attribute. */
static const struct transition {
	enum ibv_qp_state from, to;
	int required[3], optional[3];
} transitions[] = {
	/* clang-format off */
	{ IBV_QPS_RESET, IBV_QPS_INIT, { PLACE | RIGHTS, PLACE | RIGHTS, PLACE | IBV_QP_QKEY }, { 0 } },
	{ IBV_QPS_INIT, IBV_QPS_INIT, { 0 }, { PLACE | RIGHTS, PLACE | RIGHTS, PLACE | IBV_QP_QKEY } },
	{ IBV_QPS_INIT, IBV_QPS_RTR, { PEER | RESPONDING, PEER, 0 },
	  { IBV_QP_PKEY_INDEX | RIGHTS, IBV_QP_PKEY_INDEX | RIGHTS, IBV_QP_PKEY_INDEX | IBV_QP_QKEY } },
	{ IBV_QPS_RTR, IBV_QPS_RTS, { IBV_QP_SQ_PSN | REQUESTING, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN },
	  { SENDING | IBV_QP_MIN_RNR_TIMER, SENDING, IBV_QP_CUR_STATE | IBV_QP_QKEY } },
	{ IBV_QPS_RTS, IBV_QPS_RTS, { 0 },
	  { SENDING | IBV_QP_MIN_RNR_TIMER, SENDING, IBV_QP_CUR_STATE | IBV_QP_QKEY } },
	{ IBV_QPS_RTS, IBV_QPS_SQD, { 0 }, { NOTIFY, NOTIFY, NOTIFY } },
	{ IBV_QPS_SQD, IBV_QPS_RTS, { 0 },
	  { SENDING | IBV_QP_MIN_RNR_TIMER, SENDING, IBV_QP_CUR_STATE | IBV_QP_QKEY } },
	{ IBV_QPS_SQD, IBV_QPS_SQD, { 0 },
	  { PLACE | RIGHTS | IBV_QP_AV | RESPONDING | REQUESTING, PLACE | RIGHTS | IBV_QP_AV,
	    IBV_QP_PKEY_INDEX | IBV_QP_QKEY } },
	/* clang-format on */
};

#define FIELD(bit, name, least, most)                                                              \
	{                                                                                          \
		bit, #name, offsetof(struct ibv_qp_attr, name),                                    \
			sizeof(((struct ibv_qp_attr *)NULL)->name), least, most                    \
	}

static const struct field {
	int bit;
	const char *name;
	size_t offset, size;
	uint32_t least, most;
} fields[] = {
	FIELD(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify, 0, UINT8_MAX),
	FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags, 0, UINT32_MAX),
	FIELD(IBV_QP_PKEY_INDEX, pkey_index, 0, 0),
	FIELD(IBV_QP_PORT, port_num, 1, 1),
	FIELD(IBV_QP_QKEY, qkey, 0, UINT32_MAX),
	FIELD(IBV_QP_PATH_MTU, path_mtu, IBV_MTU_256, IBV_MTU_4096),
	FIELD(IBV_QP_TIMEOUT, timeout, 0, 31),
	FIELD(IBV_QP_RETRY_CNT, retry_cnt, 0, 7),
	FIELD(IBV_QP_RNR_RETRY, rnr_retry, 0, 7),
	FIELD(IBV_QP_RQ_PSN, rq_psn, 0, UINT32_MAX),
	FIELD(IBV_QP_SQ_PSN, sq_psn, 0, UINT32_MAX),
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0, QP_READS_MAX),
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, QP_READS_MAX),
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 0, 31),
	FIELD(IBV_QP_DEST_QPN, dest_qp_num, 0, QPN_MASK),
};

static bool is_allowed(const struct qp *qp, enum ibv_qp_state to, int mask)
{
	unsigned int type = qp->type - IBV_QPT_RC;

	mask &= ~IBV_QP_STATE;
	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return mask == 0;
	for (const struct transition *rule = transitions; rule < transitions + RTE_DIM(transitions);
	     rule++)
		if (rule->from == qp->state && rule->to == to)
			return (mask & ~rule->optional[type]) == rule->required[type];
	return false;
}

static uint32_t field_value(const struct ibv_qp_attr *attributes, const struct field *field)
{
	const void *at = (const char *)attributes + field->offset;

	return field->size == 1	  ? *(const uint8_t *)at
	       : field->size == 2 ? *(const uint16_t *)at
				  : *(const uint32_t *)at;
}

int attributes_check(const struct qp *qp, const struct ibv_qp_attr *given, enum ibv_qp_state to,
		     int mask)
{
	if (!is_allowed(qp, to, mask) ||
	    ((mask & IBV_QP_CUR_STATE) && given->cur_qp_state != qp->state))
		return error_set("a QP cannot go from state %d to %d with attribute mask %#x",
				 qp->state, to, mask);
	for (const struct field *field = fields; field < fields + RTE_DIM(fields); field++) {
		uint32_t value = field_value(given, field);

		if ((mask & field->bit) && (value < field->least || value > field->most))
			return error_set("%s is %u, outside %u to %u", field->name, value,
					 field->least, field->most);
	}
	if ((mask & IBV_QP_PATH_MTU) && given->path_mtu > port_path_mtu(qp->port))
		return error_set(
			"path MTU %u does not fit the link MTU of %s, %u: use %u, or raise --mtu",
			mtu_bytes(given->path_mtu), qp->port->name, qp->port->mtu,
			mtu_bytes(port_path_mtu(qp->port)));
	return 0;
}

void attributes_store(struct ibv_qp_attr *stored, const struct ibv_qp_attr *given, int mask)
{
	for (const struct field *field = fields; field < fields + RTE_DIM(fields); field++)
		if (mask & field->bit)
			memcpy((char *)stored + field->offset, (const char *)given + field->offset,
			       field->size);
	if (mask & IBV_QP_AV)
		stored->ah_attr = given->ah_attr;
}
