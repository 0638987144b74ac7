#include "nfs-offload/fs/setattr.h"

#include <fcntl.h>
#include <unistd.h>

#include "nfs-offload/fs/identity.h"
#include "nfs-offload/fs/turn.h"

static int apply_times(int fd, const struct fs_set *set)
{
	const struct timespec omit = { .tv_nsec = UTIME_OMIT };
	struct timespec times[] = { set->which & FS_SET_ATIME ? set->atime : omit,
				    set->which & FS_SET_MTIME ? set->mtime : omit };

	/* Truncating has done that, and only the owner could do it again. */
	if (set->which & FS_SET_SIZE && times[0].tv_nsec == UTIME_OMIT &&
	    times[1].tv_nsec == UTIME_NOW)
		return 0;
	return status_of(utimensat(fd, "", times, AT_EMPTY_PATH));
}

int apply_attributes(int fd, int write_fd, uint32_t type, const struct fs_set *set)
{
	int status = 0;

	if (set->which & FS_SET_SIZE)
		status = status_of(ftruncate(write_fd, (off_t)set->size));
	if (status == 0 && set->which & (FS_SET_UID | FS_SET_GID))
		status = status_of(fchownat(fd, "", set->which & FS_SET_UID ? set->uid : (uid_t)-1,
					    set->which & FS_SET_GID ? set->gid : (gid_t)-1,
					    AT_EMPTY_PATH));
	/* After the owner, since changing that clears the set-id bits. A symlink has no mode. */
	if (status == 0 && set->which & FS_SET_MODE && !S_ISLNK(type))
		status = status_of(chmod(fd_path(fd).text, set->mode & ALLPERMS));
	if (status == 0 && set->which & (FS_SET_ATIME | FS_SET_MTIME))
		status = apply_times(fd, set);
	return status;
}

static int set_attributes(struct fs_call *call)
{
	const struct op *op = op_of(call);
	const struct target *file = target_of(call);
	const struct fs_set *set = op->set.set;
	bool resizes = set->which & FS_SET_SIZE;

	/* NFSv3 carries 32 bits of the seconds. */
	if (op->set.guarded &&
	    ((uint32_t)op->set.guard.tv_sec != (uint32_t)call->before.ctime.tv_sec ||
	     op->set.guard.tv_nsec != call->before.ctime.tv_nsec))
		return -ECANCELED;
	int write_fd = resizes ? reopen(file->fd, O_WRONLY) : -1;

	if (resizes && write_fd < 0)
		return write_fd;
	int status = target_assume_user(file, call)
			     ?: apply_attributes(file->fd, write_fd, file->type, set);

	identity_restore();
	if (resizes) {
		turn_invalidate(file->inode, MIN(set->size, call->before.size), UINT64_MAX);
		close(write_fd);
	}
	return status;
}

int start_setattr(struct fs_call *call)
{
	const struct op *op = op_of(call);
	struct target *file = target_of(call);
	const struct fs_set *set = op->set.set;
	int status = target_is_changeable(file);

	if (status == 0 && set->which & FS_SET_SIZE)
		status = target_may_write(file, call) ?: set->size > FS_SIZE_MAX ? -EFBIG : 0;
	if (status || (!set->which && !op->set.guarded)) {
		op_report(call);
		return status == -ELOOP || status == -EMEDIUMTYPE ? -EINVAL : status;
	}
	return turn_alter(call, file, set_attributes, NULL);
}

int fs_setattr(struct fs_call *call, const struct fs_handle *file, const struct fs_set *set,
	       const struct timespec *guard)
{
	struct op *op = op_begin(call);

	op->set.set = set;
	op->set.guarded = guard;
	if (guard)
		op->set.guard = *guard;
	return op_run(call, file, set->which & FS_SET_SIZE ? NEED_RIGHTS | NEED_FRESH : 0,
		      start_setattr);
}
