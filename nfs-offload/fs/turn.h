/*
 * Operations that work on the file itself rather than its cached pages take turns with each other
 * and with write-back. They wait on their cores, so that a slow file ties up one worker at most.
 */
#pragma once

#include "nfs-offload/fs/op.h"

/* Writes the target's dirty pages back, and then runs `next`. */
int turn_store(struct fs_call *call, struct target *target, op_step *next);

/*
 * Runs `alter` on a worker while the target has no dirty page and no read or write can begin, and
 * syncs the file afterwards. Sets `call->before` and `call->attr`.
 */
int turn_alter(struct fs_call *call, struct target *target, op_step *alter, op_step *next);

/* For `alter`: these bytes have changed on the disk. */
void turn_invalidate(struct inode *inode, uint64_t offset, uint64_t length);

/*
 * Gets what `target_sync` needs. Call it before the change, since a client that is told to try
 * again must find nothing done. Blocks. Returns 0 or -errno.
 */
int target_prepare_sync(const struct target *target);
/* Makes a change to the target's attributes or entries durable. Blocks. Returns 0 or -errno. */
int target_sync(const struct target *target);
