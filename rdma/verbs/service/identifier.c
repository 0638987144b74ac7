/*
 * An identifier keeps its events until the application takes them; the channel only says which
 * identifier has one. So events follow an identifier to another channel, and end with it.
 */
#include "rdma/verbs/service/identifier.h"

#include <stdlib.h>

#include <rdma/rdma_cma.h>

#include "dataplane/log.h"
#include "rdma/cm.h"
#include "rdma/verbs/service/channel.h"
#include "rdma/verbs/service/device.h"
#include "rdma/verbs/service/redial.h"

static_assert((int)CM_PRIVATE_DATA_MAX == VERBS_PRIVATE_DATA_MAX, "an offer fits either way");

enum { NFS_RDMA_PORT = 20049, ACK_TIMEOUT_MAX = 31 };

struct queued_event {
	struct verbs_cm_event event;
	STAILQ_ENTRY(queued_event) link;
};

struct identifier {
	struct object object;
	struct cm_id *cm;
	/* For one that a request made, NULL until the application is ready for its events. */
	struct channel *channel;
	STAILQ_HEAD(, queued_event) events;
	struct redial redial;
};

/* The two kinds of offer have the same fields, in headers that cannot include each other. */
#define COPY_OFFER(to, from)                                                                       \
	do {                                                                                       \
		(to)->qpn = (from)->qpn;                                                           \
		(to)->qkey = (from)->qkey;                                                         \
		(to)->responder_resources = (from)->responder_resources;                           \
		(to)->initiator_depth = (from)->initiator_depth;                                   \
		(to)->retry_count = (from)->retry_count;                                           \
		(to)->rnr_retry_count = (from)->rnr_retry_count;                                   \
		(to)->flow_control = (from)->flow_control;                                         \
		(to)->srq = (from)->srq;                                                           \
		(to)->speaks_first = (from)->speaks_first;                                         \
		(to)->private_length = MIN((from)->private_length, CM_PRIVATE_DATA_MAX);           \
		memcpy((to)->private_data, (from)->private_data, (to)->private_length);            \
	} while (0)

/* Returns the event for the caller to complete, or NULL at the user's limit. */
static struct verbs_cm_event *add_event(struct identifier *id, enum rdma_cm_event_type type,
					int status)
{
	struct queued_event *queued = calloc(1, sizeof(*queued));

	if (!queued || !user_charge(id->object.app->user, RESOURCE_CM_EVENTS, 1)) {
		free(queued);
		return NULL;
	}
	queued->event.type = type;
	queued->event.status = status;
	STAILQ_INSERT_TAIL(&id->events, queued, link);
	if (id->channel)
		channel_notify(id->channel, id->object.handle, 0);
	return &queued->event;
}

static bool pop_event(struct identifier *id, struct verbs_cm_event *event)
{
	struct queued_event *queued = STAILQ_FIRST(&id->events);

	if (!queued)
		return false;
	STAILQ_REMOVE_HEAD(&id->events, link);
	*event = queued->event;
	free(queued);
	user_refund(id->object.app->user, RESOURCE_CM_EVENTS, 1);
	return true;
}

static void set_channel(struct identifier *id, struct channel *channel)
{
	const struct queued_event *queued;

	if (id->channel)
		id->channel->object.users--;
	id->channel = channel;
	channel->object.users++;
	STAILQ_FOREACH(queued, &id->events, link)
		channel_notify(channel, id->object.handle, 0);
}

/* Takes `cm` over. At the user's limit it destroys it and returns NULL. */
static struct identifier *wrap(struct application *app, struct cm_id *cm)
{
	struct identifier *id = object_create(app, OBJECT_CM_ID, sizeof(*id));

	if (!id) {
		cm_destroy(cm);
		return NULL;
	}
	id->cm = cm;
	cm->context = id;
	STAILQ_INIT(&id->events);
	return id;
}

static void discard(struct identifier *id)
{
	redial_cancel(&id->redial);
	cm_destroy(id->cm);
	if (id->channel)
		id->channel->object.users--;
	object_free(&id->object);
}

/* A child that the application has not heard of; it cannot have children of its own. */
static void discard_child(struct identifier *child)
{
	struct verbs_cm_event event;

	while (pop_event(child, &event))
		continue;
	discard(child);
}

void identifier_destroy(struct object *object)
{
	struct identifier *id = (struct identifier *)object;
	struct verbs_cm_event event;

	while (pop_event(id, &event)) {
		struct identifier *child = object_find(object->app, OBJECT_CM_ID, event.child);

		if (child && !child->channel)
			discard_child(child);
	}
	discard(id);
}

static bool describe_destination(const struct cm_id *cm, const struct in6_addr *destination,
				 struct ibv_ah_attr *vector)
{
	const struct path path = { .source = cm->local.ip,
				   .destination = *destination,
				   .traffic_class = cm->traffic_class };

	return cm->port && path_describe(&path, cm->port, vector);
}

