/*
 * LOOKUP and MOUNT. Names are resolved one at a time beneath a descriptor, never through a symlink.
 */
#include "nfs-offload/fs/lookup.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dataplane/log.h"
#include "nfs-offload/fs/export_syntax.h"
#include "nfs-offload/fs/identity.h"

static int open_resolving(int dir_fd, const char *path, int flags, uint64_t resolve)
{
	struct open_how how = { .flags = flags | O_PATH | O_CLOEXEC, .resolve = resolve };
	long fd = syscall(SYS_openat2, dir_fd, path, &how, sizeof(how));

	return fd < 0 ? -errno : (int)fd;
}

/* Moves `*folder` to the export whose root `file` is. A mount that is not exported is closed. */
static int enter_export(struct fs_call *call, const struct kernel_handle *file, int mount_id,
			bool may_block, const struct export_folder **folder)
{
	const struct export_table *table = op_of(call)->table;
	bool same_mount = mount_id == (*folder)->mount_id;

	if (same_mount && (!(*folder)->has_nested || handle_names(&(*folder)->root, file)))
		return 0;
	for (const struct export_folder *other = table->folders;
	     other < table->folders + table->count; other++) {
		const struct export_options *options;

		if (other->mount_id != mount_id || !handle_names(&other->root, file))
			continue;
		int status = admit_quietly(other, call, may_block, &options);

		if (status == 0)
			*folder = other;
		if (status != -EACCES)
			return status;
	}
	return same_mount ? 0 : -EACCES;
}

static int describe_open(const struct export_folder *folder, const struct kernel_handle *file,
			 int fd, struct fs_attr *attr)
{
	struct target target = { .folder = folder, .inode = inode_adopt(folder, file, &fd) };

	if (!target.inode)
		return fd;
	int status = inode_refresh(target.inode);

	if (status == 0)
		target_attr(&target, attr);
	target_release(&target);
	return status == -ESTALE ? -ENOENT : status;
}

static int describe_in(struct fs_call *call, const struct export_folder *folder, int fd,
		       bool may_block, const struct found *found)
{
	struct kernel_handle file;
	struct stat stat;
	int mount_id;
	int status = kernel_handle_at(fd, "", &file, &mount_id);

	if (status == -EOPNOTSUPP)
		status = -EACCES;
	status = status ?: enter_export(call, &file, mount_id, may_block, &folder);
	if (status == 0 && !may_block &&
	    (!folder->is_local || inodes_descriptor_count() >= inodes_descriptor_budget()))
		status = WOULD_BLOCK;
	if (status == 0)
		handle_sign(found->handle, folder->id, &file);
	if (status == 0 && found->keep_open) {
		if (may_block)
			inodes_make_room();
		return describe_open(folder, &file, fd, found->attr);
	}
	status = status ?: status_of(stat_fd(fd, &stat));
	if (status == 0)
		attr_of_file(folder, &file, &stat, found->attr);
	close(fd);
	return status;
}

int describe_file(struct fs_call *call, int fd, bool may_block, const struct found *found)
{
	return describe_in(call, target_of(call)->folder, fd, may_block, found);
}

/* Blocks. The folder may have been moved out of the export since its pass was issued. */
static int open_parent(const struct target *dir)
{
	int fd = open_resolving(dir->fd, target_is_root(dir) ? "." : "..", 0, 0);
	int status = fd < 0 ? fd : check_beneath(dir->folder, fd);

	if (status && fd >= 0)
		close(fd);
	return status == -ENOENT ? -ESTALE : status ?: fd;
}

int describe_entry(struct fs_call *call, const char *name, bool may_block,
		   const struct found *found)
{
	const struct target *dir = target_of(call);
	bool cached_only = !may_block && !dir->folder->is_volatile;
	int fd = strcmp(name, "..") == 0 ? open_parent(dir)
					 : open_resolving(dir->fd, name, O_NOFOLLOW,
							  cached_only ? RESOLVE_CACHED : 0);

	if (fd < 0)
		return cached_only && fd != -ENOENT ? WOULD_BLOCK : fd;
	return describe_file(call, fd, may_block, found);
}

