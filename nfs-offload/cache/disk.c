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

void disk_trim(void)
{
	struct ring *ring;

	while ((ring = SLIST_FIRST(&idle_rings))) {
		SLIST_REMOVE_HEAD(&idle_rings, link);
		io_uring_queue_exit(&ring->uring);
		free(ring);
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

/* The kernel holds the pages until each write completes, so there is no giving up early. */
static void write_queued(struct io_uring *uring, int fd, struct disk_transfer *transfers,
			 size_t count)
{
	for (size_t queued = 0, finished = 0; finished < count;) {
		struct io_uring_cqe *completion;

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
			usleep(1000);
		}
		for (; io_uring_peek_cqe(uring, &completion) == 0; finished++) {
			struct disk_transfer *transfer = io_uring_cqe_get_data(completion);

			transfer->result = completion->res;
			io_uring_cqe_seen(uring, completion);
		}
	}
}

static void real_write(int fd, struct disk_transfer *transfers, size_t count)
{
	/* Containers often forbid io_uring. */
	struct ring *ring = count > 1 ? ring_take() : NULL;

	if (ring) {
		write_queued(&ring->uring, fd, transfers, count);
		ring_give(ring);
		return;
	}
	for (size_t i = 0; i < count; i++)
		write_one(fd, &transfers[i]);
}

static int real_sync(int fd)
{
	return TEMP_FAILURE_RETRY(fsync(fd)) ? -errno : 0;
}

const struct disk real_disk = { .read = real_read, .write = real_write, .sync = real_sync };
const struct disk *disk = &real_disk;
