/*
 * RPC over TCP, with record marking (RFC 5531, section 11), on the kernel's sockets.
 *
 * One read takes in many small calls, and one write sends every reply of the turn, READ data from
 * its pages. A long record is split where its program finds a payload, which then goes from the
 * socket straight into the program's pages. An idle connection holds no buffer.
 */
#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "nfs-offload/rpc/call.h"
#include "nfs-offload/rpc/spans.h"
#include "nfs-offload/rpc/transports.h"

COUNTER(rpc_tcp_bytes_placed, "Payload bytes that the kernel received straight into their pages")

#define LAST_FRAGMENT UINT32_C(0x80000000)

enum {
	MARK_BYTES = 4,
	/* No new call is read while this many are in progress, or this much is held. */
	CALLS_MAX = RPC_CREDITS / 2,
	HELD_BYTES_MAX = 4 * RPC_PAYLOAD_MAX,
	/* After a record of this length another is likely, so little more than a header is read. */
	BULK_BYTES = 32 * 1024,
	BULK_READ_AHEAD = 512,
	/* For one connection in one turn. */
	READS_MAX = 4,
	/* What a peer that we wait for must move in STALL_LIMIT, unless it finishes a message. */
	PROGRESS_MIN = 64 * 1024,
};

/* What the stream delivers next. */
enum stage {
	STAGE_MARK,
	/* The start of a long record, in which to look for a payload. */
	STAGE_HEAD,
	STAGE_FRAGMENT,
	/* A payload that its program has not asked for yet. */
	STAGE_HOLD,
	STAGE_PAYLOAD,
	/* The payload's padding and the rest of its record. */
	STAGE_TAIL,
	/* The rest of a record whose call has ended. */
	STAGE_SKIP,
};

enum progress { ADVANCED, NEEDS_BYTES, BLOCKED };

struct tcp_link {
	struct link link;
	struct watch watch;
	uint32_t events;
	struct task task;
	/* The task is posted; the link is being worked on. */
	bool scheduled, active;

	/* Read but not yet consumed: [start, end) of a borrowed buffer. */
	uint8_t *input;
	uint32_t start, end;
	enum stage stage;
	enum progress progress;
	bool last_fragment, bulk;
	/* Bytes of the fragment that are still to be consumed. */
	uint32_t fragment_left;
	/* The call being received, and the memory that the next bytes are for. */
	struct call *call;
	struct buffer target;

	/* What is left of each message is its `wr.local`. */
	STAILQ_HEAD(, call) output;
	size_t output_bytes;
	bool socket_full;

	struct timer stall;
	/* Of PROGRESS_MIN, in each direction. */
	size_t input_owed, output_owed;
};

atomic_uint tcp_link_count;

static void run(struct task *task);

static struct tcp_link *tcp_of(struct link *link)
{
	return container_of(link, struct tcp_link, link);
}

static void schedule(struct tcp_link *tcp)
{
	if (tcp->scheduled || tcp->active)
		return;
	tcp->scheduled = true;
	core_post(tcp->link.rpc.core, &tcp->task, run);
}

static uint32_t buffered(const struct tcp_link *tcp)
{
	return tcp->end - tcp->start;
}

static void consume(struct tcp_link *tcp, uint32_t length)
{
	tcp->start += length;
	tcp->fragment_left -= length;
}

/* Moves buffered bytes to the target, and returns whether it is full. */
static bool fill_target(struct tcp_link *tcp)
{
	uint32_t length = MIN(buffered(tcp), tcp->target.length);

	if (length)
		buffer_fill(buffer_slice(tcp->target, 0, length), tcp->input + tcp->start);
	tcp->target = buffer_after(tcp->target, length);
	consume(tcp, length);
	return !tcp->target.length;
}

static enum progress give_up(struct tcp_link *tcp, const char *reason)
{
	link_close(&tcp->link, reason);
	return BLOCKED;
}

