/*
 * What the library and the daemon say over the control socket. After the line "verbs" the daemon
 * sends a greeting, and from then on one reply to each request. Both ends are built together.
 */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include <infiniband/verbs.h>

#define VERBS_OPENING_LINE "verbs\n"

enum {
	/* Changes with any layout here or in rings.h. */
	VERBS_PROTOCOL_VERSION = 2,
	VERBS_DEVICES_MAX = 8,
	VERBS_GIDS_MAX = 32,
	VERBS_NAME_BYTES = 16,
	VERBS_PRIVATE_DATA_MAX = 196,
	VERBS_READS_MAX = 128,
	VERBS_MESSAGE_MAX = 1 << 30,
	VERBS_GROUPS_MAX = 128,
	VERBS_GROUP_MEMBERS_MAX = 64,
	/* Every device has this one port. */
	VERBS_PORT = 1,
};

/* In an order in which they can be destroyed. */
enum object_kind {
	OBJECT_CM_ID,
	OBJECT_CM_CHANNEL,
	OBJECT_QP,
	OBJECT_SRQ,
	OBJECT_CQ,
	OBJECT_AH,
	OBJECT_WINDOW,
	OBJECT_REGION,
	OBJECT_PD,
	OBJECT_CHANNEL,
	OBJECT_KINDS,
};

/* What one user may hold, over all of their processes. */
enum {
	LIMIT_PROCESSES = 256,
	LIMIT_QPS = 16384,
	/* Each costs the daemon a descriptor. */
	LIMIT_CHANNELS = 4096,
	LIMIT_REGIONS = 262144,
	/* Of each other kind. */
	LIMIT_OBJECTS = 65536,
	LIMIT_MULTICAST = 1024,
};

/* A handle is a place in its kind's table, under a count of that place's uses. Never 0. */
enum { HANDLE_INDEX_BITS = 18 };

static inline uint32_t handle_index(uint32_t handle)
{
	return handle & ((1U << HANDLE_INDEX_BITS) - 1);
}

/*
 * The file that stands behind adopted memory is as large as an address space, and sparse. A page
 * lies in it at the offset that equals its address, so regions may overlap in any way.
 */
#define MIRROR_BYTES (UINT64_C(1) << 47)

/* The descriptors that come with a greeting. */
enum { GREETING_ARENA, GREETING_MIRROR, GREETING_WAKE_UP, GREETING_DESCRIPTORS };

struct verbs_greeting {
	uint32_t version;
	/* 0 or a negative errno. */
	int32_t status;
	uint64_t registered_bytes_max;
	uint32_t device_count;
	struct verbs_device {
		char name[VERBS_NAME_BYTES];
		__be64 guid;
		uint32_t ifindex;
	} devices[VERBS_DEVICES_MAX];
};

/* What a channel's descriptor delivers: something has happened to an object. */
struct verbs_notice {
	uint32_t handle;
	/* On a context's channel: enum ibv_event_type. */
	uint32_t event;
};

enum verbs_command {
	COMMAND_QUERY_PORT,
	COMMAND_DESTROY,
	/* These two answer with a descriptor. */
	COMMAND_CREATE_CHANNEL,
	COMMAND_CREATE_CM_CHANNEL,
	COMMAND_CREATE_PD,
	/* With a handle, changes that region. */
	COMMAND_REGISTER,
	/* Moves the process to a side core. Only then may it send its memory's descriptor. */
	COMMAND_STEP_ASIDE,
	COMMAND_GIVE_MEMORY,
	/* Turns every region in the mirror into a foreign one. */
	COMMAND_LEAVE_MIRROR,
	COMMAND_CREATE_WINDOW,
	COMMAND_CREATE_AH,
	COMMAND_CREATE_CQ,
	COMMAND_RESIZE_CQ,
	COMMAND_CREATE_SRQ,
	COMMAND_ARM_SRQ,
	COMMAND_QUERY_SRQ,
	COMMAND_CREATE_QP,
	COMMAND_MODIFY_QP,
	COMMAND_QUERY_QP,
	COMMAND_ATTACH_MULTICAST,
	COMMAND_DETACH_MULTICAST,
	COMMAND_CM_CREATE,
	COMMAND_CM_DESTROY,
	/* The rest act on an identifier, and answer with its addresses. */
	COMMAND_CM_MIGRATE,
	COMMAND_CM_SET_OPTION,
	COMMAND_CM_BIND,
	COMMAND_CM_LISTEN,
	COMMAND_CM_RESOLVE_ADDRESS,
	COMMAND_CM_RESOLVE_ROUTE,
	COMMAND_CM_CONNECT,
	COMMAND_CM_ACCEPT,
	COMMAND_CM_REJECT,
	COMMAND_CM_ESTABLISH,
	COMMAND_CM_NOTIFY,
	COMMAND_CM_DISCONNECT,
	COMMAND_CM_JOIN,
	COMMAND_CM_QP_ATTRIBUTES,
	COMMAND_CM_TAKE_EVENT,
	COMMAND_COUNT,
};

