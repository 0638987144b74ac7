#include "nfs-offload/fs/inode.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rte_jhash.h>

#include "dataplane/log.h"
#include "nfs-offload/cache/cache.h"
#include "nfs-offload/fs/watch.h"

enum { INODES_MIN = 1 << 16, DESCRIPTORS_MAX = 1 << 18 };

LIST_HEAD(bucket, inode);
TAILQ_HEAD(inode_queue, inode);

static struct {
	pthread_mutex_t lock;
	struct bucket *buckets;
	size_t bucket_count;
	/* Least recently used first. A closed inode keeps its pages and attributes. */
	struct inode_queue open, closed;
	size_t open_count, closed_count, closed_max;
	atomic_size_t descriptors;
	size_t descriptor_budget;
	uint64_t sweep;
} table = { .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP };

/* What a closed inode leaves behind, because closing a deleted file can take long. */
struct leftovers {
	struct view view;
	int read_fd;
};

int stat_fd(int fd, struct stat *stat)
{
	return (int)syscall(SYS_fstat, fd, stat);
}

struct fd_path fd_path(int fd)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%u", fd & INT32_MAX);
	return path;
}

int reopen(int fd, int flags)
{
	/* O_NONBLOCK: a local program's lease gives EAGAIN instead of holding up a worker. */
	int opened = open(fd_path(fd).text, flags | O_NONBLOCK | O_CLOEXEC);

	return opened < 0 ? -errno : opened;
}

void inode_wake(struct inode *inode)
{
	struct waiter *oldest = NULL, *waiter;

	while ((waiter = inode->waiters)) {
		inode->waiters = waiter->next;
		waiter->next = oldest;
		oldest = waiter;
	}
	while ((waiter = oldest)) {
		oldest = waiter->next;
		core_post(waiter->home, &waiter->task, waiter->run);
	}
}

int inodes_create(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	/* The other half is for connections. */
	table.descriptor_budget = MIN(limit.rlim_cur / 2, (rlim_t)DESCRIPTORS_MAX);
	/* The kernel's table grows now, since each doubling would stall a core for milliseconds. */
	close(fcntl(STDERR_FILENO, F_DUPFD, (int)table.descriptor_budget));
	table.closed_max = MAX(cache_page_count() / 4, (size_t)INODES_MIN);
	table.bucket_count = rte_align64pow2(table.closed_max + table.descriptor_budget);
	table.buckets = calloc(table.bucket_count, sizeof(*table.buckets));
	table.sweep = 1;
	TAILQ_INIT(&table.open);
	TAILQ_INIT(&table.closed);
	return table.buckets ? 0 : error_set("no memory for the table of files");
}

size_t inodes_descriptor_budget(void)
{
	return table.descriptor_budget;
}

size_t inodes_descriptor_count(void)
{
	return table.descriptors;
}

static struct bucket *bucket_of(const struct kernel_handle *file)
{
	uint32_t words[KERNEL_HANDLE_MAX / sizeof(uint32_t)];

	memcpy(words, file->bytes, sizeof(words));
	return &table.buckets[rte_jhash_32b(words, (file->length + 3) / 4, file->type) &
			      (table.bucket_count - 1)];
}

static struct inode *find(const struct export_folder *folder, const struct kernel_handle *file)
{
	struct inode *inode;

	LIST_FOREACH(inode, bucket_of(file), bucket_link)
		if (inode->key.device == folder->device &&
		    kernel_handle_equal(&inode->key.handle, file))
			break;
	return inode;
}

static void mark_used(struct inode *inode)
{
	TAILQ_REMOVE(&table.open, inode, age_link);
	TAILQ_INSERT_TAIL(&table.open, inode, age_link);
	inode->used_at_sweep = table.sweep;
}

/* With the table's lock, which views change under too. */
static int view_fd(const struct inode *inode, int mount_id)
{
	for (const struct view *view = &inode->view; view; view = view->next)
		if (view->mount_id == mount_id)
			return view->fd;
	return -1;
}

struct inode *inode_find_open(const struct export_folder *folder, const struct kernel_handle *file,
			      int *fd)
{
	pthread_mutex_lock(&table.lock);
	struct inode *inode = find(folder, file);

	*fd = inode ? view_fd(inode, folder->mount_id) : -1;
	if (*fd >= 0) {
		inode_get(inode);
		mark_used(inode);
	}
	pthread_mutex_unlock(&table.lock);
	return *fd >= 0 ? inode : NULL;
}

