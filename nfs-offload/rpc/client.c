#include "nfs-offload/rpc/client.h"

#include <errno.h>

#include "dataplane/random.h"
#include "nfs-offload/rpc/call.h"
#include "nfs-offload/rpc/transports.h"

#define UDP_REPEAT SECOND

static void encode_credentials(struct xdr_out *out, const struct rpc_request *request)
{
	const struct rpc_credentials *credentials = request->credentials;
	const char *machine = request->machine ? request->machine : "";
	size_t length_word;

	xdr_put_u32(out, credentials ? credentials->flavor : RPC_AUTH_NONE);
	length_word = xdr_put_blank(out);
	if (!credentials || credentials->flavor != RPC_AUTH_SYS)
		return;
	/* The stamp. */
	xdr_put_u32(out, 0);
	xdr_put_opaque(out, machine, (uint32_t)strnlen(machine, MACHINE_NAME_MAX));
	xdr_put_u32(out, credentials->uid);
	xdr_put_u32(out, credentials->gid);
	xdr_put_u32(out, credentials->group_count);
	for (uint32_t i = 0; i < credentials->group_count; i++)
		xdr_put_u32(out, credentials->groups[i]);
	xdr_patch_u32(out, length_word, (uint32_t)(xdr_position(out) - length_word - XDR_UNIT));
}

/* Returns 0 or the request's error. */
static int transmit(struct rpc_request *request)
{
	struct link *link = link_of(request->connection);
	struct call *call = call_create(link);
	struct xdr_out *out;

	if (!call)
		return -ENOMEM;
	call->header_length = 0;
	call->results_limit = link->request_limit;
	results_begin(call);
	out = &call->rpc.results;
	xdr_put_u32(out, request->xid);
	xdr_put_u32(out, RPC_CALL);
	xdr_put_u32(out, RPC_VERSION);
	xdr_put_u32(out, request->program);
	xdr_put_u32(out, request->version);
	xdr_put_u32(out, request->procedure);
	encode_credentials(out, request);
	/* An empty AUTH_NONE verifier. */
	xdr_put_u64(out, 0);
	if (request->encode)
		request->encode(request, out);
	if (out->failed || request->payload.length > RPC_PAYLOAD_MAX) {
		call_free(call);
		return -EMSGSIZE;
	}
	link->transport->request(call, request);
	return 0;
}

static void report_failure(struct task *task)
{
	struct rpc_request *request = container_of(task, struct rpc_request, task);

	request->done(request, request->error, NULL);
}

static void fail_later(struct rpc_request *request, int error)
{
	request->error = error;
	core_post(core_self(), &request->task, report_failure);
}

static void withdraw(struct link *link, struct rpc_request *request)
{
	if (request->sent) {
		TAILQ_REMOVE(&link->sent, request, link);
		link->sent_count--;
	} else {
		TAILQ_REMOVE(&link->queued, request, link);
	}
	if (request->deadline)
		timer_cancel(&request->timer);
	if (request->owns_connection)
		link_close(link, NULL);
}

static void send_queued(struct link *link)
{
	while (!TAILQ_EMPTY(&link->queued) && link->sent_count < link->credits && !link->closing) {
		struct rpc_request *request = TAILQ_FIRST(&link->queued);
		int error;

		TAILQ_REMOVE(&link->queued, request, link);
		TAILQ_INSERT_TAIL(&link->sent, request, link);
		link->sent_count++;
		request->sent = true;
		error = transmit(request);
		if (error) {
			withdraw(link, request);
			fail_later(request, error);
		}
	}
}

void request_finish(struct rpc_request *request, int error, struct xdr_in *results)
{
	struct link *link = link_of(request->connection);

	withdraw(link, request);
	request->done(request, error, results);
	send_queued(link);
}

static void on_timer(struct timer *timer);

static void arm_timer(struct rpc_request *request)
{
	uint64_t delay = request->deadline - core_now();

	if (request->connection->transport == RPC_UDP)
		delay = MIN(delay, UDP_REPEAT);
	timer_arm(&request->timer, delay, on_timer);
}

static void on_timer(struct timer *timer)
{
	struct rpc_request *request = container_of(timer, struct rpc_request, timer);
	int error = core_now() >= request->deadline ? -ETIMEDOUT : transmit(request);

	if (error)
		request_finish(request, error, NULL);
	else
		arm_timer(request);
}

