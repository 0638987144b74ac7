/*
 * The one set of file operations under every NFS version.
 *
 * Every operation takes a `struct fs_call`, on the control core or a poll core, and returns 0, a
 * negative errno or FS_PENDING. A cache hit finishes at once and does not call `done`. After
 * FS_PENDING, `done` is called once, later, on the same core; until then the call and everything
 * that was passed by pointer must stay as it is. There is no cancelling. A call may be used again
 * as soon as it has finished, and an argument may be one of its own results (`&call->handle`).
 *
 * Every operation verifies its handles, the client's right to the export and the user's
 * permissions. Whatever changes a folder or an attribute is on disk before it finishes.
 *
 * Errors are the kernel's, and:
 *   -EBADF        a malformed handle (BADHANDLE)
 *   -ESTALE       the file or its export is gone, or the handle is not signed by us
 *   -EACCES       also: the export's rules do not admit this client
 *   -EAGAIN       try again later (JUKEBOX, DELAY)
 *   -EILSEQ       a name with a slash or a NUL in it (BADNAME, or ACCES in version 3)
 *   -ECANCELED    the guard of `fs_setattr` did not hold (NOT_SYNC)
 *   -EISDIR, -ELOOP, -EMEDIUMTYPE
 *                 a regular file was needed, and this is a folder, a symlink or something else
 *   -ENOTDIR, -ELOOP
 *                 a folder was needed, and this is something else or a symlink
 */
#pragma once

#include <sys/stat.h>
#include <time.h>

#include "dataplane/slab.h"
#include "nfs-offload/fs/call.h"
#include "nfs-offload/fs/export.h"

enum {
	/* The most that one read or write moves, and the pages that this can touch. */
	FS_IO_MAX = 1 << 20,
	FS_IO_PAGES_MAX = FS_IO_MAX / PAGE_BYTES + 1,
	FS_NAME_MAX = 255,
	FS_SYMLINK_MAX = 4095,
	FS_XATTR_MAX = 65536,
	FS_ACL_MAX = 1024,
};

#define FS_SIZE_MAX ((uint64_t)INT64_MAX)

/* Starting and stopping, on the control core. */

struct fs_config {
	/* Borrowed until the stop, for reloads. */
	struct export_sources exports;
	/* 0: what fits in the EAL's memory. */
	uint64_t cache_bytes;
	int numa_node;
	/* NULL: /var/lib/rnicd. */
	const char *state_dir;
};

/* Needs the cores and workers. Returns 0, or -1 with an error and nothing left to undo. */
int fs_start(const struct fs_config *config);
/*
 * Once no call is pending and every hold is released: writes back and syncs what is dirty, then
 * calls `done` with 0, or a negative errno if data was lost. The cores must keep running till then.
 */
void fs_stop(void (*done)(void *context, int status), void *context);
/* After that, and once the ports and transports have let go of every page. */
void fs_destroy(void);

/* Finding files. Those that find or make one set `call->handle` and `call->attr`. */

/* The folder that a MOUNT request names: an export, or a folder within one. */
int fs_mount(struct fs_call *call, struct fs_name path);
/* Only verifies, as cheaply as a cached read (PUTFH). Sets `attr`, which may be a second old. */
int fs_check(struct fs_call *call, const struct fs_handle *file);
/*
 * Takes "." and "..", which stays put at the export's root. Entering another export's root moves to
 * that export. Sets `dir.after`.
 */
int fs_lookup(struct fs_call *call, const struct fs_handle *dir, struct fs_name name);
/*
 * Like looking up "..", but -ENOENT at the export's root. What lies above that is the caller's
 * business: see `fs_handle_export`, and `fs_mount` for a nested export's parent.
 */
int fs_parent(struct fs_call *call, const struct fs_handle *dir);

/* Attributes. All of these set `call->attr`. */

int fs_getattr(struct fs_call *call, const struct fs_handle *file);
/* Sets `before`. `guard`, unless NULL, must equal the file's ctime. */
int fs_setattr(struct fs_call *call, const struct fs_handle *file, const struct fs_set *set,
	       const struct timespec *guard);