struct inode *inode_find_locked(const struct export_folder *folder,
				const struct kernel_handle *file)
{
	pthread_mutex_lock(&table.lock);
	struct inode *inode = find(folder, file);

	if (inode)
		inode_lock(inode);
	pthread_mutex_unlock(&table.lock);
	return inode;
}

static void visit_if_watched(struct inode *inode, void (*visit)(struct inode *))
{
	inode_lock(inode);
	if (inode->watched)
		visit(inode);
	inode_unlock(inode);
}

void inodes_visit_watched(const struct kernel_handle *file, void (*visit)(struct inode *))
{
	struct inode *inode;

	pthread_mutex_lock(&table.lock);
	if (file) {
		LIST_FOREACH(inode, bucket_of(file), bucket_link)
			if (kernel_handle_equal(&inode->key.handle, file))
				visit_if_watched(inode, visit);
	} else {
		TAILQ_FOREACH(inode, &table.open, age_link)
			visit_if_watched(inode, visit);
	}
	pthread_mutex_unlock(&table.lock);
}

static struct inode *allocate(void)
{
	struct inode *inode = aligned_alloc(_Alignof(struct inode), sizeof(*inode));

	if (!inode)
		return NULL;
	*inode = (struct inode){ .cache.index.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
				 .changing = PTHREAD_MUTEX_INITIALIZER,
				 .view.fd = -1,
				 .read_fd = -1 };
	TAILQ_INSERT_HEAD(&table.closed, inode, age_link);
	table.closed_count++;
	return inode;
}

/* A closed inode for `file`: a new one, or the one that is least worth keeping. */
static struct inode *claim(const struct export_folder *folder, const struct kernel_handle *file)
{
	struct inode *inode = TAILQ_FIRST(&table.closed);

	if (inode && (table.closed_count >= table.closed_max || !inode->attr.links))
		LIST_REMOVE(inode, bucket_link);
	else if (!(inode = allocate()))
		return NULL;
	inode_lock(inode);
	file_cache_clear(&inode->cache);
	inode->attr = (struct fs_attr){ 0 };
	inode->stream = (struct read_stream){ 0 };
	inode->failures_told = inode->failures;
	inode->appended = inode->listings = 0;
	inode->has_direct_io = !folder->is_volatile;
	inode->write_through = inode->mtime_pending = false;
	inode_unlock(inode);
	inode->key = (struct inode_key){ folder->device, *file };
	LIST_INSERT_HEAD(bucket_of(file), inode, bucket_link);
	return inode;
}

static bool add_view(struct inode *inode, int mount_id, int fd)
{
	if (inode->view.fd < 0) {
		inode_lock(inode);
		inode->view = (struct view){ mount_id, fd, NULL };
		inode_unlock(inode);
		TAILQ_REMOVE(&table.closed, inode, age_link);
		TAILQ_INSERT_TAIL(&table.open, inode, age_link);
		table.closed_count--;
		table.open_count++;
	} else {
		struct view *view = malloc(sizeof(*view));

		if (!view)
			return false;
		*view = (struct view){ mount_id, fd, inode->view.next };
		inode->view.next = view;
	}
	table.descriptors++;
	return true;
}

struct inode *inode_adopt(const struct export_folder *folder, const struct kernel_handle *file,
			  int *fd)
{
	int offered = *fd;

	pthread_mutex_lock(&table.lock);
	struct inode *inode = find(folder, file) ?: claim(folder, file);

	*fd = inode ? view_fd(inode, folder->mount_id) : -1;
	if (inode && *fd < 0 && add_view(inode, folder->mount_id, offered))
		*fd = offered;
	if (*fd >= 0) {
		inode_get(inode);
		mark_used(inode);
	}
	pthread_mutex_unlock(&table.lock);
	if (*fd != offered)
		close(offered);
	if (*fd >= 0)
		return inode;
	*fd = -ENOMEM;
	return NULL;
}

