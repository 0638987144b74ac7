/* READDIR. A cookie is the kernel's own offset, so it outlives changes and restarts. */
#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "nfs-offload/fs/lookup.h"
#include "nfs-offload/fs/memo.h"
#include "nfs-offload/fs/watch.h"

COUNTER(nfs_listings_remembered, "Listings answered without reading the folder again")

enum {
	/* NFSv4 reserves the cookies below this. */
	COOKIE_MIN = 3,
	BATCH_BYTES_MIN = 1024,
	BATCH_BYTES_MAX = 32768,
	TYPICAL_ENTRY_BYTES = 40,
	/* How many entries of a folder in memory a poll core may look at in one call. */
	BRIEF_ENTRIES_MAX = 16,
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

static bool wants_details(const struct fs_listing *listing)
{
	return listing->with_attrs || listing->with_handles;
}

static int describe_listed(struct fs_call *call, const char *name, struct memo_entry *listed)
{
	const struct target *dir = target_of(call);
	struct stat stat;
	int mount_id;

	listed->unwatched = true;
	if (!(dir->rights & FS_MAY_EXECUTE))
		return -EACCES;
	/* Two calls by name will do for a plain entry whose inode number is the same afterwards. */
	if (strcmp(name, "..") == 0 || (dir->folder->has_nested && !S_ISREG(listed->type)) ||
	    kernel_handle_at(dir->fd, name, &listed->file, &mount_id) ||
	    mount_id != dir->folder->mount_id ||
	    fstatat(dir->fd, name, &stat, AT_SYMLINK_NOFOLLOW) || stat.st_ino != listed->inode)
		return describe_entry(call, name, true,
				      &(struct found){ &listed->handle, &listed->attr, false });
	attr_of_file(dir->folder, &listed->file, &stat, &listed->attr);
	handle_sign(&listed->handle, dir->folder->id, &listed->file);
	listed->unwatched = S_ISDIR(stat.st_mode) ? strcmp(name, ".") != 0 : stat.st_nlink != 1;
	return 0;
}

/* `status` is that of describing it, or 1 if that was not tried. Returns whether it fitted. */
static bool emit(struct fs_call *call, const char *name, const struct memo_entry *listed,
		 int status)
{
	struct fs_listing *listing = op_of(call)->list.listing;
	struct fs_entry entry = { .name = { name, listed->name_length },
				  .inode = listed->inode,
				  .type = listed->type,
				  .cookie = listed->cookie,
				  .status = wants_details(listing) ? status : 0 };

	if (status == -ENOENT)
		return true;
	if (status == 0) {
		entry.inode = listed->attr.id.inode;
		entry.type = listed->attr.mode & S_IFMT;
		entry.attr = &listed->attr;
		entry.handle = listing->with_handles ? &listed->handle : NULL;
	}
	return listing->emit(listing, &entry);
}

/* Returns whether there is room for more. */
static bool offer(struct fs_call *call, const struct dirent64 *read)
{
	const struct op *op = op_of(call);
	struct memo_entry listed = { .inode = read->d_ino,
				     .cookie = cookie_of(read->d_off),
				     .type = DTTOIF(read->d_type),
				     .name_length = strlen(read->d_name) };
	unsigned int dots = name_dots((struct fs_name){ read->d_name, listed.name_length });
	int status = 1;

	if (dots && !op->list.listing->with_dots)
		return true;
	if (dots && target_is_root(target_of(call)))
		listed.inode = call->attr.id.inode;
	if (wants_details(op->list.listing) || !listed.type)
		status = describe_listed(call, read->d_name, &listed);
	if (op->list.memo)
		memo_add(op->list.memo, &listed, read->d_name);
	return emit(call, read->d_name, &listed, status);
}

static int list_from(struct fs_call *call, int fd)
{
	_Alignas(struct dirent64) char batch[BATCH_BYTES_MAX];
	size_t wanted = (size_t)op_of(call)->list.listing->expected * TYPICAL_ENTRY_BYTES;
	ssize_t length;

	wanted = MIN(MAX(wanted, (size_t)BATCH_BYTES_MIN), sizeof(batch));
	while ((length = getdents64(fd, batch, wanted)) > 0) {
		for (ssize_t at = 0; at < length;) {
			const struct dirent64 *read = (const struct dirent64 *)&batch[at];

			if (!offer(call, read))
				return 0;
			at += read->d_reclen;
		}
	}
	call->eof = length == 0;
	return length < 0 && errno == ENOENT ? -ESTALE : status_of(length);
}

static int list(struct fs_call *call)
{
	const struct op *op = op_of(call);
	const struct target *dir = target_of(call);
	uint64_t cookie = op->list.listing->cookie;
	/* A descriptor of its own, because that holds the position. */
	int fd = openat(dir->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return errno == ENOENT ? -ESTALE : -errno;
	if (op->list.memo && !dir->inode->watched)
		watch_add(dir->inode, inode_read_fd(dir->inode));
	int status = cookie && lseek(fd, offset_of(cookie), SEEK_SET) < 0 ? -ESPIPE
									  : list_from(call, fd);

	close(fd);
	if (op->list.memo)
		op->list.memo->eof = call->eof && !op->list.memo->full;
	return status;
}

static int repeat(struct fs_call *call)
{
	struct memo *memo = op_of(call)->list.memo;

	for (struct memo_entry *listed = memo->entries; listed < &memo->entries[memo->count];
	     listed++) {
		const char *name = &memo->names[listed->name_at];
		int status = 0;

		/* Clients' own changes are in the inodes. */
		if (!listed->unwatched)
			attr_if_known(target_of(call)->folder, &listed->file, &listed->attr);
		else
			status = describe_listed(call, name, listed);
		if (!emit(call, name, listed, status))
			return 0;
	}
	call->eof = memo->eof;
	return 0;
}

/* Also wakes the calls that wait for it. */
static void give_up_memo(struct fs_call *call, void (*give)(struct memo *memo))
{
	struct op *op = op_of(call);

	if (!op->list.memo)
		return;
	give(op->list.memo);
	op->list.memo = NULL;
	inode_lock(inode_of(call));
	inode_wake(inode_of(call));
	inode_unlock(inode_of(call));
}

static int keep_memo(struct fs_call *call)
{
	give_up_memo(call, inode_of(call)->watched ? memo_keep : memo_free);
	return 0;
}

static void free_memo(struct fs_call *call)
{
	give_up_memo(call, memo_free);
}

/* A walk over a tree lists each folder once, and should not pay for watching them. */
static bool is_listed_again(struct inode *dir, uint64_t cookie)
{
	inode_lock(dir);
	dir->listings += cookie == 0 && dir->listings < 2;
	bool again = dir->listings == 2;

	inode_unlock(dir);
	return again;
}

static int list_or_repeat(struct fs_call *call)
{
	struct op *op = op_of(call);
	const struct target *dir = target_of(call);
	const struct fs_listing *listing = op->list.listing;
	const struct memo_key key = { dir->inode,	 dir->folder->id,   listing->cookie,
				      dir->epoch,	 call->attr.change, watch_event_count(),
				      listing->with_dots };
	struct memo *memo = op->list.memo = memo_take(&key);

	/* Clients that list a folder together share the work. */
	if (!memo && memo_is_taken(&key)) {
		inode_lock(dir->inode);
		return op_wait_and_unlock(call, dir->inode, list_or_repeat);
	}
	if (!memo) {
		if (is_listed_again(dir->inode, listing->cookie))
			op->list.memo = memo_create(&key, listing->expected);
		return op_block(call, list, keep_memo);
	}
	count(&nfs_listings_remembered);
	if (memo->unwatched_count == 0)
		return repeat(call) ?: keep_memo(call);
	if (memo->unwatched_count <= BRIEF_ENTRIES_MAX)
		return op_block_briefly(call, repeat, keep_memo);
	return op_block(call, repeat, keep_memo);
}

static int start_readdir(struct fs_call *call)
{
	const struct target *dir = target_of(call);
	const struct fs_listing *listing = op_of(call)->list.listing;

	op_report(call);
	call->eof = false;
	if (!S_ISDIR(dir->type))
		return -ENOTDIR;
	if (!(dir->rights & FS_MAY_READ))
		return -EACCES;
	if ((listing->cookie && listing->cookie < COOKIE_MIN) || listing->cookie > INT64_MAX)
		return -ESPIPE;
	/* Other hosts may change a file system that is not local, unseen by the watcher. */
	if (wants_details(listing) && dir->rights & FS_MAY_EXECUTE && dir->folder->is_local)
		return list_or_repeat(call);
	return op_block(call, list, NULL);
}

int fs_readdir(struct fs_call *call, const struct fs_handle *dir, struct fs_listing *listing)
{
	struct op *op = op_begin(call);

	op->list.listing = listing;
	op->list.memo = NULL;
	op->clean_up = free_memo;
	return op_run(call, dir, NEED_RIGHTS | NEED_FRESH, start_readdir);
}
