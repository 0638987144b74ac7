/* What a device says about itself and its port. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "rdma/verbs/library/device.h"
#include "rdma/verbs/library/domain.h"

#undef ibv_query_port

enum {
	/* A locally administered OUI, which no vendor has. */
	DEFAULT_VENDOR = 0x726e69,
	DEFAULT_PART = 1,
	DEFAULT_PKEY = 0xffff,
	/* 4.096 us times two to this power. */
	ACK_DELAY = 15,
	PHYSICAL_DISABLED = 3,
	PHYSICAL_LINK_UP = 5,
	/* In the enum of the private ibv_query_gid_type. */
	SYSFS_GID_TYPE_ROCE_V2 = 1,
};

static uint32_t identity(const char *variable, uint32_t otherwise)
{
	const char *text = getenv(variable);

	return text && *text ? strtoul(text, NULL, 0) : otherwise;
}

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
	const struct session *session = context_session(context_of(context));

	*attributes = (struct ibv_device_attr){
		.fw_ver = RNICD_VERSION,
		.node_guid = ibv_get_device_guid(context->device),
		.sys_image_guid = ibv_get_device_guid(context->device),
		.max_mr_size = session->greeting.registered_bytes_max,
		.page_size_cap = ~(uint64_t)(getpagesize() - 1),
		.vendor_id = identity("RNIC_VENDOR_ID", DEFAULT_VENDOR),
		.vendor_part_id = identity("RNIC_PART_ID", DEFAULT_PART),
		.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
				    IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
				    IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
				    IBV_DEVICE_MEM_MGT_EXTENSIONS,
		.max_qp = LIMIT_QPS,
		.max_qp_wr = QUEUE_DEPTH_MAX,
		.max_sge = RANGES_MAX,
		.max_sge_rd = RANGES_MAX,
		.max_cq = LIMIT_OBJECTS,
		.max_cqe = CQ_DEPTH_MAX,
		.max_mr = LIMIT_REGIONS,
		.max_pd = LIMIT_OBJECTS,
		.max_qp_rd_atom = VERBS_READS_MAX,
		.max_qp_init_rd_atom = VERBS_READS_MAX,
		.max_res_rd_atom = LIMIT_QPS * VERBS_READS_MAX,
		.atomic_cap = session->iwarp ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA,
		.max_mw = LIMIT_OBJECTS,
		.max_mcast_grp = session->iwarp ? 0 : VERBS_GROUPS_MAX,
		.max_mcast_qp_attach = session->iwarp ? 0 : VERBS_GROUP_MEMBERS_MAX,
		.max_total_mcast_qp_attach = session->iwarp ? 0 : LIMIT_MULTICAST,
		.max_ah = LIMIT_OBJECTS,
		.max_srq = LIMIT_OBJECTS,
		.max_srq_wr = QUEUE_DEPTH_MAX,
		.max_srq_sge = RANGES_MAX,
		.max_pkeys = 1,
		.local_ca_ack_delay = ACK_DELAY,
		.phys_port_cnt = 1,
	};
	return 0;
}

/* The program's struct may be of an older or a newer release than ours. */
static void copy_out(void *to, size_t room, const void *from, size_t length)
{
	memset(to, 0, room);
	memcpy(to, from, MIN(room, length));
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input UNUSED,
			   struct ibv_device_attr_ex *attributes, size_t size)
{
	struct ibv_device_attr_ex all = { .max_dm_size = DEVICE_MEMORY_MAX, .phys_port_cnt_ex = 1 };

	ibv_query_device(context, &all.orig_attr);
	all.device_cap_flags_ex = all.orig_attr.device_cap_flags;
	copy_out(attributes, size, &all, sizeof(all));
	return 0;
}

int context_query_port(struct ibv_context *ibv, uint32_t port, struct verbs_port *description)
{
	struct context *context = context_of(ibv);
	const struct verbs_request request = { .command = COMMAND_QUERY_PORT,
					       .device = context->device };
	struct verbs_reply reply;

	if (port != VERBS_PORT)
		return -EINVAL;

	int status = session_call(context_session(context), &request, &reply);

	*description = reply.port;
	return status;
}

