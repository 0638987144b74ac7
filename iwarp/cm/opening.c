/* From a new socket to an agreed line (RFC 5044, 7.1; RFC 6581, 9 and 10). */
#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "iwarp/cm/dialog.h"

/* What we suggest where the peer states no depth. Every known NIC takes this many Reads. */
enum { DEPTH_ASSUMED = 8 };

#define QUEUE_RETRY_TIME (5 * MILLISECOND)
/* The peer's application may take a while to accept. */
#define ANSWER_TIME (2 * HANDSHAKE_TIME)

COUNTER(iwarp_requests, "MPA requests received")
COUNTER(iwarp_handshakes_malformed, "Connections that did not open with a valid MPA frame")
COUNTER(iwarp_handshakes_timed_out, "Handshakes given up for lack of an answer")

static uint8_t depth_from(uint16_t stated)
{
	return stated == DEPTH_UNSTATED ? DEPTH_ASSUMED : MIN(stated, QP_READS_MAX);
}

struct cm_offer opening_peer_offer(const struct dialog *dialog)
{
	const struct greeting *peer = &dialog->peer;
	struct cm_offer offer = { .qpn = dialog->line.number,
				  .responder_resources = depth_from(peer->outbound_depth),
				  .initiator_depth = depth_from(peer->inbound_depth),
				  .private_length =
					  MIN(peer->private_length, CM_PRIVATE_DATA_MAX) };

	memcpy(offer.private_data, peer->private_data, offer.private_length);
	return offer;
}

/* It fits a new socket's buffer. If the socket has failed, the next read says so. */
static void greet(const struct dialog *dialog, struct greeting greeting,
		  const struct cm_offer *offer)
{
	uint8_t frame[GREETING_MAX];

	greeting.private_data = offer->private_data;
	greeting.private_length = offer->private_length;
	send(dialog->line.socket, frame, greeting_encode(frame, &greeting), MSG_NOSIGNAL);
}

/* Reads no further than its end. Returns 0 once `peer` is set, or a negative errno. */
static int read_greeting(struct dialog *dialog)
{
	for (;;) {
		size_t have = dialog->frame_length;
		size_t size = have < GREETING_HEADER_BYTES
				      ? GREETING_HEADER_BYTES
				      : greeting_size(dialog->frame, !dialog->line.passive);

		if (size == 0) {
			count(&iwarp_handshakes_malformed);
			log_event("%s does not speak iWARP (MPA revision 1 or 2)",
				  endpoint_text(&dialog->id.remote).text);
			return -EPROTO;
		}
		if (have == size)
			break;

		ssize_t length = recv(dialog->line.socket, dialog->frame + have, size - have, 0);

		if (length <= 0)
			return length == 0 ? -ECONNRESET : -errno;
		dialog->frame_length += length;
	}
	dialog->peer = greeting_decode(dialog->frame);
	dialog->line.framing.markers = dialog->peer.wants_markers;
	return 0;
}

static bool private_data_fits(const struct dialog *dialog)
{
	if (dialog->peer.private_length <= CM_PRIVATE_DATA_MAX)
		return true;
	log_event("refused %s: its private data has %u bytes, and the limit is %u",
		  endpoint_text(&dialog->id.remote).text, dialog->peer.private_length,
		  CM_PRIVATE_DATA_MAX);
	return false;
}

static int await(struct dialog *dialog, uint32_t events, void (*ready)(struct watch *, uint32_t))
{
	dialog->watch.ready = ready;
	return core_watch(&dialog->watch, events);
}

static void set_traffic_class(const struct dialog *dialog)
{
	bool v4 = ip_is_v4(&dialog->id.local.ip);
	int value = dialog->id.traffic_class;

	setsockopt(dialog->line.socket, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_TOS : IPV6_TCLASS,
		   &value, sizeof(value));
}

/* The passive side. */

