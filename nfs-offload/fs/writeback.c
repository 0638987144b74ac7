#include "nfs-offload/fs/writeback.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "nfs-offload/cache/cache.h"
#include "nfs-offload/cache/disk.h"
#include "nfs-offload/cache/share.h"
#include "nfs-offload/cache/transfer.h"
#include "nfs-offload/fs/attr.h"
#include "nfs-offload/fs/identity.h"
#include "nfs-offload/fs/watch.h"

COUNTER(nfs_writeback_failures, "Write-backs and syncs that failed")
COUNTER(nfs_disk_syncs, "Files synced")

#define DIRTY_AGE_MAX (4 * SECOND)

/* Few enough to leave workers for clients' calls. */
enum { FLUSHERS = 2 };
/* Other clients' reads and syncs wait for a batch, so it is a slice while there are any. */
enum { BATCH_PAGES_MAX = 4096, SLICE_PAGES = 128 };

/* One pass over a file's dirty pages. */
struct store {
	struct inode *inode;
	struct backing_file file;
	struct batch batch;
	/* The pages that are left, and how many writes they complete. */
	uint64_t next, end, writes;
	uint32_t owner;
	unsigned int share;
	bool keep_set_id, failed;
};

struct flusher {
	struct job job;
	/* NULL while it is idle. */
	struct inode *inode;
	struct store store;
	bool sync, paused;
	int status;
};

static struct {
	pthread_mutex_t lock;
	/* Each has a reference. */
	TAILQ_HEAD(, inode) inodes;
	size_t count;
	struct flusher flushers[FLUSHERS];
	atomic_uint running;
	atomic_bool draining;
	atomic_int drain_error;
} dirty = { .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
	    .inodes = TAILQ_HEAD_INITIALIZER(dirty.inodes) };

/* Dirty files cannot be closed, so they must not use up the descriptors. */
static size_t dirty_files_max(void)
{
	return inodes_descriptor_budget() / 4;
}

bool writeback_schedule(struct inode *inode)
{
	inode->writes++;
	if (likely(inode->on_dirty_list))
		return true;
	inode->on_dirty_list = true;
	inode_get(inode);
	pthread_mutex_lock(&dirty.lock);
	inode->dirty_since = core_now();
	TAILQ_INSERT_TAIL(&dirty.inodes, inode, dirty_link);
	bool has_room = ++dirty.count <= dirty_files_max();

	pthread_mutex_unlock(&dirty.lock);
	return has_room;
}

/* With the lock, and another reference. */
static void unschedule_if_done(struct inode *inode)
{
	if (inode_is_gone(inode)) {
		file_cache_clear(&inode->cache);
		inode->stored_writes = inode->synced_writes = inode->writes;
	}
	if (!inode->on_dirty_list || inode->synced_writes != inode->writes)
		return;
	inode->on_dirty_list = false;
	pthread_mutex_lock(&dirty.lock);
	TAILQ_REMOVE(&dirty.inodes, inode, dirty_link);
	dirty.count--;
	pthread_mutex_unlock(&dirty.lock);
	inode_put(inode);
}

void writeback_forget(struct inode *inode)
{
	inode_lock(inode);
	if (!inode->busy)
		unschedule_if_done(inode);
	inode_unlock(inode);
}

void writeback_end_turn(struct inode *inode)
{
	inode_lock(inode);
	inode->busy = inode->fenced = false;
	unschedule_if_done(inode);
	inode_wake(inode);
	inode_unlock(inode);
}

/* With the lock. */
static void record_failure(struct inode *inode, int error)
{
	count(&nfs_writeback_failures);
	log_event("cannot write inode %" PRIu64 " of device %u:%u: %s", inode->attr.id.inode,
		  major(inode->attr.id.device), minor(inode->attr.id.device), strerror(-error));
	file_cache_lose(&inode->cache);
	inode->error = error == -ENOSPC || error == -EDQUOT || error == -EFBIG ? error : -EIO;
	inode->failures++;
	inode->write_through = true;
	dirty.drain_error = error;
}

/* `open_error` fails every page. Returns false if none was left. */
static bool store_batch(struct store *store, size_t room, int open_error)
{
	struct inode *inode = store->inode;
	struct batch *batch = &store->batch;

	inode_lock(inode);
	batch->count = file_cache_collect(&inode->cache, &store->next, store->end, batch->pages,
					  MIN(room, batch->room));
	inode_unlock(inode);
	if (!batch->count)
		return false;
	int error = open_error ?: transfer_out(&store->file, batch);

	for (size_t i = 0; open_error && i < batch->count; i++)
		batch->pages[i].failed = true;
	inode_lock(inode);
	if (error)
		record_failure(inode, error);
	store->failed |= error != 0;
	file_cache_stored(&inode->cache, batch->pages, batch->count);
	inode_unlock(inode);
	cache_cleaned();
	return true;
}

