/* Kernel sockets for RPC: serving those that listen, and connecting. */
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "dataplane/listener.h"
#include "dataplane/log.h"
#include "dataplane/random.h"
#include "nfs-offload/rpc/transports.h"

COUNTER(rpc_tcp_refused, "TCP connections closed at once because there were too many")

enum {
	TCP_LINKS_MAX = 32768,
	/* The privileged ports that Linux's own client uses. */
	PRIVILEGED_FIRST = 665,
	PRIVILEGED_COUNT = IPPORT_RESERVED - PRIVILEGED_FIRST,
};

struct socket_set {
	struct listener listener;
	const struct rpc_program *const *programs;
};

/* An accepted connection on its way to a poll core. */
struct handover {
	struct task task;
	int fd;
	const struct rpc_program *const *programs;
};

static void adopt(struct task *task)
{
	struct handover *handover = container_of(task, struct handover, task);

	tcp_link_create(handover->fd, handover->programs);
	free(handover);
}

unsigned int tcp_links_max(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return MIN(limit.rlim_cur / 2, TCP_LINKS_MAX);
}

static void accepted(struct listener *listener, int fd)
{
	struct handover *handover =
		tcp_link_count < tcp_links_max() ? malloc(sizeof(*handover)) : NULL;

	if (!handover) {
		count(&rpc_tcp_refused);
		log_event("refused a TCP connection: %u are open; raise the limit on open files",
			  tcp_link_count);
		close(fd);
		return;
	}
	handover->fd = fd;
	handover->programs = container_of(listener, struct socket_set, listener)->programs;
	core_post(poll_core_next(), &handover->task, adopt);
}

static bool readable(struct listener *listener, int fd, const struct endpoint *local)
{
	return udp_serve_one(fd, local,
			     container_of(listener, struct socket_set, listener)->programs);
}

struct socket_set *socket_set_open(const struct rpc_listener *listener)
{
	struct socket_set *set = malloc(sizeof(*set));

	if (!set) {
		error_set("no memory for a listener");
		return NULL;
	}
	*set = (struct socket_set){
		.listener = { .local = listener->local,
			      .accepted = listener->transport == RPC_TCP ? accepted : NULL,
			      .readable = readable },
		.programs = listener->programs,
	};

	int result = listener_open(&set->listener);

	if (result == 0)
		return set;
	free(set);
	errno = -result;
	return NULL;
}

void socket_set_close(struct socket_set *set)
{
	listener_close(&set->listener);
	free(set);
}

/* Servers with `secure` exports, and lock managers, trust only privileged ports. */
static int open_privileged(int type, const struct in6_addr *ip)
{
	uint32_t start = randombytes_uniform(PRIVILEGED_COUNT);
	int fd = -EADDRINUSE;

	for (uint32_t i = 0; i < PRIVILEGED_COUNT && fd == -EADDRINUSE; i++) {
		struct endpoint local = { *ip, PRIVILEGED_FIRST + (start + i) % PRIVILEGED_COUNT };

		fd = socket_open(type, &local, false);
	}
	return fd >= 0 ? fd : socket_open(type, &(struct endpoint){ .ip = *ip }, false);
}

int socket_connect(enum rpc_transport transport, const struct in6_addr *local,
		   const struct endpoint *remote)
{
	struct in6_addr any =
		ip_is_v4(&remote->ip) ? ip_from_v4(&(struct in_addr){ 0 }) : in6addr_any;
	int fd = open_privileged(transport == RPC_TCP ? SOCK_STREAM : SOCK_DGRAM,
				 local ? local : &any);
	int result = fd < 0 ? fd : socket_dial(fd, remote, 0);

	if (result == 0)
		return fd;
	if (fd >= 0)
		close(fd);
	return error_set("cannot connect to %s: %s", endpoint_text(remote).text, strerror(-result));
}

void socket_name(int fd, struct rpc_connection *connection)
{
	socket_endpoints(fd, &connection->local, &connection->peer);
}
