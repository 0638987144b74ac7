/* Identifiers: their addresses, and making and ending connections. */
#include <stdlib.h>

#include "rdma/verbs/library/cm.h"
#include "rdma/verbs/library/domain.h"

enum {
	DEFAULT_RETRIES = 7,
	DEFAULT_PKEY = 0xffff,
	HOP_LIMIT = 64,
	SELECTOR_EXACTLY = 2,
	/* 4.096 us times two to this power. */
	PACKET_LIFETIME = 16,
};

struct identifier *identifier_adopt(struct rdma_event_channel *channel, uint32_t handle,
				    void *context, enum rdma_port_space space)
{
	const struct object object = { .session = cm_channel_of(channel)->object.session,
				       .kind = OBJECT_CM_ID,
				       .handle = handle };
	struct identifier *id = calloc(1, sizeof(*id));

	if (!id) {
		object_destroy_remote(&object, NULL);
		return NULL;
	}
	id->rdma.channel = channel;
	id->rdma.context = context;
	id->rdma.ps = space;
	id->rdma.qp_type = space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC;
	id->object = object;
	TAILQ_INIT(&id->groups);
	object_add(&id->object, NULL);
	return id;
}

static int create_on(struct rdma_event_channel *channel, struct rdma_cm_id **created, void *context,
		     enum rdma_port_space space)
{
	const struct object *owner = &cm_channel_of(channel)->object;
	struct verbs_request request = { .command = COMMAND_CM_CREATE,
					 .iwarp = owner->session->iwarp,
					 .value = space };
	struct verbs_reply reply;
	int status = object_call(owner, &request, &reply);

	if (status < 0)
		return status;

	struct identifier *id = identifier_adopt(channel, reply.handle, context, space);

	if (!id)
		return -ENOMEM;
	*created = &id->rdma;
	return 0;
}

EXPORT int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
			  enum rdma_port_space space)
{
	if (space != RDMA_PS_TCP && space != RDMA_PS_UDP)
		return as_minus_one(-EOPNOTSUPP);
	if (channel)
		return as_minus_one(create_on(channel, id, context, space));
	channel = rdma_create_event_channel();
	if (!channel)
		return -1;

	int status = create_on(channel, id, context, space);

	if (status < 0)
		rdma_destroy_event_channel(channel);
	else
		identifier_of(*id)->synchronous = true;
	return as_minus_one(status);
}

static void drop_last_event(struct rdma_cm_id *id)
{
	if (id->event)
		rdma_ack_cm_event(id->event);
	id->event = NULL;
}

static void leave_channel(struct rdma_event_channel *channel, bool is_own)
{
	if (is_own)
		rdma_destroy_event_channel(channel);
	else
		channel_drop_stale(cm_channel_of(channel));
}

EXPORT int rdma_destroy_id(struct rdma_cm_id *rdma)
{
	struct identifier *id = identifier_of(rdma);
	int status = object_destroy_remote(&id->object, NULL);

	if (status < 0)
		return as_minus_one(status);
	drop_last_event(rdma);
	object_remove(&id->object);
	leave_channel(rdma->channel, id->synchronous);
	cm_free_groups(id);
	free(id);
	return 0;
}

static void set_channel(struct identifier *id, struct rdma_event_channel *channel, bool is_own)
{
	LOCK_SCOPE(&objects_lock);
	id->rdma.channel = channel;
	id->synchronous = is_own;
}

EXPORT int rdma_migrate_id(struct rdma_cm_id *rdma, struct rdma_event_channel *channel)
{
	struct identifier *id = identifier_of(rdma);
	struct rdma_event_channel *old = rdma->channel;
	bool synchronous = !channel, was_synchronous = id->synchronous;

	if (synchronous && was_synchronous)
		return as_minus_one(-EINVAL);
	if (synchronous && !(channel = rdma_create_event_channel()))
		return -1;

	struct verbs_request request = { .command = COMMAND_CM_MIGRATE,
					 .value = cm_channel_of(channel)->object.handle };

	drop_last_event(rdma);
	object_settle(&id->object);
	/* First: a thread on the new channel may act on an event at once, and even destroy `id`. */
	set_channel(id, channel, synchronous);

	int status = object_call(&id->object, &request, NULL);

	if (status < 0) {
		set_channel(id, old, was_synchronous);
		leave_channel(channel, synchronous);
		return as_minus_one(status);
	}
	leave_channel(old, was_synchronous);
	return 0;
}

union ibv_gid address_gid(const struct sockaddr *address)
{
	const union verbs_address *ip = (const union verbs_address *)address;
	union ibv_gid gid = { 0 };

