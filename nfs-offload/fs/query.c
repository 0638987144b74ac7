/* The operations that only look at a file, and holding one open. */
#include <linux/magic.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "dataplane/log.h"
#include "nfs-offload/fs/op.h"
#include "nfs-offload/fs/writeback.h"

#include <linux/xattr.h>

/* Inodes that are held, and so cannot be closed. */
static atomic_size_t held_count;

static int report(struct fs_call *call)
{
	op_report(call);
	call->rights = target_of(call)->rights & (FS_MAY_READ | FS_MAY_WRITE | FS_MAY_EXECUTE);
	return 0;
}

int fs_check(struct fs_call *call, const struct fs_handle *file)
{
	op_begin(call);
	return op_run(call, file, 0, report);
}

int fs_getattr(struct fs_call *call, const struct fs_handle *file)
{
	op_begin(call);
	return op_run(call, file, NEED_FRESH, report);
}

int fs_access(struct fs_call *call, const struct fs_handle *file)
{
	op_begin(call);
	return op_run(call, file, NEED_RIGHTS | NEED_FRESH, report);
}

static int read_link(struct fs_call *call)
{
	ssize_t length =
		readlinkat(target_of(call)->fd, "", op_of(call)->link_target, FS_SYMLINK_MAX);

	call->length = MAX(length, 0);
	return status_of(length);
}

static int start_readlink(struct fs_call *call)
{
	op_report(call);
	return S_ISLNK(target_of(call)->type) ? op_block_briefly(call, read_link, NULL) : -EINVAL;
}

int fs_readlink(struct fs_call *call, const struct fs_handle *file, char *target)
{
	op_begin(call)->link_target = target;
	return op_run(call, file, NEED_FRESH, start_readlink);
}

static bool supports_xattr(int fd, const char *name)
{
	return fgetxattr(fd, name, NULL, 0) >= 0 || errno != EOPNOTSUPP;
}

static int measure_volume(struct fs_call *call)
{
	const struct target *file = target_of(call);
	int root = file->folder->fd;
	struct statfs volume;

	/* Of the file itself, for a project quota. */
	if (fstatfs(file->fd, &volume))
		return -errno;
	uint64_t unit = volume.f_frsize ?: volume.f_bsize;
	long link_max = volume.f_type == TMPFS_MAGIC ? INT32_MAX : fpathconf(root, _PC_LINK_MAX);

	*op_of(call)->volume = (struct fs_volume){
		.total_bytes = volume.f_blocks * unit,
		.free_bytes = volume.f_bfree * unit,
		.available_bytes = volume.f_bavail * unit,
		.total_files = volume.f_files,
		.free_files = volume.f_ffree,
		.available_files = volume.f_ffree,
		.name_max = MIN(volume.f_namelen, (long)FS_NAME_MAX),
		.link_max = link_max > 0 ? MIN(link_max, (long)INT32_MAX) : INT32_MAX,
		.has_acls = supports_xattr(root, XATTR_NAME_POSIX_ACL_ACCESS),
		.has_xattrs = supports_xattr(root, XATTR_USER_PREFIX "rnicd"),
	};
	return 0;
}

static int start_statfs(struct fs_call *call)
{
	op_report(call);
	return op_block_briefly(call, measure_volume, NULL);
}

int fs_statfs(struct fs_call *call, const struct fs_handle *file, struct fs_volume *volume)
{
	op_begin(call)->volume = volume;
	return op_run(call, file, NEED_FRESH, start_statfs);
}

/* Unlike a read or a write, an open gives the owner no more than the mode does. */
static int may_open(struct fs_call *call)
{
	struct target file = *target_of(call);
	unsigned int rights = op_of(call)->rights;
	int status = target_is_file(&file);

	if (!(rights & FS_OR_OWNER))
		file.rights &= ~RIGHTS_OWNER;
	if (status == 0 && rights & FS_MAY_WRITE)
		status = target_may_write(&file, call);
	if (status == 0 && rights & FS_MAY_READ)
		status = target_may_read(&file, call);
	return status;
}

bool fs_can_hold(void)
{
	size_t limit = inodes_descriptor_budget() / 2;

	if (held_count < limit)
		return true;
	log_event("clients hold %zu files open, which is the most; raise the daemon's limit on "
		  "open files",
		  limit);
	return false;
}

static int hold(struct fs_call *call)
{
	struct inode *inode = inode_of(call);
	int status = may_open(call);

	op_report(call);
	if (status)
		return status;
	inode_lock(inode);
	if (inode_is_gone(inode))
		status = -ESTALE;
	else if (!inode->holds && !fs_can_hold())
		status = -EAGAIN;
	else if (inode->holds++ == 0)
		held_count++;
	inode_unlock(inode);
	if (status)
		return status;
	inode_get(inode);
	call->hold = (struct fs_hold *)inode;
	return 0;
}

int fs_hold(struct fs_call *call, const struct fs_handle *file, unsigned int rights)
{
	op_begin(call)->rights = rights;
	return op_run(call, file, rights & ~call->granted ? NEED_RIGHTS | NEED_FRESH : NEED_FRESH,
		      hold);
}

void fs_release(struct fs_hold *hold)
{
	struct inode *inode = (struct inode *)hold;

	inode_lock(inode);
	if (--inode->holds == 0)
		held_count--;
	bool gone = inode_is_gone(inode);

	inode->epoch += gone;
	inode_unlock(inode);
	if (gone) {
		writeback_forget(inode);
		inode_expire(inode);
	}
	inode_put(inode);
}
