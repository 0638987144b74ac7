#include "rdma/verbs/library/domain.h"

#include <netinet/ip.h>
#include <stdlib.h>

struct ah {
	struct ibv_ah ibv;
	struct object object;
};

enum { IPV6_VERSION = 6, FLOW_LABEL_BITS = 20, REPLY_HOP_LIMIT = 255 };

int pd_create(struct ibv_pd *pd, struct object *object, struct verbs_request *request,
	      struct verbs_reply *reply)
{
	object->session = pd_object(pd)->session;
	request->handle = pd_object(pd)->handle;
	return context_create(context_of(pd->context), object, request, reply);
}

static int destroy_pd(struct object *object)
{
	struct pd *pd = container_of(object, struct pd, object);
	int status = pd->parents > 0 ? -EBUSY : 0;

	if (pd->protection) {
		pd->protection->parents--;
		object_remove(object);
	} else if (status == 0) {
		status = context_destroy(pd->ibv.context, object);
	}
	if (status == 0)
		free(pd);
	return as_errno(status);
}

static struct pd *new_pd(struct ibv_context *context)
{
	struct pd *pd = calloc(1, sizeof(*pd));

	if (pd) {
		pd->ibv.context = context;
		pd->object = (struct object){ .session = context_session(context_of(context)),
					      .kind = OBJECT_PD,
					      .destroy = destroy_pd };
	}
	return pd;
}

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct verbs_request request = { .command = COMMAND_CREATE_PD };
	struct verbs_reply reply;
	struct pd *pd = new_pd(context);
	int status =
		pd ? context_create(context_of(context), &pd->object, &request, &reply) : -ENOMEM;

	if (status < 0) {
		free(pd);
		return fail_null(status);
	}
	pd->ibv.handle = reply.handle;
	return &pd->ibv;
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return destroy_pd(&container_of(pd, struct pd, ibv)->object);
}

/* Every queue has to be in the arena, so a parent domain's allocator is never asked for one. */
static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attributes)
{
	const uint32_t known =
		IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;

	if (!attributes->pd || (attributes->comp_mask & ~known))
		return fail_null(-EINVAL);

	struct pd *pd = new_pd(context);

	if (!pd)
		return NULL;
	pd->protection = container_of(pd_object(attributes->pd), struct pd, object);
	pd->protection->parents++;
	pd->ibv.handle = attributes->pd->handle;
	object_add(&pd->object, &context_of(context)->objects[OBJECT_PD]);
	return &pd->ibv;
}

/* A promise about threads, which we do not need. */
static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attributes)
{
	struct ibv_td *td = attributes->comp_mask ? fail_null(-EINVAL) : malloc(sizeof(*td));

	if (td)
		td->context = context;
	return td;
}

static int dealloc_td(struct ibv_td *td)
{
	free(td);
	return 0;
}

static int destroy_ah(struct object *object)
{
	struct ah *ah = container_of(object, struct ah, object);
	int status = context_destroy(ah->ibv.context, object);

	if (status == 0)
		free(ah);
	return as_errno(status);
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
	struct verbs_request request = { .command = COMMAND_CREATE_AH, .ah = *attributes };
	struct verbs_reply reply;
	struct ah *ah = malloc(sizeof(*ah));

	if (!ah)
		return NULL;
	ah->object = (struct object){ .kind = OBJECT_AH, .destroy = destroy_ah };

	int status = pd_create(pd, &ah->object, &request, &reply);

	if (status < 0) {
		free(ah);
		return fail_null(status);
	}
	ah->ibv = (struct ibv_ah){ .context = pd->context, .pd = pd, .handle = reply.handle };
	return &ah->ibv;
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	return destroy_ah(&container_of(ah, struct ah, ibv)->object);
}

/* The 40 bytes before a datagram are its IPv6 header, or end with its IPv4 header. */
static void read_header(const struct ibv_grh *header, struct ibv_global_route *back,
			union ibv_gid *local)
{
	uint32_t first_word = be32toh(header->version_tclass_flow);
	struct iphdr ipv4;

	if (first_word >> 28 == IPV6_VERSION) {
		back->dgid = header->sgid;
		back->flow_label = first_word & ((1U << FLOW_LABEL_BITS) - 1);
		back->traffic_class = first_word >> FLOW_LABEL_BITS;
		*local = header->dgid;
		return;
	}
	memcpy(&ipv4, (const char *)(header + 1) - sizeof(ipv4), sizeof(ipv4));
	back->dgid = gid_of_ipv4(ipv4.saddr);
	*local = gid_of_ipv4(ipv4.daddr);
	back->traffic_class = ipv4.tos;
}

/* The index of `local` or else, as for a multicast group, of our first address of its family. */
static int find_source(const struct verbs_port *port, const union ibv_gid *local)
{
	struct in6_addr wanted;
	int alike = -ENOENT;

	memcpy(&wanted, local, sizeof(wanted));
	for (int i = VERBS_GIDS_MAX - 1; i >= 0; i--) {
		const struct in6_addr *gid = &port->gids[i];

		if (IN6_ARE_ADDR_EQUAL(gid, &wanted))
			return i;
		if (!IN6_IS_ADDR_UNSPECIFIED(gid) &&
		    IN6_IS_ADDR_V4MAPPED(gid) == IN6_IS_ADDR_V4MAPPED(&wanted))
			alike = i;
	}
	return alike;
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_number, struct ibv_wc *wc,
			       struct ibv_grh *header, struct ibv_ah_attr *attributes)
{
	struct verbs_port port;
	union ibv_gid local;
	int status = header && (wc->wc_flags & IBV_WC_GRH)
			     ? context_query_port(context, port_number, &port)
			     : -EINVAL;

	if (status < 0)
		return as_minus_one(status);
	*attributes = (struct ibv_ah_attr){ .is_global = 1,
					    .port_num = port_number,
					    .grh.hop_limit = REPLY_HOP_LIMIT };
	read_header(header, &attributes->grh, &local);

	int index = find_source(&port, &local);

	attributes->grh.sgid_index = index;
	return as_minus_one(MIN(index, 0));
}

EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					    struct ibv_grh *header, uint8_t port)
{
	struct ibv_ah_attr attributes;

	if (ibv_init_ah_from_wc(pd->context, port, wc, header, &attributes) < 0)
		return NULL;
	return ibv_create_ah(pd, &attributes);
}

void domain_install(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
}
