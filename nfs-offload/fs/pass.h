/*
 * Each core remembers its recent targets as passes, so that the same client and user can use the
 * same handle again with no signature to check, no rule to match and no question to the kernel.
 * A pass ends with a reload of the exports or a change of permissions, and after a second.
 */
#pragma once

#include "nfs-offload/fs/target.h"

/* Fills `target` and returns true if a pass covers the call. */
bool pass_use(struct target *target, const struct export_table *table, const struct fs_call *call,
	      const struct fs_handle *handle, unsigned int needs);
/*
 * If a pass shows that the handle is good and its export admits the client: the inode that it was
 * issued for, with no reference. Else NULL.
 */
struct inode *pass_admits(const struct fs_call *call, const struct fs_handle *handle);
void pass_issue(const struct target *target, const struct export_table *table,
		const struct fs_call *call, const struct fs_handle *handle);
/* Once no core uses them. */
void passes_destroy(void);
