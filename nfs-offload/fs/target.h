/* A handle that has been checked: the file, its export, and what this client and user may do. */
#pragma once

#include <errno.h>

#include "nfs-offload/fs/admission.h"
#include "nfs-offload/fs/inode.h"

/* What an operation needs of its targets. */
enum {
	/* `rights`. */
	NEED_RIGHTS = 1 << 0,
	/* The file as it is this moment, rather than up to a second ago. */
	NEED_FRESH = 1 << 1,
	/* Not a need: the caller is a worker, or there is no disk to wait for. */
	MAY_BLOCK = 1 << 2,
};

/* In `rights`, beside FS_MAY_*. */
enum {
	RIGHTS_KNOWN = 1 << 3,
	RIGHTS_OWNER = 1 << 4,
	RIGHTS_READ_ONLY = 1 << 5,
	/* Not even its owner may write it. */
	RIGHTS_IMMUTABLE = 1 << 6,
};

struct target {
	/* Referenced; NULL if there is no target. */
	struct inode *inode;
	const struct export_folder *folder;
	const struct export_options *options;
	/* The view through the folder's mount. */
	int fd;
	/* The inode's, from before the rights were asked for. */
	unsigned int epoch;
	/* The S_IFMT bits. */
	uint16_t type;
	uint8_t rights;
	/* A pass vouched for it. */
	bool from_pass;
};

/* Does every check from the start. Returns 0, a negative errno or WOULD_BLOCK. */
int target_resolve(struct target *target, const struct export_table *table,
		   const struct fs_call *call, const struct fs_handle *handle, unsigned int needs);

static inline void target_release(struct target *target)
{
	if (target->inode)
		inode_put(target->inode);
	target->inode = NULL;
}

/* Returns 0 if the folder `fd` is the export's root or lies beneath it, or -errno. Blocks. */
int check_beneath(const struct export_folder *folder, int fd);

void target_attr(const struct target *target, struct fs_attr *attr);
/* Acts as the call's user, after squashing. Call `identity_restore` either way. */
int target_assume_user(const struct target *target, const struct fs_call *call);

/* These return 0 or why not. */

static inline int target_is_file(const struct target *target)
{
	if (likely(S_ISREG(target->type)))
		return 0;
	if (S_ISDIR(target->type))
		return -EISDIR;
	return S_ISLNK(target->type) ? -ELOOP : -EMEDIUMTYPE;
}

static inline int target_is_dir(const struct target *target)
{
	if (S_ISDIR(target->type))
		return 0;
	return S_ISLNK(target->type) ? -ELOOP : -ENOTDIR;
}

static inline int target_is_changeable(const struct target *target)
{
	return target->rights & RIGHTS_READ_ONLY ? -EROFS : 0;
}

/*
 * As in nfsd, an owner may always read and write, since it may have opened the file before taking
 * its permissions away, and running a program takes reading it.
 */
static inline int target_may_read(const struct target *target, const struct fs_call *call)
{
	bool may = target->rights & (FS_MAY_READ | FS_MAY_EXECUTE | RIGHTS_OWNER) ||
		   call->granted & FS_MAY_READ;

	return target_is_file(target) ?: may ? 0 : -EACCES;
}

static inline int target_may_write(const struct target *target, const struct fs_call *call)
{
	bool may = target->rights & (FS_MAY_WRITE | RIGHTS_OWNER) || call->granted & FS_MAY_WRITE;
	int status = target_is_file(target) ?: target_is_changeable(target);

	if (status == 0 && target->rights & RIGHTS_IMMUTABLE)
		return -EPERM;
	return status ?: may ? 0 : -EACCES;
}
