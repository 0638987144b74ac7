/* Multicast groups, joined through an identifier. */
#include <stdlib.h>

#include "rdma/verbs/library/cm.h"

static int attach(const struct identifier *id, const struct group *group)
{
	return id->rdma.qp && !group->send_only ? -ibv_attach_mcast(id->rdma.qp, &group->gid, 0)
						: 0;
}

static bool is_same_ip(const union verbs_address *a, const union verbs_address *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	return a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr
					   : IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

static struct group *take_group(struct identifier *id, const union verbs_address *address)
{
	struct group *group;

	LOCK_SCOPE(&objects_lock);
	TAILQ_FOREACH(group, &id->groups, link) {
		if (is_same_ip(&group->address, address)) {
			TAILQ_REMOVE(&id->groups, group, link);
			break;
		}
	}
	return group;
}

static void add_group(struct identifier *id, struct group *group)
{
	LOCK_SCOPE(&objects_lock);
	TAILQ_INSERT_TAIL(&id->groups, group, link);
}

static int join(struct identifier *id, struct sockaddr *address, bool send_only, void *context)
{
	struct verbs_request request = { .command = COMMAND_CM_JOIN };
	int status = address_copy(&request.address, address);

	if (status < 0)
		return status;

	struct group *group = malloc(sizeof(*group));

	if (!group)
		return -ENOMEM;
	*group = (struct group){ .address = request.address,
				 .context = context,
				 .send_only = send_only,
				 .gid = address_gid(address) };
	add_group(id, group);
	status = object_call(&id->object, &request, NULL);
	if (status < 0)
		free(take_group(id, &request.address));
	return identifier_complete(id, status);
}

EXPORT int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *address, void *context)
{
	return as_minus_one(join(identifier_of(id), address, false, context));
}

EXPORT int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *attributes,
				  void *context)
{
	if (attributes->comp_mask !=
		    (RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) ||
	    attributes->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return as_minus_one(-EINVAL);
	return as_minus_one(join(identifier_of(id), attributes->addr,
				 attributes->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
				 context));
}

EXPORT int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *address)
{
	union verbs_address copy;
	int status = address_copy(&copy, address);

	if (status < 0)
		return as_minus_one(status);

	struct group *group = take_group(identifier_of(id), &copy);

	if (!group)
		return as_minus_one(-EADDRNOTAVAIL);
	if (id->qp && group->joined && !group->send_only)
		ibv_detach_mcast(id->qp, &group->gid, 0);
	free(group);
	return 0;
}

int cm_joined(struct identifier *id, const union ibv_gid *gid, const void **context)
{
	struct group *group;

	LOCK_SCOPE(&objects_lock);
	TAILQ_FOREACH(group, &id->groups, link) {
		if (!group->joined && memcmp(&group->gid, gid, sizeof(*gid)) == 0) {
			group->joined = true;
			*context = group->context;
			return attach(id, group);
		}
	}
	return -ENOENT;
}

int cm_attach_groups(struct identifier *id)
{
	const struct group *group;
	int status = 0;

	LOCK_SCOPE(&objects_lock);
	TAILQ_FOREACH(group, &id->groups, link)
		if (group->joined && status == 0)
			status = attach(id, group);
	return status;
}

void cm_free_groups(struct identifier *id)
{
	for (struct group *group = TAILQ_FIRST(&id->groups), *next; group; group = next) {
		next = TAILQ_NEXT(group, link);
		free(group);
	}
}
