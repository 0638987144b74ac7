/*
 * How every operation runs. Its handles become targets, and then its steps run on the calling core.
 * A step returns the outcome, or FS_PENDING once it has arranged for another step to follow.
 */
#pragma once

#include <assert.h>
#include <errno.h>

#include "nfs-offload/cache/cache.h"
#include "nfs-offload/fs/attr.h"
#include "nfs-offload/fs/fs.h"
#include "nfs-offload/fs/target.h"

typedef int op_step(struct fs_call *call);

struct op {
	/* Handles, until they are resolved. The second may be NULL. */
	const struct fs_handle *handles[2];
	struct target targets[2];
	unsigned int needs;
	/* Referenced only once the operation has had to wait. */
	struct export_table *table;
	bool holds_table;
	op_step *step, *work, *first_step;
	/* Runs at the end, whatever the outcome. May be NULL. */
	void (*clean_up)(struct fs_call *call);
	/* What `work` returned. */
	int status;

	union {
		struct {
			uint64_t offset, length;
			struct page **pages;
			/*
			 * The write that must reach the disk, and the mishaps that do not concern
			 * it.
			 */
			uint64_t write;
			unsigned int failures, losses;
			/* For lseek or fallocate. */
			int mode;
		} data;
		struct {
			struct fs_name name, to_name;
			const struct fs_new *what;
			enum fs_remove_kind kind;
		} entry;
		struct {
			const struct fs_set *set;
			struct timespec guard;
			bool guarded;
		} set;
		struct {
			struct fs_name name;
			const void *from;
			void *to;
			uint32_t length;
			int flags;
		} xattr;
		struct {
			const struct fs_acl *from[2];
			struct fs_acl *to[2];
		} acl;
		struct {
			const struct fs_span *span;
			bool clones;
		} copy;
		struct {
			struct fs_listing *listing;
			struct memo *memo;
		} list;
		struct fs_volume *volume;
		char *link_target;
		unsigned int rights;
	};

	/* What a turn does, and with which target. */
	op_step *alter;
	struct target *altered;
	union {
		struct job job;
		struct waiter waiter;
		struct cache_claim claim;
	};
	struct fill fill;
} __attribute__((may_alias));
static_assert(sizeof(struct op) <= RTE_SIZEOF_FIELD(struct fs_call, inner), "room in a call");

static inline struct op *op_of(struct fs_call *call)
{
	return (struct op *)call->inner;
}

static inline struct target *target_of(struct fs_call *call)
{
	return &op_of(call)->targets[0];
}

static inline struct inode *inode_of(struct fs_call *call)
{
	return target_of(call)->inode;
}

/* Marks the results as unknown. The arguments go into the op after this. */
static inline struct op *op_begin(struct fs_call *call)
{
	struct op *op = op_of(call);

	call->attr.mode = call->dir.after.mode = call->to_dir.after.mode = 0;
	call->before.known = call->dir.before.known = call->to_dir.before.known = false;
	op->targets[0].inode = op->targets[1].inode = NULL;
	op->handles[1] = NULL;
	op->holds_table = false;
	op->clean_up = NULL;
	return op;
}

/* Resolves `handle`, if it is not NULL, and `op->handles[1]`; then runs `step`. */
int op_run(struct fs_call *call, const struct fs_handle *handle, unsigned int needs, op_step *step);

/* The rest are for a step to return. */

/* Goes on with another file as the target. */
int op_retarget(struct fs_call *call, const struct fs_handle *handle, unsigned int needs,
		op_step *step);
/* Runs `work` on a worker, and then `next`, if that is not NULL and `work` returned 0. */
int op_block(struct fs_call *call, op_step *work, op_step *next);
/*
 * The same for work that is brief unless it waits for a disk. On a file system in memory it runs at
 * once, which costs less than waking a worker.
 */
int op_block_briefly(struct fs_call *call, op_step *work, op_step *next);
/* Runs `next` later in this turn, after the steps that other calls have yielded so far. */
int op_yield(struct fs_call *call, op_step *next);
/* With the inode's lock, which it releases: runs `next` when the inode's state has changed. */
int op_wait_and_unlock(struct fs_call *call, struct inode *inode, op_step *next);
/* Runs `next` with fresh pages, at once if there are any. */
int op_take_pages(struct fs_call *call, struct page **pages, unsigned int count,
		  const struct in6_addr *writer, op_step *next);

/* Sets `call->attr` from the first target. */
void op_report(struct fs_call *call);

/* For the many system calls that return -1 and set errno. */
static inline int status_of(long result)
{
	return result < 0 ? -errno : 0;
}

/* Whether the client is told to try again. */
static inline bool status_is_passing(int status)
{
	return status == -EAGAIN || status == -ENOMEM || status == -EMFILE || status == -ENFILE;
}

/* A name with a terminator. */
struct name_text {
	char text[FS_NAME_MAX + 1];
};

/* Returns 0, or why `name` cannot be one component of a path. */
int name_check(struct fs_name name);
/* Of a name that passed. */
struct name_text name_text(struct fs_name name);
/* 1 for ".", 2 for "..", else 0. */
unsigned int name_dots(struct fs_name name);