/* Where the daemon finds a region's bytes. */
enum region_source { SOURCE_MIRROR, SOURCE_FOREIGN, SOURCE_ARENA };

/* A ring in the arena. `depth` is a power of two. */
struct ring_place {
	uint32_t offset, depth, stride;
};

union verbs_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* One side's connection parameters. */
struct verbs_offer {
	uint32_t qpn, qkey;
	uint8_t responder_resources, initiator_depth;
	uint8_t retry_count, rnr_retry_count;
	uint8_t flow_control, srq, speaks_first;
	uint8_t private_length;
	uint8_t private_data[VERBS_PRIVATE_DATA_MAX];
};

struct verbs_request {
	uint32_t command;
	/* The object to act on; for a new object, its protection domain or its channel. */
	uint32_t handle;
	/* For commands that concern one. */
	uint32_t device;
	/* For a new QP or identifier: iWARP instead of RoCE. */
	uint32_t iwarp;
	union {
		/* A kind, a type, a limit, a state or a second handle, as the command needs. */
		uint32_t value;
		struct region_request {
			uint32_t pd, source, access;
			uint64_t address, length, iova;
		} region;
		struct cq_request {
			struct ring_place ring;
			/* `signals` is the offset of a `struct cq_signals`. */
			uint32_t signals, async_channel;
			/* For a resize: fail if more entries than this are waiting. */
			uint32_t entries;
		} cq;
		struct srq_request {
			struct ring_place ring;
			uint32_t async_channel;
		} srq;
		struct qp_request {
			struct ring_place sends, receives;
			uint32_t signals, async_channel;
			uint32_t type, send_cq, receive_cq, srq;
		} qp;
		struct {
			struct ibv_qp_attr attributes;
			int mask;
		} modify;
		struct ibv_ah_attr ah;
		struct in6_addr group;
		struct {
			uint32_t name, value;
		} option;
		union verbs_address address;
		struct verbs_offer offer;
	};
};

struct verbs_route {
	/* -1 while the local address is a wildcard. */
	int32_t device;
	uint32_t mtu;
	union verbs_address local, remote;
};

struct verbs_cm_event {
	/* enum rdma_cm_event_type */
	uint32_t type;
	int32_t status;
	/* For a connection request: the new identifier, which the reply's route then describes. */
	uint32_t child;
	struct verbs_offer offer;
	/* For datagram services and multicast groups. */
	struct ibv_ah_attr ah;
};

struct verbs_reply {
	/* 0 or a negative errno. */
	int32_t status;
	/* Of a new object. */
	uint32_t handle;
	/*
	 * A key, a QPN or a limit. A resized CQ: the entries written so far. A QP that was reset or
	 * destroyed: the receives that it had taken and will never complete.
	 */
	uint32_t value;
	struct verbs_route route;
	union {
		struct verbs_port {
			uint32_t link_up, mtu, megabits_per_second;
			/* An empty slot is all zeros. */
			struct in6_addr gids[VERBS_GIDS_MAX];
		} port;
		struct {
			struct ibv_qp_attr attributes;
			int mask;
		} qp;
		struct verbs_cm_event event;
	};
};