/* Appends the fragment to the call's message. */
static enum progress begin_fragment(struct tcp_link *tcp)
{
	struct call *call = tcp->call;
	uint32_t length = call->message_length + tcp->fragment_left;

	if (length > MAX(call->long_message_size, sizeof(call->received))) {
		uint32_t size = tcp->last_fragment ? length : MIN(2 * length, RPC_MESSAGE_MAX);
		uint8_t *buffer = malloc(size);

		if (!buffer)
			return give_up(tcp, "no memory for its long call");
		memcpy(buffer, call->message, call->message_length);
		call_adopt_message(call, buffer, size);
	}
	tcp->target = buffer_of_bytes(call->message + call->message_length, tcp->fragment_left);
	call->message_length = length;
	tcp->stage = STAGE_FRAGMENT;
	return ADVANCED;
}

/* A client must read replies however much it has to send, or both sides could stop. */
static bool is_saturated(const struct link *link, size_t output_bytes)
{
	return *link->programs &&
	       (link->calls >= CALLS_MAX ||
		output_bytes + link->heap_bytes >= MIN(link_budget, HELD_BYTES_MAX));
}

static enum progress begin_record(struct tcp_link *tcp, uint32_t mark)
{
	struct link *link = &tcp->link;
	uint32_t length = mark & LAST_FRAGMENT ? mark & ~LAST_FRAGMENT : RPC_MESSAGE_MAX;
	uint32_t cost = CALL_COST_MIN + MIN(length, RPC_MESSAGE_MAX);
	/* It may turn out to be a READ. What it does not need goes back at the end of the turn. */
	uint32_t reserve = MIN(link_budget, RPC_PAYLOAD_MAX);

	if (!budget_link_allows(link, cost) || !budget_host_allows(link, cost + reserve))
		return BLOCKED;
	tcp->call = call_create(link);
	if (!tcp->call)
		return give_up(tcp, "no memory for its call");
	call_charge(tcp->call, cost);
	link->unanswered++;
	tcp->call->results_limit = RPC_MESSAGE_MAX - RPC_REPLY_HEADER_BYTES;
	return ADVANCED;
}

static enum progress take_mark(struct tcp_link *tcp)
{
	bool first = !tcp->call;
	uint32_t mark;

	if (first && is_saturated(&tcp->link, tcp->output_bytes))
		return BLOCKED;
	if (buffered(tcp) < MARK_BYTES)
		return NEEDS_BYTES;
	mark = load_be32(tcp->input + tcp->start);
	if (first && begin_record(tcp, mark) == BLOCKED)
		return BLOCKED;
	tcp->start += MARK_BYTES;
	tcp->last_fragment = mark & LAST_FRAGMENT;
	tcp->fragment_left = mark & ~LAST_FRAGMENT;
	tcp->bulk = tcp->fragment_left >= BULK_BYTES;
	if (!range_fits(tcp->call->message_length, tcp->fragment_left, RPC_MESSAGE_MAX))
		return give_up(tcp, "it sent a record of more than 1040 KiB");
	if (!first || !tcp->last_fragment || tcp->fragment_left <= INLINE_MAX)
		return begin_fragment(tcp);
	tcp->stage = STAGE_HEAD;
	return ADVANCED;
}

static enum progress take_head(struct tcp_link *tcp)
{
	struct call *call = tcp->call;
	uint32_t length = MIN(buffered(tcp), INLINE_MAX);

	if (!length)
		return NEEDS_BYTES;
	if (!call_locate_payload(call, tcp->input + tcp->start, length))
		return length < INLINE_MAX && *tcp->link.programs ? NEEDS_BYTES
								  : begin_fragment(tcp);
	/* What surrounds the payload must fit the call, along with the padding. */
	if (!range_fits(call->payload_position, xdr_padded(call->payload_length),
			tcp->fragment_left) ||
	    tcp->fragment_left - call->payload_length > INLINE_MAX)
		return begin_fragment(tcp);
	call->message_length = tcp->fragment_left - (uint32_t)xdr_padded(call->payload_length);
	memcpy(call->message, tcp->input + tcp->start, call->payload_position);
	consume(tcp, call->payload_position);
	tcp->stage = STAGE_HOLD;
	call_start_without_payload(call);
	return ADVANCED;
}

