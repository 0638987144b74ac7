#include "dataplane/pause.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

/* While the process has one thread, this is instant. */
__attribute__((constructor)) static void register_for_barriers(void)
{
	syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
}

void ethdev_pause(struct ethdev *device)
{
	device->pauses++;
	syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
	for (uint16_t number = 0; number < device->queue_count; number++) {
		struct ethdev_queue *queue = &device->queues[number];

		pthread_mutex_lock(&queue->send_lock);
		pthread_mutex_unlock(&queue->send_lock);
		while (queue->receiving)
			sched_yield();
	}
}

void ethdev_resume(struct ethdev *device)
{
	device->pauses--;
}