/* With the table's lock. */
static bool try_close(struct inode *inode, struct leftovers *leftovers)
{
	if (inode->references || inode->view.fd < 0)
		return false;
	inode_lock(inode);
	/* Whoever takes a reference from here on sees the new epoch and lets go. */
	inode->epoch++;
	bool idle = !inode->references;

	if (idle) {
		*leftovers = (struct leftovers){ inode->view, inode->read_fd };
		watch_remove(inode);
		inode->view = (struct view){ .fd = -1 };
		inode->read_fd = -1;
		TAILQ_REMOVE(&table.open, inode, age_link);
		if (inode->attr.links)
			TAILQ_INSERT_TAIL(&table.closed, inode, age_link);
		else
			TAILQ_INSERT_HEAD(&table.closed, inode, age_link);
		table.open_count--;
		table.closed_count++;
	}
	inode_unlock(inode);
	return idle;
}

static void close_counted(int fd)
{
	if (fd >= 0) {
		close(fd);
		table.descriptors--;
	}
}

static void close_leftovers(struct leftovers *leftovers)
{
	struct view *view;

	while ((view = leftovers->view.next)) {
		leftovers->view.next = view->next;
		close_counted(view->fd);
		free(view);
	}
	close_counted(leftovers->read_fd);
	close_counted(leftovers->view.fd);
}

/* Closes inodes, oldest first, that were last used before `sweep`, down to `descriptors`. */
static void close_oldest(uint64_t sweep, size_t descriptors)
{
	pthread_mutex_lock(&table.lock);
	for (size_t left = table.open_count; left && table.descriptors > descriptors; left--) {
		struct inode *inode = TAILQ_FIRST(&table.open);
		struct leftovers leftovers;

		if (!inode || inode->used_at_sweep >= sweep)
			break;
		if (!try_close(inode, &leftovers)) {
			mark_used(inode);
			continue;
		}
		pthread_mutex_unlock(&table.lock);
		close_leftovers(&leftovers);
		pthread_mutex_lock(&table.lock);
	}
	pthread_mutex_unlock(&table.lock);
}

void inodes_sweep(unsigned int sweeps)
{
	pthread_mutex_lock(&table.lock);
	uint64_t sweep = ++table.sweep;

	pthread_mutex_unlock(&table.lock);
	close_oldest(sweep > sweeps ? sweep - sweeps : 1, 0);
}

void inodes_make_room(void)
{
	if (table.descriptors >= table.descriptor_budget)
		close_oldest(UINT64_MAX, table.descriptor_budget / 16 * 15);
}

static void expire(struct inode *inode)
{
	if (inode->view.fd < 0)
		return;
	TAILQ_REMOVE(&table.open, inode, age_link);
	TAILQ_INSERT_HEAD(&table.open, inode, age_link);
	inode->used_at_sweep = 0;
}

void inode_expire(struct inode *inode)
{
	pthread_mutex_lock(&table.lock);
	expire(inode);
	pthread_mutex_unlock(&table.lock);
}

void inode_put_and_close(struct inode *inode)
{
	struct leftovers leftovers;

	pthread_mutex_lock(&table.lock);
	inode_put(inode);
	bool closed = try_close(inode, &leftovers);

	expire(inode);
	pthread_mutex_unlock(&table.lock);
	if (closed)
		close_leftovers(&leftovers);
}

int inode_read_fd(struct inode *inode)
{
	inode_lock(inode);
	int fd = inode->read_fd;

	inode_unlock(inode);
	if (fd >= 0)
		return fd;
	inodes_make_room();
	int opened = reopen(inode->view.fd, O_RDONLY);

	if (opened < 0)
		return opened;
	/* The kernel's read-ahead could touch pages that are being written directly. */
	posix_fadvise(opened, 0, 0, POSIX_FADV_RANDOM);
	inode_lock(inode);
	if (inode->read_fd < 0) {
		inode->read_fd = opened;
		table.descriptors++;
	}
	fd = inode->read_fd;
	inode_unlock(inode);
	if (fd != opened)
		close(opened);
	return fd;
}

void inodes_destroy(void)
{
	struct inode *inode;

	if (!table.buckets)
		return;
	TAILQ_FOREACH(inode, &table.open, age_link)
		inode->references = 0;
	close_oldest(UINT64_MAX, 0);
	for (struct inode *next = TAILQ_FIRST(&table.closed); (inode = next);) {
		next = TAILQ_NEXT(inode, age_link);
		file_cache_clear(&inode->cache);
		free(inode);
	}
	free(table.buckets);
	table.buckets = NULL;
	table.closed_count = 0;
}
