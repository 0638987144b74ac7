/*
 * Acting as someone else, on the calling thread only, so that the kernel decides what is allowed.
 */
#pragma once

#include "nfs-offload/fs/call.h"
#include "nfs-offload/fs/export.h"

/* Remembers who the daemon is. Returns 0, or -1 with an error if it cannot act as others. */
int identity_start(void);

struct fs_user user_squashed(const struct fs_user *user, const struct export_options *options);

static inline bool user_is_root(const struct fs_user *user, const struct export_options *options)
{
	return user->uid == 0 && !options->root_squash && !options->all_squash;
}

/* Each returns 0 or -EACCES. Call `identity_restore` either way. */
int identity_assume(const struct fs_user *user);
/*
 * The daemon, but bound by `owner`'s quota and kept out of reserved blocks. Unless `keep_set_id`,
 * writing clears a file's set-id bits.
 */
int identity_assume_writer(uint32_t owner, bool keep_set_id);
/* Leaves errno alone. */
void identity_restore(void);
