#include "dataplane/lane.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include <rte_ethdev.h>
#include <rte_ring.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "dataplane/marking.h"
#include "dataplane/pause.h"
#include "dataplane/timer.h"

enum {
	HANDOVER_SLOTS = 1024,
	/* Cores that are slow to take their frames must leave this many for everyone else. */
	HANDOVER_POOL_RESERVE = 512,
};

/* A port that takes nothing for this long has lost its link. */
#define STUCK_TIME (20 * MILLISECOND)
/* Drivers free sent frames, and so their pages, only when asked or on a later send. */
#define RECLAIM_DELAY (10 * MILLISECOND)

COUNTER(port_frames_received, "Frames received from ports")
COUNTER(port_frames_sent, "Frames sent to ports")
COUNTER(port_frames_looped, "Frames to our own addresses, looped back in memory")
COUNTER(port_frames_handed_over, "Frames passed to the core that owns their QP")
COUNTER(port_dropped_send_queue_full, "Frames dropped because a port took no more")
COUNTER(port_dropped_core_busy, "Frames dropped because their core had too many waiting")

struct receive_queue {
	struct watch wakeup;
	struct ethdev *device;
	uint16_t number;
	/* Which start of the port `wakeup` is from. */
	unsigned int start;
};

/* All that one core has. */
struct station {
	struct poller poller;
	struct task join, flush;
	bool flush_posted;
	struct timer reclaim;
	struct rte_ring *handed_to_us;

	struct core *handing_to;
	struct frame_queue handing;

	unsigned int queue_count;
	struct receive_queue queues[PORTS_MAX * QUEUES_MAX];
	struct lane lanes[PORTS_MAX];

	/* Held to add to `handed_to_us`. DPDK's own way for many producers lacks an acquire. */
	_Alignas(RTE_CACHE_LINE_SIZE) pthread_mutex_t handover_lock;
};

static void drop_frames(struct rte_mbuf **frames, unsigned int count)
{
	rte_pktmbuf_free_bulk(frames, count);
}

static _Atomic(struct station *) stations[CORES_MAX];
static frame_receiver *receive = drop_frames;
static _Atomic(frame_observer *) the_observer;

void lanes_set_observer(frame_observer *observer)
{
	the_observer = observer;
}

static void observe(const struct ethdev *device, enum frame_direction direction,
		    struct rte_mbuf *const *frames, unsigned int count)
{
	frame_observer *observer = atomic_load_explicit(&the_observer, memory_order_acquire);

	if (unlikely(observer))
		observer(&device->port, direction, frames, count);
}

void lanes_set_receiver(frame_receiver *receiver)
{
	receive = receiver;
}

static struct station *station_at(unsigned int index)
{
	return atomic_load_explicit(&stations[index], memory_order_acquire);
}

struct lane *lane_to(const struct port *port)
{
	return &station_at(core_self_index())->lanes[port->number];
}

static void reclaim_sent_frames(struct timer *timer)
{
	struct station *station = container_of(timer, struct station, reclaim);

	for (struct lane *lane = station->lanes; lane < station->lanes + port_count(); lane++) {
		pthread_mutex_lock(&lane->device->queues[lane->queue].send_lock);
		if (!ethdev_is_paused(lane->device) && !lane->device->keeps_sent_frames)
			rte_eth_tx_done_cleanup(lane->device->id, lane->queue, 0);
		pthread_mutex_unlock(&lane->device->queues[lane->queue].send_lock);
		/* The port may not have finished with the latest ones. */
		if (core_now() - lane->last_progress < RECLAIM_DELAY)
			timer_arm(timer, RECLAIM_DELAY, reclaim_sent_frames);
	}
}

static void finish_outgoing(struct lane *lane)
{
	const struct marking *marking = &lane->device->port.marking;
	struct rte_mbuf **fresh = lane->outgoing.frames + lane->finished;
	unsigned int count = lane->outgoing.count - lane->finished;

	if (marking->tagged) {
		count = marking_tag(marking, fresh, count);
		lane->outgoing.count = lane->finished + count;
	}
	observe(lane->device, FRAME_SENT, fresh, count);
}

static unsigned int offer_outgoing(struct lane *lane)
{
	struct frame_queue *queue = &lane->outgoing;
	unsigned int most = lane->device->send_burst_max ?: LANE_SLOTS, sent = 0, taken;

	do {
		taken = rte_eth_tx_burst(lane->device->id, lane->queue, queue->frames + sent,
					 MIN(queue->count - sent, most));
		sent += taken;
	} while (taken == most && sent < queue->count);
	return sent;
}

