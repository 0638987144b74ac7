/*
 * The attributes that clients see. They follow the file on disk, except that a write shows at once
 * and its write-back not at all. A change by another program drops the clean pages.
 */
#pragma once

#include "nfs-offload/fs/inode.h"

enum change_cause {
	/* Only the file's attributes can tell. */
	CHANGED_MAYBE,
	CHANGED_OUTSIDE,
	/* We changed it, and have dealt with its pages. */
	CHANGED_BY_US,
	/* Our write-back moved the times, which clients must not notice. */
	CHANGED_BY_WRITEBACK,
};

/* With the lock of an open inode: takes in the file as it is now. Returns 0 or -errno. */
int inode_look(struct inode *inode, enum change_cause cause);
/* The same for any change so far, without the lock. -ESTALE if the file is gone. */
int inode_refresh(struct inode *inode);

/* With the lock: a write that ends at `end` was published. */
void inode_wrote(struct inode *inode, uint64_t end);

/* What clients are to see of a file that `stat` describes, whether or not it has an inode. */
void attr_of_file(const struct export_folder *folder, const struct kernel_handle *file,
		  const struct stat *stat, struct fs_attr *attr);

/* Replaces `attr` with the attributes that the file's inode has, if it has one. */
void attr_if_known(const struct export_folder *folder, const struct kernel_handle *file,
		   struct fs_attr *attr);

/* With the lock. */
static inline void attr_of_inode(const struct export_folder *folder, const struct inode *inode,
				 struct fs_attr *attr)
{
	*attr = inode->attr;
	/* Differs from the export's only within a btrfs subvolume, whose inode numbers repeat. */
	attr->fsid = folder->id ^ folder->device ^ attr->id.device;
	/* Archivers take a file that uses no blocks for one great hole. */
	attr->used_bytes = MAX(attr->used_bytes, inode->cache.dirty_pages * PAGE_BYTES);
}

/* With the lock. */
static inline struct fs_before before_of_inode(const struct inode *inode)
{
	return (struct fs_before){ .known = true,
				   .size = inode->attr.size,
				   .change = inode->attr.change,
				   .mtime = inode->attr.mtime,
				   .ctime = inode->attr.ctime };
}

static inline bool time_equal(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}
