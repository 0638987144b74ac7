/* CREATE, MKDIR, SYMLINK and MKNOD. */
#include <fcntl.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "nfs-offload/cache/disk.h"
#include "nfs-offload/fs/entries.h"
#include "nfs-offload/fs/identity.h"
#include "nfs-offload/fs/lookup.h"
#include "nfs-offload/fs/setattr.h"
#include "nfs-offload/fs/turn.h"

#include <linux/xattr.h>

static bool is_exclusive(const struct fs_new *what)
{
	return S_ISREG(what->type) && what->mode == FS_EXCLUSIVE;
}

static bool has_size(const struct fs_new *what)
{
	return S_ISREG(what->type) && what->set.which & FS_SET_SIZE && what->set.size;
}

/* 31 bits in each of two times, which every file system can store. */
static struct timespec verifier_time(uint64_t half)
{
	return (struct timespec){ .tv_sec = (time_t)(half & INT32_MAX) };
}

static bool has_default_acl(const struct target *dir)
{
	return getxattr(fd_path(dir->fd).text, XATTR_NAME_POSIX_ACL_DEFAULT, NULL, 0) > 0;
}

static uint32_t wanted_mode(const struct target *dir, const struct fs_new *what)
{
	uint32_t mode = what->set.mode & ALLPERMS;

	if (!(what->set.which & FS_SET_MODE))
		return S_ISDIR(what->type) ? S_IRWXU : S_IRUSR | S_IWUSR;
	return mode & what->umask && !has_default_acl(dir) ? mode & ~(what->umask & ACCESSPERMS)
							   : mode;
}

static void unmake(int dir_fd, const char *name, const struct fs_new *what)
{
	unlinkat(dir_fd, name, S_ISDIR(what->type) ? AT_REMOVEDIR : 0);
}

