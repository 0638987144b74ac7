#pragma once

#include "nfs-offload/fs/op.h"

/*
 * Applies `set` to the file `fd` of this `type`, as whoever the thread is. A size needs `write_fd`.
 * Returns 0 or a negative errno.
 */
int apply_attributes(int fd, int write_fd, uint32_t type, const struct fs_set *set);

/* A step that applies `op->set` to the first target, which needs its rights for a size. */
int start_setattr(struct fs_call *call);