void opening_answer(struct dialog *dialog, const struct cm_offer *offer, bool rejects)
{
	struct greeting reply =
		greeting_answer(&dialog->peer, MIN(offer->responder_resources, QP_READS_MAX),
				MIN(offer->initiator_depth, QP_READS_MAX));

	reply.rejects = rejects;
	set_traffic_class(dialog);
	greet(dialog, reply, offer);
	dialog->line.ready_form = reply.ready_forms;
	dialog->line.speaks_first = offer->speaks_first;
	dialog->line.reads_max = reply.outbound_depth;
	if (rejects)
		dialog_close(dialog);
	else
		dialog_lend(dialog, offer->qpn);
}

static void request_timed_out(struct timer *timer)
{
	count(&iwarp_handshakes_timed_out);
	dialog_free(container_of(timer, struct dialog, timer));
}

static void offer_request(struct timer *timer)
{
	struct dialog *dialog = container_of(timer, struct dialog, timer);
	struct dialog *listener = dialog->listener;

	if (listener->waiting < listener->backlog) {
		dialog_enter(dialog, DIALOG_REQUEST_RECEIVED);
		dialog->orphan = false;
		dialog->id.handler = listener->id.handler;
		dialog->id.context = listener->id.context;
		dialog_report(dialog, &(struct cm_event){ .type = CM_REQUEST,
							  .offer = opening_peer_offer(dialog),
							  .listener = &listener->id });
	} else if (core_now() < dialog->give_up_at) {
		timer_arm(timer, QUEUE_RETRY_TIME, offer_request);
	} else {
		request_timed_out(timer);
	}
}

static void request_readable(struct watch *watch, uint32_t events __rte_unused)
{
	struct dialog *dialog = container_of(watch, struct dialog, watch);
	int result = read_greeting(dialog);

	if (result == -EAGAIN)
		return;
	if (result < 0) {
		dialog_free(dialog);
		return;
	}
	count(&iwarp_requests);
	if (!private_data_fits(dialog)) {
		opening_answer(dialog, &(struct cm_offer){ 0 }, true);
		return;
	}
	dialog_enter(dialog, DIALOG_QUEUED);
	dialog->give_up_at = core_now() + HANDSHAKE_TIME;
	offer_request(&dialog->timer);
}

void opening_accept(struct listener *sockets, int socket)
{
	struct cm_id *id = cm_create(WIRE_IWARP, CM_CONNECTED, NULL, NULL);

	if (!id) {
		close(socket);
		return;
	}

	struct dialog *dialog = dialog_of(id);

	socket_endpoints(socket, &id->local, &id->remote);
	id->port = port_with_address(&id->local.ip);
	dialog->orphan = dialog->line.passive = true;
	if (dialog_take_socket(dialog, socket) < 0 || !id->port || ip_is_any(&id->remote.ip)) {
		dialog_free(dialog);
		return;
	}
	dialog->listener = container_of(sockets, struct dialog, sockets);
	id->traffic_class = dialog->listener->id.traffic_class;
	dialog_enter(dialog, DIALOG_AWAITING_REQUEST);
	timer_arm(&dialog->timer, HANDSHAKE_TIME, request_timed_out);
	await(dialog, EPOLLIN, request_readable);
}

/* The active side. */

int opening_bind(struct dialog *dialog, const struct endpoint *local)
{
	int socket = socket_open(SOCK_STREAM, local, local->port != 0);
	int result = socket < 0 ? socket : dialog_take_socket(dialog, socket);

	if (result < 0)
		return result;
	socket_endpoints(socket, &dialog->id.local, &(struct endpoint){ 0 });
	return 0;
}

static void report_failure(struct dialog *dialog, int error)
{
	struct cm_event event = { .type = CM_REJECTED, .status = CM_REJECT_BY_USER };

	if (error == -ECONNREFUSED)
		event.status = CM_REJECT_NO_LISTENER;
	else if (error != -ECONNRESET && error != -EPROTO)
		event = (struct cm_event){ .type = CM_UNREACHABLE, .status = -ETIMEDOUT };
	dialog_enter(dialog, DIALOG_CLOSED);
	dialog_drop_socket(dialog);
	dialog_report(dialog, &event);
}

static void reply_timed_out(struct timer *timer)
{
	count(&iwarp_handshakes_timed_out);
	report_failure(container_of(timer, struct dialog, timer), -ETIMEDOUT);
}