/* Returns a descriptor of the new file, open for writing if it has a size, or a negative errno. */
static int make(int dir_fd, const char *name, const struct fs_new *what, uint32_t mode)
{
	char target[FS_SYMLINK_MAX + 1];
	int result;

	switch (what->type) {
	case S_IFREG:
		result = openat(dir_fd, name,
				(has_size(what) ? O_WRONLY : O_RDONLY) | O_CREAT | O_EXCL |
					O_CLOEXEC,
				mode);
		return status_of(result) ?: result;
	case S_IFDIR:
		result = mkdirat(dir_fd, name, mode);
		break;
	case S_IFLNK:
		*(char *)mempcpy(target, what->target.bytes, what->target.length) = '\0';
		result = symlinkat(target, dir_fd, name);
		break;
	default:
		result = mknodat(dir_fd, name, what->type | mode,
				 makedev(what->device_major, what->device_minor));
	}
	if (result)
		return -errno;
	result = openat(dir_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	result = status_of(result) ?: result;
	if (status_is_passing(result))
		unmake(dir_fd, name, what);
	return result;
}

/* What is left to set on a file that was made with `mode` and looks like `stat`. */
static struct fs_set remaining(struct fs_call *call, uint32_t mode, const struct stat *stat)
{
	const struct target *dir = target_of(call);
	const struct fs_new *what = op_of(call)->entry.what;
	struct fs_set set = what->set;

	set.which &= ~FS_SET_MODE;
	/* As in nfsd: some clients send an owner that they could not set. */
	if (!user_is_root(&call->user, dir->options))
		set.which &= ~(FS_SET_UID | FS_SET_GID);
	if (!has_size(what))
		set.which &= ~FS_SET_SIZE;
	/* The daemon's own umask must not count. */
	if ((stat->st_mode ^ mode) & ACCESSPERMS && !S_ISLNK(what->type) && !has_default_acl(dir))
		set.which |= FS_SET_MODE;
	set.mode = (stat->st_mode & ~ACCESSPERMS) |
		   ((set.which & FS_SET_MODE ? mode : stat->st_mode) & ACCESSPERMS);
	if (set.which & (FS_SET_UID | FS_SET_GID) && set.mode & (S_ISUID | S_ISGID))
		set.which |= FS_SET_MODE;
	if (is_exclusive(what)) {
		set.which |= FS_SET_ATIME | FS_SET_MTIME;
		set.mtime = verifier_time(what->verifier >> 32);
		set.atime = verifier_time(what->verifier);
	}
	return set;
}

/* As the user. */
static int furnish(struct fs_call *call, int fd, uint32_t mode)
{
	uint32_t type = op_of(call)->entry.what->type;
	struct stat stat;

	if (stat_fd(fd, &stat))
		return -errno;
	/* Someone has put another file in its place. */
	if ((stat.st_mode & S_IFMT) != type)
		return -EEXIST;
	struct fs_set set = remaining(call, mode, &stat);

	return apply_attributes(fd, fd, type, &set);
}

/* Without a journal, syncing the folder does not cover the new inode. */
static int sync_new(const struct target *dir, int fd, uint32_t type)
{
	if (dir->folder->is_volatile || (!S_ISREG(type) && !S_ISDIR(type)))
		return 0;
	if (S_ISREG(type))
		return disk->sync(fd);
	int readable = reopen(fd, O_RDONLY);
	int status = readable < 0 ? readable : disk->sync(readable);

	if (readable >= 0)
		close(readable);
	return status;
}

static int finish_new(struct fs_call *call, int fd)
{
	const struct target *dir = target_of(call);
	const struct fs_new *what = op_of(call)->entry.what;
	int status = sync_new(dir, fd, what->type) ?: target_sync(dir);
	/* A file that is open for writing cannot be run. */
	int kept = status ?: has_size(what) ? reopen(fd, O_PATH) : fd;

	if (kept != fd)
		close(fd);
	if (kept < 0)
		return kept;
	call->created = true;
	return describe_file(call, kept, true, &(struct found){ &call->handle, &call->attr, true });
}

/* A client that is told to try again must not find its first attempt in the way. */
static int finish_or_undo(struct fs_call *call, int fd, const char *name)
{
	const struct target *dir = target_of(call);
	int status = finish_new(call, fd);

	if (!status_is_passing(status))
		return status;
	entries_begin(dir, &call->dir);
	if (target_assume_user(dir, call) == 0)
		unmake(dir->fd, name, op_of(call)->entry.what);
	identity_restore();
	entries_end(dir, &call->dir, true);
	return status;
}

static int use_existing(struct fs_call *call, const char *name)
{
	const struct target *dir = target_of(call);
	const struct fs_new *what = op_of(call)->entry.what;
	int status = describe_entry(call, name, true,
				    &(struct found){ &call->handle, &call->attr, true });

	if (status || !S_ISREG(call->attr.mode))
		return status == -ENOENT ? -EAGAIN : status ?: -EEXIST;
	if (!is_exclusive(what))
		return 0;
	call->created = time_equal(call->attr.mtime, verifier_time(what->verifier >> 32)) &&
			time_equal(call->attr.atime, verifier_time(what->verifier)) &&
			(call->attr.uid == user_squashed(&call->user, dir->options).uid ||
			 user_is_root(&call->user, dir->options));
	/* The first attempt may have been cut short before it synced. */
	return call->created ? target_sync(dir) : -EEXIST;
}

static int create_entry(struct fs_call *call)
{
	const struct op *op = op_of(call);
	const struct target *dir = target_of(call);
	const struct fs_new *what = op->entry.what;
	struct name_text name = name_text(op->entry.name);
	uint32_t mode = wanted_mode(dir, what);
	int fd = entries_begin(dir, &call->dir);

	fd = fd ?: target_assume_user(dir, call);
	fd = fd ?: make(dir->fd, name.text, what, mode);
	int status = fd < 0 ? fd : furnish(call, fd, mode);

	if (fd >= 0 && status && status != -EEXIST)
		unmake(dir->fd, name.text, what);
	identity_restore();
	entries_end(dir, &call->dir, fd >= 0);
	if (status == 0)
		return finish_or_undo(call, fd, name.text);
	if (fd >= 0)
		close(fd);
	if (status == -EEXIST && S_ISREG(what->type) && what->mode != FS_GUARDED)
		return use_existing(call, name.text);
	return status;
}

static int truncate_existing(struct fs_call *call)
{
	static const struct fs_set empty = { .which = FS_SET_SIZE };
	struct op *op = op_of(call);
	const struct fs_set *set = &op->entry.what->set;

	if (call->created || !(set->which & FS_SET_SIZE) || set->size)
		return 0;
	op->set.set = &empty;
	op->set.guarded = false;
	return op_retarget(call, &call->handle, NEED_RIGHTS | NEED_FRESH, start_setattr);
}

static int check_new(const struct fs_new *what)
{
	switch (what->type) {
	case S_IFREG:
		return has_size(what) && what->set.size > FS_SIZE_MAX ? -EFBIG : 0;
	case S_IFLNK:
		if (what->target.length > FS_SYMLINK_MAX)
			return -ENAMETOOLONG;
		return !what->target.length || memchr(what->target.bytes, '\0', what->target.length)
			       ? -EINVAL
			       : 0;
	case S_IFDIR:
	case S_IFCHR:
	case S_IFBLK:
	case S_IFIFO:
	case S_IFSOCK:
		return 0;
	default:
		return -EINVAL;
	}
}

static int start_create(struct fs_call *call)
{
	const struct op *op = op_of(call);
	int status =
		entry_check(target_of(call), op->entry.name, -EEXIST) ?: check_new(op->entry.what);

	return status ?: op_block_briefly(call, create_entry, truncate_existing);
}

int fs_create(struct fs_call *call, const struct fs_handle *dir, struct fs_name name,
	      const struct fs_new *what)
{
	struct op *op = op_begin(call);

	op->entry.name = name;
	op->entry.what = what;
	call->created = false;
	return op_run(call, dir, 0, start_create);
}
