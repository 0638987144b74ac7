/* WRITE and COMMIT. */
#include <fcntl.h>

#include "nfs-offload/cache/warm.h"
#include "nfs-offload/fs/identity.h"
#include "nfs-offload/fs/pass.h"
#include "nfs-offload/fs/turn.h"
#include "nfs-offload/fs/writeback.h"

static int take_pages(struct fs_call *call)
{
	struct op *op = op_of(call);

	return op_take_pages(call, op->data.pages, op->data.length, &call->client, NULL);
}

int fs_prepare_write(struct fs_call *call, const struct fs_handle *file, uint64_t offset,
		     uint32_t length, struct page **pages)
{
	unsigned int count = fs_page_count(offset, length);

	if (unlikely(length > FS_IO_MAX))
		return -EINVAL;
	if (unlikely(!count))
		return 0;
	struct inode *inode = pass_admits(call, file);

	if (likely(inode && cache_take(pages, count, &call->client))) {
		/* The payload's journey hides the trip to memory. */
		inode_lock(inode);
		warm_for_write(&inode->cache, offset, length);
		inode_unlock(inode);
		return 0;
	}
	struct op *op = op_begin(call);

	op->data.pages = pages;
	op->data.length = count;
	return op_run(call, file, 0, take_pages);
}

static int store_and_sync(struct fs_call *call)
{
	struct inode *inode = inode_of(call);
	int status = writeback_store(inode) ?: writeback_sync(inode);

	writeback_end_turn(inode);
	/* Any other failure is in the inode, for everyone who was waiting. */
	return status == -EAGAIN ? status : 0;
}

/* Finishes once `data.write` is on the disk. Whoever has the turn syncs for all who wait. */
static int await_sync(struct fs_call *call)
{
	const struct op *op = op_of(call);
	struct inode *inode = inode_of(call);

	inode_lock(inode);
	if (inode->synced_writes < op->data.write) {
		if (inode->busy)
			return op_wait_and_unlock(call, inode, await_sync);
		inode->busy = true;
		inode_unlock(inode);
		return op_block(call, store_and_sync, await_sync);
	}
	int status = inode->failures == op->data.failures ? 0 : inode->error;

	/*
	 * After a damaged page, a commit's verifier has the client write again; a write's does not.
	 */
	if (status)
		inode->failures_told = inode->failures;
	else if (op->data.length && inode->cache.losses != op->data.losses)
		status = -EAGAIN;
	call->verifier = cache_verifier();
	inode_unlock(inode);
	return status;
}

static int start_commit(struct fs_call *call)
{
	struct op *op = op_of(call);
	struct inode *inode = inode_of(call);
	int status = target_is_file(target_of(call));

	if (status)
		return status;
	inode_lock(inode);
	op->data.write = inode->writes;
	op->data.length = 0;
	op->data.failures = inode->failures_told;
	call->before = before_of_inode(inode);
	attr_of_inode(target_of(call)->folder, inode, &call->attr);
	inode_unlock(inode);
	return await_sync(call);
}

int fs_commit(struct fs_call *call, const struct fs_handle *file)
{
	op_begin(call);
	return op_run(call, file, 0, start_commit);
}

/* What a write by anyone but root takes away. */
static uint32_t set_id_bits(uint32_t mode)
{
	return mode & (mode & S_IXGRP ? S_ISUID | S_ISGID : S_ISUID);
}

static int clear_set_id(struct fs_call *call)
{
	struct fs_attr attr;

	target_attr(target_of(call), &attr);
	return status_of(chmod(fd_path(target_of(call)->fd).text,
			       attr.mode & ALLPERMS & ~set_id_bits(attr.mode)));
}

/* With the lock. */
static int publish_locked(struct fs_call *call, bool by_root)
{
	struct op *op = op_of(call);
	struct inode *inode = inode_of(call);

	if (unlikely(inode_is_gone(inode)))
		return -ESTALE;
	call->before = before_of_inode(inode);
	/* Read first: if these bytes are ever lost, the verifier changes after this. */
	call->verifier = cache_verifier();
	if (likely(op->data.length)) {
		int status = file_cache_publish(&inode->cache, op->data.offset, op->data.length,
						op->data.pages, inode->attr.size);

		if (unlikely(status))
			return status;
		op->clean_up = NULL;
		inode->writer_fd = target_of(call)->fd;
		inode->writer = call->client;
		inode->user_wrote |= !by_root;
		inode_wrote(inode, op->data.offset + op->data.length);
		inode->appended += MIN(inode->attr.size - call->before.size, op->data.length);
		if (unlikely(!writeback_schedule(inode)))
			call->stability = FS_FILE_SYNC;
	}
	attr_of_inode(target_of(call)->folder, inode, &call->attr);
	op->data.write = inode->writes;
	op->data.failures = inode->failures;
	op->data.losses = inode->cache.losses;
	/* Every sync is a full one. */
	if (unlikely(call->stability != FS_UNSTABLE || inode->write_through))
		call->stability = FS_FILE_SYNC;
	return 0;
}

static int publish(struct fs_call *call)
{
	struct target *target = target_of(call);
	struct inode *inode = target->inode;
	bool by_root = user_is_root(&call->user, target->options);

	inode_lock(inode);
	if (unlikely(inode->fenced))
		return op_wait_and_unlock(call, inode, publish);
	if (unlikely(set_id_bits(inode->attr.mode)) && !by_root && op_of(call)->data.length) {
		inode_unlock(inode);
		return turn_alter(call, target, clear_set_id, publish);
	}
	int status = publish_locked(call, by_root);
	bool stream = writeback_should_stream(inode) && !inode->busy;

	inode_unlock(inode);
	if (unlikely(stream))
		writeback_nudge();
	if (unlikely(status == -EBUSY))
		return turn_store(call, target, publish);
	return status || call->stability == FS_UNSTABLE ? status : await_sync(call);
}

static int start_write(struct fs_call *call)
{
	const struct op *op = op_of(call);
	int status = target_may_write(target_of(call), call);

	if (status == 0 && !range_fits(op->data.offset, op->data.length, FS_SIZE_MAX))
		status = -EFBIG;
	return status ?: publish(call);
}

static void put_unpublished(struct fs_call *call)
{
	const struct op *op = op_of(call);

	pages_put(op->data.pages, fs_page_count(op->data.offset, op->data.length));
}

int fs_write(struct fs_call *call, const struct fs_handle *file, uint64_t offset, uint32_t length,
	     struct page **pages, enum fs_stability stability)
{
	struct op *op = op_begin(call);

	op->data.offset = offset;
	op->data.length = length;
	op->data.pages = pages;
	op->clean_up = put_unpublished;
	call->stability = stability;
	return op_run(call, file, NEED_RIGHTS, start_write);
}