	if (address->sa_family == AF_INET6)
		memcpy(&gid, &ip->v6.sin6_addr, sizeof(gid));
	else if (address->sa_family == AF_INET)
		gid = gid_of_ipv4(ip->v4.sin_addr.s_addr);
	return gid;
}

void identifier_set_route(struct identifier *id, const struct verbs_route *route)
{
	struct rdma_addr *addresses = &id->rdma.route.addr;

	if (route->local.any.sa_family != AF_UNSPEC)
		addresses->src_sin6 = route->local.v6;
	if (route->remote.any.sa_family != AF_UNSPEC)
		addresses->dst_sin6 = route->remote.v6;
	if (route->device < 0)
		return;
	if (!id->rdma.verbs) {
		id->rdma.pd = cm_default_pd(route->device);
		id->rdma.verbs = id->rdma.pd ? id->rdma.pd->context : NULL;
	}
	id->rdma.port_num = VERBS_PORT;
	addresses->addr.ibaddr =
		(struct rdma_ib_addr){ address_gid(&addresses->src_addr),
				       address_gid(&addresses->dst_addr), DEFAULT_PKEY };
	id->path = (struct ibv_sa_path_rec){
		.sgid = addresses->addr.ibaddr.sgid,
		.dgid = addresses->addr.ibaddr.dgid,
		.hop_limit = HOP_LIMIT,
		.reversible = 1,
		.numb_path = 1,
		.pkey = DEFAULT_PKEY,
		.mtu_selector = SELECTOR_EXACTLY,
		.mtu = route->mtu,
		.packet_life_time_selector = SELECTOR_EXACTLY,
		.packet_life_time = PACKET_LIFETIME,
	};
}

int identifier_call(struct identifier *id, struct verbs_request *request, struct verbs_reply *reply)
{
	struct verbs_reply unwanted;

	if (!reply)
		reply = &unwanted;

	int status = object_call(&id->object, request, reply);

	if (status == 0)
		identifier_set_route(id, &reply->route);
	return status;
}

/*
 * For a command that causes an event. Another thread may act on that at once, and even destroy
 * the identifier, so nothing in it is touched after the call.
 */
static int call_for_event(struct identifier *id, struct verbs_request *request)
{
	bool synchronous = id->synchronous;
	int status = object_call(&id->object, request, NULL);

	return as_minus_one(synchronous ? identifier_complete(id, status) : status);
}

int identifier_complete(struct identifier *id, int status)
{
	struct rdma_cm_id *rdma = &id->rdma;

	if (status < 0 || !id->synchronous)
		return status;
	drop_last_event(rdma);
	if (rdma_get_cm_event(rdma->channel, &rdma->event) < 0)
		return -errno;
	return rdma->event->status > 0 ? -ECONNREFUSED : rdma->event->status;
}

int address_copy(union verbs_address *to, const struct sockaddr *from)
{
	if (!from)
		return -EINVAL;
	if (from->sa_family != AF_INET && from->sa_family != AF_INET6)
		return -EAFNOSUPPORT;
	memcpy(to, from, from->sa_family == AF_INET ? sizeof(to->v4) : sizeof(to->v6));
	return 0;
}

EXPORT int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
	struct verbs_request request = { .command = COMMAND_CM_BIND };
	int status = address_copy(&request.address, address);

	if (status < 0)
		return as_minus_one(status);
	return as_minus_one(identifier_call(identifier_of(id), &request, NULL));
}

EXPORT int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	struct verbs_request request = { .command = COMMAND_CM_LISTEN, .value = MAX(backlog, 0) };

	return as_minus_one(identifier_call(identifier_of(id), &request, NULL));
}

EXPORT int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source,
			     struct sockaddr *destination, int timeout_ms UNUSED)
{
	struct verbs_request request = { .command = COMMAND_CM_RESOLVE_ADDRESS };
	int status = address_copy(&request.address, destination);

	if (status < 0)
		return as_minus_one(status);
	if (source && source->sa_family != AF_UNSPEC &&
	    id->route.addr.src_addr.sa_family == AF_UNSPEC && rdma_bind_addr(id, source) < 0)
		return -1;
	return call_for_event(identifier_of(id), &request);
}

EXPORT int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms UNUSED)
{
	struct verbs_request request = { .command = COMMAND_CM_RESOLVE_ROUTE };

	return call_for_event(identifier_of(id), &request);
}

EXPORT int rdma_set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t length)
{
	struct verbs_request request = { .command = COMMAND_CM_SET_OPTION, .option.name = name };
	bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;

	if (level != RDMA_OPTION_ID)
		return as_minus_one(-ENOSYS);
	if (!value || length != (is_byte ? sizeof(uint8_t) : sizeof(int)))
		return as_minus_one(-EINVAL);
	request.option.value = is_byte ? *(uint8_t *)value : *(int *)value != 0;
	return as_minus_one(object_call(&identifier_of(id)->object, &request, NULL));
}