static enum fault objection_to(const struct dialog *dialog)
{
	const struct greeting *reply = &dialog->peer;

	if (reply->peer_to_peer && !reply->ready_forms)
		return FAULT_NO_READY_FORM;
	if (reply->outbound_depth > QP_READS_MAX && reply->outbound_depth != DEPTH_UNSTATED)
		return FAULT_READ_DEPTH;
	return private_data_fits(dialog) ? FAULT_NONE : FAULT_MPA_LOCAL;
}

static void object(struct dialog *dialog, enum fault fault)
{
	struct batch *batch = batch_take();

	log_event("cannot connect to %s: %s (%#06x)", endpoint_text(&dialog->id.remote).text,
		  fault_text(fault), fault);
	if (!batch)
		return;
	batch_add_terminate(batch, &dialog->line.framing, fault, NULL);
	dialog->line.unsent = batch_copy_unsent(batch);
	batch_give(batch);
}

static void take_reply(struct dialog *dialog)
{
	const struct greeting *reply = &dialog->peer;
	struct cm_event event = { .type = CM_ACCEPTED, .offer = opening_peer_offer(dialog) };
	enum fault fault = reply->rejects ? FAULT_NONE : objection_to(dialog);

	dialog->line.ready_form = best_ready_form(reply->ready_forms);
	dialog->line.reads_max = reply->inbound_depth;
	if (fault != FAULT_NONE)
		object(dialog, fault);
	if (fault != FAULT_NONE || reply->rejects) {
		event.type = CM_REJECTED;
		event.status = CM_REJECT_BY_USER;
		dialog_close(dialog);
	} else {
		dialog_enter(dialog, DIALOG_REPLY_RECEIVED);
	}
	dialog_report(dialog, &event);
}

/* A peer that knows only revision 1 hangs up on revision 2. */
static int dial_revision_1(struct dialog *dialog)
{
	/* A reset frees our port at once. */
	setsockopt(dialog->line.socket, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
		   sizeof(struct linger));
	dialog_enter(dialog, DIALOG_IDLE);
	dialog->revision = 1;
	return opening_dial(dialog);
}

static void reply_readable(struct watch *watch, uint32_t events __rte_unused)
{
	struct dialog *dialog = container_of(watch, struct dialog, watch);
	int result = read_greeting(dialog);

	if (result == 0) {
		take_reply(dialog);
		return;
	}
	if (result == -ECONNRESET && dialog->frame_length == 0 && dialog->revision > 1)
		result = dial_revision_1(dialog);
	if (result < 0 && result != -EAGAIN)
		report_failure(dialog, result);
}

static void connected(struct watch *watch, uint32_t events __rte_unused)
{
	struct dialog *dialog = container_of(watch, struct dialog, watch);
	const struct cm_offer *offer = &dialog->offer;
	int error = 0;

	getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
	if (error) {
		report_failure(dialog, -error);
		return;
	}
	greet(dialog,
	      (struct greeting){ .revision = dialog->revision,
				 .enhanced = dialog->revision > 1,
				 .peer_to_peer = true,
				 .ready_forms = READY_ANY,
				 .inbound_depth = MIN(offer->responder_resources, QP_READS_MAX),
				 .outbound_depth = MIN(offer->initiator_depth, QP_READS_MAX) },
	      offer);
	dialog->state = DIALOG_AWAITING_REPLY;
	await(dialog, EPOLLIN, reply_readable);
}

/* On a new socket: the one that kept the port may be a wildcard's, or used up. */
int opening_dial(struct dialog *dialog)
{
	dialog_drop_socket(dialog);

	int result = opening_bind(dialog, &dialog->id.local);

	if (result < 0)
		return result;
	set_traffic_class(dialog);
	result = socket_dial(dialog->line.socket, &dialog->id.remote, dialog->id.port->ifindex);
	if (result < 0)
		return result;
	dialog_enter(dialog, DIALOG_CONNECTING);
	timer_arm(&dialog->timer, ANSWER_TIME, reply_timed_out);
	await(dialog, EPOLLOUT, connected);
	return 0;
}