/* Returns true if it has stopped after a slice, to make way for other clients. */
static bool store_pages(struct store *store)
{
	int open_error = MIN(store->file.buffered, 0)
				 ?: identity_assume_writer(store->owner, store->keep_set_id);
	bool makes_way, more;

	do {
		makes_way = share_has_rival(store->share);
		more = store_batch(store, makes_way ? SLICE_PAGES : BATCH_PAGES_MAX, open_error);
	} while (more && !makes_way);
	identity_restore();
	return more && store->next < store->end;
}

/* Gives the file the mtime that clients saw, unless another program has changed it meanwhile. */
static void settle_times(struct inode *inode, bool stored)
{
	watch_catch_up();
	inode_lock(inode);
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, inode->attr.mtime };
	bool disturbed = inode->disturbed;

	inode_unlock(inode);
	if (!disturbed)
		futimens(inode->read_fd, times);
	inode_lock(inode);
	/* Pages that were dirty when the other program wrote may be older than its bytes. */
	if (inode->disturbed || !inode->watched)
		file_cache_invalidate(&inode->cache, 0, UINT64_MAX);
	inode_look(inode, stored ? CHANGED_BY_WRITEBACK : CHANGED_BY_US);
	inode->own_change = false;
	inode->mtime_pending = inode->cache.dirty_pages;
	inode->write_through &= !stored;
	inode_unlock(inode);
}

static bool passes_soon(int error)
{
	return !dirty.draining &&
	       (error == -EAGAIN || error == -EMFILE || error == -ENFILE || error == -ENOMEM);
}

static void close_store(struct store *store)
{
	batch_destroy(&store->batch);
	if (store->file.direct >= 0)
		close(store->file.direct);
	if (store->file.buffered >= 0)
		close(store->file.buffered);
}

/* Returns 1 if there are pages to store and all is ready for them, 0 if not, or -EAGAIN. */
static int open_store(struct store *store, struct inode *inode)
{
	inode_lock(inode);
	size_t pages = inode->cache.dirty_pages;
	int view = inode->writer_fd;
	bool direct = inode->has_direct_io && inode->attr.size >= PAGE_BYTES;

	if (!pages)
		inode->stored_writes = inode->writes;
	inode_unlock(inode);
	if (!pages)
		return 0;

	int read_fd = inode_read_fd(inode);

	/* Closed again at once, because a file that is open for writing cannot be run. */
	*store = (struct store){ .inode = inode,
				 .file = { read_fd < 0 ? read_fd : reopen(view, O_WRONLY), -1 } };
	if (passes_soon(store->file.buffered))
		return -EAGAIN;
	if (direct)
		store->file.direct = reopen(view, O_WRONLY | O_DIRECT);
	/* Without O_NONBLOCK, or on some file systems io_uring fails what would have to wait. */
	if (store->file.direct >= 0)
		fcntl(store->file.direct, F_SETFL, O_DIRECT);
	watch_add(inode, read_fd);
	/* Small batches in a small cache, so that writers get room while the rest is written. */
	if (batch_create(&store->batch,
			 MIN(MIN(pages, cache_page_count() / 4), (size_t)BATCH_PAGES_MAX)))
		return 1;
	close_store(store);
	return -EAGAIN;
}

/* Returns as `open_store` does. */
static int begin_store(struct store *store, struct inode *inode)
{
	int status = open_store(store, inode);

	if (status <= 0)
		return status;
	inode_refresh(inode);
	inode_lock(inode);
	store->writes = inode->writes;
	/* A writer that keeps extending the file must not keep this turn going. */
	store->end = howmany(file_cache_dirty_end(&inode->cache), PAGE_BYTES);
	store->owner = inode->attr.uid;
	store->share = share_of(&inode->writer);
	store->keep_set_id = !inode->user_wrote;
	inode->own_change = true;
	inode->appended = 0;
	inode->disturbed = inode->user_wrote = false;
	inode_unlock(inode);
	return status;
}

static void end_store(struct store *store)
{
	settle_times(store->inode, !store->failed);
	store->inode->stored_writes = store->writes;
	close_store(store);
}