/* Sets `rights`: what the kernel allows this user, without FS_MAY_WRITE on a read-only export. */
int fs_access(struct fs_call *call, const struct fs_handle *file);
/* Sets `length`. `target` has room for FS_SYMLINK_MAX bytes. -EINVAL if it is no symlink. */
int fs_readlink(struct fs_call *call, const struct fs_handle *file, char *target);

struct fs_volume {
	uint64_t total_bytes, free_bytes, available_bytes;
	uint64_t total_files, free_files, available_files;
	uint32_t name_max, link_max;
	bool has_acls, has_xattrs;
};

/* FSSTAT and PATHCONF. */
int fs_statfs(struct fs_call *call, const struct fs_handle *file, struct fs_volume *volume);

/* Folders. Those that change one set `call->dir`. "." and ".." give -EEXIST or -EINVAL. */

enum fs_create_mode { FS_UNCHECKED, FS_GUARDED, FS_EXCLUSIVE };

struct fs_new {
	/* S_IFREG, S_IFDIR, S_IFLNK, S_IFCHR, S_IFBLK, S_IFIFO or S_IFSOCK. */
	uint32_t type;
	/*
	 * For S_IFREG. FS_UNCHECKED on a file that exists applies only a size of 0, and gives
	 * -EEXIST, with `handle` and `attr` set, if it is not regular. FS_EXCLUSIVE keeps the
	 * verifier in the atime and mtime, so it ignores those in `set`.
	 */
	enum fs_create_mode mode;
	uint64_t verifier;
	/* Taken out of `set.mode` unless the folder has a default ACL. */
	uint32_t umask;
	struct fs_set set;
	struct fs_name target;
	uint32_t device_major, device_minor;
};

/* CREATE, MKDIR, SYMLINK and MKNOD. Sets `created`, also for a repeated exclusive create. */
int fs_create(struct fs_call *call, const struct fs_handle *dir, struct fs_name name,
	      const struct fs_new *what);

enum fs_remove_kind { FS_REMOVE_FILE, FS_REMOVE_DIR, FS_REMOVE_ANY };

int fs_remove(struct fs_call *call, const struct fs_handle *dir, struct fs_name name,
	      enum fs_remove_kind kind);
/* Sets `dir` and `to_dir`. */
int fs_rename(struct fs_call *call, const struct fs_handle *dir, struct fs_name name,
	      const struct fs_handle *to_dir, struct fs_name to_name);
/* Sets `dir`, and `attr` to the file's. */
int fs_link(struct fs_call *call, const struct fs_handle *file, const struct fs_handle *dir,
	    struct fs_name name);

struct fs_entry {
	struct fs_name name;
	uint64_t inode;
	/* The S_IFMT bits, also without `with_attrs`. 0 only if they could not be found out. */
	uint32_t type;
	/* Resumes after this entry. Never 0, 1 or 2, and valid for as long as the folder is. */
	uint64_t cookie;
	/* 0, or why `attr` and `handle` are NULL although they were asked for. */
	int status;
	const struct fs_attr *attr;
	const struct fs_handle *handle;
};

struct fs_listing {
	/* 0 starts at the beginning. */
	uint64_t cookie;
	bool with_dots, with_attrs, with_handles;
	/* About how many entries will fit, so that no more are fetched. */
	uint32_t expected;
	/* May run on a worker. Returns false if `entry` did not fit, which ends the call. */
	bool (*emit)(struct fs_listing *listing, const struct fs_entry *entry);
};

/* Sets `eof`, and `attr` to the folder's, before the first `emit`. -ESPIPE for a bad cookie. */
int fs_readdir(struct fs_call *call, const struct fs_handle *dir, struct fs_listing *listing);

/* Data. Byte `offset` of a file lies at `offset % PAGE_BYTES` in the first page of an array. */

static inline unsigned int fs_page_count(uint64_t offset, uint32_t length)
{
	return length ? (offset % PAGE_BYTES + length + PAGE_BYTES - 1) / PAGE_BYTES : 0;
}

/*
 * Reads up to FS_IO_MAX bytes. Sets `length`, which is short only at the end of the file, `eof` and
 * `attr`. On success the caller has a reference to each of `fs_page_count(offset, call->length)`
 * pages, which do not change until it puts them.
 */
int fs_read(struct fs_call *call, const struct fs_handle *file, uint64_t offset, uint32_t length,
	    struct page **pages);