static void take_request(struct identifier *listener, struct cm_id *cm,
			 const struct cm_offer *offer)
{
	struct identifier *child = wrap(listener->object.app, cm);

	if (!child)
		return;

	struct verbs_cm_event *event = add_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);

	if (!event) {
		discard_child(child);
		return;
	}
	event->child = child->object.handle;
	COPY_OFFER(&event->offer, offer);
}

static void on_event(struct cm_id *cm, const struct cm_event *news)
{
	static const enum rdma_cm_event_type types[] = {
		[CM_ACCEPTED] = RDMA_CM_EVENT_CONNECT_RESPONSE,
		[CM_ESTABLISHED] = RDMA_CM_EVENT_ESTABLISHED,
		[CM_REJECTED] = RDMA_CM_EVENT_REJECTED,
		[CM_UNREACHABLE] = RDMA_CM_EVENT_UNREACHABLE,
		[CM_DISCONNECTED] = RDMA_CM_EVENT_DISCONNECTED,
	};

	if (news->type == CM_REQUEST) {
		take_request(news->listener->context, cm, &news->offer);
		return;
	}

	struct identifier *id = cm->context;
	struct application *app = id->object.app;

	if (redial_absorbs(&id->redial, news))
		return;
	if (news->type == CM_ACCEPTED)
		app->latest_connection = id->object.handle;
	else if (news->type == CM_DISCONNECTED && app->latest_connection == id->object.handle)
		app->latest_connection = 0;

	struct verbs_cm_event *event = add_event(id, types[news->type], news->status);

	if (!event)
		return;
	COPY_OFFER(&event->offer, &news->offer);
	if (cm->service == CM_DATAGRAM)
		describe_destination(cm, &cm->remote.ip, &event->ah);
}

int identifier_create(struct application *app)
{
	struct channel *channel = object_requested(app, OBJECT_CM_CHANNEL);
	uint32_t service = app->request.value;

	if (!channel || (service != CM_CONNECTED && service != CM_DATAGRAM))
		return -EINVAL;
	if (!wire_can_serve(app, service == CM_CONNECTED))
		return -EPROTONOSUPPORT;

	struct cm_id *cm = cm_create(wire_requested(app), service, on_event, NULL);
	struct identifier *id = cm ? wrap(app, cm) : NULL;

	if (!id)
		return -ENOMEM;
	set_channel(id, channel);
	app->reply.handle = id->object.handle;
	return 0;
}

static int migrate(struct identifier *id, uint32_t channel_handle)
{
	struct channel *channel = object_find(id->object.app, OBJECT_CM_CHANNEL, channel_handle);

	if (!channel)
		return -EINVAL;
	if (channel != id->channel)
		set_channel(id, channel);
	return 0;
}

static int set_option(struct cm_id *cm, uint32_t name, uint32_t value)
{
	switch (name) {
	case RDMA_OPTION_ID_TOS:
		cm->traffic_class = value;
		return 0;
	case RDMA_OPTION_ID_REUSEADDR:
		cm->reuse_address = value;
		return 0;
	case RDMA_OPTION_ID_AFONLY:
		cm->ipv6_only = value;
		return 0;
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		if (value > ACK_TIMEOUT_MAX)
			return -EINVAL;
		cm->ack_timeout = value;
		return 0;
	default:
		return -ENOSYS;
	}
}

static int bind_address(struct identifier *id, const union verbs_address *address)
{
	struct endpoint local;

	if (!endpoint_from_sockaddr(&local, &address->any))
		return -EAFNOSUPPORT;
	if ((local.port != 0 && local.port < IPPORT_RESERVED) || local.port == NFS_RDMA_PORT) {
		log_event("verbs: process %d may not bind port %u", id->object.app->pid,
			  local.port);
		return -EACCES;
	}
	return cm_bind(id->cm, &local);
}

static int resolve_address(struct identifier *id, const union verbs_address *address)
{
	struct endpoint remote;

	if (!endpoint_from_sockaddr(&remote, &address->any))
		return -EAFNOSUPPORT;

	int status = cm_resolve(id->cm, &remote);

	if (status == -EINVAL)
		return status;
	return add_event(id, status < 0 ? RDMA_CM_EVENT_ADDR_ERROR : RDMA_CM_EVENT_ADDR_RESOLVED,
			 status)
		       ? 0
		       : -ENOMEM;
}

static int resolve_route(struct identifier *id)
{
	if (!id->cm->port || ip_is_any(&id->cm->remote.ip))
		return -EINVAL;
	return add_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0) ? 0 : -ENOMEM;
}

static bool is_connected_to(const struct application *app, const struct endpoint *server)
{
	const struct identifier *id = object_find(app, OBJECT_CM_ID, app->latest_connection);

	return id && id->cm->remote.port == server->port &&
	       ip_equal(&id->cm->remote.ip, &server->ip);
}