static int look_up(struct fs_call *call, bool may_block)
{
	return describe_entry(call, name_text(op_of(call)->entry.name).text, may_block,
			      &(struct found){ &call->handle, &call->attr, true });
}

static int look_up_blocking(struct fs_call *call)
{
	return look_up(call, true);
}

static int start_lookup(struct fs_call *call)
{
	const struct target *dir = target_of(call);
	struct fs_name name = op_of(call)->entry.name;

	target_attr(dir, &call->dir.after);
	int status = target_is_dir(dir) ?: name_check(name);

	if (status || !(dir->rights & FS_MAY_EXECUTE))
		return status ?: -EACCES;
	status = dir->folder->is_local && name_dots(name) != 2 ? look_up(call, false) : WOULD_BLOCK;
	return status == WOULD_BLOCK ? op_block(call, look_up_blocking, NULL) : status;
}

int fs_lookup(struct fs_call *call, const struct fs_handle *dir, struct fs_name name)
{
	op_begin(call)->entry.name = name;
	return op_run(call, dir, NEED_RIGHTS | NEED_FRESH, start_lookup);
}

static int start_parent(struct fs_call *call)
{
	return target_is_root(target_of(call)) ? -ENOENT : start_lookup(call);
}

int fs_parent(struct fs_call *call, const struct fs_handle *dir)
{
	op_begin(call)->entry.name = (struct fs_name){ "..", 2 };
	return op_run(call, dir, NEED_RIGHTS | NEED_FRESH, start_parent);
}

/* Finds the innermost export around `path` that admits the client, and the rest of the path. */
static int find_export(struct fs_call *call, const char *path, struct target *export,
		       const char **rest)
{
	const struct export_table *table = op_of(call)->table;
	const struct export_folder *refusing = NULL;

	*rest = NULL;
	for (const struct export_folder *folder = table->folders;
	     folder < table->folders + table->count; folder++) {
		const char *beneath =
			path_beneath(path, folder->path) ?: path_beneath(path, folder->real_path);
		const struct export_options *options;

		if (!beneath || (*rest && beneath <= *rest))
			continue;
		int status = admit_quietly(folder, call, true, &options);

		if (status == -EAGAIN)
			return status;
		if (status) {
			refusing = folder;
			continue;
		}
		*export = (struct target){ .folder = folder, .options = options };
		*rest = beneath;
	}
	if (*rest)
		return 0;
	if (refusing)
		return admit(refusing, call, true, &export->options) ?: -EAGAIN;
	log_event("refused %s a mount of %s: it is not exported", ip_text(&call->client).text,
		  path);
	return -EACCES;
}

/* As the user, who must not get past a folder that is closed to them by mounting what is in it. */
static int open_subfolder(struct fs_call *call, const struct target *export, const char *rest)
{
	int fd = target_assume_user(export, call)
			 ?: open_resolving(export->folder->fd, rest, O_DIRECTORY,
					   RESOLVE_BENEATH | RESOLVE_NO_XDEV |
						   RESOLVE_NO_MAGICLINKS);

	identity_restore();
	return fd == -EXDEV ? -EACCES : fd;
}

static int mount_path(struct fs_call *call)
{
	struct fs_name name = op_of(call)->entry.name;
	char path[PATH_MAX + 1] = "/";
	struct target export;
	const char *rest;

	if (name.length >= PATH_MAX)
		return -ENAMETOOLONG;
	if (name.length)
		memcpy(&path[1], name.bytes, name.length);
	if (strlen(&path[1]) != name.length || !path_tidy(path))
		return -EACCES;
	int status = find_export(call, path, &export, &rest);

	if (status)
		return status;
	int fd = *rest ? open_subfolder(call, &export, rest)
		       : open_resolving(export.folder->fd, ".", 0, 0);

	if (fd < 0)
		return fd;
	return describe_in(call, export.folder, fd, true,
			   &(struct found){ &call->handle, &call->attr, true });
}

static int start_mount(struct fs_call *call)
{
	return op_block(call, mount_path, NULL);
}

int fs_mount(struct fs_call *call, struct fs_name path)
{
	op_begin(call)->entry.name = path;
	return op_run(call, NULL, 0, start_mount);
}