static struct call *end_record(struct tcp_link *tcp)
{
	struct call *call = tcp->call;

	tcp->call = NULL;
	tcp->stage = STAGE_MARK;
	tcp->input_owed = 0;
	return call;
}

static void end_tail(struct tcp_link *tcp)
{
	struct call *call = end_record(tcp);
	uint8_t *tail = call->message + call->payload_position;

	memmove(tail, tail + -call->payload_length % XDR_UNIT,
		call->message_length - call->payload_position);
	call_payload_done(call, true);
}

/* Does the next thing that the buffered bytes allow. */
static enum progress step(struct tcp_link *tcp)
{
	switch (tcp->stage) {
	case STAGE_MARK:
		return take_mark(tcp);
	case STAGE_HEAD:
		return take_head(tcp);
	case STAGE_HOLD:
		return BLOCKED;
	case STAGE_SKIP:
		consume(tcp, MIN(buffered(tcp), tcp->fragment_left));
		if (tcp->fragment_left)
			return NEEDS_BYTES;
		end_record(tcp);
		return ADVANCED;
	default:
		break;
	}
	if (!fill_target(tcp))
		return NEEDS_BYTES;
	if (tcp->stage == STAGE_PAYLOAD) {
		tcp->target = buffer_of_bytes(tcp->call->message + tcp->call->payload_position,
					      tcp->fragment_left);
		tcp->stage = STAGE_TAIL;
	} else if (tcp->stage == STAGE_TAIL) {
		end_tail(tcp);
	} else if (tcp->last_fragment) {
		call_start(end_record(tcp));
	} else {
		tcp->stage = STAGE_MARK;
	}
	return ADVANCED;
}

static void advance(struct tcp_link *tcp)
{
	do
		tcp->progress = tcp->link.closing ? BLOCKED : step(tcp);
	while (tcp->progress == ADVANCED);
}

/* Reads into the target and then the input buffer. Returns whether the socket may hold more. */
static bool read_socket(struct tcp_link *tcp)
{
	struct iovec vectors[ITEM_PAGES_MAX + 1];
	unsigned int used = buffer_vectors(tcp->target, vectors, ITEM_PAGES_MAX);
	size_t wanted = 0, placed;
	ssize_t length;

	if (!tcp->input)
		tcp->input = pool_take(&tcp->link.home->stream_buffers);
	if (!tcp->input) {
		give_up(tcp, "no memory for its input");
		return false;
	}
	memmove(tcp->input, tcp->input + tcp->start, buffered(tcp));
	tcp->end -= tcp->start;
	tcp->start = 0;
	for (unsigned int i = 0; i < used; i++)
		wanted += vectors[i].iov_len;
	if (wanted == tcp->target.length) {
		size_t room = tcp->bulk && tcp->stage != STAGE_SKIP
				      ? BULK_READ_AHEAD
				      : STREAM_BUFFER_BYTES - tcp->end;

		vectors[used++] = (struct iovec){ tcp->input + tcp->end, room };
		wanted += room;
	}
	length = recvmsg(tcp->watch.fd, &(struct msghdr){ .msg_iov = vectors, .msg_iovlen = used },
			 0);
	if (length <= 0) {
		if (length == 0 || errno != EAGAIN)
			link_close(&tcp->link, NULL);
		return false;
	}
	placed = MIN((size_t)length, tcp->target.length);
	if (tcp->stage == STAGE_PAYLOAD)
		counter_add(&rpc_tcp_bytes_placed, placed);
	tcp->target = buffer_after(tcp->target, (uint32_t)placed);
	tcp->fragment_left -= (uint32_t)placed;
	tcp->end += (uint32_t)((size_t)length - placed);
	tcp->input_owed -= MIN(tcp->input_owed, (size_t)length);
	return (size_t)length == wanted;
}

