/* READDIR. A cookie is the kernel's own offset, so it outlives changes and restarts. */
#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include "nfs-offload/fs/lookup.h"

enum {
	/* NFSv4 reserves the cookies below this. */
	COOKIE_MIN = 3,
	BATCH_BYTES_MIN = 1024,
	BATCH_BYTES_MAX = 32768,
	TYPICAL_ENTRY_BYTES = 40,
};

/* ext4 marks the end with the largest offset, and clients keep cookies in a signed number. */
static uint64_t cookie_of(uint64_t offset)
{
	return offset < INT64_MAX - COOKIE_MIN ? offset + COOKIE_MIN : INT64_MAX;
}

static off_t offset_of(uint64_t cookie)
{
	return cookie < INT64_MAX ? (off_t)cookie - COOKIE_MIN : INT64_MAX;
}

static int describe_listed(struct fs_call *call, const struct dirent64 *listed,
			   const struct found *found)
{
	const struct target *dir = target_of(call);
	struct kernel_handle file;
	struct stat stat;
	int mount_id;

	if (!(dir->rights & FS_MAY_EXECUTE))
		return -EACCES;
	/* Two calls by name will do for a plain entry whose inode number is the same afterwards. */
	if (strcmp(listed->d_name, "..") == 0 ||
	    (dir->folder->has_nested && listed->d_type != DT_REG) ||
	    kernel_handle_at(dir->fd, listed->d_name, &file, &mount_id) ||
	    mount_id != dir->folder->mount_id ||
	    fstatat(dir->fd, listed->d_name, &stat, AT_SYMLINK_NOFOLLOW) ||
	    stat.st_ino != listed->d_ino)
		return describe_entry(call, listed->d_name, true, found);
	attr_of_file(dir->folder, &file, &stat, found->attr);
	if (op_of(call)->listing->with_handles)
		handle_sign(found->handle, dir->folder->id, &file);
	return 0;
}

/* Returns whether there is room for more. */
static bool offer(struct fs_call *call, const struct dirent64 *listed)
{
	struct fs_listing *listing = op_of(call)->listing;
	struct fs_entry entry = { .name = { listed->d_name, strlen(listed->d_name) },
				  .inode = listed->d_ino,
				  .type = DTTOIF(listed->d_type),
				  .cookie = cookie_of(listed->d_off) };
	unsigned int dots = name_dots(entry.name);
	struct fs_handle handle;
	struct fs_attr attr;

	if (dots && !listing->with_dots)
		return true;
	if (dots && target_is_root(target_of(call)))
		entry.inode = call->attr.id.inode;
	if (!listing->with_attrs && !listing->with_handles && entry.type)
		return listing->emit(listing, &entry);
	entry.status = describe_listed(call, listed, &(struct found){ &handle, &attr, false });
	if (entry.status == -ENOENT)
		return true;
	if (entry.status == 0) {
		entry.inode = attr.id.inode;
		entry.type = attr.mode & S_IFMT;
		entry.attr = &attr;
		entry.handle = listing->with_handles ? &handle : NULL;
	} else if (!listing->with_attrs && !listing->with_handles) {
		entry.status = 0;
	}
	return listing->emit(listing, &entry);
}

static int list_from(struct fs_call *call, int fd)
{
	_Alignas(struct dirent64) char batch[BATCH_BYTES_MAX];
	size_t wanted = (size_t)op_of(call)->listing->expected * TYPICAL_ENTRY_BYTES;
	ssize_t length;

	wanted = MIN(MAX(wanted, (size_t)BATCH_BYTES_MIN), sizeof(batch));
	while ((length = getdents64(fd, batch, wanted)) > 0) {
		for (ssize_t at = 0; at < length;) {
			const struct dirent64 *listed = (const struct dirent64 *)&batch[at];

			if (!offer(call, listed))
				return 0;
			at += listed->d_reclen;
		}
	}
	call->eof = length == 0;
	return length < 0 && errno == ENOENT ? -ESTALE : status_of(length);
}

static int list(struct fs_call *call)
{
	const struct target *dir = target_of(call);
	uint64_t cookie = op_of(call)->listing->cookie;
	/* A descriptor of its own, because that holds the position. */
	int fd = openat(dir->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return errno == ENOENT ? -ESTALE : -errno;
	int status = cookie && lseek(fd, offset_of(cookie), SEEK_SET) < 0 ? -ESPIPE
									  : list_from(call, fd);

	close(fd);
	return status;
}

static int start_readdir(struct fs_call *call)
{
	const struct target *dir = target_of(call);
	uint64_t cookie = op_of(call)->listing->cookie;

	op_report(call);
	call->eof = false;
	if (!S_ISDIR(dir->type))
		return -ENOTDIR;
	if (!(dir->rights & FS_MAY_READ))
		return -EACCES;
	if ((cookie && cookie < COOKIE_MIN) || cookie > INT64_MAX)
		return -ESPIPE;
	return op_block(call, list, NULL);
}

int fs_readdir(struct fs_call *call, const struct fs_handle *dir, struct fs_listing *listing)
{
	op_begin(call)->listing = listing;
	return op_run(call, dir, NEED_RIGHTS | NEED_FRESH, start_readdir);
}
