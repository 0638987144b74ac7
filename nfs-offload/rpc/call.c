/* A call's way from its RPC header to its program, and back to its transport. */
#include "nfs-offload/rpc/call.h"

#include <stdlib.h>

#include "dataplane/counter.h"
#include "nfs-offload/rpc/spans.h"

COUNTER(rpc_calls, "RPC calls received")
COUNTER(rpc_calls_refused, "Calls refused for their version, program, credentials or arguments")
COUNTER(rpc_replies_too_long, "Replies that did not fit the transport or the offered chunks")
COUNTER(rpc_duplicates, "Retried calls answered from the duplicate request cache")
COUNTER(rpc_write_bytes, "Payload bytes asked for by programs")
COUNTER(rpc_write_bytes_inline, "Of those, bytes that came with the call and were copied again")

#define PAUSE (2 * MILLISECOND)

enum verdict {
	SERVE,
	IS_REPLY,
	NOT_RPC,
	WRONG_RPC_VERSION,
	BAD_CREDENTIALS,
	UNKNOWN_FLAVOR,
	BAD_VERIFIER,
	NO_PROGRAM,
	NO_PROCEDURE,
};

void call_adopt_message(struct call *call, uint8_t *buffer, uint32_t size)
{
	free(call->long_message);
	call->link->heap_bytes += (size_t)size - call->long_message_size;
	call->long_message_size = size;
	call->long_message = buffer;
	call->message = buffer;
}

void call_free(struct call *call)
{
	struct link *link = call->link;

	results_release(call);
	if (call->cost)
		budget_refund(link, call->cost);
	if (unlikely(call->long_message))
		call_adopt_message(call, NULL, 0);
	pool_give(&link->home->calls, call);
	if (--link->calls == 0 && link->ended)
		link_finish(link);
}

/* The call holds no more credit, and a retry of it need not wait. */
static void settle(struct call *call, bool answered)
{
	call->link->unanswered--;
	if (call->cached)
		duplicates_finish(call, answered && !call->payload_lost);
}

static void discard(struct call *call)
{
	const struct link *link = call->link;

	if (!link->ended && link->transport->discard)
		link->transport->discard(call);
}

void call_abandon(struct call *call)
{
	settle(call, false);
	discard(call);
	call_free(call);
}

static void send_reply(struct call *call, bool answered)
{
	call->link->rpc.bytes_sent += call->header_length + rpc_results_length(&call->rpc);
	settle(call, answered);
	if (unlikely(call->payload_waits))
		discard(call);
	if (unlikely(call->link->closing))
		call_free(call);
	else
		call->link->transport->reply(call);
}

static inline void send_accepted(struct call *call, enum rpc_accept_status status)
{
	uint8_t *header = call->rpc.results.start - RPC_REPLY_HEADER_BYTES;

	store_be32(header, call->rpc.xid);
	store_be32(header + 4, RPC_REPLY);
	store_be32(header + 8, RPC_ACCEPTED);
	/* An empty AUTH_NONE verifier. */
	store_be64(header + 12, 0);
	store_be32(header + 20, status);
	call->header_length = RPC_REPLY_HEADER_BYTES;
	send_reply(call, status == RPC_SUCCESS);
}

/* Takes the results' place: the whole reply is encoded there. */
static struct xdr_out *begin_denial(struct call *call, uint32_t reason)
{
	struct xdr_out *out = &call->rpc.results;

	count(&rpc_calls_refused);
	rpc_rewind(&call->rpc, 0);
	call->header_length = 0;
	xdr_put_u32(out, call->rpc.xid);
	xdr_put_u32(out, RPC_REPLY);
	xdr_put_u32(out, RPC_DENIED);
	xdr_put_u32(out, reason);
	return out;
}

void rpc_reply(struct rpc_call *call)
{
	if (likely(!call->results.failed)) {
		send_accepted(call_of(call), RPC_SUCCESS);
		return;
	}
	count(&rpc_replies_too_long);
	rpc_rewind(call, 0);
	/* RDMA has an error of its own for this. */
	call->results.failed = true;
	send_accepted(call_of(call), RPC_SYSTEM_ERR);
}

void rpc_refuse(struct rpc_call *call, enum rpc_accept_status status)
{
	count(&rpc_calls_refused);
	rpc_rewind(call, 0);
	send_accepted(call_of(call), status);
}

void rpc_refuse_credentials(struct rpc_call *call, enum rpc_auth_status status)
{
	xdr_put_u32(begin_denial(call_of(call), RPC_AUTH_ERROR), status);
	send_reply(call_of(call), false);
}

void rpc_discard(struct rpc_call *call)
{
	call_abandon(call_of(call));
}

