/*
 * What we remember of a file: one inode for all of its exports and links.
 *
 * Inodes are reused but never freed, so a core may keep a pointer with no reference, and check by
 * `epoch` that it still holds. A reference keeps the descriptors open.
 *
 * Locks, outermost first: `changing`, the watcher's, the table's, the inode's, the dirty list's.
 */
#pragma once

#include <sys/stat.h>

#include "nfs-offload/cache/file.h"
#include "nfs-offload/fs/call.h"
#include "nfs-offload/fs/export.h"
#include "nfs-offload/fs/signing.h"

/*
 * A descriptor, usually O_PATH, through one mount. Mounts of one file system differ in what they
 * allow.
 */
struct view {
	int mount_id, fd;
	struct view *next;
};

/* Continues on its own core when the inode's state has changed. */
struct waiter {
	struct task task;
	struct core *home;
	void (*run)(struct task *task);
	struct waiter *next;
};

struct read_stream {
	/* Where the furthest read ended, and the page that read-ahead has reached. */
	uint64_t end, ahead;
	unsigned int streak;
};

struct inode {
	/* What every read changes shares a cache line with the lock. */
	atomic_uint references;
	/* Changes when the descriptors close or the permissions may have changed. */
	atomic_uint epoch;
	struct read_stream stream;
	/* Its lock guards `stream`, and everything down to `key`. */
	struct file_cache cache;
	/* As clients see them, which is ahead of the disk while pages are dirty. */
	struct fs_attr attr;
	/* How often a folder was listed from its start, up to 2. */
	uint8_t listings;

	/* How many writes were published, how many of them reached the file, and the disk. */
	uint64_t writes, stored_writes, synced_writes;
	/*
	 * Why write-back last failed, how often it has, and how often when a client was last told.
	 */
	int error;
	unsigned int failures, failures_told;
	/* Bytes that writes have added to its end since the last write-back began. */
	uint64_t appended;
	/* The last writer, and the view that it came through. */
	struct in6_addr writer;
	int writer_fd;
	/* Since the last write-back, someone other than root has written. */
	bool user_wrote;
	/* The last write-back failed, so writers wait for theirs and learn the outcome. */
	bool write_through;
	/* `attr.mtime` is a write's, and has yet to be given to the file. */
	bool mtime_pending;
	bool on_dirty_list;

	/* Someone has the turn to write back, truncate or the like. */
	bool busy;
	/* Reads and writes must wait for the end of that turn. */
	bool fenced;
	/* We are changing the file, so its times say nothing about other programs. */
	bool own_change;
	/* The watcher saw another program change it meanwhile. */
	bool disturbed;
	atomic_bool watched;
	/* Newest first. */
	struct waiter *waiters;

	/* The file as we last saw it on the disk. */
	struct stamp {
		struct timespec mtime, ctime;
		uint64_t size;
	} stamp;
	unsigned int holds;
	/* `view.fd` is -1 while the inode is closed. */
	struct view view;
	int read_fd;
	/* Worth trying: the file is not in memory anyway. */
	bool has_direct_io;

	/* Under the table's lock. */
	struct inode_key {
		uint64_t device;
		struct kernel_handle handle;
	} key;
	LIST_ENTRY(inode) bucket_link;
	TAILQ_ENTRY(inode) age_link;
	uint64_t used_at_sweep;

	/* Under the dirty list's lock. */
	TAILQ_ENTRY(inode) dirty_link;
	uint64_t dirty_since;

	/* Held while a folder's entries change, so that its before and after belong together. */
	pthread_mutex_t changing;
} __rte_cache_aligned;

static inline void inode_lock(struct inode *inode)
{
	pthread_mutex_lock(&inode->cache.index.lock);
}

static inline void inode_unlock(struct inode *inode)
{
	pthread_mutex_unlock(&inode->cache.index.lock);
}

/* Needs another reference, or the inode's lock while it is open. */
static inline void inode_get(struct inode *inode)
{
	inode->references++;
}

static inline void inode_put(struct inode *inode)
{
	inode->references--;
}

/* References an inode that was open at `epoch`, unless that has passed. Pairs with closing. */
static inline bool inode_get_at(struct inode *inode, unsigned int epoch)
{
	inode_get(inode);
	if (likely(inode->epoch == epoch))
		return true;
	inode_put(inode);
	return false;
}

/* With the lock. */
static inline bool inode_is_gone(const struct inode *inode)
{
	return inode->attr.links == 0 && inode->holds == 0;
}

/* With the lock. */
void inode_wake(struct inode *inode);

/* Returns 0, or -1 with an error. */
int inodes_create(void);
void inodes_destroy(void);
/* How many descriptors inodes should keep to. */
size_t inodes_descriptor_budget(void);
size_t inodes_descriptor_count(void);
/* Closes inodes that were not used during the last `sweeps` calls. Blocks. */
void inodes_sweep(unsigned int sweeps);
/* Closes the least used, if the budget is spent. Blocks. */
void inodes_make_room(void);

/* A referenced inode that is open through the folder's mount as `*fd`, or NULL. */
struct inode *inode_find_open(const struct export_folder *folder, const struct kernel_handle *file,
			      int *fd);
/*
 * The same, opened with `*fd` if need be, which it takes over and may replace. NULL with `*fd` as a
 * negative errno.
 */
struct inode *inode_adopt(const struct export_folder *folder, const struct kernel_handle *file,
			  int *fd);
/* Whether open or not, with its lock held and no reference; or NULL. */
struct inode *inode_find_locked(const struct export_folder *folder,
				const struct kernel_handle *file);
/*
 * Calls `visit`, with the lock, for watched inodes with this handle on any device; NULL: for all.
 */
void inodes_visit_watched(const struct kernel_handle *file, void (*visit)(struct inode *));

/* Puts a reference, and closes the inode if that was the last. Blocks. */
void inode_put_and_close(struct inode *inode);
/* Has the next sweep close it. */
void inode_expire(struct inode *inode);

/* A descriptor for reading and syncing that lasts as the views do, or a negative errno. Blocks. */
int inode_read_fd(struct inode *inode);

/* Like fstat, which the C library turns into a lookup of an empty name at twice the cost. */
int stat_fd(int fd, struct stat *stat);

/* The way to an O_PATH descriptor's file for calls that take none. */
struct fd_path {
	char text[sizeof("/proc/self/fd/2147483647")];
};

struct fd_path fd_path(int fd);
/* Opens the same file again. Returns the descriptor or a negative errno. */
int reopen(int fd, int flags);
