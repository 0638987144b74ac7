/* REMOVE, RENAME and LINK. */
#include "nfs-offload/fs/entries.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "nfs-offload/fs/identity.h"
#include "nfs-offload/fs/turn.h"
#include "nfs-offload/fs/writeback.h"

enum { BRIEF_FREE_BYTES_MAX = 256 * KIB };

int entry_check(const struct target *dir, struct fs_name name, int error_for_dots)
{
	return target_is_dir(dir) ?: name_check(name) ?: name_dots(name) ? error_for_dots : target_is_changeable(dir);
}

int entries_begin(const struct target *dir, struct fs_change *change)
{
	struct inode *inode = dir->inode;

	pthread_mutex_lock(&inode->changing);
	int status = inode_refresh(inode) ?: target_prepare_sync(dir);

	inode_lock(inode);
	change->before = before_of_inode(inode);
	inode->own_change = true;
	inode_unlock(inode);
	return status;
}

void entries_end(const struct target *dir, struct fs_change *change, bool changed)
{
	struct inode *inode = dir->inode;

	inode_lock(inode);
	inode->own_change = false;
	inode_look(inode, changed ? CHANGED_BY_US : CHANGED_MAYBE);
	attr_of_inode(dir->folder, inode, &change->after);
	inode_unlock(inode);
	pthread_mutex_unlock(&inode->changing);
}

/* The open inode of an entry that is about to lose its name, as it is until then; or NULL. */
static struct inode *find_unnamed(const struct target *dir, const char *name)
{
	struct kernel_handle file;
	int mount_id, fd;

	if (kernel_handle_at(dir->fd, name, &file, &mount_id) || mount_id != dir->folder->mount_id)
		return NULL;

	struct inode *inode = inode_find_open(dir->folder, &file, &fd);

	if (inode)
		inode_refresh(inode);
	return inode;
}

/* A change of names moves a file's ctime, which is no reason to drop its pages. */
static void note_renamed(struct inode *inode)
{
	inode_lock(inode);
	if (S_ISREG(inode->attr.mode))
		inode_look(inode, CHANGED_BY_US);
	inode_unlock(inode);
}

/* A file that is gone gives up its pages and its space on the disk at once. */
static void release_unnamed(struct inode *inode, bool changed)
{
	if (!inode)
		return;
	if (changed)
		note_renamed(inode);
	if (inode_refresh(inode) == -ESTALE) {
		writeback_forget(inode);
		inode_put_and_close(inode);
	} else {
		inode_put(inode);
	}
}

/* Runs `work`, which deletes the entry `name` of `dir`. Freeing a large file is never brief. */
static int delete_with(struct fs_call *call, const struct target *dir, struct fs_name name,
		       op_step *work)
{
	struct stat stat;

	if (dir->folder->is_volatile &&
	    fstatat(dir->fd, name_text(name).text, &stat, AT_SYMLINK_NOFOLLOW) == 0 &&
	    stat.st_blocks > BRIEF_FREE_BYTES_MAX / DEV_BSIZE)
		return op_block(call, work, NULL);
	return op_block_briefly(call, work, NULL);
}

static int unlink_entry(int dir_fd, const char *name, enum fs_remove_kind kind)
{
	int status = status_of(unlinkat(dir_fd, name, kind == FS_REMOVE_DIR ? AT_REMOVEDIR : 0));

	if (status == -EISDIR && kind == FS_REMOVE_ANY)
		return status_of(unlinkat(dir_fd, name, AT_REMOVEDIR));
	return status;
}

static int remove_entry(struct fs_call *call)
{
	const struct op *op = op_of(call);
	const struct target *dir = target_of(call);
	struct name_text name = name_text(op->entry.name);
	int status = entries_begin(dir, &call->dir);
	struct inode *victim = find_unnamed(dir, name.text);

	status = status ?: target_assume_user(dir, call);
	status = status ?: unlink_entry(dir->fd, name.text, op->entry.kind);
	identity_restore();
	entries_end(dir, &call->dir, status == 0);
	release_unnamed(victim, status == 0);
	return status ?: target_sync(dir);
}

static int start_remove(struct fs_call *call)
{
	const struct target *dir = target_of(call);
	struct fs_name name = op_of(call)->entry.name;

	return entry_check(dir, name, -EINVAL) ?: delete_with(call, dir, name, remove_entry);
}

