#include "nfs-offload/cache/disk.h"

#include <errno.h>
#include <liburing.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "dataplane/log.h"

enum { QUEUE_DEPTH = 128 };

struct ring {
	struct io_uring uring;
	SLIST_ENTRY(ring) link;
};

static pthread_mutex_t rings_lock = PTHREAD_MUTEX_INITIALIZER;
static SLIST_HEAD(, ring) idle_rings;

static struct ring *ring_take(void)
{
	pthread_mutex_lock(&rings_lock);
	struct ring *ring = SLIST_FIRST(&idle_rings);

	if (ring)
		SLIST_REMOVE_HEAD(&idle_rings, link);
	pthread_mutex_unlock(&rings_lock);
	if (ring)
		return ring;
	ring = malloc(sizeof(*ring));
	if (ring && io_uring_queue_init(QUEUE_DEPTH, &ring->uring, 0) == 0)
		return ring;
	free(ring);
	return NULL;
}

static void ring_give(struct ring *ring)
{
	pthread_mutex_lock(&rings_lock);
	SLIST_INSERT_HEAD(&idle_rings, ring, link);
	pthread_mutex_unlock(&rings_lock);
}

static void ring_destroy(struct ring *ring)
{
	io_uring_queue_exit(&ring->uring);
	free(ring);
}

void disk_trim(void)
{
	struct ring *ring;

	while ((ring = SLIST_FIRST(&idle_rings))) {
		SLIST_REMOVE_HEAD(&idle_rings, link);
		ring_destroy(ring);
	}
}

static void real_read(int fd, struct disk_transfer *transfer)
{
	ssize_t moved = TEMP_FAILURE_RETRY(
		preadv(fd, transfer->pieces, (int)transfer->piece_count, (off_t)transfer->offset));

	transfer->result = moved < 0 ? -errno : moved;
}

static void write_one(int fd, struct disk_transfer *transfer)
{
	ssize_t moved = TEMP_FAILURE_RETRY(
		pwritev(fd, transfer->pieces, (int)transfer->piece_count, (off_t)transfer->offset));

	transfer->result = moved < 0 ? -errno : moved;
}

/* Returns how many writes have completed since the last time. */
static size_t reap(struct io_uring *uring)
{
	struct io_uring_cqe *completion;
	size_t count = 0;

	for (; io_uring_peek_cqe(uring, &completion) == 0; count++) {
		struct disk_transfer *transfer = io_uring_cqe_get_data(completion);

		transfer->result = completion->res;
		io_uring_cqe_seen(uring, completion);
	}
	return count;
}

/* Returns how many of the first transfers have a result: all, unless the ring has failed. */
static size_t write_queued(struct io_uring *uring, int fd, struct disk_transfer *transfers,
			   size_t count)
{
	size_t queued = 0, finished = 0;

	for (; finished < count; finished += reap(uring)) {
		for (; queued < count && queued - finished < QUEUE_DEPTH; queued++) {
			struct io_uring_sqe *entry = io_uring_get_sqe(uring);
			struct disk_transfer *transfer = &transfers[queued];

			io_uring_prep_writev(entry, fd, transfer->pieces, transfer->piece_count,
					     transfer->offset);
			io_uring_sqe_set_data(entry, transfer);
		}
		int status = io_uring_submit_and_wait(uring, (queued - finished + 3) / 4);

		if (status < 0 && status != -EINTR) {
			log_event("io_uring is refusing writes: %s", strerror(-status));
			break;
		}
	}
	/* The kernel holds the pages of each write that it took, until that completes. */
	for (; finished < queued - io_uring_sq_ready(uring); finished += reap(uring))
		usleep(1000);
	return finished;
}

static void real_write(int fd, struct disk_transfer *transfers, size_t count)
{
	/* Containers often forbid io_uring. */
	struct ring *ring = count > 1 ? ring_take() : NULL;
	size_t done = ring ? write_queued(&ring->uring, fd, transfers, count) : 0;

	/* A ring that failed still has entries, which its next user would submit. */
	if (ring && done < count)
		ring_destroy(ring);
	else if (ring)
		ring_give(ring);
	for (; done < count; done++)
		write_one(fd, &transfers[done]);
}

static int real_sync(int fd)
{
	return TEMP_FAILURE_RETRY(fsync(fd)) ? -errno : 0;
}

const struct disk real_disk = { .read = real_read, .write = real_write, .sync = real_sync };
const struct disk *disk = &real_disk;
