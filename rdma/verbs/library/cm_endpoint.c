/* librdmacm's short way: from a name to an identifier with a QP. */
#include <netdb.h>
#include <stdlib.h>

#include <rdma/rdma_verbs.h>

#include "rdma/verbs/library/cm.h"

struct address_info {
	struct rdma_addrinfo rdma;
	union verbs_address source, destination;
};

static int set_address(union verbs_address *storage, const struct sockaddr *address,
		       struct sockaddr **field, socklen_t *length)
{
	int status = address_copy(storage, address);

	if (status == 0) {
		*field = &storage->any;
		*length = address->sa_family == AF_INET ? sizeof(storage->v4) : sizeof(storage->v6);
	}
	return status;
}

static int set_source(struct address_info *info, const struct sockaddr *address)
{
	return set_address(&info->source, address, &info->rdma.ai_src_addr, &info->rdma.ai_src_len);
}

static int set_destination(struct address_info *info, const struct sockaddr *address)
{
	return set_address(&info->destination, address, &info->rdma.ai_dst_addr,
			   &info->rdma.ai_dst_len);
}

/* Returns as getaddrinfo does. */
static int look_up(struct address_info *info, const char *node, const char *service, int family)
{
	bool passive = info->rdma.ai_flags & RAI_PASSIVE;
	const struct addrinfo hints = {
		.ai_flags = (passive ? AI_PASSIVE : 0) |
			    (info->rdma.ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_family = family,
		.ai_socktype = SOCK_STREAM,
	};
	struct addrinfo *found;
	int error = getaddrinfo(node, service, &hints, &found);

	if (error != 0)
		return error;
	if ((passive ? set_source : set_destination)(info, found->ai_addr) < 0)
		error = EAI_FAMILY;
	freeaddrinfo(found);
	return error;
}

static int fill(struct address_info *info, const char *node, const char *service,
		const struct rdma_addrinfo *hints)
{
	struct rdma_addrinfo *rdma = &info->rdma;
	bool datagram = hints->ai_qp_type == IBV_QPT_UD || hints->ai_port_space == RDMA_PS_UDP;

	rdma->ai_flags = hints->ai_flags;
	rdma->ai_qp_type = hints->ai_qp_type ? hints->ai_qp_type
			   : datagram	     ? IBV_QPT_UD
					     : IBV_QPT_RC;
	rdma->ai_port_space = hints->ai_port_space ? hints->ai_port_space
			      : datagram	   ? RDMA_PS_UDP
						   : RDMA_PS_TCP;
	if ((hints->ai_src_len && set_source(info, hints->ai_src_addr) < 0) ||
	    (hints->ai_dst_len && set_destination(info, hints->ai_dst_addr) < 0))
		return EAI_FAMILY;

	int error = node || service ? look_up(info, node, service, hints->ai_family) : 0;

	rdma->ai_family = rdma->ai_dst_len   ? info->destination.any.sa_family
			  : rdma->ai_src_len ? info->source.any.sa_family
					     : hints->ai_family;
	return error;
}

EXPORT int rdma_getaddrinfo(const char *node, const char *service,
			    const struct rdma_addrinfo *hints, struct rdma_addrinfo **result)
{
	static const struct rdma_addrinfo no_hints;

	if (!node && !service && !hints)
		return as_minus_one(-EINVAL);

	struct address_info *info = calloc(1, sizeof(*info));

	if (!info)
		return -1;

	int error = fill(info, node, service, hints ? hints : &no_hints);

	if (error != 0)
		free(info);
	else
		*result = &info->rdma;
	return error;
}

EXPORT void rdma_freeaddrinfo(struct rdma_addrinfo *list)
{
	while (list) {
		struct rdma_addrinfo *next = list->ai_next;

		free(list);
		list = next;
	}
}

static int prepare_passive(struct rdma_cm_id *id, const struct rdma_addrinfo *info,
			   struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
	if (rdma_bind_addr(id, info->ai_src_addr) < 0)
		return -1;
	if (pd)
		id->pd = pd;
	if (init) {
		identifier_of(id)->makes_qps = true;
		identifier_of(id)->qp_template = *init;
	}
	return 0;
}

static int prepare_active(struct rdma_cm_id *id, const struct rdma_addrinfo *info,
			  struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	if (rdma_resolve_addr(id, info->ai_src_addr, info->ai_dst_addr, 0) < 0 ||
	    rdma_resolve_route(id, 0) < 0)
		return -1;
	return init ? rdma_create_qp(id, pd, init) : 0;
}

EXPORT int rdma_create_ep(struct rdma_cm_id **created, struct rdma_addrinfo *info,
			  struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct rdma_cm_id *id;

	if (rdma_create_id(NULL, &id, NULL, info->ai_port_space) < 0)
		return -1;
	if (init)
		init->qp_type = info->ai_qp_type;
	if ((info->ai_flags & RAI_PASSIVE ? prepare_passive(id, info, pd, init)
					  : prepare_active(id, info, pd, init)) < 0) {
		int status = -errno;

		rdma_destroy_ep(id);
		return as_minus_one(status);
	}
	*created = id;
	return 0;
}

EXPORT void rdma_destroy_ep(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
}
