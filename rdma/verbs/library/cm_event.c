/* Event channels, and what the library does about an event before the program sees it. */
#include <stdlib.h>
#include <unistd.h>

#include "rdma/verbs/library/cm.h"

struct event {
	struct rdma_cm_event rdma;
	/* For a connection request, the listener. */
	struct identifier *charged_to;
	uint8_t private_data[VERBS_PRIVATE_DATA_MAX];
};

static struct object *event_subject(struct channel *channel, const struct verbs_notice *notice)
{
	struct object *object = object_find(channel->object.session, OBJECT_CM_ID, notice->handle);

	if (!object ||
	    cm_channel_of(container_of(object, struct identifier, object)->rdma.channel) != channel)
		return NULL;
	return object;
}

EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct session *session = session_current();

	if (!session)
		return fail_null(-ENODEV);

	struct cm_channel *owner = calloc(1, sizeof(*owner));
	int status = owner ? channel_open(&owner->channel, session, OBJECT_CM_CHANNEL, UINT32_MAX)
			   : -ENOMEM;

	if (status < 0) {
		free(owner);
		return fail_null(status);
	}
	owner->channel.subject = event_subject;
	owner->rdma.fd = owner->channel.fd;
	return &owner->rdma;
}

/* A channel that still has identifiers is kept for them, since they point to it. */
EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	if (channel_close(cm_channel_of(channel)) == 0)
		free(container_of(channel, struct cm_channel, rdma));
}

static void set_parameters(struct event *event, const struct verbs_cm_event *news, bool datagram)
{
	const struct verbs_offer *offer = &news->offer;
	const void *private_data = offer->private_length ? event->private_data : NULL;

	memcpy(event->private_data, offer->private_data, sizeof(event->private_data));
	if (datagram)
		event->rdma.param.ud = (struct rdma_ud_param){ private_data, offer->private_length,
							       news->ah, offer->qpn, offer->qkey };
	else
		event->rdma.param.conn = (struct rdma_conn_param){
			.private_data = private_data,
			.private_data_len = offer->private_length,
			.responder_resources = offer->responder_resources,
			.initiator_depth = offer->initiator_depth,
			.flow_control = offer->flow_control,
			.retry_count = offer->retry_count,
			.rnr_retry_count = offer->rnr_retry_count,
			.srq = offer->srq,
			.qp_num = offer->qpn,
		};
}

static void publish_path(struct identifier *id)
{
	id->rdma.route.path_rec = &id->path;
	id->rdma.route.num_paths = 1;
}

static int take_request(struct rdma_cm_event *event, const struct verbs_reply *reply)
{
	struct rdma_cm_id *listener = event->id;
	struct identifier *child = identifier_adopt(listener->channel, reply->event.child,
						    listener->context, listener->ps);
	struct verbs_request request = { .command = COMMAND_CM_MIGRATE,
					 .value = cm_channel_of(listener->channel)->object.handle };

	if (!child)
		return -EAGAIN;
	child->responder_resources = reply->event.offer.responder_resources;
	child->initiator_depth = reply->event.offer.initiator_depth;
	identifier_set_route(child, &reply->route);
	publish_path(child);
	/* The daemon holds the child's own events back until it is given a channel. */
	if (identifier_of(listener)->synchronous
		    ? rdma_migrate_id(&child->rdma, NULL) < 0
		    : object_call(&child->object, &request, NULL) < 0) {
		rdma_destroy_id(&child->rdma);
		return -EAGAIN;
	}
	event->listen_id = listener;
	event->id = &child->rdma;
	return 0;
}

static void confirm(struct identifier *id, struct rdma_cm_event *event)
{
	struct verbs_request request = { .command = COMMAND_CM_ESTABLISH };

	event->status = cm_connect_qp(id, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH);
	if (event->status == 0)
		event->status = object_call(&id->object, &request, NULL);
	event->event = event->status < 0 ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED;
	if (event->status < 0)
		cm_fail_qp(id);
}

static int take_join(struct identifier *id, struct rdma_cm_event *event)
{
	struct rdma_ud_param *group = &event->param.ud;

	event->status = cm_joined(id, &group->ah_attr.grh.dgid, &group->private_data);
	if (event->status < 0)
		event->event = RDMA_CM_EVENT_MULTICAST_ERROR;
	return event->status == -ENOENT ? -EAGAIN : 0;
}

/* Returns -EAGAIN if the program is not to see anything. */
static int take_event(struct identifier *id, struct event *event)
{
	struct verbs_request request = { .command = COMMAND_CM_TAKE_EVENT };
	struct verbs_reply reply;
	int status = object_call(&id->object, &request, &reply);

	if (status < 0)
		return status == -EIO ? status : -EAGAIN;
	*event = (struct event){
		.rdma = { .id = &id->rdma,
			  .event = reply.event.type,
			  .status = reply.event.status },
		.charged_to = id,
	};
	set_parameters(event, &reply.event, id->rdma.ps == RDMA_PS_UDP);
	if (reply.event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
		return take_request(&event->rdma, &reply);
	identifier_set_route(id, &reply.route);
	if (reply.event.type == RDMA_CM_EVENT_MULTICAST_JOIN)
		return take_join(id, &event->rdma);
	if (reply.event.type == RDMA_CM_EVENT_ROUTE_RESOLVED)
		publish_path(id);
	else if (reply.event.type == RDMA_CM_EVENT_CONNECT_RESPONSE && id->rdma.qp)
		confirm(id, &event->rdma);
	else if (reply.event.type == RDMA_CM_EVENT_REJECTED)
		cm_fail_qp(id);
	return 0;
}

EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **taken)
{
	for (;;) {
		struct verbs_notice notice;
		struct object *subject;
		int status = channel_take(cm_channel_of(channel), &notice, &subject);

		if (status < 0)
			return as_minus_one(status == -EIO ? -ENODEV : status);

		struct event *event = malloc(sizeof(*event));

		status = event ? take_event(container_of(subject, struct identifier, object), event)
			       : -ENOMEM;
		if (status == 0) {
			*taken = &event->rdma;
			return 0;
		}
		free(event);
		object_acknowledge(subject, 1);
		if (status != -EAGAIN)
			return as_minus_one(status);
	}
}

EXPORT int rdma_ack_cm_event(struct rdma_cm_event *rdma)
{
	if (!rdma)
		return as_minus_one(-EINVAL);

	struct event *event = container_of(rdma, struct event, rdma);

	if (event->charged_to)
		object_acknowledge(&event->charged_to->object, 1);
	free(event);
	return 0;
}

static int give_qp(struct identifier *listener, struct rdma_cm_id *child)
{
	struct ibv_qp_init_attr attributes = listener->qp_template;

	return listener->makes_qps && rdma_create_qp(child, listener->rdma.pd, &attributes) < 0
		       ? -errno
		       : 0;
}

EXPORT int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	struct identifier *listener = identifier_of(listen);
	int status = listener->synchronous ? identifier_complete(listener, 0) : -EINVAL;

	if (status < 0)
		return as_minus_one(status);

	struct rdma_cm_event *request = listen->event;

	if (request->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return as_minus_one(-EINVAL);
	/* The event goes with the new identifier, and must not keep the listener alive. */
	object_acknowledge(&listener->object, 1);
	container_of(request, struct event, rdma)->charged_to = NULL;
	listen->event = NULL;
	request->id->event = request;
	status = give_qp(listener, request->id);
	if (status < 0)
		rdma_destroy_id(request->id);
	else
		*id = request->id;
	return as_minus_one(status);
}
