/* What the operations that change a folder share. */
#pragma once

#include "nfs-offload/fs/op.h"

/* Returns 0 if `dir` is a folder that may change and `name` is an ordinary name. */
int entry_check(const struct target *dir, struct fs_name name, int error_for_dots);

/* These bracket the change, on a worker. `entries_begin` returns 0 or -errno; end it either way. */
int entries_begin(const struct target *dir, struct fs_change *change);
void entries_end(const struct target *dir, struct fs_change *change, bool changed);