static bool is_offered(const struct link *link, const struct rpc_program *program, uint32_t number)
{
	return program->number == number && (program->over_udp || link->rpc.transport != RPC_UDP);
}

static void refuse_program(struct call *call)
{
	/* After the XID, the message type and the RPC version. */
	uint32_t number = load_be32(call->message + (size_t)3 * XDR_UNIT);
	uint32_t lowest = UINT32_MAX, highest = 0;

	for (const struct rpc_program *const *program = call->link->programs; *program; program++) {
		if (is_offered(call->link, *program, number)) {
			lowest = MIN(lowest, (*program)->version);
			highest = MAX(highest, (*program)->version);
		}
	}
	if (lowest > highest) {
		rpc_refuse(&call->rpc, RPC_PROG_UNAVAIL);
		return;
	}
	count(&rpc_calls_refused);
	xdr_put_u32(&call->rpc.results, lowest);
	xdr_put_u32(&call->rpc.results, highest);
	send_accepted(call, RPC_PROG_MISMATCH);
}

static void refuse_rpc_version(struct call *call)
{
	struct xdr_out *out = begin_denial(call, RPC_MISMATCH);

	xdr_put_u32(out, RPC_VERSION);
	xdr_put_u32(out, RPC_VERSION);
	send_reply(call, false);
}

static inline enum verdict decode_credentials(struct rpc_credentials *credentials, uint32_t flavor,
					      struct xdr_bytes body)
{
	struct xdr_in in = xdr_in_of(body.bytes, body.length);

	credentials->flavor = flavor;
	if (unlikely(flavor != RPC_AUTH_SYS)) {
		credentials->uid = UINT32_MAX;
		credentials->gid = UINT32_MAX;
		credentials->group_count = 0;
		return flavor == RPC_AUTH_NONE ? SERVE : UNKNOWN_FLAVOR;
	}
	/* The stamp and the machine name mean nothing. */
	xdr_u32(&in);
	xdr_opaque(&in, MACHINE_NAME_MAX);
	credentials->uid = xdr_u32(&in);
	credentials->gid = xdr_u32(&in);
	credentials->group_count = xdr_up_to(&in, RPC_GROUPS_MAX);
	for (uint32_t i = 0; i < credentials->group_count; i++)
		credentials->groups[i] = xdr_u32(&in);
	return in.failed ? BAD_CREDENTIALS : SERVE;
}

static inline const struct rpc_program *find_program(const struct link *link, uint32_t number,
						     uint32_t version)
{
	const struct rpc_program *const *program = link->programs;

	while (*program && !((*program)->version == version && is_offered(link, *program, number)))
		program++;
	return *program;
}

static enum verdict decode_header(struct call *call, const uint8_t *message, uint32_t length)
{
	struct rpc_call *rpc = &call->rpc;
	struct xdr_in in = xdr_in_of(message, length);
	uint32_t type, rpc_version, number, version, flavor;
	enum verdict verdict;

	rpc->xid = xdr_u32(&in);
	type = xdr_u32(&in);
	if (unlikely(type != RPC_CALL))
		return type == RPC_REPLY ? IS_REPLY : NOT_RPC;
	rpc_version = xdr_u32(&in);
	if (unlikely(rpc_version != RPC_VERSION))
		return in.failed ? NOT_RPC : WRONG_RPC_VERSION;
	number = xdr_u32(&in);
	version = xdr_u32(&in);
	rpc->procedure = xdr_u32(&in);
	flavor = xdr_u32(&in);
	if (unlikely(in.failed))
		return NOT_RPC;

	verdict = decode_credentials(&rpc->credentials, flavor, xdr_opaque(&in, AUTH_BYTES_MAX));
	if (unlikely(verdict != SERVE || in.failed))
		return in.failed ? BAD_CREDENTIALS : verdict;
	flavor = xdr_u32(&in);
	xdr_opaque(&in, AUTH_BYTES_MAX);
	if (unlikely(flavor != RPC_AUTH_NONE || in.failed))
		return BAD_VERIFIER;

	call->args_position = (uint32_t)(in.next - message);
	rpc->program = find_program(call->link, number, version);
	if (unlikely(!rpc->program))
		return NO_PROGRAM;
	return rpc->procedure < rpc->program->procedure_count ? SERVE : NO_PROCEDURE;
}

static void serve_once(struct call *call);

static void end_pause(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, pause);

	if (call->link->closing)
		call_abandon(call);
	else
		serve_once(call);
}

