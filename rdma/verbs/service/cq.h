/* An application's completion queues. */
#pragma once

#include "rdma/verbs/service/channel.h"

struct app_cq {
	struct object object;
	struct ring ring;
	/* `ring.next` may reach this before the consumer's progress has to be read again. */
	uint32_t known_end;
	/* The count of entries up to the last one that was solicited or an error. */
	uint32_t solicited_end;
	bool overrun, is_unannounced;
	struct cq_signals *signals;
	/* The first may be NULL. */
	struct channel *channel, *async_channel;
	STAILQ_ENTRY(app_cq) announce_link;
};

command_step cq_create, cq_resize;
void cq_destroy(struct object *object);

/* Reads the consumer's progress. Returns false, and reports an overrun, if the ring is full. */
bool cq_find_room(struct app_cq *cq);
/* Notifies the channels of CQs that are armed for what they have got since the last call. */
void cqs_announce(struct application *app);

/* The entry to fill in before `cq_publish`, or NULL after an overrun. */
static inline struct completion_entry *cq_reserve(struct app_cq *cq)
{
	if (unlikely(cq->ring.next == cq->known_end) && !cq_find_room(cq))
		return NULL;
	return ring_entry(&cq->ring, cq->ring.next);
}

static inline void cq_publish(struct app_cq *cq, bool solicited)
{
	ring_stamp(&cq->ring, cq->ring.next++);
	if (!cq->channel)
		return;
	if (solicited)
		cq->solicited_end = cq->ring.next;
	if (!cq->is_unannounced) {
		cq->is_unannounced = true;
		STAILQ_INSERT_TAIL(&cq->object.app->unannounced, cq, announce_link);
	}
}
