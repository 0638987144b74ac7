/* Kernel sockets: listening on the ports' addresses as they come and go, and connecting. */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "dataplane/random.h"
#include "nfs-offload/rpc/transports.h"

COUNTER(rpc_tcp_refused, "TCP connections closed at once because there were too many")

#define ACCEPT_PAUSE (100 * MILLISECOND)

enum {
	/* Connections or datagrams taken from one socket in one turn. */
	BURST = 32,
	TCP_LINKS_MAX = 32768,
	/* The privileged ports that Linux's own client uses. */
	PRIVILEGED_FIRST = 665,
	PRIVILEGED_COUNT = IPPORT_RESERVED - PRIVILEGED_FIRST,
};

struct bound_socket {
	struct watch watch;
	const struct rpc_listener *listener;
	struct endpoint local;
	struct timer pause;
	LIST_ENTRY(bound_socket) sibling;
};

struct socket_set {
	const struct rpc_listener *listener;
	struct port_observer observer;
	LIST_HEAD(, bound_socket) sockets;
};

/* An accepted connection on its way to a poll core. */
struct handover {
	struct task task;
	int fd;
	const struct rpc_program *const *programs;
};

static int open_socket(enum rpc_transport transport, const struct in6_addr *ip)
{
	int type = transport == RPC_TCP ? SOCK_STREAM : SOCK_DGRAM;

	return socket(ip_is_v4(ip) ? AF_INET : AF_INET6, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* A link-local address needs the interface that it is on. */
static int bind_socket(int fd, const struct endpoint *local, unsigned int ifindex)
{
	struct sockaddr_storage address;
	socklen_t length = endpoint_to_sockaddr(local, &address);

	if (IN6_IS_ADDR_LINKLOCAL(&local->ip))
		((struct sockaddr_in6 *)&address)->sin6_scope_id = ifindex;
	return bind(fd, (struct sockaddr *)&address, length);
}

static unsigned int interface_of(const struct in6_addr *ip)
{
	const struct port *port = port_with_address(ip);

	return port ? port->ifindex : 0;
}

static void adopt(struct task *task)
{
	struct handover *handover = container_of(task, struct handover, task);

	tcp_link_create(handover->fd, handover->programs);
	free(handover);
}

/* Half of the descriptors are left for files. */
static bool has_room_for_connection(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
	       tcp_link_count < MIN(limit.rlim_cur / 2, TCP_LINKS_MAX);
}

static void resume_accepting(struct timer *timer)
{
	core_watch(&container_of(timer, struct bound_socket, pause)->watch, EPOLLIN);
}

static bool accept_one(struct bound_socket *bound)
{
	int fd = accept4(bound->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct handover *handover;

	if (fd < 0) {
		if (errno != EAGAIN && errno != ECONNABORTED) {
			log_event("cannot accept on %s: %m", endpoint_text(&bound->local).text);
			core_watch(&bound->watch, 0);
			timer_arm(&bound->pause, ACCEPT_PAUSE, resume_accepting);
		}
		return false;
	}
	handover = has_room_for_connection() ? malloc(sizeof(*handover)) : NULL;
	if (!handover) {
		count(&rpc_tcp_refused);
		log_event("refused a TCP connection: %u are open; raise the limit on open files",
			  tcp_link_count);
		close(fd);
		return true;
	}
	*handover = (struct handover){ .fd = fd, .programs = bound->listener->programs };
	core_post(poll_core_next(), &handover->task, adopt);
	return true;
}

static void ready(struct watch *watch, uint32_t events)
{
	struct bound_socket *bound = container_of(watch, struct bound_socket, watch);
	const struct rpc_listener *listener = bound->listener;
	bool more = true;

	(void)events;
	for (unsigned int i = 0; more && i < BURST; i++)
		more = listener->transport == RPC_TCP
			       ? accept_one(bound)
			       : udp_serve_one(watch->fd, &bound->local, listener->programs);
}

static bool start_listening(struct bound_socket *bound)
{
	bool is_tcp = bound->listener->transport == RPC_TCP;
	int fd = bound->watch.fd, result;
	const int on = 1;

	/* A new IPv6 address cannot otherwise be bound until duplicate detection is over. */
	if (fd < 0 || setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof(on)) ||
	    (is_tcp && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on))) ||
	    bind_socket(fd, &bound->local, interface_of(&bound->local.ip)) ||
	    (is_tcp && listen(fd, SOMAXCONN)))
		return false;
	result = core_watch(&bound->watch, EPOLLIN);
	errno = -result;
	return result == 0;
}