static int make_offer(struct identifier *id, const struct verbs_request *request)
{
	const struct application *app = id->object.app;
	struct cm_offer offer = { 0 };

	if (request->offer.private_length > CM_PRIVATE_DATA_MAX)
		return -EINVAL;
	COPY_OFFER(&offer, &request->offer);
	if (request->command == COMMAND_CM_ACCEPT)
		return cm_accept(id->cm, &offer);
	if (request->command == COMMAND_CM_REJECT)
		return cm_reject(id->cm, &offer);
	/* An NFS server believes the user ids that this host sends it. */
	if (id->cm->remote.port == NFS_RDMA_PORT && app->user->uid != 0) {
		log_event("verbs: process %d may not connect to port %u, which is for root",
			  app->pid, NFS_RDMA_PORT);
		return -EACCES;
	}
	if (is_connected_to(app, &id->cm->remote))
		redial_allow(&id->redial, &id->cm, &offer);
	return cm_connect(id->cm, &offer);
}

/* A RoCEv2 group has no manager to ask: its GID is its IP address. */
static int join_group(struct identifier *id, const union verbs_address *address)
{
	struct ibv_ah_attr vector = { 0 };
	struct endpoint group;

	if (!endpoint_from_sockaddr(&group, &address->any))
		return -EAFNOSUPPORT;
	if (id->cm->service != CM_DATAGRAM || !ip_is_multicast(&group.ip) ||
	    !describe_destination(id->cm, &group.ip, &vector))
		return -EINVAL;

	struct verbs_cm_event *event = add_event(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0);

	if (!event)
		return -ENOMEM;
	event->ah = vector;
	event->offer.qpn = QPN_MULTICAST;
	event->offer.qkey = CM_DATAGRAM_QKEY;
	return 0;
}

static int describe_qp(const struct cm_id *cm, uint32_t state, struct verbs_reply *reply)
{
	struct path path;

	reply->qp.attributes.qp_state = state;
	return cm_qp_attributes(cm, &reply->qp.attributes, &reply->qp.mask, &path);
}

/* For a connection request, `*id` becomes the new identifier. */
static int take_event(struct identifier **id, struct verbs_cm_event *event)
{
	if (!pop_event(*id, event))
		return -EAGAIN;

	struct identifier *child = object_find((*id)->object.app, OBJECT_CM_ID, event->child);

	if (child)
		*id = child;
	return 0;
}

static int dispatch(struct identifier **target, const struct verbs_request *request,
		    struct verbs_reply *reply)
{
	struct identifier *id = *target;

	switch (request->command) {
	case COMMAND_CM_MIGRATE:
		return migrate(id, request->value);
	case COMMAND_CM_SET_OPTION:
		return set_option(id->cm, request->option.name, request->option.value);
	case COMMAND_CM_BIND:
		return bind_address(id, &request->address);
	case COMMAND_CM_LISTEN:
		return cm_listen(id->cm, request->value);
	case COMMAND_CM_RESOLVE_ADDRESS:
		return resolve_address(id, &request->address);
	case COMMAND_CM_RESOLVE_ROUTE:
		return resolve_route(id);
	case COMMAND_CM_CONNECT:
	case COMMAND_CM_ACCEPT:
	case COMMAND_CM_REJECT:
		return make_offer(id, request);
	case COMMAND_CM_ESTABLISH:
		return cm_establish(id->cm);
	case COMMAND_CM_NOTIFY:
		return cm_notify_traffic(id->cm);
	case COMMAND_CM_DISCONNECT:
		return cm_disconnect(id->cm);
	case COMMAND_CM_JOIN:
		return join_group(id, &request->address);
	case COMMAND_CM_QP_ATTRIBUTES:
		return describe_qp(id->cm, request->value, reply);
	case COMMAND_CM_TAKE_EVENT:
		return take_event(target, &reply->event);
	default:
		return -EINVAL;
	}
}

/* An endpoint that was never set stays without a family. */
static void describe_endpoint(const struct endpoint *endpoint, union verbs_address *address)
{
	struct sockaddr_storage storage;

	if (endpoint->port != 0 || !IN6_IS_ADDR_UNSPECIFIED(&endpoint->ip)) {
		socklen_t length = endpoint_to_sockaddr(endpoint, &storage);

		memcpy(address, &storage, length);
	}
}

int identifier_command(struct application *app)
{
	struct identifier *id = object_requested(app, OBJECT_CM_ID);
	struct verbs_route *route = &app->reply.route;

	if (!id || (!id->channel && app->request.command != COMMAND_CM_MIGRATE))
		return -EINVAL;

	int status = dispatch(&id, &app->request, &app->reply);
	const struct port *port = id->cm->port;

	route->device = port ? (int32_t)port->number : -1;
	route->mtu = port ? port_path_mtu(port) : 0;
	describe_endpoint(&id->cm->local, &route->local);
	describe_endpoint(&id->cm->remote, &route->remote);
	return status;
}
