#include "nfs-offload/fs/target.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "nfs-offload/fs/admission.h"
#include "nfs-offload/fs/attr.h"
#include "nfs-offload/fs/export_table.h"
#include "nfs-offload/fs/identity.h"

COUNTER(nfs_bad_handles, "File handles that were malformed or not signed by us")

void target_attr(const struct target *target, struct fs_attr *attr)
{
	inode_lock(target->inode);
	attr_of_inode(target->folder, target->inode, attr);
	inode_unlock(target->inode);
}

int target_assume_user(const struct target *target, const struct fs_call *call)
{
	struct fs_user user = user_squashed(&call->user, target->options);

	return identity_assume(&user);
}

/* 0 to go on upwards, 1 at the export's root, or a negative errno. */
static int visit_ancestor(const struct export_folder *folder, int fd, struct fs_id *below)
{
	struct stat stat;

	if (stat_fd(fd, &stat))
		return -errno;
	if (stat.st_dev == folder->device && stat.st_ino == folder->root_inode)
		return 1;
	if (stat.st_dev == below->device && stat.st_ino == below->inode)
		return -ESTALE;
	*below = (struct fs_id){ stat.st_dev, stat.st_ino };
	return 0;
}

int check_beneath(const struct export_folder *folder, int fd)
{
	struct fs_id below = { 0 };
	int at = fd, status;

	while ((status = visit_ancestor(folder, at, &below)) == 0) {
		int parent = openat(at, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);

		if (parent < 0) {
			status = errno == ENOENT ? -ESTALE : -errno;
			break;
		}
		if (at != fd)
			close(at);
		at = parent;
	}
	if (at != fd)
		close(at);
	return MIN(status, 0);
}

/* The C library would imitate a missing faccessat2, and get it wrong. */
static int ask(int fd, int mode)
{
	return syscall(SYS_faccessat2, fd, "", mode, AT_EMPTY_PATH | AT_EACCESS) ? errno : 0;
}

static int ask_rights(struct target *target, const struct fs_call *call, uint32_t owner)
{
	struct fs_user user = user_squashed(&call->user, target->options);
	int status = identity_assume(&user);

	if (status == 0) {
		int writing = ask(target->fd, W_OK);

		target->rights |= RIGHTS_KNOWN | (user.uid == owner ? RIGHTS_OWNER : 0) |
				  (ask(target->fd, R_OK) ? 0 : FS_MAY_READ) |
				  (ask(target->fd, X_OK) ? 0 : FS_MAY_EXECUTE) |
				  (writing == EROFS ? RIGHTS_READ_ONLY : 0) |
				  (writing == EPERM ? RIGHTS_IMMUTABLE : 0);
		if (writing == 0 && !(target->rights & RIGHTS_READ_ONLY))
			target->rights |= FS_MAY_WRITE;
	}
	identity_restore();
	return status;
}

static int open_target(struct target *target, const struct kernel_handle *file, bool may_block)
{
	target->inode = inode_find_open(target->folder, file, &target->fd);
	if (target->inode)
		return 0;
	if (!may_block)
		return WOULD_BLOCK;
	inodes_make_room();
	target->fd = kernel_handle_open(target->folder->fd, file);
	if (target->fd >= 0)
		target->inode = inode_adopt(target->folder, file, &target->fd);
	return target->inode ? 0 : target->fd;
}

static int examine(struct target *target, const struct fs_call *call, unsigned int needs)
{
	struct inode *inode = target->inode;
	int status = inode_refresh(inode);

	if (status)
		return status;
	inode_lock(inode);
	uint32_t owner = inode->attr.uid;

	target->type = inode->attr.mode & S_IFMT;
	target->epoch = inode->epoch;
	inode_unlock(inode);
	target->rights = target->options->read_only ? RIGHTS_READ_ONLY : 0;

	bool is_dir = S_ISDIR(target->type);

	if (!is_dir && !(needs & NEED_RIGHTS))
		return 0;
	if (!(needs & MAY_BLOCK))
		return WOULD_BLOCK;
	/* A folder's rights will be needed next, and would take another trip to a worker. */
	return (is_dir ? check_beneath(target->folder, target->fd) : 0)
		       ?: ask_rights(target, call, owner);
}

int target_resolve(struct target *target, const struct export_table *table,
		   const struct fs_call *call, const struct fs_handle *handle, unsigned int needs)
{
	struct kernel_handle file;

	int status = handle_verify(handle, &file);

	if (status) {
		count(&nfs_bad_handles);
		return status;
	}
	*target = (struct target){ .folder = export_table_find(table, fs_handle_export(handle)) };
	if (!target->folder)
		return -ESTALE;
	status = admit(target->folder, call, needs & MAY_BLOCK, &target->options);
	if (target->folder->is_volatile)
		needs |= MAY_BLOCK;
	if (status == 0 && !(needs & MAY_BLOCK) &&
	    (needs & NEED_RIGHTS || !target->folder->is_local))
		return WOULD_BLOCK;
	status = status ?: open_target(target, &file, needs & MAY_BLOCK);
	status = status ?: examine(target, call, needs);
	if (status)
		target_release(target);
	return status;
}
