#include "rdma/verbs/library/device.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "rdma/verbs/library/queues.h"

struct device {
	struct ibv_device ibv;
	/*
	 * Vendor libraries look here for the private fields by which they know their own devices.
	 */
	void *zeros[16];
	__be64 guid;
};

static struct device devices[VERBS_DEVICES_MAX];

static struct device *device_of(struct ibv_device *device)
{
	return container_of(device, struct device, ibv);
}

static struct ibv_device *describe(const struct session *session, unsigned int number)
{
	const struct verbs_device *description = &session->greeting.devices[number];
	struct ibv_device *device = &devices[number].ibv;

	LOCK_SCOPE(&objects_lock);
	devices[number].guid = description->guid;
	if (strcmp(device->name, description->name) == 0)
		return device;
	device->node_type = session->iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
	device->transport_type = session->iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
	strcpy(device->name, description->name);
	strcpy(device->dev_name, description->name);
	snprintf(device->dev_path, sizeof(device->dev_path), "/sys/class/infiniband_verbs/%s",
		 description->name);
	snprintf(device->ibdev_path, sizeof(device->ibdev_path), "/sys/class/infiniband/%s",
		 description->name);
	return device;
}

EXPORT struct ibv_device **ibv_get_device_list(int *count)
{
	const struct session *session = session_current();
	struct ibv_device **list = session ? calloc(VERBS_DEVICES_MAX + 1, sizeof(void *)) : NULL;

	if (count)
		*count = list ? (int)session->greeting.device_count : 0;
	for (unsigned int i = 0; list && i < session->greeting.device_count; i++)
		list[i] = describe(session, i);
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

EXPORT int ibv_get_device_index(struct ibv_device *device)
{
	return (int)(device_of(device) - devices);
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	return device_of(device)->guid;
}

/* OBJECT_CHANNEL stands for the device and its port. */
static enum object_kind kind_concerned(enum ibv_event_type event)
{
	switch (event) {
	case IBV_EVENT_CQ_ERR:
		return OBJECT_CQ;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return OBJECT_SRQ;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return OBJECT_QP;
	default:
		return OBJECT_CHANNEL;
	}
}

static struct object *async_subject(struct channel *channel, const struct verbs_notice *notice)
{
	enum object_kind kind = kind_concerned(notice->event);

	return kind == OBJECT_CHANNEL ? &channel->object
				      : object_find(channel->object.session, kind, notice->handle);
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct session *session = session_current();
	uint32_t number = ibv_get_device_index(device);

	if (!session)
		return NULL;
	if (number >= session->greeting.device_count)
		return fail_null(-ENODEV);

	struct context *context = calloc(1, sizeof(*context));
	int status = context ? channel_open(&context->channel, session, OBJECT_CHANNEL, number)
			     : -ENOMEM;

	if (status < 0) {
		free(context);
		return fail_null(status);
	}
	context->device = number;
	context->channel.subject = async_subject;
	context->verbs.sz = sizeof(context->verbs);
	context->verbs.context = (struct ibv_context){
		.device = device,
		.cmd_fd = session->socket,
		.async_fd = context->channel.fd,
		.num_comp_vectors = 1,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	cq_install(&context->verbs);
	domain_install(&context->verbs);
	post_install(&context->verbs);
	qp_install(&context->verbs);
	query_install(&context->verbs);
	region_install(&context->verbs);
	return &context->verbs.context;
}

/* As with the kernel, whatever the program has left in the context goes with it. */
EXPORT int ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = context_of(ibv);

	for (unsigned int kind = 0; kind < OBJECT_KINDS; kind++) {
		for (struct object *object; (object = LIST_FIRST(&context->objects[kind]));) {
			object->events_out = 0;
			if (object->destroy(object) != 0)
				return -1;
		}
	}
	channel_close(&context->channel);
	free(context);
	return 0;
}

struct session *context_session(struct context *context)
{
	struct channel *channel = &context->channel;
	struct session *session = channel->object.session->inherited ? session_current() : NULL;
	int known_fd = channel->fd;

	if (session && channel_open(channel, session, OBJECT_CHANNEL, context->device) == 0) {
		dup3(channel->fd, known_fd, O_CLOEXEC);
		close(channel->fd);
		channel->fd = known_fd;
		context->verbs.context.cmd_fd = session->socket;
	}
	return channel->object.session;
}

int context_create(struct context *context, struct object *object, struct verbs_request *request,
		   struct verbs_reply *reply)
{
	request->device = context->device;

	int status = session_call(object->session, request, reply);

	if (status == 0) {
		object->handle = reply->handle;
		object_add(object, &context->objects[object->kind]);
	}
	return status;
}

int context_destroy(struct ibv_context *context, struct object *object)
{
	int status = object_destroy_remote(object, NULL);

	if (status < 0)
		return status;
	object_remove(object);
	if (object->kind <= OBJECT_CQ)
		channel_drop_stale(&context_of(context)->channel);
	return 0;
}

EXPORT int ibv_get_async_event(struct ibv_context *ibv, struct ibv_async_event *event)
{
	struct context *context = context_of(ibv);
	struct verbs_notice notice;
	struct object *subject;

	context_session(context);

	int status = channel_take(&context->channel, &notice, &subject);

	if (status == -EIO && !context->reported_fatal) {
		context->reported_fatal = true;
		*event = (struct ibv_async_event){ .event_type = IBV_EVENT_DEVICE_FATAL };
		return 0;
	}
	if (status < 0)
		return as_minus_one(status);
	*event = (struct ibv_async_event){ .event_type = notice.event };
	if (subject->kind == OBJECT_CQ)
		event->element.cq = &container_of(subject, struct cq, object)->ibv;
	else if (subject->kind == OBJECT_SRQ)
		event->element.srq = &container_of(subject, struct srq, object)->ibv;
	else if (subject->kind == OBJECT_QP)
		event->element.qp = &container_of(subject, struct qp, object)->ibv;
	else
		event->element.port_num = VERBS_PORT;
	return 0;
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	enum object_kind kind = kind_concerned(event->event_type);

	if (kind == OBJECT_CQ)
		object_acknowledge(&cq_of(event->element.cq)->object, 1);
	else if (kind == OBJECT_SRQ)
		object_acknowledge(&srq_of(event->element.srq)->object, 1);
	else if (kind == OBJECT_QP)
		object_acknowledge(&qp_of(event->element.qp)->object, 1);
}

EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}
