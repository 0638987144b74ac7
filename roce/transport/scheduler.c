/* QPs with something to send take turns, a few packets each, while their lane has room. */
#include "rdma/numbers.h"
#include "roce/transport/transport.h"

/* Looped frames are received in the next turn, best while they are in the CPU's nearest cache. */
enum { LOOPED_BYTES_MAX = 16 * 1024 };

#define STALL_TIME (200 * MICROSECOND)

TAILQ_HEAD(ready_list, transport);

struct scheduler {
	_Alignas(RTE_CACHE_LINE_SIZE) struct task task;
	bool posted;
	/* In the list of pollers only while work is left over from an earlier turn. */
	struct poller poller;
	struct ready_list ready[PORTS_MAX];
};

static struct scheduler schedulers[CORES_MAX];

static struct scheduler *own_scheduler(void)
{
	return &schedulers[core_self_index()];
}

static void stall_over(struct timer *timer)
{
	schedule(container_of(timer, struct transport, stall));
}

static uint64_t stall_time(const struct transport *self)
{
	return self->congestion.next_send > core_now() ? self->congestion.next_send - core_now()
						       : STALL_TIME;
}

static void take_turn(struct transport *self, struct lane *lane)
{
	if (unlikely(atomic_load_explicit(&self->displaced, memory_order_relaxed)))
		qp_fail(&self->qp);
	if (unlikely(self->qp.state == IBV_QPS_ERR)) {
		transport_flush(self);
		return;
	}

	/* For the answer, and for a peer on this port. */
	rte_prefetch0(qp_slot_of(self->qp.port->number, self->qp.qpn));
	rte_prefetch0(qp_slot_of(self->qp.port->number, self->peer_qpn));

	/* Acknowledgements go first: they may be what lets the peer take our next message. */
	enum turn_end answers = answers_send(self, lane);
	enum turn_end requests = requester_send(self, lane);

	if (answers == TURN_STALLED || requests == TURN_STALLED)
		timer_arm(&self->stall, stall_time(self), stall_over);
	else if (answers == TURN_USED_UP || requests == TURN_USED_UP)
		schedule(self);
}

static void serve_port(struct ready_list *ready, const struct port *port)
{
	struct lane *lane = lane_to(port);

	/* The bound covers turns that fill no lane of this port. */
	for (unsigned int turns = 0; turns < 2 * BURST && !TAILQ_EMPTY(ready); turns++) {
		struct transport *self = TAILQ_FIRST(ready);

		if (!lane_has_room(&lane->outgoing) || !lane_has_room(&lane->looped) ||
		    lane->looped_bytes >= LOOPED_BYTES_MAX)
			break;
		TAILQ_REMOVE(ready, self, ready_link);
		self->scheduled = false;
		if (!TAILQ_EMPTY(ready))
			qp_prefetch(&TAILQ_FIRST(ready)->qp);
		take_turn(self, lane);
	}
}

static void serve(struct task *task)
{
	struct scheduler *scheduler = container_of(task, struct scheduler, task);

	for (unsigned int i = 0; i < port_count(); i++)
		if (!TAILQ_EMPTY(&scheduler->ready[i]))
			serve_port(&scheduler->ready[i], port_at(i));
	scheduler->posted = false;
	for (unsigned int i = 0; i < port_count(); i++)
		scheduler->posted |= !TAILQ_EMPTY(&scheduler->ready[i]);
	if (scheduler->posted)
		core_add_poller(&scheduler->poller);
}

static bool serve_leftovers(struct poller *poller)
{
	core_remove_poller(poller);
	core_post(core_self(), &container_of(poller, struct scheduler, poller)->task, serve);
	return true;
}

void schedule_now(struct transport *self)
{
	struct scheduler *scheduler = own_scheduler();

	self->scheduled = true;
	TAILQ_INSERT_TAIL(&scheduler->ready[self->qp.port->number], self, ready_link);
	if (!scheduler->posted)
		core_post(core_self(), &scheduler->task, serve);
	scheduler->posted = true;
}

void unschedule(struct transport *self)
{
	if (self->scheduled)
		TAILQ_REMOVE(&own_scheduler()->ready[self->qp.port->number], self, ready_link);
	self->scheduled = false;
	timer_cancel(&self->stall);
	timer_cancel(&self->recovery.timer);
}

void schedulers_start(void)
{
	for (struct scheduler *scheduler = schedulers; scheduler < schedulers + CORES_MAX;
	     scheduler++) {
		*scheduler = (struct scheduler){ .poller.poll = serve_leftovers };
		for (unsigned int i = 0; i < PORTS_MAX; i++)
			TAILQ_INIT(&scheduler->ready[i]);
	}
}
