#include "nfs-offload/fs/attr.h"

#include <errno.h>
#include <sys/sysmacros.h>

#include "dataplane/counter.h"
#include "nfs-offload/fs/watch.h"

COUNTER(nfs_outside_changes, "Changes that local programs made to files in use")

static uint64_t nanoseconds(struct timespec time)
{
	return time.tv_sec * SECOND + time.tv_nsec;
}

static struct fs_attr attr_of_stat(const struct stat *stat)
{
	return (struct fs_attr){ .mode = stat->st_mode,
				 .links = stat->st_nlink,
				 .uid = stat->st_uid,
				 .gid = stat->st_gid,
				 .size = stat->st_size,
				 .used_bytes = (uint64_t)stat->st_blocks * DEV_BSIZE,
				 .device_major = major(stat->st_rdev),
				 .device_minor = minor(stat->st_rdev),
				 .id = { stat->st_dev, stat->st_ino },
				 .change = nanoseconds(stat->st_ctim),
				 .atime = stat->st_atim,
				 .mtime = stat->st_mtim,
				 .ctime = stat->st_ctim };
}

static struct stamp stamp_of(const struct stat *stat)
{
	return (struct stamp){ stat->st_mtim, stat->st_ctim, stat->st_size };
}

static bool same_stamp(const struct stamp *stamp, const struct stat *stat)
{
	return time_equal(stamp->ctime, stat->st_ctim) && time_equal(stamp->mtime, stat->st_mtim) &&
	       stamp->size == (uint64_t)stat->st_size;
}

static bool same_permissions(const struct fs_attr *attr, const struct stat *stat)
{
	return attr->mode == stat->st_mode && attr->uid == stat->st_uid &&
	       attr->gid == stat->st_gid;
}

/* Clients must see a new ctime after every change, even two within one tick of the clock. */
static void advance_ctime(struct fs_attr *attr, uint64_t previous, struct timespec now)
{
	attr->change = nanoseconds(now);
	attr->ctime = now;
	if (attr->change <= previous) {
		attr->change = previous + 1;
		attr->ctime = (struct timespec){ attr->change / SECOND, attr->change % SECOND };
	}
}

void inode_wrote(struct inode *inode, uint64_t end)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME_COARSE, &now);
	advance_ctime(&inode->attr, inode->attr.change, now);
	inode->attr.mtime = inode->attr.ctime;
	inode->attr.size = MAX(inode->attr.size, end);
	inode->mtime_pending = true;
}

static void take_change(struct inode *inode, const struct stat *stat, bool keep_mtime)
{
	struct fs_attr attr = attr_of_stat(stat);

	advance_ctime(&attr, inode->attr.change, stat->st_ctim);
	attr.size = MAX(attr.size, file_cache_dirty_end(&inode->cache));
	if (keep_mtime)
		attr.mtime = inode->attr.mtime;
	if (!same_permissions(&inode->attr, stat))
		inode->epoch++;
	inode->attr = attr;
	if (inode_is_gone(inode))
		file_cache_clear(&inode->cache);
}

static void absorb(struct inode *inode, const struct stat *stat, enum change_cause cause)
{
	bool hidden = inode->own_change && cause != CHANGED_OUTSIDE;
	bool keep_mtime =
		inode->mtime_pending && (hidden || time_equal(inode->stamp.mtime, stat->st_mtim));

	if (cause == CHANGED_MAYBE && !inode->own_change && !same_stamp(&inode->stamp, stat))
		cause = CHANGED_OUTSIDE;
	if (cause == CHANGED_OUTSIDE && inode->attr.mode) {
		count(&nfs_outside_changes);
		file_cache_invalidate(&inode->cache, 0, UINT64_MAX);
		if ((uint64_t)stat->st_size < inode->stamp.size)
			file_cache_spoil_fills(&inode->cache);
		inode->disturbed = true;
		/* An ACL may have changed. */
		inode->epoch++;
	}
	if (cause == CHANGED_OUTSIDE || cause == CHANGED_BY_US ||
	    !same_permissions(&inode->attr, stat) || inode->attr.links != stat->st_nlink)
		take_change(inode, stat, keep_mtime);
	if (cause != CHANGED_MAYBE)
		inode->stamp = stamp_of(stat);
	inode->attr.atime = stat->st_atim;
	inode->attr.used_bytes = (uint64_t)stat->st_blocks * DEV_BSIZE;
}

int inode_look(struct inode *inode, enum change_cause cause)
{
	struct stat stat;

	if (stat_fd(inode->view.fd, &stat))
		return -errno;
	absorb(inode, &stat, inode->attr.mode ? cause : CHANGED_OUTSIDE);
	return 0;
}

int inode_refresh(struct inode *inode)
{
	if (inode->watched)
		watch_catch_up();
	inode_lock(inode);
	int status = inode_look(inode, CHANGED_MAYBE);

	if (status == 0 && inode_is_gone(inode))
		status = -ESTALE;
	inode_unlock(inode);
	return status;
}

void attr_of_file(const struct export_folder *folder, const struct kernel_handle *file,
		  const struct stat *stat, struct fs_attr *attr)
{
	struct inode *inode = inode_find_locked(folder, file);

	if (!inode || !inode->attr.mode) {
		*attr = attr_of_stat(stat);
		attr->fsid = folder->id ^ folder->device ^ attr->id.device;
	} else {
		/* `stat` was taken without the lock, and may be from the middle of a write-back. */
		if (inode->view.fd >= 0 && !same_stamp(&inode->stamp, stat))
			inode_look(inode, CHANGED_MAYBE);
		else if (nanoseconds(stat->st_ctim) >= nanoseconds(inode->stamp.ctime))
			absorb(inode, stat, CHANGED_MAYBE);
		attr_of_inode(folder, inode, attr);
	}
	if (inode)
		inode_unlock(inode);
}

void attr_if_known(const struct export_folder *folder, const struct kernel_handle *file,
		   struct fs_attr *attr)
{
	struct inode *inode = inode_find_locked(folder, file);

	if (!inode)
		return;
	if (inode->attr.mode)
		attr_of_inode(folder, inode, attr);
	inode_unlock(inode);
}
