#include "dataplane/listener.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "dataplane/core.h"
#include "dataplane/log.h"
#include "dataplane/timer.h"

#define ACCEPT_PAUSE (100 * MILLISECOND)

/* Connections or datagrams taken from one socket in one turn. */
enum { TAKEN_MAX = 32 };

struct bound_socket {
	struct watch watch;
	struct listener *listener;
	struct endpoint local;
	struct timer pause;
	LIST_ENTRY(bound_socket) sibling;
};

static void resume_accepting(struct timer *timer)
{
	core_watch(&container_of(timer, struct bound_socket, pause)->watch, EPOLLIN);
}

static bool accept_one(struct bound_socket *bound)
{
	int fd = accept4(bound->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0) {
		bound->listener->accepted(bound->listener, fd);
	} else if (errno != EAGAIN && errno != ECONNABORTED) {
		log_event("cannot accept on %s: %m", endpoint_text(&bound->local).text);
		core_watch(&bound->watch, 0);
		timer_arm(&bound->pause, ACCEPT_PAUSE, resume_accepting);
	}
	return fd >= 0;
}

static void ready(struct watch *watch, uint32_t events __rte_unused)
{
	struct bound_socket *bound = container_of(watch, struct bound_socket, watch);
	struct listener *listener = bound->listener;
	bool more = true;

	for (unsigned int i = 0; more && i < TAKEN_MAX; i++)
		more = listener->accepted ? accept_one(bound)
					  : listener->readable(listener, watch->fd, &bound->local);
}

static int start_listening(struct bound_socket *bound)
{
	bool is_tcp = bound->listener->accepted;
	int fd = socket_open(is_tcp ? SOCK_STREAM : SOCK_DGRAM, &bound->local, is_tcp);

	if (fd < 0)
		return fd;
	bound->watch = (struct watch){ fd, ready };

	int result = is_tcp && listen(fd, SOMAXCONN) ? -errno : core_watch(&bound->watch, EPOLLIN);

	if (result < 0)
		close(fd);
	return result;
}

static int add_socket(struct listener *listener, const struct in6_addr *ip)
{
	struct endpoint local = { *ip, listener->local.port };
	struct bound_socket *bound = malloc(sizeof(*bound));
	int result = -ENOMEM;

	if (bound) {
		*bound = (struct bound_socket){ .listener = listener, .local = local };
		result = start_listening(bound);
	}
	if (result == 0) {
		LIST_INSERT_HEAD(&listener->sockets, bound, sibling);
		return 0;
	}
	error_set("cannot listen on %s %s: %s", listener->accepted ? "tcp" : "udp",
		  endpoint_text(&local).text, strerror(-result));
	free(bound);
	return result;
}

/* With `all` unset, only those whose address has gone. */
static void remove_sockets(struct listener *listener, bool all)
{
	for (struct bound_socket *bound = LIST_FIRST(&listener->sockets), *next; bound;
	     bound = next) {
		next = LIST_NEXT(bound, sibling);
		if (!all && port_with_address(&bound->local.ip))
			continue;
		LIST_REMOVE(bound, sibling);
		timer_cancel(&bound->pause);
		core_unwatch(&bound->watch);
		close(bound->watch.fd);
		free(bound);
	}
}

static bool lacks_socket(const struct listener *listener, const struct in6_addr *ip)
{
	const struct bound_socket *bound;

	LIST_FOREACH(bound, &listener->sockets, sibling)
		if (ip_equal(&bound->local.ip, ip))
			return false;
	if (ip_is_v4(&listener->local.ip))
		return ip_is_v4(ip);
	return !(listener->ipv6_only && ip_is_v4(ip));
}

/* Goes on past a failure. */
static int add_port(struct listener *listener, const struct port *port)
{
	int failure = 0;

	for (unsigned int i = 0; i < PORT_ADDRESSES_MAX; i++) {
		const struct port_address *address = &port->addresses[i];
		int result = address->used && lacks_socket(listener, &address->cidr.ip)
				     ? add_socket(listener, &address->cidr.ip)
				     : 0;

		if (result < 0)
			failure = result;
	}
	return failure;
}

static void follow_port(struct port_observer *observer, struct port *port)
{
	struct listener *listener = container_of(observer, struct listener, observer);

	remove_sockets(listener, false);
	if (add_port(listener, port) < 0)
		log_event("%s", error_text());
}

int listener_open(struct listener *listener)
{
	int result = 0;

	LIST_INIT(&listener->sockets);
	if (!ip_is_any(&listener->local.ip))
		return add_socket(listener, &listener->local.ip);
	listener->observer.changed = follow_port;
	port_observe(&listener->observer);
	for (unsigned int i = 0; i < port_count() && result == 0; i++)
		result = add_port(listener, port_at(i));
	if (result < 0)
		listener_close(listener);
	return result;
}

void listener_close(struct listener *listener)
{
	if (ip_is_any(&listener->local.ip))
		port_unobserve(&listener->observer);
	remove_sockets(listener, true);
}