static void submit(struct link *link, struct rpc_request *request)
{
	if (link->closing) {
		fail_later(request, -ENOTCONN);
		return;
	}
	if (unlikely(!link->next_xid))
		link->next_xid = random_u32();
	request->connection = &link->rpc;
	request->xid = link->next_xid++;
	request->sent = false;
	request->placed = 0;
	request->deadline = 0;
	if (request->timeout || link->rpc.transport == RPC_UDP) {
		request->deadline = request->timeout ? core_now() + request->timeout : UINT64_MAX;
		request->timer = (struct timer){ 0 };
		arm_timer(request);
	}
	TAILQ_INSERT_TAIL(&link->queued, request, link);
	send_queued(link);
}

static void submit_posted(struct task *task)
{
	struct rpc_request *request = container_of(task, struct rpc_request, task);
	struct rpc_connection *connection = request->connection;

	submit(link_of(connection), request);
	rpc_connection_put(connection);
}

void rpc_request_on(struct rpc_connection *connection, struct rpc_request *request)
{
	request->owns_connection = false;
	if (connection->core == core_self()) {
		submit(link_of(connection), request);
		return;
	}
	rpc_connection_get(connection);
	request->connection = connection;
	core_post(connection->core, &request->task, submit_posted);
}

void rpc_request_to(enum rpc_transport transport, const struct in6_addr *local,
		    const struct endpoint *remote, struct rpc_request *request)
{
	int fd = socket_connect(transport, local, remote);
	struct link *link = NULL;

	if (fd >= 0)
		link = transport == RPC_TCP ? tcp_link_create(fd, NULL) : udp_link_create(fd);
	if (!link) {
		fail_later(request, -ENOTCONN);
		return;
	}
	link->rpc.peer = *remote;
	request->owns_connection = true;
	submit(link, request);
}

static void finish_tcp_dial(struct task *task)
{
	struct rpc_dial *dial = container_of(task, struct rpc_dial, task);
	struct link *link = tcp_link_create(dial->fd, NULL);

	dial->done(dial, link ? &link->rpc : NULL, link ? NULL : "no memory, or stopping");
}

int rpc_dial(enum rpc_transport transport, const struct endpoint *remote, struct core *core,
	     struct rpc_dial *dial)
{
	if (transport == RPC_RDMA)
		return rdma_dial(remote, core, dial);
	dial->fd = socket_connect(RPC_TCP, NULL, remote);
	if (dial->fd < 0)
		return -1;
	core_post(core, &dial->task, finish_tcp_dial);
	return 0;
}

struct rpc_request *request_find(struct link *link, uint32_t xid)
{
	struct rpc_request *request;

	TAILQ_FOREACH(request, &link->sent, link)
		if (request->xid == xid)
			break;
	return request;
}

/* Decodes what follows the message type. Returns 0 or the request's error. */
static int decode_status(struct xdr_in *in)
{
	uint32_t status;

	if (xdr_u32(in) != RPC_ACCEPTED)
		return xdr_u32(in) == RPC_AUTH_ERROR ? -EACCES : -EPROTO;
	/* The verifier. */
	xdr_u32(in);
	xdr_opaque(in, AUTH_BYTES_MAX);
	status = xdr_u32(in);
	if (in->failed || status >= RPC_GARBAGE_ARGS)
		return -EPROTO;
	return status == RPC_SUCCESS ? 0 : -EPROTONOSUPPORT;
}

void requests_take_reply(struct link *link, const uint8_t *message, uint32_t length)
{
	struct xdr_in in = xdr_in_of(message, length);
	struct rpc_request *request = request_find(link, xdr_u32(&in));
	int error;

	if (!request)
		return;
	error = xdr_u32(&in) == RPC_REPLY ? decode_status(&in) : -EPROTO;
	request_finish(request, error, error ? NULL : &in);
}

void requests_fail_all(struct link *link)
{
	while (!TAILQ_EMPTY(&link->sent))
		request_finish(TAILQ_FIRST(&link->sent), -ENOTCONN, NULL);
	while (!TAILQ_EMPTY(&link->queued))
		request_finish(TAILQ_FIRST(&link->queued), -ENOTCONN, NULL);
}
