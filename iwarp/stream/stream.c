#include "iwarp/stream/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "rdma/attributes.h"
#include "rdma/numbers.h"

/* Nothing says when a receive is posted. */
#define RECEIVE_RETRY_TIME (100 * MICROSECOND)

COUNTER(iwarp_terminates_sent, "Connections that we ended because of a fault")

void stream_terminate(struct stream *self, enum fault fault, const uint8_t *fpdu)
{
	struct sender *sender = &self->sender;

	if (!stream_is_up(self))
		return;
	count(&iwarp_terminates_sent);
	log_event("ended the iWARP connection with %s: %s (%#06x)",
		  endpoint_text(&self->line->peer).text, fault_text(fault), fault);
	if (!sender->batch)
		sender->batch = batch_take();
	if (sender->batch && !sender->fenced)
		batch_add_terminate(sender->batch, &self->line->framing, fault, fpdu);
	qp_fail(&self->qp);
}

static void send_home(struct line *line)
{
	core_post(control_core(), &line->task, line->returned);
}

static void detach(struct qp *qp)
{
	struct stream *self = stream_of(qp);

	timer_cancel(&self->turn);
	timer_cancel(&self->patience);
	if (self->watched_events)
		core_unwatch(&self->watch);
	self->watched_events = 0;
}

static void return_line(struct stream *self)
{
	struct batch *batch = self->sender.batch;

	detach(&self->qp);
	if (batch) {
		self->line->unsent = batch_copy_unsent(batch);
		batch_give(batch);
	}
	if (self->line)
		send_home(self->line);
	self->sender.batch = NULL;
	self->line = NULL;
}

static void flush(struct stream *self)
{
	return_line(self);
	if (self->receiver.receive)
		receiver_complete(self, IBV_WC_WR_FLUSH_ERR);
	while (self->sender.oldest)
		sender_complete(self, IBV_WC_WR_FLUSH_ERR);
	if (!self->failure_reported) {
		self->failure_reported = true;
		self->qp.ops->failed(&self->qp);
	}
}

static void act_on_silence(struct stream *self)
{
	const struct line *line = self->line;

	self->peer_is_silent = false;
	if (!line->passive) {
		sender_repeat_ready(self);
	} else if (line->ready_form) {
		log_event("%s never said that it was ready to receive",
			  endpoint_text(&line->peer).text);
		qp_fail(&self->qp);
	} else if (line->speaks_first) {
		/* Against RFC 5044, 7.1.2, whose aim is only to give the peer time. */
		self->sender.fenced = false;
	} else {
		log_event("QP %#x holds its sends until %s sends first, as iWARP demands; "
			  "RNIC_SPEAK_FIRST=1 lets a server go ahead",
			  self->qp.qpn, endpoint_text(&line->peer).text);
	}
}

static void patience_over(struct timer *timer)
{
	struct stream *self = container_of(timer, struct stream, patience);

	if (self->peer_is_silent && stream_is_up(self))
		act_on_silence(self);
	stream_schedule(self);
}

static void await_first_frame(struct stream *self)
{
	const struct line *line = self->line;

	if (line->passive && line->ready_form)
		timer_arm(&self->patience, HANDSHAKE_TIME, patience_over);
	else if (line->passive ? self->sender.current != NULL : line->ready_form == READY_BY_WRITE)
		timer_arm(&self->patience, SILENCE_TIME, patience_over);
}

static void update_waits(struct stream *self)
{
	bool waiting = self->receiver.waiting;
	uint32_t events = EPOLLERR | (waiting ? 0 : EPOLLIN) | (self->sender.batch ? EPOLLOUT : 0);

	if (events != self->watched_events && core_watch(&self->watch, events) < 0)
		stream_terminate(self, FAULT_LOCAL, NULL);
	self->watched_events = events;
	if (waiting)
		timer_arm(&self->patience, RECEIVE_RETRY_TIME, patience_over);
	else if (self->peer_is_silent && !timer_armed(&self->patience))
		await_first_frame(self);
}

static void run(struct stream *self, bool readable, bool writable)
{
	if (stream_is_up(self) && (readable || self->receiver.waiting))
		intake_run(self);
	timer_cancel(&self->turn);
	if (stream_is_up(self) && (writable || !self->sender.batch))
		sender_run(self);
	if (stream_is_up(self))
		update_waits(self);
	if (self->qp.state == IBV_QPS_ERR)
		flush(self);
}

static void take_turn(struct timer *timer)
{
	run(container_of(timer, struct stream, turn), false, false);
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	struct stream *self = container_of(watch, struct stream, watch);

	if (self->receiver.waiting && (events & (EPOLLERR | EPOLLHUP)))
		qp_fail(&self->qp);
	run(self, events & ~EPOLLOUT, events & EPOLLOUT);
}

void stream_schedule(struct stream *self)
{
	if (!timer_armed(&self->turn))
		timer_arm(&self->turn, 0, take_turn);
}

static void wake(struct qp *qp)
{
	stream_schedule(stream_of(qp));
}

static bool expects(const struct qp *qp, const struct line *line)
{
	return qp->wire == &iwarp_qps && qp->qpn == line->qpn && qp->state >= IBV_QPS_RTR &&
	       qp->state <= IBV_QPS_SQD && !stream_of(qp)->had_line &&
	       stream_of(qp)->attributes.dest_qp_num == line->number;
}

static void find_qp(struct task *task)
{
	struct line *line = container_of(task, struct line, task);
	const struct qp_slot *slot = qp_slot_of(line->port->number, line->qpn);
	struct core *owner = slot->owner;

	if (owner && (owner != core_self() || !slot->qp)) {
		core_post(owner, task, find_qp);
	} else if (owner && expects(slot->qp, line)) {
		struct stream *self = stream_of(slot->qp);

		self->line = line;
		self->had_line = self->peer_is_silent = true;
		self->watch = (struct watch){ line->socket, socket_ready };
		sender_start(self);
		run(self, false, false);
	} else {
		log_event("QP %#x was not made ready for its iWARP connection with %s", line->qpn,
			  endpoint_text(&line->peer).text);
		send_home(line);
	}
}

void line_lend(struct line *line)
{
	framing_fit(&line->framing, line->socket);
	find_qp(&line->task);
}

static void reset(struct qp *qp)
{
	struct stream *self = stream_of(qp);

	return_line(self);
	free(self->sender.answers);
	free(self->receiver.held);
	*self = (struct stream){ .qp = *qp,
				 .sender.end = &self->sender.oldest,
				 .attributes = attributes_after_reset(qp) };
}

static int modify(struct qp *qp, const struct ibv_qp_attr *given, int mask,
		  const struct path *path __rte_unused)
{
	if ((mask & IBV_QP_DEST_QPN) && given->rq_psn != line_seal(given->dest_qp_num)) {
		error_set("an iWARP QP can be connected only through librdmacm");
		return -EINVAL;
	}
	attributes_store(&stream_of(qp)->attributes, given, mask);
	return 0;
}

static void query(const struct qp *qp, struct ibv_qp_attr *attributes)
{
	*attributes = stream_of(qp)->attributes;
}

/* TCP's keep-alives do the probing. */
const struct qp_wire iwarp_qps = {
	.post = sender_post,
	.size = sizeof(struct stream),
	.last_type = IBV_QPT_RC,
	.reset = reset,
	.modify = modify,
	.query = query,
	.wake = wake,
	.detach = detach,
	.attach = wake,
};
