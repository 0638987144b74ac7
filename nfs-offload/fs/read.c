/* READ: from the cache, from the disk into it, and ahead of a client that reads in order. */
#include "nfs-offload/fs/read.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "nfs-offload/cache/transfer.h"
#include "nfs-offload/cache/warm.h"
#include "nfs-offload/fs/op.h"
#include "nfs-offload/fs/watch.h"

COUNTER(nfs_cache_hits, "Reads served from the cache")
COUNTER(nfs_cache_misses, "Reads that went to the disk")
COUNTER(nfs_read_ahead_pages, "Pages read before a client asked for them")

static_assert((int)FS_IO_PAGES_MAX <= (int)RUN_PAGES_MAX, "a read is one fill");

enum {
	/* Shorter reads go through the kernel's cache, where small files often are already. */
	DIRECT_READ_PAGES_MIN = 64,
	/* A client's parallel reads arrive out of order by up to this many of their size. */
	STREAM_SLACK = 16,
	STREAK_MIN = 3,
	AHEAD_CHUNK_PAGES = 256,
	AHEAD_PAGES_MAX = 32 * AHEAD_CHUNK_PAGES,
	/* Few enough to leave workers for clients' calls. */
	AHEAD_JOBS_MAX = 4,
};

struct read_ahead {
	struct job job;
	struct inode *inode;
	struct fill fill;
	struct page *pages[AHEAD_CHUNK_PAGES];
};

static atomic_uint ahead_jobs;

bool read_ahead_is_idle(void)
{
	return ahead_jobs == 0;
}

/* What lay past the end of the file is a hole only if no local program has cut it off. */
static void notice_truncation(struct inode *inode, int fd)
{
	struct stat stat;

	inode_lock(inode);
	if (!inode->fenced && stat_fd(fd, &stat) == 0 && (uint64_t)stat.st_size < inode->stamp.size)
		inode_look(inode, CHANGED_OUTSIDE);
	inode_unlock(inode);
}

/* On a worker. Ends the fill, and returns 0 or a negative errno. */
static int run_fill(struct inode *inode, struct fill *fill)
{
	struct backing_file file = { inode_read_fd(inode), -1 };
	int status = MIN(file.buffered, 0);

	if (status == 0) {
		watch_add(inode, file.buffered);
		if (inode->has_direct_io && fill->count >= DIRECT_READ_PAGES_MIN)
			file.direct = reopen(file.buffered, O_RDONLY | O_DIRECT);
		status = transfer_in(&file, fill);
		notice_truncation(inode, file.buffered);
	}
	if (file.direct >= 0)
		close(file.direct);
	inode_lock(inode);
	fill->spoiled |= status != 0;
	if (!file_cache_end_fill(&inode->cache, fill))
		pages_put(fill->pages, fill->count);
	inode_wake(inode);
	inode_unlock(inode);
	return status;
}

static void fill_ahead(struct job *job)
{
	struct read_ahead *ahead = container_of(job, struct read_ahead, job);

	run_fill(ahead->inode, &ahead->fill);
	if (!ahead->fill.spoiled)
		pages_put(ahead->pages, ahead->fill.count);
	inode_put(ahead->inode);
}

static void filled_ahead(struct job *job)
{
	free(container_of(job, struct read_ahead, job));
	ahead_jobs--;
}

static void start_read_ahead(struct inode *inode, uint64_t first, unsigned int count)
{
	struct read_ahead *ahead = malloc(sizeof(*ahead));

	if (!ahead || !cache_take(ahead->pages, count, NULL)) {
		free(ahead);
		return;
	}
	ahead->inode = inode;
	ahead->fill = (struct fill){ .first = first, .count = count, .pages = ahead->pages };
	inode_lock(inode);
	bool begun = !inode->fenced;

	if (begun)
		file_cache_begin_fill(&inode->cache, &ahead->fill);
	inode_unlock(inode);
	if (!begun) {
		pages_put(ahead->pages, count);
		free(ahead);
		return;
	}
	inode_get(inode);
	ahead_jobs++;
	counter_add(&nfs_read_ahead_pages, count);
	job_submit(&ahead->job, fill_ahead, filled_ahead);
}

/* With the lock. Returns whether the file is being read in order. */
static bool follow_stream(struct read_stream *stream, uint64_t offset, uint64_t length)
{
	uint64_t slack = STREAM_SLACK * length;

	if (offset + slack < stream->end || offset > stream->end + slack) {
		*stream = (struct read_stream){ .end = offset + length };
		return false;
	}
	stream->end = MAX(stream->end, offset + length);
	stream->streak += stream->streak < AHEAD_PAGES_MAX;
	return stream->streak >= STREAK_MIN;
}

/* With the lock. Finds the next chunk that a stream of `length`-byte reads is about to miss. */
static unsigned int next_chunk(struct inode *inode, uint64_t length, uint64_t *first)
{
	struct read_stream *stream = &inode->stream;
	uint64_t reached = stream->end / PAGE_BYTES;
	uint64_t window = MIN(2 * (stream->streak * length / PAGE_BYTES + 1),
			      MIN(cache_page_count() / 8, (size_t)AHEAD_PAGES_MAX));
	uint64_t file_end = RTE_ALIGN_CEIL(inode->attr.size, PAGE_BYTES) / PAGE_BYTES;
	uint64_t chunk = MIN(window / 2, (uint64_t)AHEAD_CHUNK_PAGES);

	stream->ahead = MAX(stream->ahead, reached);
	while (stream->ahead + chunk <= reached + window && stream->ahead < file_end) {
		unsigned int count = MIN(chunk, file_end - stream->ahead);

		*first = stream->ahead;
		stream->ahead += count;
		if (!file_cache_has(&inode->cache, *first, count) &&
		    !file_cache_is_filling(&inode->cache, *first, count))
			return count;
	}
	return 0;
}