/* Frees the messages that `length` more bytes have completed. */
static void retire_output(struct tcp_link *tcp, size_t length)
{
	tcp->output_bytes -= length;
	while (length) {
		struct call *call = STAILQ_FIRST(&tcp->output);

		if (length < call->wr.local.length) {
			call->wr.local = buffer_after(call->wr.local, (uint32_t)length);
			return;
		}
		length -= call->wr.local.length;
		STAILQ_REMOVE_HEAD(&tcp->output, queue);
		tcp->output_owed = 0;
		call_free(call);
	}
}

static void write_socket(struct tcp_link *tcp)
{
	struct iovec vectors[IOV_MAX];
	struct msghdr message = { .msg_iov = vectors };
	const struct call *call;
	size_t offered = 0;
	ssize_t length;

	for (call = STAILQ_FIRST(&tcp->output); call && message.msg_iovlen < IOV_MAX;
	     call = STAILQ_NEXT(call, queue))
		message.msg_iovlen += buffer_vectors(call->wr.local, vectors + message.msg_iovlen,
						     IOV_MAX - (unsigned int)message.msg_iovlen);
	for (size_t i = 0; i < message.msg_iovlen; i++)
		offered += vectors[i].iov_len;
	length = sendmsg(tcp->watch.fd, &message, MSG_NOSIGNAL);
	tcp->socket_full = length < (ssize_t)offered;
	if (length > 0) {
		tcp->output_owed -= MIN(tcp->output_owed, (size_t)length);
		retire_output(tcp, (size_t)length);
	} else if (errno != EAGAIN) {
		link_close(&tcp->link, NULL);
	}
}

static void release_input(struct tcp_link *tcp)
{
	if (tcp->input)
		pool_give(&tcp->link.home->stream_buffers, tcp->input);
	tcp->input = NULL;
	tcp->start = 0;
	tcp->end = 0;
}

static void tear_down(struct tcp_link *tcp)
{
	struct call *call = tcp->call;

	core_unwatch(&tcp->watch);
	close(tcp->watch.fd);
	tcp_link_count--;
	timer_cancel(&tcp->stall);
	release_input(tcp);
	retire_output(tcp, tcp->output_bytes);
	if (tcp->stage == STAGE_PAYLOAD || tcp->stage == STAGE_TAIL)
		call_payload_done(call, false);
	else if (call && tcp->stage != STAGE_HOLD)
		call_abandon(call);
	link_ended(&tcp->link);
}

static bool awaits_input(const struct tcp_link *tcp)
{
	return tcp->progress == NEEDS_BYTES &&
	       (tcp->call || tcp->input || tcp->stage == STAGE_SKIP);
}

static void check_stall(struct timer *timer)
{
	struct tcp_link *tcp = container_of(timer, struct tcp_link, stall);

	if (tcp->input_owed || tcp->output_owed) {
		link_close(&tcp->link, "it stalled in the middle of a message");
		return;
	}
	tcp->input_owed = awaits_input(tcp) ? PROGRESS_MIN : 0;
	tcp->output_owed = tcp->socket_full ? PROGRESS_MIN : 0;
	if (tcp->input_owed || tcp->output_owed)
		timer_arm(timer, STALL_LIMIT, check_stall);
}

static void prepare_to_wait(struct tcp_link *tcp)
{
	uint32_t events =
		(tcp->progress == NEEDS_BYTES ? EPOLLIN : 0) | (tcp->socket_full ? EPOLLOUT : 0);

	if (!buffered(tcp))
		release_input(tcp);
	if (events != tcp->events && core_watch(&tcp->watch, events))
		link_close(&tcp->link, "its socket cannot be watched");
	tcp->events = events;
	if (!awaits_input(tcp))
		tcp->input_owed = 0;
	if ((awaits_input(tcp) || tcp->socket_full) && !timer_armed(&tcp->stall))
		check_stall(&tcp->stall);
}

static bool can_write(const struct tcp_link *tcp)
{
	return tcp->output_bytes && !tcp->socket_full && !tcp->link.closing;
}