static void transmit(struct station *station, struct lane *lane)
{
	struct frame_queue *queue = &lane->outgoing;
	unsigned int sent = 0;

	finish_outgoing(lane);
	pthread_mutex_lock(&lane->device->queues[lane->queue].send_lock);
	if (likely(!ethdev_is_paused(lane->device)))
		sent = offer_outgoing(lane);
	pthread_mutex_unlock(&lane->device->queues[lane->queue].send_lock);
	counter_add(&port_frames_sent, sent);
	queue->count -= sent;
	if (sent > 0) {
		memmove(queue->frames, queue->frames + sent,
			queue->count * sizeof(struct rte_mbuf *));
		lane->last_progress = core_now();
		if (!timer_armed(&station->reclaim))
			timer_arm(&station->reclaim, RECLAIM_DELAY, reclaim_sent_frames);
	} else if (core_now() - lane->last_progress > STUCK_TIME) {
		counter_add(&port_dropped_send_queue_full, queue->count);
		drop_frames(queue->frames, queue->count);
		queue->count = 0;
	}
	lane->finished = queue->count;
}

static void flush_lanes(struct task *task)
{
	struct station *station = container_of(task, struct station, flush);

	station->flush_posted = false;
	for (struct lane *lane = station->lanes; lane < station->lanes + port_count(); lane++)
		if (lane->outgoing.count > 0)
			transmit(station, lane);
}

static void enqueue(struct frame_queue *queue, struct rte_mbuf *frame)
{
	if (likely(queue->count < LANE_SLOTS)) {
		queue->frames[queue->count++] = frame;
		return;
	}
	count(&port_dropped_send_queue_full);
	rte_pktmbuf_free(frame);
}

void lane_send(struct lane *lane, struct rte_mbuf *frame)
{
	if (lane->outgoing.count == 0) {
		struct station *station = station_at(core_self_index());

		if (!station->flush_posted)
			core_post(core_self(), &station->flush, flush_lanes);
		station->flush_posted = true;
		lane->last_progress = core_now();
	}
	enqueue(&lane->outgoing, frame);
}

void lane_loop_back(struct lane *lane, struct rte_mbuf *frame)
{
	frame->port = lane->device->port.number;
	lane->looped_bytes += frame->pkt_len;
	enqueue(&lane->looped, frame);
}

static void finish_handing(struct station *station)
{
	struct frame_queue *queue = &station->handing;
	const struct rte_mempool *pool = queue->frames[0]->pool;
	struct station *owner = station_at(core_index(station->handing_to));
	unsigned int taken = 0;

	if (rte_mempool_get_ops(pool->ops_index)->get_count(pool) > HANDOVER_POOL_RESERVE) {
		pthread_mutex_lock(&owner->handover_lock);
		taken = rte_ring_sp_enqueue_burst(owner->handed_to_us, (void **)queue->frames,
						  queue->count, NULL);
		pthread_mutex_unlock(&owner->handover_lock);
	}
	core_wake(station->handing_to);
	counter_add(&port_frames_handed_over, taken);
	counter_add(&port_dropped_core_busy, queue->count - taken);
	drop_frames(queue->frames + taken, queue->count - taken);
	queue->count = 0;
}

void lane_hand_over(struct core *core, struct rte_mbuf *frame)
{
	struct station *station = station_at(core_self_index());

	if (station->handing.count > 0 && station->handing_to != core)
		finish_handing(station);
	station->handing_to = core;
	enqueue(&station->handing, frame);
}

static bool deliver(struct station *station, struct rte_mbuf **frames, unsigned int count)
{
	if (count == 0)
		return false;
	receive(frames, count);
	if (station->handing.count > 0)
		finish_handing(station);
	return true;
}

static bool poll_queue(struct station *station, const struct receive_queue *queue)
{
	struct ethdev *device = queue->device;
	struct rte_mbuf *frames[BURST];

	if (!receive_queue_enter(device, queue->number))
		return false;

	unsigned int count = rte_eth_rx_burst(device->id, queue->number, frames, BURST);

	receive_queue_leave(device, queue->number);
	if (count == 0)
		return false;
	counter_add(&port_frames_received, count);
	observe(device, FRAME_RECEIVED, frames, count);
	if (device->port.marking.tagged)
		count = marking_untag(&device->port.marking, frames, count);
	for (unsigned int i = 0; i < count; i++)
		frames[i]->port = device->port.number;
	deliver(station, frames, count);
	return true;
}

static bool poll_lane(struct station *station, struct lane *lane)
{
	struct rte_mbuf *frames[LANE_SLOTS];
	unsigned int count = lane->looped.count;
	bool left_over = lane->outgoing.count > 0;

	if (left_over)
		transmit(station, lane);
	if (count == 0)
		return left_over;
	/* The receiver may loop more frames back. */
	memcpy(frames, lane->looped.frames, count * sizeof(struct rte_mbuf *));
	lane->looped.count = lane->looped_bytes = 0;
	counter_add(&port_frames_looped, count);
	observe(lane->device, FRAME_LOOPED, frames, count);
	return deliver(station, frames, count);
}