/* The slowest InfiniBand link that is no slower (IBTA 14.2.5.6). */
static void describe_speed(uint32_t megabits_per_second, struct ibv_port_attr *attributes)
{
	enum { X1 = 1, X4 = 2, SDR = 1, QDR = 4, EDR = 32, HDR = 64 };
	static const struct {
		uint32_t megabits_per_second;
		uint8_t width, speed;
	} links[] = {
		{ 2500, X1, SDR },  { 10000, X1, QDR },	 { 25000, X1, EDR },  { 40000, X4, QDR },
		{ 50000, X1, HDR }, { 100000, X4, EDR }, { 200000, X4, HDR },
	};
	size_t i = 0;

	while (i + 1 < ARRAY_SIZE(links) && links[i].megabits_per_second < megabits_per_second)
		i++;
	attributes->active_width = links[i].width;
	attributes->active_speed = links[i].speed;
}

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attributes,
		      size_t size)
{
	struct verbs_port port;
	int status = context_query_port(context, number, &port);

	if (status < 0)
		return as_errno(status);

	struct ibv_port_attr all = {
		.state = port.link_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.phys_state = port.link_up ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port.mtu,
		.gid_tbl_len = VERBS_GIDS_MAX,
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = VERBS_MESSAGE_MAX,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	};

	describe_speed(port.megabits_per_second, &all);
	copy_out(attributes, size, &all, sizeof(all));
	return 0;
}

EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port,
			  struct _compat_ibv_port_attr *attributes)
{
	return query_port(context, port, (struct ibv_port_attr *)attributes,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

/* Returns -ENODATA for an empty slot. */
static int describe_gid(struct ibv_context *ibv, const struct verbs_port *port, uint32_t index,
			struct ibv_gid_entry *entry)
{
	struct context *context = context_of(ibv);

	if (index >= VERBS_GIDS_MAX)
		return -EINVAL;
	*entry = (struct ibv_gid_entry){
		.gid_index = index,
		.port_num = VERBS_PORT,
		.gid_type = IBV_GID_TYPE_ROCE_V2,
		.ndev_ifindex = context_session(context)->greeting.devices[context->device].ifindex,
	};
	memcpy(&entry->gid, &port->gids[index], sizeof(entry->gid));
	return IN6_IS_ADDR_UNSPECIFIED(&port->gids[index]) ? -ENODATA : 0;
}

static int query_gid(struct ibv_context *context, uint32_t number, uint32_t index,
		     struct ibv_gid_entry *entry)
{
	struct verbs_port port;
	int status = context_query_port(context, number, &port);

	return status < 0 ? status : describe_gid(context, &port, index, entry);
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
			     struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	if (flags || entry_size < sizeof(*entry))
		return as_errno(-EINVAL);
	return as_errno(query_gid(context, port, index, entry));
}

/* Here an empty slot is a GID of zeros. */
EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry = { 0 };
	int status = query_gid(context, port, index, &entry);

	*gid = entry.gid;
	return as_minus_one(status == -ENODATA ? 0 : status);
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				    size_t room, uint32_t flags, size_t entry_size)
{
	struct verbs_port port;
	struct ibv_gid_entry entry;
	size_t count = 0;
	int status = flags ? -EINVAL : context_query_port(context, VERBS_PORT, &port);

	for (uint32_t i = 0; status == 0 && i < VERBS_GIDS_MAX; i++) {
		if (describe_gid(context, &port, i, &entry) < 0)
			continue;
		if (count == room)
			return -EINVAL;
		copy_out((char *)entries + count++ * entry_size, entry_size, &entry, sizeof(entry));
	}
	return status < 0 ? status : (ssize_t)count;
}

/* Private to rdma-core, whose own tools call it. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type);

EXPORT int ibv_query_gid_type(struct ibv_context *context UNUSED, uint8_t port, unsigned int index,
			      int *type)
{
	*type = SYSFS_GID_TYPE_ROCE_V2;
	return as_minus_one(port == VERBS_PORT && index < VERBS_GIDS_MAX ? 0 : -EINVAL);
}

EXPORT int ibv_query_pkey(struct ibv_context *context UNUSED, uint8_t port, int index, __be16 *pkey)
{
	*pkey = DEFAULT_PKEY;
	return as_minus_one(port == VERBS_PORT && index == 0 ? 0 : -EINVAL);
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context UNUSED, uint8_t port, __be16 pkey)
{
	return as_minus_one(port == VERBS_PORT && pkey == DEFAULT_PKEY ? 0 : -EINVAL);
}

void query_install(struct verbs_context *verbs)
{
	verbs->query_port = query_port;
	verbs->query_device_ex = query_device_ex;
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->context.ops._compat_query_port = ibv_query_port;
}