/* Returns 0, or -1 with an error and errno. */
static int add_socket(struct socket_set *set, const struct in6_addr *ip)
{
	const struct rpc_listener *listener = set->listener;
	struct bound_socket *bound = calloc(1, sizeof(*bound));
	int cause;

	if (!bound)
		return error_set("no memory for a listener");
	bound->listener = listener;
	bound->local = (struct endpoint){ *ip, listener->local.port };
	bound->watch = (struct watch){ open_socket(listener->transport, ip), ready };
	if (start_listening(bound)) {
		LIST_INSERT_HEAD(&set->sockets, bound, sibling);
		return 0;
	}
	cause = errno;
	error_set("cannot listen on %s %s: %s", rpc_transport_name(listener->transport),
		  endpoint_text(&bound->local).text, strerror(cause));
	if (bound->watch.fd >= 0)
		close(bound->watch.fd);
	free(bound);
	errno = cause;
	return -1;
}

static void remove_socket(struct bound_socket *bound)
{
	LIST_REMOVE(bound, sibling);
	timer_cancel(&bound->pause);
	core_unwatch(&bound->watch);
	close(bound->watch.fd);
	free(bound);
}

static bool lacks_socket(const struct socket_set *set, const struct in6_addr *ip)
{
	const struct bound_socket *bound;

	LIST_FOREACH(bound, &set->sockets, sibling)
		if (ip_equal(&bound->local.ip, ip))
			return false;
	return ip_is_v4(ip) || !ip_is_v4(&set->listener->local.ip);
}

/* Goes on past a failure. Returns 0, or -1 with an error and errno. */
static int add_port(struct socket_set *set, const struct port *port)
{
	int cause = 0;

	for (unsigned int i = 0; i < PORT_ADDRESSES_MAX; i++) {
		const struct port_address *address = &port->addresses[i];

		if (address->used && lacks_socket(set, &address->cidr.ip) &&
		    add_socket(set, &address->cidr.ip))
			cause = errno;
	}
	errno = cause;
	return cause ? -1 : 0;
}

static void follow_port(struct port_observer *observer, struct port *port)
{
	struct socket_set *set = container_of(observer, struct socket_set, observer);
	struct bound_socket *bound, *next;

	for (bound = LIST_FIRST(&set->sockets); bound; bound = next) {
		next = LIST_NEXT(bound, sibling);
		if (!port_with_address(&bound->local.ip))
			remove_socket(bound);
	}
	if (add_port(set, port))
		log_event("%s", error_text());
}

struct socket_set *socket_set_open(const struct rpc_listener *listener)
{
	struct socket_set *set = calloc(1, sizeof(*set));
	int result = 0, cause;

	if (!set) {
		error_set("no memory for a listener");
		return NULL;
	}
	set->listener = listener;
	if (ip_is_any(&listener->local.ip)) {
		set->observer.changed = follow_port;
		port_observe(&set->observer);
		for (unsigned int i = 0; i < port_count() && !result; i++)
			result = add_port(set, port_at(i));
	} else {
		result = add_socket(set, &listener->local.ip);
	}
	if (!result)
		return set;
	cause = errno;
	socket_set_close(set);
	errno = cause;
	return NULL;
}

void socket_set_close(struct socket_set *set)
{
	struct bound_socket *bound, *next;

	if (set->observer.changed)
		port_unobserve(&set->observer);
	for (bound = LIST_FIRST(&set->sockets); bound; bound = next) {
		next = LIST_NEXT(bound, sibling);
		remove_socket(bound);
	}
	free(set);
}

/* Servers with `secure` exports, and lock managers, trust only privileged ports. */
static int bind_privileged(int fd, const struct in6_addr *ip)
{
	uint32_t start = randombytes_uniform(PRIVILEGED_COUNT);

	for (uint32_t i = 0; i < PRIVILEGED_COUNT; i++) {
		struct endpoint local = { *ip, PRIVILEGED_FIRST + (start + i) % PRIVILEGED_COUNT };

		if (bind_socket(fd, &local, 0) == 0)
			return 0;
		if (errno != EADDRINUSE)
			break;
	}
	return bind_socket(fd, &(struct endpoint){ .ip = *ip }, 0);
}

int socket_connect(enum rpc_transport transport, const struct in6_addr *local,
		   const struct endpoint *remote)
{
	struct in6_addr any =
		ip_is_v4(&remote->ip) ? ip_from_v4(&(struct in_addr){ 0 }) : in6addr_any;
	struct sockaddr_storage address;
	socklen_t length = endpoint_to_sockaddr(remote, &address);
	int fd = open_socket(transport, &remote->ip);

	if (fd >= 0 && bind_privileged(fd, local ? local : &any) == 0 &&
	    (connect(fd, (struct sockaddr *)&address, length) == 0 || errno == EINPROGRESS))
		return fd;
	error_set("cannot connect to %s: %m", endpoint_text(remote).text);
	if (fd >= 0)
		close(fd);
	return -1;
}

void socket_name(int fd, struct rpc_connection *connection)
{
	struct sockaddr_storage storage;
	struct sockaddr *address = (struct sockaddr *)&storage;

	if (getsockname(fd, address, &(socklen_t){ sizeof(storage) }) == 0)
		endpoint_from_sockaddr(&connection->local, address);
	if (getpeername(fd, address, &(socklen_t){ sizeof(storage) }) == 0)
		endpoint_from_sockaddr(&connection->peer, address);
}
