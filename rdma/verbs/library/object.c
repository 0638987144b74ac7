#include "rdma/verbs/library/object.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

static pthread_cond_t acknowledged = PTHREAD_COND_INITIALIZER;

static struct object **slot_of(const struct object *object)
{
	if (object->kind > OBJECT_CQ || object->handle == 0)
		return NULL;
	return &object->session->objects[object->kind][handle_index(object->handle)];
}

void object_add(struct object *object, struct objects *owner)
{
	struct object **slot = slot_of(object);

	LOCK_SCOPE(&objects_lock);
	if (slot)
		__atomic_store_n(slot, object, __ATOMIC_RELEASE);
	if (owner)
		LIST_INSERT_HEAD(owner, object, link);
}

static void await_acknowledgements(const struct object *object)
{
	while (object->events_out > 0 && !object->session->inherited)
		pthread_cond_wait(&acknowledged, &objects_lock);
}

void object_settle(const struct object *object)
{
	LOCK_SCOPE(&objects_lock);
	await_acknowledgements(object);
}

void object_remove(struct object *object)
{
	struct object **slot = slot_of(object);

	LOCK_SCOPE(&objects_lock);
	if (slot && *slot == object)
		__atomic_store_n(slot, NULL, __ATOMIC_RELAXED);
	if (object->link.le_prev)
		LIST_REMOVE(object, link);
	await_acknowledgements(object);
}

void object_acknowledge(struct object *object, unsigned int events)
{
	LOCK_SCOPE(&objects_lock);
	object->events_out -= (int)events;
	pthread_cond_broadcast(&acknowledged);
}

int object_call(const struct object *object, struct verbs_request *request,
		struct verbs_reply *reply)
{
	request->handle = object->handle;
	return session_call(object->session, request, reply);
}

int object_destroy_remote(const struct object *object, struct verbs_reply *reply)
{
	struct verbs_request request = {
		.command = object->kind <= OBJECT_CM_CHANNEL ? COMMAND_CM_DESTROY : COMMAND_DESTROY,
		.value = object->kind,
	};
	int status = object_call(object, &request, reply);

	return object->session->ended ? 0 : status;
}

int channel_open(struct channel *channel, struct session *session, enum object_kind kind,
		 uint32_t device)
{
	const struct verbs_request request = {
		.command =
			kind == OBJECT_CHANNEL ? COMMAND_CREATE_CHANNEL : COMMAND_CREATE_CM_CHANNEL,
		.device = device,
	};
	struct verbs_reply reply;
	int fd, status = session_call_for_fd(session, &request, &reply, &fd);

	if (status < 0)
		return status;

	const struct object object = { .session = session, .kind = kind, .handle = reply.handle };

	if (fd < 0) {
		object_destroy_remote(&object, NULL);
		return -EMFILE;
	}
	channel->object = object;
	channel->fd = fd;
	return 0;
}

int channel_close(struct channel *channel)
{
	int status = object_destroy_remote(&channel->object, NULL);

	if (status == 0)
		close(channel->fd);
	return status;
}

static int receive(const struct channel *channel, struct verbs_notice *notice, int flags)
{
	ssize_t received = recv(channel->fd, notice, sizeof(*notice), flags);

	return received > 0 ? 0 : received == 0 ? -EIO : -errno;
}

static void trim(struct channel *channel)
{
	struct verbs_notice notice;

	while (channel->may_be_stale) {
		if (receive(channel, &notice, MSG_DONTWAIT | MSG_PEEK) < 0)
			channel->may_be_stale = false;
		else if (channel->subject(channel, &notice))
			return;
		else
			receive(channel, &notice, MSG_DONTWAIT);
	}
}

void channel_drop_stale(struct channel *channel)
{
	LOCK_SCOPE(&objects_lock);
	channel->may_be_stale = !channel->object.session->inherited;
	trim(channel);
}

static int take_waiting(struct channel *channel, struct verbs_notice *notice,
			struct object **subject)
{
	LOCK_SCOPE(&objects_lock);
	do {
		int status = receive(channel, notice, MSG_DONTWAIT);

		if (status < 0)
			return status;
		*subject = channel->subject(channel, notice);
	} while (!*subject);
	(*subject)->events_out++;
	trim(channel);
	return 0;
}

int channel_take(struct channel *channel, struct verbs_notice *notice, struct object **subject)
{
	const struct session *session = channel->object.session;

	if (session->inherited)
		return -EIO;
	for (;;) {
		/*
		 * Waits without the lock, and leaves the notice to whichever thread gets that
		 * first.
		 */
		int status = receive(channel, notice, MSG_PEEK);

		/*
		 * Either the daemon has gone, or another thread has destroyed the channel. With the
		 * kernel that leaves this one waiting, and programs such as rping count on it.
		 */
		if (status == -EIO &&
		    poll(&(struct pollfd){ .fd = session->socket, .events = POLLRDHUP }, 1, -1) < 0)
			return -errno;
		if (status < 0)
			return status;
		status = take_waiting(channel, notice, subject);
		if (status != -EAGAIN)
			return status;
	}
}
