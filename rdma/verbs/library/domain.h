/* Protection domains and address handles. */
#pragma once

#include "rdma/verbs/library/device.h"

/* The largest block that ibv_alloc_dm gives. */
enum { DEVICE_MEMORY_MAX = 64 << 20 };

struct pd {
	struct ibv_pd ibv;
	struct object object;
	/* Parent domains that stand for this one. */
	atomic_uint parents;
	/* For a parent domain. */
	struct pd *protection;
};

/* The object that the daemon knows. */
static inline const struct object *pd_object(struct ibv_pd *ibv)
{
	const struct pd *pd = container_of(ibv, struct pd, ibv);

	return pd->protection ? &pd->protection->object : &pd->object;
}

/* `context_create` for an object within `pd`. */
int pd_create(struct ibv_pd *pd, struct object *object, struct verbs_request *request,
	      struct verbs_reply *reply);

static inline union ibv_gid gid_of_ipv4(in_addr_t address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(&gid.raw[sizeof(gid) - sizeof(address)], &address, sizeof(address));
	return gid;
}
