/* RPC over UDP, for the small programs. Each call and each request has a link and a descriptor. */
#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "nfs-offload/rpc/call.h"
#include "nfs-offload/rpc/spans.h"
#include "nfs-offload/rpc/transports.h"

COUNTER(rpc_udp_dropped, "Datagrams dropped because they were too long or too many")

enum {
	/* What clients built on Sun's library can receive. */
	REPLY_MAX = 8800,
	/* Calls in progress on one core. */
	CALLS_MAX = 256,
	VECTORS_MAX = 32,
};

struct udp_link {
	struct link link;
	/* Watched only for a request. */
	struct watch watch;
	struct task task;
};

static __thread unsigned int link_count;

static struct udp_link *udp_of(struct link *link)
{
	return container_of(link, struct udp_link, link);
}

static bool is_request(const struct udp_link *udp)
{
	return udp->watch.ready != NULL;
}

static void tear_down(struct task *task)
{
	struct udp_link *udp = container_of(task, struct udp_link, task);

	if (is_request(udp))
		core_unwatch(&udp->watch);
	close(udp->watch.fd);
	link_count--;
	link_ended(&udp->link);
}

static void udp_close(struct link *link)
{
	core_post(link->rpc.core, &udp_of(link)->task, tear_down);
}

/* A datagram that cannot be sent is as good as lost, and will be asked for again. */
static void transmit(struct call *call)
{
	struct iovec vectors[VECTORS_MAX];
	struct sockaddr_storage peer;
	struct msghdr message = {
		.msg_name = &peer,
		.msg_namelen = endpoint_to_sockaddr(&call->link->rpc.peer, &peer),
		.msg_iov = vectors,
		.msg_iovlen = buffer_vectors(results_gather(call, call_outgoing(call)), vectors,
					     VECTORS_MAX),
	};

	sendmsg(udp_of(call->link)->watch.fd, &message, 0);
}

static void udp_discard(struct call *call)
{
	if (!is_request(udp_of(call->link)))
		link_close(call->link, NULL);
}

static void udp_reply(struct call *call)
{
	transmit(call);
	udp_discard(call);
	call_free(call);
}

static void udp_request(struct call *call, const struct rpc_request *request)
{
	(void)request;
	if (!call->link->closing)
		transmit(call);
	call_free(call);
}

static struct udp_link *create(int fd, const struct rpc_program *const *programs)
{
	static const struct transport transport = {
		.kind = RPC_UDP,
		.reply = udp_reply,
		.request = udp_request,
		.discard = udp_discard,
		.close = udp_close,
	};
	struct udp_link *udp = link_create(sizeof(*udp), &transport, programs);

	if (!udp) {
		close(fd);
		return NULL;
	}
	link_count++;
	udp->watch.fd = fd;
	return udp;
}

static void ready(struct watch *watch, uint32_t events)
{
	struct udp_link *udp = container_of(watch, struct udp_link, watch);
	uint8_t message[REPLY_MAX];
	ssize_t length = recv(watch->fd, message, sizeof(message), 0);

	(void)events;
	if (length >= 0)
		requests_take_reply(&udp->link, message, (uint32_t)length);
	else if (errno != EAGAIN)
		link_close(&udp->link, NULL);
}

struct link *udp_link_create(int fd)
{
	struct udp_link *udp = create(fd, NULL);

	if (!udp)
		return NULL;
	socket_name(fd, &udp->link.rpc);
	udp->watch.ready = ready;
	if (core_watch(&udp->watch, EPOLLIN))
		link_close(&udp->link, "its socket cannot be watched");
	return &udp->link;
}

bool udp_serve_one(int fd, const struct endpoint *local, const struct rpc_program *const *programs)
{
	uint8_t message[INLINE_MAX];
	struct sockaddr_storage peer;
	socklen_t peer_length = sizeof(peer);
	ssize_t length = recvfrom(fd, message, sizeof(message), MSG_TRUNC, (struct sockaddr *)&peer,
				  &peer_length);
	struct udp_link *udp = NULL;
	struct call *call = NULL;

	if (length < 0)
		return false;
	if (length <= INLINE_MAX && link_count < CALLS_MAX) {
		/* The call may outlive its listener. */
		int own_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);

		udp = own_fd >= 0 ? create(own_fd, programs) : NULL;
	}
	if (udp)
		call = call_create(&udp->link);
	if (!call) {
		count(&rpc_udp_dropped);
		if (udp)
			link_close(&udp->link, NULL);
		return true;
	}
	udp->link.rpc.local = *local;
	endpoint_from_sockaddr(&udp->link.rpc.peer, (struct sockaddr *)&peer);
	udp->link.unanswered++;
	memcpy(call->message, message, (size_t)length);
	call->message_length = (uint32_t)length;
	call->results_limit = REPLY_MAX - RPC_REPLY_HEADER_BYTES;
	call_start(call);
	return true;
}
