#include "rdma/verbs/service/channel.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "rdma/verbs/service/device.h"

COUNTER(verbs_notices_dropped, "Events dropped because an application left too many unread")

enum { FIRST_BACKLOG = 64 };

static bool has_backlog(const struct channel *channel)
{
	return channel->first < channel->end;
}

/* Returns false if the notice must wait. One that nobody can read any more counts as sent. */
static bool try_send(const struct channel *channel, const struct verbs_notice *notice)
{
	return send(channel->socket.fd, notice, sizeof(*notice), MSG_DONTWAIT | MSG_NOSIGNAL) > 0 ||
	       errno != EAGAIN;
}

static void send_backlog(struct watch *watch, uint32_t events __rte_unused)
{
	struct channel *channel = container_of(watch, struct channel, socket);

	while (has_backlog(channel) && try_send(channel, &channel->backlog[channel->first]))
		channel->first++;
	if (!has_backlog(channel))
		core_unwatch(watch);
}

static void free_backlog(struct channel *channel)
{
	user_refund(channel->object.app->user, RESOURCE_QUEUE_BYTES,
		    channel->capacity * sizeof(*channel->backlog));
	free(channel->backlog);
}

/* Moves the backlog to the start of an array with as much room again. */
static bool make_room(struct channel *channel)
{
	uint32_t waiting = channel->end - channel->first;
	uint32_t capacity = MAX(2 * waiting, FIRST_BACKLOG);
	size_t bytes = capacity * sizeof(*channel->backlog);
	struct verbs_notice *backlog = waiting < 2 * LIMIT_OBJECTS ? malloc(bytes) : NULL;

	if (!backlog || !user_charge(channel->object.app->user, RESOURCE_QUEUE_BYTES, bytes)) {
		free(backlog);
		return false;
	}
	if (waiting > 0)
		memcpy(backlog, &channel->backlog[channel->first], waiting * sizeof(*backlog));
	free_backlog(channel);
	channel->backlog = backlog;
	channel->capacity = capacity;
	channel->first = 0;
	channel->end = waiting;
	return true;
}

void channel_notify(struct channel *channel, uint32_t handle, uint32_t event)
{
	struct verbs_notice notice = { .handle = handle, .event = event };
	bool waiting = has_backlog(channel);

	if (!waiting && try_send(channel, &notice))
		return;
	if (channel->end == channel->capacity && !make_room(channel)) {
		count(&verbs_notices_dropped);
		return;
	}
	channel->backlog[channel->end++] = notice;
	if (!waiting)
		channel_attach(&channel->object);
}

void channel_report_port(struct object *object)
{
	struct channel *channel = (struct channel *)object;

	if (!channel->port)
		return;
	for (uint32_t due = object->app->port_events[channel->port->number]; due; due &= due - 1)
		channel_notify(channel, 0, rte_bsf32(due));
}

void channel_detach(struct object *object)
{
	struct channel *channel = (struct channel *)object;

	if (has_backlog(channel))
		core_unwatch(&channel->socket);
}

void channel_attach(struct object *object)
{
	struct channel *channel = (struct channel *)object;

	if (has_backlog(channel))
		core_watch(&channel->socket, EPOLLOUT);
}

static int create(struct application *app, enum object_kind kind, const struct port *port)
{
	struct channel *channel = object_create(app, kind, sizeof(*channel));
	int ends[2];

	if (!channel)
		return -ENOMEM;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
		object_free(&channel->object);
		return -ENFILE;
	}
	shutdown(ends[0], SHUT_RD);
	channel->socket = (struct watch){ .fd = ends[0], .ready = send_backlog };
	channel->port = port;
	app->reply_fd = ends[1];
	app->reply.handle = channel->object.handle;
	return 0;
}

int channel_create(struct application *app)
{
	return create(app, OBJECT_CHANNEL, device_requested(app));
}

int channel_create_for_cm(struct application *app)
{
	return create(app, OBJECT_CM_CHANNEL, NULL);
}

void channel_destroy(struct object *object)
{
	struct channel *channel = (struct channel *)object;

	channel_detach(object);
	close(channel->socket.fd);
	free_backlog(channel);
	object_free(object);
}