int fs_remove(struct fs_call *call, const struct fs_handle *dir, struct fs_name name,
	      enum fs_remove_kind kind)
{
	struct op *op = op_begin(call);

	op->entry.name = name;
	op->entry.kind = kind;
	return op_run(call, dir, 0, start_remove);
}

static int begin_both(struct fs_call *call, const struct target *from, const struct target *to)
{
	if (from->inode == to->inode)
		return entries_begin(from, &call->dir);
	/* In the order of their addresses, so that two renames cannot wait for each other. */
	int status = from->inode < to->inode ? entries_begin(from, &call->dir) : 0;
	int to_status = entries_begin(to, &call->to_dir);

	if (from->inode > to->inode)
		status = entries_begin(from, &call->dir);
	return status ?: to_status;
}

/* Renaming one link of a file to another changes nothing. */
static bool names_one_file(const struct target *from, const char *name, const struct target *to,
			   const char *to_name)
{
	struct stat first, second;

	return fstatat(to->fd, to_name, &second, AT_SYMLINK_NOFOLLOW) == 0 &&
	       fstatat(from->fd, name, &first, AT_SYMLINK_NOFOLLOW) == 0 &&
	       first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static int rename_entry(struct fs_call *call)
{
	const struct op *op = op_of(call);
	const struct target *from = &op->targets[0], *to = &op->targets[1];
	struct name_text name = name_text(op->entry.name), to_name = name_text(op->entry.to_name);
	int status = begin_both(call, from, to);
	struct inode *moved = find_unnamed(from, name.text);
	struct inode *victim = find_unnamed(to, to_name.text);
	bool futile = names_one_file(from, name.text, to, to_name.text);

	status = status ?: target_assume_user(from, call);
	status = status ?: status_of(renameat(from->fd, name.text, to->fd, to_name.text));
	identity_restore();
	entries_end(from, &call->dir, status == 0 && !futile);
	if (from->inode == to->inode)
		call->to_dir = call->dir;
	else
		entries_end(to, &call->to_dir, status == 0 && !futile);
	release_unnamed(moved, status == 0 && !futile);
	release_unnamed(victim, status == 0 && !futile);
	status = status ?: target_sync(to);
	return status || from->inode == to->inode ? status : target_sync(from);
}

static int same_export(const struct op *op)
{
	return op->targets[0].folder == op->targets[1].folder ? 0 : -EXDEV;
}

static int start_rename(struct fs_call *call)
{
	const struct op *op = op_of(call);
	int status = entry_check(&op->targets[0], op->entry.name, -EINVAL);

	status = status ?: entry_check(&op->targets[1], op->entry.to_name, -EINVAL);
	status = status ?: same_export(op);
	return status ?: delete_with(call, &op->targets[1], op->entry.to_name, rename_entry);
}

int fs_rename(struct fs_call *call, const struct fs_handle *dir, struct fs_name name,
	      const struct fs_handle *to_dir, struct fs_name to_name)
{
	struct op *op = op_begin(call);

	op->entry.name = name;
	op->entry.to_name = to_name;
	op->handles[1] = to_dir;
	return op_run(call, dir, 0, start_rename);
}

static int link_entry(struct fs_call *call)
{
	const struct op *op = op_of(call);
	const struct target *file = &op->targets[0], *dir = &op->targets[1];
	int status = entries_begin(dir, &call->dir);

	inode_refresh(file->inode);
	status = status ?: target_assume_user(dir, call);
	status = status
			 ?: status_of(linkat(AT_FDCWD, fd_path(file->fd).text, dir->fd,
					     name_text(op->entry.name).text, AT_SYMLINK_FOLLOW));
	identity_restore();
	entries_end(dir, &call->dir, status == 0);
	if (status == 0)
		note_renamed(file->inode);
	inode_refresh(file->inode);
	op_report(call);
	return status ?: target_sync(dir);
}

static int start_link(struct fs_call *call)
{
	const struct op *op = op_of(call);
	int status = entry_check(&op->targets[1], op->entry.name, -EEXIST);

	if (status == 0 && S_ISDIR(op->targets[0].type))
		status = -EISDIR;
	status = status ?: same_export(op);
	return status ?: op_block_briefly(call, link_entry, NULL);
}

int fs_link(struct fs_call *call, const struct fs_handle *file, const struct fs_handle *dir,
	    struct fs_name name)
{
	struct op *op = op_begin(call);

	op->entry.name = name;
	op->handles[1] = dir;
	return op_run(call, file, 0, start_link);
}