static void serve_once(struct call *call)
{
	switch (duplicates_check(call)) {
	case DUPLICATE_NONE:
		call->rpc.program->serve(&call->rpc);
		break;
	case DUPLICATE_ANSWERED:
		count(&rpc_duplicates);
		rpc_reply(&call->rpc);
		break;
	case DUPLICATE_IN_PROGRESS:
		/* The first one's reply may go to a dead connection, so this one needs its own. */
		call->pause = (struct timer){ 0 };
		timer_arm(&call->pause, PAUSE, end_pause);
		break;
	}
}

static inline void serve(struct call *call, uint32_t args_end)
{
	struct rpc_call *rpc = &call->rpc;
	uint64_t cached = rpc->program->cached_procedures;

	rpc->connection = &call->link->rpc;
	rpc->args = xdr_in_of(call->message + call->args_position, args_end - call->args_position);
	if (rpc->procedure < 8 * sizeof(cached) && (cached >> rpc->procedure & 1) &&
	    !link_is_stranger(call->link))
		serve_once(call);
	else
		rpc->program->serve(rpc);
}

static void turn_away(struct call *call, enum verdict verdict)
{
	switch (verdict) {
	case WRONG_RPC_VERSION:
		refuse_rpc_version(call);
		break;
	case BAD_CREDENTIALS:
		rpc_refuse_credentials(&call->rpc, RPC_AUTH_BADCRED);
		break;
	case UNKNOWN_FLAVOR:
		rpc_refuse_credentials(&call->rpc, RPC_AUTH_REJECTEDCRED);
		break;
	case BAD_VERIFIER:
		rpc_refuse_credentials(&call->rpc, RPC_AUTH_BADVERF);
		break;
	case NO_PROGRAM:
		refuse_program(call);
		break;
	case NO_PROCEDURE:
		rpc_refuse(&call->rpc, RPC_PROC_UNAVAIL);
		break;
	default:
		link_close(call->link, "it sent something that is not an RPC message");
		call_abandon(call);
	}
}

static inline void admit(struct call *call, uint32_t length)
{
	struct rpc_connection *connection = &call->link->rpc;

	count(&rpc_calls);
	connection->calls++;
	connection->bytes_received += length;
	call->rpc.length = length;
	results_begin(call);
}

void call_start(struct call *call)
{
	enum verdict verdict = decode_header(call, call->message, call->message_length);

	if (verdict == IS_REPLY) {
		requests_take_reply(call->link, call->message, call->message_length);
		call_abandon(call);
		return;
	}
	admit(call, call->message_length);
	if (likely(verdict == SERVE))
		serve(call, call->message_length);
	else
		turn_away(call, verdict);
}

bool call_locate_payload(struct call *call, const uint8_t *head, uint32_t length)
{
	const struct rpc_call *rpc = &call->rpc;
	struct xdr_in args;

	if (decode_header(call, head, length) != SERVE || !rpc->program->find_payload)
		return false;
	args = xdr_in_of(head + call->args_position, length - call->args_position);
	if (!rpc->program->find_payload(rpc->procedure, &args) || args.failed)
		return false;
	call->payload_position = (uint32_t)(args.next - head);
	call->payload_length = load_be32(args.next - XDR_UNIT);
	return true;
}

void call_start_without_payload(struct call *call)
{
	admit(call, call->message_length + (uint32_t)xdr_padded(call->payload_length));
	call->payload_waits = true;
	serve(call, call->payload_position);
}

static bool payload_is_next(const struct call *call, uint32_t length)
{
	return call->payload_waits && length == call->payload_length &&
	       call->rpc.args.next == call->message + call->payload_position;
}

bool rpc_has_payload(const struct rpc_call *call, uint32_t length)
{
	return !call->args.failed && (payload_is_next(call_of(call), length) ||
				      xdr_padded(length) <= xdr_left(&call->args));
}

void call_payload_done(struct call *call, bool arrived)
{
	if (likely(arrived)) {
		call->rpc.args.end = call->message + call->message_length;
	} else {
		call->payload_lost = true;
		xdr_fail(&call->rpc.args);
	}
	call->payload_done(&call->rpc, arrived);
}

void rpc_receive_payload(struct rpc_call *call, const struct buffer *into,
			 void (*done)(struct rpc_call *call, bool arrived))
{
	struct call *self = call_of(call);
	const uint8_t *bytes;

	counter_add(&rpc_write_bytes, into->length);
	if (payload_is_next(self, into->length)) {
		self->payload_waits = false;
		self->payload_done = done;
		if (likely(!self->link->closing))
			self->link->transport->fetch(self, into);
		else
			call_payload_done(self, false);
		return;
	}
	bytes = xdr_take(&call->args, into->length);
	if (bytes) {
		counter_add(&rpc_write_bytes_inline, into->length);
		buffer_fill(*into, bytes);
	}
	done(call, bytes != NULL);
}