/* Sending may unblock calls that are already buffered, whose replies are then sent in turn. */
static void work(struct tcp_link *tcp, bool readable)
{
	unsigned int reads_left = READS_MAX;

	tcp->active = true;
	for (;;) {
		advance(tcp);
		if (can_write(tcp))
			write_socket(tcp);
		else if (readable && tcp->progress == NEEDS_BYTES && !tcp->link.closing &&
			 reads_left--)
			readable = read_socket(tcp);
		else
			break;
	}
	if (!tcp->link.closing)
		prepare_to_wait(tcp);
	budget_return(&tcp->link);
	tcp->active = false;
	if (tcp->link.closing)
		schedule(tcp);
}

static void run(struct task *task)
{
	struct tcp_link *tcp = container_of(task, struct tcp_link, task);

	/* It stays `scheduled` for good. */
	if (tcp->link.closing) {
		tear_down(tcp);
		return;
	}
	tcp->scheduled = false;
	work(tcp, tcp->stage == STAGE_PAYLOAD);
}

static void ready(struct watch *watch, uint32_t events)
{
	struct tcp_link *tcp = container_of(watch, struct tcp_link, watch);

	if (events & (EPOLLERR | EPOLLHUP))
		link_close(&tcp->link, NULL);
	if (events & EPOLLOUT)
		tcp->socket_full = false;
	work(tcp, events & EPOLLIN);
}

static void tcp_send(struct call *call)
{
	struct tcp_link *tcp = tcp_of(call->link);
	uint8_t *mark = call_outgoing(call) - MARK_BYTES;

	store_be32(mark, LAST_FRAGMENT | call_outgoing_length(call));
	call->wr.local = results_gather(call, mark);
	STAILQ_INSERT_TAIL(&tcp->output, call, queue);
	tcp->output_bytes += call->wr.local.length;
	schedule(tcp);
}

static void tcp_request(struct call *call, const struct rpc_request *request)
{
	const struct rpc_window *payload = &request->payload;

	if (payload->length) {
		call->results_limit = RPC_MESSAGE_MAX;
		results_append(call, buffer_slice(payload->region->memory, payload->offset,
						  payload->length));
	}
	tcp_send(call);
}

static void tcp_fetch(struct call *call, const struct buffer *into)
{
	struct tcp_link *tcp = tcp_of(call->link);

	tcp->target = *into;
	tcp->stage = STAGE_PAYLOAD;
	schedule(tcp);
}

static void tcp_discard(struct call *call)
{
	struct tcp_link *tcp = tcp_of(call->link);

	if (tcp->call == call && tcp->stage == STAGE_HOLD) {
		tcp->call = NULL;
		tcp->stage = STAGE_SKIP;
	}
	/* It may also have been the call that kept the link saturated. */
	schedule(tcp);
}

static void tcp_resume(struct link *link)
{
	work(tcp_of(link), false);
}

static void tcp_close(struct link *link)
{
	schedule(tcp_of(link));
}

struct link *tcp_link_create(int fd, const struct rpc_program *const *programs)
{
	static const struct transport transport = {
		.kind = RPC_TCP,
		.reply = tcp_send,
		.request = tcp_request,
		.fetch = tcp_fetch,
		.discard = tcp_discard,
		.resume = tcp_resume,
		.close = tcp_close,
	};
	struct tcp_link *tcp = link_create(sizeof(*tcp), &transport, programs);
	const int on = 1;

	if (!tcp) {
		close(fd);
		return NULL;
	}
	tcp_link_count++;
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
	socket_name(fd, &tcp->link.rpc);
	tcp->watch = (struct watch){ .fd = fd, .ready = ready };
	STAILQ_INIT(&tcp->output);
	if (programs && !budget_join(&tcp->link, MIN(tcp_links_max() / 2, HOST_LINKS_MAX)))
		link_close(&tcp->link, NULL);
	schedule(tcp);
	return &tcp->link;
}