static void read_ahead(struct inode *inode, uint64_t length)
{
	while (ahead_jobs < AHEAD_JOBS_MAX) {
		uint64_t first;

		inode_lock(inode);
		unsigned int count = next_chunk(inode, length, &first);

		inode_unlock(inode);
		if (!count)
			break;
		start_read_ahead(inode, first, count);
	}
}

/*
 * With the lock. Sets the results for the file as it is now, and returns how many pages it takes.
 */
static unsigned int measure(struct fs_call *call)
{
	const struct op *op = op_of(call);
	uint64_t size = inode_of(call)->attr.size;
	uint64_t left = size > op->data.offset ? size - op->data.offset : 0;

	call->length = MIN(op->data.length, left);
	call->eof = op->data.length >= left;
	attr_of_inode(target_of(call)->folder, inode_of(call), &call->attr);
	return fs_page_count(op->data.offset, call->length);
}

static int read_cached(struct fs_call *call);

static int read_disk(struct fs_call *call)
{
	return run_fill(inode_of(call), &op_of(call)->fill);
}

static int filled(struct fs_call *call)
{
	return op_of(call)->fill.spoiled ? read_cached(call) : 0;
}

static int begin_fill(struct fs_call *call)
{
	struct fill *fill = &op_of(call)->fill;
	struct inode *inode = inode_of(call);

	inode_lock(inode);
	/* The pages may have been a while in coming. */
	if (inode->fenced || measure(call) != fill->count) {
		inode_unlock(inode);
		pages_put(fill->pages, fill->count);
		return read_cached(call);
	}
	file_cache_begin_fill(&inode->cache, fill);
	inode_unlock(inode);
	count(&nfs_cache_misses);
	return op_block(call, read_disk, filled);
}

/* With the lock, which it releases. */
static inline int read_locked(struct fs_call *call)
{
	struct op *op = op_of(call);
	struct inode *inode = inode_of(call);
	uint64_t first = op->data.offset / PAGE_BYTES;

	if (unlikely(inode_is_gone(inode))) {
		inode_unlock(inode);
		return -ESTALE;
	}
	if (unlikely(inode->fenced))
		return op_wait_and_unlock(call, inode, read_cached);
	unsigned int pages = measure(call);

	if (likely(file_cache_get(&inode->cache, first, pages, op->data.pages))) {
		inode_unlock(inode);
		count(&nfs_cache_hits);
		return 0;
	}
	if (file_cache_is_filling(&inode->cache, first, pages))
		return op_wait_and_unlock(call, inode, read_cached);
	inode_unlock(inode);
	op->fill.first = first;
	op->fill.count = pages;
	op->fill.pages = op->data.pages;
	return op_take_pages(call, op->data.pages, pages, NULL, begin_fill);
}

static int read_cached(struct fs_call *call)
{
	inode_lock(inode_of(call));
	return read_locked(call);
}

static int prefetch_page(struct fs_call *call)
{
	const struct op *op = op_of(call);
	uint64_t first = op->data.offset / PAGE_BYTES;
	uint64_t last = (op->data.offset + op->data.length - 1) / PAGE_BYTES;
	struct inode *inode = inode_of(call);

	inode_lock(inode);
	warm_descriptor(&inode->cache, first);
	if (last != first)
		warm_descriptor(&inode->cache, last);
	inode_unlock(inode);
	return op_yield(call, read_cached);
}

/*
 * With the lock, which it releases. Finding a page at random takes two dependent trips to memory.
 * The reads of a burst take each step together, so that they wait for memory side by side.
 */
static int read_with_burst(struct fs_call *call)
{
	struct inode *inode = inode_of(call);

	warm_slot(&inode->cache, op_of(call)->data.offset / PAGE_BYTES);
	inode_unlock(inode);
	return op_yield(call, prefetch_page);
}

static bool follows_another_read(void)
{
	static __thread uint64_t last_turn;
	bool follows = last_turn == core_now();

	last_turn = core_now();
	return follows;
}

static int start_read(struct fs_call *call)
{
	const struct op *op = op_of(call);
	struct inode *inode = inode_of(call);
	uint64_t length = op->data.length;
	int status = target_may_read(target_of(call), call);

	if (status)
		return status;
	inode_lock(inode);
	bool in_order = op->data.offset < inode->attr.size &&
			follow_stream(&inode->stream, op->data.offset, length);

	if (!in_order)
		return follows_another_read() ? read_with_burst(call) : read_locked(call);
	status = read_locked(call);
	read_ahead(inode, length);
	return status;
}

int fs_read(struct fs_call *call, const struct fs_handle *file, uint64_t offset, uint32_t length,
	    struct page **pages)
{
	struct op *op = op_begin(call);

	op->data.offset = offset;
	op->data.length = MIN(length, (uint32_t)FS_IO_MAX);
	op->data.pages = pages;
	return op_run(call, file, NEED_RIGHTS, start_read);
}