static int set_private_data(struct verbs_offer *offer, const void *bytes, uint8_t length)
{
	if (length > sizeof(offer->private_data))
		return -EINVAL;
	if (bytes) {
		offer->private_length = length;
		memcpy(offer->private_data, bytes, length);
	}
	return 0;
}

/* The last two stand in for RDMA_MAX_RESP_RES and RDMA_MAX_INIT_DEPTH. */
static int make_offer(const struct rdma_cm_id *id, const struct rdma_conn_param *given,
		      struct verbs_offer *offer, uint8_t most_resources, uint8_t most_depth)
{
	static const struct rdma_conn_param defaults = { .responder_resources = RDMA_MAX_RESP_RES,
							 .initiator_depth = RDMA_MAX_INIT_DEPTH,
							 .retry_count = DEFAULT_RETRIES,
							 .rnr_retry_count = DEFAULT_RETRIES };
	const struct rdma_conn_param *wish = given ? given : &defaults;
	uint8_t resources = wish->responder_resources, depth = wish->initiator_depth;

	*offer = (struct verbs_offer){
		.qpn = id->qp ? id->qp->qp_num : wish->qp_num,
		.qkey = RDMA_UDP_QKEY,
		.responder_resources = resources == RDMA_MAX_RESP_RES ? most_resources : resources,
		.initiator_depth = depth == RDMA_MAX_INIT_DEPTH ? most_depth : depth,
		.retry_count = MIN(wish->retry_count, DEFAULT_RETRIES),
		.rnr_retry_count = MIN(wish->rnr_retry_count, DEFAULT_RETRIES),
		.flow_control = wish->flow_control,
		.srq = id->qp ? id->qp->srq != NULL : wish->srq,
		.speaks_first = setting_is("RNIC_SPEAK_FIRST", "1"),
	};
	if (id->ps == RDMA_PS_TCP &&
	    MAX(offer->responder_resources, offer->initiator_depth) > VERBS_READS_MAX)
		return -EINVAL;
	return set_private_data(offer, wish->private_data, wish->private_data_len);
}

EXPORT int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
	struct verbs_request request = { .command = COMMAND_CM_CONNECT };
	int status = make_offer(id, parameters, &request.offer, VERBS_READS_MAX, VERBS_READS_MAX);

	return status < 0 ? as_minus_one(status) : call_for_event(identifier_of(id), &request);
}

EXPORT int rdma_accept(struct rdma_cm_id *rdma, struct rdma_conn_param *parameters)
{
	struct identifier *id = identifier_of(rdma);
	struct verbs_request request = { .command = COMMAND_CM_ACCEPT };
	const struct verbs_offer *offer = &request.offer;
	int status = make_offer(rdma, parameters, &request.offer,
				MIN(id->responder_resources, VERBS_READS_MAX),
				MIN(id->initiator_depth, VERBS_READS_MAX));

	if (status == 0 && rdma->ps == RDMA_PS_UDP)
		return as_minus_one(object_call(&id->object, &request, NULL));
	if (status == 0 && rdma->qp)
		status = cm_connect_qp(id, offer->responder_resources, offer->initiator_depth);
	return status < 0 ? as_minus_one(status) : call_for_event(id, &request);
}

EXPORT int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t length)
{
	struct verbs_request request = { .command = COMMAND_CM_REJECT };
	int status = set_private_data(&request.offer, private_data, length);

	if (status < 0)
		return as_minus_one(status);
	return as_minus_one(object_call(&identifier_of(id)->object, &request, NULL));
}

EXPORT int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t length)
{
	return rdma_reject(id, private_data, length);
}

static int call_if(bool allowed, struct rdma_cm_id *id, enum verbs_command command)
{
	struct verbs_request request = { .command = command };

	return as_minus_one(allowed ? object_call(&identifier_of(id)->object, &request, NULL)
				    : -EINVAL);
}

EXPORT int rdma_establish(struct rdma_cm_id *id)
{
	return call_if(!id->qp, id, COMMAND_CM_ESTABLISH);
}

EXPORT int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
	return call_if(event == IBV_EVENT_COMM_EST, id, COMMAND_CM_NOTIFY);
}

EXPORT int rdma_disconnect(struct rdma_cm_id *id)
{
	struct verbs_request request = { .command = COMMAND_CM_DISCONNECT };

	cm_fail_qp(identifier_of(id));
	return call_for_event(identifier_of(id), &request);
}

/* The port has the same place in both families. */
EXPORT __be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return id->route.addr.src_sin.sin_port;
}

EXPORT __be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	return id->route.addr.dst_sin.sin_port;
}