int writeback_store(struct inode *inode)
{
	struct store store;
	int status = begin_store(&store, inode);

	if (status <= 0)
		return status;
	while (store_pages(&store))
		continue;
	end_store(&store);
	return 0;
}

int writeback_sync(struct inode *inode)
{
	/*
	 * This descriptor was open before the pages were written, so it misses none of their
	 * errors.
	 */
	int fd = inode_read_fd(inode);

	if (passes_soon(fd))
		return -EAGAIN;
	int status = fd < 0 ? fd : disk->sync(fd);

	count(&nfs_disk_syncs);
	inode_lock(inode);
	if (status) {
		/* A later sync that succeeds proves nothing, so clients must send it all again. */
		record_failure(inode, status);
		status = inode->error;
		file_cache_invalidate(&inode->cache, 0, UINT64_MAX);
		inode_look(inode, CHANGED_BY_US);
	}
	inode->synced_writes = inode->stored_writes;
	inode_unlock(inode);
	return status;
}

static void flush(struct job *job)
{
	struct flusher *flusher = container_of(job, struct flusher, job);

	if (!flusher->paused)
		flusher->status = begin_store(&flusher->store, flusher->inode);
	if (flusher->status > 0) {
		flusher->paused = store_pages(&flusher->store);
		if (flusher->paused)
			return;
		end_store(&flusher->store);
		flusher->status = 0;
	}
	if (flusher->status == 0 && flusher->sync)
		flusher->status = writeback_sync(flusher->inode);
	writeback_end_turn(flusher->inode);
	inode_put(flusher->inode);
}

static void flushed(struct job *job)
{
	struct flusher *flusher = container_of(job, struct flusher, job);
	bool go_on = flusher->status != -EAGAIN;

	/* It keeps the file's turn, and goes behind the jobs that wait for a worker. */
	if (flusher->paused) {
		job_submit(job, flush, flushed);
		return;
	}
	pthread_mutex_lock(&dirty.lock);
	flusher->inode = NULL;
	pthread_mutex_unlock(&dirty.lock);
	if (go_on)
		writeback_kick();
	dirty.running--;
}

/* With the list's lock. Takes the inode's turn, if it needs write-back and nobody else has that. */
static bool take_if_needed(struct inode *inode, bool due, bool short_of_pages)
{
	if (pthread_mutex_trylock(&inode->cache.index.lock))
		return false;
	bool early = short_of_pages || writeback_should_stream(inode);
	bool taken = !inode->busy && (due || (early && inode->cache.dirty_pages));

	if (taken) {
		inode->busy = true;
		inode_get(inode);
	}
	inode_unlock(inode);
	return taken;
}

/*
 * With the list's lock. Finds work for an idle flusher. The list turns like a clock, so that files
 * which only wait for their sync are not passed again for every file that is stored.
 */
static bool assign(struct flusher *flusher)
{
	bool all_due = dirty.draining || dirty.count > dirty_files_max() / 2;
	bool short_of_pages = cache_is_short();

	for (size_t left = dirty.count; left; left--) {
		struct inode *inode = TAILQ_FIRST(&dirty.inodes);
		bool due = all_due || core_now() >= inode->dirty_since + DIRTY_AGE_MAX;

		TAILQ_REMOVE(&dirty.inodes, inode, dirty_link);
		TAILQ_INSERT_TAIL(&dirty.inodes, inode, dirty_link);
		if (!take_if_needed(inode, due, short_of_pages))
			continue;
		if (due)
			inode->dirty_since = core_now();
		*flusher = (struct flusher){ .inode = inode, .sync = due };
		return true;
	}
	return false;
}

void writeback_kick(void)
{
	pthread_mutex_lock(&dirty.lock);
	for (struct flusher *flusher = dirty.flushers; flusher < &dirty.flushers[FLUSHERS];
	     flusher++) {
		if (flusher->inode)
			continue;
		if (!assign(flusher))
			break;
		dirty.running++;
		job_submit(&flusher->job, flush, flushed);
	}
	pthread_mutex_unlock(&dirty.lock);
}

void writeback_nudge(void)
{
	if (!dirty.running)
		writeback_kick();
}

void writeback_set_draining(bool draining)
{
	dirty.drain_error = 0;
	dirty.draining = draining;
}

bool writeback_is_idle(void)
{
	pthread_mutex_lock(&dirty.lock);
	bool idle = !dirty.count && !dirty.running;

	pthread_mutex_unlock(&dirty.lock);
	return idle;
}

int writeback_drain_error(void)
{
	return dirty.drain_error;
}
