/*
 * Keeps the cores out of a driver while its queues are torn down or rebuilt. Sending looks at
 * `pauses` under the queue's lock. Receiving takes no lock and no fence: whoever pauses pays for
 * both sides, with membarrier(2).
 */
#pragma once

#include "dataplane/ethdev.h"

/* Any thread. Returns once no core is inside the driver. Pauses nest. */
void ethdev_pause(struct ethdev *device);
void ethdev_resume(struct ethdev *device);

static inline bool ethdev_is_paused(const struct ethdev *device)
{
	return atomic_load_explicit(&device->pauses, memory_order_acquire) > 0;
}

static inline void receive_queue_leave(struct ethdev *device, uint16_t queue)
{
	atomic_store_explicit(&device->queues[queue].receiving, false, memory_order_release);
}

/* For the core that polls `queue`. If it returns true, use the driver and then leave. */
static inline bool receive_queue_enter(struct ethdev *device, uint16_t queue)
{
	atomic_store_explicit(&device->queues[queue].receiving, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(!ethdev_is_paused(device)))
		return true;
	receive_queue_leave(device, queue);
	return false;
}