static bool poll_station(struct poller *poller)
{
	struct station *station = container_of(poller, struct station, poller);
	struct rte_mbuf *frames[BURST];
	bool worked = deliver(
		station, frames,
		rte_ring_sc_dequeue_burst(station->handed_to_us, (void **)frames, BURST, NULL));

	for (unsigned int i = 0; i < port_count(); i++)
		worked |= poll_lane(station, &station->lanes[i]);
	for (unsigned int i = 0; i < station->queue_count; i++)
		worked |= poll_queue(station, &station->queues[i]);
	return worked;
}

static void set_queue_asleep(struct receive_queue *queue, bool asleep)
{
	struct ethdev *device = queue->device;

	if (!receive_queue_enter(device, queue->number))
		return;
	/* The driver closed the old descriptor, which took it out of the core's set. */
	if (queue->start != device->starts) {
		queue->start = device->starts;
		queue->wakeup.fd = device->queues[queue->number].wakeup_fd;
		if (queue->wakeup.fd >= 0)
			core_watch(&queue->wakeup, EPOLLIN | EPOLLET);
	}
	if (device->has_interrupts && asleep)
		rte_eth_dev_rx_intr_enable(device->id, queue->number);
	else if (device->has_interrupts)
		rte_eth_dev_rx_intr_disable(device->id, queue->number);
	receive_queue_leave(device, queue->number);
}

static bool set_station_asleep(struct poller *poller, bool asleep)
{
	struct station *station = container_of(poller, struct station, poller);
	bool wakeable = true;

	for (unsigned int i = 0; i < station->queue_count; i++) {
		set_queue_asleep(&station->queues[i], asleep);
		/* Drivers can miss an interrupt, so those only cut a nap short. */
		wakeable &= station->queues[i].device->kind == PORT_AF_PACKET;
	}
	return wakeable;
}

/* Waking was all: the watch is edge-triggered, so the descriptor need not be read. */
static void queue_woke(struct watch *watch __rte_unused, uint32_t events __rte_unused)
{
}

static void join_core(struct task *task)
{
	core_add_poller(&container_of(task, struct station, join)->poller);
}

static struct station *create_station(unsigned int number)
{
	size_t ring_bytes = rte_ring_get_memsize(HANDOVER_SLOTS);
	size_t ring_offset = RTE_CACHE_LINE_ROUNDUP(sizeof(struct station));
	struct station *station = aligned_alloc(RTE_CACHE_LINE_SIZE, ring_offset + ring_bytes);

	if (!station)
		return NULL;
	*station = (struct station){
		.poller = { .poll = poll_station, .set_asleep = set_station_asleep },
		.handed_to_us = RTE_PTR_ADD(station, ring_offset),
		.handover_lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
	};
	rte_ring_init(station->handed_to_us, "handover", HANDOVER_SLOTS,
		      RING_F_SP_ENQ | RING_F_SC_DEQ);
	for (unsigned int i = 0; i < port_count(); i++) {
		station->lanes[i].device = ethdev_of(port_at(i));
		station->lanes[i].queue = number % station->lanes[i].device->queue_count;
	}
	return station;
}

static void install_station(struct core *core, struct station *station)
{
	stations[core_index(core)] = station;
	core_post(core, &station->join, join_core);
}

bool lanes_add_core(struct core *core)
{
	if (station_at(core_index(core)))
		return true;

	struct station *station = create_station(core_index(core));

	if (station)
		install_station(core, station);
	return station != NULL;
}

/* The receive queues of all ports are dealt out to the poll cores in turn. */
static void take_share_of_queues(struct station *station, unsigned int number)
{
	unsigned int dealt = 0;

	for (unsigned int i = 0; i < port_count(); i++) {
		struct ethdev *device = ethdev_of(port_at(i));

		for (uint16_t queue = 0; queue < device->queue_count; queue++)
			if (dealt++ % poll_core_count() == number)
				station->queues[station->queue_count++] = (struct receive_queue){
					.wakeup = { -1, queue_woke },
					.device = device,
					.number = queue,
				};
	}
}

int lanes_start(void)
{
	for (unsigned int number = 0; number < poll_core_count(); number++) {
		struct station *station = create_station(number);

		if (!station)
			return error_set("out of memory");
		take_share_of_queues(station, number);
		install_station(poll_core(number), station);
	}
	return lanes_add_core(control_core()) ? 0 : error_set("out of memory");
}

void lanes_stop(void)
{
	for (unsigned int index = 0; index < CORES_MAX; index++) {
		struct station *station = atomic_exchange(&stations[index], NULL);
		void *frame;

		if (!station)
			continue;
		timer_cancel(&station->reclaim);
		while (rte_ring_sc_dequeue(station->handed_to_us, &frame) == 0)
			rte_pktmbuf_free(frame);
		for (struct lane *lane = station->lanes; lane < station->lanes + PORTS_MAX;
		     lane++) {
			drop_frames(lane->outgoing.frames, lane->outgoing.count);
			drop_frames(lane->looped.frames, lane->looped.count);
		}
		free(station);
	}
	receive = drop_frames;
}
