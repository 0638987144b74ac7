/* Gets dirty pages into their files and onto the disk. */
#pragma once

#include "nfs-offload/fs/inode.h"

/*
 * With the lock: a write was published, and the inode stays open until that is on the disk. Returns
 * false if so many files are waiting that the writer must see to this one itself.
 */
bool writeback_schedule(struct inode *inode);
/*
 * With the lock. Bytes at the end of a growing file are unlikely to be written again, so they go to
 * the disk while more arrive, and the commit has little left to wait for.
 */
static inline bool writeback_should_stream(const struct inode *inode)
{
	return inode->has_direct_io && inode->appended >= 8 * MIB;
}

/* Without the lock: takes a file that is gone off the schedule. */
void writeback_forget(struct inode *inode);

/* Starts on what is due, and on more while the cache is short. Any core. */
void writeback_kick(void);
/* The same if nothing is being written back: cheap enough for every write. */
void writeback_nudge(void);
/* From now on everything is due, or no longer. */
void writeback_set_draining(bool draining);
bool writeback_is_idle(void);
/* The last error since draining began, or 0. */
int writeback_drain_error(void);

/* The rest is for a worker that has the inode's turn. */

/*
 * Writes the pages that are dirty now. Returns -EAGAIN if they must wait for a descriptor or the
 * like, and otherwise 0: a failure is recorded in the inode, for whoever commits.
 */
int writeback_store(struct inode *inode);
/* Syncs a regular file. Returns 0 or a negative errno, which is recorded likewise. */
int writeback_sync(struct inode *inode);
void writeback_end_turn(struct inode *inode);
