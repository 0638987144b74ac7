#include "nfs-offload/fs/turn.h"

#include <unistd.h>

#include "nfs-offload/cache/disk.h"
#include "nfs-offload/fs/writeback.h"

void turn_invalidate(struct inode *inode, uint64_t offset, uint64_t length)
{
	uint64_t last = length > UINT64_MAX - offset ? UINT64_MAX : offset + length;

	inode_lock(inode);
	file_cache_invalidate(&inode->cache, offset / PAGE_BYTES, last / PAGE_BYTES + 1);
	inode_unlock(inode);
}

int target_prepare_sync(const struct target *target)
{
	if (target->folder->is_volatile || (!S_ISREG(target->type) && !S_ISDIR(target->type)))
		return 0;
	int fd = inode_read_fd(target->inode);

	return MIN(fd, 0);
}

int target_sync(const struct target *target)
{
	if (target->folder->is_volatile)
		return 0;
	if (S_ISREG(target->type))
		return writeback_sync(target->inode);
	/* Nothing else can be opened without side effects, or at all. */
	if (!S_ISDIR(target->type))
		return status_of(syncfs(target->folder->fd));
	int fd = inode_read_fd(target->inode);

	return fd < 0 ? fd : disk->sync(fd);
}

static void set_fence(struct inode *inode, bool fenced)
{
	inode_lock(inode);
	inode->fenced = fenced;
	if (fenced)
		file_cache_spoil_fills(&inode->cache);
	else
		inode_wake(inode);
	inode_unlock(inode);
}

static int alter_fenced(struct fs_call *call, const struct target *target)
{
	struct inode *inode = target->inode;
	int status = target_prepare_sync(target) ?: writeback_store(inode) ?: inode_refresh(inode);

	if (status)
		return status;
	inode_lock(inode);
	call->before = before_of_inode(inode);
	inode_unlock(inode);
	status = op_of(call)->alter(call);

	inode_lock(inode);
	inode_look(inode, status ? CHANGED_MAYBE : CHANGED_BY_US);
	/* An ACL may have changed. */
	inode->epoch += status == 0;
	attr_of_inode(target->folder, inode, &call->attr);
	inode_unlock(inode);
	return status;
}

static int use_turn(struct fs_call *call)
{
	struct op *op = op_of(call);
	struct inode *inode = op->altered->inode;
	/* The bulk of it goes out before the fence holds anyone up. */
	int status = writeback_store(inode);

	if (status == 0 && op->alter) {
		set_fence(inode, true);
		status = alter_fenced(call, op->altered);
		set_fence(inode, false);
		status = status ?: target_sync(op->altered);
	}
	writeback_end_turn(inode);
	return status;
}

static int take_turn(struct fs_call *call)
{
	struct op *op = op_of(call);
	struct inode *inode = op->altered->inode;

	inode_lock(inode);
	if (!op->alter && !inode->cache.dirty_pages) {
		inode_unlock(inode);
		return op->first_step(call);
	}
	if (inode->busy)
		return op_wait_and_unlock(call, inode, take_turn);
	inode->busy = true;
	inode_unlock(inode);
	return op_block(call, use_turn, op->first_step);
}

int turn_alter(struct fs_call *call, struct target *target, op_step *alter, op_step *next)
{
	struct op *op = op_of(call);

	op->altered = target;
	op->alter = alter;
	op->first_step = next;
	return take_turn(call);
}

int turn_store(struct fs_call *call, struct target *target, op_step *next)
{
	return turn_alter(call, target, NULL, next);
}