/*
 * Takes `fs_page_count(offset, length)` fresh pages for a write's payload, and waits if the cache
 * is full. A client that the file's export does not admit gets none. To abandon the write, put the
 * pages.
 */
int fs_prepare_write(struct fs_call *call, const struct fs_handle *file, uint64_t offset,
		     uint32_t length, struct page **pages);

enum fs_stability { FS_UNSTABLE, FS_DATA_SYNC, FS_FILE_SYNC };

/*
 * Publishes filled pages as the file's bytes, all or none. Consumes the caller's references
 * whatever the outcome. Sets `before`, `attr`, `verifier` and `stability`.
 */
int fs_write(struct fs_call *call, const struct fs_handle *file, uint64_t offset, uint32_t length,
	     struct page **pages, enum fs_stability stability);
/* Commits the whole file. Sets `before`, `attr` and `verifier`. */
int fs_commit(struct fs_call *call, const struct fs_handle *file);

/* Sets `offset` and `eof`. -ENXIO at or past the end of the file. */
int fs_seek(struct fs_call *call, const struct fs_handle *file, uint64_t offset, bool hole);
int fs_allocate(struct fs_call *call, const struct fs_handle *file, uint64_t offset,
		uint64_t length);
int fs_deallocate(struct fs_call *call, const struct fs_handle *file, uint64_t offset,
		  uint64_t length);

struct fs_span {
	uint64_t from_offset, to_offset;
	/* 0: to the end of the source. */
	uint64_t length;
};

/* May copy less than asked. Sets `length` and `verifier`; what it copied is on disk. */
int fs_copy(struct fs_call *call, const struct fs_handle *from, const struct fs_handle *to,
	    const struct fs_span *span);
int fs_clone(struct fs_call *call, const struct fs_handle *from, const struct fs_handle *to,
	     const struct fs_span *span);

/* Open files. */

/* With `rights`: the owner may, whatever the mode, as it may read and write. For locks. */
enum { FS_OR_OWNER = 8 };

/*
 * Checks that the user may open this regular file with `rights` (FS_MAY_READ, FS_MAY_WRITE or
 * neither; execute permission allows reading, and `call->granted` counts). Sets `attr` and `hold`.
 * While it is held, the file outlives its last name and its `attr.id` is not reused.
 */
int fs_hold(struct fs_call *call, const struct fs_handle *file, unsigned int rights);
/* Whether a file that is not held yet could be, just now. Logs why not. Any core. */
bool fs_can_hold(void);
/* Any core. Never blocks. */
void fs_release(struct fs_hold *hold);

/* Extended attributes, of the `user.` namespace and named without it. A missing one is -ENODATA. */

/* Sets `length`. -ERANGE if it exceeds `room`. */
int fs_getxattr(struct fs_call *call, const struct fs_handle *file, struct fs_name name,
		void *value, uint32_t room);
/* `flags` is 0, XATTR_CREATE or XATTR_REPLACE. This and removing set `before` and `attr`. */
int fs_setxattr(struct fs_call *call, const struct fs_handle *file, struct fs_name name,
		const void *value, uint32_t length, int flags);
int fs_removexattr(struct fs_call *call, const struct fs_handle *file, struct fs_name name);
/* Fills `names`, of FS_XATTR_MAX bytes, with `length` bytes of NUL-terminated names. */
int fs_listxattr(struct fs_call *call, const struct fs_handle *file, char *names);

/* POSIX ACLs. Both calls set `attr`. */

struct fs_acl {
	uint32_t count;
	struct fs_acl_entry {
		/* ACL_USER_OBJ and so on, of <linux/posix_acl.h>: the values that NFSACL uses. */
		uint16_t tag;
		uint16_t rights;
		uint32_t id;
	} entries[FS_ACL_MAX];
};

/* Either may be NULL. A file with no access ACL gets the three entries of its mode. */
int fs_getacl(struct fs_call *call, const struct fs_handle *file, struct fs_acl *access,
	      struct fs_acl *defaults);
/* NULL leaves that ACL alone, and one with no entries removes it. Entries may be in any order. */
int fs_setacl(struct fs_call *call, const struct fs_handle *file, const struct fs_acl *access,
	      const struct fs_acl *defaults);
