#include "rdma/verbs/service/cq.h"

#include "dataplane/counter.h"

COUNTER(verbs_cq_overruns, "Completion queues that an application let overflow")

static bool open_entries(struct ring *ring, const struct application *app)
{
	return ring_open(ring, app, &app->request.cq.ring, sizeof(struct completion_entry),
			 CQ_DEPTH_MAX);
}

int cq_create(struct application *app)
{
	const struct cq_request *request = &app->request.cq;
	struct channel *channel = object_requested(app, OBJECT_CHANNEL);
	struct channel *async_channel = object_find(app, OBJECT_CHANNEL, request->async_channel);
	struct cq_signals *signals = arena_at(app, request->signals, sizeof(*signals));
	struct ring ring;

	if ((app->request.handle && !channel) || !async_channel || !signals ||
	    !open_entries(&ring, app))
		return -EINVAL;
	if (!user_charge(app->user, RESOURCE_QUEUE_BYTES, ring_bytes(&ring)))
		return -ENOMEM;

	struct app_cq *cq = object_create(app, OBJECT_CQ, sizeof(*cq));

	if (!cq) {
		user_refund(app->user, RESOURCE_QUEUE_BYTES, ring_bytes(&ring));
		return -ENOMEM;
	}
	cq->ring = ring;
	cq->signals = signals;
	cq->channel = channel;
	cq->async_channel = async_channel;
	if (channel)
		channel->object.users++;
	async_channel->object.users++;
	app->reply.handle = cq->object.handle;
	return 0;
}

static uint32_t entries_waiting(const struct app_cq *cq)
{
	return cq->ring.next - atomic_load_explicit(&cq->signals->consumed, memory_order_acquire);
}

/* Entries keep their numbers, and the library copies those that are waiting. */
int cq_resize(struct application *app)
{
	struct app_cq *cq = object_requested(app, OBJECT_CQ);
	struct ring ring;

	if (!cq || !open_entries(&ring, app) || entries_waiting(cq) > app->request.cq.entries)
		return -EINVAL;
	if (!user_charge(app->user, RESOURCE_QUEUE_BYTES, ring_bytes(&ring)))
		return -ENOMEM;
	user_refund(app->user, RESOURCE_QUEUE_BYTES, ring_bytes(&cq->ring));
	ring.next = cq->ring.next;
	cq->ring = ring;
	cq->known_end = ring.next;
	app->reply.value = ring.next;
	return 0;
}

void cq_destroy(struct object *object)
{
	struct app_cq *cq = (struct app_cq *)object;

	if (cq->is_unannounced)
		cqs_announce(object->app);
	if (cq->channel)
		cq->channel->object.users--;
	cq->async_channel->object.users--;
	user_refund(object->app->user, RESOURCE_QUEUE_BYTES, ring_bytes(&cq->ring));
	object_free(object);
}

bool cq_find_room(struct app_cq *cq)
{
	if (cq->overrun)
		return false;

	uint32_t waiting = entries_waiting(cq);

	if (waiting < ring_depth(&cq->ring)) {
		cq->known_end = cq->ring.next + ring_depth(&cq->ring) - waiting;
		return true;
	}
	cq->overrun = true;
	cq->signals->overrun = true;
	count(&verbs_cq_overruns);
	channel_notify(cq->async_channel, cq->object.handle, IBV_EVENT_CQ_ERR);
	return false;
}

static void announce(struct app_cq *cq)
{
	uint64_t arming = atomic_load_explicit(&cq->signals->arming, memory_order_relaxed);
	uint32_t mode = arming >> 32;
	uint32_t end = mode == ARMED_ANY ? cq->ring.next : cq->solicited_end;

	/* Entries that were polled before the arming are no news. */
	if (mode == ARMED_NOT || end - (uint32_t)arming - 1 >= cq->ring.next - (uint32_t)arming)
		return;
	atomic_store(&cq->signals->arming, 0);
	channel_notify(cq->channel, cq->object.handle, 0);
}

void cqs_announce(struct application *app)
{
	struct app_cq *cq;

	/*
	 * Pairs with the fence after arming: either we see that, or its next poll sees the entry.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	STAILQ_FOREACH(cq, &app->unannounced, announce_link) {
		cq->is_unannounced = false;
		announce(cq);
	}
	STAILQ_INIT(&app->unannounced);
}
